"""Extraction and storage of the route of a trajectory."""

import numpy as np
import pytest

from longplay.common.errors import CorruptFileError
from longplay.envs.emulator import NOOP, RIGHT, Emulator
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.trajectory import make_trajectory
from longplay.imitation.route.from_trajectory import extract_trajectory_route
from longplay.imitation.route.geometry import split_into_loops
from longplay.imitation.route.player import find_controlled_color
from longplay.imitation.route.trajectory_route import load_route, save_route
from longplay.imitation.route.trajectory_steps import replay_steps


@pytest.fixture(scope="module")
def route(sample_trajectory):
    return extract_trajectory_route(sample_trajectory)


def test_route_has_all_pickups_and_omits_idle_steps(route, sample_trajectory):
    assert route.pickup_scores[:2].tolist() == [100, 300]
    assert route.pickup_scores.sum() == sample_trajectory.score
    assert len(route.exit_directions) > 2
    assert len(route) < 0.8 * sample_trajectory.frames / FRAMES_PER_STEP
    assert (np.diff(route.frame_indices) > 0).all()


def test_route_file_round_trips_and_reports_corruption(route, tmp_path):
    path = tmp_path / "route.safetensors"
    save_route(route, path)
    np.testing.assert_equal(vars(load_route(path)), vars(route))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(CorruptFileError, match=r"route\.safetensors is corrupt"):
        load_route(path)


@pytest.mark.parametrize(
    ("game", "action", "expected_color"),
    [("montezuma_revenge", NOOP, 70), ("pitfall", RIGHT, 74), ("private_eye", NOOP, 70)],
)
def test_player_color_is_found_from_controls(game, action, expected_color):
    trajectory = make_trajectory(game, [action] * 16, score=0, frames_per_action=4)
    states = [emulator.clone_state() for emulator, _ in replay_steps(trajectory)]
    assert find_controlled_color(Emulator(game), states) == expected_color


def test_loop_ends_at_last_index_with_same_key_and_position():
    positions = np.array([(x, 0) for x in (0, 1, 2, 1, 3, 1)])
    keys = [0, 0, 0, 0, 0, 100]
    loops = split_into_loops(keys, positions, lambda offsets: ~offsets.any(axis=1))
    assert loops.tolist() == [[0, 0], [1, 3], [4, 4], [5, 5]]
