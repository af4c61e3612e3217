"""Content signatures, which identify a recording after a re-encode, a trim or a restyling.

A signature records where the screen moves at each step, which does not depend on the palette.
Two playthroughs of one route can agree for some seconds, for example while both wait at a gate.
Only copies of one recording agree on one linear time mapping for as long as they overlap.
"""

from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy.ndimage import gaussian_filter, uniform_filter1d

from longplay.embedder.metadata import SIGNATURE_ROW_BYTES
from longplay.envs.frames import STEPS_PER_SECOND, resize_frames
from longplay.video.shards import read_frames

# These values define the stored format.
GRID_WIDTH = 20
GRID_HEIGHT = 24
CELL_PIXELS = 2  # Of the downscaled frame, along each axis.
PLAYFIELD_ROWS = 192  # Logos and captions are below these rows.
MOTION_STEPS = 5  # The window over which a pixel's range of values is taken.
MOTION_THRESHOLD = 38  # In levels of one color channel.
MIN_MOTION_FRACTION = 0.25  # Of the largest range in the frame; weaker motion is ignored.
STORED_STRIDE = 4  # Steps per row of a stored signature.

ROWS_PER_SECOND = STEPS_PER_SECOND / STORED_STRIDE
BACKGROUND_STEPS = 32  # Motion that stays in one cell for this long is subtracted.
BLUR_CELLS = 0.5
MIN_ROW_NORM = 0.3  # Rows with less motion are not amplified to unit length.
MIN_WINDOW_ENERGY = 4  # In rows of unit length. A window with less motion cannot match.

SPEED_RATIOS = 2 ** np.linspace(-1.1, 1.1, 111)
BLOCK_ROWS = 128  # Bounds the memory of the similarity matrix.
SEED_ROWS = 24  # Consecutive moving rows from which a time mapping is estimated.
INLIER_STEPS = 3
MIN_SEED_VOTE_FRACTION = 0.25

# An overlap of each duration matches from the corresponding correlation.
OVERLAP_SECONDS = (2, 6, 20, 60)
OVERLAP_CORRELATIONS = (0.8, 0.76, 0.64, 0.52)
MAX_WINDOW_SECONDS = 180  # A longer overlap is scored by its best part of this duration.
# A part of an overlap, as left by a cut, must last half the shorter video, within these limits.
EXCERPT_SECONDS = (10, 40)
EXCERPT_CORRELATION = 0.82


def compute_signature(shard_directory: Path) -> np.ndarray:
    """Return one bit per grid cell and step, packed as uint8 [steps, SIGNATURE_ROW_BYTES]."""
    size = GRID_WIDTH * CELL_PIXELS, GRID_HEIGHT * CELL_PIXELS
    recent_frames: deque[np.ndarray] = deque(maxlen=MOTION_STEPS)
    rows = []
    for frames in read_frames(shard_directory):
        for frame in resize_frames(frames[:, :PLAYFIELD_ROWS], size):
            recent_frames.append(frame)
            ranges = np.ptp(recent_frames, axis=0)
            is_moving = ranges > max(MOTION_THRESHOLD, MIN_MOTION_FRACTION * ranges.max())
            cells = is_moving.reshape(GRID_HEIGHT, CELL_PIXELS, GRID_WIDTH, -1).any(axis=(1, 3))
            rows.append(np.packbits(cells))
    return np.stack(rows)


def serialize_signature(signature: np.ndarray) -> bytes:
    """Return the stored form of `signature`: every STORED_STRIDE-th row, 13.5 kB per minute."""
    return signature[::STORED_STRIDE].tobytes()


def has_shared_content(stored_signature: bytes, signature: np.ndarray) -> bool:
    """Return whether the two videos contain the same recording, or overlapping parts of it."""
    return any(margin >= 0 for margin in compute_match_margins(stored_signature, signature))


