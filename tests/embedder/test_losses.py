"""Losses and temporal distance classes, against values worked by hand."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longplay.embedder.networks import keypoint
from longplay.embedder.objectives import (
    compute_change_mask,
    compute_control_loss,
    compute_scene_loss,
    compute_triplet_loss,
    count_changes_per_cell,
)
from longplay.embedder.temporal_distance import (
    compute_temporal_distance_loss,
    get_distance_classes,
    sample_paired_steps,
    sample_step_pairs,
)


def test_distance_classes_match_the_paper():
    distances = np.array([0, 1, 2, 3, 4, 5, 20, 21, 200, -4])
    assert get_distance_classes(distances).tolist() == [0, 1, 2, 3, 3, 4, 4, 5, 5, 3]


@given(st.integers(1, 500), st.integers(0, 1000))
def test_sampled_pairs_lie_inside_the_video(length, seed):
    rng = np.random.default_rng(seed)
    lengths = np.full(20, length)
    anchors, second_steps = sample_step_pairs(lengths, rng)
    for steps in (second_steps, sample_paired_steps(anchors, lengths, rng)):
        assert 0 <= np.min([anchors, steps]) <= np.max([anchors, steps]) < length
        assert np.abs(anchors - steps).max() <= 200


def test_sampled_pairs_have_uniform_classes():
    distances = np.subtract(*sample_step_pairs(np.full(3000, 300), np.random.default_rng(0)))
    frequencies = np.bincount(get_distance_classes(distances)) / 3000
    assert frequencies == pytest.approx([1 / 6] * 6, abs=0.025)


@pytest.mark.parametrize(
    ("mask", "expected_loss", "expected_accuracy"),
    [
        ([True, True], (math.log(2) + math.log(10)) / 2, 0.5),
        ([True, False], math.log(2), 1),
        ([False, False], math.nan, math.nan),
    ],
)
def test_tdc_loss_averages_masked_rows(mask, expected_loss, expected_accuracy):
    # Both rows give class 0 a probability of 5/10, and every other class 1/10.
    logits = torch.tensor([[math.log(5), 0, 0, 0, 0, 0]] * 2)
    actual = compute_temporal_distance_loss("tdc", logits, torch.tensor([0, 3]), torch.tensor(mask))
    assert actual["tdc_loss"].item() == pytest.approx(expected_loss, nan_ok=True)
    assert actual["tdc_accuracy"].item() == pytest.approx(expected_accuracy, nan_ok=True)


def test_triplet_loss_counts_only_margin_violations():
    anchors, positives, negatives = torch.tensor([[0.0, 0], [1, 1], [2, 0.5]])[..., None]
    # The first triplet satisfies the margin. The second costs 1 - 0.25 + 0.2.
    assert compute_triplet_loss(anchors, positives, negatives).item() == pytest.approx(0.95 / 2)


def test_control_loss_is_mixture_cross_entropy_of_changed_pairs():
    noop_log_probs = torch.tensor([[0.7, 0.1, 0.2]] * 2).log()
    action_log_probs = torch.tensor([[0.1, 0.3, 0.6]] * 2).log()
    # The mixture is (0.4, 0.2, 0.4). The second pair has no change, and is ignored.
    change_counts = torch.tensor([[3.0, 1, 0], [0, 0, 0]])
    loss = compute_control_loss(noop_log_probs, action_log_probs, change_counts)
    assert loss.item() == pytest.approx(-0.75 * math.log(0.4) - 0.25 * math.log(0.2))


def test_changed_pixels_are_counted_in_their_cell():
    first = torch.zeros((1, 105, 80, 3), dtype=torch.uint8)
    second = first.clone()
    second[0, 4:6, 8:11, 2] = 9
    counts = count_changes_per_cell(compute_change_mask(first, second))[0]
    assert counts[keypoint.HEATMAP_COLUMNS + 2] == counts.sum() == 6


def test_scene_loss_is_infonce_plus_alignment():
    # At temperature 1/4, equal rows have logit 4 and the others 0.
    scenes = torch.eye(2)
    matched_loss = compute_scene_loss(scenes, scenes, alignment_weight=2)
    swapped_loss = compute_scene_loss(scenes, scenes.flip(0), alignment_weight=2)
    assert matched_loss.item() == pytest.approx(math.log(1 + math.exp(-4)), abs=1e-6)
    assert swapped_loss.item() == pytest.approx(math.log(1 + math.exp(4)) + 2 * 4)


def test_fourier_features_approximate_an_rbf_kernel():
    features = keypoint.KeypointEmbedder().fourier_features
    centers = keypoint.make_cell_centers()
    expected = (-torch.cdist(centers, centers).square() / (2 * keypoint.POSITION_SCALE_PX**2)).exp()
    assert (features @ features.T / keypoint.NUM_FREQUENCIES - expected).abs().max() < 0.15
