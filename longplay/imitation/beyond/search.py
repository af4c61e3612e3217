"""The search beyond the video, from recovered trajectories to one with a higher score."""

import hashlib
import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from longplay.common.timestamps import format_timestamp
from longplay.envs.frames import FRAMES_PER_SECOND, FRAMES_PER_STEP
from longplay.envs.games import get_game_spec
from longplay.envs.trajectory import Trajectory, replay_trajectory
from longplay.exploration.go_explore.action_tree import ROOT_NODE, ActionTreeNode
from longplay.exploration.go_explore.archive import Archive
from longplay.exploration.go_explore.atari import SearchStrategy
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.search import SearchState
from longplay.exploration.go_explore.trajectories import ScoredActions, make_verified_trajectory
from longplay.imitation.beyond.cells import make_domain_cells
from longplay.imitation.beyond.selection import compute_beyond_weights
from longplay.imitation.beyond.snippets import SnippetPolicy
from longplay.imitation.guided_search.cells import GuidedCells
from longplay.imitation.guided_search.search import (
    MIN_SEARCH_FRAMES,
    GuidedSearchResult,
    SearchRunner,
    run_guided_search,
    summarize_searches,
)
from longplay.rl.config import MAX_EPISODE_FRAMES

MAX_EPISODE_STEPS = MAX_EPISODE_FRAMES // FRAMES_PER_STEP
MIN_STEP_COST = 0.01  # For demonstrations that score nothing.


logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class BeyondResult:
    trajectory: Trajectory
    """It scores at least as much as each recovered trajectory."""
    searches: list[SearchState]
    """The guided searches of the other videos, and then the search beyond them."""
    video_count: int

    def to_dict(self) -> dict[str, Any]:
        return summarize_searches(self.trajectory, self.searches) | {"videos": self.video_count}

    def format_summary(self) -> str:
        videos = "the video" if self.video_count == 1 else f"{self.video_count} videos"
        duration = format_timestamp(self.trajectory.frames / FRAMES_PER_SECOND)
        return f"Beyond {videos}, the search scores {self.trajectory.score} in {duration}."


def continue_beyond(
    result: GuidedSearchResult,
    guides: Sequence[GuidedCells],
    other_guides: Sequence[Sequence[GuidedCells]],
    config: SearchConfig,
    run_search: SearchRunner,
    cells: str | None = None,
) -> BeyondResult | None:
    """Spend what `result` left of `config.frames` on a higher score.

    Returns None if no frames are left, or if `result` ends the game.
    `other_guides` has the guides of further videos. Following them takes at most half of the rest.
    `cells` defaults to `GameSpec.beyond_cells`.
    """
    game = result.trajectory.game
    remaining_frames = config.frames - result.search_frame_count
    if remaining_frames < MIN_SEARCH_FRAMES:
        logger.warning("No frames were left to search beyond the video.")
        return None
    (final_emulator,) = deque(replay_trajectory(result.trajectory), maxlen=1)
    if final_emulator.is_game_over():
        logger.warning("The recovered trajectory ends the game, so nothing lies beyond the video.")
        return None
    frames_per_video = remaining_frames // (2 * max(len(other_guides), 1))
    video_config = config.model_copy(update={"frames": frames_per_video, "shorten_frames": 0})
    results = [result] + [
        run_guided_search(game, video_guides, video_config, run_search, stops_on_stall=True)
        for video_guides in other_guides
        if frames_per_video >= MIN_SEARCH_FRAMES
    ]
    searches = [search for other in results[1:] for search in other.searches]
    remaining_frames -= sum(search.frame_count for search in searches)
    cells = cells or get_game_spec(game).beyond_cells
    config = config.model_copy(update={"frames": remaining_frames, "cells": cells})
    demonstrations = [(item.actions, item.trajectory.score) for item in results]
    strategy = make_beyond_strategy(game, guides[0].detector.color, demonstrations, config)
    search = run_search(config, strategy)
    score, node = select_best_node(search.archive)
    best = max((item.trajectory for item in results), key=lambda trajectory: trajectory.score)
    if score > max(best.score, 0):
        best = make_verified_trajectory(game, node.get_actions(), score)
    return BeyondResult(best, [*searches, search], len(results))


def make_beyond_strategy(
    game: str, player_color: int, demonstrations: Sequence[ScoredActions], config: SearchConfig
) -> SearchStrategy:
    """Return a search that starts from the cells along `demonstrations`, not only from their ends.

    A video may end in a dead end, such as a locked door with no key left. A step costs the points
    per step of the fastest demonstration, so a detour is kept only if it scores at that rate.
    """
    action_sequences = tuple(actions for actions, _ in demonstrations)
    strategy = SearchStrategy(
        digest=hashlib.sha256(
            repr((config.cells, config.selection, action_sequences)).encode()
        ).hexdigest()[:16],
        is_finished=has_reached_episode_limit,
        policy=SnippetPolicy(game, player_color, action_sequences),
        demonstrations=action_sequences,
        step_cost=max(MIN_STEP_COST, *(score / len(actions) for actions, score in demonstrations)),
    )
    if config.cells != "domain":
        return strategy
    compute_weights = compute_beyond_weights if config.selection == "frontier" else None
    return replace(strategy, cells=make_domain_cells(game), compute_weights=compute_weights)


def has_reached_episode_limit(archive: Archive) -> bool:
    return any(entry.node.step_count >= MAX_EPISODE_STEPS for entry in archive.entries)


def select_best_node(archive: Archive) -> tuple[int, ActionTreeNode]:
    """Return the highest score within the limit of an episode, and its shortest trajectory."""
    items = archive.nodes_by_score.items()
    eligible = (item for item in items if item[1].step_count <= MAX_EPISODE_STEPS)
    return max(eligible, key=lambda item: item[0], default=(0, ROOT_NODE))
