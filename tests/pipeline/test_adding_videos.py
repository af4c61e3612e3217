"""The forms of sources, roles and times that `longplay add` accepts."""

import json
import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from longplay.common.timestamps import parse_time
from longplay.envs.trajectory import replay_trajectory
from longplay.pipeline.workspace.video_list import VideoEntry, read_video_list
from longplay.video.probe import probe_video
from tests.support.alignment import align_video_file
from tests.support.commands import get_cli_error, run_ffmpeg


def write_frames(directory, frames, name_format="frame{}.png"):
    directory.mkdir(exist_ok=True)
    for number, frame in enumerate(frames):
        cv2.imwrite(str(directory / name_format.format(number)), frame[..., ::-1])
    return directory


@pytest.mark.parametrize(
    ("text", "expected"),
    {
        "90s": 90,
        "1m30s": 90,
        "1m30": 90,
        " 1 Min 30.5 sec ": 90.5,
        "1.5m": 90,
        "1h2m3s": 3723,
        "2H": 7200,
        "1:30": 90,
        "1h30": None,
        "500ms": None,
        "30s1m": None,
        "1,5": None,
        "": None,
    }.items(),
)
def test_parse_time_returns_seconds(text, expected):
    assert parse_time(text) == expected


@pytest.mark.parametrize(
    ("suffix", "options", "expected"),
    [
        ("?t=90", {}, (90, None)),
        ("?v=a&t=1m30s", {"end": "2m"}, (90, 120)),
        ("#t=10,20.5", {}, (10, 20.5)),
        ("?t=90", {"start": 0}, (0, None)),
        ("?t=90", {"end": 50}, (None, 50)),
        ("?t=1700000000", {}, (None, None)),
    ],
)
def test_url_time_is_default_start(suffix, options, expected):
    entry = VideoEntry(source=f"http://127.0.0.1/a.mp4{suffix}", **options)
    assert (entry.start, entry.end) == expected


def test_add_accepts_several_files_and_directory(
    empty_workspace, run_cli, capture_path, trajectory_path, tmp_path
):
    directory = tmp_path / "videos"
    directory.mkdir()
    for name in ("run10.MP4", "run2.mp4"):
        shutil.copy(capture_path, directory / name)
    shutil.copy(trajectory_path, directory / "run3.json")
    for name in ("._run2.mp4", "run2.info.json", "run2.png"):
        (directory / name).write_text("{}")
    added = json.loads(run_cli("add", directory, capture_path, "--role", "TRAIN", "--json"))
    assert (added["names"], added["role"]) == (["run2", "run3", "run10", "clip"], "train")
    added = json.loads(run_cli("add", capture_path, trajectory_path, "--name", "pair", "--json"))
    assert added["names"] == ["pair-1", "pair-2"]


def test_add_of_invalid_arguments_adds_nothing(
    empty_workspace, run_cli, capture_path, trajectory_path
):
    for arguments, expected_message in (
        ([capture_path, "missing.mp4"], "no file missing.mp4"),
        ([capture_path, trajectory_path, "--role", "Follow"], "takes one video, but got 2"),
        ([capture_path, "--rol", "test"], "no option --rol"),
        ([capture_path, "--fps", 30], "only for a directory"),
        (["data"], "has no video"),
    ):
        assert expected_message in get_cli_error(run_cli, "add", *arguments)
    assert read_video_list() == {}


def test_frames_are_encoded_in_numeric_order_without_loss(empty_workspace, run_cli, tmp_path):
    frames = np.random.default_rng(0).integers(0, 256, (12, 33, 21, 3), dtype=np.uint8)
    run_cli("add", write_frames(tmp_path / "screens", frames), "--fps", 6)
    source = read_video_list()["screens"].source
    assert probe_video(Path(source)).duration == pytest.approx(2)
    video = cv2.VideoCapture(source)
    np.testing.assert_array_equal([video.read()[1][..., ::-1] for _ in frames], frames)


def test_emulator_frames_align_to_whole_screen(
    empty_workspace, run_cli, short_trajectory, tmp_path
):
    screens = [emulator.get_rgb_screen().copy() for emulator in replay_trajectory(short_trajectory)]
    run_cli("add", write_frames(tmp_path / "screens", screens, "{:06}.png"))
    alignment, clip = align_video_file(Path(read_video_list()["screens"].source))
    assert tuple(alignment.screen) == pytest.approx((0, 0, 160, 210), abs=1)
    assert len(clip.frames) == 60


@pytest.mark.parametrize(
    ("name", "size", "expected_message"),
    [
        ("other1.png", 32, "two sequences"),
        ("frame01.png", 32, "two sequences"),
        ("frame2.png", 16, "frame2.png is 16x16"),
        ("frame2.png", None, "frame2.png is not a complete PNG"),
        ("frame2.png", 32, "screens has less than a second"),
    ],
)
def test_invalid_frames_are_rejected(
    empty_workspace, run_cli, tmp_path, name, size, expected_message
):
    directory = write_frames(tmp_path / "screens", np.zeros((3, 32, 32, 3), np.uint8))
    if size is None:
        (directory / name).write_bytes((directory / name).read_bytes()[:40])
    else:
        write_frames(directory, np.zeros((1, size, size, 3), np.uint8), name)
    assert expected_message in get_cli_error(run_cli, "add", directory)


def test_section_of_long_video_keeps_source_times(
    empty_workspace, run_cli, video_server, capture_path
):
    # The second copy of the capture begins after 7 hours.
    (video_server.directory / "parts.txt").write_text("file a.mp4\nduration 25200\nfile b.mp4\n")
    run_ffmpeg(
        "-f",
        "concat",
        "-i",
        video_server.directory / "parts.txt",
        "-c",
        "copy",
        video_server.directory / "long.mkv",
    )
    assert "select a section" in get_cli_error(run_cli, "add", video_server.directory / "long.mkv")
    run_cli("add", f"{video_server.url}/long.mkv?t=7h1s", "--end", "7:00:03")
    actual = json.loads(run_cli("inspect", "long", "--json"))
    assert (actual["start_s"], actual["duration_s"]) == (25201, 2)
