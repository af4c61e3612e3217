"""Training one exploring agent, as a command or as the stage `curious` or `curious-video`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.config import parse_config
from longplay.common.errors import LongplayError
from longplay.common.files import write_csv, write_json
from longplay.embedder.serialization import copy_embedder
from longplay.exploration.config import CuriousConfig, CuriousStageConfig
from longplay.exploration.curiosity.task import AgentInputs, make_ppo_config
from longplay.exploration.env_spec import EnvSpec, parse_env_spec
from longplay.exploration.registry import check_method, list_user_bonus_files
from longplay.exploration.train import ExplorationResult, train_explorer
from longplay.imitation.checkpoints import load_checkpoints
from longplay.imitation.curious import load_video_inputs
from longplay.imitation.settings import ImitateSettings
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.runtime.resume import compute_file_digests, open_resumable_output
from longplay.pipeline.workspace import paths
from longplay.rl.networks import ActorCritic
from longplay.rl.serialization import AgentMetadata, load_agent_metadata, load_policy, save_agent
from longplay.visualization.exploration import write_exploration_figures


def parse_overrides(env_name: str, overrides: Mapping[str, Any]) -> CuriousConfig:
    """Validate some of the `curious` params. Without `steps`, the environment sets the budget."""
    if overrides.get("steps") is None:
        overrides = {**overrides, "steps": EnvSpec(env_name).default_total_steps}
    return parse_config(CuriousConfig, overrides, "options")


def train_curious_agent(
    env_name: str,
    method: str,
    overrides: Mapping[str, Any],
    *,
    seed: int = 0,
    embedder_directory: Path | None = None,
    checkpoints_path: Path | None = None,
    initial_agent_directory: Path | None = None,
    output_directory: Path | None = None,
    force: bool = False,
) -> ExplorationResult:
    """Train one agent. With `output_directory`, save it there, and resume a stopped run."""
    config = parse_overrides(env_name, overrides)
    has_video = embedder_directory is not None
    env_spec = parse_env_spec(env_name, config, has_video)
    check_method(method, env_spec.kind, config, has_video, initial_agent_directory is not None)
    if checkpoints_path and not has_video:
        raise LongplayError("--checkpoints needs the --embedder that made them")
    metadata = _load_curious_metadata(initial_agent_directory) if initial_agent_directory else None
    if metadata and env_spec.is_atari:
        # The policy must observe the screen as it did in training.
        emulator_config = env_spec.emulator_config._replace(screen_mode=metadata.screen_mode)
        env_spec = replace(env_spec, emulator_config=emulator_config)

    inputs = initial_policy = imitate_config = None
    if embedder_directory:
        checkpoints = load_checkpoints(checkpoints_path, "longplay") if checkpoints_path else None
        if checkpoints and paths.DEMOS_FILE.exists():
            imitate_config = load_config_section("imitate", ImitateSettings)
        inputs = load_video_inputs(
            embedder_directory, env_spec.name, checkpoints, imitate_config, env_spec.emulator_config
        )
    if initial_agent_directory and metadata:
        initial_policy = _load_initial_policy(
            initial_agent_directory, metadata, env_spec, config, inputs
        )
    train = partial(
        train_explorer, env_spec, method, config, seed, inputs=inputs, initial_policy=initial_policy
    )
    if not output_directory:
        return train()

    input_paths = filter(None, (embedder_directory, checkpoints_path, initial_agent_directory))
    digests = compute_file_digests(*input_paths, *list_user_bonus_files(method))
    job_inputs = env_spec, method, config, seed, digests, imitate_config
    with open_resumable_output(output_directory, __name__, *job_inputs, force=force) as manager:
        # A third-party environment cannot be saved, and its code has no fingerprint.
        is_resumable = env_spec.kind != "gymnasium"
        result = train(checkpoint_manager=manager if is_resumable else NO_CHECKPOINTS)
        write_csv(output_directory / "curve.csv", result.curve)
        _write_outputs(result, env_spec, method, output_directory, embedder_directory)
    return result


def run_stage(checkpoint_manager: CheckpointManager, method: str) -> None:
    """Train one exploring agent on the game, without a video."""
    _train_in_workspace(checkpoint_manager, method, embedder_directory=None)


def run_video_stage(checkpoint_manager: CheckpointManager, method: str) -> None:
    """Train one exploring agent with the embedder and the followed video's checkpoint reward."""
    _train_in_workspace(checkpoint_manager, method, paths.EMBEDDER_DIR)


