"""The scores of `make demo`: the quick profile on the sample videos."""

import json

import pytest

from longplay.imitation.checkpoints import load_checkpoints
from tests.support.commands import run_command, run_dvc_repro


@pytest.mark.slow
def test_agents_trained_on_samples_leave_first_room(tmp_path):
    run_command(tmp_path, "longplay", "init", ".")
    run_dvc_repro(tmp_path)
    policy = json.loads((tmp_path / "metrics/score.json").read_text())["policy"]
    assert policy["games_that_left_the_first_room"] >= 80
    # The reward credits an episode with no more rooms or points than it had.
    episodes = json.loads((tmp_path / "results/games.json").read_text())
    furthest_indices = json.loads((tmp_path / "results/reached/reach.json").read_text())["furthest"]
    milestones = load_checkpoints(tmp_path / "work/checkpoints.safetensors").milestones
    assert milestones.pickup_scores.tolist() == [100, 300, 100, 2000]
    for index, score, room_count in zip(furthest_indices, *episodes.values(), strict=True):
        assert milestones.pickup_scores[milestones.pickup_indices <= index].sum() <= score
        # The fourth visit returns to the second room.
        assert min(milestones.visit_indices[index] + 1, 3) <= room_count
    guided = json.loads((tmp_path / "metrics/follow.json").read_text())["guided"]
    assert guided["score"] >= guided["video_score"] == 2500
    assert guided["followed"] == 100
    robust = json.loads((tmp_path / "metrics/score-robust.json").read_text())["robust"]
    command = ["longplay", "play", "results/follow/run.json", "--episodes", 60, "--json"]
    open_loop = json.loads(run_command(tmp_path, *command).stdout)
    assert robust["games_that_left_the_first_room"] >= 80
    assert robust["mean"] > 1500
    assert open_loop["mean"] < robust["mean"] / 2
    assert "<h1>The agent has learned" in (tmp_path / "report/index.html").read_text()
