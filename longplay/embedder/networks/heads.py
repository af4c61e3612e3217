"""The modules that TDC and CMC add to an embedder: an audio encoder and two classifiers."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from longplay.embedder.data import AUDIO_WINDOW_STEPS, FrameDataset, InputSpec
from longplay.embedder.networks import keypoint, paper
from longplay.embedder.temporal_distance import TemporalDistanceHead
from longplay.envs.frames import HALF_SIZE
from longplay.video.shards import NUM_MEL_BANDS

CMC_EMBEDDING_SIZE = 64


class VisualFeatures(NamedTuple):
    """The visual input of each classifier."""

    tdc: Tensor
    cmc: Tensor


class ClassifierHeads(nn.Module):
    input_spec: InputSpec
    stack_offsets: tuple[int, ...]
    """The offsets, in steps, of the frames that represent one step."""
    audio_encoder: nn.Module
    tdc: TemporalDistanceHead
    cmc: TemporalDistanceHead

    def get_stack_indices(self, dataset: FrameDataset, rows: np.ndarray) -> np.ndarray:
        """Return [len(rows), len(stack_offsets)] rows of `dataset`."""
        return dataset.locate_rows(rows).add_offsets(self.stack_offsets)

    def encode_frames(
        self, embedder: nn.Module, frames: Tensor, stack_indices: Tensor
    ) -> VisualFeatures:
        """Encode the stacks that `stack_indices` selects from the unaugmented `frames`."""
        raise NotImplementedError


class _CenteredProjection(nn.Sequential):
    """An output layer whose rows are centered and have about unit length.

    Uncentered, all rows start out alike, and the classifier's ReLUs can die before they differ.
    """

    def __init__(self, input_size: int) -> None:
        linear = nn.Linear(input_size, CMC_EMBEDDING_SIZE, bias=False)
        super().__init__(linear, nn.BatchNorm1d(CMC_EMBEDDING_SIZE))

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features) / CMC_EMBEDDING_SIZE**0.5


class MelAudioEncoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(NUM_MEL_BANDS, 12),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(12 * AUDIO_WINDOW_STEPS, 64),
            nn.ReLU(),
            _CenteredProjection(64),
        )

    def forward(self, log_mel: Tensor) -> Tensor:
        """Map decibels [N, AUDIO_WINDOW_STEPS, NUM_MEL_BANDS] to [N, CMC_EMBEDDING_SIZE]."""
        # Stationary noise and the console's DC offset carry no timing information.
        return self.layers((log_mel - log_mel.amin(dim=1, keepdim=True)).float() / 30)


class KeypointHeads(ClassifierHeads):
    """The player's actions cause the game's sounds, so CMC receives its pose and motion."""

    input_spec = InputSpec(HALF_SIZE, "log_mel")
    stack_offsets = (-6, -4, -2, 0, 2, 4, 6)
    center_index = stack_offsets.index(0)
    cell_centers: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.audio_encoder = MelAudioEncoder()
        self.tdc = TemporalDistanceHead(keypoint.EMBEDDING_SIZE, 64)
        self.cmc = TemporalDistanceHead(CMC_EMBEDDING_SIZE, 64)
        motion_size = len(self.stack_offsets) * (keypoint.POSE_SIZE + 3)
        self.motion_encoder = nn.Sequential(
            nn.Linear(motion_size, 128), nn.ReLU(), _CenteredProjection(128)
        )
        self.register_buffer("cell_centers", keypoint.make_cell_centers(), persistent=False)

    def compute_motion_features(
        self, output: keypoint.EmbedderOutput, stack_indices: Tensor
    ) -> Tensor:
        """Return the player's pose, controllability and displacement in each frame of a stack."""
        controllable = output.controllable_logits.detach()[:, None] / 4
        positions = keypoint.sharpen_heatmap(output.heatmap_log_probs) @ self.cell_centers
        features = torch.cat([output.pose, controllable, positions], dim=1)
        # Plain indexing would accumulate its gradients in a nondeterministic order.
        stacks = features.index_select(0, stack_indices.ravel()).unflatten(0, stack_indices.shape)
        appearances, paths = stacks.split([keypoint.POSE_SIZE + 1, 2], dim=2)
        displacements = ((paths - paths[:, self.center_index, None]) / 3).clamp(-3, 3)
        return torch.cat([appearances, displacements], dim=2).flatten(1)

    def encode_frames(
        self, embedder: nn.Module, frames: Tensor, stack_indices: Tensor
    ) -> VisualFeatures:
        output = embedder(frames)
        return VisualFeatures(
            tdc=output.embedding[stack_indices[:, self.center_index]],
            cmc=self.motion_encoder(self.compute_motion_features(output, stack_indices)),
        )


class PaperHeads(ClassifierHeads):
    input_spec = InputSpec(paper.FRAME_SIZE, "waveform")
    stack_offsets = paper.FRAME_STACK_OFFSETS

    def __init__(self) -> None:
        super().__init__()
        self.audio_encoder = paper.PaperAudioEncoder()
        self.tdc = TemporalDistanceHead(paper.EMBEDDING_SIZE, paper.EMBEDDING_SIZE)
        self.cmc = TemporalDistanceHead(paper.EMBEDDING_SIZE, paper.EMBEDDING_SIZE)

    def encode_frames(
        self, embedder: nn.Module, frames: Tensor, stack_indices: Tensor
    ) -> VisualFeatures:
        embeddings = embedder(paper.crop_center(frames)[stack_indices])
        return VisualFeatures(tdc=embeddings, cmc=embeddings)
