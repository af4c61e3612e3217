"""Waits for a pickup that a timer brings back, when a trajectory is ahead of the video.

A timer may depend on the inventory: in Montezuma's Revenge, a key returns only to a player who has
none. So the search first waits just outside the room of the absent pickup, and then outside those
of the pickups before it, each time until the video enters that room.
"""

import numpy as np

from longplay.exploration.go_explore.archive import Archive, ArchiveEntry
from longplay.imitation.guided_search.cells import get_cost_to_go
from longplay.imitation.guided_search.selection import (
    ParetoFrontEntry,
    RegionColumns,
    compute_pareto_front,
)
from longplay.imitation.route.video_route import VideoRoute

# A pickup is absent if its segment has stalled, although this many rollouts passed this near it.
MIN_STALL_STEPS = 10_000
MIN_VISITS_AT_PICKUP = 30
PICKUP_RADIUS_PX = 20
MAX_ATTEMPTS = 3  # Rooms outside which to wait.
MIN_WAIT_STEPS = 30
WAITS_PER_ROUND = 2
NEXT_ATTEMPT_PROBABILITY = 0.2  # To skip a visit in which every wait loses a life.


def plan_waits(route: VideoRoute, archive: Archive) -> list[tuple[ArchiveEntry, int]]:
    """Return entries and the steps to wait there, or none if no pickup is absent."""
    regions = RegionColumns(archive)
    rng = np.random.default_rng(regions.explored_steps.sum())
    for front_entry in compute_pareto_front(regions):
        if not _is_pickup_absent(route, archive, front_entry):
            continue
        has_same_misses = regions.miss_counts == front_entry.miss_count
        pickup_visits = [
            index
            for index, visit in enumerate(route.visits)
            if index
            and visit.total_score
            and route.segment_offsets[index] <= front_entry.frontier_segment
        ]
        for visit_index in pickup_visits[::-1][:MAX_ATTEMPTS]:
            if (has_same_misses & (regions.wait_visits == visit_index - 1)).any():
                continue
            entry_segment = route.segment_offsets[visit_index]
            mask = has_same_misses & (regions.segment_indices == entry_segment - 1)
            video_step = route.segments[entry_segment].video_steps[0] - route.episode_steps.start
            waits = [
                (entry, int(video_step) - entry.node.step_count)
                for entry in _sample_safe_entries(archive, regions, mask, rng)
                if video_step - entry.node.step_count >= MIN_WAIT_STEPS
            ]
            if waits and rng.random() > NEXT_ATTEMPT_PROBABILITY:
                return waits
    return []


def _is_pickup_absent(route: VideoRoute, archive: Archive, front_entry: ParetoFrontEntry) -> bool:
    has_pickup = route.segments[front_entry.frontier_segment].pickup_score > 0
    if not has_pickup or front_entry.frontier_steps < MIN_STALL_STEPS:
        return False
    indices = np.flatnonzero(np.isin(archive.region_indices, front_entry.frontier_regions))
    costs_to_go = np.array([get_cost_to_go(archive.entries[index].cell) for index in indices])
    visit_counts = np.array(archive.visit_counts)[indices[costs_to_go < PICKUP_RADIUS_PX]]
    return bool(visit_counts.sum() >= MIN_VISITS_AT_PICKUP)


def _sample_safe_entries(
    archive: Archive, regions: RegionColumns, mask: np.ndarray, rng: np.random.Generator
) -> list[ArchiveEntry]:
    """Sample entries whose last rollout survived, in the `mask` regions with fewest deviations."""
    mask = mask & regions.has_cells & ~regions.is_off_route
    mask &= regions.deviation_counts == regions.deviation_counts[mask].min(initial=2**31 - 1)
    is_candidate = mask[archive.region_indices] & (np.array(archive.last_death_steps) == 0)
    indices = rng.permutation(np.flatnonzero(is_candidate))[:WAITS_PER_ROUND]
    return [archive.entries[index] for index in indices]
