"""Estimating a video's audio offset, by cross-correlating audio onsets with sprite motion."""

from collections.abc import Iterable
from functools import cache
from itertools import pairwise

import cv2
import numpy as np

from longplay.envs.emulator import Emulator, sample_repeated_actions
from longplay.envs.frames import FRAMES_PER_STEP, STEPS_PER_SECOND, resize_frame
from longplay.video.audio import compute_log_mel
from longplay.video.shards import AUDIO_SAMPLES_PER_STEP

MAX_OFFSET_STEPS = 2 * STEPS_PER_SECOND
# A step's frame is sampled at its start, so it shows the events of the previous step's audio.
AUDIO_LEAD_STEPS = 1
# In a shorter video, music can correlate with motion by chance.
MIN_STEPS = 30 * STEPS_PER_SECOND
MIN_PIXEL_CHANGE = 16
SPRITE_SIZE = (7, 9)
MIN_PEAK_Z_SCORE = 4.8
MIN_PEAK_RATIO = 1.3  # Of the highest peak to the second.
TEMPLATE_STEPS = 600
TEMPLATE_LAGS = range(-10, 9)


def compute_motion(frames: Iterable[np.ndarray], previous_frame: np.ndarray) -> np.ndarray:
    """Return [steps, 4]: the strongest sprite motion in each direction."""
    rgb_frames = previous_frame, *frames
    gray_frames = [resize_frame(cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)) for frame in rgb_frames]
    return np.array([_compute_peak_flow(*pair) for pair in pairwise(gray_frames)])


def estimate_audio_offset(
    motion: np.ndarray, log_mel: np.ndarray, template: np.ndarray
) -> int | None:
    """Return the delay of the audio in steps, or None if the correlation has no clear peak."""
    if len(log_mel) < MIN_STEPS or not log_mel.any():
        return None
    correlation = _cross_correlate(motion, log_mel)
    # Motion in any direction may start a sound. The template separates jumps from landings.
    onset_scores = np.roll(np.linalg.norm(np.maximum(correlation, 0), axis=1), AUDIO_LEAD_STEPS)
    taps = zip(TEMPLATE_LAGS, template, strict=True)
    template_scores = np.sum([np.roll(correlation @ tap, -lag) for lag, tap in taps], axis=0)
    offsets = np.arange(-MAX_OFFSET_STEPS, MAX_OFFSET_STEPS + 1)
    scores = _standardize(_standardize(onset_scores) + _standardize(template_scores))[offsets]
    best_index = scores.argmax()
    distances = np.abs(offsets - offsets[best_index])
    second_peak = scores[distances > 1].max()
    # A fractional offset splits its score between two adjacent steps.
    peak = max(scores[best_index], (scores[best_index] + scores[distances == 1].max()) / 2**0.5)
    if peak > MIN_PEAK_Z_SCORE and scores[best_index] > MIN_PEAK_RATIO * second_peak:
        return int(offsets[best_index])
    return None


def shift_audio(audio: np.ndarray, offset_steps: int) -> np.ndarray:
    """Return `audio` moved `offset_steps` earlier, padded with silence."""
    padded = np.pad(audio, ((max(-offset_steps, 0), max(offset_steps, 0)), (0, 0)))
    return padded[max(offset_steps, 0) :][: len(audio)]


@cache
def compute_correlation_template(game: str) -> np.ndarray:
    """Return a matched filter [TEMPLATE_LAGS, 4]: the correlation peaks of random actions."""
    emulator = Emulator(game, audio=True)
    lives = emulator.get_lives()
    screens, audio = [], []
    rng = np.random.default_rng(0)
    for action in sample_repeated_actions(emulator.action_set, TEMPLATE_STEPS, rng):
        if emulator.has_lost_life(lives):
            emulator.restore_state(emulator.initial_state)
        for frame_index in range(FRAMES_PER_STEP):
            emulator.repeat_action(action, 1)
            audio.append(emulator.ale.getAudio() / np.float32(128) - 1)
            if frame_index == 0:
                screens.append(emulator.get_rgb_screen())
    samples = np.reshape(audio, (TEMPLATE_STEPS, AUDIO_SAMPLES_PER_STEP, -1)).mean(axis=2)
    correlation = _cross_correlate(compute_motion(screens, screens[0]), compute_log_mel(samples))
    template = (correlation - correlation.clip(-2, 2))[TEMPLATE_LAGS]
    # Random actions trigger few of a game's sounds, and most sounds start with their motion.
    template[TEMPLATE_LAGS.index(-AUDIO_LEAD_STEPS)] += 3.5
    return template


def _compute_peak_flow(previous: np.ndarray, current: np.ndarray) -> list[float]:
    changed = np.flatnonzero(cv2.absdiff(previous, current) > MIN_PIXEL_CHANGE)
    total = cv2.add(previous, current, dtype=cv2.CV_16S)
    gradients = [cv2.Sobel(total, -1, *order).take(changed) for order in ((1, 0), (0, 1))]
    # Where a pixel brightens, the edge moves against its gradient, in any palette.
    signs = np.where(current.take(changed) > previous.take(changed), 1, -1)
    weights = signs / (np.abs(gradients[0]) + np.abs(gradients[1]) + 50)
    flow = np.zeros(previous.shape, np.float32)
    peaks = []
    for gradient in gradients:
        flow.put(changed, weights * gradient)
        minimum, maximum, _, _ = cv2.minMaxLoc(cv2.blur(flow, SPRITE_SIZE))
        peaks += [maximum, -minimum]
    return peaks


def _cross_correlate(motion: np.ndarray, log_mel: np.ndarray) -> np.ndarray:
    """Return [lags, 4]: z-scores of the circular cross-correlation of audio and motion onsets."""
    spectral_flux = np.maximum(np.diff(log_mel.astype(np.float32), axis=0), 0).mean(axis=1)
    audio_onsets = _clip_outliers(spectral_flux[:, None])
    motion_onsets = _clip_outliers(np.diff(motion, axis=0))
    spectrum = np.fft.rfft(audio_onsets, axis=0) * np.fft.rfft(motion_onsets, axis=0).conj()
    # The other lags are the null distribution, even if music and enemies are periodic.
    return _standardize(np.fft.irfft(spectrum, len(audio_onsets), axis=0))


def _standardize(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)


def _clip_outliers(signals: np.ndarray) -> np.ndarray:
    """Center and clip `signals`, so that one scene cut or loud sound cannot decide the offset."""
    limit = 3 * signals.std(axis=0)
    clipped = np.clip(signals - signals.mean(axis=0), -limit, limit)
    return clipped - clipped.mean(axis=0)
