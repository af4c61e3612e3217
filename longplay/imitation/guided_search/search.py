"""The guided search from end to end: from a video to a trajectory that follows it."""

import hashlib
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.embedder.serialization import AnyEmbedder
from longplay.envs.emulator import Emulator
from longplay.envs.trajectory import Trajectory
from longplay.exploration.go_explore.action_tree import ROOT_NODE, ActionTreeNode
from longplay.exploration.go_explore.atari import SearchStrategy
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.search import SearchState
from longplay.exploration.go_explore.shorten import shorten_actions
from longplay.exploration.go_explore.trajectories import make_verified_trajectory
from longplay.imitation.guided_search import selection
from longplay.imitation.guided_search.cells import GRID_SIZE_PX, GuidedCells
from longplay.imitation.guided_search.metrics import RouteMatchMetrics, compute_route_match
from longplay.imitation.guided_search.waits import plan_waits
from longplay.imitation.route import video_tracking
from longplay.imitation.route.from_video import extract_video_route
from longplay.imitation.route.geometry import ExitDirection
from longplay.imitation.route.player import PlayerColorDetector
from longplay.imitation.route.video_events import select_best_episode
from longplay.imitation.route.video_route import RouteExtractionError
from longplay.video.score_ocr import get_score_font

logger = logging.getLogger(__name__)

SearchRunner = Callable[[SearchConfig, SearchStrategy], SearchState]
"""Runs one search. It determines the game, the seed and the archive path."""
MIN_SEARCH_FRAMES = 1000

# Stored archives are identified by a digest of text with exactly these names.
_STORED_DETECTOR_FORMAT = "Marker(colour={0.color!r}, slope={0.y_scale!r}, offset={0.offset!r})"
_STORED_DIRECTIONS = {
    ExitDirection.OTHER: "<Side.UNSEEN: (0, 0)>",
    ExitDirection.LEFT: "<Side.LEFT: (-1, 0)>",
    ExitDirection.RIGHT: "<Side.RIGHT: (1, 0)>",
    ExitDirection.UP: "<Side.UP: (0, -1)>",
    ExitDirection.DOWN: "<Side.DOWN: (0, 1)>",
}


@dataclass(frozen=True)
class GuidedSearchResult:
    trajectory: Trajectory
    actions: bytes
    """The trajectory's action in each step."""
    route_match: RouteMatchMetrics
    searches: list[SearchState]
    """One for each guide that was tried."""
    shorten_frame_count: int = 0

    @property
    def search_frame_count(self) -> int:
        return sum(search.frame_count for search in self.searches)

    def to_dict(self, start_s: float) -> dict[str, Any]:
        """Return the JSON metrics. `start_s` is the source time of the aligned video's step 0."""
        metrics = summarize_searches(self.trajectory, self.searches, self.shorten_frame_count)
        return metrics | self.route_match.to_dict(start_s)


def summarize_searches(
    trajectory: Trajectory, searches: Sequence[SearchState], extra_frames: int = 0
) -> dict[str, Any]:
    """Return the JSON metrics of the `searches` that found `trajectory`."""
    return {
        "score": trajectory.score,
        "frames": sum(search.frame_count for search in searches) + extra_frames,
        "cells": sum(len(search.archive.entries) for search in searches),
        "rooms": len(set().union(*(search.rooms for search in searches))),
        "run_frames": trajectory.frames,
    }


def create_guides(
    embedder: AnyEmbedder, game: str, screens: Iterable[np.ndarray]
) -> list[GuidedCells]:
    """Extract the route of an aligned video, whose `screens` come in chunks.

    The first guide omits the detours that score nothing. If there are any, a second one has them,
    in case the game needs one.
    """
    if embedder.name != "longplay":
        raise RouteExtractionError(
            "the paper's network does not locate the player, so it cannot guide a search; "
            "train an embedder with embedder.network: longplay"
        )
    detector = video_tracking.calibrate_color_detector(embedder, game)
    chunks = (video_tracking.compute_video_features(embedder, game, chunk)[0] for chunk in screens)
    video = video_tracking.detect_player(chunks)
    episode = select_best_episode(video.scores, game)
    routes = [extract_video_route(video, episode)]
    full_route = extract_video_route(video, episode, keeps_detours=True)
    if len(full_route.visits) > len(routes[0].visits):
        routes.append(full_route)
    return [GuidedCells(route, detector) for route in routes]


