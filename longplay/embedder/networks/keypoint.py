"""The default network, which localizes the player with a keypoint heatmap.

A frame's embedding binds the player's position to the scene (the room, and which items remain).
The dot product of two embeddings is then close to the product

    exp(-distance² / 2·POSITION_SCALE_PX²) · (similarity of the two scenes),

so it is high only when both agree. Positions and sizes are in pixels of the half-size frame.
"""

from collections.abc import Iterable
from functools import cache
from typing import ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from longplay.envs.frames import HALF_HEIGHT, HALF_WIDTH, resize_frames

CELL_SIZE_PX = 4
HEATMAP_ROWS = HALF_HEIGHT // CELL_SIZE_PX
HEATMAP_COLUMNS = HALF_WIDTH // CELL_SIZE_PX
POSITION_SCALE_PX = 5.0
NUM_FREQUENCIES = 256
EMBEDDING_SIZE = 2 * NUM_FREQUENCIES
SCENE_SIZE = 32
POSE_SIZE = 16
CONTROLLABLE_EMBEDDING_SCALE = 8.0  # Applied to the embedding in the controllable head's input.
INFERENCE_BATCH_SIZE = 256


class EmbedderOutput(NamedTuple):
    heatmap_log_probs: Tensor
    """[N, HEATMAP_ROWS·HEATMAP_COLUMNS] log-probabilities of the player's cell."""
    scene: Tensor
    """[N, SCENE_SIZE], unit length."""
    embedding: Tensor
    """[N, EMBEDDING_SIZE], unit length: the frame embedding, which the reward compares."""
    controllable_logits: Tensor
    """[N] log-odds that actions affect the player, who is then neither in mid-air nor dying."""
    pose: Tensor
    """[N, POSE_SIZE] backbone features at the player's position."""


class KeypointEmbedder(nn.Module):
    name: ClassVar[Literal["longplay"]] = "longplay"
    embedding_size = EMBEDDING_SIZE
    fourier_features: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.backbone = nn.Sequential(
            nn.Conv2d(3, 24, 2 * CELL_SIZE_PX, stride=CELL_SIZE_PX, padding=CELL_SIZE_PX // 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(24, 16, 3, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 16, 3, padding=1),
            nn.ReLU(inplace=True),
        )
        self.heatmap_head = nn.Conv2d(16, 1, 1)
        self.scene_head = nn.Sequential(
            nn.Conv2d(16, 16, 2, stride=2),
            nn.ReLU(inplace=True),
            nn.Flatten(),
            nn.Linear(16 * (HEATMAP_ROWS // 2) * (HEATMAP_COLUMNS // 2), 128),
            nn.LayerNorm(128),
            nn.ReLU(inplace=True),
            nn.Linear(128, SCENE_SIZE),
        )
        self.controllable_head = nn.Sequential(
            nn.Linear(POSE_SIZE + EMBEDDING_SIZE, 64), nn.ReLU(inplace=True), nn.Linear(64, 1)
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight)
        fourier_features = make_fourier_features(NUM_FREQUENCIES)
        self.register_buffer("fourier_features", fourier_features, persistent=False)
        self.to(memory_format=torch.channels_last)

    def forward(self, frames: Tensor) -> EmbedderOutput:
        """Embed `frames` [N, HALF_HEIGHT, HALF_WIDTH, 3], with values from 0 to 255."""
        pixels = frames.permute(0, 3, 1, 2).to(
            torch.float32, copy=True, memory_format=torch.channels_last
        )
        features = self.backbone(pixels.mul_(1 / 96).sub_(0.5))
        heatmap_log_probs = self.heatmap_head(features).flatten(1).log_softmax(dim=1)
        scene = normalize(self.scene_head(features))
        attention = sharpen_heatmap(heatmap_log_probs)
        position_encoding = attention @ self.fourier_features
        embedding = normalize(position_encoding * scene.repeat(1, EMBEDDING_SIZE // SCENE_SIZE))
        pose = (features.flatten(2) @ attention[:, :, None])[:, :, 0]
        # Detached, because the controllability loss must not change the scene embedding.
        head_input = torch.cat([pose, CONTROLLABLE_EMBEDDING_SCALE * embedding.detach()], dim=1)
        return EmbedderOutput(
            heatmap_log_probs=heatmap_log_probs,
            scene=scene,
            embedding=embedding,
            controllable_logits=self.controllable_head(head_input)[:, 0],
            pose=pose,
        )

    @torch.inference_mode()
    def embed_frames(self, frames: np.ndarray) -> EmbedderOutput:
        """Run the network on any number of half-size `frames`, in batches."""
        outputs = [self(batch) for batch in torch.from_numpy(frames).split(INFERENCE_BATCH_SIZE)]
        return EmbedderOutput(*map(torch.cat, zip(*outputs, strict=True)))

    def compute_frame_embeddings(self, frame_chunks: Iterable[np.ndarray]) -> np.ndarray:
        """Return the embeddings that the reward compares: of each frame, without context."""
        return np.concatenate(
            [self.embed_frames(resize_frames(chunk)).embedding for chunk in frame_chunks]
        )


def compute_player_positions(heatmap_log_probs: Tensor, cell_indices: Tensor) -> np.ndarray:
    """Return [N, 2] y and x: the centroid of each heatmap around its cell in `cell_indices`."""
    centers, neighborhoods = _get_neighborhoods()
    weights = heatmap_log_probs.exp() * neighborhoods[cell_indices]
    return (weights @ centers / weights.sum(dim=1, keepdim=True)).numpy()


@cache
def _get_neighborhoods() -> tuple[Tensor, Tensor]:
    """Return the cell centers, and a [cells, cells] mask of the 5x5 window around each cell."""
    centers = make_cell_centers()
    return centers, (torch.cdist(centers, centers, p=torch.inf) < 2.5 * CELL_SIZE_PX).float()


def sharpen_heatmap(heatmap_log_probs: Tensor) -> Tensor:
    """Square and renormalize the probabilities, so that weak modes do not blur the position."""
    return (2 * heatmap_log_probs).softmax(dim=1)


def make_cell_centers() -> Tensor:
    """Return [HEATMAP_ROWS·HEATMAP_COLUMNS, 2] y and x of each heatmap cell."""
    cells = torch.cartesian_prod(torch.arange(HEATMAP_ROWS), torch.arange(HEATMAP_COLUMNS))
    return (cells + 0.5) * CELL_SIZE_PX


def make_fourier_features(num_frequencies: int) -> Tensor:
    """Return [cells, 2·num_frequencies] features whose dot product approximates an RBF kernel."""
    # A golden-angle spiral samples the Gaussian's spectrum evenly.
    indices = torch.arange(num_frequencies)
    radii = (-2 * torch.log(1 - (indices + 0.5) / num_frequencies)).sqrt() / POSITION_SCALE_PX
    angles = indices * torch.pi * (3 - 5**0.5)
    phases = make_cell_centers() @ (radii * torch.stack([angles.cos(), angles.sin()]))
    return torch.cat([phases.cos(), phases.sin()], dim=1)
