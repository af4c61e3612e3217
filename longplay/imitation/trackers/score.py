"""Tracks an episode against a demonstration's score over time (Salimans and Chen 2018)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from longplay.envs.interfaces import StepResult
from longplay.rl.interfaces import EpisodeState, FrameFeatures, Progress, ProgressTracker

MAX_LAG_STEPS = 50  # By which an episode may trail the demonstration's score.

SCORE_TRACKER_STATE = np.dtype(
    [("demonstration_index", int), ("step", int), ("score", int), ("death_count", int)]
)


class ScoreHistory(NamedTuple):
    """Cumulative values at each step of a demonstration, up to its last score increase."""

    scores: np.ndarray
    death_counts: np.ndarray


class ScoreTracker(ProgressTracker):
    """The index is the demonstration's step. An episode is finished once it has the final score."""

    def __init__(self, histories: Sequence[ScoreHistory]) -> None:
        self.histories = histories
        self._final_steps = np.array([len(history.scores) - 1 for history in histories])

    def make_state(self, demonstration_index: int, step: int) -> np.ndarray:
        """Return the state of one episode that starts at `step` of a demonstration."""
        scores, death_counts = self.histories[demonstration_index]
        fields = demonstration_index, step, scores[step], death_counts[step]
        return np.array(fields, SCORE_TRACKER_STATE)

    def reset(self, features: FrameFeatures) -> EpisodeState:
        return np.zeros(len(features.frames), SCORE_TRACKER_STATE)

    def step(
        self, state: EpisodeState, features: FrameFeatures, result: StepResult
    ) -> tuple[EpisodeState, Progress]:
        final_steps = self._final_steps[state["demonstration_index"]]
        previous_indices = np.minimum(state["step"], final_steps)
        state = state.copy()
        state["step"] += 1
        indices = np.minimum(state["step"], final_steps)
        state["score"] += result.score_deltas.astype(int)
        state["death_count"] += result.life_lost
        is_finished, is_behind = np.array([self._compare_episode(*row) for row in state.tolist()]).T
        return state, Progress(
            index=indices,
            index_delta=indices - previous_indices,
            previous_furthest_index=previous_indices,
            confirmed_index=indices,
            is_finished=is_finished,
            is_unrecoverable=is_behind | result.terminated,
        )

    def _compare_episode(
        self, demonstration_index: int, step: int, score: int, death_count: int
    ) -> tuple[bool, bool]:
        """Return whether the episode has the final score, and whether it is too far behind."""
        scores, death_counts = self.histories[demonstration_index]
        final_step = len(scores) - 1
        lagged_step = step - MAX_LAG_STEPS
        is_behind = (
            lagged_step >= final_step
            or score < scores[max(lagged_step, 0) : step + 1].min()
            or death_count > death_counts[min(step + MAX_LAG_STEPS, final_step)]
        )
        return score >= scores[final_step], is_behind
