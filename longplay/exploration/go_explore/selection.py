"""Cell selection: the weights with which Go-Explore samples the cells to return to."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from longplay.exploration.go_explore.archive import MAX_IDENTICAL_DEATHS, NO_FEATURE_SLOT, Archive

MISSING_NEIGHBOR_WEIGHT = 4  # The factor for a cell with a neighbor that is not in the archive.
FATAL_CELL_WEIGHT = 1e-4  # The factor for a cell whose rollouts all die at the same step.
STEP_COUNT_PRIOR = 1000  # Added to explored steps, to bound the weight of a new region.
SUCCESSOR_STEP_MULTIPLIER = 6  # Applied to the explored steps of a region that led to another.
DOMINATED_WEIGHT = 0.01  # The factor for a region whose scene was reached with a higher score.
WEIGHT_DECAY_PER_PRIORITY = 0.25  # Applied once per unit of priority below the maximum.
WEIGHT_DECAY_PER_RANK = 0.5  # Applied once per rank below the best.
WEIGHT_DECAY_PER_LEVEL = 0.1  # In the paper's weights, applied once per level below the maximum.


def compute_frontier_weights(archive: Archive) -> np.ndarray:
    """Divide the budget among the regions, and within each among its cells by novelty.

    A room with many moving sprites has far more cells than an empty one, but gets no more rollouts.
    """
    return distribute_by_novelty(archive, _compute_region_weights)


def distribute_by_novelty(
    archive: Archive, compute_region_weights: Callable[[Archive, np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return cell weights, given a function of `archive` and each region's highest novelty."""
    novelty = _compute_novelty(archive)
    region_indices = np.array(archive.region_indices)
    max_novelty = np.zeros(len(archive.regions.explored_steps))
    np.maximum.at(max_novelty, region_indices, novelty)
    total_novelty = np.bincount(region_indices, novelty, len(max_novelty))
    region_weights = compute_region_weights(archive, max_novelty)
    return novelty * region_weights[region_indices] / total_novelty[region_indices]


def compute_paper_weights(archive: Archive) -> np.ndarray:
    """Return the weights of Ecoffet et al. (2021).

    They are (1 / sqrt(visits + 1) + missing neighbors / 10) * 0.1 ** (max level - level).
    """
    regions = archive.regions
    region_levels = np.array(regions.scene_levels)[np.array(regions.scene_indices)]
    levels = region_levels[np.array(archive.region_indices)]
    count_weights = 1 / np.sqrt(np.array(archive.visit_counts) + 1)
    weights = count_weights + np.array(archive.missing_neighbor_counts) / 10
    return weights * compute_decay(WEIGHT_DECAY_PER_LEVEL, levels.max() - levels)


WEIGHT_FUNCTIONS = {"frontier": compute_frontier_weights, "paper": compute_paper_weights}


def select_cells(
    archive: Archive, weights: np.ndarray, count: int, rng: np.random.Generator
) -> list[int]:
    """Return `count` cell indices by systematic sampling, which has a low variance."""
    cumulative_weights = np.cumsum(weights)
    thresholds = (np.arange(count) + rng.random()) / count * cumulative_weights[-1]
    selected_indices = np.searchsorted(cumulative_weights, thresholds).tolist()
    for index in selected_indices:
        archive.record_selection(index)
    return selected_indices


def _compute_novelty(archive: Archive) -> np.ndarray:
    counts = 1.0 + np.array(archive.visit_counts)
    slots = np.array(archive.rarest_feature_slots)
    if archive.feature_counts and slots.max() != NO_FEATURE_SLOT:
        feature_counts = 1.0 + archive.feature_counts.counts[slots]
        counts = np.where(slots == NO_FEATURE_SLOT, counts, feature_counts) * np.sqrt(counts)
    novelty = 1 / counts**2
    novelty[np.array(archive.identical_death_counts) >= MAX_IDENTICAL_DEATHS] *= FATAL_CELL_WEIGHT
    novelty[np.array(archive.missing_neighbor_counts) > 0] *= MISSING_NEIGHBOR_WEIGHT
    return novelty


def _compute_region_weights(archive: Archive, max_novelty: np.ndarray) -> np.ndarray:
    """Give half of the weight to the least explored scenes, and half to the best-ranked regions."""
    regions = archive.regions
    occupied = np.flatnonzero(max_novelty)
    scene_indices = np.array(regions.scene_indices)[occupied]
    positive_scores = np.array(regions.positive_scores)[occupied]
    priorities = np.array(regions.scene_priorities)[scene_indices]
    novelty_weights = np.sqrt(max_novelty[occupied])
    # Rank 0 has the highest priority and, among those, the highest positive score.
    _, ranks = np.unique(-(priorities << 40) - positive_scores, return_inverse=True)

    best_scene_ranks = np.full(len(regions.index_by_scene), ranks.max())
    np.minimum.at(best_scene_ranks, scene_indices, ranks)
    scene_steps = np.bincount(regions.scene_indices, regions.explored_steps)
    scene_weights = compute_step_weights(scene_steps, regions.scene_has_successor)
    coverage_weights = novelty_weights * scene_weights[scene_indices]
    coverage_weights *= np.where(ranks > best_scene_ranks[scene_indices], DOMINATED_WEIGHT, 1)
    coverage_weights *= compute_decay(WEIGHT_DECAY_PER_PRIORITY, priorities.max() - priorities)

    step_weights = compute_step_weights(regions.explored_steps, regions.has_successor)
    rank_weights = novelty_weights * step_weights[occupied]
    # With an exponent of 1, a rank would keep its weight even after it is exhausted.
    rank_totals = np.bincount(ranks, rank_weights)[ranks]
    rank_weights *= compute_decay(WEIGHT_DECAY_PER_RANK, ranks) / rank_totals**0.75

    weights = np.zeros(len(max_novelty))
    weights[occupied] = (
        coverage_weights / coverage_weights.sum() + rank_weights / rank_weights.sum()
    )
    return weights


def compute_step_weights(explored_steps: ArrayLike, has_successor: ArrayLike) -> np.ndarray:
    multipliers = np.where(has_successor, SUCCESSOR_STEP_MULTIPLIER, 1.0)
    return 1 / (STEP_COUNT_PRIOR + multipliers * np.array(explored_steps)) ** 2


def compute_decay(factor: float, exponents: np.ndarray) -> np.ndarray:
    return factor ** np.minimum(exponents, 100)
