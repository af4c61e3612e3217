"""Cycle-consistency (Aytar et al. 2018) and other metrics of nearest neighbors between videos."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations, pairwise

import numpy as np
from scipy.stats import kendalltau

from longplay.embedder.evaluation.neighbors import find_nearest_neighbors

# The player's maximum displacement between two frames that count as the same state.
MAX_STATE_DX_PX = 8
MAX_STATE_DY_PX = 10
EmbeddingMetrics = dict[str, float | None]


@dataclass(frozen=True)
class CycleConsistency:
    """Percentages of cycle-consistent frames, in 2-way (P) and 3-way (P3) cycles; JSON keys."""

    p: float
    p3: float | None
    """None with only two videos."""


@dataclass(frozen=True)
class VideoGroundTruth:
    first_room_steps: int
    """The steps until the video leaves the first room; 0 if it does not begin at the start."""
    states: np.ndarray | None = None
    """Each step's room, x, y and has_key, if the video was rendered from a trajectory."""


@dataclass(frozen=True)
class NeighborMatches:
    """The nearest neighbors between videos, which are identified by their index."""

    embeddings: Sequence[np.ndarray]
    """[steps, D] for each video."""
    cache: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    """The result of `get_neighbors` for each pair of videos that has been searched."""

    def get_neighbors(self, source: int, target: int) -> np.ndarray:
        """Return the nearest step of video `target` for each step of video `source`."""
        if (source, target) not in self.cache:
            queries = self.embeddings[source]
            self.cache[source, target] = find_nearest_neighbors(queries, self.embeddings[target])
        return self.cache[source, target]

    def list_references(self, query: int) -> list[int]:
        return [video for video in range(len(self.embeddings)) if video != query]

    def follow_cycle(self, query: int, *references: int) -> np.ndarray:
        """Return the step at which each step of `query` ends after a cycle through `references`."""
        steps = np.arange(len(self.embeddings[query]))
        for source, target in pairwise((query, *references, query)):
            steps = self.get_neighbors(source, target)[steps]
        return steps


def compute_cycle_consistency(matches: NeighborMatches, query: int) -> CycleConsistency:
    """Return the percentage of the steps of video V = `query` that return to within one step.

    P is the mean over every other video W of the cycle V-W-V. P3 is the mean over every two other
    videos W and U, and requires both V-W-U-V and V-U-W-V to return.
    """

    def is_consistent(*references: int) -> np.ndarray:
        end_steps = matches.follow_cycle(query, *references)
        return np.abs(end_steps - np.arange(len(end_steps))) <= 1

    references = matches.list_references(query)
    pairs = combinations(references, 2)
    triples = [is_consistent(first, last) & is_consistent(last, first) for first, last in pairs]
    p = _compute_percentage([is_consistent(reference) for reference in references])
    return CycleConsistency(p, _compute_percentage(triples) if triples else None)


def average_consistencies(consistencies: Sequence[CycleConsistency]) -> CycleConsistency:
    p = round(float(np.mean([consistency.p for consistency in consistencies])), 2)
    return CycleConsistency(p, _compute_mean(consistency.p3 for consistency in consistencies))


def compute_kendall_tau(neighbors: np.ndarray) -> float:
    """Return Kendall's tau-b between steps and their `neighbors`; 0 if those are all equal."""
    return kendalltau(np.arange(len(neighbors)), neighbors).statistic if np.ptp(neighbors) else 0.0


def compute_state_match(
    query_states: np.ndarray, reference_states: np.ndarray, neighbors: np.ndarray
) -> float | None:
    """Return the percentage of steps whose neighbor has the same state, where one exists."""
    unique_states, inverse_indices = np.unique(query_states, return_inverse=True)
    candidates = np.unique(reference_states)
    has_match = np.array([_is_same_state(state, candidates).any() for state in unique_states])
    is_matched = _is_same_state(query_states, reference_states[neighbors])
    return 100 * is_matched[has_match[inverse_indices]].mean() if has_match.any() else None


def compute_key_agreement(
    query_states: np.ndarray, reference_states: np.ndarray, neighbors: np.ndarray
) -> float | None:
    """Return the percentage of steps whose neighbor agrees on whether the player has a key."""
    if not (query_states["has_key"].any() and reference_states["has_key"].any()):
        return None
    neighbor_states = reference_states[neighbors[: len(query_states)]]
    return 100 * (query_states["has_key"] == neighbor_states["has_key"]).mean()


def compute_embedding_metrics(
    matches: NeighborMatches, ground_truths: Sequence[VideoGroundTruth], queries: Sequence[int]
) -> EmbeddingMetrics:
    """Return the mean of each metric over the videos `queries`, each against all other videos."""
    first_rooms = {
        video: matches.embeddings[video][: truth.first_room_steps]
        for video, truth in enumerate(ground_truths)
        if truth.first_room_steps
    }
    first_room_metrics = _compute_cycle_metrics(
        NeighborMatches(list(first_rooms.values())),
        [list(first_rooms).index(query) for query in queries if query in first_rooms],
    )
    state_matches = []
    key_agreements = []
    for query in queries:
        for reference in matches.list_references(query):
            states = ground_truths[query].states
            reference_states = ground_truths[reference].states
            if states is not None and reference_states is not None:
                neighbors = matches.get_neighbors(query, reference)
                state_matches.append(compute_state_match(states, reference_states, neighbors))
                states = states[: ground_truths[query].first_room_steps]
                key_agreements.append(compute_key_agreement(states, reference_states, neighbors))
    return {
        **_compute_cycle_metrics(matches, queries),
        **{f"first_room_{name}": value for name, value in first_room_metrics.items()},
        "state_match": _compute_mean(state_matches),
        "key_agreement": _compute_mean(key_agreements),
    }


def _compute_cycle_metrics(matches: NeighborMatches, queries: Sequence[int]) -> EmbeddingMetrics:
    if not queries or len(matches.embeddings) < 2:
        return dict.fromkeys(("p", "p3", "tau"))
    consistencies = [compute_cycle_consistency(matches, query) for query in queries]
    tau = _compute_mean(
        compute_kendall_tau(matches.get_neighbors(query, reference))
        for query in queries
        for reference in matches.list_references(query)
    )
    return {**vars(average_consistencies(consistencies)), "tau": tau}


def _is_same_state(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (
        (first["room"] == second["room"])
        & (np.abs(first["x"] - second["x"]) <= MAX_STATE_DX_PX)
        & (np.abs(first["y"] - second["y"]) <= MAX_STATE_DY_PX)
    )


def _compute_percentage(masks: list[np.ndarray]) -> float:
    return round(100 * float(np.mean(masks)), 2)


def _compute_mean(values: Iterable[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return round(float(np.mean(defined_values)), 2) if defined_values else None
