"""Temporal alignment of two videos' embeddings, and the segments where it fails."""

from itertools import product

import numpy as np
from scipy.ndimage import find_objects, label, median_filter

from longplay.embedder.evaluation.cycle import NeighborMatches
from longplay.embedder.evaluation.neighbors import split_into_blocks
from longplay.envs.frames import STEPS_PER_SECOND

MIN_UNALIGNED_STEPS = 2 * STEPS_PER_SECOND
SIMILARITY_EXPONENT = 4  # Makes a few close matches outweigh many moderate ones.


def compute_similarity_matrix(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return [len(first), len(second)]: 1 for equal rows, and 0 at the mean squared distance."""
    origin = second.mean(axis=0, dtype=np.float32)
    distances = np.empty((len(first), len(second)), np.float32)
    # In blocks, since pixels take four times the memory as floats.
    for rows, columns in product(*(split_into_blocks(np.arange(size)) for size in distances.shape)):
        first_block = first[rows] - origin
        second_block = second[columns] - origin
        norms = np.square(first_block).sum(axis=1)[:, None] + np.square(second_block).sum(axis=1)
        distances[np.ix_(rows, columns)] = norms - 2 * (first_block @ second_block.T)
    return 1 - distances / np.maximum(distances.mean(), 1e-9)


def find_alignment_path(similarity: np.ndarray) -> np.ndarray:
    """Return the non-decreasing column for each row that maximizes the total similarity.

    Unlike dynamic time warping, the path may skip columns and has free ends, as routes differ.
    """
    scores = similarity.clip(min=0) ** SIMILARITY_EXPONENT
    for row in range(1, len(scores)):
        scores[row] += np.maximum.accumulate(scores[row - 1])
    reversed_path = [scores.shape[1] - 1]
    for row_scores in scores[::-1]:
        reversed_path.append(int(row_scores[: reversed_path[-1] + 1].argmax()))
    return np.array(reversed_path[:0:-1])


def find_unaligned_segments(matches: NeighborMatches, query: int) -> list[range]:
    """Return the ranges of MIN_UNALIGNED_STEPS or more in which every cycle from `query` fails.

    A cycle fails if it ends over a second away, at a larger embedding distance than the median
    over one second. So neither standing still nor revisiting a position is a failure.
    """
    embeddings = matches.embeddings[query]
    steps = np.arange(len(embeddings))

    def compute_distances(other_steps: np.ndarray) -> np.ndarray:
        differences = (
            np.subtract(embeddings[block], embeddings[other_steps[block]], dtype=np.float32)
            for block in split_into_blocks(steps)
        )
        return np.array([np.linalg.norm(row) for block in differences for row in block])

    threshold = np.median(compute_distances((steps + STEPS_PER_SECOND) % len(steps)))
    is_unaligned = np.ones(len(steps), bool)
    for reference in matches.list_references(query):
        end_steps = matches.follow_cycle(query, reference)
        is_unaligned &= np.abs(end_steps - steps) > STEPS_PER_SECOND
        is_unaligned &= compute_distances(end_steps) > threshold
    components, _ = label(median_filter(is_unaligned, MIN_UNALIGNED_STEPS + 1))
    segments = [range(len(steps))[step_slice] for (step_slice,) in find_objects(components)]
    return [segment for segment in segments if len(segment) >= MIN_UNALIGNED_STEPS]
