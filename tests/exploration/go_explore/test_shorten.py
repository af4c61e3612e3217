import pytest

from longplay.envs.emulator import LEFT, NOOP, RIGHT, Emulator
from longplay.exploration.go_explore.shorten import shorten_actions
from longplay.exploration.go_explore.trajectories import make_verified_trajectory
from tests.support.data import GAME
from tests.support.resuming import check_resumes


@pytest.fixture(scope="module")
def actions_to_key(sample_trajectory):
    """The sample's action at each step, up to its first reward."""
    actions = b"".join(
        bytes([action]) * (frames // 4) for action, frames in sample_trajectory.actions
    )
    rewards = map(Emulator(GAME).repeat_action, actions)
    return actions[: next(step for step, reward in enumerate(rewards, start=1) if reward)]


def test_shortening_removes_useless_actions_and_keeps_score(actions_to_key):
    padded_actions = actions_to_key + bytes([RIGHT, NOOP, LEFT, NOOP] * 5)
    actions, score, used_frames = shorten_actions(GAME, padded_actions, 100, 30_000, seed=0)
    assert len(actions) <= len(actions_to_key)
    assert make_verified_trajectory(GAME, actions, score).score == 100
    assert used_frames <= 30_000


def test_shortening_resumes_to_identical_result(actions_to_key, tmp_path, monkeypatch):
    def shorten(checkpoint_manager):
        return shorten_actions(
            GAME, actions_to_key, 100, 4000, seed=0, checkpoint_manager=checkpoint_manager
        )

    check_resumes(tmp_path, monkeypatch, shorten, saved_at=3)
