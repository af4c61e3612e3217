"""The Gymnasium wrappers, for single environments and in each autoreset mode."""

import runpy
from functools import partial
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
import torch
from ale_py.env import AtariEnv
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from longplay.common.errors import LongplayError
from longplay.embedder.networks.keypoint import EMBEDDING_SIZE, KeypointEmbedder
from longplay.envs.gymnasium_env import make_gymnasium_env
from longplay.imitation.checkpoints import VideoCheckpoints, save_checkpoints
from longplay.wrappers import (
    BonusWrapper,
    VectorBonusWrapper,
    VectorVideoRewardWrapper,
    VideoRewardWrapper,
)
from longplay.wrappers.base import AddedRewardWrapper, VectorAddedRewardWrapper
from tests.support.data import GAME, REPOSITORY_ROOT

ACTION = 5


class CounterEnv(gym.Env):
    """Observes 0, 1, 2 and so on, and in the next episode 10, 11, 12. Each step loses a life."""

    observation_space = gym.spaces.Box(0, 999, (1,))
    action_space = gym.spaces.Discrete(2, start=ACTION)

    def __init__(self, episode_length):
        self.episode_length = episode_length
        self.count = -10

    def reset(self, *, seed=None, options=None):
        self.count = self.count // 10 * 10 + 10
        return np.float32([self.count]), {"lives": 9}

    def step(self, action):
        self.count += 1
        has_ended = self.count % 10 == self.episode_length
        terminated = has_ended and self.episode_length == 2
        truncated = has_ended and self.episode_length > 2
        return np.float32([self.count]), 0.5, terminated, truncated, {"lives": 9 - self.count % 10}


class RecordingRewardModel:
    info_key = "added_reward"

    def __init__(self, num_envs):
        self.observations = {}
        self.transitions = [[] for _ in range(num_envs)]

    def reset_envs(self, env_indices, observations, lives):
        assert set(lives) == {9}
        for env_index, (observation,) in zip(env_indices, observations, strict=True):
            self.observations[env_index] = observation

    def compute_rewards(self, env_indices, actions, next_observations, lives):
        rows = zip(env_indices, next_observations, lives, strict=True)
        for env_index, (next_observation,), life_count in rows:
            assert life_count == 9 - next_observation % 10
            self.transitions[env_index].append((self.observations[env_index], next_observation))
            self.observations[env_index] = next_observation
        return np.ones(len(env_indices))


class BrightnessEnv(gym.Env):
    """Each pixel of the screen is the step index. An episode has six steps."""

    observation_space = gym.spaces.Box(0, 255, (210, 160, 3), np.uint8)
    action_space = gym.spaces.Discrete(18)

    def reset(self, *, seed=None, options=None):
        self.step_index = 0
        return np.zeros((210, 160, 3), np.uint8), {}

    def step(self, action):
        self.step_index += 1
        screen = np.full((210, 160, 3), self.step_index, np.uint8)
        return screen, 0.0, self.step_index == 6, False, {}


class BrightnessEmbedder(KeypointEmbedder):
    def forward(self, frames):
        embeddings = torch.eye(EMBEDDING_SIZE)[frames[:, 0, 0, 0].long()]
        output = super().forward(frames)
        return output._replace(
            embedding=embeddings, controllable_logits=torch.full([len(frames)], 9)
        )


@pytest.fixture
def video_paths(tmp_path, monkeypatch):
    """The wrappers' `embedder` and `checkpoints`, with one checkpoint per brightness level."""
    monkeypatch.setattr(
        "longplay.wrappers.video_reward.load_embedder",
        lambda directory: (BrightnessEmbedder(), SimpleNamespace(game=GAME)),
    )
    checkpoints = VideoCheckpoints(np.eye(9, EMBEDDING_SIZE, dtype=np.float32), np.arange(9))
    save_checkpoints(checkpoints, tmp_path / "checkpoints.safetensors")
    return tmp_path, tmp_path / "checkpoints.safetensors"


def collect_rewards(envs, step_count):
    """Return rewards of shape [num_envs, step_count], with manual resets if autoreset is off."""
    envs.reset(seed=0)
    rewards = []
    for _ in range(step_count):
        _, step_rewards, terminated, truncated, _ = envs.step(np.full(envs.num_envs, ACTION))
        rewards.append(step_rewards)
        has_ended = terminated | truncated
        if envs.metadata["autoreset_mode"] == AutoresetMode.DISABLED and has_ended.any():
            envs.reset(options={"reset_mask": has_ended})
    return np.array(rewards).T


