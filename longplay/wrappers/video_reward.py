"""The checkpoint reward of a video, for Gymnasium's Atari environments."""

from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.utils import RecordConstructorArgs
from gymnasium.vector import VectorEnv

from longplay.common.errors import LongplayError
from longplay.embedder.serialization import load_embedder
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH, resize_frames
from longplay.envs.gymnasium_env import require_discrete
from longplay.envs.interfaces import StepResult
from longplay.imitation.checkpoints import load_checkpoints
from longplay.imitation.imitate import make_video_components
from longplay.imitation.settings import ImitateSettings
from longplay.rl.interfaces import AgentState, Transition, reset_agent_state, step_agent_state
from longplay.wrappers.base import AddedRewardWrapper, VectorAddedRewardWrapper, get_env_spaces


class VideoRewardWrapper(AddedRewardWrapper, RecordConstructorArgs):
    """Adds `weight` times the checkpoint reward, and reports it in `info["video_reward"]`.

    `embedder` and `checkpoints` are a workspace's `models/embedder` and
    `work/checkpoints.safetensors`. `rule` sets the matching threshold and window. Observations
    must be the game's unprocessed RGB screens.
    """

    def __init__(
        self,
        env: gym.Env,
        embedder: Path | str,
        checkpoints: Path | str,
        weight: float = 1.0,
        rule: ImitateSettings | None = None,
    ) -> None:
        RecordConstructorArgs.__init__(
            self, embedder=embedder, checkpoints=checkpoints, weight=weight, rule=rule
        )
        super().__init__(env, VideoRewardModel(env, embedder, checkpoints, weight, rule))


class VectorVideoRewardWrapper(VectorAddedRewardWrapper):
    """`VideoRewardWrapper` for a vector environment. Progress is tracked per environment."""

    def __init__(
        self,
        env: VectorEnv,
        embedder: Path | str,
        checkpoints: Path | str,
        weight: float = 1.0,
        rule: ImitateSettings | None = None,
    ) -> None:
        super().__init__(env, VideoRewardModel(env, embedder, checkpoints, weight, rule))


class VideoRewardModel:
    info_key = "video_reward"

    def __init__(
        self,
        env: gym.Env | VectorEnv,
        embedder_directory: Path | str,
        checkpoints_path: Path | str,
        weight: float,
        config: ImitateSettings | None,
    ) -> None:
        observation_space, action_space, num_envs = get_env_spaces(env)
        shape = observation_space.shape or ()
        if shape[1:] != (SCREEN_WIDTH, 3) or shape[0] < SCREEN_HEIGHT:
            raise LongplayError(
                f"the observation shape is {shape}, but the video reward needs RGB screens of "
                f"{SCREEN_HEIGHT}x{SCREEN_WIDTH}; wrap the environment before any preprocessing, "
                'and give gym.make_vec vectorization_mode="sync"'
            )
        embedder, metadata = load_embedder(Path(embedder_directory))
        _check_game(env, metadata.game)
        self.builder, self.tracker, self.reward_function = make_video_components(
            embedder,
            metadata.game,
            load_checkpoints(Path(checkpoints_path), embedder.name),
            config or ImitateSettings(),
            num_actions=int(require_discrete(action_space).n),
        )
        self.weight = weight
        self.lives = np.zeros(num_envs, int)
        self.state = self._reset_state(np.zeros((num_envs, *shape), np.uint8))

    def reset_envs(self, env_indices: np.ndarray, observations: list, lives: np.ndarray) -> None:
        self.state.assign_rows(env_indices, self._reset_state(observations))
        self.lives[env_indices] = lives

    def compute_rewards(
        self, env_indices: np.ndarray, actions: np.ndarray, observations: list, lives: np.ndarray
    ) -> np.ndarray:
        result = StepResult(
            frames=resize_frames(observations, self.builder.frame_size),
            score_deltas=np.zeros(len(env_indices)),
            life_lost=lives < self.lives[env_indices],
            terminated=np.zeros(len(env_indices), bool),
        )
        state = self.state.select_rows(env_indices)
        state, progress = step_agent_state(self.builder, self.tracker, state, actions, result)
        self.state.assign_rows(env_indices, state)
        self.lives[env_indices] = lives
        return self.weight * self.reward_function(Transition(result, progress, state.observations))

    def _reset_state(self, screens: list | np.ndarray) -> AgentState:
        frames = resize_frames(screens, self.builder.frame_size)
        return reset_agent_state(self.builder, self.tracker, frames)


def _check_game(env: gym.Env | VectorEnv, expected_game: str) -> None:
    base_env: Any = env.unwrapped
    specs = base_env.get_attr("spec") if hasattr(base_env, "get_attr") else [base_env.spec]
    games = [(spec.id, spec.kwargs.get("game")) for spec in specs if spec]
    for single_env in getattr(base_env, "envs", [base_env]):
        # An AtariEnv that was constructed without gym.make has no spec.
        if not single_env.unwrapped.spec:
            games.append(("AtariEnv", getattr(single_env.unwrapped, "_game", None)))
    for env_id, game in games:
        if game not in (None, expected_game):
            raise LongplayError(
                f"{env_id} plays {game}, but the embedder was trained on {expected_game}; "
                "use an embedder and checkpoints of that game"
            )
