"""A small task in which only one long, exact action sequence scores."""

import numpy as np
from gymnasium.spaces import Discrete

from longplay.common.state import StatefulAttributes
from longplay.envs.interfaces import StepResult
from longplay.imitation.rewards import compute_checkpoint_reward
from longplay.imitation.start_states import RewindSampler
from longplay.imitation.trackers.embedding import EmbeddingTracker
from longplay.rl.config import PPOConfig
from longplay.rl.interfaces import FrameFeatures, ObservationBuilder, StartStateSampler, Task
from longplay.rl.rewards import compute_clipped_score_reward

LENGTH = 20
CORRECT_ACTIONS = np.random.default_rng(0).integers(4, size=LENGTH)
ONE_HOT = np.eye(LENGTH + 1, dtype=np.float32)
VIDEO_REWARD_ONLY = {"video_reward": 1, "game_reward": 0}
GAME_REWARD_ONLY = {"video_reward": 0, "game_reward": 1}
CORRIDOR_PPO = PPOConfig(
    actors=1, games=16, width=32, minibatch=64, learning_rate=0.003, barrier=0.002
)


class CorridorEnv(StatefulAttributes):
    """A frame is the position. A wrong action ends the episode, and the last position scores."""

    action_space = Discrete(4)
    state_attributes = ("positions",)

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.positions = np.zeros(num_envs, int)

    def reset(self):
        return self.positions.copy()

    def step(self, actions):
        is_correct = actions == CORRECT_ACTIONS[self.positions]
        self.positions += is_correct
        has_won = self.positions == LENGTH
        return StepResult(
            self.positions.copy(), 100.0 * has_won, ~is_correct, has_won | ~is_correct
        )

    def clone_state(self, env_index):
        return self.positions[env_index]

    def restore_state(self, env_index, state):
        self.positions[env_index] = state


class OneHotBuilder(ObservationBuilder):
    """Both the embedding and the observation are the one-hot position."""

    size = LENGTH + 1

    def encode_frames(self, frames, state):
        return FrameFeatures(frames, ONE_HOT[frames], np.ones(len(frames), bool))

    def reset(self, inputs):
        return inputs.features.frames

    def step(self, state, inputs):
        return inputs.features.frames, inputs.features.embeddings


def make_corridor_task(num_envs, seed, rewinds=True):
    return Task(
        env=CorridorEnv(num_envs),
        observation_builder=OneHotBuilder(),
        rewards={
            "video_reward": compute_checkpoint_reward,
            "game_reward": compute_clipped_score_reward,
        },
        tracker=EmbeddingTracker(ONE_HOT, threshold=0.7, window=2),
        start_state_sampler=RewindSampler(num_envs, 5, 0.5, seed)
        if rewinds
        else StartStateSampler(),
    )
