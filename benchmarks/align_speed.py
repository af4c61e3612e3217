"""`align` against a plain ffmpeg decode, and `prepare` against `dvc repro`, measured in one run.

Run with `make bench`, on an otherwise idle machine. Start-up time is included.
"""

import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.usage import FFMPEG_COMMAND, LONGPLAY_COMMAND, measure_command
from tests.support.data import TRAJECTORY_DIRECTORY

TRAJECTORY_PATH = TRAJECTORY_DIRECTORY / "sample-c.json"
# Height, frame frame_rate, and durations in minutes.
VIDEO_FORMATS = ((720, 30, (1, 6, 60)), (720, 60, (6,)), (1080, 30, (6,)), (1080, 60, (1, 6)))
PREPARE_VIDEO_COUNT = 12


def time_align(directory: Path, clip: str, minutes: int, name: str) -> None:
    loop = ["-stream_loop", -1, "-i", clip, "-t", 60 * minutes, "-c", "copy", "long.mp4"]
    measure_command(directory, *FFMPEG_COMMAND, *loop)
    measure_command(directory, *LONGPLAY_COMMAND, "add", "long.mp4", "--name", name)
    measure_command(directory, *LONGPLAY_COMMAND, "stage", "fetch", name)
    decode_s = measure_command(
        directory, *FFMPEG_COMMAND, "-i", "long.mp4", "-f", "null", "-"
    ).seconds
    seconds, _, peak_mb, _ = measure_command(directory, *LONGPLAY_COMMAND, "stage", "align", name)
    shard_bytes = sum(file.stat().st_size for file in (directory / "work/shards" / name).iterdir())
    print(
        f"{name:18}{seconds:6.1f} s, {seconds / decode_s:.2f} x ffmpeg's {decode_s:5.1f} s; "
        f"{peak_mb:4.0f} MB of memory; shards {shard_bytes / 1e6 / minutes:.1f} MB/min",
        flush=True,
    )


def time_prepare(directory: Path, clip: Path) -> None:
    commands = {
        "dvc repro align": [sys.executable, "-m", "dvc", "repro", "align"],
        "longplay prepare": [*LONGPLAY_COMMAND, "prepare"],
    }
    measure_command(directory.parent, *LONGPLAY_COMMAND, "init", directory, "--empty")
    for index in range(PREPARE_VIDEO_COUNT):
        measure_command(
            directory, *LONGPLAY_COMMAND, "add", clip, "--role", "follow", "--end", 40 + index / 2
        )
    for label, command in commands.items():
        workspace = shutil.copytree(directory, directory.with_name(label))
        seconds, cpu_seconds, _, _ = measure_command(workspace, *command)
        cores = cpu_seconds / seconds
        print(
            f"{label:18}{seconds:6.1f} s for {PREPARE_VIDEO_COUNT} videos, on {cores:.1f} cores",
            flush=True,
        )


def main(directory: Path) -> None:
    measure_command(directory, *LONGPLAY_COMMAND, "init", ".", "--empty")
    measure_command(directory, *LONGPLAY_COMMAND, "replay", TRAJECTORY_PATH, "--video", "run.mp4")
    for height, frame_rate, durations in VIDEO_FORMATS:
        video_filter = (
            f"fps={frame_rate},scale={height * 4 // 3}:{height},pad={height * 16 // 9}:ih:-1"
        )
        clip = f"{height}p{frame_rate}.mp4"
        measure_command(
            directory,
            *FFMPEG_COMMAND,
            "-i",
            "run.mp4",
            "-vf",
            video_filter,
            "-preset",
            "veryfast",
            clip,
        )
        for minutes in durations:
            time_align(directory, clip, minutes, f"p{height}-{frame_rate}-{minutes}min")
    time_prepare(directory / "many", directory / "720p30.mp4")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
