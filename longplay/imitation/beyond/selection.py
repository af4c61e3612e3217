"""Cell selection beyond the video: depth first, along the trajectories that score fastest."""

import numpy as np

from longplay.exploration.go_explore.archive import Archive
from longplay.exploration.go_explore.selection import (
    DOMINATED_WEIGHT,
    WEIGHT_DECAY_PER_PRIORITY,
    compute_decay,
    compute_step_weights,
    distribute_by_novelty,
)

# A region's weight decays as for one unit of priority if it trails the best score by the cost of
# this many steps.
SCORE_DEFICIT_SCALE_STEPS = 600
# With the whole cost of its steps, the end of a demonstration would rank no higher than its start.
ARRIVAL_COST_FRACTION = 0.5


def compute_beyond_weights(archive: Archive) -> np.ndarray:
    """Return the selection weight of each cell. `archive` has a step cost."""
    return distribute_by_novelty(archive, _compute_region_weights)


def _compute_region_weights(archive: Archive, max_novelty: np.ndarray) -> np.ndarray:
    regions = archive.regions
    is_occupied = max_novelty > 0
    scene_indices = np.array(regions.scene_indices)
    scores = np.array(regions.positive_scores) * is_occupied
    priorities = np.array(regions.scene_priorities)[scene_indices]
    arrival_steps = np.full(len(scores), np.inf)
    step_counts = [entry.node.step_count for entry in archive.entries]
    np.minimum.at(arrival_steps, np.array(archive.region_indices), step_counts)
    lead_steps = scores / archive.step_cost - ARRIVAL_COST_FRACTION * arrival_steps
    region_values = priorities + lead_steps / SCORE_DEFICIT_SCALE_STEPS
    deficits = (region_values[is_occupied].max() - region_values).clip(min=0)
    best_scene_scores = np.zeros(len(regions.index_by_scene), int)
    np.maximum.at(best_scene_scores, scene_indices, scores)
    is_best = scores == best_scene_scores[scene_indices]
    best_arrivals = np.full(len(best_scene_scores), np.inf)
    np.minimum.at(best_arrivals, scene_indices[is_best], arrival_steps[is_best])
    # An earlier region may lead to a higher score than the best one's, as in a timed bonus room.
    is_dominated = ~is_best & (arrival_steps >= best_arrivals[scene_indices])
    # A new region of an explored scene rarely has a new successor scene.
    scene_steps = np.bincount(scene_indices, regions.explored_steps)
    scene_weights = compute_step_weights(scene_steps, regions.scene_has_successor)
    region_weights = compute_step_weights(regions.explored_steps, regions.has_successor)
    return (
        np.sqrt(max_novelty)
        * np.sqrt(region_weights * scene_weights[scene_indices])
        * compute_decay(WEIGHT_DECAY_PER_PRIORITY, deficits)
        * np.where(is_dominated, DOMINATED_WEIGHT, 1)
    )
