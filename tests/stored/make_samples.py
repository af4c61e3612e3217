"""Write a tiny sample of each stored format: python -m tests.stored.make_samples NAME.tar.xz

When a writer changes, add a bundle and keep the others: every later release must load them all.
Nothing here is trained or recorded. Weights repeat a pattern, and frames are stripes.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import torch

from longplay.common.executors import InProcessPool
from longplay.common.files import write_record
from longplay.embedder.metadata import EmbedderMetadata
from longplay.embedder.networks.heads import KeypointHeads
from longplay.embedder.networks.keypoint import KeypointEmbedder
from longplay.embedder.networks.paper import PaperEmbedder
from longplay.embedder.serialization import copy_embedder, save_embedder
from longplay.envs.emulator import LEFT, NOOP, RIGHT
from longplay.envs.frames import HALF_SIZE, SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG
from longplay.envs.trajectory import make_trajectory, save_trajectory
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.config import SearchConfig
from longplay.imitation.checkpoints import VideoCheckpoints, save_checkpoints
from longplay.imitation.curious import load_video_inputs
from longplay.imitation.imitate import make_video_components, save_imitation_agent
from longplay.imitation.observations.embedding import EmbeddingObservationBuilder
from longplay.imitation.observations.route import RouteObservationBuilder
from longplay.imitation.route.geometry import PLAYFIELD_HEIGHT
from longplay.imitation.route.trajectory_route import TrajectoryRoute, save_route
from longplay.imitation.settings import ImitateSettings
from longplay.rl.networks import ActorCritic
from longplay.rl.observations import PixelObservationBuilder
from longplay.rl.serialization import ROUTE_FILE, save_agent
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.decode import Box
from longplay.video.shards import (
    AUDIO_SAMPLES_PER_STEP,
    NUM_MEL_BANDS,
    Clip,
    pack_clip,
    write_shards,
)

GAME = "montezuma_revenge"
NUM_ACTIONS = 8
HIDDEN_SIZE = 4
PREFERRED_ACTION = 3  # Every sample policy takes it with a probability of almost 1.
SEARCH_CONFIG = SearchConfig(cells="ram", frames=1000, batch=1)
ALIGNMENT = AlignmentMetadata(
    screen=Box(-2, 4, 320, 420), start_s=1.5, end_s=1.9, match=0.9, begins="start", sound_lag_s=0.2
)


def make_pattern(*shape):
    return np.resize(np.float32([-3, 1, 4, -1, 5, -9, 2]) / 64, shape)


def fill_with_pattern(network):
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.copy_(torch.from_numpy(make_pattern(*parameter.shape)))
    return network


def make_striped_frames(frame_count, size):
    """Return gray frames with a white stripe, each brighter than the previous one."""
    frames = np.zeros((frame_count, size[1], size[0], 3), np.uint8)
    frames += np.arange(40, 40 + 30 * frame_count, 30, dtype=np.uint8)[:, None, None, None]
    frames[:, :, 16:32] = 255
    return frames


def make_video_clip():
    return Clip(
        frames=make_striped_frames(3, (SCREEN_WIDTH, SCREEN_HEIGHT)),
        log_mel=np.arange(3, dtype=np.float16)[:, None].repeat(NUM_MEL_BANDS, axis=1),
        waveform=np.full((3, AUDIO_SAMPLES_PER_STEP), -7, np.int8),
    )


def make_control_clip():
    return Clip(make_striped_frames(2, HALF_SIZE), controllable=np.array([True, False]))


def make_checkpoints(embedding_size, mean_embedding=None):
    embeddings = np.eye(3, embedding_size, dtype=np.float32)
    return VideoCheckpoints(embeddings, np.array([0, 2, 5]), mean_embedding)


def make_route():
    return TrajectoryRoute(
        player_color=np.array([74]),
        backgrounds=np.zeros((2, PLAYFIELD_HEIGHT, SCREEN_WIDTH), np.uint8),
        static_masks=np.ones((2, PLAYFIELD_HEIGHT, SCREEN_WIDTH), bool),
        exit_directions=np.array([1, 0]),
        prototype_visits=np.arange(2),
        is_timed=np.zeros(2, bool),
        visit_indices=np.arange(8) // 4,
        positions=np.column_stack([np.arange(8) * 20, np.full(8, 30)]),
        actions=np.full(8, PREFERRED_ACTION),
        frame_indices=np.arange(8) * 4,
        is_near_penalty=np.zeros(8, bool),
        pickup_waypoints=np.array([5]),
        pickup_scores=np.array([100]),
        score_glyphs=np.eye(11, 8 * 8, dtype=np.float32).reshape(11, 8, 8),
        score_origin=np.array([56, 6]),
    )


def make_policy(builder, num_value_heads=1):
    policy = ActorCritic(
        builder.size, NUM_ACTIONS, HIDDEN_SIZE, builder.make_encoder, num_value_heads
    )
    fill_with_pattern(policy)
    for name, buffer in policy.named_buffers():
        if name in policy.state_dict():  # The statistics of input normalization.
            buffer.copy_(torch.from_numpy(make_pattern(*buffer.shape)))
    with torch.no_grad():
        policy.actor.bias[PREFERRED_ACTION] = 20
    return policy


def write_samples(directory):
    trajectory = make_trajectory(GAME, [NOOP, RIGHT, RIGHT, LEFT], 0, frames_per_action=16)
    save_trajectory(trajectory, directory / "run.json")
    explore_game(GAME, SEARCH_CONFIG, 0, InProcessPool(), directory / "search.archive")
    write_shards(directory / "video", [pack_clip(make_video_clip(), "jpg")] * 2)
    write_record(directory / "video/alignment.json", ALIGNMENT)
    write_shards(directory / "control", [pack_clip(make_control_clip(), "png")])
    write_imitation_agents(directory)
    write_robust_agents(directory)
    write_curious_agents(directory)


def write_imitation_agents(directory):
    """Write an agent for each network, and the keypoint one's embedder and checkpoints."""
    metadata = EmbedderMetadata(
        game=GAME, videos={"stripes": "0" * 64}, videos_with_sound=["stripes"]
    )
    settings = ImitateSettings(window=2)
    embedder = fill_with_pattern(KeypointEmbedder())
    checkpoints = make_checkpoints(512)
    save_embedder(embedder, metadata, directory / "embedder", fill_with_pattern(KeypointHeads()))
    save_checkpoints(checkpoints, directory / "checkpoints.safetensors")
    policy = make_policy(EmbeddingObservationBuilder(embedder, NUM_ACTIONS))
    save_imitation_agent(
        policy, directory / "embedder", checkpoints, settings, directory / "imitating"
    )

    embedder = fill_with_pattern(PaperEmbedder())
    checkpoints = make_checkpoints(1024, make_pattern(1024))
    paper_directory = directory / "imitating-paper"
    save_embedder(embedder, metadata.model_copy(update={"network": "paper"}), paper_directory)
    components = make_video_components(embedder, GAME, checkpoints, settings, NUM_ACTIONS)
    policy = make_policy(components.observation_builder)
    save_imitation_agent(policy, paper_directory, checkpoints, settings, paper_directory)


