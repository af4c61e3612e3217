"""Intrinsic rewards for Gymnasium environments."""

from copy import deepcopy

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv

from longplay.envs.gymnasium_env import make_preprocessor, require_discrete
from longplay.exploration.curiosity.combine import WeightedBonusSum, load_bonus_specs
from longplay.exploration.curiosity.model import MINIBATCH_SIZE, BonusContext
from longplay.rl.interfaces import TransitionBatch, concatenate_batches
from longplay.wrappers.base import AddedRewardWrapper, VectorAddedRewardWrapper, get_env_spaces

NORMALIZER_DISCOUNT = 0.99


class BonusWrapper(AddedRewardWrapper, RecordConstructorArgs):
    """Adds `weight` times the bonus `method`, such as "rnd" or "icm+simhash=0.5", to the reward.

    `info["bonus"]` is the added reward. The bonus trains online, on the wrapper's transitions.
    """

    def __init__(self, env: gym.Env, method: str, weight: float = 1.0, seed: int = 0) -> None:
        RecordConstructorArgs.__init__(self, method=method, weight=weight, seed=seed)
        super().__init__(env, OnlineBonusModel(env, method, weight, seed))


class VectorBonusWrapper(VectorAddedRewardWrapper):
    """`BonusWrapper` for a vector environment, whose environments share one bonus."""

    def __init__(self, env: VectorEnv, method: str, weight: float = 1.0, seed: int = 0) -> None:
        super().__init__(env, OnlineBonusModel(env, method, weight, seed))


class OnlineBonusModel:
    """Rewards each transition at once, and updates the bonuses once per minibatch."""

    info_key = "bonus"

    def __init__(self, env: gym.Env | VectorEnv, method: str, weight: float, seed: int) -> None:
        observation_space, action_space, num_envs = get_env_spaces(env)
        self.preprocess = make_preprocessor(observation_space)
        self.action_space = require_discrete(action_space)
        self.weight = weight
        # Sample from a copy, so that the space's own random stream is unchanged.
        example = self._flatten_observations([deepcopy(observation_space).sample()])
        self.observations = example.repeat(num_envs, axis=0)
        self.episode_starts = np.ones(num_envs, bool)
        context = BonusContext(
            observation_size=example.size,
            num_actions=int(self.action_space.n),
            num_envs=num_envs,
            rng=np.random.default_rng(seed),
        )
        self.bonuses = WeightedBonusSum(load_bonus_specs(method), context, NORMALIZER_DISCOUNT)
        self.pending_batches: list[TransitionBatch] = []
        self.pending_row_count = 0

    def reset_envs(self, env_indices: np.ndarray, observations: list, lives: np.ndarray) -> None:
        self.observations[env_indices] = self._flatten_observations(observations)
        self.episode_starts[env_indices] = True

    def compute_rewards(
        self, env_indices: np.ndarray, actions: np.ndarray, observations: list, lives: np.ndarray
    ) -> np.ndarray:
        batch = TransitionBatch(
            observations=self.observations[env_indices],
            actions=(actions - self.action_space.start).astype(np.int64),
            next_observations=self._flatten_observations(observations),
            episode_starts=self.episode_starts[env_indices],
            env_indices=env_indices,
        )
        self.observations[env_indices] = batch.next_observations
        self.episode_starts[env_indices] = False
        self.pending_batches.append(batch)
        self.pending_row_count += len(env_indices)
        # Trainers often step their environments with gradients disabled.
        with torch.inference_mode(False), torch.enable_grad():
            reward_sums, _ = self.bonuses.compute_rewards(batch)
            if self.pending_row_count >= MINIBATCH_SIZE:
                self.bonuses.update(concatenate_batches(self.pending_batches))
                self.pending_batches = []
                self.pending_row_count = 0
        return self.weight * reward_sums.sum(axis=1)

    def _flatten_observations(self, observations: list) -> np.ndarray:
        return np.stack([self.preprocess(observation).ravel() for observation in observations])
