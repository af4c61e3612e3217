"""Tracks progress along video checkpoints by the cosine similarity of embeddings.

A matching embedding alone is not progress: a jump beside a ladder matches the ladder's
checkpoints, and so does a fatal fall. So, unlike in Aytar et al. 2018, the index advances only
while the player is controllable, and it can decrease.
"""

from typing import Self

import numpy as np

from longplay.envs.interfaces import StepResult
from longplay.imitation.checkpoints import VideoCheckpoints
from longplay.imitation.settings import ImitateSettings
from longplay.imitation.trackers.gates import GATE_STATE, MilestoneGates
from longplay.rl.interfaces import EpisodeState, FrameFeatures, Progress, ProgressTracker

SIMILARITY_MARGIN = 0.1
DEATH_ROLLBACK_STEPS = 3  # A lost life restores the index from this many steps before.
MIN_CONTROLLABLE_STEPS = 3
"""A match counts one step late, and only if that step and both its neighbors were controllable.
The embedder is wrong for a step or two in mid-air, and a policy would exploit every such jump."""

EMBEDDING_TRACKER_STATE = np.dtype(
    [
        ("recent_indices", int, DEATH_ROLLBACK_STEPS),
        ("matched_index", int),  # The next index, if the player stays controllable.
        ("controllable_steps", int),
        ("gates", GATE_STATE),
    ]
)


def compute_index_deltas(similarities: np.ndarray, threshold: float) -> np.ndarray:
    """Return each move along the checkpoints, for `similarities` of [num_envs, 2 * window + 1].

    The middle column is the current checkpoint. The move is to the furthest checkpoint that passes
    `threshold` and is within SIMILARITY_MARGIN of the best. So a checkpoint that never matches does
    not block the rest, and a detour that returns to the same position is skipped.
    """
    best_similarities = similarities.max(axis=1, keepdims=True)
    matches = similarities > np.maximum(threshold, best_similarities - SIMILARITY_MARGIN)
    window = similarities.shape[1] // 2
    return np.where(matches.any(axis=1), window - matches[:, ::-1].argmax(axis=1), 0)


class EmbeddingTracker(ProgressTracker):
    """With `gates`, only the checkpoints that they allow can match."""

    def __init__(
        self,
        checkpoint_embeddings: np.ndarray,
        threshold: float,
        window: int,
        gates: MilestoneGates | None = None,
    ) -> None:
        self.checkpoint_embeddings = checkpoint_embeddings
        self.threshold = threshold
        self.window = window
        self.gates = gates
        self._window_offsets = np.arange(2 * window + 1)
        # Nothing matches beyond the video's ends.
        self._padded_embeddings = np.pad(checkpoint_embeddings, ((window, window), (0, 0)))

    @classmethod
    def from_checkpoints(
        cls, checkpoints: VideoCheckpoints, game: str, settings: ImitateSettings
    ) -> Self:
        gates = MilestoneGates(checkpoints.milestones, game) if checkpoints.milestones else None
        return cls(checkpoints.embeddings, settings.threshold, settings.window, gates)

    def reset(self, features: FrameFeatures) -> EpisodeState:
        """Start at the first checkpoint that matches the game's start, which skips any intro."""
        matches = features.embeddings @ self.checkpoint_embeddings.T > self.threshold
        if self.gates:
            matches[:, self.gates.gate_indices[0] :] = False
        state = np.zeros(len(matches), EMBEDDING_TRACKER_STATE)
        state["matched_index"] = matches.argmax(axis=1)
        state["recent_indices"] = state["matched_index"][:, None]
        if self.gates:
            self.gates.reset(state["gates"], state["matched_index"])
        return state

    def step(
        self, state: EpisodeState, features: FrameFeatures, result: StepResult
    ) -> tuple[EpisodeState, Progress]:
        previous_indices = state["recent_indices"][:, -1]
        rollback_indices = np.minimum(state["recent_indices"][:, 0], previous_indices)
        state = state.copy()
        state["controllable_steps"] = (state["controllable_steps"] + 1) * features.is_controllable
        is_confirmed = state["controllable_steps"] >= MIN_CONTROLLABLE_STEPS
        indices = np.where(is_confirmed, state["matched_index"], previous_indices)
        indices = np.where(result.life_lost, rollback_indices, indices)

        padded_windows = indices[:, None] + self._window_offsets
        windows = padded_windows - self.window
        window_embeddings = self._padded_embeddings[padded_windows]
        similarities = (window_embeddings @ features.embeddings[:, :, None])[:, :, 0]
        if self.gates:
            similarities *= self.gates.step(state["gates"], windows, features, result)
        state["matched_index"] = indices + compute_index_deltas(similarities, self.threshold)
        state["recent_indices"] = np.column_stack([state["recent_indices"][:, 1:], indices])
        return state, Progress(
            index=indices,
            index_delta=indices - previous_indices,
            previous_furthest_index=previous_indices,
            confirmed_index=state["recent_indices"].min(axis=1),
            matched_indices=np.where(similarities > self.threshold, windows, -1),
            is_finished=indices >= len(self.checkpoint_embeddings) - 1,
            is_off_route=result.life_lost,
        )
