"""Game names, per-game data and emulator options. Importable without ale-py or OpenCV."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal, NamedTuple

DEFAULT_GAME = "montezuma_revenge"

ActionSet = Literal["reduced", "full"]
"""full: all 18 actions. reduced: `GameSpec.reduced_actions`, or else ALE's minimal set."""
ScreenMode = Literal["max_pooled", "last_frame"]
"""max_pooled: the whole screen, as the maximum of the last two frames if sprites may flicker.
last_frame: the top 210 rows of the last frame. An agent whose record has no mode observes this."""


class EmulatorConfig(NamedTuple):
    action_set: ActionSet = "reduced"
    screen_mode: ScreenMode = "max_pooled"


DEFAULT_EMULATOR_CONFIG = EmulatorConfig()

_ID_LIST_WITHOUT_PENALTIES = """
alien amidar assault asterix asteroids atlantis bank_heist battle_zone beam_rider berzerk bowling
breakout centipede chopper_command crazy_climber defender demon_attack freeway frostbite gopher
gravitar hero jamesbond kangaroo krull kung_fu_master montezuma_revenge ms_pacman name_this_game
phoenix qbert riverraid road_runner robotank seaquest solaris space_invaders star_gunner time_pilot
tutankham up_n_down venture video_pinball wizard_of_wor yars_revenge zaxxon
"""
_IDS_WITHOUT_PENALTIES = frozenset(_ID_LIST_WITHOUT_PENALTIES.split())
_IDS_WITHOUT_STATE_RESTORE = ("pitfall2", "qbert", "tetris")
# The ROM ids that differ from their letters and digits alone.
_MULTI_WORD_IDS = """
air_raid bank_heist basic_math battle_zone beam_rider chopper_command crazy_climber demon_attack
donkey_kong double_dunk elevator_action fishing_derby flag_capture haunted_house human_cannonball
ice_hockey journey_escape keystone_kapers king_kong kung_fu_master laser_gates lost_luggage
mario_bros maze_craze miniature_golf montezuma_revenge mr_do ms_pacman name_this_game private_eye
road_runner sir_lancelot space_invaders space_war star_gunner tic_tac_toe_3d time_pilot up_n_down
video_checkers video_chess video_cube video_pinball wizard_of_wor word_zapper yars_revenge
"""
_IDS_BY_KEY = {rom_id.replace("_", ""): rom_id for rom_id in _MULTI_WORD_IDS.split()}
_IDS_BY_KEY["montezumasrevenge"] = "montezuma_revenge"
_GYMNASIUM_AFFIXES = re.compile(r"^(ale_py:)?(ale/)?|(-ram)?(noframeskip|deterministic)?-v\d+$")


class RamMap(NamedTuple):
    """RAM addresses, for metrics. No agent learns from RAM, and only `ram` cells search by it."""

    room: int
    x: int
    y: int
    score: tuple[int, int, int]
    """Two decimal digits each. They are only written, to make the game draw its font."""
    screen_y_offset: int
    screen_y_sign: int = 1
    """The player's screen row is `screen_y_offset + screen_y_sign * y`."""
    level: int | None = None
    inventory: int | None = None
    key_mask: int = 0
    """The bits of the inventory byte that stand for keys."""


class CountdownTimer(NamedTuple):
    """A timer that the game draws in the score's font."""

    offset: tuple[int, int]
    """The rows and columns from the score's last digit to the timer's."""
    initial_seconds: int


@dataclass(frozen=True)
class GameSpec:
    """Every value that depends on the game. The defaults suit any ALE game."""

    rom_id: str
    title: str
    is_benchmark: bool = False
    """Whether it is one of the three games of Aytar et al. 2018."""
    may_flicker: bool = True
    """Whether it may draw some sprites only on alternate frames."""
    reduced_actions: tuple[int, ...] | None = None
    ram_map: RamMap | None = None
    room_grid: tuple[tuple[int, int], ...] | None = None
    """The row and column of each room, if the rooms form a grid."""
    room_order: tuple[int, ...] | None = None
    """The rooms from left to right, if they form a line."""
    domain_cells: Literal["pyramid", "jungle"] | None = None
    """The Go-Explore cell representation that reads this game's screen."""
    ram_cells: str | None = None
    """The preset addresses of Go-Explore's `ram` cells."""
    room_change_threshold: float = 0.35
    """The drop in the correlation of consecutive room layouts that indicates a new room."""
    outline_weight: float | None = None
    """The weight of the sprite outline in the context embedding, if the player can split in two.

    If the player is always one sprite, the outline only adds enemies to the embedding.
    """
    timer: CountdownTimer | None = None

    @property
    def has_ram_map(self) -> bool:
        return self.ram_map is not None

    @property
    def beyond_cells(self) -> str:
        """The default cell representation of the search beyond a video."""
        return "domain" if self.domain_cells else "pixels"

    @property
    def has_score_penalties(self) -> bool:
        """False only for games whose score is known never to decrease."""
        return self.rom_id not in _IDS_WITHOUT_PENALTIES

    @property
    def supports_state_restore(self) -> bool:
        """False if ale-py's states are incomplete, so that the game diverges after a restore."""
        return self.rom_id not in _IDS_WITHOUT_STATE_RESTORE

    def to_screen_position(self, x: int, y: int) -> tuple[int, int]:
        """Return the player's center in screen pixels, given the x and y in RAM."""
        assert self.ram_map is not None
        return x + 4, self.ram_map.screen_y_offset + self.ram_map.screen_y_sign * y

    def unwrap_reward(self, reward: int) -> int:
        """Return the true value of a negative `reward`, which may be a score counter that wrapped.

        ale-py reports the change of the displayed score: 100 points at 999,950 give -999,900.
        """
        # In a game with penalties, a loss of several thousand points may be real.
        moduli = (10**6,) if self.has_score_penalties else (10**4, 10**5, 10**6)
        for modulus in moduli:
            if -modulus < reward <= -0.9 * modulus:
                return reward + modulus
        return reward


