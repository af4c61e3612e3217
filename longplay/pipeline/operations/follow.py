"""The `follow` stage: recover a trajectory from a video by guided search.

`follow_command` imports this module, so modules that load torch are imported inside `run_stage`.
"""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import read_record, write_csv, write_json, write_text
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.envs.trajectory import save_trajectory
from longplay.exploration.go_explore.atari import SearchStrategy, explore_with_default_archive
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.search import SearchState
from longplay.imitation.route.video_route import RouteExtractionError
from longplay.imitation.settings import FollowConfig
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from longplay.pipeline.runtime.pools import open_pool
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.manifests import read_followed_name, read_manifest
from longplay.video.alignment.metadata import AlignmentMetadata, make_mid_game_error
from longplay.video.shards import read_frames
from longplay.visualization.routes import (
    write_route_sheet,
    write_side_by_side_video,
    write_stall_sheet,
)

if TYPE_CHECKING:
    from longplay.embedder.serialization import AnyEmbedder
    from longplay.imitation.guided_search.cells import GuidedCells
    from longplay.imitation.guided_search.search import GuidedSearchResult

SIDE_BY_SIDE_FILENAME = "beside.mp4"

logger = logging.getLogger(__name__)


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    from longplay.embedder.serialization import load_embedder
    from longplay.imitation.beyond.search import continue_beyond
    from longplay.imitation.guided_search.search import create_guides, run_guided_search
    from longplay.imitation.route.video_events import read_video_score

    global_config = load_global_config()
    follow_config = load_config_section("follow", FollowConfig)
    config = SearchConfig(**follow_config.model_dump(exclude={"beyond"}))
    game = global_config.game
    name = read_followed_name()
    shard_directory = paths.SHARDS_DIR / name
    alignment = _read_alignment(name)
    if alignment.begins == "mid-game":
        raise make_mid_game_error(name)
    embedder, _ = load_embedder(paths.EMBEDDER_DIR)
    try:
        guides = create_guides(embedder, game, read_frames(shard_directory))
    except RouteExtractionError as error:
        # The other stages do not need this one's trajectory, and work with any embedder and game.
        summary = f"Nothing was followed: {error}."
        logger.warning(summary)
        video_score = read_video_score(game, read_frames(shard_directory))
        guided_metrics = {"followed": 0, "video_score": video_score, "failure_reason": summary}
        _write_stage_results({"guided": guided_metrics}, summary)
        return
    with open_pool() as pool:

        def run_search(config: SearchConfig, strategy: SearchStrategy) -> SearchState:
            module = (
                f"longplay.imitation.{'beyond' if strategy.demonstrations else 'guided_search'}"
            )
            stem = paths.RESUME_DIR / f"follow-{compute_code_fingerprint(f'{module}.search')[:8]}"
            return explore_with_default_archive(
                stem, game, config, global_config.seed, pool, strategy=strategy
            )[0]

        result = run_guided_search(
            game,
            guides,
            config,
            run_search,
            stops_on_stall=follow_config.beyond,
            checkpoint_manager=checkpoint_manager,
        )
        match_summary = result.route_match.format_summary(alignment.start_s)
        summary = f"Score {result.trajectory.score}. {match_summary}"
        metrics = {"guided": result.to_dict(alignment.start_s)}
        is_failure = metrics["guided"]["followed"] == 0
        metrics["guided"]["failure_reason"] = match_summary if is_failure else None
        save_trajectory(result.trajectory, paths.RECOVERED_TRAJECTORY_FILE)
        if follow_config.beyond:
            other_guides = _create_other_guides(embedder, game, name)
            if beyond := continue_beyond(result, guides, other_guides, config, run_search):
                save_trajectory(beyond.trajectory, paths.BEYOND_TRAJECTORY_FILE)
                metrics["beyond"] = beyond.to_dict()
                summary += f" {beyond.format_summary()}"
    write_follow_figures(paths.FOLLOW_RESULTS_DIR, result, name, shard_directory, alignment)
    _write_stage_results(metrics, summary)
    print(f"{summary}\nWatch {paths.FOLLOW_RESULTS_DIR / SIDE_BY_SIDE_FILENAME}")


def _read_alignment(name: str) -> AlignmentMetadata:
    return read_record(paths.SHARDS_DIR / name / paths.ALIGNMENT_FILENAME, AlignmentMetadata)


def _create_other_guides(
    embedder: "AnyEmbedder", game: str, followed_name: str
) -> list[list["GuidedCells"]]:
    """Return the guides of each training video that shows a game from its start."""
    from longplay.imitation.guided_search.search import create_guides

    guides = []
    for name in read_manifest("training"):
        if name != followed_name and _read_alignment(name).begins != "mid-game":
            try:
                guides.append(create_guides(embedder, game, read_frames(paths.SHARDS_DIR / name)))
            except RouteExtractionError as error:
                logger.warning("The search beyond the video does not use %s: %s.", name, error)
    return guides


def _write_stage_results(metrics: dict[str, Any], summary: str) -> None:
    write_json(paths.METRICS_DIR / "follow.json", metrics)
    write_text(paths.FOLLOW_RESULTS_DIR / paths.VERDICT_FILENAME, f"{summary}\n")


def write_follow_figures(
    directory: Path,
    result: "GuidedSearchResult",
    video: str,
    shard_directory: Path,
    alignment: AlignmentMetadata,
) -> None:
    match = result.route_match
    write_route_sheet(directory / "route.png", match.route, shard_directory, alignment.start_s)
    stall_path = directory / paths.STALL_FILENAME
    if match.stall_step is not None:
        write_stall_sheet(
            stall_path, result.trajectory, match.stall_step, shard_directory, alignment.start_s
        )
    else:
        stall_path.unlink(missing_ok=True)
    write_side_by_side_video(
        directory / SIDE_BY_SIDE_FILENAME,
        result.trajectory,
        match.matched_steps,
        shard_directory,
        name=Path(video).name,
    )
    rows = [
        {"run_s": step / STEPS_PER_SECOND, "video_s": alignment.get_step_time(video_step)}
        for step, video_step in match.matched_steps.tolist()
    ]
    write_csv(directory / paths.TIME_MATCHES_FILENAME, rows)
