"""Encoding videos from arrays, trajectories and directories of numbered PNG files."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import cv2
import ffmpeg
import numpy as np

from longplay.common.errors import LongplayError
from longplay.common.files import check_output_path, make_temporary_directory, write_atomically
from longplay.common.timestamps import check_duration
from longplay.envs.emulator import AUDIO_SAMPLE_RATE
from longplay.envs.frames import FRAMES_PER_SECOND
from longplay.envs.trajectory import Trajectory, iterate_video_screens, replay_trajectory
from longplay.video.ffmpeg import find_executable, to_file_url, write_with_ffmpeg
from longplay.video.probe import check_resolution
from longplay.video.shards import read_image_size

# One thread, and no timestamps or random ids, so that a rerun gives the same bytes.
BITEXACT_OPTIONS = {"threads": 1, "fflags": "+bitexact", "flags": "+bitexact"}
# The last number in a file name is the frame number.
_FRAME_NAME_PATTERN = re.compile(r"(?!\.)(.*?)([0-9]+)([^0-9]*)\.png", re.IGNORECASE)


def check_video_path(path: Path) -> None:
    check_output_path(path, ".mp4", ".mkv", ".mov", ".webm", ".avi")
    find_executable("ffmpeg")


def write_video(
    path: Path,
    frames: Iterable[np.ndarray],
    frame_rate: float,
    audio_path: Path | None = None,
    **options: object,
) -> None:
    """Encode RGB `frames` of even size, and the emulator's raw audio. `options` go to ffmpeg."""
    frames = iter(frames)
    first_frame = next(frames)
    inputs = [_make_raw_input(first_frame, "rgb24", frame_rate)]
    if audio_path:
        url = to_file_url(audio_path)
        inputs.append(ffmpeg.input(url, format="u8", ar=AUDIO_SAMPLE_RATE, ac=1))
        options["ar"] = 48_000
    with write_atomically(path) as temporary_path:
        url = to_file_url(temporary_path)
        job = ffmpeg.output(*inputs, url, pix_fmt="yuv420p", **BITEXACT_OPTIONS, **options)
        chunks = (frame.tobytes() for frame in chain([first_frame], frames))
        write_with_ffmpeg(job, f"{path} could not be written", chunks)


def write_trajectory_video(
    path: Path,
    trajectory: Trajectory,
    frames: Iterable[np.ndarray],
    frame_rate: float,
    **options: object,
) -> None:
    """Encode `frames` together with the audio of `trajectory`."""
    with make_temporary_directory() as directory:
        audio_path = directory / "audio.u8"
        with audio_path.open("wb") as file:
            emulators = replay_trajectory(trajectory, audio=True)
            file.writelines(emulator.ale.getAudio().data for emulator in emulators)
        write_video(path, frames, frame_rate, audio_path, **options)


def write_replay(path: Path, trajectory: Trajectory) -> None:
    """Encode the emulator's screen and audio for `trajectory`."""
    options = {"vf": "scale=640:420:flags=neighbor", "preset": "veryfast"}
    screens = iterate_video_screens(trajectory)
    write_trajectory_video(path, trajectory, screens, FRAMES_PER_SECOND, **options)


def list_frame_files(directory: Path) -> list[Path]:
    """Return the numbered PNG files in `directory` in numeric order. They must be one sequence."""
    frames: dict[int, Path] = {}
    first_match = None
    for path in sorted(directory.iterdir()):
        if (match := _FRAME_NAME_PATTERN.fullmatch(path.name)) is None:
            continue
        first_match = first_match or match
        number = int(match[2])
        if match.group(1, 3) != first_match.group(1, 3) or number in frames:
            other_name = frames[number].name if number in frames else first_match[0]
            raise LongplayError(
                f"{directory} has frames of two sequences, {other_name} and {path.name}; "
                "give each sequence its own directory"
            )
        frames[number] = path
    return [frames[number] for number in sorted(frames)]


def encode_frame_files(
    frames: list[Path], output_path: Path, frame_rate: float | None = None
) -> None:
    """Encode `frames` losslessly at `frame_rate`, which defaults to that of the emulator."""
    frame_rate = frame_rate or FRAMES_PER_SECOND
    directory = frames[0].parent
    check_duration(directory, len(frames) / frame_rate, start=None, end=None)
    first_frame = _read_frame(frames[0])
    height, width, _ = first_frame.shape
    job = _make_raw_input(first_frame, "bgr24", frame_rate).output(
        to_file_url(output_path), vcodec="libx264rgb", qp=0, preset="veryfast", **BITEXACT_OPTIONS
    )

    def iterate_frame_bytes() -> Iterator[bytes]:
        for path in frames:
            frame = _read_frame(path)
            if frame.shape != first_frame.shape:
                raise LongplayError(
                    f"{path} is {frame.shape[1]}x{frame.shape[0]}, but {frames[0].name} is "
                    f"{width}x{height}; give all frames one size"
                )
            yield frame.tobytes()

    write_with_ffmpeg(job, f"{directory} could not be encoded", iterate_frame_bytes())


def _make_raw_input(frame: np.ndarray, pixel_format: str, frame_rate: float) -> ffmpeg.Stream:
    size = f"{frame.shape[1]}x{frame.shape[0]}"
    return ffmpeg.input(
        "pipe:", format="rawvideo", pix_fmt=pixel_format, s=size, framerate=frame_rate
    )


def _read_frame(path: Path) -> np.ndarray:
    """Return BGR pixels of shape [height, width, 3]."""
    error = LongplayError(f"{path} is not a complete PNG file; restore it")
    if not path.is_file():
        raise error
    try:
        with path.open("rb") as file:
            size = read_image_size(file.read(24))
    except ValueError:
        raise error from None
    check_resolution(path, size)
    frame = cv2.imdecode(np.memmap(path, mode="r"), cv2.IMREAD_COLOR)
    if frame is None:
        raise error
    return frame
