"""Pixel counts of playfield masks on two grids: a fine one around the player, and a coarse one."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from longplay.envs.frames import SCREEN_WIDTH
from longplay.imitation.route.geometry import PLAYFIELD_HEIGHT

# Each pair is in rows and columns. A cell's width is the size of an unsigned integer type.
LOCAL_CELL_SHAPE = 6, 4
LOCAL_WINDOW_SHAPE = 48, 80
LOCAL_MARGINS = 15, 38  # From the window's top left corner to the player.
GLOBAL_CELL_SHAPE = 12, 8
PLAYFIELD_SHAPE = PLAYFIELD_HEIGHT, SCREEN_WIDTH
LOCAL_CELL_COUNT = int(np.prod(LOCAL_WINDOW_SHAPE) // np.prod(LOCAL_CELL_SHAPE))
GLOBAL_CELL_COUNT = int(np.prod(PLAYFIELD_SHAPE) // np.prod(GLOBAL_CELL_SHAPE))

# The square root of the scaled pixel count, so that thin objects still show.
_COVERAGE_BY_COUNT = np.sqrt(np.arange(256) / 24, dtype=np.float32)


class PlayfieldMasks:
    """Boolean `masks` of shape [count, *PLAYFIELD_SHAPE], with empty margins around each."""

    def __init__(self, count: int) -> None:
        padded = np.zeros((count, *np.add(PLAYFIELD_SHAPE, LOCAL_WINDOW_SHAPE)), bool)
        top, left = LOCAL_MARGINS
        self.masks = padded[:, top : top + PLAYFIELD_HEIGHT, left : left + SCREEN_WIDTH]
        self._windows = sliding_window_view(padded, LOCAL_WINDOW_SHAPE, axis=(1, 2))

    def compute_local_coverage(self, indices: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """Return [N, LOCAL_CELL_COUNT] for the masks at `indices`, around [N, 2] `positions`."""
        windows = self._windows[indices, positions[:, 1], positions[:, 0]]
        return _compute_coverage(windows, LOCAL_CELL_SHAPE)

    def compute_global_coverage(self, count: int) -> np.ndarray:
        """Return [count, GLOBAL_CELL_COUNT] for the first masks."""
        return _compute_coverage(self.masks[:count], GLOBAL_CELL_SHAPE)


def _compute_coverage(masks: np.ndarray, cell_shape: tuple[int, int]) -> np.ndarray:
    """Sum each row of a cell as one integer. That is five times as fast as an integral image."""
    height, width = cell_shape
    words = masks.view(f"u{width}")
    sums = words.reshape(len(masks), -1, height, words.shape[2]).sum(axis=2, dtype=words.dtype)
    # The product's highest byte is the sum of all bytes.
    counts = sums * np.ones(width, np.uint8).view(words.dtype) >> 8 * (width - 1)
    return _COVERAGE_BY_COUNT[counts.reshape(len(masks), -1)]
