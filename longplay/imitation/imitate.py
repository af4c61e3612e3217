"""The task of imitating a video with the checkpoint reward, and its stored agent."""

from pathlib import Path
from typing import NamedTuple

from longplay.common.files import write_record
from longplay.embedder.serialization import AnyEmbedder, load_embedder, save_embedder
from longplay.envs.atari import AtariVectorEnv
from longplay.envs.emulator import get_shared_emulator
from longplay.envs.games import EmulatorConfig
from longplay.imitation.checkpoints import VideoCheckpoints, save_checkpoints
from longplay.imitation.observations import embedding
from longplay.imitation.rewards import compute_checkpoint_reward, compute_paper_reward
from longplay.imitation.settings import ImitateSettings
from longplay.imitation.start_states import RewindSampler
from longplay.imitation.trackers.embedding import EmbeddingTracker
from longplay.imitation.trackers.paper import PaperTracker
from longplay.rl.interfaces import ProgressTracker, RewardFunction, StartStateSampler, Task
from longplay.rl.networks import ActorCritic
from longplay.rl.rewards import compute_clipped_score_reward
from longplay.rl.serialization import save_agent

CHECKPOINTS_FILE = "checkpoints.safetensors"
SETTINGS_FILE = "imitate.json"


class VideoComponents(NamedTuple):
    observation_builder: embedding.EmbedderObservationBuilder
    tracker: ProgressTracker
    reward: RewardFunction


def make_video_components(
    embedder: AnyEmbedder,
    game: str,
    checkpoints: VideoCheckpoints,
    settings: ImitateSettings,
    num_actions: int,
) -> VideoComponents:
    """Return the observations, the tracker and the checkpoint reward of the embedder's method."""
    if embedder.name == "longplay":
        return VideoComponents(
            embedding.EmbeddingObservationBuilder(embedder, num_actions),
            EmbeddingTracker.from_checkpoints(checkpoints, game, settings),
            compute_checkpoint_reward,
        )
    assert checkpoints.mean_embedding is not None
    tracker = PaperTracker(checkpoints.embeddings, settings.threshold, settings.window)
    builder = embedding.PaperObservationBuilder(
        embedder, num_actions, tracker, checkpoints.mean_embedding
    )
    return VideoComponents(builder, tracker, compute_paper_reward)


def make_imitation_task(
    embedder_directory: Path,
    checkpoints: VideoCheckpoints,
    settings: ImitateSettings,
    num_envs: int,
    seed: int,
) -> Task:
    embedder, metadata = load_embedder(embedder_directory)
    emulator_config = EmulatorConfig(settings.action_set)
    num_actions = len(get_shared_emulator(metadata.game, emulator_config).action_set)
    builder, tracker, video_reward = make_video_components(
        embedder, metadata.game, checkpoints, settings, num_actions
    )
    sampler = StartStateSampler()
    if settings.progress_timeout_steps:
        sampler = RewindSampler(
            num_envs, settings.progress_timeout_steps, settings.rewind_probability, seed=seed + 1
        )
    return Task(
        env=AtariVectorEnv(
            metadata.game, num_envs, seed, builder.frame_reader, config=emulator_config
        ),
        observation_builder=builder,
        rewards={"video_reward": video_reward, "game_reward": compute_clipped_score_reward},
        tracker=tracker,
        start_state_sampler=sampler,
    )


def save_imitation_agent(
    policy: ActorCritic,
    embedder_directory: Path,
    checkpoints: VideoCheckpoints,
    settings: ImitateSettings,
    directory: Path,
) -> None:
    embedder, metadata = load_embedder(embedder_directory)
    save_embedder(embedder, metadata, directory)
    if embedder.name == "paper":
        # That policy observes its similarities to the checkpoints.
        save_checkpoints(checkpoints, directory / CHECKPOINTS_FILE)
        write_record(directory / SETTINGS_FILE, settings)
    emulator_config = EmulatorConfig(settings.action_set)
    save_agent(
        policy,
        directory,
        emulator_config,
        env=metadata.game,
        method="imitate",
        observation="embedding",
    )
