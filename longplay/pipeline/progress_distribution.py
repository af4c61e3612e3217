"""How far along a demonstration the evaluation episodes got."""

import numpy as np
from pydantic import Field

from longplay.common.config import Config

MIN_COMPLETE_FRACTION = 0.95


class ProgressDistribution(Config):
    times_s: list[float] = Field(min_length=1)
    """The demonstration's time at each index."""
    furthest_indices: list[int] = Field(min_length=1, alias="furthest")
    """For each episode."""
    skip_counts: list[int] | None = Field(default=None, alias="skips")
    """For each index, the episodes that passed it and never matched it."""

    @property
    def reach_fractions(self) -> np.ndarray:
        """The fraction of the episodes that reached each index."""
        end_counts = np.bincount(self.furthest_indices, minlength=len(self.times_s))
        reach_counts = end_counts[::-1].cumsum()[::-1] - np.array(self.skip_counts or 0)
        return reach_counts / len(self.furthest_indices)

    @property
    def median_index(self) -> int:
        """The last index that at least half of the episodes reach."""
        return sorted(self.furthest_indices)[len(self.furthest_indices) // 2]

    @property
    def progress_fraction(self) -> float:
        return self.median_index / max(len(self.times_s) - 1, 1)

    @property
    def is_stalled(self) -> bool:
        is_at_end = self.median_index >= len(self.times_s) - 1
        return self.progress_fraction < MIN_COMPLETE_FRACTION and not is_at_end

    def select_preview_indices(self, count: int, radius: int) -> list[int]:
        """Return `count` evenly spaced indices, and those within `radius` of the median."""
        last_index = len(self.times_s) - 1
        spaced = np.linspace(0, last_index, count).round().astype(int)
        nearby = (self.median_index + np.arange(-radius, radius + 1)).clip(0, last_index)
        return np.union1d(spaced, nearby).tolist()
