"""Compare Longplay's PPO with Stable-Baselines3's, using its Atari network and hyperparameters.

    python -m benchmarks.ppo_speed

Both run eight environments of Montezuma's Revenge with sticky actions and a stack of four
grayscale frames; start-up is not timed. Then both learn Catch from pixels, with three seeds.
"""

import time
from functools import partial
from statistics import median

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env, make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from longplay.common.devices import supports_bf16
from longplay.common.state import StatefulAttributes
from longplay.envs.atari import AtariVectorEnv
from longplay.envs.frames import GRAYSCALE_SIDE, read_grayscale
from longplay.envs.games import DEFAULT_GAME
from longplay.envs.interfaces import StepResult, VectorEnv
from longplay.rl.config import PPOConfig
from longplay.rl.interfaces import Task
from longplay.rl.networks import FRAME_STACK_SIZE
from longplay.rl.observations import PixelObservationBuilder
from longplay.rl.ppo import train_ppo
from longplay.rl.rewards import compute_clipped_score_reward

NUM_ENVS = 8
ROLLOUT_STEPS = 128
BATCH_SIZE = NUM_ENVS * ROLLOUT_STEPS
CONFIG = PPOConfig(
    games=NUM_ENVS // 2,
    horizon=ROLLOUT_STEPS,
    epochs=4,
    minibatch=256,
    learning_rate=0.00025,
    gae_lambda=0.95,
    clip=0.1,
    entropy=0.01,
    barrier=0,
    fade=0,
    discount=0.99,
    max_gradient=0.5,
    width=512,
)
make_sb3_ppo = partial(
    PPO,
    "CnnPolicy",
    device="cpu",
    n_steps=CONFIG.rollout_steps,
    n_epochs=CONFIG.epochs,
    batch_size=CONFIG.minibatch_size,
    learning_rate=CONFIG.learning_rate,
    gae_lambda=CONFIG.gae_lambda,
    clip_range=CONFIG.clip_range,
    ent_coef=CONFIG.entropy_weight,
)
TIMED_UPDATES = 8
CATCH_UPDATES = 8
NUM_SEEDS = 3
GRID_SIZE = 6
CELL_SIZE_PX = GRAYSCALE_SIDE // GRID_SIZE


class CatchVectorEnv(StatefulAttributes):
    """A paddle must catch a ball that falls in one of six columns. Random play catches 1 in 6."""

    action_space = gym.spaces.Discrete(3)
    state_attributes = ("rng", "states")

    def __init__(self, num_envs: int, seed: int) -> None:
        self.num_envs = num_envs
        self.rng = np.random.default_rng(seed)
        self.states = np.zeros((num_envs, 3), int)

    def reset(self) -> np.ndarray:
        self.states[:] = -1, 0, GRID_SIZE // 2
        return self._render_frames()

    def step(self, actions: np.ndarray) -> StepResult:
        ball_x, ball_y, paddle_x = self.states.T
        ball_x[ball_x < 0] = self.rng.integers(GRID_SIZE, size=np.count_nonzero(ball_x < 0))
        ball_y += 1
        paddle_x[:] = (paddle_x + actions - 1).clip(0, GRID_SIZE - 1)
        terminated = ball_y == GRID_SIZE - 1
        rewards = (terminated & (ball_x == paddle_x)).astype(float)
        return StepResult(
            self._render_frames(), rewards, life_lost=terminated, terminated=terminated
        )

    def clone_state(self, env_index: int) -> np.ndarray:
        return self.states[env_index].copy()

    def restore_state(self, env_index: int, state: np.ndarray) -> None:
        self.states[env_index] = state

    def _render_frames(self) -> np.ndarray:
        grids = np.zeros((self.num_envs, GRID_SIZE, GRID_SIZE), np.uint8)
        ball_x, ball_y, paddle_x = self.states.T
        grids[range(self.num_envs), -1, paddle_x] = 128
        grids[range(self.num_envs), ball_y, ball_x] = 255 * (ball_x >= 0)
        return grids.repeat(CELL_SIZE_PX, axis=1).repeat(CELL_SIZE_PX, axis=2)


