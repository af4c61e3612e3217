import pytest
import torch

from longplay.common.executors import InProcessPool
from longplay.rl import evaluation
from longplay.rl.config import MAX_EPISODE_FRAMES, EvaluationConfig
from longplay.rl.evaluation import TrainedAgent, evaluate_open_loop, evaluate_policy
from longplay.rl.networks import ActorCritic
from longplay.rl.observations import FlatObservationBuilder, PixelObservationBuilder
from tests.support.data import GAME
from tests.support.resuming import check_resumes


@pytest.fixture(autouse=True)
def _evaluate_in_process(monkeypatch):
    monkeypatch.setattr(evaluation, "LocalPool", lambda needs_torch: InProcessPool())
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)


@pytest.mark.parametrize(
    ("game", "num_actions", "expected_timeout", "expected_score"),
    [(GAME, 8, 100, 0), ("pong", 6, MAX_EPISODE_FRAMES, -21)],
)
def test_timeout_applies_only_without_penalties(
    game, num_actions, expected_timeout, expected_score
):
    builder = FlatObservationBuilder(52 * 40, 1)
    noop_policy = ActorCritic(builder.size, num_actions, 4, builder.make_encoder)
    noop_policy.actor.bias.data[0] = 100
    agent = TrainedAgent(game, builder, noop_policy)
    config = EvaluationConfig(games=1, stall_frames=100)
    metrics = evaluate_policy(lambda: agent, config, seed=0).get_metrics()
    assert metrics["stall_frames"] == expected_timeout
    assert metrics["mean"] == expected_score
    assert metrics["actions"] == num_actions


def test_open_loop_replay_fails_under_sticky_actions(sample_trajectory):
    result = evaluate_open_loop(sample_trajectory, EvaluationConfig(games=3), seed=0)
    assert len(result.scores) == 3
    assert max(result.scores) < sample_trajectory.score / 4


def test_episode_ends_at_max_frames():
    builder = FlatObservationBuilder(52 * 40, 1)
    agent = TrainedAgent("pong", builder, ActorCritic(builder.size, 6, 4, builder.make_encoder))
    config = EvaluationConfig(games=1, max_frames=101)
    assert evaluate_policy(lambda: agent, config, seed=0).trajectories[0].frames == 101


def test_evaluation_resumes_identically(tmp_path, monkeypatch):
    builder = PixelObservationBuilder()
    agent = TrainedAgent(GAME, builder, ActorCritic(builder.size, 8, 8, builder.make_encoder))
    torch.nn.init.normal_(agent.policy.actor.weight)

    def evaluate(manager):
        config = EvaluationConfig(games=2, stall_frames=160)
        return evaluate_policy(lambda: agent, config, 0, checkpoint_manager=manager).episodes

    check_resumes(tmp_path, monkeypatch, evaluate, saved_at=20)
