"""Train Stable-Baselines3's PPO on a Longplay bonus: python examples/sb3_bonus.py"""

import gymnasium as gym
from stable_baselines3 import PPO

from longplay.wrappers import BonusWrapper

GRID_SIZE = 20
LAKE_MAP = ["S" + "F" * (GRID_SIZE - 1)] + ["F" * GRID_SIZE] * (GRID_SIZE - 1)
"""It has no holes and no goal, so the bonus is the only reward."""


class VisitedStateRecorder(gym.ObservationWrapper):
    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self.visited_states: set[int] = set()

    def observation(self, observation: int) -> int:
        self.visited_states.add(observation)
        return observation


def count_visited_states(weight: float, seed: int = 0) -> int:
    lake = gym.make("FrozenLake-v1", desc=LAKE_MAP, is_slippery=False, max_episode_steps=40)
    recorder = VisitedStateRecorder(lake)
    env = BonusWrapper(recorder, "rnd", weight=weight, seed=seed)
    config = {"n_steps": 256, "batch_size": 128, "n_epochs": 4, "ent_coef": 0.03, "gamma": 0.9}
    PPO("MlpPolicy", env, learning_rate=0.003, **config, seed=seed, device="cpu").learn(5000)
    return len(recorder.visited_states)


if __name__ == "__main__":
    for weight in (0, 1):
        print(f"With a bonus weight of {weight}, PPO visits {count_visited_states(weight)} states.")
