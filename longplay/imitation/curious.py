"""Curiosity with a video: its embedder for the bonuses, and its checkpoint reward."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from longplay.common.errors import LongplayError
from longplay.embedder.serialization import HEADS_FILE, load_embedder, load_heads
from longplay.envs.emulator import get_shared_emulator
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig
from longplay.exploration.curiosity.task import AgentInputs
from longplay.imitation.checkpoints import VideoCheckpoints
from longplay.imitation.observations.embedding_and_pixels import EmbeddingAndPixelBuilder
from longplay.imitation.rewards import compute_checkpoint_reward
from longplay.imitation.settings import ImitateSettings
from longplay.imitation.start_states import RewindSampler
from longplay.imitation.trackers.embedding import EmbeddingTracker
from longplay.rl.interfaces import Task

FINAL_TIMEOUT_STEPS = 400  # At the video's end, an episode explores for this long.
FINAL_CHECKPOINT_MARGIN = 2  # The last checkpoints may be unreachable.


def load_video_inputs(
    embedder_directory: Path,
    game: str,
    video_checkpoints: VideoCheckpoints | None = None,
    imitate_config: ImitateSettings | None = None,
    emulator_config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG,
) -> AgentInputs:
    """Return the inputs from an embedder, with the reward for `video_checkpoints` if given."""
    embedder, metadata = load_embedder(embedder_directory)
    heads = load_heads(embedder_directory, metadata)
    if metadata.game != game:
        raise LongplayError(
            f"the embedder in {embedder_directory} is for {metadata.game}, not {game}"
        )
    if not heads:
        heads_path = embedder_directory / HEADS_FILE
        raise LongplayError(f"{heads_path} is missing; train-embedder writes it")
    if video_checkpoints and video_checkpoints.mean_embedding is not None:
        raise LongplayError(
            f"the checkpoints are from the paper network, not from {embedder_directory}"
        )
    if embedder.name != "longplay":
        raise LongplayError(
            f"{embedder_directory} must be from train-embedder, with the longplay network"
        )
    num_actions = len(get_shared_emulator(game, emulator_config).action_set)
    inputs = AgentInputs(EmbeddingAndPixelBuilder(embedder, num_actions), heads.tdc)
    if not video_checkpoints:
        return inputs
    config = imitate_config or ImitateSettings()
    return replace(
        inputs, add_video_reward=partial(add_video_reward, video_checkpoints, game, config)
    )


def add_video_reward(
    video_checkpoints: VideoCheckpoints, game: str, config: ImitateSettings, task: Task, seed: int
) -> Task:
    """Return `task` with the checkpoint reward, and with the episode boundaries of imitation."""
    sampler = task.start_state_sampler
    if config.progress_timeout_steps:
        sampler = RewindSampler(
            num_envs=task.env.num_envs,
            timeout_steps=config.progress_timeout_steps,
            rewind_probability=config.rewind_probability,
            seed=seed + 1,
            final_index=len(video_checkpoints.embeddings) - 1 - FINAL_CHECKPOINT_MARGIN,
            final_timeout_steps=FINAL_TIMEOUT_STEPS,
        )
    return replace(
        task,
        rewards={**task.rewards, "video_reward": compute_checkpoint_reward},
        tracker=EmbeddingTracker.from_checkpoints(video_checkpoints, game, config),
        start_state_sampler=sampler,
    )