def compute_guide_digest(cells: GuidedCells) -> str:
    """Return the digest that a stored archive must have to be resumed with `cells`."""
    route = cells.route
    detector_text = _STORED_DETECTOR_FORMAT.format(cells.detector)
    digest = hashlib.sha256(f"({detector_text}, {route.score!r}, {route.speed_px!r})".encode())
    for visit in route.visits:
        direction_text = _STORED_DIRECTIONS[visit.entry_direction]
        digest.update(f"({direction_text}, {visit.cumulative_scores!r})".encode())
        digest.update(visit.room_descriptors.tobytes())
        digest.update(np.vstack([segment.positions for segment in visit.segments]).tobytes())
    return digest.hexdigest()[:16]


def run_guided_search(
    game: str,
    guides: Sequence[GuidedCells],
    config: SearchConfig,
    run_search: SearchRunner,
    *,
    stops_on_stall: bool = False,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> GuidedSearchResult:
    """Search along each of `guides` in turn, until one is followed or `config.frames` are spent.

    With `stops_on_stall`, the last one does not use up the budget either.
    """
    results: list[GuidedSearchResult] = []
    remaining_frames = config.frames
    for cells in guides:
        strategy = SearchStrategy(
            digest=compute_guide_digest(cells),
            cells=cells,
            compute_weights=partial(selection.compute_guided_weights, cells.route),
            is_finished=partial(
                selection.is_search_finished,
                cells.route,
                stops_on_stall=stops_on_stall or cells is not guides[-1],
            ),
            plan_waits=partial(plan_waits, cells.route),
        )
        search = run_search(config.model_copy(update={"frames": remaining_frames}), strategy)
        results.append(_extract_result(game, cells, search))
        remaining_frames -= search.frame_count
        if results[-1].route_match.is_followed or remaining_frames < MIN_SEARCH_FRAMES:
            break
    ranks = [(item.route_match.is_followed, item.trajectory.score) for item in results]
    best_index = ranks.index(max(ranks))
    result = results[best_index]
    if config.shorten_frames:
        result = _shorten_result(result, guides[best_index], config, checkpoint_manager)
    return replace(result, searches=[search for item in results for search in item.searches])


def _extract_result(game: str, cells: GuidedCells, search: SearchState) -> GuidedSearchResult:
    entry = selection.select_best_entry(cells.route, search.archive)
    return _make_result(game, cells, search, entry.node, entry.score)


def _make_result(
    game: str, cells: GuidedCells, search: SearchState, node: ActionTreeNode, score: int
) -> GuidedSearchResult:
    match = compute_route_match(cells, search.context, node)
    match = replace(match, trajectory_score=score, has_score_font=get_score_font(game) is not None)
    trajectory = make_verified_trajectory(game, node.get_actions(), score)
    return GuidedSearchResult(trajectory, node.get_actions(), match, [search])


def _shorten_result(
    result: GuidedSearchResult,
    cells: GuidedCells,
    config: SearchConfig,
    checkpoint_manager: CheckpointManager,
) -> GuidedSearchResult:
    """Return a shorter result if it follows the route as well, and else the same trajectory."""
    game = result.trajectory.game
    (search,) = result.searches
    best = result
    if search.context.restores_state:
        actions, score, used_frames = shorten_actions(
            game,
            result.actions,
            result.trajectory.score,
            frame_budget=config.shorten_frames,
            seed=search.seed,
            get_end_state=partial(_get_grid_square, cells.detector),
            checkpoint_manager=checkpoint_manager.get_child("shorten"),
        )
        short = _make_result(game, cells, search, ROOT_NODE.extend(actions), score)
        is_as_good = (
            short.route_match.is_segment_complete == result.route_match.is_segment_complete
            and short.route_match.deviation_count <= result.route_match.deviation_count
        )
        best = replace(short if is_as_good else result, shorten_frame_count=used_frames)
    if best.actions == result.actions:
        logger.warning("Nothing was shortened: that needs more frames, and return_by: restore.")
    return best


def _get_grid_square(detector: PlayerColorDetector, emulator: Emulator) -> tuple[int, ...]:
    position = detector.find_position(emulator.get_palette_screen().tobytes())
    return tuple(coordinate // GRID_SIZE_PX for coordinate in position or ())
