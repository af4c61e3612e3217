"""Decoding videos of games that draw sprites on alternate frames."""

from dataclasses import replace

import numpy as np
import pytest

from longplay.video.decode import SCREEN_BOX, decode_frame_at, decode_frames
from longplay.video.encode import write_video
from longplay.video.probe import probe_video
from tests.support.commands import run_ffmpeg


def write_flicker_video(path, frame_rate, duration_s=2):
    """Write a red block on even frames and a blue one on odd frames, above a time ramp."""
    frames = np.zeros((round(frame_rate * duration_s), 210, 160, 3), np.uint8)
    frames[0::2, 20:60, 20:60, 0] = 200
    frames[1::2, 20:60, 100:140, 2] = 200
    frames[:, 150:] = np.linspace(0, 240, len(frames), endpoint=False)[:, None, None, None]
    write_video(path, frames, frame_rate, preset="veryfast", crf=10, g=30)
    return path


def decode_video(path, may_flicker, **options):
    video = replace(probe_video(path), may_flicker=may_flicker)
    return np.concatenate(list(decode_frames(video, SCREEN_BOX, 0, None, **options))).astype(int)


@pytest.mark.parametrize(("frame_rate", "name"), [(60, "a.mp4"), (59.94, "a.mkv"), (50, "a.ts")])
def test_pooling_keeps_both_sprites_at_the_same_times(tmp_path, frame_rate, name):
    path = write_flicker_video(tmp_path / name, frame_rate)
    pooled = decode_video(path, may_flicker=True)
    unpooled = decode_video(path, may_flicker=False)
    assert len(pooled) == len(unpooled) == 30
    assert np.abs(pooled[:, 40, 40] - (200, 0, 0)).max() < 12
    assert np.abs(pooled[:, 40, 120] - (0, 0, 200)).max() < 12
    assert np.abs(pooled[:, 180, 80] - unpooled[:, 180, 80]).max() <= 2
    assert np.minimum(unpooled[:, 40, 40, 0], unpooled[:, 40, 120, 2]).max() < 12


@pytest.mark.parametrize("video_filter", ["fps=120", "pad=160:212,interlace=lowpass=0"])
def test_pooling_handles_repeated_frames_and_fields(tmp_path, video_filter):
    source_path = write_flicker_video(tmp_path / "source.mp4", 60)
    flags = ["-flags", "+ilme+ildct"] if "interlace" in video_filter else []
    run_ffmpeg("-i", source_path, "-vf", video_filter, *flags, "-crf", 10, tmp_path / "a.mkv")
    pooled = decode_video(tmp_path / "a.mkv", may_flicker=True)
    assert np.minimum(pooled[:, 40, 40, 0], pooled[:, 40, 120, 2]).min() > 150


def test_pooling_is_off_at_30_frames_per_second(tmp_path):
    path = write_flicker_video(tmp_path / "a.mp4", 30)
    expected = decode_video(path, may_flicker=False)
    np.testing.assert_array_equal(decode_video(path, may_flicker=True), expected)


@pytest.mark.slow
def test_pooling_applies_after_a_seek(tmp_path):
    path = write_flicker_video(tmp_path / "a.mp4", 60, duration_s=6)
    expected = decode_video(path, may_flicker=True)[64:]
    np.testing.assert_array_equal(decode_video(path, may_flicker=True, skip_steps=64), expected)
    frame = decode_frame_at(replace(probe_video(path), may_flicker=True), 3.3, longest_side=720)
    assert min(frame[40, 40, 0], frame[40, 120, 2]) > 150
