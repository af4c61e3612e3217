"""Cell selection and termination of the guided search.

Both use the Pareto front of progress along the route against faults: misses, then deviations.
"""

from typing import NamedTuple

import numpy as np

from longplay.exploration.go_explore.archive import (
    MAX_IDENTICAL_DEATHS,
    MIN_SURVIVAL_STEPS,
    Archive,
    ArchiveEntry,
)
from longplay.exploration.go_explore.selection import FATAL_CELL_WEIGHT
from longplay.imitation.guided_search.cells import get_cost_to_go
from longplay.imitation.guided_search.progress import unpack_progress, unpack_progress_columns
from longplay.imitation.route.video_route import VideoRoute

# Steps stalled on one segment, after which a finished trajectory with more such faults is accepted.
DEVIATION_TIMEOUT_STEPS = 50_000
MISS_TIMEOUT_STEPS = 250_000
END_TOLERANCE_PX = 24
MIN_VISITS_AT_END = 100  # The video may not show its last points, so the search continues there.
MISS_PENALTY_SEGMENTS = 3  # The cost of a miss, when unfinished trajectories are compared.

HALF_WEIGHT_STALL_STEPS = 20_000  # By then, half the weight has moved to entries with more faults.
# A stalled entry is abandoned this far behind one with the same misses. Otherwise each deviation
# that it avoids would repeat the rest of the search, in time quadratic in the video's length.
MAX_TRAILING_SEGMENTS = 12
OFF_ROUTE_FRACTION = 0.3  # Of the weight that remains after all entries of the front.
STEP_COUNT_PRIOR = 500  # Added to each region's explored steps.
NON_FRONTIER_STEP_MULTIPLIER = 4  # For the explored steps of regions off the frontier segment.
WEIGHT_DECAY_PER_SEGMENT = 0.15  # Applied once per segment between a region and the frontier.
STEPS_PER_PIXEL = 0.5  # Twice the true value, so that the heuristic is greedy.
# A cell's excess cost is divided by the first value, plus as much for each period of exploration.
EXCESS_COST_SCALE_STEPS = 10
SCALE_GROWTH_PERIOD_STEPS = 1500
NEAR_DEATH_WEIGHT = 0.1
NEGLIGIBLE_WEIGHT_FRACTION = 0.01


class RegionColumns:
    """One row for each region of an archive."""

    def __init__(self, archive: Archive) -> None:
        regions = archive.regions
        scene_indices = np.array(regions.scene_indices)
        progress = unpack_progress_columns(regions.index_by_scene)
        self.miss_counts = progress["miss_count"][scene_indices]
        self.deviation_counts = progress["deviation_count"][scene_indices]
        self.wait_visits = (progress["delays"][scene_indices] >> 1) - 1
        """The index of the last visit with a planned wait, or -1."""
        self.segment_indices = np.array(regions.scene_priorities)[scene_indices]
        self.explored_steps = np.array(regions.explored_steps)
        self.has_cells = np.bincount(archive.region_indices, minlength=len(scene_indices)) > 0
        self.is_off_route = ((progress["room_dx"] != 0) | (progress["room_dy"] != 0))[scene_indices]


class ParetoFrontEntry(NamedTuple):
    """The regions on the route that have the same fault counts."""

    miss_count: int
    deviation_count: int
    region_indices: np.ndarray
    frontier_segment: int
    """The furthest segment that these regions reach."""
    frontier_regions: np.ndarray
    frontier_steps: int
    """The steps explored from `frontier_regions`."""
    is_nondominated: bool
    """Whether `frontier_segment` is beyond that of every entry with fewer faults."""


def compute_guided_weights(route: VideoRoute, archive: Archive) -> np.ndarray:
    """Return the selection weight of each cell of `archive`."""
    region_weights = _compute_region_weights(route, archive)
    cell_regions = np.array(archive.region_indices)
    weights = np.zeros(len(cell_regions))
    min_weight = NEGLIGIBLE_WEIGHT_FRACTION * region_weights.max()
    for region in np.flatnonzero(region_weights > min_weight):
        indices = np.flatnonzero(cell_regions == region)
        explored_steps = archive.regions.explored_steps[region]
        cell_weights = _compute_cell_weights(archive, indices.tolist(), explored_steps)
        weights[indices] = region_weights[region] * cell_weights / cell_weights.sum()
    return weights


