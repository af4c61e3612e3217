"""The task of a worker: return to a cell, then explore from it with random actions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, repeat
from random import Random
from typing import Any, NamedTuple, Protocol

from longplay.exploration.go_explore.action_tree import ActionTreeNode, index_ancestors
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation, RolloutRequest


class SearchEnv(Protocol):
    """A deterministic environment, such as `Emulator`."""

    action_set: tuple[int, ...]
    """Each action is below 256. The first is the no-op."""

    def reset(self) -> None: ...

    def repeat_action(self, action: int) -> int:
        """Play one step, and return the change in score."""

    def get_lives(self) -> int: ...

    def has_lost_life(self, previous_lives: int) -> bool: ...

    def read_ram_position(self) -> bytes:
        """Return the room, x, y and level. They are used only for metrics and figures."""

    def clone_state(self) -> bytes:
        """Return the state. A search that returns by replay neither clones nor restores."""

    def restore_state(self, state: bytes) -> None: ...


class RolloutPolicy(Protocol):
    """Replaces the random actions of a cell representation. Instances must be picklable."""

    @property
    def rollout_steps(self) -> int: ...

    def generate_actions(self, env: Any, request: RolloutRequest, rng: Random) -> Iterator[int]:
        """Yield actions without end. Each is executed in `env` before the next is requested."""


@dataclass(frozen=True)
class RolloutContext:
    """What all rollouts of a search have in common. It is sent to the workers."""

    get_env: Callable[[], SearchEnv]
    """It is called for every rollout, so it should cache the environment."""
    cells: CellRepresentation
    restores_state: bool = True
    """Whether to return to a cell by restoring its state, instead of replaying its actions."""
    policy: RolloutPolicy | None = None

    @property
    def rollout_steps(self) -> int:
        return (self.policy or self.cells).rollout_steps

    def return_to_cell(self, cell_restore_data: bytes) -> SearchEnv:
        """Restore the state `cell_restore_data`, or replay it as actions from the initial state."""
        env = self.get_env()
        if self.restores_state:
            env.restore_state(cell_restore_data)
        else:
            env.reset()
            for action in cell_restore_data:
                env.repeat_action(action)
        return env

    def clone_state(self, env: SearchEnv) -> bytes:
        """Return the state of `env`, or no bytes if the search returns by replay."""
        return env.clone_state() if self.restores_state else b""


CellVisit = tuple[int, int, int, bytes, bytes]
"""The step count, positive score and score delta since the rollout began, then the state and the
RAM position. A plain tuple pickles faster than a named one."""


class SearchRollout(NamedTuple):
    actions: bytes
    visits: dict[Cell, CellVisit]
    """The best visit to each cell, ordered by step count."""
    scoring_steps: list[tuple[int, int]]
    """The step count and the cumulative score delta at each positive reward."""
    died: bool
    final_cell: Cell = CellRepresentation.initial_cell
    positive_score: int = 0
    """The sum of the positive rewards."""
    score_delta: int = 0


def run_rollout(context: RolloutContext, request: RolloutRequest) -> SearchRollout:
    """Return to the requested cell, and explore for the requested steps or until a life is lost.

    Steps in excess of `context.rollout_steps` are no-ops, which come first.
    """
    env = context.return_to_cell(request.cell_restore_data)
    rng = Random(request.seed)
    total_steps = request.step_count
    if wait_steps := max(total_steps - context.rollout_steps, 0):
        cell = context.cells.compute_cell_after_wait(request.cell)
        request = request._replace(cell=cell, step_count=context.rollout_steps)
    actions: Iterable[int]
    if context.policy:
        actions = islice(context.policy.generate_actions(env, request, rng), request.step_count)
    else:
        actions = context.cells.sample_actions(request, env.action_set, rng)
    actions = chain(repeat(env.action_set[0], wait_steps), actions)
    return _play_actions(env, context, request.cell, actions, total_steps, wait_steps=wait_steps)


def replay_rollout(context: RolloutContext, actions: bytes) -> SearchRollout:
    """Play all `actions` from the initial state, as one rollout that a lost life does not end."""
    env = context.get_env()
    env.reset()
    cell = context.cells.initial_cell
    return _play_actions(env, context, cell, actions, len(actions), stops_on_death=False)


def _play_actions(
    env: SearchEnv,
    context: RolloutContext,
    cell: Cell,
    actions: Iterable[int],
    total_steps: int,
    *,
    wait_steps: int = 0,
    stops_on_death: bool = True,
) -> SearchRollout:
    """Play `total_steps` `actions` in `env`, which is in `cell`.

    Records the cells that are visited after the first `wait_steps`.
    """
    cells = context.cells
    # This is the hot loop of the search, so the methods are looked up once.
    repeat_action = env.repeat_action
    has_lost_life = env.has_lost_life
    initial_lives = env.get_lives()
    positive_score = score_delta = 0
    executed_actions = bytearray()
    died = was_cell_missing = False
    visits: dict[Cell, CellVisit] = {}
    scoring_steps = []
    for step_count, action in enumerate(actions, start=1):
        executed_actions.append(action)
        next_cell = None
        if reward := repeat_action(action):
            score_delta += reward
            if reward > 0:
                positive_score += reward
                scoring_steps.append((step_count, score_delta))
            next_cell = cells.compute_cell_on_score_change(env, cell, reward)
        died = has_lost_life(initial_lives)
        if step_count < wait_steps:
            cell = next_cell or cell
            next_cell = None
        elif died:
            next_cell = next_cell or cells.compute_cell_on_life_loss(cell)
        elif not next_cell and (
            step_count % cells.cell_interval_steps == 0 or step_count == total_steps
        ):
            next_cell = cells.compute_cell(env, cell)
            died = was_cell_missing and not next_cell
            was_cell_missing = not next_cell
        if next_cell and ((cell := next_cell) not in visits or positive_score > visits[cell][1]):
            visits.pop(cell, None)
            state = context.clone_state(env)
            visits[cell] = step_count, positive_score, score_delta, state, env.read_ram_position()
        if died:
            if stops_on_death:
                break
            initial_lives = env.get_lives()
    return SearchRollout(
        actions=bytes(executed_actions),
        visits=visits,
        scoring_steps=scoring_steps,
        died=died,
        final_cell=cell,
        positive_score=positive_score,
        score_delta=score_delta,
    )


def replay_cells(
    context: RolloutContext, node: ActionTreeNode
) -> Iterator[tuple[int, Cell, int, int]]:
    """Replay `node` from the initial state, computing cells at the same steps as the search did.

    Yields the step count, the cell, the positive score and the score.
    """
    env = context.get_env()
    env.reset()
    cell = context.cells.initial_cell
    step_count = positive_score = score = 0
    for ancestor in index_ancestors([node]):
        while step_count < ancestor.step_count:
            remaining_actions = ancestor.last_actions[step_count - ancestor.step_count :]
            actions = remaining_actions[: context.cells.cell_interval_steps]
            rollout = _play_actions(env, context, cell, actions, len(actions))
            cell = rollout.final_cell
            step_count += len(rollout.actions)
            positive_score += rollout.positive_score
            score += rollout.score_delta
            yield step_count, cell, positive_score, score