def compute_match_margins(stored_signature: bytes, signature: np.ndarray) -> Iterator[float]:
    """Yield correlation minus threshold for each candidate time mapping and window length."""
    stored_rows = np.frombuffer(stored_signature, np.uint8).reshape(-1, SIGNATURE_ROW_BYTES)
    stored_features = _compute_features(stored_rows, STORED_STRIDE)
    features = _compute_features(signature, 1)
    shorter_seconds = min(len(stored_features) / ROWS_PER_SECOND, len(features) / STEPS_PER_SECOND)
    excerpt_rows = round(np.clip(shorter_seconds / 2, *EXCERPT_SECONDS) * ROWS_PER_SECOND)
    for row_indices, step_indices in _find_time_mappings(stored_features, features):
        overlap_seconds = min(len(row_indices) / ROWS_PER_SECOND, MAX_WINDOW_SECONDS)
        if overlap_seconds < OVERLAP_SECONDS[0]:
            continue
        pairs = stored_features[row_indices], features[step_indices]
        correlation = _compute_best_correlation(*pairs, round(overlap_seconds * ROWS_PER_SECOND))
        yield correlation - float(np.interp(overlap_seconds, OVERLAP_SECONDS, OVERLAP_CORRELATIONS))
        if len(row_indices) > excerpt_rows:
            yield _compute_best_correlation(*pairs, excerpt_rows) - EXCERPT_CORRELATION


def _compute_features(signature: np.ndarray, steps_per_row: int) -> np.ndarray:
    """Return the transient motion in each row, as vectors of at most unit length."""
    cells = np.unpackbits(signature, axis=1).reshape(-1, GRID_HEIGHT, GRID_WIDTH)
    blurred = gaussian_filter(cells, BLUR_CELLS, output=np.float32, axes=(1, 2))
    rows = _normalize_rows(blurred.reshape(len(cells), -1))
    rows -= uniform_filter1d(rows, BACKGROUND_STEPS // steps_per_row, axis=0)
    return _normalize_rows(rows)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=MIN_ROW_NORM)


def _find_time_mappings(
    stored_features: np.ndarray, features: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield candidate mappings, as indices into `stored_features` and into `features`."""
    all_rows = np.arange(len(stored_features))
    blocks = np.split(stored_features, all_rows[BLOCK_ROWS::BLOCK_ROWS])
    nearest_steps = np.concatenate([(block @ features.T).argmax(axis=1) for block in blocks])
    moving_rows = np.flatnonzero(np.linalg.norm(stored_features, axis=1) > 0.5)
    radius = round(MAX_WINDOW_SECONDS * ROWS_PER_SECOND)
    for start in range(0, len(moving_rows), SEED_ROWS // 3):
        seed_rows = moving_rows[start : start + SEED_ROWS]
        rows = all_rows[max(seed_rows[0] - radius, 0) : seed_rows[-1] + radius]
        for line in _fit_lines(seed_rows, rows, nearest_steps):
            steps = np.rint(np.polyval(line, rows)).astype(int)
            is_inside = (steps >= 0) & (steps < len(features))
            yield rows[is_inside], steps[is_inside]


def _fit_lines(
    seed_rows: np.ndarray, rows: np.ndarray, nearest_steps: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield [slope, intercept] from row to step: at equal speed, then at the best-fitting speed.

    A Hough vote among `seed_rows` finds each line. The second is refined on its inliers in `rows`.
    """
    slopes = SPEED_RATIOS * STORED_STRIDE
    intercepts = nearest_steps[seed_rows] - slopes[:, None] * seed_rows
    distances = np.abs(intercepts[:, :, None] - intercepts[:, None])
    votes = (1 - distances / INLIER_STEPS).clip(min=0).sum(axis=2)
    yield np.array([STORED_STRIDE, intercepts[len(slopes) // 2, votes[len(slopes) // 2].argmax()]])
    if votes.max() < MIN_SEED_VOTE_FRACTION * SEED_ROWS:
        return
    slope_index, seed_index = np.unravel_index(votes.argmax(), votes.shape)
    line = np.array([slopes[slope_index], intercepts[slope_index, seed_index]])
    for _ in range(3):
        inliers = rows[np.abs(np.polyval(line, rows) - nearest_steps[rows]) < INLIER_STEPS]
        line = np.polyfit(inliers, nearest_steps[inliers], 1)
    yield line


def _compute_best_correlation(first: np.ndarray, second: np.ndarray, window_rows: int) -> float:
    """Return the highest correlation of `first` and `second` over any `window_rows` rows."""
    products, first_energy, second_energy = (
        np.convolve(np.einsum("ij,ij->i", left, right), np.ones(window_rows), "valid")
        for left, right in ((first, second), (first, first), (second, second))
    )
    scale = np.sqrt(first_energy * second_energy).clip(min=MIN_WINDOW_ENERGY)
    return float((products / scale).max())
