"""Screen sizes, frame rates and frame preprocessing. Importable without ale-py."""

from collections.abc import Callable, Sequence
from typing import Protocol

import cv2
import numpy as np

ImageSize = tuple[int, int]
"""Width and height in pixels."""

SCREEN_WIDTH = 160
SCREEN_HEIGHT = 210
HALF_WIDTH = SCREEN_WIDTH // 2
HALF_HEIGHT = SCREEN_HEIGHT // 2
HALF_SIZE = HALF_WIDTH, HALF_HEIGHT
DOWNSCALED_WIDTH = SCREEN_WIDTH // 4
DOWNSCALED_HEIGHT = SCREEN_HEIGHT // 4
DOWNSCALED_SIZE = DOWNSCALED_WIDTH, DOWNSCALED_HEIGHT
GRAYSCALE_SIDE = 84
FRAMES_PER_SECOND = 60
FRAMES_PER_STEP = 4
STEPS_PER_SECOND = FRAMES_PER_SECOND // FRAMES_PER_STEP


class ScreenSource(Protocol):
    """The methods of `Emulator` that frame readers use."""

    def get_rgb_screen(self) -> np.ndarray: ...
    def get_gray_screen(self) -> np.ndarray: ...
    def get_palette_screen(self) -> np.ndarray: ...
    def fit_height(self, screen: np.ndarray) -> np.ndarray: ...


FrameReader = Callable[[ScreenSource], np.ndarray]


def resize_frame(frame: np.ndarray, size: ImageSize = HALF_SIZE) -> np.ndarray:
    return cv2.resize(frame, size, interpolation=cv2.INTER_AREA)


def resize_frames(
    frames: Sequence[np.ndarray] | np.ndarray, size: ImageSize = HALF_SIZE
) -> np.ndarray:
    return np.stack([resize_frame(frame, size) for frame in frames])


def halve_size(image: np.ndarray) -> np.ndarray:
    return cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def make_rgb_reader(size: ImageSize = HALF_SIZE) -> FrameReader:
    return lambda emulator: resize_frame(emulator.get_rgb_screen(), size)


def read_grayscale(emulator: ScreenSource) -> np.ndarray:
    """Return the [84, 84] grayscale frame of Mnih et al. 2015."""
    screen = emulator.fit_height(emulator.get_gray_screen())
    return resize_frame(screen, (GRAYSCALE_SIDE, GRAYSCALE_SIDE))


def read_downscaled(emulator: ScreenSource) -> np.ndarray:
    """Return a [52, 40] grayscale frame."""
    screen = emulator.get_gray_screen()
    if len(screen) != SCREEN_HEIGHT:
        return resize_frame(screen, DOWNSCALED_SIZE)
    # Two halvings take OpenCV's fast path; one resize to a quarter does not.
    return halve_size(halve_size(screen[: 4 * DOWNSCALED_HEIGHT]))


def read_palette_indices(emulator: ScreenSource) -> np.ndarray:
    """Return the [210, 160] palette indices, which hold the RGB image without its conversion."""
    return emulator.get_palette_screen()
