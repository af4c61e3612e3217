"""Tracks the player's position in palette frames, and distinguishes room exits from respawns."""

from typing import NamedTuple

import numpy as np

from longplay.envs.frames import SCREEN_WIDTH
from longplay.imitation.route import geometry
from longplay.imitation.route.geometry import get_exit_dx
from longplay.rl.interfaces import EpisodeState

PLAYER_FIELDS: list[tuple] = [
    ("position", int, 2),
    ("is_stationary", bool),  # Within a pixel, since a death animation may move the sprite.
    ("hidden_steps", int),
    ("entry_direction", int),  # The exit by which the player entered the room.
]

MAX_DISTANCE_FROM_REST_PX = 16  # From which a stationary player can reach an edge in one step.
SPRITE_WIDTH_PX = 6
MAX_EDGE_DISTANCE_PX = 7  # Of a player who has just entered a room.


class PlayerEvents(NamedTuple):
    is_visible: np.ndarray
    has_respawned: np.ndarray
    exits: np.ndarray


def update_player(
    state: EpisodeState, playfields: np.ndarray, color: int, may_wrap_vertically: np.ndarray
) -> PlayerEvents:
    """Update the PLAYER_FIELDS of `state` in place, from flattened `playfields`."""
    pixels = (playfields == color).argmax(axis=1)
    is_visible = playfields[np.arange(len(playfields)), pixels] == color
    positions = np.column_stack(np.divmod(pixels, SCREEN_WIDTH)[::-1])
    previous = state["position"]
    exits = geometry.detect_horizontal_exits(previous, positions)
    # A dead player is either hidden, or stationary too far from the edge to have crossed it.
    is_far = np.minimum(previous[:, 0], SCREEN_WIDTH - previous[:, 0]) > MAX_DISTANCE_FROM_REST_PX
    was_hidden = state["hidden_steps"] > geometry.MAX_HIDDEN_STEPS
    has_respawned = is_visible & (was_hidden | ((exits != 0) & state["is_stationary"] & is_far))
    if may_wrap_vertically.any():
        vertical_exits = geometry.detect_vertical_exits(previous[:, 1], positions[:, 1])
        exits = np.where(exits, exits, vertical_exits * may_wrap_vertically)
    exits = exits * (is_visible & ~has_respawned)
    if has_respawned.any():
        # A player who respawns at the room's entrance may leave by it before being seen.
        entry_dxs = get_exit_dx(state["entry_direction"])
        far_edge_xs = np.where(entry_dxs < 0, 0, SCREEN_WIDTH - SPRITE_WIDTH_PX)
        has_left = has_respawned & (np.abs(positions[:, 0] - far_edge_xs) <= MAX_EDGE_DISTANCE_PX)
        exits -= entry_dxs * has_left
    state["entry_direction"] = np.where(exits, exits, state["entry_direction"])
    state["is_stationary"] = (np.abs(previous - positions) <= 1).all(axis=1)
    state["position"][is_visible] = positions[is_visible]
    state["hidden_steps"] = (state["hidden_steps"] + 1) * ~is_visible
    return PlayerEvents(is_visible, has_respawned, exits)
