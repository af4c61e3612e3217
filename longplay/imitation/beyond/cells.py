"""The cell representations of the search beyond the video."""

from dataclasses import dataclass

from longplay.envs.emulator import Emulator
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation
from longplay.exploration.go_explore.cells.domain import FIRST_ROOM, TREASURE_ROOM, MontezumaCells
from longplay.exploration.go_explore.cells.registry import parse_cell_representation

DOMAIN_SCENE_SIZE = len(MontezumaCells.initial_cell[0])
ABSORBING_CELL = (bytes((0, 255, 0, 0)), bytes(2))  # No cell follows it.
MAX_TREASURE_ROOM_INTERVALS = 92  # The room lasts 86 cell intervals.
CORRIDOR_ROOMS = 16, 17, 18
CORRIDOR_DOOR_ROOM = 17
CORRIDOR_DOOR_COUNT = 2
CORRIDOR_PRIORITY = 4
TREASURE_ROOM_PRIORITY = 3  # Above the next level's start, so that its score is maximized first.


@dataclass(frozen=True)
class RobustMontezumaCells(MontezumaCells):
    """Domain cells whose scene ends with the sorted rooms in which the level's keys were taken.

    Otherwise a trajectory could replace one that has yet to take an easier key.

    The first room's key returns every 16,384 frames, if the player is elsewhere and has no key just
    then. Nothing on the screen shows that time, so a policy could not rely on it, and taking it
    again ends a trajectory. So does staying in the treasure room, which a bug in the game allows
    without end (Ecoffet et al. 2019).
    """

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell | None:
        previous_scene, previous_position = previous_cell
        key_rooms = previous_scene[DOMAIN_SCENE_SIZE:]
        domain_cell = previous_scene[:DOMAIN_SCENE_SIZE], previous_position
        if previous_cell == ABSORBING_CELL or not (cell := super().compute_cell(env, domain_cell)):
            return None
        scene, position = cell
        _, room, _, keys_taken = scene
        if room == TREASURE_ROOM and position[0] > MAX_TREASURE_ROOM_INTERVALS:
            return None
        if keys_taken > len(key_rooms):
            if room == FIRST_ROOM and room in key_rooms:
                return ABSORBING_CELL
            key_rooms = bytes(sorted([*key_rooms, room]))
        return scene + key_rooms[:keys_taken], position

    def get_priority(self, scene: bytes) -> int:
        """Also favor the corridor to the treasure room, for a player with keys for its doors."""
        level, room, keys_held, *_ = scene
        if room == TREASURE_ROOM:
            next_scene = bytes((min(level + 1, 255), FIRST_ROOM, 0, 0))
            return super().get_priority(next_scene) + TREASURE_ROOM_PRIORITY
        priority = super().get_priority(scene[:DOMAIN_SCENE_SIZE])
        if room in CORRIDOR_ROOMS and (
            keys_held >= CORRIDOR_DOOR_COUNT or room <= CORRIDOR_DOOR_ROOM
        ):
            return priority + CORRIDOR_PRIORITY
        return priority + (keys_held >= CORRIDOR_DOOR_COUNT)


def make_domain_cells(game: str) -> CellRepresentation:
    cells = parse_cell_representation("domain", game)
    return RobustMontezumaCells() if isinstance(cells, MontezumaCells) else cells
