from dataclasses import replace

import numpy as np
import pytest

from longplay.envs.tabular import TabularVectorEnv, make_chain
from longplay.rl.interfaces import EpisodeBoundaries, StartStateSampler, Task
from longplay.rl.networks import ActorCritic
from longplay.rl.observations import FlatObservationBuilder
from longplay.rl.rewards import compute_score_reward
from longplay.rl.rollout import RolloutWorker
from tests.support.corridor import (
    CORRECT_ACTIONS,
    GAME_REWARD_ONLY,
    LENGTH,
    ONE_HOT,
    make_corridor_task,
)


class PeriodicSampler(StartStateSampler):
    """Requests `boundaries` on every step that is a multiple of `period`."""

    def __init__(self, boundaries, period=1):
        self.boundaries = boundaries
        self.period = period
        self.step_count = 0

    def record_step(self, transition, clone_snapshot):
        self.step_count += 1
        return EpisodeBoundaries() if self.step_count % self.period else self.boundaries


def test_only_truncation_bootstraps_and_pseudo_terminal_does_not_restart():
    policy = ActorCritic(LENGTH + 1, 4, 8)
    policy.actor.bias.data[CORRECT_ACTIONS[0]] = 100
    # The environments continue, terminate, are truncated, and reach a pseudo-terminal state.
    sampler = PeriodicSampler(EpisodeBoundaries(*np.eye(4, dtype=bool)[1:]))
    task = replace(make_corridor_task(4, 0), start_state_sampler=sampler)
    rollout = RolloutWorker(task, GAME_REWARD_ONLY, 0).collect_rollout(policy, 1)
    next_value = policy.compute_values(ONE_HOT[1:2])[0, 0]
    assert rollout.terminals[0].tolist() == [False, True, True, True]
    assert rollout.bootstrap_values[0] == pytest.approx([0, 0, next_value, 0], abs=1e-6)
    assert task.env.positions.tolist() == [1, 0, 0, 1]
    assert rollout.episode_lengths == [1, 1]


@pytest.mark.parametrize("boundary", ["terminated", "truncated"])
def test_deferred_reward_is_given_when_sampler_ends_episode(boundary):
    chain = make_chain(3)
    task = Task(
        env=TabularVectorEnv(chain, 1, 0),
        observation_builder=FlatObservationBuilder(3, 1),
        rewards={"task_reward": compute_score_reward},
        start_state_sampler=PeriodicSampler(EpisodeBoundaries(**{boundary: np.True_}), period=3),
        deferred_reward="task_reward",
    )
    worker = RolloutWorker(task, {"task_reward": 1}, 0)
    # This action stays in the first state, for a reward of 0.001.
    actions = chain.next_state[:1].argmin(axis=1)
    steps = [worker.step_envs(actions) for _ in range(6)]
    assert [step.rewards[0] for step in steps] == pytest.approx([0, 0, 0.003] * 2)
    assert [step.boundaries.terminated[0] for step in steps] == [False, False, True] * 2
