"""Screen geometry that all routes share: the playfield, room exits, room descriptors and loops."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from enum import Enum

import numpy as np

from longplay.envs.frames import HALF_HEIGHT, HALF_WIDTH, SCREEN_WIDTH
from longplay.video.edges import compute_vertical_edges

Position = tuple[float, float]
"""The player's x and y, in screen pixels."""

# The score is above the playfield, and a logo may be below it.
PLAYFIELD_TOP = 48
PLAYFIELD_BOTTOM = 192
PLAYFIELD_HEIGHT = PLAYFIELD_BOTTOM - PLAYFIELD_TOP

WALK_SPEED_PX = 4.0  # Typical horizontal movement per step, at the console's own speed.
MAX_HIDDEN_STEPS = 2  # The player may be hidden this long between rooms. A respawn takes longer.

# No player moves this far in a step or two without leaving the screen.
MIN_WRAP_DX_PX = 85
MIN_WRAP_DY_PX = 45
WRAP_MARGIN_PX = 34  # How far from the screen's edges a horizontal wrap may begin and end.
MAX_WRAP_DRIFT_PX = 16  # Horizontal movement during a vertical wrap.
EXIT_ZONE_WIDTH_PX = 32  # The margin for exact positions in consecutive steps.

DESCRIPTOR_BIAS = 1.0  # A constant feature, so that a dark room matches wherever the player is.
MIN_ROOM_SIMILARITY = 0.5
ROOM_SIMILARITY_MARGIN = 0.04  # The lead that identifies a room without a matching exit.


class ExitDirection(Enum):
    """The direction in which the player left a room, as (dx, dy) with y pointing down."""

    OTHER = 0, 0
    """Through a passage in mid-screen, or while the player was hidden."""
    LEFT = -1, 0
    RIGHT = 1, 0
    UP = 0, -1
    DOWN = 0, 1

    def __init__(self, dx: int, dy: int) -> None:
        self.dx = dx
        self.dy = dy

    @property
    def opposite(self) -> "ExitDirection":
        return next(other for other in ExitDirection if other.value == (-self.dx, -self.dy))


# Arrays hold only dx, so EXIT_OTHER also covers ladders, doors and falls.
EXIT_LEFT = ExitDirection.LEFT.dx
EXIT_OTHER = ExitDirection.OTHER.dx
EXIT_RIGHT = ExitDirection.RIGHT.dx
# These two replace EXIT_OTHER between rooms that look the same, such as two dark ones.
EXIT_UP = -2
EXIT_DOWN = 2
MIN_EXACT_WRAP_DY_PX = 80
MAX_EXIT_DY_PX = 20  # During a horizontal exit.


def detect_exit(previous: Position, current: Position, travel_px: float) -> ExitDirection | None:
    """Return the exit between two noisy positions of a player who walks `travel_px` meanwhile."""
    dx = current[0] - previous[0]
    dy = current[1] - previous[1]
    if abs(dx) > MIN_WRAP_DX_PX:
        left_x, right_x = sorted((previous[0], current[0]))
        if max(left_x, SCREEN_WIDTH - right_x) < WRAP_MARGIN_PX + travel_px:
            return ExitDirection.LEFT if dx > 0 else ExitDirection.RIGHT
    elif abs(dy) > MIN_WRAP_DY_PX and abs(dx) < MAX_WRAP_DRIFT_PX + travel_px:
        return ExitDirection.UP if dy > 0 else ExitDirection.DOWN
    return None


def detect_horizontal_exits(previous: np.ndarray, current: np.ndarray) -> np.ndarray:
    """Return EXIT_RIGHT or EXIT_LEFT where exact [N, 2] positions wrapped, and else EXIT_OTHER."""
    previous_x = previous[:, 0]
    x = current[:, 0]
    right_zone_x = SCREEN_WIDTH - EXIT_ZONE_WIDTH_PX
    exits_right = (previous_x >= right_zone_x) & (x < EXIT_ZONE_WIDTH_PX)
    exits_left = (previous_x < EXIT_ZONE_WIDTH_PX) & (x >= right_zone_x)
    has_same_height = np.abs(previous[:, 1] - current[:, 1]) <= MAX_EXIT_DY_PX
    return np.subtract(exits_right, exits_left, dtype=int) * has_same_height


def detect_vertical_exits(previous_y: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return EXIT_DOWN or EXIT_UP where y wrapped around that edge, and else EXIT_OTHER."""
    return EXIT_DOWN * np.sign(previous_y - y) * (np.abs(previous_y - y) > MIN_EXACT_WRAP_DY_PX)


def get_exit_dx(exits: np.ndarray) -> np.ndarray:
    """Return `exits` with EXIT_OTHER for the vertical ones."""
    return exits * (exits % 2)


def get_box(
    position: Sequence[int], rows: tuple[int, int], columns: tuple[int, int]
) -> tuple[slice, slice]:
    """Return the index of an image's `rows` and `columns` relative to `position`."""
    x, y = position
    return slice(max(y + rows[0], 0), y + rows[1]), slice(max(x + columns[0], 0), x + columns[1])


def get_sprite_box(position: Sequence[int]) -> tuple[slice, slice]:
    """Return the index of the pixels that a player at `position` may cover."""
    return get_box(position, rows=(-4, 24), columns=(-7, 9))


def find_structures(background: np.ndarray) -> np.ndarray:
    """Return a mask of the pixels that differ from their row's mode: ladders, ledges and holes.

    It is the same in any colors, which often change with the level.
    """
    keys = background + 256 * np.arange(len(background))[:, None]
    counts = np.bincount(keys.ravel(), minlength=256 * len(background))
    return background != counts.reshape(-1, 256).argmax(axis=1)[:, None]


def compute_room_descriptors(frames: np.ndarray) -> np.ndarray:
    """Return a unit vector per half-size frame; one room's are similar in any palette."""
    biases = np.full((len(frames), 1), DESCRIPTOR_BIAS, np.float32)
    descriptors = np.hstack([compute_vertical_edges(frames), biases])
    return descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True)


ROOM_DESCRIPTOR_SIZE = compute_room_descriptors(np.zeros((1, HALF_HEIGHT, HALF_WIDTH, 3))).size


def split_into_loops(
    keys: Sequence[Hashable],
    positions: np.ndarray,
    is_negligible: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Split a path greedily into loops, and return the first and last index of each, as [L, 2].

    A loop ends at the last index with the same key and position as its first, which may be that
    same index. `is_negligible` maps [N, 2] offsets to a mask of those that count as no movement.
    """
    index_lists = defaultdict(list)
    for index, key in enumerate(keys):
        index_lists[key].append(index)
    indices_by_key = {key: np.array(indices) for key, indices in index_lists.items()}
    loops = []
    first = 0
    while first < len(keys):
        candidates = indices_by_key[keys[first]]
        last = candidates[is_negligible(positions[candidates] - positions[first])].max()
        loops.append((first, last))
        first = last + 1
    return np.array(loops)