class CatchGymnasiumEnv(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (GRAYSCALE_SIDE, GRAYSCALE_SIDE, 1), np.uint8)
    action_space = CatchVectorEnv.action_space

    def reset(self, *, seed: int | None = None, options: None = None) -> tuple[np.ndarray, dict]:
        if seed is not None:
            self.env = CatchVectorEnv(1, seed)
        return self.env.reset()[0, ..., None], {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        result = self.env.step(np.array([action]))
        terminated = bool(result.terminated[0])
        return result.frames[0, ..., None], result.score_deltas[0], terminated, False, {}


def make_task(env_name: str, num_envs: int, seed: int) -> Task:
    env: VectorEnv
    if env_name == "catch":
        env = CatchVectorEnv(num_envs, seed)
    else:
        env = AtariVectorEnv(env_name, num_envs, seed, read_grayscale)
    return Task(env, PixelObservationBuilder(), {"game_reward": compute_clipped_score_reward})


def train_longplay(env_name: str, update_count: int, seed: int) -> float:
    """Return the mean score of the last batch's episodes."""
    total_steps = update_count * BATCH_SIZE
    result = train_ppo(partial(make_task, env_name), {"game_reward": 1}, total_steps, CONFIG, seed)
    return result.curve[-1]["score"] or 0


def measure_longplay_rate() -> float:
    def time_training(update_count: int) -> float:
        start_time = time.perf_counter()
        train_longplay(DEFAULT_GAME, update_count, seed=0)
        return time.perf_counter() - start_time

    time_training(1)  # Warm-up.
    update_count = 3 * TIMED_UPDATES
    return update_count * BATCH_SIZE / (time_training(1 + update_count) - time_training(1))


def measure_sb3_rate(vec_env_class: type) -> float:
    env = make_atari_env(
        "ale_py:ALE/MontezumaRevenge-v5",
        NUM_ENVS,
        seed=0,
        env_kwargs={"frameskip": 1},
        vec_env_cls=vec_env_class,
    )
    model = make_sb3_ppo(VecFrameStack(env, FRAME_STACK_SIZE))
    model.learn(BATCH_SIZE)
    start_time = time.perf_counter()
    model.learn(TIMED_UPDATES * BATCH_SIZE, reset_num_timesteps=False)
    rate = TIMED_UPDATES * BATCH_SIZE / (time.perf_counter() - start_time)
    env.close()
    return rate


def train_sb3_on_catch(seed: int) -> float:
    """Return the mean score of the last batch's episodes."""
    env = VecFrameStack(make_vec_env(CatchGymnasiumEnv, NUM_ENVS, seed), FRAME_STACK_SIZE)
    model = make_sb3_ppo(env, seed=seed, stats_window_size=BATCH_SIZE // (GRID_SIZE - 1))
    model.learn(CATCH_UPDATES * BATCH_SIZE)
    return float(np.mean([episode["r"] for episode in model.ep_info_buffer]))


def main() -> None:
    precision = "with bf16" if supports_bf16(torch.device("cpu")) else "no bf16"
    print(f"{torch.get_num_threads()} cores, {precision}")
    sb3_rates = []
    for vec_env_class in (DummyVecEnv, SubprocVecEnv):
        sb3_rates.append(measure_sb3_rate(vec_env_class))
        print(f"Stable-Baselines3, {vec_env_class.__name__}: {sb3_rates[-1]:,.0f} steps/s")
    rate = measure_longplay_rate()
    print(f"Longplay: {rate:,.0f} steps/s; {rate / max(sb3_rates):.2f} times the faster of those")
    for name, train_on_catch in (
        ("Stable-Baselines3", train_sb3_on_catch),
        ("Longplay", partial(train_longplay, "catch", CATCH_UPDATES)),
    ):
        scores = [round(train_on_catch(seed), 2) for seed in range(NUM_SEEDS)]
        print(
            f"{name} catches {median(scores)} after {CATCH_UPDATES * BATCH_SIZE:,} steps: {scores}"
        )


if __name__ == "__main__":
    main()
