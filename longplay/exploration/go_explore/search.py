"""The Go-Explore loop. A seed gives one result, regardless of worker count and interruptions."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import partial
from itertools import chain
from random import Random
from typing import NamedTuple, cast

import numpy as np
from threadpoolctl import threadpool_limits

from longplay.common.executors import WorkerPool
from longplay.envs.emulator import Emulator
from longplay.envs.frames import FRAMES_PER_STEP, read_downscaled
from longplay.exploration.go_explore.action_tree import ROOT_NODE
from longplay.exploration.go_explore.archive import (
    Archive,
    ArchiveEntry,
    FeatureCountTable,
    compress_state,
    decompress_state,
)
from longplay.exploration.go_explore.cells.base import RolloutRequest
from longplay.exploration.go_explore.cells.pixels import DynamicCells
from longplay.exploration.go_explore.rollout import (
    RolloutContext,
    SearchRollout,
    replay_rollout,
    run_rollout,
)
from longplay.exploration.go_explore.selection import compute_frontier_weights, select_cells

RECENT_ACTION_COUNT = 24
MAX_ROLLOUT_STEPS = 10_000
# A larger batch size is reached gradually, or the first rounds would start from the same few cells.
INITIAL_BATCH_SIZE = 16
FRAMES_PER_EXTRA_ROLLOUT = 4000
# Rounds grow with the archive, so that computing the weights stays a small fraction of each.
CELLS_PER_EXTRA_ROLLOUT = 4000
# Dynamic cells are fitted at the start, after this many frames, and then at growing intervals.
FIRST_REFIT_FRAMES = 50_000
REFIT_GROWTH_FACTOR = 4
ROUNDS_PER_WAIT_PLANNING = 16

WaitPlanner = Callable[[Archive], list[tuple[ArchiveEntry, int]]]
"""Returns entries from which to explore after a wait, each with the wait's length in steps."""


class SearchPhase(Enum):
    """Tells the caller of `advance_search` whether the search can be saved and resumed."""

    RESUMABLE = auto()
    LAST_RESUMABLE = auto()
    FINISHING = auto()


class SearchMetrics(NamedTuple):
    """The field names are the columns of explore.csv."""

    frames: int
    score: int
    cells: int
    rooms: int
    level: int


class PlannedRollout(NamedTuple):
    entry: ArchiveEntry
    step_count: int
    previous_rollout_died: bool


@dataclass
class SearchState:
    """The results of a search so far, and everything that it needs to continue."""

    context: RolloutContext
    compute_weights: Callable[[Archive], np.ndarray]
    batch_size: int
    seed: int
    archive: Archive
    is_finished: Callable[[Archive], bool] | None = None
    plan_waits: WaitPlanner | None = None
    frame_count: int = 0
    round_count: int = 0
    next_refit_frame: int = 0
    min_frame_budget: int = 0
    """A smaller budget would have led to a different state."""
    max_level: int = 0
    pending_rollouts: list[PlannedRollout] = field(default_factory=list)
    """The last planned round, which is not yet merged into the archive."""
    rooms: set[int] = field(default_factory=set)
    history: list[SearchMetrics] = field(default_factory=list)

    def get_cell_restore_data(self, entry: ArchiveEntry) -> bytes:
        """Return the state or the actions that `RolloutContext.return_to_cell` needs."""
        if self.context.restores_state:
            return decompress_state(entry.compressed_state, self.archive.initial_state)
        return entry.node.get_actions()

    def count_rollout_frames(self, entry: ArchiveEntry, step_count: int) -> int:
        """Count the frames that it takes to return to `entry` and play `step_count` steps."""
        replay_steps = 0 if self.context.restores_state else entry.node.step_count
        return FRAMES_PER_STEP * (replay_steps + step_count)

    def get_metrics(self) -> SearchMetrics:
        return SearchMetrics(
            frames=self.frame_count,
            score=max([0, *self.archive.nodes_by_score]),
            cells=len(self.archive.entries),
            rooms=len(self.rooms),
            level=self.max_level,
        )


