"""The `robustify` command and stage: from trajectories to an agent's directory."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from longplay.common.checkpointing import CheckpointManager
from longplay.common.config import parse_config
from longplay.common.errors import LongplayError
from longplay.common.files import read_json, write_csv, write_json, write_text
from longplay.envs.frames import FRAMES_PER_SECOND, FRAMES_PER_STEP
from longplay.envs.games import EmulatorConfig, get_game_spec
from longplay.envs.trajectory import Trajectory, load_trajectory
from longplay.imitation.robustify import (
    CannotRobustifyError,
    RobustifyResult,
    robustify_trajectories,
    train_without_demonstration,
)
from longplay.imitation.route.trajectory_route import save_route
from longplay.imitation.settings import RobustifyConfig
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.runtime.resume import open_resumable_output
from longplay.pipeline.workspace import paths
from longplay.rl.config import PPOLossConfig
from longplay.rl.serialization import ROUTE_FILE, save_agent
from longplay.video.drawing import write_image

STAGE_CURVE_FILE = paths.PLOTS_DIR / "robustify.csv"
TRAJECTORY_NAMES = {"beyond": "trajectory beyond the video", "follow": "recovered trajectory"}


def train_robust_agent(
    sources: Sequence[Path | Trajectory],
    output_directory: Path,
    overrides: Mapping[str, Any],
    ppo_overrides: Mapping[str, Any] | None,
    seed: int,
    force: bool = False,
) -> tuple[dict[str, Any], str]:
    """Return the metrics and a summary. `ppo_overrides` applies to either method's PPO block."""
    ppo_block = dict(ppo_overrides or {})
    # Alone first, so that an invalid key is reported once.
    parse_config(PPOLossConfig, ppo_block, "ppo")
    ppo_blocks = {"route_ppo": ppo_block, "backward_ppo": ppo_block}
    config = parse_config(RobustifyConfig, {**overrides, **ppo_blocks}, "robustify")
    if not sources:
        raise LongplayError("robustify needs at least one trajectory")
    trajectories = [
        load_trajectory(source) if isinstance(source, Path) else source for source in sources
    ]
    with open_resumable_output(
        output_directory, __name__, trajectories, config, seed, force=force
    ) as checkpoint_manager:
        result = robustify_trajectories(trajectories, config, seed, checkpoint_manager)
        return _write_result(result, config, output_directory, output_directory / "curve.csv")


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    """Robustify the recovered trajectory, or apply a fallback and record why."""
    config = load_config_section("robustify", RobustifyConfig)
    result, source, fallbacks = _train_from_first_usable_source(config, checkpoint_manager)
    metrics, summary = _write_result(result, config, paths.ROBUST_AGENT_DIR, STAGE_CURVE_FILE)
    game_spec = get_game_spec(result.failure_point.trajectory.game)
    if source == "none":
        metrics = {"method": "ppo", "frames": metrics["frames"], "stalled": False}
    elif config.method == "auto" and game_spec.has_ram_map and not result.route:
        fallbacks.append("The trajectory has no route, so the backward method was used.")
    metrics = {"source": source, "fallback": " ".join(fallbacks) or None, **metrics}
    write_json(paths.METRICS_DIR / "robustify.json", {"robustify": metrics})
    print(*fallbacks, summary)


def _train_from_first_usable_source(
    config: RobustifyConfig, checkpoint_manager: CheckpointManager
) -> tuple[RobustifyResult, str, list[str]]:
    """Return the result, the stage whose trajectories it used, and a sentence per fallback."""
    # CannotRobustifyError precedes training, so the attempts can share one training checkpoint.
    arguments = (
        config,
        load_global_config().seed,
        checkpoint_manager,
        partial(write_csv, STAGE_CURVE_FILE),
    )
    cause = "The video was not followed"
    follow_metrics = read_json(paths.METRICS_DIR / "follow.json")
    paths_by_source = {}
    if (
        "beyond" in follow_metrics
        and follow_metrics["beyond"]["score"] > follow_metrics["guided"]["score"]
    ):
        paths_by_source["beyond"] = paths.BEYOND_TRAJECTORY_FILE
    if follow_metrics["guided"]["followed"] != 0:
        paths_by_source["follow"] = paths.RECOVERED_TRAJECTORY_FILE
    fallbacks: list[str] = []
    for source, path in paths_by_source.items():
        try:
            return robustify_trajectories([load_trajectory(path)], *arguments), source, fallbacks
        except CannotRobustifyError as error:
            cause = f"The {TRAJECTORY_NAMES[source]} cannot be robustified ({error})"
            fallbacks = [f"{cause}, so the robustified agent learned from the recovered one."]

    trajectories = list(map(load_trajectory, sorted(paths.EXPLORE_TRAJECTORIES_DIR.glob("*.json"))))
    long_trajectories = [item for item in trajectories if item.frames >= FRAMES_PER_SECOND]
    try:
        result = robustify_trajectories(long_trajectories or trajectories, *arguments)
    except CannotRobustifyError as error:
        cause += f", and the unguided search's trajectories cannot be robustified ({error})"
        if config.method != "auto":
            raise LongplayError(
                f"robustify.method is {config.method}, and no agent was made. {cause}. "
                "Raise explore.frames, or set robustify.method to auto"
            ) from None
        fallback = f"{cause}, so plain PPO on the game's reward replaced robustification."
        return train_without_demonstration(trajectories[0], *arguments), "none", [fallback]
    fallback = f"{cause}, so the robustified agent learned from the unguided search."
    return result, "explore", [fallback]


def _write_result(
    result: RobustifyResult, config: RobustifyConfig, directory: Path, curve_path: Path
) -> tuple[dict[str, Any], str]:
    failure_point = result.failure_point
    method = "route" if result.route else "backward"
    if result.route:
        save_route(result.route, directory / ROUTE_FILE)
    save_agent(
        result.training.policy,
        directory,
        EmulatorConfig(config.action_set),
        env=failure_point.trajectory.game,
        method=method,
        observation="route" if result.route else "pixels",
        max_frames_between_rewards=result.max_frames_between_rewards,
    )
    write_csv(curve_path, result.training.curve)
    preview_path = directory / paths.FAILURE_POINT_FILENAME
    write_image(preview_path, failure_point.draw_preview())
    write_text(directory / paths.VERDICT_FILENAME, f"{failure_point.description}\n")
    metrics = {
        "method": method,
        "frames": max(result.training.sampler_metrics) * FRAMES_PER_STEP,
        "run_score": failure_point.trajectory.score,
        "stalled": failure_point.is_stalled,
        "spot_s": round(failure_point.frame_index / FRAMES_PER_SECOND, 1),
    }
    return metrics, f"{failure_point.description} See {preview_path}"