def make_counter_envs(mode):
    return SyncVectorEnv([lambda: CounterEnv(2), lambda: CounterEnv(3)], autoreset_mode=mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_wrapper_rewards_no_transition_across_reset(mode):
    model = RecordingRewardModel(2)
    rewards = collect_rewards(VectorAddedRewardWrapper(make_counter_envs(mode), model), 6)
    assert model.transitions[0][:4] == [(0, 1), (1, 2), (10, 11), (11, 12)]
    assert model.transitions[1][:4] == [(0, 1), (1, 2), (2, 3), (10, 11)]
    expected = [1.5, 1.5, 0] * 2 if mode == AutoresetMode.NEXT_STEP else [1.5] * 6
    assert rewards[0].tolist() == expected


def test_single_wrapper_supports_reset_during_episode():
    model = RecordingRewardModel(1)
    env = AddedRewardWrapper(CounterEnv(3), model)
    for _ in range(2):
        env.reset()
        _, reward, _, _, info = env.step(ACTION)
    assert (reward, info["added_reward"]) == (1.5, 1)
    assert model.transitions == [[(0, 1), (10, 11)]]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_bonus_equals_single_bonus(mode):
    single_env = BonusWrapper(CounterEnv(2), "icm+simhash", weight=0.1)
    expected = []
    for _ in range(3):
        single_env.reset()
        expected += [single_env.step(ACTION)[1] for _ in range(2)]
    assert min(expected) > 0.5
    envs = SyncVectorEnv([lambda: CounterEnv(2)], autoreset_mode=mode)
    (rewards,) = collect_rewards(VectorBonusWrapper(envs, "icm+simhash", weight=0.1), 8)
    assert rewards[rewards > 0][:6].tolist() == expected


def test_autoreset_mode_ignores_shared_ale_metadata():
    envs = AtariVectorEnv(GAME, 2, autoreset_mode=AutoresetMode.SAME_STEP)
    AtariVectorEnv(GAME, 1)
    assert VectorBonusWrapper(envs, "simhash").mode == AutoresetMode.SAME_STEP


def test_zero_weight_leaves_rewards_unchanged():
    envs = VectorBonusWrapper(make_counter_envs(AutoresetMode.SAME_STEP), "rnd", weight=0)
    assert set(collect_rewards(envs, 140).ravel()) == {0.5}


def test_video_reward_wrapper_rejects_another_game(video_paths):
    VideoRewardWrapper(make_gymnasium_env("ALE/MontezumaRevenge-v5"), *video_paths)
    message = f"plays pitfall, but the embedder was trained on {GAME}"
    with pytest.raises(LongplayError, match=message):
        VideoRewardWrapper(make_gymnasium_env("ALE/Pitfall-v5"), *video_paths)
    with pytest.raises(LongplayError, match=message):
        VideoRewardWrapper(AtariEnv("pitfall"), *video_paths)
    with pytest.raises(LongplayError, match=message):
        VectorVideoRewardWrapper(gym.make_vec("ALE/Pitfall-v5", 1, "sync"), *video_paths)
    with pytest.raises(LongplayError, match='vectorization_mode="sync"'):
        VectorVideoRewardWrapper(gym.make_vec("ALE/MontezumaRevenge-v5", 1), *video_paths)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_video_reward_resets_with_each_episode(mode, video_paths):
    # The reward requires three controllable steps, and is delayed by one step.
    episode_rewards = [0, 0, 2, 1, 1, 1]
    single_env = VideoRewardWrapper(BrightnessEnv(), *video_paths, weight=2)
    single_env.reset()
    assert [single_env.step(0)[1] for _ in episode_rewards] == episode_rewards
    reset_rewards = [0] if mode == AutoresetMode.NEXT_STEP else []
    expected = episode_rewards + reset_rewards + episode_rewards
    envs = SyncVectorEnv([BrightnessEnv] * 2, autoreset_mode=mode)
    actual = collect_rewards(VectorVideoRewardWrapper(envs, *video_paths, weight=2), len(expected))
    assert actual.tolist() == [expected] * 2


def test_wrappers_reject_unsupported_arguments():
    with pytest.raises(LongplayError, match="discrete"):
        BonusWrapper(make_gymnasium_env("Pendulum-v1"), "rnd")
    with pytest.raises(LongplayError, match="bootstrap is not a bonus"):
        BonusWrapper(CounterEnv(2), "bootstrap")
    with pytest.raises(LongplayError, match="before any preprocessing"):
        VideoRewardWrapper(CounterEnv(2), "embedder", "checkpoints")


def test_stable_baselines_example_explores_more_with_bonus(request):
    # These small networks are much slower on several threads when the cores are busy.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    example = runpy.run_path(str(REPOSITORY_ROOT / "examples" / "sb3_bonus.py"))
    count_visited_states = example["count_visited_states"]
    assert count_visited_states(weight=1) > 1.2 * count_visited_states(weight=0)
