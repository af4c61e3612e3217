"""Tracks progress along video checkpoints as in Aytar et al. 2018. The index never decreases."""

import numpy as np

from longplay.envs.interfaces import StepResult
from longplay.rl.interfaces import EpisodeState, FrameFeatures, Progress, ProgressTracker


def count_passed_checkpoints(similarities: np.ndarray, threshold: float) -> np.ndarray:
    """Return the 1-based column of each row's first similarity above `threshold`, or 0."""
    matches = similarities > threshold
    return np.where(matches.any(axis=1), matches.argmax(axis=1) + 1, 0)


class PaperTracker(ProgressTracker):
    """The state is the index of the last checkpoint reached. It depends on frames alone."""

    def __init__(self, checkpoint_embeddings: np.ndarray, threshold: float, window: int) -> None:
        self.checkpoint_count = len(checkpoint_embeddings)
        self.threshold = threshold
        self.window = window
        self._window_offsets = np.arange(1, window + 1)
        # Nothing matches beyond the video's end.
        self._padded_embeddings = np.pad(checkpoint_embeddings, ((0, window), (0, 0)))

    def compute_similarities(self, state: EpisodeState, embeddings: np.ndarray) -> np.ndarray:
        """Return the cosine similarities to the next checkpoints, [num_envs, window]."""
        window_embeddings = self._padded_embeddings[state[:, None] + self._window_offsets]
        return (window_embeddings @ embeddings[..., None])[..., 0]

    def reset(self, features: FrameFeatures) -> EpisodeState:
        return np.zeros(len(features.embeddings), int)

    def step(
        self, state: EpisodeState, features: FrameFeatures, result: StepResult
    ) -> tuple[EpisodeState, Progress]:
        similarities = self.compute_similarities(state, features.embeddings)
        indices = state + count_passed_checkpoints(similarities, self.threshold)
        return indices.copy(), Progress(
            index=indices,
            index_delta=indices - state,
            previous_furthest_index=state,
            confirmed_index=indices,
            matched_indices=np.column_stack([np.zeros_like(indices), indices]),
            is_finished=indices >= self.checkpoint_count - 1,
            is_off_route=result.life_lost,
        )
