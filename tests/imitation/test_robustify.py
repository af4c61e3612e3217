"""Robustification and its command."""

import csv
import json
from functools import partial

import numpy as np
import pytest

from longplay.envs.emulator import Emulator
from longplay.envs.trajectory import load_trajectory, make_trajectory, save_trajectory
from longplay.imitation.failure_points import find_backward_failure_point
from longplay.imitation.robustify import robustify_trajectories
from longplay.imitation.settings import BACKWARD_PPO, ROUTE_PPO, RobustifyConfig
from longplay.rl.config import DIAGNOSTIC_COLUMNS
from tests.support.commands import get_cli_error
from tests.support.data import GAME
from tests.support.resuming import check_resumes, get_weights


def test_backward_failure_point_is_stalled_only_if_window_stopped(sample_trajectory):
    def find_point(*reset_points):
        sampler_metrics = dict(enumerate(np.array(reset_points)[:, None]))
        return find_backward_failure_point(sample_trajectory, sampler_metrics)

    assert find_point(200, 150, 150, 150, 150).description.startswith("Stalled at 0:10.2")
    assert not find_point(200, 180, 160, 150, 140).is_stalled
    assert not find_point(200, 0, 0, 0, 0).is_stalled
    assert not find_point(200).is_stalled


def test_partial_ppo_block_keeps_its_own_methods_defaults():
    config = RobustifyConfig(route_ppo={"clip": 0.3})
    assert config.route_ppo == ROUTE_PPO.model_copy(update={"clip_range": 0.3})
    assert config.backward_ppo == BACKWARD_PPO


def test_budget_is_proportional_to_short_route(sample_trajectory):
    ppo = {"games": 2, "horizon": 4, "width": 16}
    config = RobustifyConfig(steps_per_waypoint=1, actors=1, clone=False, route_ppo=ppo)
    result = robustify_trajectories([sample_trajectory], config, 0)
    assert result.training.curve[-1]["steps"] == len(result.route) // 8 * 8


def test_game_without_route_gets_backward_algorithm(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_cli("explore", "--game", "breakout", "--frames", 4000, "--out", "run.json")
    command = ["robustify", "run.json", "--steps", 1, "--actors", 1, "--out", "agent"]
    assert "use the backward method" in get_cli_error(run_cli, *command, "--method", "route")
    metrics = json.loads(run_cli(*command, "--ppo", "games=2", "--ppo", "width=16", "--json"))
    assert metrics["method"] == "backward"
    assert metrics["frames"] == 2 * BACKWARD_PPO.rollout_steps * 4
    assert json.loads((tmp_path / "agent/agent.json").read_text())["hidden_size"] == 16
    (point,) = csv.DictReader((tmp_path / "agent/curve.csv").read_text().splitlines())
    assert set(DIAGNOSTIC_COLUMNS) < set(point)

    scores = json.loads(run_cli("play", "agent", "--episodes", 1, "--runs", ".", "--json"))[
        "scores"
    ]
    emulator = Emulator("breakout")
    actions = load_trajectory(tmp_path / "game-000.json").actions
    assert scores == [sum(emulator.repeat_action(*run) for run in actions)]
    assert emulator.is_game_over()


def test_invalid_input_is_refused_before_training(run_cli, short_trajectory, tmp_path):
    def get_error(*trajectories, output="agent", options=()):
        paths = [tmp_path / f"{index}.json" for index in range(len(trajectories))]
        for trajectory, path in zip(trajectories, paths, strict=True):
            save_trajectory(trajectory, path)
        return get_cli_error(run_cli, "robustify", *paths, "--out", tmp_path / output, *options)

    make_idle = partial(make_trajectory, actions=[0], score=0)
    assert "of one game" in get_error(short_trajectory, make_idle("pitfall", frames_per_action=600))
    assert "claims" in get_error(short_trajectory.model_copy(update={"score": 5}))
    assert "increases the score" in get_error(short_trajectory, options=["--method", "backward"])
    assert "at most 30 minutes" in get_error(make_idle(GAME, frames_per_action=200_000))
    assert "'route' or 'backward'" in get_error(short_trajectory, options=["--method", "fast"])
    assert "did you mean clip" in get_error(short_trajectory, options=["--ppo", "clips=0.1"])
    assert "is in use" in get_error(short_trajectory, output=".")
    assert "is in use" in get_error(short_trajectory, output="0.json")


@pytest.mark.parametrize("method", ["route", "backward"])
def test_robustification_resumes_identically(tmp_path, monkeypatch, sample_trajectory, method):
    actions = [action for action, frames in sample_trajectory.actions for _ in range(frames // 4)]
    emulator = Emulator(GAME)
    key_step = next(
        step for step, action in enumerate(actions, 1) if emulator.repeat_action(action)
    )
    trajectory = make_trajectory(GAME, actions[:key_step], 100, frames_per_action=4)
    ppo = {"games": 8, "horizon": 24, "width": 32}
    config = RobustifyConfig(steps=576, actors=1, method=method, route_ppo=ppo, backward_ppo=ppo)

    def train(manager):
        result = robustify_trajectories([trajectory], config, 0, manager)
        return get_weights(result.training.policy), result.training.curve

    check_resumes(tmp_path, monkeypatch, train, saved_at=1)
