"""A replay buffer that keeps each environment's transitions in temporal order."""

import numpy as np

from longplay.common.state import StatefulAttributes
from longplay.rl.interfaces import TransitionBatch

MAX_BYTES = 400_000_000
EPISODE_TIME_GAP = 2**24  # Added to the clock at a reset, so that no sampled pair crosses one.


class ReplayBuffer(StatefulAttributes):
    """Holds `capacity` transitions, or as many as fit in MAX_BYTES, in named columns."""

    state_attributes = ("columns", "write_counts", "clocks", "timestamps", "rows_per_env")

    def __init__(self, num_envs: int, capacity: int) -> None:
        self.num_envs = num_envs
        self.capacity = capacity
        self.columns: dict[str, np.ndarray] = {}
        self.write_counts = np.zeros(num_envs, int)
        self.clocks = np.zeros(num_envs, int)
        self.timestamps = np.zeros(0, int)
        self.rows_per_env = 0

    def add(self, batch: TransitionBatch, **columns: np.ndarray) -> None:
        """Store one row of each of `columns` for each transition in `batch`."""
        if not self.columns:
            self._allocate_columns(columns)
        indices = np.zeros(len(batch.env_indices), int)
        for rows in batch.split_by_timestep():
            env_indices = batch.env_indices[rows]
            offsets = self.write_counts[env_indices] % self.rows_per_env
            indices[rows] = env_indices * self.rows_per_env + offsets
            self.write_counts[env_indices] += 1
            self.clocks[env_indices] += np.where(batch.episode_starts[rows], EPISODE_TIME_GAP, 1)
            self.timestamps[indices[rows]] = self.clocks[env_indices]
        for name, values in columns.items():
            self.columns[name][indices] = values

    def __len__(self) -> int:
        return int(self.write_counts.clip(max=self.rows_per_env).sum())

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    def sample_indices(self, count: int, rng: np.random.Generator) -> np.ndarray:
        env_indices = rng.choice(np.flatnonzero(self.write_counts), count)
        offsets = rng.integers(self.write_counts[env_indices].clip(max=self.rows_per_env))
        return env_indices * self.rows_per_env + offsets

    def sample_pairs(
        self, temporal_distances: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return indices, later indices and their distances, for the pairs within one episode."""
        indices = self.sample_indices(len(temporal_distances), rng)
        later_offsets = (indices + temporal_distances) % self.rows_per_env
        later_indices = indices - indices % self.rows_per_env + later_offsets
        is_valid = self.timestamps[later_indices] - self.timestamps[indices] == temporal_distances
        return indices[is_valid], later_indices[is_valid], temporal_distances[is_valid]

    def _allocate_columns(self, columns: dict[str, np.ndarray]) -> None:
        max_rows = MAX_BYTES // sum(values[0].nbytes for values in columns.values())
        self.rows_per_env = max(min(self.capacity, max_rows) // self.num_envs, 1)
        self.timestamps = np.zeros(self.num_envs * self.rows_per_env, int)
        self.columns = {
            name: np.zeros((len(self.timestamps), *values.shape[1:]), values.dtype)
            for name, values in columns.items()
        }
