"""The commands `curious` and `compare explorers`."""

import json

import numpy as np
import pytest

from longplay.common.errors import LongplayError
from longplay.pipeline.operations import compare_explorers
from longplay.pipeline.operations.curious import train_curious_agent
from longplay.visualization.exploration import compute_confidence_band
from tests.support.data import CUSTOM_BONUS_SOURCE, GAME


def test_confidence_band_uses_student_t():
    # The standard error is 1, and the quantile for one degree of freedom is 12.706.
    mean, half_width = compute_confidence_band(np.array([[1.0], [3]]))
    assert (mean[0], half_width[0]) == pytest.approx((2, 12.706), abs=1e-3)


def test_user_bonus_combines_with_built_in_bonus(run_cli, tmp_path):
    path = tmp_path / "custom.py"
    path.write_text(CUSTOM_BONUS_SOURCE)
    metrics = json.loads(run_cli("curious", "--method", f"{path}=2+rnd", "--steps", 8192, "--json"))
    assert metrics[f"{path}_lift"] > 1
    assert metrics["rnd_lift"] > 0.5


def test_user_bonus_with_wrong_shape_is_rejected(tmp_path):
    path = tmp_path / "custom.py"
    path.write_text(CUSTOM_BONUS_SOURCE.replace("return [", "return [1] + ["))
    with pytest.raises(LongplayError, match=r"shape \(1025,\) .* shape \(1024,\)"):
        train_curious_agent("chain", str(path), {"steps": 1})


def test_saved_agent_initializes_training_in_another_level(run_cli, tmp_path):
    directory = tmp_path / "agent"
    run_cli("curious", "--steps", 2048, "--out", directory)
    assert {"map.png", "curves.png", "curve.csv"} < {path.name for path in directory.iterdir()}
    command = ["curious", "--world", "maze:2", "--steps", 1024, "--json"]
    from_scratch = json.loads(run_cli(*command))
    transferred = json.loads(run_cli(*command, "--start-from", directory))
    assert transferred["rnd_bonus"] != from_scratch["rnd_bonus"]
    with pytest.raises(SystemExit, match="has 3 actions, but 2 are expected"):
        run_cli("curious", "--world", "chain", "--start-from", directory)
    with pytest.raises(LongplayError, match=r"needs ppo\.width 128"):
        train_curious_agent("maze", "rnd", {"ppo": {"width": 8}}, initial_agent_directory=directory)


@pytest.mark.parametrize(
    ("env_name", "method"),
    [
        ("CartPole-v1", "icm+reachability"),
        ("FrozenLake-v1", "bayes"),
        ("CartPole-v1", "goal-return"),
        (GAME, "bootstrap"),
    ],
)
def test_training_is_reproducible_outside_tabular_envs(run_cli, env_name, method):
    command = ["curious", "--world", env_name, "--method", method, "--steps", 300, "--json"]
    first, second = (json.loads(run_cli(*command)) | {"seconds": 0} for _ in range(2))
    assert first == second
    assert first["coverage"] > 1


def test_comparison_matches_single_run(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--steps", 2048, "--json"]
    comparison = json.loads(
        run_cli("compare", "explorers", "--methods", "none, rnd", "--seeds", 2, *options)
    )
    expected = json.loads(run_cli("curious", "--seed", 1, *options))
    assert comparison["rows"]["rnd"]["runs"][1] | {"seconds": 0} == expected | {"seconds": 0}
    file_names = {path.name for path in (tmp_path / comparison["out"]).iterdir()}
    assert file_names == {"curves.png", "maps.png", "figures.json"}
    lines = compare_explorers.format_comparison(comparison).splitlines()
    assert lines[0] == "maze, 2,048 steps: medians of 2 seeds"
    assert [line.split()[0] for line in lines[-4:-2]] == ["none", "rnd"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--method rdn", "did you mean rnd"),
        ("--method rnd+dqn", "dqn is not a bonus"),
        ("--method rnd=-1", "weight of rnd"),
        ("--method rnd=1e40", "from 0 to 1000"),
        ("--method dqn --rewards curiosity", "rewards cannot be"),
        ("--method missing.py", "no file missing.py"),
        ("--method thompson", "world bandit"),
        ("--world mase", "did you mean maze"),
        ("--world chain:1", "from 2 to 1,000"),
        ("--world Pendulum-v1", "discrete"),
        ("--world CartPole-v1 --method go-explore", "use goal-return"),
        (f"--world {GAME} --method video", "needs the video embedder"),
        ("--network nature", "no screen"),
        ("--rewards all", "rewards is 'all'"),
    ],
)
def test_invalid_argument_is_named_in_error(run_cli, arguments, message):
    with pytest.raises(SystemExit, match=message):
        run_cli("curious", *arguments.split())
