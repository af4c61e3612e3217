"""The start-state sampler of the route method."""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from longplay.common.state import State
from longplay.imitation.route.segments import WAYPOINTS_PER_SEGMENT, RouteSegments
from longplay.imitation.start_states import GameStartSampler, SnapshotCloner, load_snapshots
from longplay.rl.interfaces import EnvSnapshot, EpisodeBoundaries, StartStateSampler, Transition

MAX_FORCED_STEPS = 32


class DemonstrationState(NamedTuple):
    waypoint_index: int
    snapshot: EnvSnapshot
    next_actions: Sequence[int] = ()
    """Up to MAX_FORCED_STEPS action indices."""


class FailureWeightedSampler(StartStateSampler):
    """Starts episodes all along a route, most often just before the segments that fail.

    Repeated segments share their failure rate and the states that the policy reached in them.
    Where attempts fail, an episode may begin with the demonstration's actions: a policy that has
    learned to wait at a vanishing floor would never try jumping just before it appears.
    Without `has_lives`, the penalty scale stays 1: there it would only slow the policy down.
    """

    LEAD_IN_SEGMENTS = 2  # How far before a failure an episode may start.
    WAYPOINTS_PER_EPISODE = LEAD_IN_SEGMENTS * WAYPOINTS_PER_SEGMENT + 4
    POLICY_STATES_PER_GROUP = 24
    MIN_POLICY_STATES_PER_GROUP = 8
    POLICY_STATE_BUDGET = 4000  # Each takes 15 kB, in memory and in every training checkpoint.
    # The probability of starting from the demonstration grows with the failure rate ahead. So
    # does that of then taking its actions.
    MIN_DEMONSTRATION_PROBABILITY = 0.15
    MAX_DEMONSTRATION_PROBABILITY = 0.5
    MAX_FORCING_PROBABILITY = 0.7
    # A state from which the policy failed within a segment may be lost already, as on a floor that
    # is about to vanish. It is kept with this probability.
    FAILED_STATE_PROBABILITY = 0.1
    CONTINUE_PROBABILITY = 0.2  # After a recoverable failure, and past the route's end.
    FULL_GAME_PERIOD = 16  # One environment in this many plays whole games, as in evaluation.
    FAILURE_RATE_WINDOW = 12  # In attempts, of the moving average.
    BASE_WEIGHT = 0.03
    MAX_FAILURE_WEIGHT = 0.5
    # A segment's weight decays with the expected number of failures before it.
    REACH_DECAY_FAILURES = 5
    MIN_REACH_WEIGHT = 0.1
    REACH_HORIZON_FAILURES = 20  # The minimum falls to a quarter after this many.
    TIMED_START_FRACTION = 0.015  # A timed segment never fails, but a better policy scores more.
    # Penalties grow once the mean failure rate is below this. With small penalties a policy risks
    # a life rather than wait, but with large ones from the start it learns to stand still.
    PENALTY_GROWTH_FAILURE_RATE = 0.2
    MAX_PENALTY_SCALE = 3.5
    PASSES, FAILURES = range(2)  # The rows of `statistics`.

    samples_first_episodes = True
    state_attributes = (
        "rng",
        "goal_indices",
        "is_unrecoverable",
        "statistics",
        "failure_rates",
        "attempt_counts",
        "cumulative_weights",
        "rates_ahead",
        "forced_actions",
        "is_forced",
        "penalty_scale",
    )

    def __init__(
        self,
        num_envs: int,
        segments: RouteSegments,
        demonstration_states: Iterable[DemonstrationState],
        seed: int,
        has_lives: bool = True,
    ) -> None:
        self.max_penalty_scale = self.MAX_PENALTY_SCALE if has_lives else 1
        self.rng = np.random.default_rng(seed)
        self.segments = segments
        group_count = segments.group_indices.max() + 1
        self.demonstration_states: list[list[DemonstrationState]] = [
            [] for _ in segments.group_indices
        ]
        for item in demonstration_states:
            self.demonstration_states[segments.segment_indices[item.waypoint_index]].append(item)
        self.has_demonstration = np.array(list(map(bool, self.demonstration_states)))
        state_count = np.clip(
            self.POLICY_STATE_BUDGET // group_count,
            self.MIN_POLICY_STATES_PER_GROUP,
            self.POLICY_STATES_PER_GROUP,
        )
        self.policy_states = [
            deque[EnvSnapshot](maxlen=int(state_count)) for _ in range(group_count)
        ]
        # Each environment's state on entering its current segment, with that segment's group.
        self.pending_states: dict[int, tuple[int, EnvSnapshot]] = {}
        self.plays_full_games = (np.arange(num_envs) + 1) % self.FULL_GAME_PERIOD == 0
        self.goal_indices = np.zeros(num_envs, int)
        self.forced_actions = np.full((num_envs, MAX_FORCED_STEPS), -1)
        self.is_forced = np.zeros(num_envs, bool)  # Such an episode adds no statistics.
        self.is_unrecoverable = np.zeros(num_envs, bool)
        self.statistics = np.zeros((2, group_count))
        self.failure_rates = np.full(group_count, 0.5)
        self.attempt_counts = np.zeros(group_count)
        self.update_distribution(self.statistics)

    def get_penalty_scale(self) -> float:
        return self.penalty_scale

    def record_step(
        self, transition: Transition, clone_snapshot: SnapshotCloner
    ) -> EpisodeBoundaries:
        progress = transition.progress
        has_failed = progress.is_failure
        segment_indices, _, groups, _ = self.segments
        previous_segments = segment_indices[progress.previous_furthest_index]
        segments = np.where(progress.is_finished, len(groups), segment_indices[progress.index])
        # A respawn moves the player back, but is not a second failure.
        is_new_failure = has_failed & ~self.is_unrecoverable & ~progress.is_respawning
        is_new_failure &= ~(progress.is_past_end | self.is_forced)
        np.add.at(self.statistics[self.FAILURES], groups[previous_segments[is_new_failure]], 1)
        self.is_unrecoverable |= progress.is_unrecoverable
        has_passed = (segments > previous_segments) & ~has_failed & ~self.is_unrecoverable
        for env_index in np.flatnonzero(has_passed).tolist():
            segment = segments[env_index]
            passed_groups = groups[previous_segments[env_index] : segment]
            self.statistics[self.PASSES, passed_groups] += not self.is_forced[env_index]
            self._store_pending_state(env_index)
            if segment < len(groups):
                self.pending_states[env_index] = int(groups[segment]), clone_snapshot(env_index)
        for env_index in np.flatnonzero(has_failed).tolist():
            if self.rng.random() < self.FAILED_STATE_PROBABILITY:
                self._store_pending_state(env_index)
            self.pending_states.pop(env_index, None)

        may_continue = self.rng.random(len(segments)) < self.CONTINUE_PROBABILITY
        continues = (
            progress.is_respawning
            | (may_continue & ~progress.is_unrecoverable)
            | (self.plays_full_games & ~progress.is_stalled)
        )
        # A start state may be from any repetition of the sampled segment.
        goal_indices = progress.previous_furthest_index + self.WAYPOINTS_PER_EPISODE
        self.goal_indices = np.where(self.goal_indices, self.goal_indices, goal_indices)
        has_reached_goal = ~self.plays_full_games & (progress.index >= self.goal_indices)
        has_reached_goal = np.where(progress.is_past_end, progress.is_stalled, has_reached_goal)
        passes_end = progress.is_finished & may_continue & ~self.plays_full_games
        return EpisodeBoundaries(
            terminated=(progress.is_finished & ~passes_end) | (has_failed & ~continues),
            truncated=has_reached_goal & ~has_failed & ~progress.is_finished,
            pseudo_terminal=(has_failed & continues) | passes_end,
        )

    def _store_pending_state(self, env_index: int) -> None:
        if pending := self.pending_states.pop(env_index, None):
            group, snapshot = pending
            self.policy_states[group].append(snapshot)

    def sample_start_state(
        self, env_index: int, sample_game_start: GameStartSampler
    ) -> EnvSnapshot:
        self.is_unrecoverable[env_index] = self.is_forced[env_index] = False
        self.forced_actions[env_index] = -1
        self.pending_states.pop(env_index, None)
        if self.plays_full_games[env_index]:
            return sample_game_start()
        weight = self.rng.random() * self.cumulative_weights[-1]
        segment = int(np.searchsorted(self.cumulative_weights, weight, side="right"))
        self.goal_indices[env_index] = 0  # Set in the first step.
        snapshots = self.policy_states[self.segments.group_indices[segment]]
        candidates = self.demonstration_states[segment]
        rate = self.rates_ahead[segment]
        probability = min(
            max(rate, self.MIN_DEMONSTRATION_PROBABILITY), self.MAX_DEMONSTRATION_PROBABILITY
        )
        if snapshots and not (candidates and self.rng.random() < probability):
            return snapshots[int(self.rng.integers(len(snapshots)))]
        start = candidates[int(self.rng.integers(len(candidates)))]
        if self.rng.random() < min(2 * rate, self.MAX_FORCING_PROBABILITY):
            actions = start.next_actions[: int(self.rng.integers(MAX_FORCED_STEPS)) + 1]
            self.forced_actions[env_index, : len(actions)] = actions
            self.is_forced[env_index] = len(actions) > 0
        return start.snapshot

    def pop_forced_actions(self, num_envs: int) -> np.ndarray:
        actions = self.forced_actions[:, 0]
        self.forced_actions = np.pad(
            self.forced_actions[:, 1:], ((0, 0), (0, 1)), constant_values=-1
        )
        return actions

    def update_distribution(self, statistics: np.ndarray) -> None:
        attempts = statistics.sum(axis=0)
        self.attempt_counts += attempts
        step_sizes = 1 - (1 - 1 / self.FAILURE_RATE_WINDOW) ** attempts
        batch_failure_rates = statistics[self.FAILURES] / attempts.clip(min=1)
        self.failure_rates += step_sizes * (batch_failure_rates - self.failure_rates)

        groups = self.segments.group_indices
        failure_rates = self.failure_rates[groups]
        failure_weights = failure_rates.clip(max=self.MAX_FAILURE_WEIGHT)
        kernel = np.ones(self.LEAD_IN_SEGMENTS) / self.LEAD_IN_SEGMENTS
        upcoming_failures = np.convolve(failure_weights, kernel)[self.LEAD_IN_SEGMENTS - 1 :]
        self.rates_ahead = np.maximum(failure_rates, np.append(failure_rates[1:], 0))
        expected_failures = failure_rates.cumsum()
        reach_weights = np.exp(-expected_failures / self.REACH_DECAY_FAILURES)
        horizons = expected_failures / self.REACH_HORIZON_FAILURES
        reach_weights += self.MIN_REACH_WEIGHT / (1 + horizons) ** 2
        has_policy_states = np.array(list(map(bool, self.policy_states)))[groups]
        reach_weights *= self.has_demonstration | has_policy_states
        weights = (self.BASE_WEIGHT + upcoming_failures) * reach_weights
        if (timed_weights := reach_weights * self.segments.is_timed).any():
            weights += (
                self.TIMED_START_FRACTION * weights.sum() * timed_weights / timed_weights.sum()
            )
        self.cumulative_weights = np.cumsum(weights)
        mean_rate = np.average(failure_rates, weights=reach_weights + 1e-9)
        scale = np.sqrt(self.PENALTY_GROWTH_FAILURE_RATE / (mean_rate + 1e-6))
        self.penalty_scale = scale.clip(1, self.max_penalty_scale)

    def get_metrics(self) -> np.ndarray:
        """Return each segment's recent failure rate, or NaN after too few attempts."""
        rates = np.where(self.attempt_counts < self.FAILURE_RATE_WINDOW, np.nan, self.failure_rates)
        return rates[self.segments.group_indices]

    def state_dict(self) -> State:
        return super().state_dict() | {
            "snapshots": self.policy_states,
            "pending_states": self.pending_states,
        }

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        load_snapshots(self.policy_states, state["snapshots"])
        self.pending_states = {
            env_index: (group, EnvSnapshot._make(snapshot))
            for env_index, (group, snapshot) in state["pending_states"].items()
        }