def write_robust_agents(directory):
    save_route(make_route(), directory / "robust-route" / ROUTE_FILE)
    for method, observation, builder in (
        ("route", "route", RouteObservationBuilder(make_route(), NUM_ACTIONS)),
        ("backward", "pixels", PixelObservationBuilder()),
    ):
        save_agent(
            make_policy(builder),
            directory / f"robust-{method}",
            DEFAULT_EMULATOR_CONFIG,
            env=GAME,
            method=method,
            observation=observation,
            max_frames_between_rewards=600,
        )


def write_curious_agents(directory):
    copy_embedder(directory / "embedder", directory / "curious-video")
    flat_builder = EnvSpec(GAME).make_observation_builder()
    video_builder = load_video_inputs(directory / "embedder", GAME).builder
    for name, method, observation, builder, action_repeat in (
        ("curious", "rnd", "flat", flat_builder, 3),
        ("curious-video", "video", "embedding+pixels", video_builder, 1),
    ):
        save_agent(
            make_policy(builder, num_value_heads=2),
            directory / name,
            DEFAULT_EMULATOR_CONFIG,
            env=GAME,
            method=method,
            observation=observation,
            action_repeat=action_repeat,
        )


def write_bundle(path):
    with tempfile.TemporaryDirectory() as directory_name, tarfile.open(path, "x:xz") as bundle:
        directory = Path(directory_name)
        write_samples(directory)
        for file_path in sorted(filter(Path.is_file, directory.rglob("*"))):
            # Members have no owner and no timestamp, so that the bundle is reproducible.
            member = tarfile.TarInfo(file_path.relative_to(directory).as_posix())
            member.size = file_path.stat().st_size
            with file_path.open("rb") as file:
                bundle.addfile(member, file)


if __name__ == "__main__":
    write_bundle(sys.argv[1])
