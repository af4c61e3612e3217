"""Captures that are harder to align than the simulated ones: windows, streams, crops, intros."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from longplay.envs.emulator import Emulator, sample_repeated_actions
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.video.decode import Box
from longplay.video.encode import write_video
from longplay.video.simulate import CODECS

CANVAS_SIZES = (
    (320, 240),
    (480, 360),
    (640, 360),
    (854, 480),
    (1280, 720),
    (1920, 1080),
    (540, 960),
)
LAYOUT_KINDS = ("bars", "stretched", "cropped", "window", "stream")
WORDS = ("LONGPLAY", "Atari 2600", "subscribe", "nice jump!", "File  Edit  View", "12:40", "gg")


@dataclass(frozen=True)
class CaptureLayout:
    kind: str
    screen: Box
    background: np.ndarray
    recolor: Callable[[np.ndarray], np.ndarray]
    webcam: Box | None
    blur: float
    interpolation: int


def _sample_layout(rng: np.random.Generator) -> CaptureLayout:
    kind = str(rng.choice(LAYOUT_KINDS))
    width, height = CANVAS_SIZES[rng.integers(2 * (kind in LAYOUT_KINDS[3:]), len(CANVAS_SIZES))]
    if height > width and kind in ("stretched", "cropped"):
        width, height = height, width
    screen = _sample_screen_box(kind, width, height, rng)
    background = np.zeros((height, width, 3), np.uint8)
    webcam = None
    if kind in ("window", "stream"):
        background = _draw_desktop(width, height, rng)
        x, y, box_width, box_height = map(int, screen)
        cv2.rectangle(
            background,
            (x - 3, y - 24),
            (x + box_width + 2, y + box_height + 2),
            _sample_color(rng),
            -1,
        )
        _draw_random_text(background, (x, y - 6), 0.5, rng)
    if kind == "stream":
        # The webcam covers one corner of the game.
        side = screen.height * rng.uniform(0.25, 0.45)
        corner = np.array(screen[:2]) + rng.integers(2, size=2) * np.array(screen[2:])
        webcam = Box(*(corner - side * rng.uniform(0.35, 0.65, 2)), side, side)
    interpolation = int(rng.choice([cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR, cv2.INTER_CUBIC]))
    blur = max(rng.uniform(-0.8, 0.8), 0) * screen.height / 210
    return CaptureLayout(
        kind, screen, background, _sample_color_transform(rng), webcam, blur, interpolation
    )


def _draw_frame(layout: CaptureLayout, screen: np.ndarray, time_s: float) -> np.ndarray:
    x, y, box_width, box_height = map(int, layout.screen)
    frame = layout.background.copy()
    scaled = cv2.resize(
        layout.recolor(screen), (box_width, box_height), interpolation=layout.interpolation
    )
    if layout.blur:
        scaled = cv2.GaussianBlur(scaled, (0, 0), layout.blur)
    target = frame[max(y, 0) : y + box_height, max(x, 0) : x + box_width]
    target[:] = scaled[max(-y, 0) :, max(-x, 0) :][: target.shape[0], : target.shape[1]]
    return _draw_webcam(layout, frame, time_s)


def _draw_webcam(layout: CaptureLayout, frame: np.ndarray, time_s: float) -> np.ndarray:
    if layout.webcam:
        left, top, side, _ = map(int, layout.webcam)
        cv2.rectangle(frame, (left, top), (left + side, top + side), (70, 60, 90), -1)
        center = left + int(side * (0.5 + 0.1 * np.sin(3 * time_s))), top + side // 2
        cv2.ellipse(frame, center, (side // 4, side // 3), 0, 0, 360, (215, 165, 130), -1)
    return frame


def _draw_desktop(width: int, height: int, rng: np.random.Generator) -> np.ndarray:
    """Return a wallpaper under windows full of text."""
    frame = _draw_gradient(rng.integers(256, size=(4, 6, 3)), width, height)
    for _ in range(rng.integers(2, 8)):
        x, y = int(rng.integers(width)), int(rng.integers(height))
        box_width, box_height = (
            int(width * rng.uniform(0.1, 0.5)),
            int(height * rng.uniform(0.1, 0.6)),
        )
        cv2.rectangle(frame, (x, y), (x + box_width, y + box_height), _sample_color(rng), -1)
        for line in range(y + 16, y + box_height, height // 24):
            _draw_random_text(frame, (x + 4, line), height / 900, rng)
    return frame


def _iterate_filler_frames(
    layout: CaptureLayout, step_count: int, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield an intro or outro: black, a title card, a desktop, or an animation."""
    height, width = layout.background.shape[:2]
    kind = rng.choice(["black", "card", "desktop", "moving"])
    frame = np.zeros_like(layout.background)
    if kind == "card":
        frame[:] = _sample_color(rng) if rng.random() < 0.5 else 0
        for line in range(3):
            _draw_random_text(frame, (width // 5, height * (line + 2) // 6), height / 240, rng)
    elif kind == "desktop":
        frame = _draw_desktop(width, height, rng)
    phases = rng.uniform(0, 7, (9, 16, 3))
    for step in range(step_count):
        if kind == "moving":
            frame = _draw_gradient(128 + 127 * np.sin(phases + step / 3), width, height)
            _draw_random_text(frame, (9 * step % width, height // 2), height / 240, rng)
        yield _draw_webcam(layout, frame.copy(), step / STEPS_PER_SECOND)


@dataclass(frozen=True)
class Capture:
    path: Path
    layout: CaptureLayout
    start_s: float
    duration_s: float


def write_capture(stem: Path, screens: Sequence[np.ndarray], seed: int) -> Capture:
    """Write a silent capture of `screens`, with an intro and an outro at probability 0.5 each."""
    rng = np.random.default_rng(seed)
    layout = _sample_layout(rng)
    intro_steps, outro_steps = rng.integers(2, size=2) * rng.integers(8, 45, size=2)

    def iterate_frames() -> Iterator[np.ndarray]:
        yield from _iterate_filler_frames(layout, intro_steps, rng)
        for step, screen in enumerate(screens):
            yield _draw_frame(layout, screen, step / STEPS_PER_SECOND)
        yield from _iterate_filler_frames(layout, outro_steps, rng)

    suffix, codec = CODECS[seed % len(CODECS)]
    path = stem.with_suffix(suffix)
    write_video(path, iterate_frames(), STEPS_PER_SECOND, **codec)
    return Capture(path, layout, intro_steps / STEPS_PER_SECOND, len(screens) / STEPS_PER_SECOND)


def _sample_screen_box(kind: str, width: int, height: int, rng: np.random.Generator) -> Box:
    if kind == "stretched":
        return Box(0, 0, width, height)
    if kind == "cropped":
        left, right, top, bottom = rng.uniform(0, (0.06, 0.06, 0.2, 0.12))
        box_width, box_height = width / (1 - left - right), height / (1 - top - bottom)
        return Box(*map(round, (-left * box_width, -top * box_height, box_width, box_height)))
    aspect = rng.uniform(0.76, 1.7)
    fraction = rng.uniform(0.85, 1) if kind == "bars" else rng.uniform(0.4, 0.85)
    box_height = round(min(height, width / aspect) * fraction)
    box_width = round(box_height * aspect)
    x, y = (0.5, 0.5) if kind == "bars" else rng.random(2)
    return Box(
        round(x * (width - box_width)), round(y * (height - box_height)), box_width, box_height
    )


def _sample_color_transform(rng: np.random.Generator) -> Callable[[np.ndarray], np.ndarray]:
    mixes = (
        np.eye(3),
        np.eye(3)[rng.permutation(3)],
        np.tile([0.3, 0.59, 0.11], (3, 1)),
        0.5 * np.eye(3) + 0.5 * rng.dirichlet([0.3] * 3, 3),
    )
    mix = mixes[rng.integers(len(mixes))]
    levels = np.linspace(0, 1, 256) ** rng.uniform(0.7, 1.4)
    curve = (rng.uniform(0, 40) + rng.uniform(150, 280) * levels).clip(0, 255).astype(np.uint8)
    return lambda screen: cv2.LUT(cv2.transform(screen, mix), curve)


def _draw_gradient(colors: np.ndarray, width: int, height: int) -> np.ndarray:
    return cv2.resize(colors.astype(np.uint8), (width, height), interpolation=cv2.INTER_CUBIC)


def _sample_color(rng: np.random.Generator) -> list[int]:
    return rng.integers(256, size=3).tolist()


def _draw_random_text(
    frame: np.ndarray, position: tuple[int, int], size: float, rng: np.random.Generator
) -> None:
    text, thickness = str(rng.choice(WORDS)), max(round(2 * size), 1)
    cv2.putText(
        frame, text, position, cv2.FONT_HERSHEY_SIMPLEX, size, _sample_color(rng), thickness
    )


def record_screens(emulator: Emulator, actions: Sequence[int]) -> list[np.ndarray]:
    screens = []
    for action in actions:
        emulator.repeat_action(action)
        screens.append(emulator.get_rgb_screen())
    return screens


def record_random_screens(game: str, step_count: int, seed: int) -> list[np.ndarray]:
    emulator = Emulator(game)
    actions = sample_repeated_actions(emulator.action_set, step_count, np.random.default_rng(seed))
    return record_screens(emulator, actions)
