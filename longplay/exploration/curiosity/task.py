"""PPO on an environment's extrinsic reward and a weighted sum of bonuses."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from torch import nn

from longplay.common.state import StatefulAttributes
from longplay.embedder.temporal_distance import TemporalDistanceHead
from longplay.envs.mazes import generate_expert_observations
from longplay.exploration.config import CuriousConfig
from longplay.exploration.curiosity.combine import WeightedBonusSum, load_bonus_specs
from longplay.exploration.curiosity.model import BonusContext
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.metrics import MetricsRecorder
from longplay.exploration.run import ExplorationRun
from longplay.rl.config import DIAGNOSTIC_COLUMNS, PPOConfig
from longplay.rl.interfaces import ObservationBuilder, StartStateSampler, Task, TransitionBatch
from longplay.rl.learner import IntrinsicRewards
from longplay.rl.networks import ActorCritic
from longplay.rl.ppo import Curve, train_ppo
from longplay.rl.rollout import Rollout


@dataclass(frozen=True)
class AgentInputs:
    """What an agent observes, and its optional video. It is sent to the rollout workers."""

    builder: ObservationBuilder
    tdc_head: TemporalDistanceHead | None = None
    add_video_reward: Callable[[Task, int], Task] | None = None
    """Given a task and a seed, adds `video_reward`, its tracker and its start-state sampler."""


def make_ppo_config(env_spec: EnvSpec, config: CuriousConfig) -> PPOConfig:
    num_workers = config.num_workers if env_spec.is_atari else 1
    values = config.ppo.model_dump(by_alias=False, include=set(PPOConfig.model_fields))
    values["num_workers"] = num_workers
    values["num_envs"] = math.ceil(config.ppo.num_envs / num_workers)
    values["entropy_weight"] = config.entropy_weight
    if env_spec.network == "nature":
        values["learning_rate"] = config.ppo.nature_learning_rate
        values["hidden_size"] = config.ppo.nature_hidden_size
    return PPOConfig.from_fields(**values)


def train_with_bonuses(
    run: ExplorationRun,
    inputs: AgentInputs,
    initial_policy: ActorCritic | None,
    log_curve: Callable[[list[dict[str, float]]], object],
) -> ActorCritic:
    """Train with PPO. `log_curve` gets the recorder's curve whenever PPO has new diagnostics."""
    env_spec = run.env_spec
    config = run.config
    ppo_config = make_ppo_config(env_spec, config)
    mdp = env_spec.mdp
    context = BonusContext(
        observation_size=inputs.builder.size,
        num_actions=env_spec.num_actions,
        num_envs=ppo_config.num_workers * ppo_config.num_envs,
        rng=np.random.default_rng([run.seed, 1]),
        uses_nature_cnn=env_spec.network == "nature",
        tdc_head=inputs.tdc_head,
        generate_expert_observations=partial(generate_expert_observations, mdp) if mdp else None,
    )
    bonuses = WeightedBonusSum(
        load_bonus_specs(run.method), context, ppo_config.discount, inputs.builder.column_slices
    )
    reward_weights = {
        "task_reward": 0 if config.rewards == "curiosity" else config.task_reward_weight,
        "video_reward": config.video_reward_weight,
    }

    def record_diagnostics(ppo_curve: Curve) -> None:
        run.recorder.record_diagnostics({name: ppo_curve[-1][name] for name in DIAGNOSTIC_COLUMNS})
        log_curve(run.recorder.get_curve())

    return train_ppo(
        make_task=partial(_make_worker_task, env_spec, inputs, config),
        reward_weights=reward_weights,
        total_steps=run.action_count,
        config=ppo_config,
        seed=run.seed,
        intrinsic_model=BonusRewardModel(bonuses, config, run.recorder, initial_policy),
        checkpoint_manager=run.checkpoint_manager,
        log_curve=record_diagnostics,
    ).policy


def _make_worker_task(
    env_spec: EnvSpec, inputs: AgentInputs, config: CuriousConfig, num_envs: int, seed: int
) -> Task:
    defers_reward = config.rewards == "terminal+curiosity"
    task = replace(
        env_spec.make_task(num_envs, seed, inputs.builder),
        start_state_sampler=StartStateSampler(config.terminal_on_life_loss and not defers_reward),
        deferred_reward="task_reward" if defers_reward else None,
    )
    return inputs.add_video_reward(task, seed) if inputs.add_video_reward else task


@dataclass
class BonusRewardModel(StatefulAttributes):
    """The `IntrinsicRewardModel` that trains the bonuses, and records the exploration metrics."""

    state_attributes = ("bonuses", "recorder")

    bonuses: WeightedBonusSum
    config: CuriousConfig
    recorder: MetricsRecorder
    initial_policy: ActorCritic | None

    def initialize_policy(self, policy: ActorCritic) -> None:
        if self.initial_policy:
            policy.load_state_dict(self.initial_policy.state_dict())
        # Advantage normalization would amplify a random critic's noise. With a zero critic, the
        # policy is unchanged until the first reward, which also gives the strongest baseline.
        for parameter in policy.critic.parameters():
            nn.init.zeros_(parameter)

    def compute_rewards(self, rollouts: Sequence[Rollout]) -> list[IntrinsicRewards]:
        batch = merge_rollouts(rollouts)
        reward_sums, raw_rewards = self.bonuses.compute_rewards(batch)
        self.bonuses.update(batch)

        cell_ids = _merge_arrays([rollout.coverage_cell_ids for rollout in rollouts])
        scores = [episode["score"] for rollout in rollouts for episode in rollout.episodes]
        running_scores = [rollout.running_scores for rollout in rollouts]
        self.recorder.record_bonuses(cell_ids, raw_rewards)
        self.recorder.record_steps(cell_ids, scores, running_scores)

        weight = 0 if self.config.rewards == "task" else self.config.bonus_weight
        all_rewards = weight * reward_sums.reshape(len(rollouts[0].actions), -1, 2)
        worker_rewards = np.split(all_rewards, len(rollouts), axis=1)
        return [
            IntrinsicRewards(rewards, rollout.life_lost & self.config.terminal_on_life_loss)
            for rewards, rollout in zip(worker_rewards, rollouts, strict=True)
        ]


def merge_rollouts(rollouts: Sequence[Rollout]) -> TransitionBatch:
    """Return the transitions of all workers, ordered by timestep and then by environment."""
    columns = {
        name: _merge_arrays([getattr(rollout, name) for rollout in rollouts])
        for name in ("observations", "actions", "next_observations", "episode_starts")
    }
    row_count = len(columns["actions"])
    num_envs = row_count // len(rollouts[0].actions)
    return TransitionBatch(**columns, env_indices=np.arange(row_count) % num_envs)


def _merge_arrays(arrays: list[np.ndarray]) -> np.ndarray:
    """Flatten each worker's [rollout_steps, num_envs, ...] array into shared rows."""
    merged = arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=1)
    return merged.reshape(-1, *merged.shape[2:])
