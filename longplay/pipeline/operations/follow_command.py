"""`explore --guide`. Separate from the `follow` stage, which must not depend on alignment code.

Modules that load torch are imported while a worker aligns the video, since each takes seconds.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from longplay.common.errors import LongplayError
from longplay.common.executors import LocalPool
from longplay.common.files import make_temporary_directory
from longplay.embedder.metadata import read_embedder_metadata
from longplay.envs.emulator import compute_rom_sha256
from longplay.envs.trajectory import save_trajectory
from longplay.exploration.go_explore.atari import SearchStrategy
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.search import SearchState
from longplay.pipeline.operations.explore import ExploreRequest
from longplay.pipeline.operations.follow import SIDE_BY_SIDE_FILENAME, write_follow_figures
from longplay.pipeline.runtime.pools import open_pool
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.video_loading import align_videos
from longplay.video.alignment.metadata import make_mid_game_error
from longplay.video.shards import read_frames


def run_guided_explore(request: ExploreRequest, video: str) -> tuple[dict[str, Any], str]:
    """Search along `video`, write the outputs of `request`, and return metrics and a summary."""
    if not request.embedder_directory and not paths.EMBEDDER_DIR.exists():
        raise LongplayError("--guide needs --embedder PATH; dvc repro train-embedder makes one")
    game = request.game
    directory = request.embedder_directory or paths.EMBEDDER_DIR
    if (embedder_game := read_embedder_metadata(directory).game) != game:
        raise LongplayError(f"{directory} was trained on {embedder_game}, not {game}; see --game")
    archive_paths: list[Path] = []
    with (
        make_temporary_directory() as temporary_directory,
        open_pool(request.pool_name) as pool,
        LocalPool(1) as fallback_pool,
    ):
        # Another node could not access the temporary directory.
        local_pool = pool if isinstance(pool, LocalPool) else fallback_pool
        alignment_future = local_pool.submit(
            align_videos, [video], game, temporary_directory, first_style_seed=0, with_audio=False
        )
        from longplay.embedder.serialization import load_embedder
        from longplay.imitation.beyond.search import continue_beyond
        from longplay.imitation.guided_search.search import (
            create_guides,
            run_guided_search,
            summarize_searches,
        )

        embedder, _ = load_embedder(directory)
        (aligned,) = alignment_future.result()
        # This starts the other workers while the route is extracted.
        pool.map(compute_rom_sha256, [game] * pool.num_workers)
        alignment = aligned.alignment
        if alignment.begins == "mid-game":
            raise make_mid_game_error(video)
        guides = create_guides(embedder, game, read_frames(aligned.shard_directory))

        def run_search(config: SearchConfig, strategy: SearchStrategy) -> SearchState:
            # The archive path is for the first search, and the target score for `continue_beyond`.
            phase_request = replace(
                request,
                config=config,
                archive_path=None if archive_paths else request.archive_path,
                target_score=request.target_score if strategy.demonstrations else None,
            )
            search, archive_path = phase_request.run_search(pool, strategy)
            archive_paths.append(archive_path)
            return search

        config = request.config
        result = run_guided_search(game, guides, config, run_search, stops_on_stall=request.beyond)
        metrics = result.to_dict(alignment.start_s) | {"recovered_score": result.trajectory.score}
        summary = result.route_match.format_summary(alignment.start_s)
        trajectory = result.trajectory
        searches = result.searches
        if request.beyond and (
            beyond := continue_beyond(result, guides, [], config, run_search, request.beyond_cells)
        ):
            trajectory = beyond.trajectory
            searches = searches + beyond.searches
            metrics |= summarize_searches(trajectory, searches, result.shorten_frame_count)
            summary += f" {beyond.format_summary()}"
        save_trajectory(trajectory, request.trajectory_paths[0])
        hint = "Run it again with --pictures DIR to see the trajectory beside the video."
        if figure_directory := request.figure_directory:
            write_follow_figures(
                figure_directory, result, video, aligned.shard_directory, alignment
            )
            hint = f"Watch {figure_directory / SIDE_BY_SIDE_FILENAME}"
    metrics |= {
        "levels": max(search.max_level for search in searches),
        "scores": [trajectory.score],
        "archive": str(archive_paths[0]),
    }
    return metrics, f"{summary}\n{hint}"
