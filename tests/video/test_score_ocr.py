"""Score OCR on emulator screens whose score was written to RAM."""

import cv2
import numpy as np
import pytest

from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.frames import read_palette_indices, resize_frames
from longplay.envs.games import BENCHMARK_GAMES
from longplay.video.score_ocr import (
    UNKNOWN_SCORE,
    HalfSizeScoreReader,
    get_score_font,
    read_palette_scores,
    read_video_scores,
)

pytestmark = pytest.mark.parametrize("game", BENCHMARK_GAMES)


def render_scores(game, scores, read_frame=Emulator.get_rgb_screen):
    emulator = Emulator(game)
    emulator.repeat_action(NOOP)
    frames = []
    for score in scores:
        digit_pairs = bytes.fromhex(f"{score:06}")
        for address, value in zip(emulator.spec.ram_map.score, digit_pairs, strict=True):
            emulator.ale.setRAM(address, value)
        emulator.repeat_action(NOOP)
        frames.append(read_frame(emulator).copy())
    return np.stack(frames)


def test_video_scores_are_read_despite_blur_shift_and_palette(game):
    expected_scores = [0, 100, 2986, 13570, 104300]
    screens = render_scores(game, expected_scores)
    blurred = np.stack(
        [cv2.resize(cv2.resize(screen, (250, 240)), (160, 210)) for screen in screens]
    )
    distorted = np.roll(blurred[..., ::-1] // 2 + 30, (1, -1), axis=(1, 2))
    assert read_video_scores(distorted, game).tolist() == expected_scores

    distorted[:, :30] = np.random.default_rng(0).integers(256, size=(30, 160, 3))
    assert set(read_video_scores(distorted, game)) == {UNKNOWN_SCORE}


def test_score_font_has_initial_score(game):
    assert get_score_font(game).initial_score == {"pitfall": 2000, "private_eye": 1000}.get(game, 0)


def test_palette_scores_are_read_exactly(game):
    expected_scores = [7, 12_345, 98_760]
    screens = render_scores(game, expected_scores, read_palette_indices)
    font = get_score_font(game)
    actual_scores = read_palette_scores(screens, font.glyphs, font.left, font.top)
    assert actual_scores.tolist() == expected_scores


def test_half_size_reader_reads_every_digit(game):
    expected_scores = [123_456, 7_890, 100]
    frames = resize_frames(render_scores(game, expected_scores))
    assert HalfSizeScoreReader(game).read_scores(frames).tolist() == expected_scores
