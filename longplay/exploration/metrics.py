"""The state coverage, returns and learning curve of an exploring agent."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from longplay.common.state import StatefulAttributes
from longplay.rl.rollout import RolloutWorker, WorkerStep

CURVE_POINT_COUNT = 50
RETURN_WINDOW_FRACTION = 0.1  # The return averages the episodes of this final fraction of steps.
NOVEL_VISIT_COUNT = 10  # A coverage cell with fewer visits is novel.


class MetricsRecorder(StatefulAttributes):
    state_attributes = (
        "step_count",
        "mean_running_return",
        "visit_counts",
        "episode_end_steps",
        "episode_returns",
        "curve_rows",
        "novelty_effect_sizes",
        "method_metrics",
        "diagnostics",
    )

    def __init__(self, total_steps: int, action_repeat: int = 1) -> None:
        self.action_repeat = action_repeat
        self.curve_interval_steps = max(total_steps // CURVE_POINT_COUNT, 1)
        self.step_count = 0
        self.mean_running_return = 0.0
        self.visit_counts: Counter[int] = Counter()
        self.episode_end_steps: list[int] = []
        self.episode_returns: list[float] = []
        self.curve_rows: list[dict[str, float]] = []
        self.novelty_effect_sizes: dict[str, list[float]] = defaultdict(list)
        """Per batch: a bonus's mean in novel cells minus its mean elsewhere, over its std."""
        self.method_metrics: dict[str, float] = {}
        """The current values of the metrics that only some methods have."""
        self.diagnostics: dict[str, Any] = {}

    def record_bonuses(
        self, coverage_cell_ids: np.ndarray, bonuses: Mapping[str, np.ndarray]
    ) -> None:
        """Record each unnormalized bonus. Call this before `record_steps` for the same steps."""
        visit_counts = np.array([self.visit_counts[cell] for cell in coverage_cell_ids.tolist()])
        is_novel = visit_counts < NOVEL_VISIT_COUNT
        for name, bonus in bonuses.items():
            self.method_metrics[f"{name}_bonus"] = float(bonus.mean())
            if is_novel.any() and not is_novel.all() and bonus.std() > 0:
                difference = bonus[is_novel].mean() - bonus[~is_novel].mean()
                self.novelty_effect_sizes[name].append(difference / bonus.std())

    def record_steps(
        self,
        coverage_cell_ids: np.ndarray,
        episode_returns: Iterable[float],
        running_returns: ArrayLike = 0,
    ) -> None:
        """Record one action per cell id, and the returns of finished and of running episodes."""
        self.mean_running_return = float(np.asarray(running_returns).mean())
        previous_interval_index = self.step_count // self.curve_interval_steps
        self.step_count += self.action_repeat * coverage_cell_ids.size
        self.visit_counts.update(coverage_cell_ids.ravel().tolist())
        for episode_return in episode_returns:
            self.episode_end_steps.append(self.step_count)
            self.episode_returns.append(episode_return)
        if self.step_count // self.curve_interval_steps > previous_interval_index:
            self.curve_rows.append(self.get_metrics())

    def record_worker_step(self, worker: RolloutWorker, step: WorkerStep) -> None:
        scores = [episode["score"] for episode in step.episodes]
        self.record_steps(step.result.coverage_cell_ids, scores, worker.episode_returns["score"])

    def record_diagnostics(self, diagnostics: dict[str, Any]) -> None:
        """Add the optimizer's `diagnostics` to the curve rows since the previous call."""
        self.diagnostics = diagnostics
        for row in self.curve_rows:
            if not diagnostics.keys() <= row.keys():
                row.update(diagnostics)

    def get_metrics(self) -> dict[str, float]:
        return {
            "steps": self.step_count,
            "coverage": len(self.visit_counts),
            "return": self._compute_mean_return(),
            **self.method_metrics,
        }

    def get_curve(self) -> list[dict[str, float]]:
        earlier_rows = [row for row in self.curve_rows if row["steps"] < self.step_count]
        return [*earlier_rows, self.get_metrics() | self.diagnostics]

    def _compute_mean_return(self) -> float:
        """Average the window's episodes, or else the last to finish, or else the running ones."""
        if not self.episode_end_steps:
            return self.mean_running_return
        window_start = (1 - RETURN_WINDOW_FRACTION) * self.step_count
        first_step = min(window_start, self.episode_end_steps[-1])
        first_index = np.searchsorted(self.episode_end_steps, first_step)
        return float(np.mean(self.episode_returns[first_index:]))
