"""Score OCR: template matching against the digits that the emulator draws."""

from functools import cache, partial
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.games import get_game_spec

UNKNOWN_SCORE = -1
NUM_DIGITS = 6
DIGIT_PITCH_PX = 8
BLANK_SYMBOL = 10
NUM_SYMBOLS = 11
SEARCH_OFFSETS_PX = np.arange(-2, 2.1, 0.5)  # Covers the error of screen detection.
MAX_GLYPH_ERROR = 0.3  # The squared error, as a fraction of the mean energy of a digit.
MIN_CONTRAST = 20  # In gray levels, between the digits and their background.
_PLACE_VALUES = 10 ** np.arange(NUM_DIGITS)[::-1]


class ScoreFont(NamedTuple):
    glyphs: np.ndarray
    """[NUM_SYMBOLS, height, DIGIT_PITCH_PX] from 0 to 1: the digits, then a blank."""
    left: int
    top: int
    initial_score: int


@cache
def get_score_font(game: str) -> ScoreFont | None:
    """Render each digit by writing it to RAM. Return None if the game has no RAM map."""
    if (ram_map := get_game_spec(game).ram_map) is None:
        return None
    emulator = Emulator(game)
    emulator.repeat_action(NOOP)
    state = emulator.clone_state()
    # The score is binary-coded decimal.
    initial_score = int(emulator.ale.getRAM()[list(ram_map.score)].tobytes().hex())
    screens = []
    for digit in range(10):
        emulator.restore_state(state)
        for address, value in zip(ram_map.score, (0, 0, digit), strict=True):
            emulator.ale.setRAM(address, value)
        emulator.repeat_action(NOOP)
        screens.append(_to_grayscale(emulator.get_rgb_screen()))
    rows, columns = np.nonzero(np.ptp(screens, axis=0))
    top = int(rows.min())
    left = int(columns.min() + columns.max() + 1 - DIGIT_PITCH_PX) // 2
    digits = np.stack(screens)[:, top : rows.max() + 1, left : left + DIGIT_PITCH_PX]
    glyphs = np.concatenate([digits - digits.min(), np.zeros_like(digits[:1])]) / np.ptp(digits)
    return ScoreFont(glyphs, left - (NUM_DIGITS - 1) * DIGIT_PITCH_PX, top, initial_score)


def describe_unknown_score(can_read_game_score: bool) -> str:
    """Return the reason why a video's score is unknown, as a clause."""
    if can_read_game_score:
        return "the video's score cannot be read, because it is hidden or illegible"
    return "Longplay cannot read this game's score"


