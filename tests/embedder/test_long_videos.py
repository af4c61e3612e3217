"""The memory that evaluation takes as a function of a video's length."""

import tracemalloc

import numpy as np
import psutil
import pytest

from longplay.embedder import context
from longplay.embedder.evaluation import neighbors
from longplay.embedder.evaluation.alignment import find_unaligned_segments
from longplay.embedder.evaluation.cycle import (
    NeighborMatches,
    VideoGroundTruth,
    compute_embedding_metrics,
)
from longplay.embedder.networks.keypoint import KeypointEmbedder
from longplay.envs.frames import HALF_HEIGHT, HALF_WIDTH, SCREEN_HEIGHT, SCREEN_WIDTH


def make_drifting_embeddings(step_count, seed):
    increments = np.random.default_rng(seed).normal(size=(step_count, 8))
    return increments.cumsum(axis=0).astype(np.float32)


def enable_pruning(monkeypatch):
    monkeypatch.setattr(neighbors, "MIN_PRUNING_PAIRS", 0)
    monkeypatch.setattr(neighbors, "MIN_PRUNING_DIMENSIONS", 0)
    monkeypatch.setattr(neighbors, "PCA_SAMPLE_ROWS", 32)
    monkeypatch.setattr(neighbors, "SKETCH_SIZE", 6)


@pytest.mark.parametrize("uses_pruning", [False, True])
def test_metrics_memory_is_subquadratic(uses_pruning, monkeypatch):
    if uses_pruning:
        enable_pruning(monkeypatch)

    def measure_peak_bytes(step_count):
        matches = NeighborMatches([make_drifting_embeddings(step_count, seed) for seed in (0, 1)])
        tracemalloc.start()
        try:
            compute_embedding_metrics(matches, [VideoGroundTruth(step_count // 2)] * 2, [0, 1])
            find_unaligned_segments(matches, 0)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    # Quadratic growth would give a factor of 16.
    assert measure_peak_bytes(8192) < 6 * measure_peak_bytes(2048)


def test_pruning_removes_most_keys(monkeypatch):
    enable_pruning(monkeypatch)
    queries = make_drifting_embeddings(4000, seed=0)
    keys = queries[::-1] + 0.5
    searches = neighbors.prune_candidates(queries, keys, np.arange(len(keys)))
    assert np.mean([len(candidates) for _, candidates in searches]) < len(keys) / 4


def test_pixel_embeddings_do_not_stay_resident():
    shape = (50, SCREEN_HEIGHT, SCREEN_WIDTH, 3)
    initial_rss = psutil.Process().memory_info().rss
    pixels = neighbors.compute_pixel_embeddings(
        np.full(shape, gray, np.uint8) for gray in range(100)
    )
    gray_levels = [pixels[rows].max() for rows in np.arange(len(pixels)).reshape(100, 50)]
    assert gray_levels == list(range(100))
    assert psutil.Process().memory_info().rss - initial_rss < pixels.nbytes / 2


@pytest.mark.parametrize("step_count", [300, 350])
def test_windowed_embeddings_equal_unwindowed_ones(step_count, monkeypatch):
    shape = (step_count, HALF_HEIGHT, HALF_WIDTH, 3)
    frames = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    arguments = KeypointEmbedder(), np.split(frames, step_count // 50), "private_eye"
    expected = context.embed_video(*arguments)
    monkeypatch.setattr(context, "WINDOW_STEPS", 150)
    np.testing.assert_allclose(context.embed_video(*arguments), expected, atol=1e-6)


def test_disk_array_indexes_like_an_ndarray():
    expected = np.arange(900).reshape(300, 3)
    actual = neighbors.concatenate_on_disk(np.split(expected, [7]))
    rows = np.arange(-140, 140)[::-1]
    for index in (rows, rows.reshape(2, -1), expected[:, 0] > 50, expected > 50):
        assert np.array_equal(actual[index], expected[index])
    assert np.array_equal(actual[20:][rows], expected[20:][rows])
