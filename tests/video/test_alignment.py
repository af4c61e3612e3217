"""Detecting the screen, the gameplay range and the audio offset."""

import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.common.files import read_record
from longplay.common.timestamps import format_timestamp, parse_time
from longplay.pipeline.workspace.room_cache import load_room_templates
from longplay.video.alignment.align import align_video
from longplay.video.alignment.audio_offset import shift_audio
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.alignment.rooms import get_opening_rooms, select_distinct_rooms
from longplay.video.alignment.screen_detection import GameNotFoundError, ScreenDetection
from longplay.video.decode import Box
from longplay.video.encode import write_video
from longplay.video.probe import probe_video
from longplay.video.simulate import render_capture, sample_capture_style
from longplay.video.trim import Trim
from tests.support.alignment import align_video_file
from tests.support.captures import record_random_screens, write_capture
from tests.support.commands import get_cli_error, run_ffmpeg
from tests.support.data import GAME
from tests.support.resuming import check_resumes

BLACK = np.zeros((210, 160, 3), np.uint8)


def write_clip(path, frames):
    write_video(path, frames, 15, preset="ultrafast")
    return path


@pytest.fixture(scope="module")
def second_room(sample_screens):
    """The screens of the sample in the second room, repeated forward and backward."""
    steps = [
        step for step, screen in enumerate(sample_screens) if screen[150].any(axis=1).mean() > 0.9
    ]
    assert steps
    return [sample_screens[step] for step in (steps + steps[::-1]) * 45][:45]


@pytest.mark.parametrize(
    ("game", "seed"),
    [(GAME, 1), (GAME, 2), (GAME, 3), ("pitfall", 4), ("private_eye", 5), ("seaquest", 6)],
)
def test_screen_and_gameplay_range_are_detected_in_any_layout(tmp_path, game, seed):
    capture = write_capture(tmp_path / "capture", record_random_screens(game, 30, seed=1), seed)
    metadata, clip = align_video_file(capture.path, game)
    assert metadata.screen.measure_offset(capture.layout.screen) <= 1
    assert metadata.start_s == pytest.approx(capture.start_s, abs=0.07)
    assert len(clip.frames) == pytest.approx(30, abs=1)
    # Without a readable score, any overlay or distortion leaves the start unconfirmed.
    assert metadata.begins == ("unknown" if game == "seaquest" else "start")


def test_cropped_screen_extends_outside_the_frame(sample_screens, tmp_path):
    path = write_clip(tmp_path / "cut.mp4", [screen[30:] for screen in sample_screens[:20]])
    metadata, clip = align_video_file(path)
    assert metadata.screen == Box(0, -30, 160, 210)
    assert clip.frames[:, :16].max() < 20
    assert np.abs(clip.frames[:, 32:] - np.array(sample_screens[:20], int)[:, 32:]).mean() < 8


def test_unknown_rooms_are_kept_and_outro_is_dropped(sample_screens, second_room, tmp_path):
    title_card = cv2.putText(
        BLACK.copy(), "THE END", (10, 100), cv2.FONT_HERSHEY_SIMPLEX, 1, (255,) * 3
    )
    gameplay = sample_screens[:70] + [BLACK] * 10 + second_room
    path = write_clip(tmp_path / "a.mp4", [title_card] * 70 + gameplay + [title_card] * 30)
    metadata, clip = align_video_file(path)
    assert (metadata.start_s, len(clip.frames)) == (pytest.approx(70 / 15, abs=0.01), len(gameplay))
    error = clip.frames - np.array(gameplay, int)
    assert np.abs(error).mean(axis=(1, 2, 3)).max() < 21
    # Brightness is closer, since JPEG halves the resolution of color.
    assert np.abs(error @ [0.3, 0.59, 0.11]).mean(axis=(1, 2)).max() < 10

    assert len(align_video_file(path, start_s=1, end_s=14)[1].frames) == 13 * 15
    metadata, clip = align_video_file(path, crop=Box(1, 2, 150, 200))
    assert (metadata.screen, len(clip.frames)) == ((1, 2, 150, 200), 100 + len(gameplay))


