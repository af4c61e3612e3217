"""Gymnasium environments as a `VectorEnv`, and the preprocessing of their observations."""

from collections.abc import Callable
from typing import Any

import ale_py
import gymnasium as gym
import numpy as np
from gymnasium import spaces

from longplay.common.errors import LongplayError
from longplay.common.state import State, UnsupportedStateError
from longplay.envs.coverage import compute_frame_cell_ids
from longplay.envs.frames import DOWNSCALED_SIZE, ImageSize, resize_frame
from longplay.envs.interfaces import StepResult

MAX_OBSERVATION_SIZE = 20_000
MAX_UNRESIZED_SIDE = 32  # A larger image is resized and converted to grayscale.


def make_gymnasium_env(env_id: str) -> gym.Env:
    gym.register_envs(ale_py)
    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return gym.make(env_id)


def require_discrete(space: spaces.Space) -> spaces.Discrete:
    if not isinstance(space, spaces.Discrete):
        raise LongplayError(
            f"the action space is {space}; choose an environment with discrete actions"
        )
    return space


def make_preprocessor(
    space: spaces.Space, frame_size: ImageSize = DOWNSCALED_SIZE
) -> Callable[[Any], np.ndarray]:
    """Return the function that converts an observation in `space` to an image or a vector."""
    if isinstance(space, spaces.Dict) and "image" in space.spaces:
        # As in MiniGrid, whose other entries are text.
        preprocess_image = make_preprocessor(space["image"], frame_size)
        return lambda observation: preprocess_image(observation["image"])
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3, 4):
        if len(space.shape) == 4:
            image_space = spaces.Box(0, 255, space.shape[1:], np.uint8)
            preprocess_image = make_preprocessor(image_space, frame_size)
            return lambda frame_stack: preprocess_image(frame_stack[-1])
        if max(space.shape) <= MAX_UNRESIZED_SIDE:
            return lambda image: np.atleast_3d(image).copy()
        return lambda image: _resize_to_grayscale(np.atleast_3d(image), frame_size)
    if not space.is_np_flattenable or spaces.flatdim(space) > MAX_OBSERVATION_SIZE:
        raise LongplayError(
            f"observations must be images or at most {MAX_OBSERVATION_SIZE:,} numbers"
        )
    flat_space: Any = spaces.flatten_space(space)
    low = np.float64(flat_space.low)
    high = np.float64(flat_space.high)
    # A narrow range, such as MountainCar's velocity, is widened to span several coverage cells.
    scale = np.where(high > low, np.minimum(high / 2 - low / 2, 1), 1)
    return lambda observation: (spaces.flatten(space, observation) / scale).astype(np.float32)


def _resize_to_grayscale(image: np.ndarray, size: ImageSize) -> np.ndarray:
    if image.shape[0] < image.shape[2]:  # Channels first.
        image = image.transpose(1, 2, 0)
    return np.atleast_3d(resize_frame(image, size)).mean(axis=2).astype(np.uint8)


class GymnasiumVectorEnv:
    """Gymnasium cannot clone states, so a restore starts a new episode and a run cannot resume."""

    def __init__(
        self, env_id: str, num_envs: int, seed: int, frame_size: ImageSize = DOWNSCALED_SIZE
    ) -> None:
        self.num_envs = num_envs
        self.seed = seed
        self.envs = [make_gymnasium_env(env_id) for _ in range(num_envs)]
        native_space = require_discrete(self.envs[0].action_space)
        self.action_offset = native_space.start
        self.action_space: spaces.Discrete = spaces.Discrete(native_space.n)
        self.preprocess = make_preprocessor(self.envs[0].observation_space, frame_size)

    def reset(self) -> np.ndarray:
        seeds = np.random.SeedSequence(self.seed).generate_state(self.num_envs).tolist()
        observations = [env.reset(seed=seed)[0] for env, seed in zip(self.envs, seeds, strict=True)]
        return np.stack([self.preprocess(observation) for observation in observations])

    def step(self, actions: np.ndarray) -> StepResult:
        native_actions = (actions + self.action_offset).tolist()
        results = [env.step(action) for env, action in zip(self.envs, native_actions, strict=True)]
        observations, rewards, terminated, truncated, _ = zip(*results, strict=True)
        frames = np.stack([self.preprocess(observation) for observation in observations])
        return StepResult(
            frames=frames,
            score_deltas=np.array(rewards, float),
            life_lost=np.zeros(self.num_envs, bool),
            terminated=np.array(terminated, bool),
            truncated=np.array(truncated, bool),
            coverage_cell_ids=compute_frame_cell_ids(frames),
        )

    def clone_state(self, env_index: int) -> None:
        return None

    def restore_state(self, env_index: int, state: None) -> np.ndarray:
        return self.preprocess(self.envs[env_index].reset()[0])

    def state_dict(self) -> State:
        raise UnsupportedStateError("a Gymnasium environment")

    def load_state_dict(self, state: State) -> None:
        raise UnsupportedStateError("a Gymnasium environment")
