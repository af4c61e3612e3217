"""The interface of a cell representation, and the default random policy of rollouts."""

from collections.abc import Sequence
from itertools import accumulate
from math import log
from random import Random
from typing import Any, NamedTuple

import numpy as np

# A rollout begins with no-ops with this probability, in case the timing of enemies matters.
WAIT_PROBABILITY = 0.06
WAIT_PROBABILITY_AFTER_DEATH = 0.3
MAX_WAIT_STEPS = 32
# Each rollout's mean action repeat, in steps, is log-uniform in this range.
MIN_MEAN_REPEAT_STEPS = 3
MAX_MEAN_REPEAT_STEPS = 10
# Dirichlet concentrations of a rollout's action distribution, summed over the actions.
UNIFORM_CONCENTRATION = 8
MAX_RECENT_CONCENTRATION = 20

Cell = tuple[bytes, bytes]
"""A scene, such as a room with a certain inventory, and a position in that scene."""


class RolloutRequest(NamedTuple):
    cell_restore_data: bytes
    """The state of `cell`, or all actions that lead to it if the search returns by replay."""
    cell: Cell
    recent_actions: bytes
    """The last actions that lead to `cell`."""
    step_count: int
    previous_rollout_died: bool
    seed: int


class CellRepresentation:
    """Maps states to cells. Instances are sent to the workers, so they must be picklable."""

    initial_cell: Cell = (b"", b"")
    """The cell of the initial state, which has no rendered screen yet."""
    cell_interval_steps = 2
    """Computing a cell and cloning the state at every step would take 10% of the time or more."""
    rollout_steps = 50

    def compute_cell(self, env: Any, previous_cell: Cell) -> Cell | None:
        """Return the cell of `env`. None on two consecutive calls counts as a lost life."""
        raise NotImplementedError

    def compute_cell_on_score_change(
        self, env: Any, previous_cell: Cell, score_delta: int
    ) -> Cell | None:
        """Return the cell at the exact step of a score change, if such a step defines a cell."""
        return None

    def compute_cell_on_life_loss(self, previous_cell: Cell) -> Cell | None:
        """Return the cell from which to continue after a lost life; None if that is terminal."""
        return None

    def compute_cell_after_wait(self, previous_cell: Cell) -> Cell:
        """Return the cell from which to continue after a wait that the search has planned."""
        return previous_cell

    def sample_actions(
        self, request: RolloutRequest, action_set: tuple[int, ...], rng: Random
    ) -> bytes:
        """Return `request.step_count` random actions. A NumPy `rng` would slow a rollout by 2.5%.

        Repeated actions from a skewed distribution travel further than uniform ones. The skew often
        favors the recent actions, which continues a movement.
        """
        recent_actions = request.recent_actions
        recent_weight = MAX_RECENT_CONCENTRATION * rng.random() ** 2 / max(len(recent_actions), 1)
        concentrations = [
            UNIFORM_CONCENTRATION / len(action_set) + recent_weight * recent_actions.count(action)
            for action in action_set
        ]
        cumulative_weights = list(
            accumulate(rng.gammavariate(concentration, 1) for concentration in concentrations)
        )
        repeat_range = MAX_MEAN_REPEAT_STEPS / MIN_MEAN_REPEAT_STEPS
        mean_repeat_steps = MIN_MEAN_REPEAT_STEPS * repeat_range ** rng.random()
        has_died = request.previous_rollout_died
        actions = bytearray()
        if rng.random() < (WAIT_PROBABILITY_AFTER_DEATH if has_died else WAIT_PROBABILITY):
            actions += bytes(action_set[:1]) * rng.randrange(MAX_WAIT_STEPS)
        while len(actions) < request.step_count:
            repeat_steps = 1 + int(rng.expovariate(-log(1 - 1 / mean_repeat_steps)))
            actions += bytes(rng.choices(action_set, cum_weights=cumulative_weights)) * repeat_steps
        return bytes(actions[: request.step_count])

    def compute_features(self, positions: Sequence[bytes]) -> np.ndarray | None:
        """Return feature ids, [len(positions), features], if novelty is counted per feature."""
        return None

    def get_priority(self, scene: bytes) -> int:
        """Return the progress of `scene` apart from the score. Higher ones are selected more."""
        return 0

    def get_level(self, scene: bytes) -> int:
        return 0

    def get_neighbors(self, cell: Cell) -> Sequence[Cell]:
        """Return the cells to the left and right of `cell`, if the representation has any."""
        return ()
