"""Training modules: an embedder and its heads, with their batches, losses and schedule."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from longplay.common.checkpointing import CheckpointManager
from longplay.embedder import objectives
from longplay.embedder.augment import apply_affine, augment_frames, sample_affine_parameters
from longplay.embedder.config import EmbedderConfig, NetworkName
from longplay.embedder.data import FrameDataset, FrameIndices, load_dataset, plan_partitions
from longplay.embedder.networks import paper
from longplay.embedder.networks.heads import ClassifierHeads, KeypointHeads, PaperHeads
from longplay.embedder.networks.keypoint import EmbedderOutput, KeypointEmbedder
from longplay.embedder.serialization import AnyEmbedder
from longplay.embedder.temporal_distance import (
    compute_temporal_distance_loss,
    get_distance_classes,
    sample_paired_steps,
    sample_step_pairs,
)
from longplay.video.shards import has_audio

Batch = dict[str, Tensor]

CONTROLLABILITY_LOSS = "footing_loss"  # Its name in embedder.json and in the learning curve.
WARMUP_FRACTION = 0.05
DECAY_FRACTION = 0.6
MAX_ALIGNMENT_WEIGHT = 2.0
AUDIO_WINDOWS_PER_FRAME = 8  # Audio costs little to encode, compared with frames.
# CMC's full frame stack would cost too many frames. Before fine-tuning, the anchor frame fills the
# non-negative offsets, and the frame this many steps earlier fills the negative ones.
LOOKBACK_STEPS = 2
FINETUNE_MEMORY_GB = 0.8
FINETUNE_BATCH_SIZE = 256
FINETUNE_LEARNING_RATE = 0.004


class SamplingInputs(NamedTuple):
    videos: FrameDataset
    control_pairs: FrameDataset | None
    progress_fraction: float


class TrainingModule(nn.Module):
    """Its `forward` maps a batch to every loss and accuracy by name; NaN where one is undefined.

    `forward` may be replayed as a CUDA graph, so it must not read a tensor's value.
    """

    embedder: AnyEmbedder
    heads: ClassifierHeads
    loss_weights: dict[str, float]
    uses_control_pairs = False
    weight_decay = 0.0
    max_gradient_norm: float | None = None
    uses_bf16_on_cpu = False

    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__()
        self.config = config

    def sample_batch(self, inputs: SamplingInputs, rng: np.random.Generator) -> Batch:
        """Return a batch on the datasets' device, with the same shapes at every step."""
        raise NotImplementedError

    def compute_learning_rate(self, progress_fraction: float) -> float:
        return self.config.learning_rate

    def finetune_heads(
        self, video_directories: Sequence[Path], seed: int, checkpoint_manager: CheckpointManager
    ) -> None:
        """Optionally train the heads further after the last step, on the CPU."""


