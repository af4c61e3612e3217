"""The `play` command, and the `score` and `score-robust` stages."""

from functools import partial
from pathlib import Path

from longplay.common import files
from longplay.common.checkpointing import CheckpointManager
from longplay.common.config import parse_config
from longplay.common.errors import LongplayError
from longplay.envs.frames import FRAMES_PER_SECOND, SCREEN_HEIGHT, SCREEN_WIDTH, STEPS_PER_SECOND
from longplay.envs.trajectory import (
    Trajectory,
    iterate_step_screens,
    load_trajectory,
    save_trajectory,
)
from longplay.imitation.agents import load_agent
from longplay.imitation.checkpoints import VideoCheckpoints, load_checkpoints
from longplay.imitation.route.trajectory_route import load_route
from longplay.imitation.settings import ImitateSettings
from longplay.imitation.trackers.embedding import EmbeddingTracker
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.progress_distribution import ProgressDistribution
from longplay.pipeline.runtime.output_guard import OutputGuard
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.manifests import read_followed_name
from longplay.rl.config import EvaluationConfig
from longplay.rl.evaluation import EvaluationResult, evaluate_open_loop, evaluate_policy
from longplay.rl.interfaces import ProgressTracker
from longplay.rl.serialization import ROUTE_FILE, load_agent_metadata
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.drawing import stack_side_by_side, write_image
from longplay.video.encode import check_video_path, write_replay, write_trajectory_video
from longplay.video.shards import read_clips, read_frames_at

PREVIEW_COUNT = 22
PREVIEW_RADIUS = 2  # In checkpoints, around the median episode's last one.