def create_search(
    context: RolloutContext,
    seed: int,
    compute_weights: Callable[[Archive], np.ndarray] = compute_frontier_weights,
    batch_size: int = INITIAL_BATCH_SIZE,
    demonstrations: Sequence[bytes] = (),
    step_cost: float = 0,
) -> SearchState:
    """Return a new search. Its archive has the cells along each of `demonstrations`."""
    env = context.get_env()
    env.reset()
    uses_features = compute_weights is compute_frontier_weights
    feature_counts = FeatureCountTable() if uses_features else None
    archive = Archive(context.clone_state(env), feature_counts, step_cost)
    cell = context.cells.initial_cell
    entry = ArchiveEntry(
        cell=cell,
        node=ROOT_NODE,
        positive_score=0,
        score=0,
        steps_to_death=0,
        compressed_state=compress_state(context.clone_state(env), archive.initial_state),
        ram_position=env.read_ram_position(),
    )
    region_index = archive.regions.get_or_add_region(cell[0], 0, None, context.cells)
    archive.put_entry(entry, region_index, context.cells)
    for actions in demonstrations:
        archive.add_rollout(entry, replay_rollout(context, actions), context.cells)
    search = SearchState(
        context=context,
        compute_weights=compute_weights,
        batch_size=batch_size,
        seed=seed,
        archive=archive,
        rooms={entry.ram_position[0]},
    )
    search.history.append(search.get_metrics())
    return search


def advance_search(
    search: SearchState, frame_budget: int, pool: WorkerPool, target_score: int | None = None
) -> Iterator[SearchPhase]:
    """Search until `frame_budget` frames are spent in total, `target_score` or `is_finished`.

    Yields between rounds. Only the last few rounds depend on `frame_budget`, so a search that is
    saved before them resumes to the same result as an uninterrupted one.
    """

    def should_continue() -> bool:
        if search.is_finished and search.is_finished(search.archive):
            return False
        return target_score is None or search.get_metrics().score < target_score

    results = _submit_rollouts(search, search.pending_rollouts, pool)
    while should_continue() and (min_budget := _compute_next_round_budget(search)) <= frame_budget:
        yield SearchPhase.RESUMABLE
        search.min_frame_budget = max(search.min_frame_budget, min_budget)
        plans = _plan_round(search)
        is_refit_due = search.frame_count >= search.next_refit_frame
        if isinstance(search.context.cells, DynamicCells) and is_refit_due:
            _merge_rollouts(search, search.pending_rollouts, results)
            _refit_cells(search, plans, pool)
            search.pending_rollouts = []
            results = iter(())
        else:
            # The next round is submitted before this one is merged, so that no worker is idle.
            next_results = _submit_rollouts(search, plans, pool)
            _merge_rollouts(search, search.pending_rollouts, results)
            search.pending_rollouts = plans
            results = next_results
    yield SearchPhase.LAST_RESUMABLE
    _merge_rollouts(search, search.pending_rollouts, results)
    search.pending_rollouts = []
    while should_continue() and (plans := _plan_truncated_round(search, frame_budget)):
        _merge_rollouts(search, plans, _submit_rollouts(search, plans, pool))
        yield SearchPhase.FINISHING
    search.history.append(search.get_metrics())


def _compute_round_size(search: SearchState) -> int:
    warmup_size = INITIAL_BATCH_SIZE + search.frame_count // FRAMES_PER_EXTRA_ROLLOUT
    extra_rollouts = len(search.archive.entries) // CELLS_PER_EXTRA_ROLLOUT
    return min(search.batch_size, warmup_size) + extra_rollouts


def _compute_next_round_budget(search: SearchState) -> int:
    """Return an upper bound on the frame count after the pending round and one more."""
    longest_entry = search.archive.entries[0]
    if not search.context.restores_state:
        longest_entry = max(search.archive.entries, key=lambda entry: entry.node.step_count)
    max_frames = search.count_rollout_frames(longest_entry, search.context.rollout_steps)
    known_plans = search.pending_rollouts + _plan_waits(search)
    known_frames = sum(search.count_rollout_frames(*plan[:2]) for plan in known_plans)
    return search.frame_count + known_frames + _compute_round_size(search) * max_frames


def _plan_waits(search: SearchState) -> list[PlannedRollout]:
    """Return the next round's rollouts that begin with a wait."""
    if not search.plan_waits or search.round_count % ROUNDS_PER_WAIT_PLANNING:
        return []
    rollout_steps = search.context.rollout_steps
    return [
        PlannedRollout(entry, min(wait_steps + rollout_steps, MAX_ROLLOUT_STEPS), False)
        for entry, wait_steps in search.plan_waits(search.archive)
    ]


