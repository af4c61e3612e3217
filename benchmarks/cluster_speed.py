"""Go-Explore on two Ray nodes against the local pool, on the same two cores.

It also measures the rates at which the search's coordinator and PPO's learner saturate.
"""

import os
import time
from statistics import median
from typing import Any
from unittest.mock import patch

from longplay.envs.games import DEFAULT_GAME
from longplay.envs.trajectory import load_trajectory
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.config import SearchConfig
from longplay.imitation.settings import RobustifyConfig
from longplay.pipeline.runtime.pools import open_pool
from tests.support.data import TRAJECTORY_DIRECTORY
from tests.support.ray_cluster import start_two_node_cluster

WORKER_COUNT = 2
WARMUP_FRAMES = 20_000
SEARCH_FRAMES = 300_000
SEEDS = (11, 12, 13)
PPO_STEPS = 40_960


def measure_search_rates(pool_name: str, seed: int) -> tuple[float, float]:
    """Return the frames per second of wall time, and per second of the coordinator's CPU time."""
    with open_pool(pool_name, WORKER_COUNT) as pool:
        explore_game(DEFAULT_GAME, SearchConfig(frames=WARMUP_FRAMES), seed, pool)
        wall_start = time.perf_counter()
        cpu_start = time.process_time()
        explore_game(DEFAULT_GAME, SearchConfig(frames=SEARCH_FRAMES), seed, pool)
        wall_s = time.perf_counter() - wall_start
        cpu_s = time.process_time() - cpu_start
    return SEARCH_FRAMES / wall_s, SEARCH_FRAMES / cpu_s


def measure_learner_rate() -> float:
    """Return the steps per second of PPO updates, during which the rollout workers are idle."""
    # Deferred, or every worker of the search would import PyTorch.
    from longplay.imitation.robustify import robustify_trajectories
    from longplay.rl.learner import PPOLearner

    durations_s = []
    update_policy = PPOLearner.update_policy

    def time_update(*arguments: Any, **keywords: Any) -> dict[str, float]:
        start_time = time.perf_counter()
        diagnostics = update_policy(*arguments, **keywords)
        durations_s.append(time.perf_counter() - start_time)
        return diagnostics

    demonstration = load_trajectory(TRAJECTORY_DIRECTORY / "sample-a.json")
    with patch.object(PPOLearner, "update_policy", time_update):
        result = robustify_trajectories([demonstration], RobustifyConfig(steps=PPO_STEPS), 0)
    return max(result.training.sampler_metrics) / sum(durations_s)


def main() -> None:
    rates_by_pool: dict[str, list[tuple[float, float]]] = {"local": [], "ray": []}
    for seed in SEEDS:
        # The cluster is not running here, because its idle processes would slow the local pool.
        rates_by_pool["local"].append(measure_search_rates("local", seed))
        with start_two_node_cluster() as cluster:
            os.environ.update(cluster.environment)
            rates_by_pool["ray"].append(measure_search_rates("ray", seed))
    local_rate = median(rate for rate, _ in rates_by_pool["local"])
    worker_rate = local_rate / WORKER_COUNT
    for pool_name, rates in rates_by_pool.items():
        rate, max_rate = map(median, zip(*rates, strict=True))
        print(
            f"{pool_name:6}{rate:8,.0f} frames/s, {rate / local_rate:.0%} of local. "
            f"The coordinator saturates at {max_rate:,.0f} frames/s, "
            f"or {max_rate / worker_rate:.0f} workers."
        )
    print(f"The learner of robustify saturates at {measure_learner_rate():,.0f} steps/s.")


if __name__ == "__main__":
    main()
