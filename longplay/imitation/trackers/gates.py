"""Gates keep the checkpoint reward from passing a pickup or a room that the agent has not.

The embedding alone confuses similar rooms, and misses pickups in rooms that `explore` never
reached. The gates read the same evidence from the agent's screen as from the video: the score,
the room's edges, and the player's crossings of the screen's sides.
"""

import numpy as np

from longplay.envs.frames import SCREEN_WIDTH
from longplay.envs.interfaces import StepResult
from longplay.imitation.checkpoints import Milestones
from longplay.imitation.route.geometry import (
    MIN_ROOM_SIMILARITY,
    ROOM_SIMILARITY_MARGIN,
    compute_room_descriptors,
)
from longplay.rl.interfaces import FrameFeatures
from longplay.video.score_ocr import HalfSizeScoreReader

MAX_STEP_PX = 28  # Also across a side of the screen, with the margins that the player skips.
MAX_OUTLIER_STEPS = 3
MAX_UNCONFIRMED_MOVE = 3  # In checkpoints, into an adjacent visit that looks like the current one.
GATE_STATE = np.dtype(
    [
        ("pickup_count", int),
        ("score", int),  # The last nonzero score on the screen.
        ("room_column", int),
        ("player_x", float),  # Where the player was last detected; NaN after a lost life.
        ("outlier_steps", int),  # Controllable steps with the heatmap peak far from there.
    ]
)


class MilestoneGates:
    """Each method takes `state`, one GATE_STATE per environment, and updates it in place."""

    def __init__(self, milestones: Milestones, game: str) -> None:
        self.milestones = milestones
        self.score_reader = HalfSizeScoreReader(game)
        # A last gate beyond the checkpoints, so that there is always a next one.
        self.gate_indices = np.append(milestones.pickup_indices, len(milestones.visit_indices))
        self.gate_scores = np.append(milestones.pickup_scores, np.inf)

    def reset(self, state: np.ndarray, start_indices: np.ndarray) -> None:
        """Start episodes at the checkpoints `start_indices`, which precede the first pickup."""
        state["pickup_count"] = 0
        state["score"] = self.score_reader.initial_score
        state["room_column"] = self.milestones.room_columns[start_indices]
        state["player_x"] = np.nan
        state["outlier_steps"] = 0

    def step(
        self, state: np.ndarray, windows: np.ndarray, features: FrameFeatures, result: StepResult
    ) -> np.ndarray:
        """Return which checkpoints of `windows` agree with the screen, in the same shape.

        `windows` is [num_envs, 2 * window + 1] indices, centered on the current checkpoint.
        """
        windows = windows.clip(0, len(self.milestones.visit_indices) - 1)
        self._count_pickups(state, windows[:, -1], features.frames)
        self._count_crossings(state, features, result.life_lost)
        pickups_before = np.searchsorted(self.milestones.pickup_indices, windows, side="right")
        has_same_pickups = pickups_before == state["pickup_count"][:, None]
        return has_same_pickups & self._match_rooms(state, windows, features.frames)

    def _count_pickups(
        self, state: np.ndarray, last_window_indices: np.ndarray, frames: np.ndarray
    ) -> None:
        """Count an increase of over half the next pickup's score, if it is in the window."""
        if not len(self.milestones.pickup_indices):
            return
        scores = self.score_reader.read_scores(frames)
        # The blank frame between two rooms reads as 0.
        scores = np.where(scores > 0, scores, state["score"])
        next_gates = state["pickup_count"]
        is_large_enough = 2 * (scores - state["score"]) > self.gate_scores[next_gates]
        state["pickup_count"] += is_large_enough & (
            self.gate_indices[next_gates] <= last_window_indices
        )
        state["score"] = scores

    def _count_crossings(
        self, state: np.ndarray, features: FrameFeatures, life_lost: np.ndarray
    ) -> None:
        detected_x = 2 * features.player_positions[:, 1]
        previous_x = state["player_x"]
        distance = np.abs(detected_x - previous_x)
        is_near = np.minimum(distance, SCREEN_WIDTH - distance) < MAX_STEP_PX
        # While the player is hidden, the heatmap peaks on another sprite for a step or two.
        state["outlier_steps"] = np.where(
            is_near, 0, state["outlier_steps"] + features.is_controllable
        )
        is_player = is_near | (state["outlier_steps"] >= MAX_OUTLIER_STEPS)
        state["outlier_steps"] *= ~is_player
        x = np.where(is_player, detected_x, previous_x)
        state["room_column"] += previous_x - x > SCREEN_WIDTH / 2
        state["room_column"] -= x - previous_x > SCREEN_WIDTH / 2
        state["player_x"] = np.where(life_lost, np.nan, x)

    def _match_rooms(
        self, state: np.ndarray, windows: np.ndarray, frames: np.ndarray
    ) -> np.ndarray:
        milestones = self.milestones
        current_indices = windows[:, windows.shape[1] // 2, None]
        visit_offsets = (
            milestones.visit_indices[windows] - milestones.visit_indices[current_indices]
        )
        frame_descriptors = compute_room_descriptors(frames)[..., None]
        similarities = (milestones.room_descriptors[windows] @ frame_descriptors)[..., 0]
        # [num_envs, 3]: to the rooms of the previous, the current and the next visit.
        masks = visit_offsets[:, None] == np.array([[-1], [0], [1]])
        room_similarities = (similarities[:, None] * masks).max(axis=2)
        # The previous and the next room may be the same, so they compete only with the current one.
        is_possible = room_similarities > np.maximum(
            room_similarities[:, 1:2] - ROOM_SIMILARITY_MARGIN, MIN_ROOM_SIMILARITY
        )
        is_possible[:, 1] &= (
            room_similarities[:, 1] > room_similarities.max(axis=1) - ROOM_SIMILARITY_MARGIN
        )
        is_similar = (masks & is_possible[:, :, None]).any(axis=1)

        has_left = ~is_possible[:, 1]
        columns = milestones.room_columns[windows]
        # If the video did not show by which side it left, any side that leads to that room counts.
        is_open_entry = is_similar & (visit_offsets == 1) & ~milestones.is_entry_known[windows]
        env_indices = np.flatnonzero(has_left & is_open_entry.any(axis=1))
        entry_indices = is_open_entry[env_indices].argmax(axis=1)
        state["room_column"][env_indices] = columns[env_indices, entry_indices]

        is_confirmed = (
            (visit_offsets == 0)
            | has_left[:, None]
            | (columns != milestones.room_columns[current_indices])
            | (np.abs(windows - current_indices) <= MAX_UNCONFIRMED_MOVE)
        )
        return is_similar & is_confirmed & (columns == state["room_column"][:, None])