class KeypointTrainingModule(TrainingModule):
    """The default: TDC and CMC on the videos, and three more losses on emulator control pairs."""

    embedder: KeypointEmbedder
    heads: KeypointHeads
    uses_control_pairs = True
    weight_decay = 0.01
    max_gradient_norm = 2.0

    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__(config)
        self.embedder = KeypointEmbedder()
        self.heads = KeypointHeads()
        self.loss_weights = {
            "tdc_loss": config.tdc_weight,
            "cmc_loss": config.cmc_weight,
            "control_loss": config.control_weight,
            CONTROLLABILITY_LOSS: config.controllability_weight,
            "scene_loss": config.scene_weight,
        }

    def compute_learning_rate(self, progress_fraction: float) -> float:
        warmup_scale = progress_fraction / WARMUP_FRACTION
        decay_scale = (1 - progress_fraction) / DECAY_FRACTION
        return self.config.learning_rate * min(warmup_scale, 1, decay_scale)

    def sample_batch(self, inputs: SamplingInputs, rng: np.random.Generator) -> Batch:
        videos = inputs.videos
        control_pairs = inputs.control_pairs
        assert control_pairs
        pair_count = self.config.video_pairs
        segments = videos.sample_segments(pair_count, rng)
        first_steps, second_steps = sample_step_pairs(videos.lengths[segments], rng)
        first_rows = videos.locate_steps(segments, first_steps).add_offsets([-LOOKBACK_STEPS, 0])
        video_rows = np.vstack([first_rows.T, videos.start_rows[segments] + second_steps])
        uses_anchor = np.array(self.heads.stack_offsets) >= 0
        stack_indices = np.arange(pair_count)[:, None] + pair_count * uses_anchor

        train_lengths = videos.audio_train_lengths[segments]
        anchors = np.tile(first_steps, (AUDIO_WINDOWS_PER_FRAME, 1))
        audio_steps = sample_paired_steps(anchors, np.maximum(train_lengths, first_steps + 1), rng)

        row_count = len(control_pairs.frames)
        control_rows = objectives.sample_control_rows(row_count, self.config.control_clips, rng)
        # A large weight from the start would collapse the scenes before they have been separated.
        alignment_weight = np.array(MAX_ALIGNMENT_WEIGHT * inputs.progress_fraction, np.float32)
        return {
            "video_frames": videos.gather_frames(video_rows),
            "stack_indices": videos.to_tensor(np.tile(stack_indices, (AUDIO_WINDOWS_PER_FRAME, 1))),
            "tdc_labels": videos.to_tensor(get_distance_classes(second_steps - first_steps)),
            "audio": videos.gather_audio(videos.locate_steps(segments, audio_steps)).flatten(0, 1),
            "cmc_labels": videos.to_tensor(get_distance_classes(audio_steps - anchors).ravel()),
            "audio_mask": videos.to_tensor((anchors < train_lengths).ravel()),
            "control_frames": control_pairs.gather_frames(control_rows),
            "controllable": control_pairs.controllable[videos.to_tensor(control_rows.ravel())],
            "alignment_weight": videos.to_tensor(alignment_weight),
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        pair_count = self.config.video_pairs
        with torch.autocast(batch["video_frames"].device.type, enabled=False):
            frames, change_counts = self._augment_batch(batch)
        output = self.embedder(frames)
        group_sizes = [pair_count] * 3 + [self.config.control_clips] * 3
        groups = zip(*(field.split(group_sizes) for field in output), strict=True)
        _, first, second, noop, action, distant = map(EmbedderOutput._make, groups)
        motion_features = self.heads.compute_motion_features(output, batch["stack_indices"])
        cmc_logits = self.heads.cmc(
            self.heads.motion_encoder(motion_features), self.heads.audio_encoder(batch["audio"])
        )
        tdc_logits = self.heads.tdc(first.embedding, second.embedding)
        return {
            **compute_temporal_distance_loss("tdc", tdc_logits, batch["tdc_labels"]),
            **compute_temporal_distance_loss(
                "cmc", cmc_logits, batch["cmc_labels"], batch["audio_mask"]
            ),
            "control_loss": objectives.compute_control_loss(
                noop.heatmap_log_probs, action.heatmap_log_probs, change_counts
            ),
            CONTROLLABILITY_LOSS: binary_cross_entropy_with_logits(
                output.controllable_logits[3 * pair_count :], batch["controllable"]
            ),
            "scene_loss": objectives.compute_scene_loss(
                noop.scene, distant.scene, batch["alignment_weight"]
            ),
        }

    def _augment_batch(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return all frames, augmented, and each control pair's changed pixels per cell."""
        control_frames = batch["control_frames"]
        counts = [self.config.video_pairs, self.config.control_clips, self.config.control_clips]
        all_affine = sample_affine_parameters(sum(counts), control_frames.device)
        video_affine, control_affine, distant_affine = all_affine.split(counts)
        frames = augment_frames(
            torch.cat([batch["video_frames"].flatten(0, 1), control_frames.flatten(0, 1)]),
            torch.cat([*[video_affine] * 3, control_affine, control_affine, distant_affine]),
        )
        change_mask = objectives.compute_change_mask(control_frames[0], control_frames[1])
        return frames, objectives.count_changes_per_cell(apply_affine(change_mask, control_affine))

    def finetune_heads(
        self, video_directories: Sequence[Path], seed: int, checkpoint_manager: CheckpointManager
    ) -> None:
        """Fine-tune the CMC head on the frozen embedder.

        Most steps are silent, so the few frames of a training batch give CMC little signal. With
        each frame embedded once, a batch of hundreds costs almost nothing.
        """
        directories = list(filter(has_audio, video_directories))
        if not self.config.cmc_weight or not directories:
            return
        heads = self.heads
        memory_bytes = min(self.config.memory_gb, FINETUNE_MEMORY_GB) * 1e9
        partitions = plan_partitions(directories, heads.input_spec, memory_bytes)
        videos = load_dataset(partitions[0], heads.input_spec)
        lengths = videos.audio_train_lengths
        if not lengths.any():
            return
        output = self.embedder.embed_frames(videos.frames.numpy())
        stack_indices = heads.get_stack_indices(videos, np.arange(len(videos.frames)))
        motion_features = heads.compute_motion_features(output, torch.from_numpy(stack_indices))
        optimizer = torch.optim.AdamW(heads.parameters(), fused=True)
        rng = np.random.default_rng(seed)
        steps = 2 * self.config.steps
        for step in checkpoint_manager.iterate_steps(steps, heads=heads, adam=optimizer, rng=rng):
            # Weighted by length, or the head would overfit a short video.
            segments = rng.choice(len(lengths), FINETUNE_BATCH_SIZE, p=lengths / lengths.sum())
            step_pairs = sample_step_pairs(lengths[segments], rng)
            frame_rows, audio_rows = videos.start_rows[segments] + step_pairs
            audio = heads.audio_encoder(videos.gather_audio(videos.locate_rows(audio_rows)))
            logits = heads.cmc(heads.motion_encoder(motion_features[frame_rows]), audio)
            labels = torch.from_numpy(get_distance_classes(audio_rows - frame_rows))
            decay_scale = min(1, 2 * (1 - step / steps))
            optimizer.param_groups[0]["lr"] = FINETUNE_LEARNING_RATE * decay_scale
            optimizer.zero_grad()
            cross_entropy(logits, labels).backward()
            optimizer.step()


class TdcCmcTrainingModule(TrainingModule):
    """TDC and CMC as Aytar et al. 2018 train them. A loss of weight 0 is not computed."""

    embedder: paper.PaperEmbedder
    uses_bf16_on_cpu = True

    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__(config)
        self.embedder = paper.PaperEmbedder()
        self.heads = PaperHeads()
        weights = {"tdc_loss": config.tdc_weight, "cmc_loss": config.cmc_weight}
        self.loss_weights = {name: weight for name, weight in weights.items() if weight}

    def sample_batch(self, inputs: SamplingInputs, rng: np.random.Generator) -> Batch:
        videos = inputs.videos
        segments = videos.sample_segments(self.config.video_pairs, rng)
        pairs = sample_step_pairs(videos.lengths[segments], rng)
        first_steps, second_steps = pairs
        frame_steps = pairs if "tdc_loss" in self.loss_weights else first_steps
        train_lengths = videos.audio_train_lengths[segments]
        return {
            "stacks": gather_random_crops(videos, videos.locate_steps(segments, frame_steps), rng),
            "audio": videos.gather_audio(videos.locate_steps(segments, second_steps)),
            "labels": videos.to_tensor(get_distance_classes(second_steps - first_steps)),
            "audio_mask": videos.to_tensor(pairs.max(axis=0) < train_lengths),
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        labels = batch["labels"]
        metrics: dict[str, Tensor] = {}
        embeddings = self.embedder(batch["stacks"]).split(len(labels))
        if "tdc_loss" in self.loss_weights:
            metrics |= compute_temporal_distance_loss("tdc", self.heads.tdc(*embeddings), labels)
        if "cmc_loss" in self.loss_weights:
            logits = self.heads.cmc(embeddings[0], self.heads.audio_encoder(batch["audio"]))
            metrics |= compute_temporal_distance_loss("cmc", logits, labels, batch["audio_mask"])
        return metrics


MODULE_CLASSES: dict[NetworkName, type[TrainingModule]] = {
    "longplay": KeypointTrainingModule,
    "paper": TdcCmcTrainingModule,
}


def gather_random_crops(
    videos: FrameDataset, indices: FrameIndices, rng: np.random.Generator
) -> Tensor:
    """Return frame stacks [N, 4, CROP_SIZE_PX, CROP_SIZE_PX, 3], with one random crop per stack."""
    offsets = paper.FRAME_STACK_OFFSETS
    rows = indices.add_offsets(offsets).reshape(-1, len(offsets))
    top, left = rng.integers(paper.FRAME_SIZE_PX - paper.CROP_SIZE_PX + 1, size=(2, len(rows), 1))
    windows = videos.frames.unfold(1, paper.CROP_SIZE_PX, 1).unfold(2, paper.CROP_SIZE_PX, 1)
    crops = windows.permute(0, 1, 2, 4, 5, 3)
    if videos.frames.is_cuda:
        return crops[videos.to_tensor(rows), videos.to_tensor(top), videos.to_tensor(left)]
    # NumPy copies whole image rows, which on a CPU is much faster than gathering bytes.
    return torch.from_numpy(crops.numpy()[rows, top, left])
