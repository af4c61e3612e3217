"""Audio: a level-normalized mono downmix, its log-mel spectrogram and its mu-law waveform."""

import math
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

import librosa
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from longplay.common.user_cache import load_or_compute_cached
from longplay.video.decode import AUDIO_SAMPLE_RATE, decode_audio
from longplay.video.probe import AudioTrack, VideoInfo
from longplay.video.shards import AUDIO_SAMPLES_PER_STEP, MU_LAW_MU, NUM_MEL_BANDS

SILENCE_DB = -60.0
FFT_SIZE = AUDIO_SAMPLES_PER_STEP // 2
# About the level of the emulator's own sound effects.
TARGET_RMS = 0.23
# A track below -70 dBFS is muted: it has only dither or codec noise.
MIN_AUDIBLE_RMS = 3e-4
MAX_GAIN = 30.0
# The level is this percentile of the RMS of the steps within 30 dB of the loudest step.
LEVEL_PERCENTILE = 90
MIN_RELATIVE_RMS = 0.03


class AudioMix(NamedTuple):
    track: AudioTrack
    weights: np.ndarray
    """[channels]: the gain and polarity of each channel in the mono signal."""
    source_rms: float
    """The level before the gain."""


def find_audio_mixes(video: VideoInfo, start_s: float, end_s: float | None) -> list[AudioMix]:
    """Return a mix for each track that is audible from `start_s` to `end_s`, best first.

    The order is that of `video.audio_tracks`, except that a track 30 dB below the loudest, such as
    an idle microphone, comes after the others.
    """
    mixes = [mix for track in video.audio_tracks if (mix := _fit_mix(video, track, start_s, end_s))]
    max_rms = max((mix.source_rms for mix in mixes), default=0)
    return sorted(mixes, key=lambda mix: mix.source_rms < MIN_RELATIVE_RMS * max_rms)


def decode_mono(
    video: VideoInfo, mix: AudioMix, start_s: float, end_s: float | None
) -> Iterator[np.ndarray]:
    """Yield chunks [steps, AUDIO_SAMPLES_PER_STEP] of the track of `mix`."""
    return (chunk @ mix.weights for chunk in decode_audio(video, mix.track, start_s, end_s))


def compute_log_mel(samples: np.ndarray) -> np.ndarray:
    """Map [steps, AUDIO_SAMPLES_PER_STEP] to [steps, NUM_MEL_BANDS], in dB above SILENCE_DB.

    No window crosses a step and no level is relative to a peak, so chunking changes nothing.
    """
    # librosa.feature gives the same result, but compiles for many seconds on its first use.
    hann_window, mel_filters = _get_filters()
    windows = sliding_window_view(samples, FFT_SIZE, axis=1)[:, :: FFT_SIZE // 2]
    power = (np.abs(np.fft.rfft(windows * hann_window)) ** 2).mean(axis=1) @ mel_filters.T
    return (10 * np.log10(np.maximum(power / 10 ** (SILENCE_DB / 10), 1))).astype(np.float16)


def encode_mu_law(samples: np.ndarray) -> np.ndarray:
    """Compand `samples` from -1 to 1 into signed bytes."""
    levels = np.log1p(MU_LAW_MU * np.abs(samples).clip(max=1)) * (127 / math.log1p(MU_LAW_MU))
    return np.copysign(levels.round(), samples).astype(np.int8)


@cache
def _get_filters() -> tuple[np.ndarray, np.ndarray]:
    """Load the window and the filter bank from the user cache: librosa.filters imports slowly."""
    library = f"librosa-{version('librosa')}"
    hann_window = load_or_compute_cached(
        f"hann-{FFT_SIZE}-{library}", lambda: librosa.filters.get_window("hann", FFT_SIZE)
    )
    mel_filters = load_or_compute_cached(
        f"mel-{AUDIO_SAMPLE_RATE}-{FFT_SIZE}-{NUM_MEL_BANDS}-{library}",
        lambda: librosa.filters.mel(sr=AUDIO_SAMPLE_RATE, n_fft=FFT_SIZE, n_mels=NUM_MEL_BANDS),
    )
    return hann_window.astype(np.float32), mel_filters


def _fit_mix(
    video: VideoInfo, track: AudioTrack, start_s: float, end_s: float | None
) -> AudioMix | None:
    """Return the mix that brings `track` to TARGET_RMS, or None if the track is silent."""
    chunks = [_compute_covariances(chunk) for chunk in decode_audio(video, track, start_s, end_s)]
    if not chunks:
        return None
    covariances = np.concatenate(chunks)
    total = covariances.sum(axis=0)
    # A channel in opposite phase to the loudest is inverted, so that the two do not cancel.
    polarities = np.where(total[total.diagonal().argmax()] < 0, -1, 1).astype(np.float32)
    polarities *= polarities[0]
    step_rms = np.sqrt(np.abs(covariances @ polarities @ polarities))
    active_rms = step_rms[step_rms >= MIN_RELATIVE_RMS * step_rms.max()]
    source_rms = float(np.percentile(active_rms, LEVEL_PERCENTILE))
    if source_rms < MIN_AUDIBLE_RMS:
        return None
    return AudioMix(track, polarities * min(TARGET_RMS / source_rms, MAX_GAIN), source_rms)


def _compute_covariances(chunk: np.ndarray) -> np.ndarray:
    """Return [steps, channels, channels] for `chunk` [steps, AUDIO_SAMPLES_PER_STEP, channels]."""
    channels = np.ascontiguousarray(chunk.swapaxes(1, 2))
    centered = channels - channels.mean(axis=2, keepdims=True)
    return centered @ centered.swapaxes(1, 2) / AUDIO_SAMPLES_PER_STEP