def is_trajectory_path(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not path.is_dir()


def play_episodes(
    policy: Path | Trajectory,
    protocol: str,
    episodes: int,
    max_frames: int,
    seed: int,
    video_path: Path | None,
    trajectory_directory: Path | None,
    force: bool = False,
) -> EvaluationResult:
    """Evaluate an agent's directory, or a trajectory in open loop.

    `video_path` gets the median episode, and `trajectory_directory` every episode.
    """
    values = {"protocol": protocol, "games": episodes, "max_frames": max_frames}
    config = parse_config(EvaluationConfig, values, "play")
    if isinstance(policy, Trajectory):
        evaluate = partial(evaluate_open_loop, policy)
    elif is_trajectory_path(policy):
        evaluate = partial(evaluate_open_loop, load_trajectory(policy))
    else:
        evaluate = partial(evaluate_policy, partial(load_agent, policy))
    if video_path:
        check_video_path(video_path)
    if trajectory_directory:
        _check_trajectory_directory(trajectory_directory, force)
    other_options = config.model_dump(include={"max_frames"}, exclude_defaults=True).items()
    guard = OutputGuard(["play", policy, protocol, episodes, seed, *other_options], force)
    with guard.protect_paths([video_path] if video_path else []):
        result = evaluate(config, seed)
        if trajectory_directory:
            # Again, because another command may have written there during the evaluation.
            _check_trajectory_directory(trajectory_directory, force)
            for index, trajectory in enumerate(result.trajectories):
                save_trajectory(trajectory, trajectory_directory / f"game-{index:03}.json")
        if video_path:
            write_replay(video_path, result.get_median_trajectory())
    return result


def _check_trajectory_directory(directory: Path, force: bool) -> None:
    files.check_writable(directory / "game-000.json")
    if not force and any(directory.glob("game-*.json")):
        raise LongplayError(
            f"{directory} already holds episodes; choose another directory, or add --force"
        )


def run_score_stage(checkpoint_manager: CheckpointManager) -> None:
    """Evaluate the imitation agent, and record which checkpoints it reaches."""
    checkpoints = load_checkpoints(paths.VIDEO_CHECKPOINTS_FILE)
    settings = load_config_section("imitate", ImitateSettings)
    tracker = EmbeddingTracker.from_checkpoints(checkpoints, load_global_config().game, settings)
    result = _evaluate_agent(paths.IMITATION_AGENT_DIR, tracker, checkpoint_manager)
    metrics = result.get_metrics() | {"gated": checkpoints.milestones is not None}
    files.write_json(paths.METRICS_DIR / "score.json", {"policy": metrics})
    _write_checkpoint_progress(checkpoints, result)
    _write_episodes(result, paths.RESULTS_DIR)


def run_score_robust_stage(checkpoint_manager: CheckpointManager) -> None:
    """Evaluate the robustified agent, and record which waypoints it reaches."""
    result = _evaluate_agent(paths.ROBUST_AGENT_DIR, None, checkpoint_manager)
    if load_agent_metadata(paths.ROBUST_AGENT_DIR).observation == "route":
        route = load_route(paths.ROBUST_AGENT_DIR / ROUTE_FILE)
        distribution = ProgressDistribution.from_fields(
            times_s=(route.frame_indices / FRAMES_PER_SECOND).round(2).tolist(),
            furthest_indices=[episode.furthest_index for episode in result.episodes],
        )
        files.write_record(paths.ROBUST_PROGRESS_FILE, distribution, indent=None)
    files.write_json(paths.METRICS_DIR / "score-robust.json", {"robust": result.get_metrics()})
    _write_episodes(result, paths.ROBUST_RESULTS_DIR)


def _evaluate_agent(
    directory: Path, tracker: ProgressTracker | None, checkpoint_manager: CheckpointManager
) -> EvaluationResult:
    return evaluate_policy(
        partial(load_agent, directory),
        config=load_config_section("score", EvaluationConfig),
        seed=load_global_config().seed,
        tracker=tracker,
        checkpoint_manager=checkpoint_manager,
    )


def _write_checkpoint_progress(checkpoints: VideoCheckpoints, result: EvaluationResult) -> None:
    shard_directory = paths.SHARDS_DIR / read_followed_name()
    alignment = files.read_record(shard_directory / paths.ALIGNMENT_FILENAME, AlignmentMetadata)
    times_s = [round(alignment.get_step_time(step), 2) for step in checkpoints.video_steps.tolist()]
    skip_counts = [
        sum(
            index < episode.furthest_index and index not in episode.visited_indices
            for episode in result.episodes
        )
        for index in range(len(times_s))
    ]
    furthest_indices = [episode.furthest_index for episode in result.episodes]
    distribution = ProgressDistribution.from_fields(
        times_s=times_s, furthest_indices=furthest_indices, skip_counts=skip_counts
    )
    indices = distribution.select_preview_indices(PREVIEW_COUNT, PREVIEW_RADIUS)
    frame_size = SCREEN_WIDTH, SCREEN_HEIGHT
    frames = read_frames_at(shard_directory, checkpoints.video_steps[indices], frame_size)
    with files.recreate_directory(paths.IMITATION_PROGRESS_DIR) as directory:
        files.write_record(paths.IMITATION_PROGRESS_FILE, distribution, indent=None)
        for index, frame in zip(indices, frames, strict=True):
            write_image(directory / f"{index}.jpg", frame)


def _write_episodes(result: EvaluationResult, directory: Path) -> None:
    """Write every episode's score, and a video of the median episode beside the demonstration."""
    scores = {"scores": result.scores, "rooms": result.room_counts}
    files.write_json(directory / "games.json", scores, indent=None)
    name = read_followed_name()
    video_frames = (frame for clip in read_clips(paths.SHARDS_DIR / name) for frame in clip.frames)
    trajectory = result.get_median_trajectory()
    captions = f"agent: median episode, {trajectory.score} points", f"video: {name}"
    frames = stack_side_by_side(iterate_step_screens(trajectory), video_frames, captions)
    video_path = directory / "agent.mp4"
    write_trajectory_video(video_path, trajectory, frames, STEPS_PER_SECOND, preset="veryfast")
    for key, value in result.get_metrics().items():
        print(f"{key.replace('_', ' ')}: {value}")
    print(f"Watch the median episode in {video_path}")
