"""Writing and reading shards, and their audio features."""

import tarfile

import librosa
import numpy as np
import pytest

from longplay.common.errors import LongplayError
from longplay.video import shards
from longplay.video.audio import compute_log_mel
from longplay.video.decode import AUDIO_SAMPLE_RATE
from longplay.video.shards import (
    AUDIO_SAMPLES_PER_STEP,
    Clip,
    has_audio,
    pack_clip,
    read_clips,
    write_shards,
)
from tests.support.alignment import align_video_file
from tests.support.commands import run_ffmpeg


def test_shards_round_trip_in_order_without_timestamps(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "SAMPLES_PER_SHARD", 2)
    rng = np.random.default_rng(0)
    clips = [
        Clip(rng.integers(256, size=(n, 8, 6, 3), dtype=np.uint8), rng.random((n, 48)))
        for n in (3, 1, 2)
    ]
    directory = tmp_path / "a {b}: c"
    assert write_shards(directory, [pack_clip(clip, "png") for clip in clips]) == 6
    for actual, clip in zip(read_clips(directory), clips, strict=True):
        assert np.array_equal(actual.frames, clip.frames)
        assert np.array_equal(actual.log_mel, clip.log_mel)
    with tarfile.open(directory / "00001.tar") as shard:
        assert {member.mtime for member in shard} == {0}
    (directory / "00001.tar").write_bytes(b"invalid")
    with pytest.raises(LongplayError, match="corrupt"):
        list(read_clips(directory))


def test_jpeg_shards_of_noise_stay_under_ten_megabytes_per_minute(tmp_path):
    rng = np.random.default_rng(0)
    frames = rng.integers(256, size=(60, 210, 160, 3), dtype=np.uint8)
    clip = Clip(frames, np.ones((60, 48), np.float16), waveform=np.ones((60, 1024), np.int8))
    write_shards(tmp_path, [pack_clip(clip, "jpg")] * 15)
    assert (tmp_path / "00000.tar").stat().st_size < 10_000_000


@pytest.mark.parametrize("mute_options", [["-an"], ["-af", "volume=0"]])
def test_silent_video_has_no_audio(capture_path, tmp_path, mute_options):
    run_ffmpeg("-i", capture_path, "-c:v", "copy", *mute_options, tmp_path / "silent.mp4")
    write_shards(tmp_path, [pack_clip(align_video_file(tmp_path / "silent.mp4")[1], "jpg")])
    assert not has_audio(tmp_path)


def test_log_mel_matches_librosa_for_each_step():
    samples = np.random.default_rng(0).normal(size=(6, AUDIO_SAMPLES_PER_STEP)).astype(np.float32)
    samples *= np.logspace(-5, 0, 6, dtype=np.float32)[:, None]
    for step, features in zip(samples, compute_log_mel(samples), strict=True):
        power = librosa.feature.melspectrogram(
            y=step, sr=AUDIO_SAMPLE_RATE, n_fft=512, hop_length=256, n_mels=48, center=False
        )
        expected = np.maximum(librosa.power_to_db(power.mean(axis=1), top_db=None) + 60, 0)
        assert features == pytest.approx(expected, abs=0.1)


def test_clip_fields_keep_their_stored_member_names():
    clip = Clip(
        frames=np.zeros((1, 8, 6, 3), np.uint8),
        log_mel=np.zeros((1, 48)),
        controllable=np.ones(1, bool),
        waveform=np.zeros((1, AUDIO_SAMPLES_PER_STEP), np.int8),
    )
    assert set(pack_clip(clip, "png")) == {"png", "steps", "sound.npy", "footing.npy", "wave.npy"}
