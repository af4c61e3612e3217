"""Simulated captures: a trajectory rendered to look like a screen recording."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from longplay.common.progress import make_progress_bar
from longplay.envs.frames import FRAMES_PER_SECOND
from longplay.envs.trajectory import Trajectory, iterate_video_screens
from longplay.video.decode import Box
from longplay.video.encode import write_trajectory_video

CODECS: tuple[tuple[str, dict[str, object]], ...] = (
    (".mp4", {"vcodec": "libx264", "preset": "veryfast", "crf": 27, "acodec": "aac"}),
    (".webm", {"vcodec": "libvpx", "deadline": "realtime", "b:v": "400k", "acodec": "libopus"}),
    (".avi", {"vcodec": "mpeg4", "q:v": 6, "acodec": "pcm_s16le"}),
    (".mkv", {"vcodec": "libx264", "preset": "veryfast", "crf": 32, "acodec": "flac"}),
)
FRAME_RATES = (24, 25, 29.97, 30, 20)
CANVAS_SIZES = ((480, 360), (640, 360), (400, 400))


@dataclass(frozen=True)
class CaptureStyle:
    canvas_size: tuple[int, int]
    screen: Box
    color_transform: np.ndarray
    """A 3x4 matrix from the emulator's RGB to the capture's."""
    border_color: tuple[int, ...]
    caption_position: tuple[int, int]
    webcam_position: tuple[int, int]
    frame_rate: float
    suffix: str
    codec: dict[str, object]


def sample_capture_style(seed: int) -> CaptureStyle:
    """Return a random style. Consecutive seeds differ in codec, frame rate and canvas size."""
    rng = np.random.default_rng(seed)
    canvas_width, canvas_height = CANVAS_SIZES[seed % len(CANVAS_SIZES)]
    height = round(canvas_height * rng.uniform(0.7, 1))
    width = min(round(height * rng.uniform(0.8, 1.6)), canvas_width)
    x = int(rng.integers(canvas_width - width + 1))
    y = int(rng.integers(canvas_height - height + 1))
    mix = rng.uniform(0.2, 0.7)
    colors = (1 - mix) * np.eye(3) + mix * rng.dirichlet([0.3] * 3, 3)
    suffix, codec = CODECS[seed % len(CODECS)]
    return CaptureStyle(
        canvas_size=(canvas_width, canvas_height),
        screen=Box(x, y, width, height),
        color_transform=np.hstack([colors * rng.uniform(0.75, 1.25), rng.uniform(0, 25, (3, 1))]),
        border_color=tuple(rng.integers(0, 140, 3).tolist()),
        caption_position=(int(rng.integers(canvas_width // 2)), canvas_height - 8),
        webcam_position=(canvas_width - 30, int(rng.choice([30, canvas_height - 30]))),
        frame_rate=FRAME_RATES[seed % len(FRAME_RATES)],
        suffix=suffix,
        codec=codec,
    )


def render_capture(trajectory: Trajectory, style: CaptureStyle, stem: Path) -> Path:
    """Write the capture, with audio, to `stem` plus `style.suffix`, and return that path."""
    path = stem.with_name(stem.name + style.suffix)
    frames = _render_frames(trajectory, style)
    write_trajectory_video(path, trajectory, frames, style.frame_rate, **style.codec)
    return path


def _render_frames(trajectory: Trajectory, style: CaptureStyle) -> Iterator[np.ndarray]:
    background = np.full((*style.canvas_size[::-1], 3), style.border_color, np.uint8)
    output_count = 0
    with make_progress_bar("render", trajectory.frames, "frames") as bar:
        for index, screen in enumerate(iterate_video_screens(trajectory)):
            if index >= round(output_count * FRAMES_PER_SECOND / style.frame_rate):
                yield _draw_frame(background.copy(), screen, style, index / FRAMES_PER_SECOND)
                output_count += 1
            bar.update()


def _draw_frame(
    frame: np.ndarray, screen: np.ndarray, style: CaptureStyle, time_s: float
) -> np.ndarray:
    x, y, width, height = map(int, style.screen)
    recolored = cv2.transform(screen, style.color_transform)
    frame[y : y + height, x : x + width] = cv2.resize(recolored, (width, height))
    font = cv2.FONT_HERSHEY_SIMPLEX
    cv2.putText(frame, f"SIMULATED {time_s:05.1f}", style.caption_position, font, 0.5, (255,) * 3)
    face_center = style.webcam_position[0] + round(4 * np.sin(time_s)), style.webcam_position[1]
    cv2.ellipse(frame, face_center, (20, 26), 0, 0, 360, (215, 165, 130), cv2.FILLED)
    return frame
