"""The `robustify` stage either makes an agent or fails, and records each fallback."""

from unittest.mock import Mock

import pytest

from longplay.common.checkpointing import NO_CHECKPOINTS
from longplay.common.errors import LongplayError
from longplay.common.executors import InProcessPool
from longplay.common.files import read_json, write_json
from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.trajectory import make_trajectory, save_trajectory
from longplay.exploration.control_pairs import write_control_pairs
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.config import ExploreConfig
from longplay.imitation.agents import load_agent
from longplay.imitation.robustify import _check_trajectories
from longplay.pipeline.operations import robustify
from longplay.pipeline.report.charts import plot_curves
from longplay.pipeline.report.metrics import read_csv_columns
from longplay.pipeline.workspace import paths
from tests.support.data import GAME, replace_in_file


def make_idle_trajectory(frame_count, game=GAME):
    return make_trajectory(game, [NOOP] * frame_count, score=0, frames_per_action=1)


def write_stage_inputs(followed_percent, recovered_trajectory, explored_trajectory):
    write_json(paths.METRICS_DIR / "follow.json", {"guided": {"followed": followed_percent}})
    save_trajectory(recovered_trajectory, paths.RECOVERED_TRAJECTORY_FILE)
    save_trajectory(explored_trajectory, paths.EXPLORE_TRAJECTORIES_DIR / "best-1.json")


def run_robustify_stage():
    robustify.run_stage(NO_CHECKPOINTS)
    return read_json(paths.METRICS_DIR / "robustify.json")["robustify"]


@pytest.mark.parametrize(
    ("followed_percent", "recovered_frames", "beyond", "expected_source", "expected_fallback"),
    [
        (12.5, 100, None, "follow", None),
        (None, 100, None, "follow", None),
        (0.0, 100, None, "explore", "The video was not followed, so"),
        (12.5, 8, None, "explore", "The recovered trajectory cannot be robustified ("),
        (12.5, 100, {"score": 100, "run_frames": 300}, "beyond", None),
        (12.5, 100, {"score": 0, "run_frames": 300}, "follow", None),
        (12.5, 100, {"score": 100, "run_frames": 8}, "follow", "The trajectory beyond the video"),
    ],
)
@pytest.mark.usefixtures("empty_workspace")
def test_robustify_stage_uses_recovered_trajectory_only_if_usable(
    monkeypatch, followed_percent, recovered_frames, beyond, expected_source, expected_fallback
):
    sources = {
        "follow": make_idle_trajectory(recovered_frames),
        "explore": make_idle_trajectory(200),
    }
    write_stage_inputs(followed_percent, sources["follow"], sources["explore"])
    if beyond:
        sources["beyond"] = make_idle_trajectory(beyond["run_frames"])
        save_trajectory(sources["beyond"], paths.BEYOND_TRAJECTORY_FILE)
        guided = {"followed": followed_percent, "score": 0}
        write_json(paths.METRICS_DIR / "follow.json", {"guided": guided, "beyond": beyond})

    def validate_without_training(trajectories, *_):
        _check_trajectories(trajectories)
        return Mock(trajectories=trajectories, failure_point=Mock(trajectory=trajectories[0]))

    write_result = Mock(return_value=({}, ""))
    monkeypatch.setattr(robustify, "robustify_trajectories", validate_without_training)
    monkeypatch.setattr(robustify, "_write_result", write_result)
    metrics = run_robustify_stage()
    assert write_result.call_args.args[0].trajectories == [sources[expected_source]]
    assert metrics["source"] == expected_source
    if expected_fallback:
        assert metrics["fallback"].startswith(expected_fallback)
    else:
        assert metrics["fallback"] is None


def test_robustify_stage_without_scoring_trajectories_falls_back_or_fails(empty_workspace):
    trajectory = make_idle_trajectory(100, "venture")
    write_stage_inputs(0, trajectory, trajectory)
    replace_in_file(empty_workspace / "params.yaml", "steps: 1024", "steps: 1")
    metrics = run_robustify_stage()
    assert (metrics["source"], metrics["method"]) == ("none", "ppo")
    assert "no trajectory increases the score" in metrics["fallback"]
    assert load_agent(paths.ROBUST_AGENT_DIR).game == "venture"
    # No episode ends within one update, so the curve must not report a score.
    curve = read_csv_columns(robustify.STAGE_CURVE_FILE)
    assert len(curve["steps"]) == 1
    assert plot_curves(curve, "steps", {"score": "points"}) is None

    replace_in_file(empty_workspace / "params.yaml", "method: auto", "method: backward")
    with pytest.raises(LongplayError, match=r"no agent was made.*no trajectory increases"):
        run_robustify_stage()


def test_curve_without_rows_has_no_chart(tmp_path):
    (tmp_path / "curve.csv").write_text("steps,score\n")
    columns = read_csv_columns(tmp_path / "curve.csv")
    assert {name: len(values) for name, values in columns.items()} == {"steps": 0, "score": 0}
    assert plot_curves(columns, "steps", {"score": "points"}) is None


def test_control_pairs_return_emulated_frame_count(tmp_path, monkeypatch):
    pool = InProcessPool()
    search = explore_game(GAME, ExploreConfig(frames=1000), seed=0, pool=pool)
    emulated_actions = []
    run_frames = Emulator.run_frames

    def record_actions(emulator, actions):
        emulated_actions.extend(actions)
        return run_frames(emulator, actions)

    monkeypatch.setattr(Emulator, "run_frames", record_actions)
    frame_count = write_control_pairs(tmp_path, search, clip_count=2, seed=0, pool=pool)
    assert frame_count == len(emulated_actions) > 200