def read_video_scores(screens: np.ndarray, game: str) -> np.ndarray:
    """Return the score on each of a few seconds of `screens`; UNKNOWN_SCORE where illegible."""
    if not (font := get_score_font(game)):
        return np.full(len(screens), UNKNOWN_SCORE)
    height = font.glyphs.shape[1]
    gray_frames = [_to_grayscale(screen[: font.top + 2 * height]) for screen in screens]
    blur = partial(cv2.GaussianBlur, ksize=(3, 3), sigmaX=0.6, borderType=cv2.BORDER_CONSTANT)
    glyphs = np.stack([blur(glyph) for glyph in font.glyphs]).reshape(NUM_SYMBOLS, -1)

    def compute_errors(images: list[np.ndarray], offsets: np.ndarray) -> np.ndarray:
        """Return errors of shape [offsets, images, NUM_DIGITS, NUM_SYMBOLS]."""
        size = NUM_DIGITS * DIGIT_PITCH_PX, height
        centers = (offsets + (font.left, font.top) + (np.array(size) - 1) / 2).tolist()
        crops = [cv2.getRectSubPix(image, size, center) for center in centers for image in images]
        errors = _compute_glyph_errors(np.stack(crops), glyphs)
        return errors.reshape(len(offsets), len(images), NUM_DIGITS, -1)

    offsets = np.array(list(product(SEARCH_OFFSETS_PX, repeat=2)))
    subsample = gray_frames[:: max(len(gray_frames) // 2, 1)]
    best_index = compute_errors(subsample, offsets).min(axis=3).sum(axis=(1, 2)).argmin()
    (errors,) = compute_errors(gray_frames, offsets[[best_index]])
    symbols = errors.argmin(axis=2)
    is_blank = symbols == BLANK_SYMBOL
    is_number = ~is_blank[:, -1] & (np.diff(is_blank.astype(int)) <= 0).all(axis=1)
    is_legible = (errors.min(axis=2) < MAX_GLYPH_ERROR).all(axis=1)
    return np.where(is_number & is_legible, _to_numbers(symbols), UNKNOWN_SCORE)


def read_palette_scores(screens: np.ndarray, glyphs: np.ndarray, left: int, top: int) -> np.ndarray:
    """Return the score on each of the emulator's `screens`, which hold palette indices."""
    rows = screens[:, top : top + glyphs.shape[1]]
    background = rows[..., left - 1, None]
    return _match_glyphs(rows[..., left : left + NUM_DIGITS * DIGIT_PITCH_PX] != background, glyphs)


class HalfSizeScoreReader:
    """Reads the emulator's half-size RGB frames. `read_scores` needs a game with a known font."""

    def __init__(self, game: str) -> None:
        font = get_score_font(game)
        self.initial_score = font.initial_score if font else 0
        if not font:
            return
        # A digit at an odd coordinate straddles the half-size pixels.
        top_padding = font.top % 2
        bottom_padding = (top_padding + font.glyphs.shape[1]) % 2
        padded = np.pad(font.glyphs, ((0, 0), (top_padding, bottom_padding), (font.left % 2, 0)))
        blocks = padded[:, :, :DIGIT_PITCH_PX].reshape(NUM_SYMBOLS, -1, 2, DIGIT_PITCH_PX // 2, 2)
        self.glyphs = blocks.mean(axis=(2, 4))
        self.rows = slice(font.top // 2, font.top // 2 + self.glyphs.shape[1])
        # The first column is the background.
        self.columns = slice(font.left // 2 - 1, font.left // 2 + NUM_DIGITS * DIGIT_PITCH_PX // 2)

    def read_scores(self, frames: np.ndarray) -> np.ndarray:
        """Return the score on each of `frames`, [N, 105, 80, 3]; 0 where no digit shows."""
        crops = frames[:, self.rows, self.columns].sum(axis=3, dtype=np.float32)
        foreground = np.abs(crops[:, :, 1:] - crops[:, :, :1])
        foreground /= foreground.max(axis=(1, 2), keepdims=True).clip(min=1)
        return _match_glyphs(foreground, self.glyphs)


def _match_glyphs(foreground: np.ndarray, glyphs: np.ndarray) -> np.ndarray:
    """Return the number whose `glyphs` are nearest to each image of `foreground`."""
    cells = foreground.reshape(len(foreground), -1, NUM_DIGITS, glyphs.shape[2]).swapaxes(1, 2)
    digits = cells.reshape(len(foreground), NUM_DIGITS, -1)
    templates = glyphs.reshape(NUM_SYMBOLS, -1)
    errors = np.square(templates).sum(axis=1) - 2 * (digits @ templates.T)
    return _to_numbers(errors.argmin(axis=2))


def _to_numbers(symbols: np.ndarray) -> np.ndarray:
    return symbols % BLANK_SYMBOL @ _PLACE_VALUES


def _compute_glyph_errors(crops: np.ndarray, glyphs: np.ndarray) -> np.ndarray:
    """Return contrast-normalized squared errors of shape [crops, NUM_DIGITS, NUM_SYMBOLS]."""
    digits = np.stack(np.split(crops, NUM_DIGITS, axis=2), axis=1)
    digits = digits.reshape(len(crops), NUM_DIGITS, -1)
    digits -= digits.mean(axis=2, keepdims=True)
    glyphs = glyphs - glyphs.mean(axis=1, keepdims=True)
    energies = np.square(glyphs).sum(axis=1)
    mean_energy = energies[:BLANK_SYMBOL].mean()
    # The last digit is never blank, so it gives the contrast.
    contrast = np.sqrt(np.square(digits[:, -1]).sum(axis=1) / mean_energy).clip(min=MIN_CONTRAST)
    digits /= contrast[:, None, None]
    errors = np.square(digits).sum(axis=2)[..., None] - 2 * digits @ glyphs.T + energies
    return errors / mean_energy


def _to_grayscale(screen: np.ndarray) -> np.ndarray:
    return screen.mean(axis=2, dtype=np.float32)
