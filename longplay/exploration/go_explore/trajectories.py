"""Extract the best trajectories of an archive: distinct, shortened and verified by replay."""

import logging
from functools import partial
from itertools import product

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.errors import LongplayError
from longplay.common.executors import WorkerPool
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.games import get_game_spec
from longplay.envs.trajectory import Trajectory, make_trajectory, verify_trajectory
from longplay.exploration.go_explore.action_tree import ActionTreeNode
from longplay.exploration.go_explore.archive import Archive
from longplay.exploration.go_explore.shorten import shorten_actions

# Limits on the common prefix of two trajectories, as a fraction of the shorter one. Each limit
# applies only if the previous one leaves too few trajectories.
MAX_COMMON_PREFIX_FRACTIONS = (0.75, 0.95, 0.9999)
MAX_CANDIDATES = 2000

ScoredActions = tuple[bytes, int]
ScoredNode = tuple[int, ActionTreeNode]

logger = logging.getLogger(__name__)


def extract_best_trajectories(
    game: str,
    archive: Archive,
    count: int,
    shorten_frames: int,
    seed: int,
    pool: WorkerPool,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> tuple[list[Trajectory], int]:
    """Return up to `count` trajectories, best first, and how many `shorten_frames` were used."""
    sequences = select_distinct_best(archive, count)
    if not sequences:
        raise LongplayError("every rollout lost a life immediately; raise frames")
    used_frames = 0
    if shorten_frames:
        used_frames = _shorten_in_place(game, sequences, shorten_frames, seed, checkpoint_manager)
    # Shortening may raise a positive score. The others keep their rank.
    sequences.sort(key=lambda sequence: -max(sequence[1], 0))
    trajectories = pool.map(partial(make_verified_trajectory, game), *zip(*sequences, strict=True))
    return list(trajectories), used_frames


def make_verified_trajectory(game: str, actions: bytes, score: int) -> Trajectory:
    """Return `actions` as a trajectory. Raises unless a replay from the start gives `score`."""
    trajectory = make_trajectory(game, actions, score, frames_per_action=FRAMES_PER_STEP)
    verify_trajectory(trajectory)
    return trajectory


def select_distinct_best(archive: Archive, count: int) -> list[ScoredActions]:
    """Return up to `count` action sequences and scores, best first. None is a prefix of another.

    Sequences with at least half the best score are preferred, and among them those that diverge
    early from the others. Those that end on their last reward precede those that continue.
    """
    scoring_nodes = sorted(archive.nodes_by_score.items(), reverse=True)
    entries = [entry for entry in archive.entries if entry.node.step_count]
    entries.sort(key=lambda entry: (-entry.score, -entry.node.step_count))
    nonnegative_nodes = [(score, node) for score, node in scoring_nodes if score >= 0]
    if not nonnegative_nodes and all(entry.score < 0 for entry in entries):
        # In a game that penalizes every step, each prefix of an episode has a higher score than the
        # episode. So finished episodes rank first, and the others rank by length.
        entries.sort(key=lambda entry: (-entry.positive_score, -entry.node.step_count))
        candidates = scoring_nodes + [(entry.score, entry.node) for entry in entries]
        return _select_distinct([candidates], count)
    candidates = nonnegative_nodes + [(entry.score, entry.node) for entry in entries]
    min_score = nonnegative_nodes[0][0] / 2 if nonnegative_nodes else 0
    preferred = [(score, node) for score, node in candidates if score >= min_score]
    selected = _select_distinct([preferred, candidates], count)
    return sorted(selected, key=lambda sequence: -sequence[1])


def _select_distinct(rankings: list[list[ScoredNode]], count: int) -> list[ScoredActions]:
    selected: list[ScoredActions] = []
    for candidates, limit in product(rankings, MAX_COMMON_PREFIX_FRACTIONS):
        for score, node in candidates[:MAX_CANDIDATES]:
            if len(selected) == count:
                break
            actions = node.get_actions()
            if all(_compute_prefix_fraction(actions, other) <= limit for other, _ in selected):
                selected.append((actions, score))
    return selected


def _compute_prefix_fraction(first: bytes, second: bytes) -> float:
    """Return the length of the common prefix, as a fraction of the shorter sequence."""
    length = min(len(first), len(second))
    differs = np.frombuffer(first, np.uint8, length) != np.frombuffer(second, np.uint8, length)
    return int(differs.argmax()) / length if differs.any() else 1


def _shorten_in_place(
    game: str,
    sequences: list[ScoredActions],
    frame_budget: int,
    seed: int,
    checkpoint_manager: CheckpointManager,
) -> int:
    """Shorten the `sequences` with a positive score, which come first. Return the frames used."""
    can_restore = get_game_spec(game).supports_state_restore
    eligible = [(actions, score) for actions, score in sequences if can_restore and score > 0]
    total_frames = 0
    for index, (actions, score) in enumerate(eligible):
        actions, score, used_frames = shorten_actions(
            game,
            actions,
            score,
            frame_budget=frame_budget // len(eligible),
            seed=seed,
            checkpoint_manager=checkpoint_manager.get_child(f"shorten-{index}"),
        )
        total_frames += used_frames
        # Two sequences that differ only after their last reward could become equal.
        if (actions, score) not in sequences:
            sequences[index] = actions, score
    if not total_frames:
        requirement = "more frames" if eligible else "a positive score and restorable states"
        logger.warning("Nothing was shortened: shorten needs %s.", requirement)
    return total_frames