def _train_in_workspace(
    checkpoint_manager: CheckpointManager, method: str, embedder_directory: Path | None
) -> None:
    global_config = load_global_config()
    config = load_config_section("curious", CuriousStageConfig)
    env_spec = parse_env_spec(global_config.game, config, embedder_directory is not None)
    inputs = None
    if embedder_directory:
        has_reward = config.video_reward_weight > 0
        checkpoints = load_checkpoints(paths.VIDEO_CHECKPOINTS_FILE) if has_reward else None
        imitate_config = load_config_section("imitate", ImitateSettings)
        inputs = load_video_inputs(
            embedder_directory, env_spec.name, checkpoints, imitate_config, env_spec.emulator_config
        )
    stage = "curious-video" if embedder_directory else "curious"
    write_curve = partial(write_csv, paths.PLOTS_DIR / stage / f"{method}.csv")
    result = train_explorer(
        env_spec,
        method,
        config,
        global_config.seed,
        inputs=inputs,
        checkpoint_manager=checkpoint_manager,
        log_curve=write_curve,
    )
    write_curve(result.curve)
    _write_outputs(result, env_spec, method, paths.MODELS_DIR / stage / method, embedder_directory)
    write_json(paths.METRICS_DIR / stage / f"{method}.json", {"explorer": result.metrics})
    print(format_metrics(result.metrics))


def _load_curious_metadata(directory: Path) -> AgentMetadata:
    metadata = load_agent_metadata(directory)
    if metadata.num_value_heads != 2:
        raise LongplayError(
            f"the agent in {directory} was trained by {metadata.method}, without curiosity; "
            "give a directory from longplay curious --out"
        )
    return metadata


def _load_initial_policy(
    directory: Path,
    metadata: AgentMetadata,
    env_spec: EnvSpec,
    config: CuriousConfig,
    inputs: AgentInputs | None,
) -> ActorCritic:
    num_actions = env_spec.num_actions
    has_other_action_set = metadata.action_set != env_spec.emulator_config.action_set
    if has_other_action_set and metadata.num_actions != num_actions:
        raise LongplayError(f"the agent in {directory} needs --action-set {metadata.action_set}")
    builder = inputs.builder if inputs else env_spec.make_observation_builder()
    policy = load_policy(directory, metadata, builder, num_actions)
    if metadata.action_repeat != env_spec.action_repeat:
        raise LongplayError(f"the agent in {directory} needs --hold {metadata.action_repeat}")
    if metadata.hidden_size != make_ppo_config(env_spec, config).hidden_size:
        key = "nature_width" if env_spec.network == "nature" else "width"
        raise LongplayError(f"the agent in {directory} needs ppo.{key} {metadata.hidden_size}")
    return policy


def _write_outputs(
    result: ExplorationResult,
    env_spec: EnvSpec,
    method: str,
    directory: Path,
    embedder_directory: Path | None,
) -> None:
    write_exploration_figures(directory, env_spec, {method: [result]}, "map.png")
    observation = "pixels" if env_spec.network == "nature" else "flat"
    if embedder_directory:
        observation = "embedding+pixels"
        copy_embedder(embedder_directory, directory)
    if result.policy:
        save_agent(
            result.policy,
            directory,
            env_spec.emulator_config,
            env=env_spec.name,
            method=method,
            observation=observation,
            action_repeat=env_spec.action_repeat,
        )


def format_metrics(metrics: Mapping[str, float]) -> str:
    return "\n".join(
        f"{name.replace('_', ' ')}: {format_metric_value(value)}" for name, value in metrics.items()
    )


def format_metric_value(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
