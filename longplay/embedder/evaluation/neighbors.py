"""Exact nearest-neighbor search in bounded memory, for embeddings and for raw pixels.

The nearest key k to a query q minimizes |k|²/2 - q·k. For the pixels of long videos, a
low-dimensional sketch of each row gives a lower bound on that, which prunes most keys.
"""

import math
import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import repeat
from typing import Any

import numpy as np

from longplay.envs.frames import resize_frames

BLOCK_ROWS = 1024
# With fewer query-key pairs or fewer dimensions, pruning saves little.
MIN_PRUNING_PAIRS = 3000**2
MIN_PRUNING_DIMENSIONS = 2048
PCA_SAMPLE_ROWS = 512
SKETCH_SIZE = 256
MAX_GROUP_ROWS = 256
# Relative to a squared norm. It far exceeds float32 rounding, so no lower bound is ever too high.
BOUND_TOLERANCE = 1e-4
MMAP_READ_ROWS = 128  # The kernel may map megabytes around each row that is read.


class DiskArray(np.memmap):
    """A memory map that releases its pages after it is indexed with an array of rows."""

    _mmap: mmap.mmap | None

    def __getitem__(self, index: Any) -> Any:
        if self._mmap is None or not (isinstance(index, np.ndarray) and index.ndim == 1):
            return super().__getitem__(index)
        rows = np.arange(len(self))[index]
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for start in range(0, len(rows), MMAP_READ_ROWS):
            block = slice(start, start + MMAP_READ_ROWS)
            result[block] = np.asarray(self)[rows[block]]
            self._mmap.madvise(mmap.MADV_DONTNEED)
        return result


def concatenate_on_disk(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate `chunks` in a temporary file that exists as long as the returned array."""
    with tempfile.TemporaryFile() as file:
        row_count = 0
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).data)
            row_count += len(chunk)
        file.flush()
        return DiskArray(file, chunk.dtype, "r", shape=(row_count, *chunk.shape[1:]))


def compute_pixel_embeddings(frame_chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Return the baseline: flattened half-size frames, on disk because an hour takes 1.4 GB."""
    return concatenate_on_disk(
        resize_frames(chunk).reshape(len(chunk), -1) for chunk in frame_chunks
    )


def split_into_blocks(indices: np.ndarray) -> list[np.ndarray]:
    return np.array_split(indices, math.ceil(len(indices) / BLOCK_ROWS))


def find_nearest_neighbors(queries: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each query's nearest key by Euclidean distance; the first on a tie."""
    # Deduplication makes ties exact, which rounding in a matrix product would not.
    key_blocks = split_into_blocks(np.arange(len(keys)))
    hashes = [hash(key.tobytes()) for indices in key_blocks for key in keys[indices]]
    key_indices = np.sort(np.unique(hashes, return_index=True)[1])
    origin = np.array(keys[0], np.float32)
    searches: Iterator[tuple[np.ndarray, np.ndarray]]
    if len(queries) * len(key_indices) < MIN_PRUNING_PAIRS or len(origin) < MIN_PRUNING_DIMENSIONS:
        groups = np.split(np.arange(len(queries)), range(BLOCK_ROWS, len(queries), BLOCK_ROWS))
        searches = zip(groups, repeat(key_indices))
    else:
        searches = prune_candidates(queries, keys, key_indices)
    neighbors = np.zeros(len(queries), int)
    for group, candidates in searches:
        neighbors[group] = _search_candidates(queries[group] - origin, keys, candidates, origin)
    return neighbors


def _search_candidates(
    queries: np.ndarray, keys: np.ndarray, candidates: np.ndarray, origin: np.ndarray
) -> np.ndarray:
    """Return the nearest of `candidates` to each of `queries`, which are relative to `origin`."""
    neighbors = np.zeros(len(queries), int)
    min_costs = np.full(len(queries), np.inf)
    for indices in split_into_blocks(candidates):
        block = keys[indices] - origin
        costs = _compute_squared_norms(block) / 2 - queries @ block.T
        best_columns = costs.argmin(axis=1)
        block_min_costs = costs[np.arange(len(queries)), best_columns]
        neighbors = np.where(block_min_costs < min_costs, indices[best_columns], neighbors)
        min_costs = np.minimum(block_min_costs, min_costs)
    return neighbors


def prune_candidates(
    queries: np.ndarray, keys: np.ndarray, key_indices: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield groups of similar queries, each with the `key_indices` that may be nearest to one."""
    mean, axes = _fit_pca(queries, keys)
    query_sketches, _ = _compute_sketches(queries, np.arange(len(queries)), mean, axes)
    key_sketches, squared_norms = _compute_sketches(keys, key_indices, mean, axes)
    half_squared_norms = (1 - BOUND_TOLERANCE) * squared_norms / 2
    for group in _split_into_kd_leaves(query_sketches, np.arange(len(queries))):
        lower_bounds = query_sketches[group] @ key_sketches.T
        np.subtract(half_squared_norms, lower_bounds, out=lower_bounds)
        best_columns = np.unique(lower_bounds.argmin(axis=1))
        products = (queries[group] - mean) @ (keys[key_indices[best_columns]] - mean).T
        upper_bounds = (squared_norms[best_columns] / 2 - products).min(axis=1, keepdims=True)
        is_candidate = (lower_bounds <= upper_bounds).any(axis=0)
        is_candidate[best_columns] = True
        yield group, key_indices[is_candidate]


def _fit_pca(*arrays: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean [D] and the principal axes [D, SKETCH_SIZE] of a sample of rows."""
    rng = np.random.default_rng(0)
    sample = np.concatenate(
        [array[rng.integers(len(array), size=PCA_SAMPLE_ROWS)] for array in arrays], dtype="f"
    )
    mean = sample.mean(axis=0)
    sample -= mean
    eigenvectors = np.linalg.eigh(sample @ sample.T).eigenvectors[:, -SKETCH_SIZE:]
    return mean, np.linalg.qr(sample.T @ eigenvectors[:, ::-1]).Q


def _compute_sketches(
    array: np.ndarray, indices: np.ndarray, mean: np.ndarray, axes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's sketch (its projection, then its residual's norm) and its squared norm.

    By the Cauchy-Schwarz inequality, the dot product of two sketches is at least that of the rows.
    """
    sketches = []
    squared_norms = []
    for block_indices in split_into_blocks(indices):
        block = array[block_indices] - mean
        projections = block @ axes
        squared_norms.append(_compute_squared_norms(block))
        residuals = (1 + BOUND_TOLERANCE) * squared_norms[-1] - _compute_squared_norms(projections)
        sketches.append(np.c_[projections, np.sqrt(residuals)])
    return np.concatenate(sketches), np.concatenate(squared_norms)


def _split_into_kd_leaves(sketches: np.ndarray, indices: np.ndarray) -> list[np.ndarray]:
    if len(indices) <= MAX_GROUP_ROWS:
        return [indices]
    split_axis = sketches[indices].var(axis=0).argmax()
    halves = np.array_split(indices[sketches[indices, split_axis].argsort()], 2)
    return [leaf for half in halves for leaf in _split_into_kd_leaves(sketches, half)]


def _compute_squared_norms(rows: np.ndarray) -> np.ndarray:
    return np.einsum("ij,ij->i", rows, rows)
