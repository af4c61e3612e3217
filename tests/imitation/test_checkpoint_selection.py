"""Selection and storage of video checkpoints."""

import numpy as np
import pytest

from longplay.embedder.networks.keypoint import EMBEDDING_SIZE
from longplay.imitation.checkpoint_selection import (
    find_inliers,
    remove_detours,
    select_spaced_steps,
)
from longplay.imitation.checkpoints import (
    Milestones,
    VideoCheckpoints,
    load_checkpoints,
    save_checkpoints,
)
from longplay.imitation.route.geometry import ROOM_DESCRIPTOR_SIZE

ONE_HOT = np.eye(8, EMBEDDING_SIZE, dtype=np.float32)


@pytest.mark.parametrize(
    ("position_ids", "scene_ids", "segment_indices", "expected_indices"),
    [
        pytest.param([0, 1, 2, 3], [0] * 4, [0] * 4, [0, 1, 2, 3], id="no detour"),
        pytest.param([0, 1, 2, 3, 1, 4], [0] * 6, [0] * 6, [0, 1, 4, 5], id="detour"),
        pytest.param([0, 1, 2, 3, 1, 4], [0, 0, 0, 1, 0, 0], [0] * 6, range(6), id="new scene"),
        pytest.param([0, 1, 2, 3, 1, 4], [0] * 6, [0, 0, 0, 1, 1, 1], range(6), id="new segment"),
        pytest.param([0, 1, 0, 1, 2, 0, 1, 2, 3], [0] * 9, [0] * 9, [0, 5, 6, 7, 8], id="respawns"),
    ],
)
def test_remove_detours_drops_only_loops_that_change_nothing(
    position_ids, scene_ids, segment_indices, expected_indices
):
    actual = remove_detours(ONE_HOT[position_ids], ONE_HOT[scene_ids], np.array(segment_indices))
    assert actual == list(expected_indices)


def test_spaced_steps_start_each_segment():
    is_controllable = np.array([True, True, False, True, True])
    steps = select_spaced_steps(ONE_HOT[[0] * 5], is_controllable, 0.9, np.array([0, 0, 1, 1, 1]))
    assert steps.tolist() == [0, 3]


def select_angles(degrees, airborne_degrees=()):
    """Return the selected ones of 2D embeddings at `degrees`. cos 26° is just below the spacing."""
    radians = np.radians(degrees)
    steps = select_spaced_steps(
        embeddings=np.column_stack([np.cos(radians), np.sin(radians)]),
        is_controllable=~np.isin(degrees, airborne_degrees),
        spacing=0.9,
        segment_indices=np.zeros(len(degrees)),
    )
    return np.array(degrees)[steps].tolist()


def test_spaced_steps_ignore_idling_and_playback_speed():
    assert select_angles(range(90)) == [0, 26, 52, 78]
    assert select_angles(np.repeat(range(0, 90, 2), 5)) == [0, 26, 52, 78]


def test_spaced_steps_are_never_airborne():
    assert select_angles(range(90), airborne_degrees=range(20, 40)) == [0, 40, 66]


@pytest.mark.parametrize(
    ("ys", "speed_px", "expected"),
    [
        pytest.param([170, 174, 178, 77], 4, [True, True, True, False], id="enemy at exit"),
        pytest.param([170, 174, 178, 80, 80, 84], 4, [True] * 6, id="respawn"),
        pytest.param([20, 70, 120, 170], 25, [True] * 4, id="fast video"),
        pytest.param([80], 4, [True], id="single position"),
    ],
)
def test_find_inliers_drops_only_short_detached_tracks(ys, speed_px, expected):
    positions = np.column_stack([np.full(len(ys), 80), ys])
    assert find_inliers(positions, np.arange(len(ys)), speed_px).tolist() == expected


def test_checkpoint_file_round_trips_milestones(tmp_path):
    expected = Milestones(
        room_descriptors=np.eye(2, ROOM_DESCRIPTOR_SIZE, dtype=np.float32),
        visit_indices=np.array([0, 1]),
        room_columns=np.array([0, -1]),
        is_entry_known=np.array([False, True]),
        pickup_indices=np.array([1]),
        pickup_scores=np.array([300]),
    )
    path = tmp_path / "checkpoints.safetensors"
    save_checkpoints(VideoCheckpoints(ONE_HOT[:2], np.arange(2), milestones=expected), path)
    np.testing.assert_equal(vars(load_checkpoints(path).milestones), vars(expected))
