from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import pytest
import torch

from longplay.common.errors import LongplayError
from longplay.envs.mazes import make_maze
from longplay.envs.tabular import TabularVectorEnv
from longplay.rl import losses
from longplay.rl.config import DIAGNOSTIC_COLUMNS, PPOConfig
from longplay.rl.interfaces import DemonstrationBatch, Task
from longplay.rl.learner import PPOLearner
from longplay.rl.networks import ActorCritic
from longplay.rl.observations import FlatObservationBuilder
from longplay.rl.ppo import train_ppo
from longplay.rl.rewards import compute_score_reward
from longplay.rl.rollout import CPU, RolloutWorker
from tests.support.corridor import (
    CORRECT_ACTIONS,
    CORRIDOR_PPO,
    GAME_REWARD_ONLY,
    LENGTH,
    ONE_HOT,
    VIDEO_REWARD_ONLY,
    make_corridor_task,
)
from tests.support.resuming import check_resumes, get_weights


@pytest.fixture(scope="module")
def logged_curve():
    curves = []
    train_ppo(
        make_corridor_task,
        VIDEO_REWARD_ONLY,
        20_000,
        CORRIDOR_PPO,
        seed=0,
        log_curve=lambda curve: curves.append(list(curve)),
    )
    assert [len(curve) for curve in curves] == list(range(1, len(curves) + 1))
    return curves[-1]


def test_ppo_solves_corridor_with_checkpoint_reward_but_not_with_game_reward(logged_curve):
    make_task = partial(make_corridor_task, rewinds=False)
    control = train_ppo(make_task, GAME_REWARD_ONLY, 20_000, CORRIDOR_PPO, seed=0)
    final_points = [point for point in logged_curve[-5:] if point["score"] is not None]
    assert np.mean([point["score"] for point in final_points]) > 80
    assert np.mean([point["video_reward"] for point in final_points]) > 8
    assert {point["score"] for point in control.curve} == {0}
    assert logged_curve[-1]["steps"] == control.curve[-1]["steps"] <= 20_000


def test_diagnostics_show_the_policy_and_the_critic_improving(logged_curve):
    first, last = logged_curve[0], logged_curve[-1]
    assert list(last) == ["steps", "score", "video_reward", "game_reward", *DIAGNOSTIC_COLUMNS]
    assert first["entropy"] == pytest.approx(np.log(4), abs=0.05)
    assert last["entropy"] < 0.3
    assert first["episode_length"] < 2 < 8 < last["episode_length"]
    assert first["explained_variance"] < 0.2 < 0.6 < last["explained_variance"]
    # The last update's learning rate is nearly zero.
    assert last["approx_kl"] < 0.1 * max(point["approx_kl"] for point in logged_curve)
    assert last["clip_fraction"] < max(point["clip_fraction"] for point in logged_curve)


def test_behavior_cloning_learns_demonstrated_actions():
    torch.manual_seed(0)
    policy = ActorCritic(LENGTH + 1, 4, 32)

    def sample_actions():
        return policy.sample_actions(ONE_HOT[:-1], np.full(LENGTH, 0.4))[0]

    assert np.mean(sample_actions() == CORRECT_ACTIONS) < 0.5
    batch = DemonstrationBatch(np.tile(ONE_HOT[:-1], (50, 1)), np.tile(CORRECT_ACTIONS, 50), 8)
    PPOLearner(policy, CORRIDOR_PPO, np.random.default_rng(0), CPU).pretrain_behavior_cloning(batch)
    assert sample_actions().tolist() == CORRECT_ACTIONS.tolist()


def test_probability_ratio_is_one_on_first_minibatch(monkeypatch):
    largest_log_ratios = []
    compute_loss = losses.compute_clipped_surrogate_loss

    def record_loss(log_ratios, advantages, clip_range):
        largest_log_ratios.append(log_ratios.abs().max().item())
        return compute_loss(log_ratios, advantages, clip_range)

    monkeypatch.setattr(losses, "compute_clipped_surrogate_loss", record_loss)
    torch.manual_seed(0)
    maze = make_maze(1)
    builder = FlatObservationBuilder(maze.observations[0].size, 1)
    policy = ActorCritic(builder.size, 3, 32, builder.make_encoder)
    torch.nn.init.normal_(policy.actor.weight)
    task = Task(TabularVectorEnv(maze, 4, 0), builder, {"task_reward": compute_score_reward})
    worker = RolloutWorker(task, {"task_reward": 1}, 0)
    learner = PPOLearner(policy, PPOConfig(epochs=1, minibatch=64), np.random.default_rng(0), CPU)
    for _ in range(4):
        learner.update_policy([worker.collect_rollout(policy, 16)], [None], learning_rate_scale=1)
    assert largest_log_ratios == pytest.approx([0] * 4, abs=1e-4)


def test_early_stop_adds_a_third_of_the_updates():
    check_counts = count(1)
    result = train_ppo(
        make_corridor_task,
        VIDEO_REWARD_ONLY,
        total_steps=16 * 50,
        config=PPOConfig(actors=1, games=1, width=8),
        seed=0,
        should_stop=lambda _: next(check_counts) >= 9,
    )
    assert max(result.sampler_metrics) == 16 * 12


def test_cuda_workers_are_refused_without_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(LongplayError, match="worker_device is cuda"):
        train_ppo(make_corridor_task, VIDEO_REWARD_ONLY, 1, PPOConfig(worker_device="cuda"), 0)


@pytest.mark.parametrize(("reward", "expects_change"), [(1, True), (-1, False)])
def test_forced_action_is_learned_only_from_positive_advantage(reward, expects_change):
    torch.manual_seed(0)
    task = make_corridor_task(8, 0)
    policy = ActorCritic(LENGTH + 1, 4, 32)
    rollout = RolloutWorker(task, VIDEO_REWARD_ONLY, 0).collect_rollout(policy, 8)
    is_first_action = rollout.actions == 0
    rollout = replace(
        rollout,
        is_forced=np.ones_like(rollout.is_forced),
        rewards=(reward * is_first_action).astype(np.float32),
        values=0 * rollout.values,
        terminals=np.ones_like(rollout.terminals),
    )
    config = CORRIDOR_PPO.model_copy(update={"uniform_kl_weight": 0})
    metrics = PPOLearner(policy, config, np.random.default_rng(0), CPU).update_policy(
        [rollout], [None], 1
    )
    assert metrics["policy_loss"] < 0
    assert (policy.actor.bias[0] > 0) == expects_change


def test_ppo_solves_corridor_from_rollouts_that_lag_by_one_update():
    config = CORRIDOR_PPO.model_copy(update={"overlap": True, "num_workers": 2})
    curve = train_ppo(make_corridor_task, VIDEO_REWARD_ONLY, 50_000, config, seed=0).curve
    assert np.mean([point["score"] for point in curve[-5:] if point["score"] is not None]) > 80


@pytest.mark.parametrize("overlap", [False, True])
def test_ppo_with_worker_processes_resumes_identically(tmp_path, monkeypatch, overlap):
    def train(manager):
        config = PPOConfig(actors=2, games=8, width=32, minibatch=64, overlap=overlap)
        result = train_ppo(
            make_corridor_task, VIDEO_REWARD_ONLY, 3000, config, 0, checkpoint_manager=manager
        )
        return get_weights(result.policy), result.curve

    check_resumes(tmp_path, monkeypatch, train, saved_at=6)
