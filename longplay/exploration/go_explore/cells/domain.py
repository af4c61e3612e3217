"""Cells with domain knowledge of one game. They are computed from the screen, not from RAM."""

from dataclasses import dataclass

from longplay.envs.emulator import Emulator
from longplay.envs.frames import SCREEN_WIDTH
from longplay.envs.games import PYRAMID_ROOM_GRID
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation

CELL_WIDTH_PX = 8
CELL_HEIGHT_PX = 16
FACE_COLOR = 74  # In both games, only the player's face has this palette index.
PLAYFIELD_TOP_ROW = 50  # The rows above show the score.
# A larger displacement, in cells, means that the player has crossed an edge of the screen. A
# respawn moves the player less far, or along both axes.
MAX_X_DISPLACEMENT = 112 // CELL_WIDTH_PX
MAX_Y_DISPLACEMENT = 64 // CELL_HEIGHT_PX

FIRST_ROOM = 1
TREASURE_ROOM = 15
ROOM_BY_GRID_POSITION = {position: room for room, position in enumerate(PYRAMID_ROOM_GRID)}
INVENTORY_SLOT_OFFSETS_PX = range(0, 48, 8)
# In the first inventory slot, only a key is lit at the left and right pixels and dark at the hole.
KEY_LEFT_PIXEL = 31 * SCREEN_WIDTH + 56
KEY_HOLE_PIXEL = 31 * SCREEN_WIDTH + 59
KEY_RIGHT_PIXEL = 31 * SCREEN_WIDTH + 62
TREASURE_ROOM_PIXEL = 120 * SCREEN_WIDTH + 45  # Lit in the treasure room, dark in the first room.
# For this many cell intervals after entering a room, the screen may still show the previous one.
ROOM_ENTRY_INTERVALS = 2

JUNGLE_ROOM_COUNT = 255  # The rooms form a ring.
TUNNEL_TOP_ROW = 144
TUNNEL_ROOM_STRIDE = 3  # Leaving the screen through the tunnel skips two rooms.


class PlayerPositionCells(CellRepresentation):
    """Cells whose position is the player's x and y, in units of cells."""

    def get_neighbors(self, cell: Cell) -> list[Cell]:
        scene, (x, y) = cell
        return [(scene, bytes(((x + dx) % 256, y))) for dx in (-1, 1)]


@dataclass(frozen=True)
class MontezumaCells(PlayerPositionCells):
    """The scene is the level, the room, the number of keys held and the number of keys taken.

    The two counts separate a trajectory that saved a key from one that spent it.
    """

    initial_cell = (
        bytes((0, FIRST_ROOM, 0, 0)),
        bytes((78 // CELL_WIDTH_PX, 78 // CELL_HEIGHT_PX)),
    )

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell | None:
        screen = env.ale.getScreen().tobytes()
        if not (face := _find_face(screen)):
            return None
        (level, room, previous_keys_held, keys_taken), (previous_x, previous_y) = previous_cell
        x, y = face[0] // CELL_WIDTH_PX, face[1] // CELL_HEIGHT_PX
        keys_held = count_keys_held(screen)
        keys_taken += max(keys_held - previous_keys_held, 0)
        if room != TREASURE_ROOM:
            row, column = PYRAMID_ROOM_GRID[room]
            if abs(x - previous_x) <= 1:
                row += _detect_edge_crossing(previous_y, y, MAX_Y_DISPLACEMENT)
            if abs(y - previous_y) <= 2:
                column += _detect_edge_crossing(previous_x, x, MAX_X_DISPLACEMENT)
            if (row, column) not in ROOM_BY_GRID_POSITION:
                return None
            room = ROOM_BY_GRID_POSITION[row, column]
            if room == TREASURE_ROOM:
                x = y = 0
        elif not screen[TREASURE_ROOM_PIXEL] and previous_x > ROOM_ENTRY_INTERVALS:
            level = min(level + 1, 255)
            room = FIRST_ROOM
            keys_taken = 0
        else:
            # A timer ends the treasure room, so x counts the elapsed cell intervals there.
            x, y = min(previous_x + 1, 255), 0
        return bytes((level, room, keys_held, keys_taken)), bytes((x, y))

    def get_priority(self, scene: bytes) -> int:
        level, _, keys_held, keys_taken = scene
        return 12 * level + keys_held + keys_taken

    def get_level(self, scene: bytes) -> int:
        return scene[0]


@dataclass(frozen=True)
class PitfallCells(PlayerPositionCells):
    """The scene is the room's offset from the first room, and whether the player is in a tunnel."""

    initial_cell = (bytes((0, 0)), bytes((20 // CELL_WIDTH_PX, 105 // CELL_HEIGHT_PX)))

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell | None:
        if not (face := _find_face(env.ale.getScreen().tobytes())):
            return None
        (room, _), (previous_x, _) = previous_cell
        x, y = face[0] // CELL_WIDTH_PX, face[1] // CELL_HEIGHT_PX
        is_in_tunnel = face[1] >= TUNNEL_TOP_ROW
        room_stride = TUNNEL_ROOM_STRIDE if is_in_tunnel else 1
        room += _detect_edge_crossing(previous_x, x, MAX_X_DISPLACEMENT) * room_stride
        return bytes((room % JUNGLE_ROOM_COUNT, is_in_tunnel)), bytes((x, y))


def count_keys_held(screen: bytes) -> int:
    """Count the keys in the inventory on a `screen` of palette indices."""
    return sum(
        screen[KEY_LEFT_PIXEL + offset]
        and screen[KEY_RIGHT_PIXEL + offset]
        and not screen[KEY_HOLE_PIXEL + offset]
        for offset in INVENTORY_SLOT_OFFSETS_PX
    )


def find_color(screen: bytes, color: int, top_row: int, bottom_row: int) -> tuple[int, int] | None:
    """Return the x and y of the first pixel with the palette index `color` in the given rows."""
    pixel_index = screen.find(color, top_row * SCREEN_WIDTH, bottom_row * SCREEN_WIDTH)
    return None if pixel_index < 0 else (pixel_index % SCREEN_WIDTH, pixel_index // SCREEN_WIDTH)


def _find_face(screen: bytes) -> tuple[int, int] | None:
    return find_color(screen, FACE_COLOR, PLAYFIELD_TOP_ROW, len(screen) // SCREEN_WIDTH)


def _detect_edge_crossing(previous: int, current: int, max_displacement: int) -> int:
    """Return 1 if a coordinate wrapped around the upper edge, -1 for the lower edge, else 0."""
    return (previous - current > max_displacement) - (current - previous > max_displacement)
