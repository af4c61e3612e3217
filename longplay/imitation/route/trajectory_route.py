"""The route of a trajectory, which a route agent follows, and its file format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from longplay.common.arrays import is_in_range, load_arrays, matches_schema, save_arrays
from longplay.common.errors import CorruptFileError
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.imitation.route.geometry import EXIT_DOWN, EXIT_UP, PLAYFIELD_HEIGHT
from longplay.video.score_ocr import BLANK_SYMBOL, DIGIT_PITCH_PX, NUM_DIGITS

LARGE_SCORE_LOSS = -100  # A penalty this large may also have cost the player's inventory.


@dataclass(frozen=True)
class TrajectoryRoute:
    """V room visits, K waypoints and P pickups. Images and y cover only the playfield."""

    player_color: np.ndarray
    """[1]: the palette index that only the player has."""
    backgrounds: np.ndarray
    """[V, PLAYFIELD_HEIGHT, SCREEN_WIDTH]: each room, without objects that move or blink."""
    static_masks: np.ndarray
    """[V, PLAYFIELD_HEIGHT, SCREEN_WIDTH]: the pixels that never changed."""
    exit_directions: np.ndarray
    """[V]: one of the EXIT_ constants."""
    prototype_visits: np.ndarray
    """[V]: the visit whose waypoints this one repeats, in a matching room; or itself."""
    is_timed: np.ndarray
    """[V]: whether a timer ends the visit, as in a bonus room. It then has one waypoint."""
    visit_indices: np.ndarray
    """[K]: the room visit of each waypoint."""
    positions: np.ndarray
    """[K, 2]: x and y."""
    actions: np.ndarray
    """[K]: the index of the trajectory's next action, or -1 if the policy lacks that action."""
    frame_indices: np.ndarray
    """[K]: the frame at which the trajectory left each waypoint."""
    is_near_penalty: np.ndarray
    """[K]: whether the trajectory itself loses a life or many points near the waypoint."""
    pickup_waypoints: np.ndarray
    """[P]: the first waypoint after each score increase."""
    pickup_scores: np.ndarray
    """[P]: that increase."""
    score_glyphs: np.ndarray
    """The score's font; empty if it is unknown."""
    score_origin: np.ndarray
    """[2]: the left and top of the score on the screen; empty if the font is unknown."""

    def __len__(self) -> int:
        return len(self.visit_indices)

    def compute_visit_offsets(self) -> np.ndarray:
        """Return each visit's first waypoint, followed by the waypoint count."""
        return np.searchsorted(self.visit_indices, np.arange(len(self.exit_directions) + 1))

    def find_last_lap(self) -> range:
        """Return the visits from one timed visit's successor to the last one's, if both are equal.

        Such a lap is a level that the game repeats. The range is empty if there is none.
        """
        starts = np.flatnonzero(self.is_timed[:-1])[-2:] + 1
        if len(starts) < 2:
            return range(0)
        differs = np.not_equal(*self.backgrounds[starts]) & self.static_masks[starts].all(axis=0)
        return range(0) if differs.any() else range(*starts)

    def compute_waypoint_ids(self) -> np.ndarray:
        """Return [K] consecutive ids, which are equal for a waypoint and its repetitions."""
        offsets = self.compute_visit_offsets()
        shifts = offsets[self.prototype_visits] - offsets[:-1]
        return np.unique(np.arange(len(self)) + shifts[self.visit_indices], return_inverse=True)[1]


# The stored key, dtype and shape of each field.
_FORMAT: dict[str, tuple[str, type[np.generic], tuple[int | str, ...]]] = {
    "player_color": ("colour", np.integer, (1,)),
    "backgrounds": ("backgrounds", np.uint8, ("V", PLAYFIELD_HEIGHT, SCREEN_WIDTH)),
    "static_masks": ("steady", np.bool_, ("V", PLAYFIELD_HEIGHT, SCREEN_WIDTH)),
    "exit_directions": ("ways", np.int64, ("V",)),
    "prototype_visits": ("prototypes", np.int64, ("V",)),
    "is_timed": ("timed", np.bool_, ("V",)),
    "visit_indices": ("legs", np.int64, ("K",)),
    "positions": ("places", np.int64, ("K", 2)),
    "actions": ("actions", np.int64, ("K",)),
    "frame_indices": ("frames", np.int64, ("K",)),
    "is_near_penalty": ("costly", np.bool_, ("K",)),
    "pickup_waypoints": ("pickups", np.int64, ("P",)),
    "pickup_scores": ("points", np.int64, ("P",)),
    "score_glyphs": ("glyphs", np.floating, ("symbols", "height", DIGIT_PITCH_PX)),
    "score_origin": ("board", np.int64, ("origin",)),
}
_STORED_KEYS = {field: key for field, (key, _, _) in _FORMAT.items()}
_SCHEMA = {key: (dtype, shape) for key, dtype, shape in _FORMAT.values()}


def save_route(route: TrajectoryRoute, path: Path) -> None:
    save_arrays(path, {key: getattr(route, field) for field, key in _STORED_KEYS.items()})


def load_route(path: Path, num_actions: int = 18) -> TrajectoryRoute:
    """Load and validate the route of a policy that has `num_actions` actions."""
    _, arrays = load_arrays(path, "route")
    # In a route without these two arrays, no visit is repeated or timed.
    visit_count = np.size(arrays.get("ways", ()))
    arrays = {"prototypes": np.arange(visit_count), "timed": np.zeros(visit_count, bool)} | arrays
    if matches_schema(arrays, _SCHEMA):
        route = TrajectoryRoute(**{field: arrays[key] for field, key in _STORED_KEYS.items()})
        if _has_valid_indices(route, num_actions):
            return route
    raise CorruptFileError(path, "route")


def _has_valid_indices(route: TrajectoryRoute, num_actions: int) -> bool:
    """Return whether every index into the route or the screen is in bounds."""
    return (
        len(route) > 0
        and np.array_equal(np.unique(route.visit_indices), np.arange(len(route.exit_directions)))
        and is_in_range(np.diff(route.visit_indices), 0, 2)
        and is_in_range(route.player_color, 0, 256)
        and is_in_range(route.exit_directions, EXIT_UP, EXIT_DOWN + 1)
        and _has_valid_prototypes(route)
        and is_in_range(route.positions, 0, (SCREEN_WIDTH, PLAYFIELD_HEIGHT))
        and is_in_range(route.actions, -1, num_actions)
        and is_in_range(route.pickup_waypoints, 0, len(route))
        and (not len(route.pickup_waypoints) or _has_valid_font(route))
    )


def _has_valid_prototypes(route: TrajectoryRoute) -> bool:
    lengths = np.diff(route.compute_visit_offsets())
    prototypes = route.prototype_visits
    return is_in_range(prototypes, 0, len(lengths)) and np.array_equal(lengths[prototypes], lengths)


def _has_valid_font(route: TrajectoryRoute) -> bool:
    glyphs = route.score_glyphs
    if len(glyphs) != BLANK_SYMBOL + 1 or not glyphs.size or len(route.score_origin) != 2:
        return False
    max_left = SCREEN_WIDTH - NUM_DIGITS * DIGIT_PITCH_PX
    max_top = SCREEN_HEIGHT - glyphs.shape[1]
    return is_in_range(route.score_origin, 0, (max_left + 1, max_top + 1))
