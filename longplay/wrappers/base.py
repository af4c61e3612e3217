"""Wrappers that add a model's reward. In every autoreset mode, no transition crosses a reset."""

from typing import Any, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.vector.utils import iterate

from longplay.common.errors import LongplayError

SINGLE_ENV_INDICES = np.zeros(1, int)


class RewardModel(Protocol):
    """Each argument has one item for each of `env_indices`. `observations` follow `actions`."""

    info_key: str
    """The key of the added reward in `info`."""

    def reset_envs(
        self, env_indices: np.ndarray, observations: list, lives: np.ndarray
    ) -> None: ...

    def compute_rewards(
        self, env_indices: np.ndarray, actions: np.ndarray, observations: list, lives: np.ndarray
    ) -> np.ndarray: ...


class AddedRewardWrapper(gym.Wrapper):
    def __init__(self, env: gym.Env, reward_model: RewardModel) -> None:
        super().__init__(env)
        self.reward_model = reward_model

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[Any, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.reward_model.reset_envs(SINGLE_ENV_INDICES, [observation], _get_lives(info, 1))
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        added_reward = self.reward_model.compute_rewards(
            SINGLE_ENV_INDICES, np.reshape(action, 1), [observation], _get_lives(info, 1)
        ).item()
        info = info | {self.reward_model.info_key: added_reward}
        return observation, float(reward) + added_reward, terminated, truncated, info


class VectorAddedRewardWrapper(VectorWrapper):
    def __init__(self, env: VectorEnv, reward_model: RewardModel) -> None:
        super().__init__(env)
        self.reward_model = reward_model
        # All vector environments of ale-py share one `metadata`, with the mode of the newest.
        declared_mode = env.metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
        self.mode = AutoresetMode(getattr(env.unwrapped, "autoreset_mode", declared_mode))
        batch_size = getattr(env.unwrapped, "batch_size", self.num_envs)
        if batch_size not in (0, self.num_envs):
            raise LongplayError(
                f"batch_size is {batch_size}, but all {self.num_envs} environments must step "
                "together; leave batch_size unset"
            )
        self.pending_resets = np.zeros(self.num_envs, bool)
        """The environments whose next step is only a reset."""

    def reset(self, *, seed: Any = None, options: dict | None = None) -> tuple[Any, dict]:
        # Read the mask first, because the environment removes it from `options`.
        reset_mask = (options or {}).get("reset_mask", np.ones(self.num_envs, bool))
        observations, info = self.env.reset(seed=seed, options=options)
        self.pending_resets = self.pending_resets & ~reset_mask
        self._reset_reward_model(reset_mask, observations, info)
        return observations, info

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        next_observations = self._split_observations(observations)
        lives = _get_lives(info, self.num_envs)
        reset_mask = self.pending_resets
        stepped_indices = np.flatnonzero(~reset_mask)
        has_ended = terminated | truncated
        if self.mode == AutoresetMode.NEXT_STEP:
            self.pending_resets = has_ended
        elif self.mode == AutoresetMode.SAME_STEP and has_ended.any():
            reset_mask = has_ended
            final_lives = _get_lives(info.get("final_info", {}), self.num_envs)
            lives = np.where(has_ended, final_lives, lives)
            for env_index in np.flatnonzero(has_ended):
                next_observations[env_index] = info["final_obs"][env_index]
        added_rewards = np.zeros(self.num_envs)
        if len(stepped_indices):
            added_rewards[stepped_indices] = self.reward_model.compute_rewards(
                stepped_indices,
                np.asarray(actions)[stepped_indices],
                [next_observations[env_index] for env_index in stepped_indices],
                lives[stepped_indices],
            )
        self._reset_reward_model(reset_mask, observations, info)
        key = self.reward_model.info_key
        info = info | {key: added_rewards, f"_{key}": np.ones(self.num_envs, bool)}
        return observations, rewards + added_rewards, terminated, truncated, info

    def _reset_reward_model(self, reset_mask: np.ndarray, observations: Any, info: dict) -> None:
        if len(env_indices := np.flatnonzero(reset_mask)):
            env_observations = self._split_observations(observations)
            self.reward_model.reset_envs(
                env_indices,
                [env_observations[env_index] for env_index in env_indices],
                _get_lives(info, self.num_envs)[env_indices],
            )

    def _split_observations(self, observations: Any) -> list[Any]:
        return list(iterate(self.env.observation_space, observations))


def get_env_spaces(env: gym.Env | VectorEnv) -> tuple[gym.Space, gym.Space, int]:
    """Return one environment's observation space and action space, and the environment count."""
    if isinstance(env, VectorEnv):
        return env.single_observation_space, env.single_action_space, env.num_envs
    return env.observation_space, env.action_space, 1


def _get_lives(info: dict, num_envs: int) -> np.ndarray:
    return np.broadcast_to(info.get("lives", 0), num_envs)
