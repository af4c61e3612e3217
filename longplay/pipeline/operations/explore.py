"""Go-Explore without a video: the `explore` stage, and the search of the `explore` command."""

import logging
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.executors import WorkerPool
from longplay.common.files import write_atomically, write_csv, write_json
from longplay.envs.trajectory import save_trajectory
from longplay.exploration.go_explore import atari
from longplay.exploration.go_explore.atari import DEFAULT_STRATEGY, SearchStrategy
from longplay.exploration.go_explore.config import ExploreConfig, SearchConfig
from longplay.exploration.go_explore.search import SearchState
from longplay.exploration.go_explore.trajectories import extract_best_trajectories
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from longplay.pipeline.runtime.pools import open_pool
from longplay.pipeline.workspace import paths

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExploreRequest:
    game: str
    config: SearchConfig
    seed: int
    trajectory_paths: list[Path]
    """One path for each trajectory to write, best first."""
    figure_directory: Path | None
    target_score: int | None = None
    archive_path: Path | None = None
    """If None, the archive is written next to the best trajectory."""
    pool_name: str | None = None
    guide: str | None = None
    """The video to follow. The next fields apply only with one."""
    embedder_directory: Path | None = None
    beyond: bool = False
    beyond_cells: str | None = None
    """None selects `GameSpec.beyond_cells`."""

    def run_search(
        self, pool: WorkerPool, strategy: SearchStrategy = DEFAULT_STRATEGY
    ) -> tuple[SearchState, Path]:
        """Return the finished search and the path of its archive."""
        arguments = (self.game, self.config, self.seed, pool)
        if self.archive_path:
            search = atari.explore_game(*arguments, self.archive_path, self.target_score, strategy)
            return search, self.archive_path
        stem = self.trajectory_paths[0].with_suffix("")
        return atari.explore_with_default_archive(stem, *arguments, self.target_score, strategy)


def run_unguided_search(request: ExploreRequest) -> dict[str, Any]:
    """Search, write the trajectories and figures, and return the command's metrics."""
    with open_pool(request.pool_name) as pool:
        search, archive_path = request.run_search(pool)
        scores, metrics = _write_results(request, search, pool)
    if scores[0] <= 0:
        logger.warning("No trajectory scored above 0, so the one written may make no progress.")
    return metrics | {"levels": search.max_level, "scores": scores, "archive": str(archive_path)}


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    """Search the game, and record control pairs from the archived states."""
    # Deferred, because the command needs neither control pairs nor their video dependencies.
    from longplay.exploration.control_pairs import write_control_pairs

    global_config = load_global_config()
    config = load_config_section("explore", ExploreConfig)
    request = ExploreRequest(
        game=global_config.game,
        config=config,
        seed=global_config.seed,
        trajectory_paths=[
            paths.EXPLORE_TRAJECTORIES_DIR / f"best-{rank}.json"
            for rank in range(1, config.trajectory_count + 1)
        ],
        figure_directory=paths.RESULTS_DIR / "explore",
    )
    # DVC deletes outputs before a rerun, so the search resumes from an archive outside them.
    fingerprint = compute_code_fingerprint(atari.__name__)
    path_stem = paths.RESUME_DIR / f"explore-{fingerprint[:8]}"
    with open_pool() as pool:
        search, archive_path = atari.explore_with_default_archive(
            path_stem, game=request.game, config=config, seed=request.seed, pool=pool
        )
        _, metrics = _write_results(request, search, pool, checkpoint_manager)
        control_pair_frames = write_control_pairs(
            paths.CONTROL_PAIRS_DIR,
            search,
            clip_count=config.clip_count,
            seed=request.seed,
            pool=pool,
            checkpoint_manager=checkpoint_manager.get_child("control-pairs"),
        )
    with write_atomically(paths.ARCHIVE_FILE) as temporary_path:
        shutil.copyfile(archive_path, temporary_path)
    write_csv(paths.PLOTS_DIR / "explore.csv", [row._asdict() for row in search.history])
    write_json(
        paths.METRICS_DIR / "explore.json",
        {"search": metrics, "control_pairs": {"frames": control_pair_frames}},
    )


def _write_results(
    request: ExploreRequest,
    search: SearchState,
    pool: WorkerPool,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> tuple[list[int], dict[str, Any]]:
    """Write the best trajectories and the figures. Return the scores and the summary metrics."""
    trajectories, shorten_frames = extract_best_trajectories(
        request.game,
        search.archive,
        count=len(request.trajectory_paths),
        shorten_frames=request.config.shorten_frames,
        seed=request.seed,
        pool=pool,
        checkpoint_manager=checkpoint_manager,
    )
    for path, trajectory in zip(request.trajectory_paths, trajectories, strict=False):
        save_trajectory(trajectory, path)
    if request.figure_directory:
        # Deferred, so that a search without figures does not import Matplotlib.
        from longplay.visualization.search import write_search_figures

        write_search_figures(request.figure_directory, search, trajectories[0])
    metrics = {
        "score": trajectories[0].score,
        "frames": search.frame_count + shorten_frames,
        "cells": len(search.archive.entries),
        "rooms": len(search.rooms),
    }
    return [trajectory.score for trajectory in trajectories], metrics
