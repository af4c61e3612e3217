"""Exact and cheap detection of the player on emulator screens, by a color that nothing else has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longplay.envs.emulator import LEFT, RIGHT, Emulator
from longplay.envs.frames import read_palette_indices
from longplay.exploration.go_explore.cells.domain import find_color
from longplay.imitation.route.geometry import PLAYFIELD_BOTTOM, PLAYFIELD_TOP, Position

NUM_TRIALS = 32
TRIAL_FRAMES = 24
MAX_SPRITE_WIDTH_PX = 24
MAX_SPRITE_HEIGHT_PX = 32
MIN_PRESENCE_RATE = 0.7
MIN_RESPONSE_RATE = 0.1


@dataclass(frozen=True)
class PlayerColorDetector:
    color: int
    """An index into the console's palette."""
    y_scale: float = 1.0
    """0 if the embedder ignores jumps: in Private Eye, its heatmap stays on the car."""
    offset: Position = (0.0, 0.0)

    def find_position(self, screen: bytes) -> tuple[int, int] | None:
        """Return the x and y of the first playfield pixel of `color`."""
        return find_color(screen, self.color, PLAYFIELD_TOP, PLAYFIELD_BOTTOM)

    def to_video_position(self, position: Position) -> Position:
        """Return where the embedder would locate a player whose color is at `position`."""
        return position[0] + self.offset[0], self.y_scale * position[1] + self.offset[1]


def find_controlled_color(emulator: Emulator, states: Sequence[bytes]) -> int | None:
    """Return the color of a compact sprite that responds to LEFT and RIGHT. Needs no embedder."""
    screen_pairs = [
        [_render_after_action(emulator, states[index], action) for action in (LEFT, RIGHT)]
        for index in np.linspace(0, len(states) - 1, NUM_TRIALS).astype(int).tolist()
    ]
    screens = [screen for pair in screen_pairs for screen in pair]
    rates_by_color = {}
    for color in np.unique(np.array(screens)[:, PLAYFIELD_TOP:PLAYFIELD_BOTTOM]).tolist():
        detector = PlayerColorDetector(color)
        presence_rate = np.mean([_is_compact(screen, color) for screen in screens])
        position_pairs = [
            [detector.find_position(screen.tobytes()) for screen in pair] for pair in screen_pairs
        ]
        response_rate = np.mean(
            [bool(left and right and left < right) for left, right in position_pairs]
        )
        if presence_rate >= MIN_PRESENCE_RATE and response_rate >= MIN_RESPONSE_RATE:
            rates_by_color[color] = presence_rate, response_rate
    return max(rates_by_color, key=rates_by_color.__getitem__, default=None)


def _render_after_action(emulator: Emulator, state: bytes, action: int) -> np.ndarray:
    emulator.restore_state(state)
    emulator.repeat_action(action, TRIAL_FRAMES)
    return read_palette_indices(emulator)


def _is_compact(screen: np.ndarray, color: int) -> bool:
    ys, xs = np.nonzero(screen[PLAYFIELD_TOP:PLAYFIELD_BOTTOM] == color)
    return bool(len(ys) and np.ptp(xs) < MAX_SPRITE_WIDTH_PX and np.ptp(ys) < MAX_SPRITE_HEIGHT_PX)
