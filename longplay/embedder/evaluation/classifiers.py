"""Confusion matrices and saliency maps of the temporal distance classifiers, TDC and CMC."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from torch import Tensor, nn

from longplay.embedder import data, temporal_distance
from longplay.embedder.data import FrameDataset
from longplay.embedder.networks.heads import ClassifierHeads, VisualFeatures
from longplay.video.shards import count_frames

NUM_TEST_PAIRS = 12_000
BATCH_SIZE = 250
TEST_SEGMENT_STEPS = 1000
MAX_TEST_SEGMENTS = 4
SALIENCY_DISTANCE_STEPS = 2  # Between TDC's two frames; on equal frames no pixel would matter.
SALIENCY_BLUR_FRACTION = 0.015  # Of the frame's height.


@dataclass(frozen=True)
class ConfusionMatrices:
    """Counts by [true class, predicted class]. Those of CMC are None without audio."""

    tdc: np.ndarray
    cmc: np.ndarray | None = None
    shuffled_cmc: np.ndarray | None = None
    """The control for CMC, in which the audio windows are shuffled within the video."""


def compute_balanced_accuracy(confusion: np.ndarray) -> float:
    """Return the mean recall, in percent, over the classes that occur."""
    totals = confusion.sum(axis=1)
    return round(100 * float(np.mean(confusion.diagonal()[totals > 0] / totals[totals > 0])), 1)


def compute_cmc_metrics(confusions: ConfusionMatrices | None) -> dict[str, float] | None:
    if not confusions or confusions.cmc is None or confusions.shuffled_cmc is None:
        return None
    return {
        "accuracy": compute_balanced_accuracy(confusions.cmc),
        "shuffled": compute_balanced_accuracy(confusions.shuffled_cmc),
    }


def load_test_dataset(
    heads: ClassifierHeads, shard_directory: Path, holdout_only: bool = False
) -> FrameDataset:
    """Load a few minutes, evenly spaced over a video or over its audio holdout."""
    start = data.get_audio_holdout_start(shard_directory) if holdout_only else 0
    video = data.VideoSegment(shard_directory, range(start, count_frames(shard_directory)))
    segments = data.split_segment(video, TEST_SEGMENT_STEPS)
    stride = math.ceil(len(segments) / MAX_TEST_SEGMENTS)
    return data.load_dataset(segments[::stride], heads.input_spec)


@torch.inference_mode()
def compute_confusion_matrices(
    embedder: nn.Module, heads: ClassifierHeads, dataset: FrameDataset, tests_cmc: bool
) -> ConfusionMatrices:
    rng = np.random.default_rng(0)
    row_count = len(dataset.frames)
    batches = np.array_split(np.arange(row_count), math.ceil(row_count / BATCH_SIZE))
    batch_features = [_encode_rows(embedder, heads, dataset, rows) for rows in batches]
    visual = VisualFeatures(*map(torch.cat, zip(*batch_features, strict=True)))
    segments = dataset.sample_segments(NUM_TEST_PAIRS, rng)
    step_pairs = temporal_distance.sample_step_pairs(dataset.lengths[segments], rng)
    first_rows, second_rows = dataset.start_rows[segments] + step_pairs
    labels = temporal_distance.get_distance_classes(second_rows - first_rows)

    def count_predictions(logits: Tensor) -> np.ndarray:
        counts = np.zeros((len(temporal_distance.DISTANCE_CLASSES),) * 2, int)
        np.add.at(counts, (labels, logits.argmax(dim=1).numpy()), 1)
        return counts

    tdc = count_predictions(heads.tdc(visual.tdc[first_rows], visual.tdc[second_rows]))
    if not (tests_cmc and dataset.audio.any()):
        return ConfusionMatrices(tdc)
    audio = torch.cat(
        [heads.audio_encoder(dataset.gather_audio(dataset.locate_rows(rows))) for rows in batches]
    )
    cmc, shuffled_cmc = (
        count_predictions(heads.cmc(visual.cmc[first_rows], audio[audio_rows]))
        for audio_rows in (second_rows, rng.permutation(second_rows))
    )
    return ConfusionMatrices(tdc, cmc, shuffled_cmc)


def compute_saliency_maps(
    embedder: nn.Module, heads: ClassifierHeads, dataset: FrameDataset, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the TDC and the CMC maps [len(rows), height, width], each with a maximum of 1."""
    indices = dataset.locate_rows(rows)
    stacks = dataset.gather_frames(heads.get_stack_indices(dataset, rows)).float().requires_grad_()
    frames = stacks.flatten(0, 1)
    visual = heads.encode_frames(embedder, frames, torch.arange(len(frames)).view(stacks.shape[:2]))
    later_rows = indices.add_offsets([SALIENCY_DISTANCE_STEPS])[:, 0]
    tdc_logits = heads.tdc(visual.tdc, _encode_rows(embedder, heads, dataset, later_rows).tdc)
    cmc_logits = heads.cmc(visual.cmc, heads.audio_encoder(dataset.gather_audio(indices)))
    return _compute_saliency(tdc_logits, stacks), _compute_saliency(cmc_logits, stacks)


def _encode_rows(
    embedder: nn.Module, heads: ClassifierHeads, dataset: FrameDataset, rows: np.ndarray
) -> VisualFeatures:
    frame_rows, stacks = np.unique(heads.get_stack_indices(dataset, rows), return_inverse=True)
    frames = dataset.gather_frames(frame_rows)
    return heads.encode_frames(embedder, frames, torch.from_numpy(stacks))


def _compute_saliency(logits: Tensor, stacks: Tensor) -> np.ndarray:
    """Return the blurred gradient magnitude of the log-odds against the most distant class."""
    log_odds = logits[:, :-1].logsumexp(dim=1) - logits[:, -1]
    (gradient,) = torch.autograd.grad(log_odds.sum(), stacks, retain_graph=True)
    energy = gradient.square().sum(dim=(1, 4)).numpy()
    maps = np.sqrt(gaussian_filter(energy, SALIENCY_BLUR_FRACTION * energy.shape[1], axes=(1, 2)))
    return maps / (maps.max(axis=(1, 2), keepdims=True) + 1e-12)
