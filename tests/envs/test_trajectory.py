import json

import numpy as np
import pytest
from ale_py import ALEInterface, roms
from hypothesis import given
from hypothesis import strategies as st

from longplay.common.errors import LongplayError
from longplay.common.files import MAX_JSON_BYTES
from longplay.envs.emulator import RIGHT
from longplay.envs.trajectory import (
    iterate_video_screens,
    load_trajectory,
    make_initial_emulator,
    make_trajectory,
    read_ground_truth,
    replay_trajectory,
    save_trajectory,
    verify_trajectory,
)
from longplay.video.score_ocr import read_video_scores
from tests.support.commands import get_cli_error
from tests.support.data import GAME, TRAJECTORY_DIRECTORY


@pytest.mark.parametrize(
    "path", sorted(TRAJECTORY_DIRECTORY.glob("*.json")), ids=lambda path: path.stem
)
def test_sample_trajectory_replays_in_plain_ale(path):
    record = json.loads(path.read_text())
    ale = ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(str(roms.get_rom_path(record["game"])))
    ale.reset_game()
    initial_lives = ale.lives()
    score = sum(ale.act(action) for action, count in record["actions"] for _ in range(count))
    assert score == record["score"] > 400
    assert ale.lives() == initial_lives


@given(st.lists(st.integers(0, 17), min_size=1), st.integers(1, 4))
def test_make_trajectory_repeats_every_action(actions, frames_per_action):
    pairs = make_trajectory(GAME, actions, 0, frames_per_action).actions
    actual = [action for action, frame_count in pairs for _ in range(frame_count)]
    assert actual == np.repeat(actions, frames_per_action).tolist()


def test_trajectory_round_trips_through_file(short_trajectory, tmp_path):
    save_trajectory(short_trajectory, tmp_path / "run.json")
    assert load_trajectory(tmp_path / "run.json") == short_trajectory


def test_verify_trajectory_rejects_wrong_score(short_trajectory):
    with pytest.raises(LongplayError, match="claims 100 points but replays to 0"):
        verify_trajectory(short_trajectory.model_copy(update={"score": 100}))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"rom_sha256": "0"}, "another ROM"),
        ({"version": 2}, "format version 2"),
        ({"actions": [[18, 4]]}, "actions.0.0 is 18"),
        ({"actions": [[0, 10**12]]}, "6 hours"),
        ({"game": "montezuma"}, "such as montezuma_revenge"),
    ],
)
def test_load_trajectory_rejects_invalid_file(
    short_trajectory, tmp_path, overrides, expected_message
):
    (tmp_path / "run.json").write_text(json.dumps(short_trajectory.model_dump() | overrides))
    with pytest.raises(LongplayError, match=expected_message):
        load_trajectory(tmp_path / "run.json")


def test_oversized_trajectory_is_rejected_without_reading(run_cli, tmp_path):
    with (tmp_path / "recording.mp4").open("wb") as file:
        file.truncate(MAX_JSON_BYTES + 1)
    assert "has 100,000,001 bytes" in get_cli_error(run_cli, "replay", tmp_path / "recording.mp4")


def test_replay_counts_points_past_one_million(sample_trajectory):
    # The score is in three bytes of packed decimal digits: 999,900.
    overrides = {"set_ram": {19: 0x99, 20: 0x99, 21: 0}, "score": 999_900 + sample_trajectory.score}
    *_, emulator = replay_trajectory(sample_trajectory.model_copy(update=overrides))
    assert emulator.ale.getRAM()[19:22].tobytes().hex() == "002400"


def test_ground_truth_reads_position_and_key_from_ram(short_trajectory):
    without_key = short_trajectory.model_copy(update={"actions": [(0, 2)]})
    with_key = without_key.model_copy(update={"set_ram": {65: 0b10}})
    assert read_ground_truth(without_key).tolist() == [(1, 77, 235, False)] * 2
    assert read_ground_truth(with_key)["has_key"].all()
    assert read_ground_truth(make_trajectory("pong", [0], 0, frames_per_action=1)) is None


def test_video_screens_show_points_won_on_the_last_frame(sample_trajectory):
    emulator = make_initial_emulator(sample_trajectory)
    actions = np.repeat(*np.transpose(sample_trajectory.actions)).tolist()
    frame_count = next(
        count for count, action in enumerate(actions, start=1) if emulator.repeat_action(action, 1)
    )
    screens = list(
        iterate_video_screens(
            make_trajectory(GAME, actions[:frame_count], 100, frames_per_action=1)
        )
    )
    assert len(screens) == frame_count + 10
    assert read_video_scores(np.stack(screens[-12:]), GAME).tolist()[::11] == [0, 100]
    assert read_video_scores(np.stack(screens[-10:]), GAME).tolist() == [100] * 10


def test_video_screens_add_nothing_without_final_points(short_trajectory):
    assert len(list(iterate_video_screens(short_trajectory))) == short_trajectory.frames


def test_video_screens_show_points_won_at_game_over():
    # In Pitfall!, a fall costs 100 points. The last life's timer is set to expire on that frame.
    trajectory = make_trajectory("pitfall", [RIGHT] * 400, 0, frames_per_action=1)
    emulator = make_initial_emulator(trajectory)
    fall_frame = next(frame for frame in range(400) if emulator.repeat_action(RIGHT, 1))
    seconds, frames = divmod(fall_frame + 60, 60)
    trajectory = trajectory.model_copy(update={"set_ram": {0: 0, 88: 0, 89: seconds, 90: frames}})
    emulator = make_initial_emulator(trajectory)
    rewards = [emulator.repeat_action(RIGHT, 1) for _ in range(400) if not emulator.is_game_over()]
    assert emulator.is_game_over()
    assert rewards[-1] == -100
    trajectory = trajectory.model_copy(
        update={"actions": [(RIGHT, len(rewards))], "score": sum(rewards)}
    )
    *_, last_screen = iterate_video_screens(trajectory)
    assert read_video_scores(last_screen[None], "pitfall").tolist() == [1900]