def is_search_finished(route: VideoRoute, archive: Archive, stops_on_stall: bool = False) -> bool:
    """Return whether a trajectory reaches the route's end, and all with fewer faults stalled.

    With `stops_on_stall`, it is enough that the furthest one has stalled too.
    """
    front = compute_pareto_front(RegionColumns(archive))
    *trailing, leading = (entry for entry in front if entry.is_nondominated)
    for entry in trailing:
        has_same_misses = entry.miss_count == leading.miss_count
        timeout_steps = DEVIATION_TIMEOUT_STEPS if has_same_misses else MISS_TIMEOUT_STEPS
        if entry.frontier_steps < timeout_steps:
            return False
    is_stalled = stops_on_stall and leading.frontier_steps >= MISS_TIMEOUT_STEPS
    return is_stalled or _has_reached_end(route, archive, leading)


def select_best_entry(route: VideoRoute, archive: Archive) -> ArchiveEntry:
    """Return the archive entry whose trajectory follows `route` best."""

    def compute_rank(entry: ArchiveEntry) -> tuple[float, ...]:
        progress = unpack_progress(entry.cell[0])
        cost_to_go = get_cost_to_go(entry.cell)
        return (
            entry.node.step_count > 0,
            progress.get_segment_index(route) - MISS_PENALTY_SEGMENTS * progress.miss_count,
            progress.extra_score,
            -progress.deviation_count,
            not progress.is_off_route,
            entry.score,
            not entry.steps_to_death,
            -np.inf if np.isnan(cost_to_go) else -(cost_to_go // END_TOLERANCE_PX),
            -entry.node.step_count,
        )

    regions = RegionColumns(archive)
    net_segments = regions.segment_indices - MISS_PENALTY_SEGMENTS * regions.miss_counts
    cell_segments = net_segments[np.array(archive.region_indices)]
    candidates = np.flatnonzero(cell_segments == cell_segments.max())
    return max((archive.entries[index] for index in candidates), key=compute_rank)


def compute_pareto_front(regions: RegionColumns) -> list[ParetoFrontEntry]:
    """Return the entries that are worth exploring, ordered by misses and then by deviations."""
    front: list[ParetoFrontEntry] = []
    on_route = _select_latest_waits(regions, regions.has_cells & ~regions.is_off_route)
    fault_keys = (regions.miss_counts.astype(np.int64) << 32 | regions.deviation_counts)[on_route]
    for fault_key in np.unique(fault_keys).tolist():
        indices = on_route[fault_keys == fault_key]
        miss_count, deviation_count = divmod(fault_key, 1 << 32)
        segment = regions.segment_indices[indices].max().item()
        is_nondominated = not front or segment > front[-1].frontier_segment
        # Losing a life may be necessary to advance, so one more deviation is explored on a tie.
        if is_nondominated or (
            front[-1].is_nondominated
            and front[-1].frontier_segment == segment
            and front[-1].miss_count == miss_count
            and front[-1].deviation_count + 1 == deviation_count
        ):
            frontier_regions = indices[regions.segment_indices[indices] == segment]
            entry = ParetoFrontEntry(
                miss_count=miss_count,
                deviation_count=deviation_count,
                region_indices=indices,
                frontier_segment=segment,
                frontier_regions=frontier_regions,
                frontier_steps=regions.explored_steps[frontier_regions].sum().item(),
                is_nondominated=is_nondominated,
            )
            front.append(entry)
    furthest_segments = {entry.miss_count: entry.frontier_segment for entry in front}
    return [
        entry
        for entry in front
        if entry.frontier_steps < HALF_WEIGHT_STALL_STEPS
        or furthest_segments[entry.miss_count] - entry.frontier_segment <= MAX_TRAILING_SEGMENTS
    ]


def _select_latest_waits(regions: RegionColumns, mask: np.ndarray) -> np.ndarray:
    """Return the indices in `mask` that follow the newest wait among those with their miss count.

    A wait restarts the search from behind the frontier, so it supersedes the earlier regions.
    """
    indices = np.flatnonzero(mask)
    _, first_indices, inverse = np.unique(
        regions.wait_visits[indices], return_index=True, return_inverse=True
    )
    ages = first_indices[inverse]
    miss_counts = regions.miss_counts[indices]
    latest = np.zeros(miss_counts.max() + 1, int)
    np.maximum.at(latest, miss_counts, ages)
    return indices[ages == latest[miss_counts]]


def _has_reached_end(route: VideoRoute, archive: Archive, entry: ParetoFrontEntry) -> bool:
    if entry.frontier_segment < len(route.segments) - 1:
        return False
    indices = np.flatnonzero(np.isin(archive.region_indices, entry.frontier_regions))
    costs_to_go = np.array([get_cost_to_go(archive.entries[index].cell) for index in indices])
    visit_count = np.array(archive.visit_counts)[indices[costs_to_go < END_TOLERANCE_PX]].sum()
    return visit_count >= MIN_VISITS_AT_END or entry.frontier_steps >= DEVIATION_TIMEOUT_STEPS


def _compute_region_weights(route: VideoRoute, archive: Archive) -> np.ndarray:
    """Give each front entry all remaining weight while it advances, and less as it stalls."""
    regions = RegionColumns(archive)
    weights = np.zeros(len(regions.has_cells))

    def distribute_weight(indices: np.ndarray, frontier_segment: int, weight: float) -> None:
        distances = np.abs(frontier_segment - regions.segment_indices[indices]).clip(max=50)
        multipliers = np.where(distances, NON_FRONTIER_STEP_MULTIPLIER, 1)
        step_counts = STEP_COUNT_PRIOR + multipliers * regions.explored_steps[indices]
        relative_weights = WEIGHT_DECAY_PER_SEGMENT**distances / step_counts**2
        weights[indices] += weight * relative_weights / relative_weights.sum()

    front = compute_pareto_front(regions)
    remaining_weight = 1.0
    for entry in front:
        weight = remaining_weight / (1 + (entry.frontier_steps / HALF_WEIGHT_STALL_STEPS) ** 2)
        remaining_weight -= weight
        if _has_reached_end(route, archive, entry):
            weight *= NEGLIGIBLE_WEIGHT_FRACTION
            distribute_weight(entry.region_indices, entry.frontier_segment, weight)
            return weights
        distribute_weight(entry.region_indices, entry.frontier_segment, weight)
    # Rooms off the route are explored too, so that a false room change cannot trap the search.
    if len(off_route := np.flatnonzero(regions.has_cells & regions.is_off_route)):
        weight = OFF_ROUTE_FRACTION * remaining_weight * weights.sum()
        distribute_weight(off_route, front[-1].frontier_segment, weight)
    return weights


def _compute_cell_weights(archive: Archive, indices: list[int], explored_steps: int) -> np.ndarray:
    """Within one region, favor rarely visited cells with a short estimated total trajectory."""
    entries = [archive.entries[index] for index in indices]
    step_counts = np.array([entry.node.step_count for entry in entries])
    steps_to_death = np.array([entry.steps_to_death for entry in entries])
    visit_counts = np.array([archive.visit_counts[index] for index in indices])
    death_counts = np.array([archive.identical_death_counts[index] for index in indices])
    costs_to_go = np.array([get_cost_to_go(entry.cell) for entry in entries])
    costs_to_go = np.nan_to_num(costs_to_go, nan=np.nanmax(costs_to_go, initial=0))
    costs = step_counts + STEPS_PER_PIXEL * costs_to_go
    scale = EXCESS_COST_SCALE_STEPS * (1 + explored_steps / SCALE_GROWTH_PERIOD_STEPS)
    excess_costs = (costs - costs.min()) / scale
    is_near_death = (steps_to_death > 0) & (steps_to_death < MIN_SURVIVAL_STEPS)
    weights = np.where(is_near_death, NEAR_DEATH_WEIGHT, 1)
    weights = np.where(death_counts >= MAX_IDENTICAL_DEATHS, FATAL_CELL_WEIGHT, weights)
    return weights / (1 + visit_counts) ** 2 / (1 + excess_costs) ** 3
