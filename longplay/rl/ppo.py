"""The PPO training loop. Rollout workers collect experience, and this process learns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.devices import select_device
from longplay.common.errors import LongplayError
from longplay.common.process import reuse_freed_memory
from longplay.common.progress import make_progress_bar
from longplay.common.state import Stateful, StatefulAttributes, TorchRandomState
from longplay.rl.config import DIAGNOSTIC_COLUMNS, PPOConfig
from longplay.rl.learner import IntrinsicRewards, PPOLearner
from longplay.rl.networks import ActorCritic
from longplay.rl.rollout import EpisodeReturns, Rollout
from longplay.rl.workers import RolloutSource, TaskFactory, limit_learner_threads, start_workers

CURVE_POINT_COUNT = 50

Curve = list[dict[str, float | None]]
"""Rows of `steps`, mean returns and DIAGNOSTIC_COLUMNS. A mean over no episodes is None."""


@dataclass(frozen=True)
class TrainingResult:
    policy: ActorCritic
    curve: Curve
    sampler_metrics: dict[int, np.ndarray]
    """`StartStateSampler.get_metrics()` by the number of steps."""


class IntrinsicRewardModel(Stateful, Protocol):
    """Rewards that the learner computes, because they depend on the data of all workers."""

    def initialize_policy(self, policy: ActorCritic) -> None: ...

    def compute_rewards(self, rollouts: Sequence[Rollout]) -> Sequence[IntrinsicRewards]: ...


class TrainerState(StatefulAttributes):
    """The learning-rate schedule and the learning curve."""

    state_attributes = (
        "total_updates",
        "decay_updates",
        "completed_updates",
        "sampler_statistics",
        "episodes",
        "episode_lengths",
        "curve",
        "sampler_metrics",
    )

    def __init__(self, total_updates: int, decay_fraction: float) -> None:
        self.total_updates = total_updates
        self.decay_updates = decay_fraction * total_updates
        self.completed_updates = 0
        self.sampler_statistics: np.ndarray | None = None
        # These two hold the episodes since the last curve point.
        self.episodes: list[EpisodeReturns] = []
        self.episode_lengths: list[int] = []
        self.curve: Curve = []
        self.sampler_metrics: dict[int, np.ndarray] = {}

    def get_learning_rate_scale(self) -> float:
        remaining_updates = self.total_updates + 1 - self.completed_updates
        return min(remaining_updates / max(self.decay_updates, 1), 1)

    def start_final_decay(self) -> None:
        """Decay the learning rate to zero within a third of the updates so far."""
        final_update = self.completed_updates * 4 // 3
        if final_update < self.total_updates:
            scale = self.get_learning_rate_scale()
            self.decay_updates = (final_update - self.completed_updates) / scale
            self.total_updates = final_update

    def record_rollouts(self, rollouts: Sequence[Rollout]) -> None:
        self.completed_updates += 1
        self.sampler_statistics = np.sum([rollout.sampler_statistics for rollout in rollouts], 0)
        for rollout in rollouts:
            self.episodes += rollout.episodes
            self.episode_lengths += rollout.episode_lengths

    def add_curve_point(
        self, step_count: int, reward_names: Sequence[str], diagnostics: Mapping[str, float]
    ) -> dict[str, float | None]:
        point: dict[str, float | None] = {"steps": step_count}
        for name in ("score", *reward_names):
            point[name] = _compute_mean([episode[name] for episode in self.episodes])
        all_diagnostics = {**diagnostics, "episode_length": _compute_mean(self.episode_lengths)}
        point |= {name: all_diagnostics[name] for name in DIAGNOSTIC_COLUMNS}
        self.curve.append(point)
        self.episodes = []
        self.episode_lengths = []
        return point


def _compute_mean(values: Sequence[float]) -> float | None:
    return float(np.mean(values)) if values else None


def train_ppo(
    make_task: TaskFactory,
    reward_weights: Mapping[str, float],
    total_steps: int,
    config: PPOConfig,
    seed: int,
    *,
    should_stop: Callable[[np.ndarray], bool] = lambda sampler_metrics: False,
    intrinsic_model: IntrinsicRewardModel | None = None,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
    log_curve: Callable[[Curve], None] = lambda curve: None,
) -> TrainingResult:
    """Train for `total_steps`, rounded down to whole updates, and for at least one update.

    `reward_weights` has a weight for each of the task's rewards. Once `should_stop` returns True,
    the final learning-rate decay starts. `log_curve` gets the whole curve after each new point.
    """
    device = select_device()
    if config.worker_device == "cuda" and device.type != "cuda":
        raise LongplayError("worker_device is cuda, but there is no usable GPU; set it to cpu")
    reuse_freed_memory()
    rng = np.random.default_rng(seed)
    batch_size = config.num_workers * config.num_envs * config.rollout_steps
    state = TrainerState(max(total_steps // batch_size, 1), config.decay_fraction)
    log_interval = max(state.total_updates // CURVE_POINT_COUNT, 1)
    checkpoint_manager = checkpoint_manager.get_child("ppo")

    with start_workers(
        make_task,
        reward_weights,
        config,
        num_value_heads=2 if intrinsic_model else 1,
        policy_seed=seed,
        rng=rng,
    ) as workers:
        policy, demonstration_batch = workers.get_initial_policy()
        learner = PPOLearner(policy, config, rng, device)
        source = RolloutSource(workers)
        objects = {
            "source": source,
            "trainer": state,
            "learner": learner,
            "workers": workers,
            "intrinsic_model": intrinsic_model,
            "torch_rng": TorchRandomState(),
        }
        if not checkpoint_manager.load_latest(**objects):
            if demonstration_batch:
                learner.pretrain_behavior_cloning(demonstration_batch)
            if intrinsic_model:
                intrinsic_model.initialize_policy(policy)

        progress_bar = make_progress_bar(
            "PPO",
            state.total_updates * batch_size,
            "steps",
            initial=state.completed_updates * batch_size,
        )
        with (
            progress_bar,
            limit_learner_threads(config),
            checkpoint_manager.save_periodically(**objects) as save_if_due,
        ):
            while state.completed_updates < state.total_updates:
                has_next_update = state.completed_updates + 1 < state.total_updates
                prefetches = config.uses_overlap and has_next_update
                with source.get_rollouts(policy, state.sampler_statistics, prefetches) as rollouts:
                    state.record_rollouts(rollouts)
                    intrinsic_rewards: Sequence[IntrinsicRewards | None] = [None] * len(rollouts)
                    if intrinsic_model:
                        intrinsic_rewards = intrinsic_model.compute_rewards(rollouts)
                    diagnostics = learner.update_policy(
                        rollouts, intrinsic_rewards, state.get_learning_rate_scale()
                    )
                is_last_update = state.completed_updates == state.total_updates
                if is_last_update or state.completed_updates % log_interval == 0:
                    step_count = state.completed_updates * batch_size
                    state.sampler_metrics[step_count] = workers.get_sampler_metrics()
                    if should_stop(state.sampler_metrics[step_count]):
                        state.start_final_decay()
                        progress_bar.total = state.total_updates * batch_size
                    point = state.add_curve_point(step_count, rollouts[0].reward_names, diagnostics)
                    progress_bar.set_postfix_str(_format_point(point), refresh=False)
                    log_curve(state.curve)
                progress_bar.update(batch_size)
                save_if_due()
    return TrainingResult(policy.cpu(), state.curve, state.sampler_metrics)


def _format_point(point: Mapping[str, float | None]) -> str:
    return " ".join(
        f"{name}={value:.4g}"
        for name, value in point.items()
        if name != "steps" and value is not None
    )
