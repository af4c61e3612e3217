"""Integer ids of coarse game states, by which exploration coverage is counted."""

from functools import cache

import numpy as np

from longplay.envs.frames import resize_frames

CELL_WIDTH = 8
CELL_HEIGHT = 16
RAM_GRID_SHAPE = 256, 256 // CELL_HEIGHT, 256 // CELL_WIDTH  # Rooms, rows and columns.
# The downscaling of Ecoffet et al. 2019.
FRAME_CELL_SIZE = 8, 11
GRAY_LEVEL_COUNT = 8
BINS_PER_UNIT = 4


def compute_ram_cell_id(ram_position: bytes) -> int:
    """Return the flat index in RAM_GRID_SHAPE of a result of `Emulator.read_ram_position`."""
    room, x, y, _ = ram_position
    return (room * RAM_GRID_SHAPE[1] + y // CELL_HEIGHT) * RAM_GRID_SHAPE[2] + x // CELL_WIDTH


def compute_frame_cell_ids(frames: np.ndarray) -> np.ndarray:
    """Return a hash of each frame that is equal for nearly equal frames.

    Grayscale images are downscaled, float vectors are binned, and other frames are hashed as is.
    """
    if frames.dtype.kind == "f":
        frames = np.rint(BINS_PER_UNIT * np.arcsinh(frames))
    elif frames.ndim == 3:
        frames = resize_frames(frames, FRAME_CELL_SIZE) // (256 // GRAY_LEVEL_COUNT)
    flat_frames = frames.reshape(len(frames), -1)
    # The products overflow by design.
    return flat_frames.astype(np.int64) @ _get_hash_multipliers(flat_frames.shape[1])


@cache
def _get_hash_multipliers(count: int) -> np.ndarray:
    return np.random.default_rng(0).integers(2**62, size=count) | 1