def _compute_jungle_room_order() -> tuple[int, ...]:
    """Return Pitfall!'s rooms from left to right, with the initial room in the middle."""
    rooms = [196]
    while len(rooms) < 255:
        # The game generates the next room with a linear-feedback shift register.
        rooms.append((rooms[-1] << 1) % 256 | (rooms[-1] & 0b10111000).bit_count() % 2)
    return (*rooms[128:], *rooms[:128])


PYRAMID_ROOM_GRID = tuple((row, column) for row in range(4) for column in range(3 - row, 6 + row))
JUNGLE_ROOM_ORDER = _compute_jungle_room_order()
# No-op, fire, up, right, left, down, right+fire, left+fire: the diagonals add nothing here.
_PLATFORMER_ACTIONS = (0, 1, 2, 3, 4, 5, 11, 12)

_MONTEZUMA_REVENGE = GameSpec(
    rom_id="montezuma_revenge",
    title="Montezuma's Revenge",
    is_benchmark=True,
    may_flicker=False,
    reduced_actions=_PLATFORMER_ACTIONS,
    ram_map=RamMap(
        room=3,
        x=42,
        y=43,
        score=(19, 20, 21),
        screen_y_offset=320,
        screen_y_sign=-1,
        level=57,
        inventory=65,
        key_mask=0b11110,
    ),
    room_grid=PYRAMID_ROOM_GRID,
    domain_cells="pyramid",
    ram_cells="57,3,65,42/8,43/16",  # Level, room, inventory; x, y.
)
_PITFALL = GameSpec(
    rom_id="pitfall",
    title="Pitfall!",
    is_benchmark=True,
    may_flicker=False,
    reduced_actions=_PLATFORMER_ACTIONS,
    ram_map=RamMap(room=1, x=97, y=105, score=(85, 86, 87), screen_y_offset=80),
    room_order=JUNGLE_ROOM_ORDER,
    domain_cells="jungle",
    ram_cells="1,97/8,105/16",  # Room; x, y.
    room_change_threshold=0.12,  # Its rooms differ little.
    timer=CountdownTimer(offset=(13, 0), initial_seconds=20 * 60),
)
_PRIVATE_EYE = GameSpec(
    rom_id="private_eye",
    title="Private Eye",
    is_benchmark=True,
    may_flicker=False,
    ram_map=RamMap(room=92, x=63, y=97, score=(72, 73, 74), screen_y_offset=70),
    ram_cells="92,60,72,93,63/16,97/32",  # Room, held item, items found, tasks done; x, y.
    outline_weight=2.2,  # The heatmap marks one point, but the driver jumps out of the car.
    timer=CountdownTimer(offset=(11, -8), initial_seconds=3 * 60),
)
GAME_SPECS = {spec.rom_id: spec for spec in (_MONTEZUMA_REVENGE, _PITFALL, _PRIVATE_EYE)}
BENCHMARK_GAMES = tuple(rom_id for rom_id, spec in GAME_SPECS.items() if spec.is_benchmark)


@cache
def get_game_spec(rom_id: str) -> GameSpec:
    return GAME_SPECS.get(rom_id, GameSpec(rom_id, title=rom_id.replace("_", " ").title()))


def normalize_game_name(name: str) -> str:
    """Return the ROM id for a ROM id, a Gymnasium id or a title, without checking that it exists.

    "ALE/MsPacman-v5", "MsPacmanNoFrameskip-v4" and "Ms. Pac-Man" all give "ms_pacman".
    """
    key = re.sub(r"[^a-z0-9]", "", _GYMNASIUM_AFFIXES.sub("", name.strip().lower()))
    return _IDS_BY_KEY.get(key, key)
