"""The throughput of Longplay's RND and ICM against RLeXplore's, with its networks and settings.

    pip install --no-deps --target DIR rllte-core==1.0.1 pynvml==11.5.0 termcolor
    PYTHONPATH=DIR python -m benchmarks.bonus_speed

RLeXplore's version pins conflict with Longplay's, so it has its own directory. Each side computes
rewards for, and trains on, the same batch of random play in Montezuma's Revenge: four grayscale
frames, the Nature CNN with 128 outputs, and one epoch in minibatches of 256.
"""

from collections.abc import Callable
from statistics import median
from timeit import timeit

import gymnasium as gym
import numpy as np
import torch
from rllte.xplore.reward import ICM, RND
from torch.nn.functional import pixel_shuffle

from longplay.common.devices import supports_bf16
from longplay.common.process import reuse_freed_memory
from longplay.envs.frames import GRAYSCALE_SIDE
from longplay.envs.games import DEFAULT_GAME
from longplay.exploration.curiosity.combine import WeightedBonusSum, load_bonus_specs
from longplay.exploration.curiosity.model import BonusContext
from longplay.exploration.env_spec import EnvSpec
from longplay.rl.interfaces import TransitionBatch, concatenate_batches
from longplay.rl.networks import FRAME_STACK_SIZE, TILE_SIDE_PX, TILES_PER_SIDE
from longplay.rl.rollout import RolloutWorker

NUM_ENVS = 8
ROLLOUT_STEPS = 128
REPETITION_COUNT = 5
ENV_SPEC = EnvSpec(DEFAULT_GAME, "nature")


class EnvSpaces:
    """The attributes that RLeXplore reads from its environments."""

    observation_space = gym.spaces.Box(
        0, 255, (FRAME_STACK_SIZE, GRAYSCALE_SIDE, GRAYSCALE_SIDE), np.uint8
    )
    action_space = gym.spaces.Discrete(ENV_SPEC.num_actions)
    num_envs = NUM_ENVS

    @property
    def unwrapped(self) -> "EnvSpaces":
        return self


def collect_random_batch() -> TransitionBatch:
    task = ENV_SPEC.make_task(NUM_ENVS, seed=0)
    worker = RolloutWorker(task, {"task_reward": 1}, seed=0)
    rng = np.random.default_rng(0)
    actions = rng.integers(ENV_SPEC.num_actions, size=(ROLLOUT_STEPS, NUM_ENVS))
    return concatenate_batches([worker.step_envs(row).transitions for row in actions])


def make_longplay_update(method: str, batch: TransitionBatch) -> Callable[[], object]:
    context = BonusContext(
        observation_size=batch.observations.shape[1],
        num_actions=ENV_SPEC.num_actions,
        num_envs=NUM_ENVS,
        rng=np.random.default_rng(0),
        uses_nature_cnn=True,
    )
    bonuses = WeightedBonusSum(load_bonus_specs(method), context, discount=0.99)

    def run_update() -> None:
        bonuses.compute_rewards(batch)
        bonuses.update(batch)

    return run_update


def make_rlexplore_update(reward_class: type, batch: TransitionBatch) -> Callable[[], object]:
    def to_frame_stacks(observations: np.ndarray) -> torch.Tensor:
        shape = len(observations), TILES_PER_SIDE, TILES_PER_SIDE, -1
        tiles = torch.from_numpy(observations).view(shape).permute(0, 3, 1, 2)
        stacks = pixel_shuffle(tiles, TILE_SIDE_PX).contiguous().float()
        return stacks.unflatten(0, (ROLLOUT_STEPS, NUM_ENVS))

    zeros = torch.zeros(ROLLOUT_STEPS, NUM_ENVS)
    samples = {
        "observations": to_frame_stacks(batch.observations),
        "actions": torch.from_numpy(batch.actions).view(ROLLOUT_STEPS, NUM_ENVS),
        "next_observations": to_frame_stacks(batch.next_observations),
        **dict.fromkeys(("rewards", "terminateds", "truncateds"), zeros),
    }
    # Its constructor would play 2,560 steps for the input statistics, which the first batch sets.
    reward_class.init_normalization = lambda self: None
    reward_model = reward_class(EnvSpaces())
    return lambda: reward_model.compute(samples, sync=True)


def main() -> None:
    # This allocator setting applies to both libraries.
    reuse_freed_memory()
    precision = "bf16" if supports_bf16(torch.device("cpu")) else "no bf16"
    print(f"{torch.get_num_threads()} cores, {precision}")
    batch = collect_random_batch()
    for method, reward_class in (("rnd", RND), ("icm", ICM)):
        updates = make_longplay_update(method, batch), make_rlexplore_update(reward_class, batch)
        # The first repetition is a warm-up.
        durations_s = [
            [timeit(update, number=1) for update in updates] for _ in range(1 + REPETITION_COUNT)
        ][1:]
        longplay_rate, rlexplore_rate = (
            NUM_ENVS * ROLLOUT_STEPS / median(column) for column in zip(*durations_s, strict=True)
        )
        print(
            f"{method}: {longplay_rate:,.0f} steps/s against {rlexplore_rate:,.0f}; "
            f"{longplay_rate / rlexplore_rate:.2f} times"
        )


if __name__ == "__main__":
    main()
