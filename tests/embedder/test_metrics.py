"""Embedding metrics, against values worked by hand."""

from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from longplay.embedder.context import compute_layout_features, count_first_room_steps
from longplay.embedder.evaluation import neighbors
from longplay.embedder.evaluation.alignment import (
    compute_similarity_matrix,
    find_alignment_path,
    find_unaligned_segments,
)
from longplay.embedder.evaluation.cycle import (
    CycleConsistency,
    NeighborMatches,
    VideoGroundTruth,
    compute_cycle_consistency,
    compute_embedding_metrics,
    compute_kendall_tau,
    compute_key_agreement,
    compute_state_match,
)
from longplay.envs.frames import FRAMES_PER_STEP, resize_frames
from longplay.envs.trajectory import GROUND_TRUTH_DTYPE, read_ground_truth
from tests.support.data import GAME


def make_matches(*videos):
    """Return the matches of videos with one-dimensional embeddings."""
    return NeighborMatches([np.array(video, np.float32)[:, None] for video in videos])


def make_states(*rows):
    """Return ground-truth states from rows of room, x, y and has_key."""
    return np.array(list(rows), GROUND_TRUTH_DTYPE)


def find_neighbors_by_brute_force(queries, keys):
    return ((queries[:, None].astype(int) - keys) ** 2).sum(axis=2).argmin(axis=1).tolist()


def test_p_counts_frames_that_return_within_one_step():
    matches = make_matches([0, 1, 2, 3, 4], [0.1, 9])
    # All of V goes to 0.1 and returns to frame 0, which is within one step of frames 0 and 1.
    assert compute_cycle_consistency(matches, 0) == CycleConsistency(40, None)
    assert compute_cycle_consistency(matches, 1) == CycleConsistency(100, None)


def test_p3_requires_both_directions():
    v = [0, 10, 20, 30]
    # Through U, frames 1 and 2 return as 0 and 3, within one step.
    assert compute_cycle_consistency(make_matches(v, v, [0, 30]), 0) == CycleConsistency(100, 100)
    # V-W-V ends at frames 0 2 2 2 and V-U-V at 0 0 3 3: all return.
    # V-W-U-V ends at 0 0 0 0 and V-U-W-V at 0 0 2 2: only frames 0 and 1 return both ways.
    matches = make_matches(v, [0, 16], [4, 29])
    assert compute_cycle_consistency(matches, 0) == CycleConsistency(100, 50)


def test_duplicate_frames_return_to_the_first():
    assert compute_cycle_consistency(make_matches([5] * 4, [5] * 4), 0).p == 50


@given(arrays(np.uint8, (9, 3), elements=st.integers(0, 3)), arrays(np.uint8, (11, 3)))
def test_blocked_search_equals_brute_force(keys, queries):
    with patch.object(neighbors, "BLOCK_ROWS", 4):
        actual = neighbors.find_nearest_neighbors(queries, keys)
    assert actual.tolist() == find_neighbors_by_brute_force(queries, keys)


@given(arrays(np.uint8, (19, 6), elements=st.integers(0, 9)), arrays(np.uint8, (11, 6)))
def test_pruned_search_equals_brute_force(keys, queries):
    with patch.multiple(
        neighbors,
        MIN_PRUNING_PAIRS=0,
        MIN_PRUNING_DIMENSIONS=0,
        PCA_SAMPLE_ROWS=4,
        SKETCH_SIZE=2,
        MAX_GROUP_ROWS=2,
    ):
        actual = neighbors.find_nearest_neighbors(queries, keys)
    assert actual.tolist() == find_neighbors_by_brute_force(queries, keys)


def test_state_match_counts_only_frames_whose_state_the_reference_has():
    reference = make_states((1, 50, 50, 0), (2, 50, 50, 0))
    query = make_states(
        (1, 58, 60, 0), (1, 42, 40, 0), (1, 59, 50, 0), (1, 50, 61, 0), (3, 50, 50, 0)
    )
    assert compute_state_match(query, reference, np.array([0, 1, 0, 0, 0])) == 50
    assert compute_state_match(query[2:], reference, np.array([0, 0, 0])) is None


def test_key_agreement_is_defined_only_if_both_videos_have_a_key():
    states = make_states((1, 0, 0, 0), (1, 0, 0, 0), (1, 0, 0, 1), (1, 0, 0, 1))
    assert compute_key_agreement(states, states, np.array([1, 2, 3, 2])) == 75
    assert compute_key_agreement(states[:2], states, np.array([0, 1])) is None


@pytest.mark.parametrize(
    ("neighbor_steps", "expected"),
    [([0, 5, 6], 1), ([6, 5, 0], -1), ([0, 6, 5], 1 / 3), ([2, 2, 2], 0)],
)
def test_kendall_tau_measures_order_preservation(neighbor_steps, expected):
    assert compute_kendall_tau(np.array(neighbor_steps)) == pytest.approx(expected)


def test_first_room_metrics_exclude_later_steps_and_mid_game_videos():
    videos = [[0, 1, 2, 3, 50, 60, 70, 80], [0, 1, 2, 3, -50], [900]]
    ground_truths = [VideoGroundTruth(4), VideoGroundTruth(4), VideoGroundTruth(0)]
    metrics = compute_embedding_metrics(make_matches(*videos[:2]), ground_truths[:2], [0])
    # Every step after the first room returns to frame 3, which is within one step of frame 4.
    assert (metrics["p"], metrics["first_room_p"], metrics["first_room_tau"]) == (62.5, 100, 1)
    assert metrics["state_match"] is None
    metrics = compute_embedding_metrics(make_matches(*videos), ground_truths, [0])
    assert (metrics["first_room_p"], metrics["first_room_p3"]) == (100, None)


def test_first_room_length_from_frames_matches_ram(sample_trajectory, sample_screens):
    states = read_ground_truth(sample_trajectory)[::FRAMES_PER_STEP]
    expected_steps = np.argmax(states["room"] != states["room"][0])
    assert states["has_key"][:expected_steps].any()
    assert not states["has_key"][0]
    layouts = compute_layout_features(resize_frames(np.stack(sample_screens)))
    assert abs(count_first_room_steps(layouts, GAME) - expected_steps) <= 2
    assert count_first_room_steps(layouts[:100], GAME) == 100


def test_alignment_path_repeats_and_skips_columns():
    embeddings = np.eye(8, dtype=np.float32)
    similarity = compute_similarity_matrix(embeddings[[1, 1, 2, 5, 0, 6]], embeddings[:7])
    assert find_alignment_path(similarity)[[0, 1, 2, 3, 5]].tolist() == [1, 1, 2, 5, 6]


@given(arrays(np.float32, (6, 5), elements=st.floats(-1, 1, width=32)))
def test_alignment_path_is_non_decreasing(similarity):
    path = find_alignment_path(similarity)
    assert len(path) == 6
    assert (np.diff(path) >= 0).all()


def test_segment_is_unaligned_only_if_no_reference_contains_it():
    direct = np.c_[np.arange(300), np.zeros(300)].astype(np.float32)
    detour = np.c_[np.full(60, 100), 200 + np.arange(60)].astype(np.float32)
    with_detour = np.vstack([direct[:200], detour, direct[200:]])
    with_pause = np.vstack([direct[:200], direct[[200] * 60], direct[200:]])
    assert find_unaligned_segments(NeighborMatches([with_detour, direct]), 0) == [range(200, 260)]
    assert not find_unaligned_segments(NeighborMatches([with_detour, direct, with_detour + 0.1]), 0)
    assert not find_unaligned_segments(NeighborMatches([with_pause, direct]), 0)
