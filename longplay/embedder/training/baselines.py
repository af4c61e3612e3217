"""The learned baselines of Aytar et al. 2018, on the paper's networks, with equal FLOP budgets."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from longplay.embedder.config import EmbedderConfig
from longplay.embedder.data import make_blank_dataset
from longplay.embedder.networks.paper import EMBEDDING_SIZE
from longplay.embedder.objectives import CONTROL_CLIP_FRAMES, compute_triplet_loss
from longplay.embedder.temporal_distance import compute_temporal_distance_loss
from longplay.embedder.training import modules
from longplay.embedder.training.modules import Batch, SamplingInputs, gather_random_crops

POSITIVE_RADIUS_STEPS = 3
NEGATIVE_RADIUS_STEPS = 6
PAPER_BATCH_SIZE = 32
PAPER_LEARNING_RATE = 1e-4


def _sample_negative_steps(
    anchors: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample a step more than NEGATIVE_RADIUS_STEPS from each anchor, if `lengths` allow it."""
    candidate_counts = np.maximum(lengths - 2 * NEGATIVE_RADIUS_STEPS - 1, 1)
    return (anchors + NEGATIVE_RADIUS_STEPS + 1 + rng.integers(candidate_counts)) % lengths


class TcnTrainingModule(modules.TdcCmcTrainingModule):
    """The single-view time-contrastive network (TCN) of Sermanet et al. 2018."""

    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__(config)
        self.loss_weights = {"tcn_loss": 1.0}

    def sample_batch(self, inputs: SamplingInputs, rng: np.random.Generator) -> Batch:
        videos = inputs.videos
        segments = videos.sample_segments(self.config.video_pairs, rng)
        lengths = videos.lengths[segments]
        anchors = rng.integers(lengths)
        offsets = rng.integers(-POSITIVE_RADIUS_STEPS, POSITIVE_RADIUS_STEPS + 1, len(anchors))
        positives = (anchors + offsets).clip(0, lengths - 1)
        triplets = np.stack([anchors, positives, _sample_negative_steps(anchors, lengths, rng)])
        return {"stacks": gather_random_crops(videos, videos.locate_steps(segments, triplets), rng)}

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"tcn_loss": compute_triplet_loss(*self.embedder(batch["stacks"]).chunk(3))}


class L3TrainingModule(modules.TdcCmcTrainingModule):
    """L3-Net (Arandjelović and Zisserman 2017), which classifies audio-visual correspondence."""

    def __init__(self, config: EmbedderConfig) -> None:
        super().__init__(config)
        self.loss_weights = {"l3_loss": 1.0}
        self.fusion = nn.Sequential(
            nn.Linear(2 * EMBEDDING_SIZE, 128), nn.ReLU(), nn.Linear(128, 2)
        )

    def sample_batch(self, inputs: SamplingInputs, rng: np.random.Generator) -> Batch:
        videos = inputs.videos
        segments = videos.sample_segments(self.config.video_pairs, rng)
        lengths = videos.lengths[segments]
        anchors = rng.integers(lengths)
        is_match = rng.integers(2, size=len(lengths))
        audio_steps = np.where(is_match, anchors, _sample_negative_steps(anchors, lengths, rng))
        return {
            "stacks": gather_random_crops(videos, videos.locate_steps(segments, anchors), rng),
            "audio": videos.gather_audio(videos.locate_steps(segments, audio_steps)),
            "labels": videos.to_tensor(is_match),
            "audio_mask": videos.to_tensor(videos.audio_train_lengths[segments] > 0),
        }

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        embeddings = [self.embedder(batch["stacks"]), self.heads.audio_encoder(batch["audio"])]
        logits = self.fusion(torch.cat(embeddings, dim=1) * EMBEDDING_SIZE**0.5)
        return compute_temporal_distance_loss("l3", logits, batch["labels"], batch["audio_mask"])


class BaselineSpec(NamedTuple):
    module_class: type[modules.TrainingModule]
    tdc_weight: float = 1
    cmc_weight: float = 1
    needs_audio: bool = False


BASELINES = {
    "tcn": BaselineSpec(TcnTrainingModule),
    "l3": BaselineSpec(L3TrainingModule, needs_audio=True),
    "tdc": BaselineSpec(modules.TdcCmcTrainingModule, cmc_weight=0),
    "cmc": BaselineSpec(modules.TdcCmcTrainingModule, tdc_weight=0, needs_audio=True),
    "tdc+cmc": BaselineSpec(modules.TdcCmcTrainingModule),
}


def count_forward_flops(module: modules.TrainingModule) -> int:
    """Return the FLOPs of one forward pass. In every module, the backward pass takes twice that."""
    dataset = make_blank_dataset(module.heads.input_spec, CONTROL_CLIP_FRAMES)
    batch = module.sample_batch(SamplingInputs(dataset, dataset, 0), np.random.default_rng(0))
    with torch.no_grad(), FlopCounterMode(display=False) as counter:
        module(batch)
    return counter.get_total_flops()


def make_baseline_config(baseline: BaselineSpec, reference: EmbedderConfig) -> EmbedderConfig:
    """Return a config with as many FLOPs as the default embedder takes under `reference`."""
    config = EmbedderConfig(
        network="paper",
        video_pairs=PAPER_BATCH_SIZE,
        learning_rate=PAPER_LEARNING_RATE,
        tdc_weight=baseline.tdc_weight,
        cmc_weight=baseline.cmc_weight,
        memory_gb=reference.memory_gb,
    )
    total_flops = reference.steps * count_forward_flops(modules.KeypointTrainingModule(reference))
    steps = round(total_flops / count_forward_flops(baseline.module_class(config)))
    return config.model_copy(update={"steps": max(steps, 1)})
