"""Routes through empty rooms, for tests that draw their own frames."""

import numpy as np

from longplay.envs.frames import SCREEN_WIDTH
from longplay.imitation.route.geometry import PLAYFIELD_HEIGHT
from longplay.imitation.route.trajectory_route import TrajectoryRoute

PLAYER_COLOR = 70


def make_route(positions_by_visit, **overrides):
    visit_count = len(positions_by_visit)
    positions = np.concatenate(positions_by_visit)
    backgrounds = np.zeros((visit_count, PLAYFIELD_HEIGHT, SCREEN_WIDTH), np.uint8)
    fields = {
        "player_color": np.array([PLAYER_COLOR]),
        "backgrounds": backgrounds,
        "static_masks": backgrounds == 0,
        "exit_directions": np.zeros(visit_count, int),
        "prototype_visits": np.arange(visit_count),
        "is_timed": np.zeros(visit_count, bool),
        "visit_indices": np.repeat(np.arange(visit_count), list(map(len, positions_by_visit))),
        "positions": positions,
        "actions": np.zeros(len(positions), int),
        "frame_indices": 4 * np.arange(len(positions)),
        "is_near_penalty": np.zeros(len(positions), bool),
        "pickup_waypoints": np.zeros(0, int),
        "pickup_scores": np.zeros(0, int),
        "score_glyphs": np.zeros(0),
        "score_origin": np.zeros(0, int),
    }
    return TrajectoryRoute(**fields | {name: np.array(value) for name, value in overrides.items()})
