"""Cells for any game: the grayscale screen, downscaled and quantized to a few shades."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import NamedTuple, Self

import cv2
import numpy as np

from longplay.envs.emulator import Emulator
from longplay.envs.frames import DOWNSCALED_HEIGHT, DOWNSCALED_WIDTH, SCREEN_HEIGHT, read_downscaled
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation


class CellGrid(NamedTuple):
    width: int
    height: int
    shade_count: int


MAX_SHADE_COUNT = 32
DEFAULT_GRID = CellGrid(20, 17, 8)
GRID_SIZES = ((5, 4), (8, 6), (11, 8), (14, 11), (16, 14), (20, 17), (26, 21), (32, 26))
CANDIDATE_GRIDS = [
    CellGrid(*size, shade_count) for size, shade_count in product(GRID_SIZES, (3, 4, 6, 8, 12, 16))
]
TARGET_CELLS_PER_FRAME = 0.5  # The paper's 0.125 is for a sample ten times as large.
# The current grid's score is multiplied by this, because a new grid makes every state look novel.
CURRENT_GRID_BONUS = 1.1

# The rank, among a row's 20 sorted samples, of the one that represents its background. It is not
# the median: walls are often half one shade and half another, and any sprite would flip that.
BACKGROUND_RANK = 7
MAX_SPRITE_SAMPLES = 2  # The number of a row's samples that a sprite may cover.


@dataclass(frozen=True)
class PixelCells(CellRepresentation):
    grid: CellGrid = DEFAULT_GRID
    cell_interval_steps = 4

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell:
        frame = read_downscaled(env)
        scene = compute_background_signature(frame, previous_cell[0])
        return scene, quantize_frames(frame, self.grid).tobytes()

    def compute_features(self, positions: Sequence[bytes]) -> np.ndarray:
        """Return one id for each pair of a pixel and its shade."""
        shades = np.frombuffer(b"".join(positions), np.uint8).reshape(len(positions), -1)
        return shades + _compute_feature_offsets(self.grid)


@dataclass(frozen=True)
class DynamicCells(PixelCells):
    """Pixel cells whose grid is fitted to the game, and refitted as the search progresses."""

    def fit_grid(self, frames: np.ndarray) -> Self:
        """Return cells with the grid that scores best on the distinct downscaled `frames`."""
        distinct_frames = {frame.tobytes(): frame for frame in frames}
        sample = np.stack(list(distinct_frames.values()), dtype=np.float32)
        scores = {grid: compute_grid_score(sample, grid) for grid in (self.grid, *CANDIDATE_GRIDS)}
        scores[self.grid] *= CURRENT_GRID_BONUS
        return type(self)(max(scores, key=scores.__getitem__))


def compute_grid_score(frames: np.ndarray, grid: CellGrid) -> float:
    """Score how uniformly `grid` spreads `frames` over cells, and how near to the target count.

    Ecoffet et al. (2021): entropy / log(n) / sqrt(|n / target - 1| + 1), for n cells.
    """
    frame_counts = Counter(frame.tobytes() for frame in quantize_frames(frames, grid))
    cell_count = len(frame_counts)
    if cell_count == 1:
        return 0
    probabilities = np.array(list(frame_counts.values())) / len(frames)
    normalized_entropy = -(probabilities @ np.log(probabilities)) / np.log(cell_count)
    relative_error = abs(cell_count / (TARGET_CELLS_PER_FRAME * len(frames)) - 1)
    return float(normalized_entropy / np.sqrt(relative_error + 1))


def compute_background_signature(frame: np.ndarray, previous_signature: bytes) -> bytes:
    """Return the background shade of every fourth row, which depends on the room, not sprites."""
    sorted_rows = np.sort(frame[2::4, ::2] >> 4)
    signature = sorted_rows[:, BACKGROUND_RANK].tobytes()
    if signature == previous_signature or not previous_signature:
        return signature
    previous_shades = np.frombuffer(previous_signature, np.uint8)
    lower_bounds = sorted_rows[:, BACKGROUND_RANK - MAX_SPRITE_SAMPLES]
    upper_bounds = sorted_rows[:, BACKGROUND_RANK + MAX_SPRITE_SAMPLES]
    is_explained_by_sprite = (lower_bounds <= previous_shades) & (previous_shades <= upper_bounds)
    return previous_signature if is_explained_by_sprite.all() else signature


def quantize_frames(frames: np.ndarray, grid: CellGrid) -> np.ndarray:
    """Return shades of shape [..., grid.height, grid.width], each from the mean of its area."""
    row_matrix, column_matrix = _make_resize_matrices(grid)
    return (row_matrix @ frames.astype(np.float32, copy=False) @ column_matrix).astype(np.uint8)


@cache
def _make_resize_matrices(grid: CellGrid) -> tuple[np.ndarray, np.ndarray]:
    def make_matrix(input_size: int, output_size: int) -> np.ndarray:
        identity = np.eye(input_size, dtype=np.float32)
        return cv2.resize(identity, (input_size, output_size), interpolation=cv2.INTER_AREA)

    # The divisor is just over 256, so that no flat color lies on the boundary between two shades.
    row_matrix = make_matrix(DOWNSCALED_HEIGHT, grid.height) * (grid.shade_count / 256.1)
    return row_matrix, make_matrix(DOWNSCALED_WIDTH, grid.width).T.copy()


@cache
def _compute_feature_offsets(grid: CellGrid) -> np.ndarray:
    """Return the first feature id of each pixel. Each grid has its own range of ids."""
    grid_id = (grid.width * SCREEN_HEIGHT + grid.height) * MAX_SHADE_COUNT + grid.shade_count
    return grid_id * 100_003 + grid.shade_count * np.arange(grid.width * grid.height)