def test_short_gameplay_after_long_intro_is_detected(
    sample_screens, tmp_path, run_cli, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    path = write_clip(tmp_path / "late.mp4", [BLACK] * 15 * 34 + sample_screens[:45])
    assert align_video_file(path)[0].start_s == 34
    assert "begin only at 0:34.0" in run_cli("inspect", path, "--start", 30)


def test_dark_rooms_with_only_the_score_count_as_gameplay(second_room, sample_screens, tmp_path):
    lit = second_room[0].copy()
    lit[14:45] = 0
    lit[:14, 56:88] = np.tile(lit[:14, 88:96], (1, 4, 1))
    dark = lit * (np.arange(210) < 14)[:, None, None]
    path = write_clip(
        tmp_path / "a.mp4", sample_screens[:20] + [lit] * 20 + [dark] * 40 + [BLACK] * 20
    )
    assert len(align_video_file(path)[1].frames) == 80


def test_teaser_is_dropped_but_return_to_first_room_is_kept(sample_screens, second_room, tmp_path):
    metadata, _ = align_video_file(
        write_clip(tmp_path / "teaser.mp4", second_room + sample_screens[:70])
    )
    assert (metadata.start_s, metadata.begins) == (3, "start")
    metadata, _ = align_video_file(
        write_clip(tmp_path / "return.mp4", second_room + sample_screens[100:170])
    )
    assert (metadata.start_s, metadata.begins) == (0, "mid-game")


def test_second_pass_selects_the_longer_layout(sample_screens, tmp_path):
    full = [cv2.resize(screen, (400, 300)) for screen in sample_screens[:20]]
    windowed = [np.pad(screen, ((70, 20), (200, 40), (0, 0))) for screen in sample_screens[:330]]
    metadata, clip = align_video_file(write_clip(tmp_path / "a.mp4", full + windowed))
    assert (metadata.screen, len(clip.frames)) == ((200, 70, 160, 210), 330)


@pytest.mark.slow
def test_mid_game_clip_is_detected_with_explored_rooms(second_room, tmp_path):
    capture = write_capture(tmp_path / "capture", second_room, 8)
    with pytest.raises(GameNotFoundError):
        align_video_file(capture.path)
    metadata, _ = align_video_file(capture.path, explore=load_room_templates)
    assert metadata.screen.measure_offset(capture.layout.screen) <= 2
    assert metadata.begins == "mid-game"


@pytest.mark.slow
def test_mid_game_clip_can_train_but_cannot_be_followed(
    empty_workspace, run_cli, second_room, capsys
):
    run_cli("add", write_clip(empty_workspace / "late.mp4", second_room))
    assert "1 prepared" in run_cli("prepare")
    run_cli("add", "late.mp4", "--role", "follow", "--name", "guide")
    with pytest.raises(SystemExit):
        run_cli("prepare")
    assert "guide begins in mid-game" in capsys.readouterr().err
    run_cli("stage", "roles")
    assert "guide begins in mid-game" in get_cli_error(run_cli, "stage", "checkpoints")


def test_other_content_is_rejected_with_file_name(sample_screens, tmp_path):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=d=1:s=160x120", tmp_path / "none.mp4")
    for game in ("pitfall", "hero"):
        write_clip(tmp_path / f"{game}.mp4", record_random_screens(game, 15, seed=1))
    for name, message in {"pitfall": "pitfall, not", "hero": "no room", "none": "no room"}.items():
        with pytest.raises(GameNotFoundError, match=f"{name}.mp4 shows {message}"):
            align_video_file(
                tmp_path / f"{name}.mp4",
                explore=lambda _: select_distinct_rooms(sample_screens[::10]),
            )


@pytest.fixture(scope="module")
def long_capture_path(sample_trajectory, tmp_path_factory):
    return render_capture(
        sample_trajectory, sample_capture_style(0), tmp_path_factory.mktemp("long") / "run"
    )


@pytest.fixture(scope="module")
def synchronized_alignment(long_capture_path):
    return align_video_file(long_capture_path)


@pytest.mark.parametrize("offset_s", [0.4, -1.0])
def test_audio_offset_is_estimated_and_corrected(
    long_capture_path, synchronized_alignment, tmp_path, offset_s
):
    expected_metadata, expected_clip = synchronized_alignment
    assert expected_metadata.sound_lag_s == 0
    shift = (
        f"adelay={offset_s * 1000}" if offset_s > 0 else f"atrim={-offset_s},asetpts=PTS-STARTPTS"
    )
    run_ffmpeg("-i", long_capture_path, "-c:v", "copy", "-af", shift, tmp_path / "a.mp4")
    metadata, clip = align_video_file(tmp_path / "a.mp4")
    assert metadata.sound_lag_s == offset_s
    loudness = [c.log_mel[20:-20].mean(axis=1) for c in (clip, expected_clip)]
    assert np.corrcoef(*loudness)[0, 1] > 0.95


def test_uncorrelated_audio_gives_no_offset(long_capture_path, tmp_path):
    run_ffmpeg("-i", long_capture_path, "-c:v", "copy", "-af", "areverse", tmp_path / "a.mp4")
    assert align_video_file(tmp_path / "a.mp4")[0].sound_lag_s is None


def test_shift_audio_pads_with_silence():
    audio = np.array([[1], [2], [3]])
    actual = [shift_audio(audio, offset)[:, 0].tolist() for offset in (1, 0, -2)]
    assert actual == [[2, 3, 0], [1, 2, 3], [0, 0, 1]]


@given(st.integers(0, 216_000))
def test_timestamp_round_trips(tenths):
    assert parse_time(format_timestamp(tenths / 10)) == pytest.approx(tenths / 10)


def test_metadata_without_optional_keys_loads(tmp_path):
    stored = {"version": 1, "screen": [0, 0, 160, 210], "start_s": 0, "end_s": None, "match": 0.9}
    (tmp_path / "alignment.json").write_text(json.dumps(stored))
    assert read_record(tmp_path / "alignment.json", AlignmentMetadata).begins is None


def test_inspect_reports_metadata_and_writes_contact_sheet(
    run_cli, capture_path, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    result = json.loads(run_cli("inspect", capture_path, "--start", "0:01", "--json"))
    assert Box(*result["screen"]).measure_offset(sample_capture_style(0).screen) <= 1
    assert (result["start_s"], result["duration_s"], result["has_audio"]) == (1, 3, True)
    sheet = cv2.imread(result["contact_sheet"])[18:438].astype(int)
    aligned_tile, emulator_tile = sheet[:, 650:970], sheet[:, 974:1294]
    assert np.corrcoef(aligned_tile.mean(2).ravel(), emulator_tile.mean(2).ravel())[0, 1] > 0.8


@pytest.mark.parametrize(
    ("name", "frame_rate", "start_s"),
    [("a.mp4", 30, None), ("a.mkv", "30000/1001", 2.31), ("a.ts", 50, 1)],
)
def test_alignment_resumes_from_checkpoint(tmp_path, monkeypatch, name, frame_rate, start_s):
    def align_with_checkpoints(checkpoint_manager):
        arguments = probe_video(tmp_path / name), GAME, Trim(crop, start_s), get_opening_rooms
        with align_video(*arguments, checkpoint_manager=checkpoint_manager) as result:
            return result.metadata, list(result.iterate_samples())

    crop = Box(0, 0, 64, 48)
    rooms = get_opening_rooms(GAME)
    detection = ScreenDetection(crop, 0, start_s or 0, rooms, 0, is_confirmed=False)
    monkeypatch.setattr("longplay.video.alignment.align.detect_screen", lambda *_: detection)
    run_ffmpeg("-f", "lavfi", "-i", f"testsrc2=64x48:{frame_rate}:22", "-g", 40, tmp_path / name)
    check_resumes(tmp_path, monkeypatch, align_with_checkpoints, saved_at=3)
