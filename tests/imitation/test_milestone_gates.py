"""The gated embedding tracker, with an embedding that encodes only the player's position."""

from functools import cache

import numpy as np
import pytest

from longplay.envs.frames import resize_frame
from longplay.envs.interfaces import StepResult
from longplay.envs.trajectory import load_trajectory, replay_trajectory
from longplay.imitation.checkpoints import Milestones
from longplay.imitation.route.geometry import compute_room_descriptors
from longplay.imitation.trackers.embedding import EmbeddingTracker
from longplay.imitation.trackers.gates import GATE_STATE, MilestoneGates
from longplay.rl.interfaces import FrameFeatures
from longplay.video.score_ocr import HalfSizeScoreReader
from tests.support.data import GAME, TRAJECTORY_DIRECTORY

ONE_HOT = np.eye(8, dtype=np.float32)
KEY_ROOM = 1
LADDER_ROOM = 2
SWORD_ROOM = 6
NO_LIFE_LOST = StepResult(None, None, np.zeros(1, bool), None)


@cache
def record_frames():
    """Return a half-size frame of sample-a for each room and score."""
    frames = {}
    reader = HalfSizeScoreReader(GAME)
    trajectory = load_trajectory(TRAJECTORY_DIRECTORY / "sample-a.json")
    for index, emulator in enumerate(replay_trajectory(trajectory)):
        if index % 20 == 0:
            score = int(emulator.ale.getRAM()[19:22].tobytes().hex())
            frame = resize_frame(emulator.get_rgb_screen())
            if reader.read_scores(frame[None])[0] == score:
                frames.setdefault((emulator.read_room(), score), []).append(frame)
    return {key: candidates[len(candidates) // 2] for key, candidates in frames.items()}


def build_milestones(rooms, visit_indices, room_columns, pickups=None, is_entry_known=True):
    frames = {room: frame for (room, _), frame in record_frames().items()}
    pickups = pickups or {}
    return Milestones(
        room_descriptors=compute_room_descriptors(np.stack([frames[room] for room in rooms])),
        visit_indices=np.array(visit_indices),
        room_columns=np.array(room_columns),
        is_entry_known=np.full(len(rooms), is_entry_known),
        pickup_indices=np.array(list(pickups), int),
        pickup_scores=np.array(list(pickups.values()), int),
    )


def make_features(position, room, score, player_x):
    frames = record_frames()[room, score][None]
    return FrameFeatures(
        frames, ONE_HOT[[position]], np.ones(1, bool), np.array([[0, player_x / 2]])
    )


def compute_final_index(positions, milestones, steps, window=16):
    """Return the index after `steps` of (position, room, score, player_x)."""
    gates = MilestoneGates(milestones, GAME) if milestones else None
    tracker = EmbeddingTracker(ONE_HOT[positions], 0.7, window, gates)
    state = tracker.reset(make_features(*steps[0]))
    for step in steps:
        for _ in range(4):
            state, progress = tracker.step(state, make_features(*step), NO_LIFE_LOST)
    return progress.index[0]


@pytest.mark.parametrize(("scores", "expected_index"), [([0, 0, 0], 1), ([0, 0, 100], 3)])
def test_tracker_passes_pickup_only_after_score_increase(scores, expected_index):
    # Out to the pickup and back, so that the way back looks like the way out.
    positions = [0, 1, 1, 0]
    milestones = build_milestones([KEY_ROOM] * 4, [0] * 4, [0] * 4, {2: 100})
    steps = [(0, KEY_ROOM, 0, 80), *((1, KEY_ROOM, score, 80) for score in scores)]
    steps += [(0, KEY_ROOM, scores[-1], 80)] * (expected_index == 3)
    assert compute_final_index(positions, milestones, steps) == expected_index
    assert compute_final_index(positions, None, steps[:1]) == 3


def test_tracker_ignores_increases_that_are_too_small_or_too_early():
    positions = list(range(6))
    steps = [(position, KEY_ROOM, 100 * (position > 0), 80) for position in positions]

    def compute_index(pickups):
        milestones = build_milestones([KEY_ROOM] * 6, [0] * 6, [0] * 6, pickups)
        return compute_final_index(positions, milestones, steps, window=2)

    assert compute_index({1: 100}) == 5
    assert compute_index({1: 2000}) == 0
    assert compute_index({4: 100}) == 3


@pytest.mark.parametrize(
    ("rooms", "expected_index"),
    [([LADDER_ROOM] * 4, 0), ([LADDER_ROOM, LADDER_ROOM, SWORD_ROOM, SWORD_ROOM], 3)],
)
def test_tracker_passes_room_only_after_entering_it(rooms, expected_index):
    milestones = build_milestones(
        [LADDER_ROOM, LADDER_ROOM, SWORD_ROOM, SWORD_ROOM, LADDER_ROOM], [0, 0, 1, 1, 2], [0] * 5
    )
    positions = [0, 1, 2, 3, 0]
    steps = [(position, room, 400, 80) for position, room in zip([0, 1, 2, 3], rooms, strict=True)]
    steps += [(0, LADDER_ROOM, 400, 80)] * (expected_index == 0)
    assert compute_final_index(positions, milestones, steps) == expected_index


@pytest.mark.parametrize(
    ("path", "expected_index"),
    [
        ([0, 1, 2, 0, 1], 4),  # Out by the right side, as in the video.
        ([0, 1, 2, 1, 0], 0),  # To the right side, and back.
        ([0, 2, 1], 0),  # Out by the left side.
    ],
)
def test_tracker_tells_identical_rooms_apart_by_crossings(path, expected_index):
    milestones = build_milestones([LADDER_ROOM] * 6, [0, 0, 0, 1, 1, 1], [0, 0, 0, 1, 1, 1])
    steps = [(position, LADDER_ROOM, 400, 10 + 70 * position) for position in path]
    assert compute_final_index([0, 1, 2] * 2, milestones, steps) == expected_index


@pytest.mark.parametrize(("is_entry_known", "expected_index"), [(True, 0), (False, 1)])
def test_tracker_accepts_any_exit_if_video_hides_the_side(is_entry_known, expected_index):
    milestones = build_milestones([KEY_ROOM, LADDER_ROOM], [0, 1], [0, 0], None, is_entry_known)
    steps = [(0, KEY_ROOM, 400, 150), (1, LADDER_ROOM, 400, 10)]
    assert compute_final_index([0, 1], milestones, steps) == expected_index


def test_crossing_counts_despite_a_false_position_between_rooms():
    gates = MilestoneGates(build_milestones([LADDER_ROOM], [0], [0]), GAME)
    state = np.zeros(1, GATE_STATE)
    gates.reset(state, np.zeros(1, int))
    for player_x in (136, 140, 144, 148, 85, 6, 10):
        features = make_features(0, LADDER_ROOM, 400, player_x)
        gates.step(state, np.zeros((1, 3), int), features, NO_LIFE_LOST)
    assert state["room_column"].tolist() == [1]
