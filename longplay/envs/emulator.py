"""One deterministic Atari emulator."""

from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ale_py import ALEInterface, ALEState, LoggerMode, roms

from longplay.common.errors import LongplayError
from longplay.common.files import compute_file_digest
from longplay.envs import games
from longplay.envs.frames import FRAMES_PER_SECOND, FRAMES_PER_STEP, SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig
from longplay.envs.rom_ids import resolve_rom_id

NOOP, FIRE, UP, RIGHT, LEFT, DOWN = range(6)
RIGHT_FIRE = 11
LEFT_FIRE = 12
ACTION_COUNT = 18
MEAN_REPEAT_STEPS = 6
# ALE gives 512 samples a frame; playing them at its nominal 31,400 Hz would drift by 2%.
AUDIO_SAMPLE_RATE = 512 * FRAMES_PER_SECOND


class InvalidStateError(Exception):
    """ale-py cannot deserialize the bytes given as an emulator state."""


def get_rom_path(game: str) -> Path:
    return Path(str(roms.get_rom_path(resolve_rom_id(game))))


def compute_rom_sha256(game: str) -> str:
    return compute_file_digest(get_rom_path(game))


class Emulator:
    """A game after `loadROM` and one `reset_game`, with frame skip 1 and no sticky actions."""

    def __init__(
        self, game: str, audio: bool = False, config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG
    ) -> None:
        game = resolve_rom_id(game)
        path = str(get_rom_path(game))
        if ALEInterface.isSupportedROM(path) is None:
            raise LongplayError(f"ale-py ships {game} but cannot play it; choose another game")
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self.game = game
        self.spec = games.get_game_spec(game)
        self.ale = ALEInterface()
        self.ale.setInt("random_seed", 0)
        self.ale.setFloat("repeat_action_probability", 0.0)
        self.ale.setBool("sound_obs", audio)
        self._crops_screen = config.screen_mode == "last_frame"
        self._pools_frames = not self._crops_screen and self.spec.may_flicker
        self._previous_frame: np.ndarray | None = None
        self._is_screen_current = False  # A restore or a reset does not redraw the screen.
        self._load_rom()
        self.initial_state = self.clone_state()
        if config.action_set == "full":
            self.action_set = tuple(range(ACTION_COUNT))
        elif self.spec.reduced_actions is not None:
            self.action_set = self.spec.reduced_actions
        else:
            self.action_set = tuple(action.value for action in self.ale.getMinimalActionSet())

    def repeat_action(self, action: int, frame_count: int = FRAMES_PER_STEP) -> int:
        """Execute `action` for `frame_count` frames, and return the sum of the rewards."""
        return self.run_frames([action] * frame_count)

    def run_frames(self, actions: Sequence[int]) -> int:
        """Emulate one frame for each of `actions`, and return the sum of the rewards."""
        act = self.ale.act
        total_reward = 0
        for count, action in enumerate(actions, start=1):
            if self._pools_frames and count == len(actions):
                is_drawn = self._is_screen_current or count > 1
                self._previous_frame = self.ale.getScreenRGB() if is_drawn else None
                self._is_screen_current = True
            reward = act(action)
            total_reward += reward if reward >= 0 else self.spec.unwrap_reward(reward)
        return total_reward

    def get_rgb_screen(self) -> np.ndarray:
        """Return the RGB screen, [210, 160, 3], in the screen mode. A restore draws nothing."""
        screen = self.ale.getScreenRGB()
        if self._previous_frame is not None:
            np.maximum(screen, self._previous_frame, out=screen)
        return self.fit_height(screen)

    def get_gray_screen(self) -> np.ndarray:
        """Return the gray screen at the game's own height, max-pooled like the RGB screen."""
        screen = self.ale.getScreenGrayscale()
        if self._previous_frame is not None:
            np.maximum(screen, cv2.cvtColor(self._previous_frame, cv2.COLOR_RGB2GRAY), out=screen)
        return screen

    def get_palette_screen(self) -> np.ndarray:
        """Return the last frame's palette indices, [210, 160], aligned with the RGB screen."""
        return self.fit_height(self.ale.getScreen(), cv2.INTER_NEAREST_EXACT)

    def fit_height(self, screen: np.ndarray, interpolation: int = cv2.INTER_AREA) -> np.ndarray:
        """Return `screen` with 210 rows. Some games draw up to 250."""
        if self._crops_screen or len(screen) == SCREEN_HEIGHT:
            return screen[:SCREEN_HEIGHT]
        return cv2.resize(screen, (SCREEN_WIDTH, SCREEN_HEIGHT), interpolation=interpolation)

    def clone_state(self) -> bytes:
        """Return the serialized state, which only the same version of ale-py can restore."""
        return self.ale.cloneState().serialize()

    def restore_state(self, state: bytes) -> None:
        self._is_screen_current = False
        try:
            self.ale.restoreState(ALEState(state))
        except (SystemError, RuntimeError) as error:
            raise InvalidStateError from error

    def state_dict(self) -> dict[str, Any]:
        return {"ale_state": self.clone_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore `state`. A game that does not support that continues from its own start."""
        if self.spec.supports_state_restore:
            self.restore_state(state["ale_state"])

    def reset(self) -> None:
        if self.spec.supports_state_restore:
            self.restore_state(self.initial_state)
        else:
            self._load_rom()

    def _load_rom(self) -> None:
        self.ale.loadROM(str(get_rom_path(self.game)))
        self.ale.reset_game()
        self._is_screen_current = False

    def get_lives(self) -> int:
        return self.ale.lives()

    def is_game_over(self) -> bool:
        return self.ale.game_over()

    def has_lost_life(self, previous_lives: int) -> bool:
        """Return whether a life was lost or the game has ended."""
        return self.ale.lives() < previous_lives or self.ale.game_over()

    def read_room(self) -> int:
        return self.read_ram_position()[0]

    def read_ram_position(self) -> bytes:
        """Return the room, the player's x and y, and the level, for metrics. Unknown ones are 0."""
        ram_map = self.spec.ram_map
        if ram_map is None:
            return bytes(4)
        ram = self.ale.getRAM().tobytes()
        level = 0 if ram_map.level is None else ram[ram_map.level]
        return bytes((ram[ram_map.room], ram[ram_map.x], ram[ram_map.y], level))


@cache
def get_shared_emulator(game: str, config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG) -> Emulator:
    """Return the process-wide emulator, for tasks that begin by restoring a state."""
    return Emulator(game, config=config)


def sample_repeated_actions(
    action_set: tuple[int, ...], step_count: int, rng: np.random.Generator
) -> list[int]:
    """Return one random action per step, resampled every MEAN_REPEAT_STEPS steps on average."""
    sample_indices = np.cumsum(rng.random(step_count) < 1 / MEAN_REPEAT_STEPS)
    return rng.choice(action_set, step_count + 1)[sample_indices].tolist()
