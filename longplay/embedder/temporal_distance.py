"""Temporal distance classification (Aytar et al. 2018): classes, sampling, head and loss.

The TDC loss classifies the distance between two frames. The CMC (cross-modal) loss classifies the
distance between a frame and an audio snippet. Distances are in steps.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

# The inclusive range of distances in each class.
DISTANCE_CLASSES = np.array([(0, 0), (1, 1), (2, 2), (3, 4), (5, 20), (21, 200)])
DISTANCE_LABELS = [f"{low}-{high}" if high > low else f"{low}" for low, high in DISTANCE_CLASSES]


class TemporalDistanceHead(nn.Module):
    """Predicts the distance class from the element-wise product of two unit embeddings."""

    def __init__(self, embedding_size: int, hidden_size: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(embedding_size, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, len(DISTANCE_CLASSES)),
        )

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        # The product's terms are about 1 / embedding_size; unscaled, they would train slowly.
        return self.layers(first * second * first.shape[-1] ** 0.5)


def compute_temporal_distance_loss(
    prefix: str, logits: Tensor, labels: Tensor, mask: Tensor | None = None
) -> dict[str, Tensor]:
    """Return the TDC loss or the CMC loss, and the accuracy, of `logits` [N, classes].

    Both are means over the rows in `mask`, and NaN if `mask` is all false. Masking, unlike
    indexing, keeps every shape fixed.
    """
    mask = torch.ones_like(labels) if mask is None else mask
    row_metrics = {
        f"{prefix}_loss": cross_entropy(logits, labels, reduction="none"),
        f"{prefix}_accuracy": logits.argmax(dim=1) == labels,
    }
    row_count = mask.sum()
    return {
        name: torch.where(row_count > 0, (values * mask).sum() / row_count.clamp(min=1), torch.nan)
        for name, values in row_metrics.items()
    }


def get_distance_classes(distances: np.ndarray) -> np.ndarray:
    return np.searchsorted(DISTANCE_CLASSES[:, 1], np.abs(distances))


def sample_step_pairs(lengths: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return [2, len(lengths)] steps: one pair, in random order, in a video of each length."""
    distances = _sample_distances(lengths - 1, rng)
    earlier_steps = rng.integers(lengths - distances)
    is_reversed = rng.integers(2, size=distances.shape)
    return earlier_steps + distances * np.stack([is_reversed, 1 - is_reversed])


def sample_paired_steps(
    anchors: np.ndarray, lengths: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a second step for each of `anchors`, so that one frame can serve in many pairs."""
    steps_after = lengths - 1 - anchors
    distances = _sample_distances(np.maximum(anchors, steps_after), rng)
    prefers_forward = (distances <= steps_after) & (rng.random(distances.shape) < 0.5)
    is_forward = (distances > anchors) | prefers_forward
    return np.where(is_forward, anchors + distances, anchors - distances)


def _sample_distances(max_distances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sample uniformly a class that fits within each of `max_distances`, then a distance in it."""
    class_counts = np.minimum(get_distance_classes(max_distances) + 1, len(DISTANCE_CLASSES))
    bounds = DISTANCE_CLASSES[rng.integers(class_counts)]
    return rng.integers(bounds[..., 0], np.minimum(bounds[..., 1], max_distances) + 1)