def _plan_round(search: SearchState) -> list[PlannedRollout]:
    wait_plans = _plan_waits(search)
    search.round_count += 1
    archive = search.archive
    rng = np.random.default_rng([search.seed, search.round_count])
    weights = search.compute_weights(archive)
    step_count = search.context.rollout_steps
    return wait_plans + [
        PlannedRollout(archive.entries[index], step_count, archive.last_death_steps[index] > 0)
        for index in select_cells(archive, weights, _compute_round_size(search), rng)
    ]


def _plan_truncated_round(search: SearchState, frame_budget: int) -> list[PlannedRollout]:
    """Plan a round, and truncate or drop its rollouts to stay within `frame_budget`."""
    remaining_frames = frame_budget - search.frame_count
    plans = []
    for plan in _plan_round(search):
        return_frames = search.count_rollout_frames(plan.entry, step_count=0)
        step_count = min((remaining_frames - return_frames) // FRAMES_PER_STEP, plan.step_count)
        if step_count > 0:
            plans.append(plan._replace(step_count=step_count))
            remaining_frames -= search.count_rollout_frames(plan.entry, step_count)
    return plans


def _make_requests(search: SearchState, plans: Sequence[PlannedRollout]) -> list[RolloutRequest]:
    return [
        RolloutRequest(
            cell_restore_data=search.get_cell_restore_data(plan.entry),
            cell=plan.entry.cell,
            recent_actions=plan.entry.node.get_actions(RECENT_ACTION_COUNT),
            step_count=plan.step_count,
            previous_rollout_died=plan.previous_rollout_died,
            seed=search.seed << 64 | search.round_count << 24 | rollout_number,
        )
        for rollout_number, plan in enumerate(plans, start=1)
    ]


def _submit_rollouts(
    search: SearchState, plans: Sequence[PlannedRollout], pool: WorkerPool
) -> Iterator[SearchRollout]:
    return pool.map_chunked(partial(run_rollout, search.context), _make_requests(search, plans))


def _merge_rollouts(
    search: SearchState, plans: Sequence[PlannedRollout], rollouts: Iterator[SearchRollout]
) -> None:
    for plan, rollout in zip(plans, rollouts, strict=True):
        search.archive.add_rollout(plan.entry, rollout, search.context.cells)
        search.frame_count += search.count_rollout_frames(plan.entry, len(rollout.actions))
        for *_, (room, _, _, level) in rollout.visits.values():
            search.rooms.add(room)
            search.max_level = max(search.max_level, level)
    current = search.get_metrics()
    previous = search.history[-1]
    has_improved = current.score > previous.score or current.level > previous.level
    if has_improved or current.frames > 1.01 * previous.frames:
        search.history.append(current)


def _refit_cells(search: SearchState, plans: Sequence[PlannedRollout], pool: WorkerPool) -> None:
    """Fit the grid to the frames of one round. The previous grid's cells stay selectable."""
    clips = list(pool.map(partial(_collect_frames, search.context), _make_requests(search, plans)))
    for plan, clip in zip(plans, clips, strict=True):
        search.frame_count += search.count_rollout_frames(plan.entry, len(clip))
    with threadpool_limits(1):
        cells = cast(DynamicCells, search.context.cells).fit_grid(np.stack(list(chain(*clips))))
    search.context = replace(search.context, cells=cells)
    search.next_refit_frame = max(FIRST_REFIT_FRAMES, REFIT_GROWTH_FACTOR * search.frame_count)


def _collect_frames(context: RolloutContext, request: RolloutRequest) -> list[np.ndarray]:
    """Run a rollout, and return the downscaled frame of each step."""
    emulator = cast(Emulator, context.return_to_cell(request.cell_restore_data))
    initial_lives = emulator.get_lives()
    frames = []
    for action in context.cells.sample_actions(request, emulator.action_set, Random(request.seed)):
        emulator.repeat_action(action)
        frames.append(read_downscaled(emulator))
        if emulator.has_lost_life(initial_lives):
            break
    return frames
