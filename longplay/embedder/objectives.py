"""The self-supervised losses other than TDC and CMC: control, scene and triplet."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, cross_entropy

from longplay.embedder.networks.keypoint import CELL_SIZE_PX

CONTROL_CLIP_FRAMES = 6  # Three control pairs, each a no-op frame and then an action frame.
MAX_CHANGED_FRACTION = 0.06  # A larger fraction of the pixels is a room change, not a sprite.
SCENE_TEMPERATURE = 0.25
TRIPLET_MARGIN = 0.2


def sample_control_rows(row_count: int, batch_size: int, rng: np.random.Generator) -> np.ndarray:
    """Return [3, batch_size] rows: a control pair, and the clip's most distant no-op frame."""
    clip_count = row_count // CONTROL_CLIP_FRAMES
    clip_starts = CONTROL_CLIP_FRAMES * rng.integers(clip_count, size=batch_size)
    noop_offsets = 2 * rng.integers(CONTROL_CLIP_FRAMES // 2, size=batch_size)
    last_offset = CONTROL_CLIP_FRAMES - 2
    distant_offsets = np.where(noop_offsets == last_offset, 0, last_offset)
    return clip_starts + np.stack([noop_offsets, noop_offsets + 1, distant_offsets])


def compute_change_mask(first: Tensor, second: Tensor) -> Tensor:
    """Return [N, 1, height, width] ones where a sprite differs in frames [N, height, width, 3]."""
    differs = first != second
    mask = (differs[..., 0] | differs[..., 1] | differs[..., 2]).float()[:, None]
    return mask * (mask.mean(dim=(2, 3), keepdim=True) <= MAX_CHANGED_FRACTION)


def count_changes_per_cell(change_mask: Tensor) -> Tensor:
    """Sum `change_mask` [N, 1, height, width] over each heatmap cell, to [N, cells]."""
    return avg_pool2d(change_mask, CELL_SIZE_PX, divisor_override=1).flatten(1)


def compute_control_loss(
    noop_log_probs: Tensor, action_log_probs: Tensor, change_counts: Tensor
) -> Tensor:
    """Return the cross-entropy of `change_counts` [N, cells] under the mixture of two heatmaps.

    This localizes the player without labels. The frames of a control pair start from one state
    and differ only in the action, so enemies move alike in both, and the changed pixels belong to
    the player in one frame or the other. Pairs without any change are ignored.
    """
    totals = change_counts.sum(dim=1, keepdim=True)
    mixture_log_probs = torch.logaddexp(noop_log_probs, action_log_probs) - math.log(2)
    targets = change_counts / totals.clamp(min=1)
    return -(targets * mixture_log_probs).sum() / (totals > 0).sum().clamp(min=1)


def compute_scene_loss(first: Tensor, second: Tensor, alignment_weight: Tensor | float) -> Tensor:
    """Return symmetric InfoNCE, in which row i of `first` [N, D] must select row i of `second`.

    Many rows show the same scene, and InfoNCE alone would separate them by any weak cue, such as
    the player's position. With the alignment term on positive pairs, a cue lowers the loss only if
    its correlation within a pair exceeds about alignment_weight / (1 + alignment_weight).
    """
    logits = first @ second.T / SCENE_TEMPERATURE
    labels = torch.arange(len(logits), device=logits.device)
    contrastive_loss = (cross_entropy(logits, labels) + cross_entropy(logits.T, labels)) / 2
    return contrastive_loss + alignment_weight * (1 / SCENE_TEMPERATURE - logits.diagonal()).mean()


def compute_triplet_loss(anchors: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """Return the triplet margin loss of embeddings [N, D], on squared distances."""
    positive_distances = (anchors - positives).square().sum(dim=1)
    negative_distances = (anchors - negatives).square().sum(dim=1)
    return (positive_distances - negative_distances + TRIPLET_MARGIN).relu().mean()
