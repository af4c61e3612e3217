import pytest

from longplay.envs.trajectory import load_trajectory, verify_trajectory
from tests.stored.make_samples import GAME
from tests.support.stored import HUGE_VALUE, check_rejected, update_json


def test_sample_trajectory_loads_and_replays(sample_directory):
    trajectory = load_trajectory(sample_directory / "run.json")
    verify_trajectory(trajectory)
    assert (trajectory.game, trajectory.actions) == (GAME, [(0, 16), (3, 32), (4, 16)])


@pytest.mark.parametrize(
    "changes", [{"actions": [[0, HUGE_VALUE]]}, {"game": "no\ngame"}, {"two\nlines": 0}]
)
def test_invalid_trajectory_is_rejected(copy_sample, changes):
    path = copy_sample("run.json")
    update_json(path, **changes)
    check_rejected(path)
