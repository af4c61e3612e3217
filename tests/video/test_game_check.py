"""Rejecting another game, a mirror image or a wrong crop, and classifying the game start."""

from functools import cache

import numpy as np
import pytest

from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.games import BENCHMARK_GAMES, get_game_spec
from longplay.video.alignment.align import align_video
from longplay.video.alignment.box_fitting import get_visible_region
from longplay.video.alignment.gameplay_range import classify_first_room
from longplay.video.alignment.rooms import get_opening_rooms
from longplay.video.alignment.screen_detection import GameNotFoundError
from longplay.video.decode import SCREEN_BOX, Box
from longplay.video.encode import write_video
from longplay.video.probe import probe_video
from longplay.video.trim import Trim
from tests.support.alignment import align_video_file
from tests.support.captures import record_random_screens, record_screens, write_capture
from tests.support.data import GAME

WHOLE_SCREEN = get_visible_region(SCREEN_BOX, 160, 210)
MONTEZUMA_LIVES_ADDRESS = 58


@cache
def get_random_screens(game, step_count=20):
    return np.stack(record_random_screens(game, step_count, seed=3))


def record_idle_screens(game, idle_frames=0, ram=None):
    emulator = Emulator(game)
    for address, value in (ram or {}).items():
        emulator.ale.setRAM(address, value)
    emulator.repeat_action(NOOP, idle_frames)
    return np.stack(record_screens(emulator, [NOOP] * 20))


@pytest.fixture
def write_clip(tmp_path):
    def write_frames(frames):
        write_video(tmp_path / "clip.mp4", frames, 15, preset="ultrafast")
        return tmp_path / "clip.mp4"

    return write_frames


@pytest.mark.parametrize(
    ("shown_game", "game", "crop", "expected_message"),
    [
        ("pitfall", GAME, SCREEN_BOX, "shows pitfall, not montezuma_revenge"),
        ("hero", GAME, SCREEN_BOX, "does not show montezuma_revenge in the crop"),
        (GAME, "pong", None, "shows montezuma_revenge, not pong"),
    ],
)
def test_other_game_is_rejected(write_clip, shown_game, game, crop, expected_message):
    with pytest.raises(GameNotFoundError, match=expected_message):
        align_video_file(write_clip(get_random_screens(shown_game)), game, crop=crop)


@pytest.mark.parametrize(
    ("game", "crop"),
    [(GAME, None), ("pitfall", SCREEN_BOX), pytest.param("pong", None, marks=pytest.mark.slow)],
)
def test_mirrored_video_is_rejected(write_clip, game, crop):
    with pytest.raises(GameNotFoundError, match="mirrored"):
        align_video_file(write_clip(get_random_screens(game)[:, :, ::-1]), game, crop=crop)


@pytest.mark.slow
def test_symmetric_sprites_do_not_decide_the_orientation(write_clip):
    frames = get_random_screens("space_invaders", step_count=175)[155:]
    assert align_video_file(write_clip(frames), "space_invaders")[0].screen == SCREEN_BOX
    with pytest.raises(GameNotFoundError):
        align_video_file(write_clip(frames[:, :, ::-1]), "space_invaders")


def test_inexact_crop_is_kept_and_reported(write_clip):
    frames = np.pad(get_random_screens(GAME), ((0, 0), (20, 20), (20, 20), (0, 0)))
    video, crop = probe_video(write_clip(frames)), Box(12, 10, 176, 230)
    with align_video(video, GAME, Trim(crop=crop), get_opening_rooms) as result:
        assert (result.metadata.screen, result.metadata.begins) == (crop, "start")
        assert "the crop differs from the screen found at 20,20,160,210" in result.format_summary()


def test_crop_of_an_unknown_room_is_reported_as_unknown(write_clip, sample_screens):
    video = probe_video(write_clip([sample_screens[-1]] * 20))
    with align_video(video, GAME, Trim(crop=SCREEN_BOX), get_opening_rooms) as result:
        assert result.metadata.begins == "unknown"
        assert "does not match any known room" in result.format_summary()


def test_sparse_game_is_detected_in_a_window(tmp_path):
    capture = write_capture(tmp_path / "capture", list(get_random_screens("pong")), seed=10)
    metadata, _ = align_video_file(capture.path, "pong")
    assert metadata.screen.measure_offset(capture.layout.screen) <= 1


@pytest.mark.parametrize("game", ["riverraid", pytest.param("air_raid", marks=pytest.mark.slow)])
def test_scrolling_game_is_detected_by_its_background(write_clip, game):
    frames = record_idle_screens(game, idle_frames=14)
    frames = np.concatenate([frames[:2], get_random_screens(game)[3:]])
    metadata, _ = align_video_file(write_clip(frames), game)
    assert metadata.screen == SCREEN_BOX


@pytest.mark.parametrize("game", BENCHMARK_GAMES)
def test_first_room_with_score_is_mid_game(game):
    screens = record_idle_screens(game, ram={get_game_spec(game).ram_map.score[0]: 0x01})[:3]
    assert classify_first_room(screens, game, WHOLE_SCREEN, at_spawn=True) == "mid-game"
    screens[:, :32] = 0
    assert classify_first_room(screens, game, WHOLE_SCREEN, at_spawn=True) == "unknown"


@pytest.mark.parametrize(
    ("game", "idle_frames", "ram", "expected"),
    [
        ("pitfall", 120, None, "start"),
        ("pitfall", 600, None, "first room"),
        ("private_eye", 120, None, "start"),
        ("private_eye", 600, None, "first room"),
        (GAME, 600, None, "start"),
        (GAME, 0, {MONTEZUMA_LIVES_ADDRESS: 4}, "first room"),
    ],
)
def test_start_needs_initial_timer_and_lives(game, idle_frames, ram, expected):
    screens = record_idle_screens(game, idle_frames, ram)[:3]
    assert classify_first_room(screens, game, WHOLE_SCREEN, at_spawn=True) == expected


@pytest.mark.parametrize(("covered_width", "expected"), [(37, "start"), (45, "unknown")])
def test_hidden_first_digit_is_no_evidence_of_mid_game(covered_width, expected):
    screens = record_idle_screens("pitfall")[:3]
    screens[:, :32, :covered_width] = screens[0, 10, 100]
    assert classify_first_room(screens, "pitfall", WHOLE_SCREEN, at_spawn=True) == expected


def test_unreadable_score_gives_start_only_for_the_start_screen(write_clip):
    new_game = record_idle_screens("pong")
    after_scoring = record_idle_screens("pong", idle_frames=330)
    assert align_video_file(write_clip(new_game), "pong")[0].begins == "start"
    assert align_video_file(write_clip(after_scoring), "pong")[0].begins == "unknown"
