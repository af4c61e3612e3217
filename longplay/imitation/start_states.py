"""Start-state samplers, which restart episodes along a demonstration."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from longplay.common.state import State
from longplay.rl.interfaces import EnvSnapshot, EpisodeBoundaries, StartStateSampler, Transition

SnapshotCloner = Callable[[int], EnvSnapshot]
GameStartSampler = Callable[[], EnvSnapshot]


def load_snapshots(buffers: Sequence[deque[EnvSnapshot]], states: Sequence[Iterable]) -> None:
    for buffer, snapshot_states in zip(buffers, states, strict=True):
        buffer.clear()
        buffer.extend(map(EnvSnapshot._make, snapshot_states))


class RewindSampler(StartStateSampler):
    """Ends an episode on a lost life or a progress timeout, and usually rewinds it a little.

    It reads the tracker and the lives counter, never the score. If the restored state cannot avoid
    the failure, the episode fails at once and rewinds further. From `final_index` on there is no
    more progress to make, and `final_timeout_steps` applies.
    """

    HISTORY_LENGTH = 64
    MAX_REWIND_SNAPSHOTS = 8
    # One environment in this many never rewinds, so an impassable state cannot get all the steps.
    NO_REWIND_PERIOD = 4

    state_attributes = ("rng", "steps_since_progress", "index_lags")

    def __init__(
        self,
        num_envs: int,
        timeout_steps: int,
        rewind_probability: float,
        seed: int,
        final_index: int | None = None,
        final_timeout_steps: int | None = None,
    ) -> None:
        self.timeout_steps = timeout_steps
        self.final_index = np.inf if final_index is None else final_index
        self.final_timeout_steps = final_timeout_steps or timeout_steps
        never_rewinds = (np.arange(num_envs) + 1) % self.NO_REWIND_PERIOD == 0
        self.rewind_probabilities = np.where(never_rewinds, 0, rewind_probability)
        self.rng = np.random.default_rng(seed)
        self.steps_since_progress = np.zeros(num_envs, int)
        self.index_lags = np.zeros(num_envs, int)  # Behind each episode's furthest index.
        self.snapshot_histories = [
            deque[EnvSnapshot](maxlen=self.HISTORY_LENGTH) for _ in range(num_envs)
        ]

    def record_step(
        self, transition: Transition, clone_snapshot: SnapshotCloner
    ) -> EpisodeBoundaries:
        has_failed = transition.result.life_lost | transition.result.terminated
        furthest_deltas = transition.progress.index_delta - self.index_lags
        has_advanced = furthest_deltas > 0
        self.index_lags = np.maximum(-furthest_deltas, 0)
        for env_index in np.flatnonzero(has_advanced & ~has_failed).tolist():
            self.snapshot_histories[env_index].append(clone_snapshot(env_index))
        self.steps_since_progress = np.where(has_advanced, 0, self.steps_since_progress + 1)
        is_at_end = transition.progress.index + self.index_lags >= self.final_index
        timeout_steps = np.where(is_at_end, self.final_timeout_steps, self.timeout_steps)
        return EpisodeBoundaries(has_failed | (self.steps_since_progress >= timeout_steps))

    def sample_start_state(
        self, env_index: int, sample_game_start: GameStartSampler
    ) -> EnvSnapshot:
        self.steps_since_progress[env_index] = 0
        self.index_lags[env_index] = 0
        history = self.snapshot_histories[env_index]
        if self.rng.random() < self.rewind_probabilities[env_index]:
            for _ in range(min(int(self.rng.integers(self.MAX_REWIND_SNAPSHOTS)), len(history))):
                history.pop()
        else:
            history.clear()
        return history[-1] if history else sample_game_start()

    def state_dict(self) -> State:
        return super().state_dict() | {"snapshots": self.snapshot_histories}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        load_snapshots(self.snapshot_histories, state["snapshots"])


class BackwardSampler(StartStateSampler):
    """The backward algorithm (Salimans and Chen 2018), for one or several demonstrations.

    Episodes start in a window near a demonstration's end. The window moves back once the fraction
    `success_threshold` of its episodes finish. `demonstration_states` has each step's snapshot.
    """

    MIN_EPISODES_PER_WINDOW = 10
    SUCCESSES, EPISODES = range(2)  # The rows of `statistics`.

    samples_first_episodes = True
    state_attributes = (
        "rng",
        "reset_points",
        "statistics",
        "window_statistics",
        "demonstration_indices",
    )

    def __init__(
        self,
        num_envs: int,
        demonstration_states: Sequence[Sequence[EnvSnapshot]],
        *,
        window: int,
        success_threshold: float,
        seed: int,
    ) -> None:
        self.demonstration_states = demonstration_states
        self.window = window
        self.success_threshold = success_threshold
        self.rng = np.random.default_rng(seed)
        self.reset_points = np.array([len(snapshots) - 1 for snapshots in demonstration_states])
        self.statistics = np.zeros((2, len(demonstration_states)))
        self.window_statistics = np.zeros_like(self.statistics)
        self.demonstration_indices = np.zeros(num_envs, int)

    def record_step(
        self, transition: Transition, clone_snapshot: SnapshotCloner
    ) -> EpisodeBoundaries:
        progress = transition.progress
        terminated = progress.is_finished | progress.is_failure | transition.result.terminated
        for row, mask in ((self.SUCCESSES, progress.is_finished), (self.EPISODES, terminated)):
            np.add.at(self.statistics[row], self.demonstration_indices[mask], 1)
        return EpisodeBoundaries(terminated)

    def sample_start_state(
        self, env_index: int, sample_game_start: GameStartSampler
    ) -> EnvSnapshot:
        demonstration_index = int(self.rng.integers(len(self.demonstration_states)))
        self.demonstration_indices[env_index] = demonstration_index
        step = max(self.reset_points[demonstration_index] - self.rng.integers(self.window), 0)
        snapshot = self.demonstration_states[demonstration_index][step]
        if step:
            return snapshot
        # The tracker's state may identify the demonstration.
        return sample_game_start()._replace(tracker_state=snapshot.tracker_state)

    def update_distribution(self, statistics: np.ndarray) -> None:
        self.window_statistics += statistics
        success_counts, episode_counts = self.window_statistics
        is_evaluated = episode_counts >= self.MIN_EPISODES_PER_WINDOW
        moves_back = is_evaluated & (success_counts >= self.success_threshold * episode_counts)
        self.reset_points = (self.reset_points - moves_back * max(self.window // 4, 1)).clip(min=0)
        self.window_statistics[:, is_evaluated] = 0

    def get_metrics(self) -> np.ndarray:
        """Return the step at which each demonstration's window ends."""
        return self.reset_points
