"""The entry point that trains any exploration method and computes its metrics."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.envs.coverage import RAM_GRID_SHAPE
from longplay.envs.games import get_game_spec
from longplay.exploration.config import CuriousConfig
from longplay.exploration.curiosity.task import AgentInputs, train_with_bonuses
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.go_explore.tabular import explore_tabular_env
from longplay.exploration.goal_conditioned import train_goal_conditioned_policy
from longplay.exploration.metrics import MetricsRecorder
from longplay.exploration.q_learning import train_q_network
from longplay.exploration.registry import check_method, get_method_spec
from longplay.exploration.run import ExplorationRun
from longplay.rl.networks import ActorCritic

NUM_ARMS = 10
MIN_REWARDED_RETURN = 0.5  # More than an episode can collect from the chain's distractor reward.


@dataclass(frozen=True)
class ExplorationResult:
    metrics: dict[str, Any]
    curve: list[dict[str, float]]
    visit_counts: Counter[int]
    """The number of actions that ended in each coverage cell."""
    duration_s: float
    policy: ActorCritic | None
    """Only the methods that PPO trains have one."""

    def get_timed_metrics(self) -> dict[str, Any]:
        return self.metrics | {"seconds": round(self.duration_s, 1)}


def train_explorer(
    env_spec: EnvSpec,
    method: str,
    config: CuriousConfig,
    seed: int,
    *,
    inputs: AgentInputs | None = None,
    initial_policy: ActorCritic | None = None,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
    log_curve: Callable[[list[dict[str, float]]], object] = lambda curve: None,
) -> ExplorationResult:
    """Train one agent. Only PPO uses `inputs`, `initial_policy` and `log_curve`."""
    check_method(method, env_spec.kind, config, inputs is not None, initial_policy is not None)
    start_time = time.perf_counter()
    algorithm = get_method_spec(method).algorithm
    recorder = MetricsRecorder(config.steps, env_spec.action_repeat)
    checkpoint_manager = checkpoint_manager.get_child(algorithm)
    run = ExplorationRun(env_spec, method, config, seed, recorder, checkpoint_manager)
    policy = None
    with _limit_threads(env_spec):
        if algorithm == "bandit":
            _run_bandit(run)
        elif algorithm == "go_explore" and env_spec.mdp:
            explore_tabular_env(env_spec.mdp, run.action_count, seed, recorder)
        elif algorithm == "q_learning":
            train_q_network(run)
        elif algorithm == "goal_conditioned":
            train_goal_conditioned_policy(run)
        else:
            inputs = inputs or AgentInputs(env_spec.make_observation_builder())
            policy = train_with_bonuses(run, inputs, initial_policy, log_curve)
    return ExplorationResult(
        metrics=_compute_final_metrics(env_spec, recorder),
        curve=recorder.get_curve(),
        visit_counts=recorder.visit_counts,
        duration_s=time.perf_counter() - start_time,
        policy=policy,
    )


def _run_bandit(run: ExplorationRun) -> None:
    """Run Thompson sampling or epsilon-greedy on a Bernoulli bandit that the seed determines."""
    rng = np.random.default_rng(run.seed)
    success_probabilities = rng.random(NUM_ARMS)
    successes, failures = np.zeros((2, NUM_ARMS))
    regret = 0.0
    for _ in range(run.action_count):
        if run.method == "thompson":
            arm = rng.beta(1 + successes, 1 + failures).argmax()
        elif rng.random() < run.config.epsilon:
            arm = rng.integers(NUM_ARMS)
        else:
            arm = ((1 + successes) / (2 + successes + failures)).argmax()
        is_success = rng.random() < success_probabilities[arm]
        (successes if is_success else failures)[arm] += 1
        regret += success_probabilities.max() - success_probabilities[arm]
        run.recorder.method_metrics["regret"] = regret
        run.recorder.record_steps(np.array([arm]), [float(is_success)])


@contextmanager
def _limit_threads(env_spec: EnvSpec) -> Iterator[None]:
    """Run small networks on one thread, because a second one makes them slower."""
    previous_count = torch.get_num_threads()
    if not env_spec.is_atari and env_spec.network == "dense":
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


def _compute_final_metrics(env_spec: EnvSpec, recorder: MetricsRecorder) -> dict[str, Any]:
    metrics: dict[str, Any] = recorder.get_metrics()
    metrics["best_return"] = max(recorder.episode_returns, default=recorder.mean_running_return)
    metrics["rewarded"] = sum(score >= MIN_REWARDED_RETURN for score in recorder.episode_returns)
    cell_ids, visit_counts = np.array(list(recorder.visit_counts.items()), int).reshape(-1, 2).T
    if get_game_spec(env_spec.name).has_ram_map:
        metrics["rooms"] = len(np.unique(np.unravel_index(cell_ids, RAM_GRID_SHAPE)[0]))
    for name, region_mask in (env_spec.mdp.region_masks if env_spec.mdp else {}).items():
        is_in_zone = region_mask.ravel()[cell_ids]
        metrics[f"{name}_covered"] = is_in_zone.sum() / region_mask.sum()
        metrics[f"{name}_time"] = visit_counts[is_in_zone].sum() / max(visit_counts.sum(), 1)
    metrics |= {
        f"{name}_lift": np.mean(lifts) for name, lifts in recorder.novelty_effect_sizes.items()
    }
    return {
        name: value if isinstance(value, int) else float(f"{value:.6g}")
        for name, value in metrics.items()
    }
