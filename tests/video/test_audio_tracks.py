"""Selecting a video's audio track, and downmixing it."""

import numpy as np
import pytest

from longplay.video.audio import decode_mono, find_audio_mixes
from longplay.video.probe import probe_video
from longplay.video.simulate import render_capture, sample_capture_style
from tests.support.alignment import align_video_file
from tests.support.commands import run_ffmpeg

SILENCE = "anullsrc=r=48000:cl=stereo"
NOISE = "anoisesrc=r=48000:seed=1:amplitude={}"


def read_mono(path):
    video = probe_video(path)
    mix = find_audio_mixes(video, 0, None)[0]
    return np.concatenate(list(decode_mono(video, mix, 0, 3.5)))


def add_first_track(source_path, output_path, lavfi_source, default_index):
    inputs = ["-i", source_path, "-f", "lavfi", "-t", probe_video(source_path).duration]
    streams = ["-i", lavfi_source, "-map", "0:v", "-map", "1:a", "-map", "0:a"]
    dispositions = [f"-disposition:a:{default_index}", "default"]
    dispositions += [f"-disposition:a:{1 - default_index}", 0]
    run_ffmpeg(*inputs, *streams, *dispositions, "-c:v", "copy", "-c:a", "pcm_f32le", output_path)
    return output_path


@pytest.fixture(scope="module")
def expected_mono(capture_path, tmp_path_factory):
    path = tmp_path_factory.mktemp("mono") / "mono.mov"
    run_ffmpeg("-i", capture_path, "-c:v", "copy", "-c:a", "pcm_f32le", path)
    return read_mono(path)


@pytest.mark.parametrize(
    "audio_filter",
    [
        "aformat=channel_layouts=stereo",
        "pan=stereo|c1=c0",
        "pan=stereo|c0=c0|c1=-1*c0",
        "pan=5.1|FC=c0",
        "pan=5.1|LFE=c0",
        "pan=7.1|FL=c0|FR=c0|SL=-0.5*c0",
        "volume=0.1",
    ],
)
def test_channel_layout_gives_the_mono_signal(capture_path, expected_mono, tmp_path, audio_filter):
    path = tmp_path / "layout.mov"
    run_ffmpeg("-i", capture_path, "-c:v", "copy", "-af", audio_filter, "-c:a", "pcm_f32le", path)
    assert expected_mono.std() > 0.01
    np.testing.assert_allclose(read_mono(path), expected_mono, atol=0.005)


@pytest.mark.parametrize(
    ("first_track", "default_index"),
    [(SILENCE, 1), (SILENCE, 0), (NOISE.format(0.003), 0), (NOISE.format(0.5), 1)],
)
def test_second_track_is_used_if_default_or_alone_audible(
    capture_path, expected_mono, tmp_path, first_track, default_index
):
    path = add_first_track(capture_path, tmp_path / "tracks.mov", first_track, default_index)
    np.testing.assert_allclose(read_mono(path), expected_mono, atol=0.005)


def test_muted_track_gives_zero_features(capture_path, tmp_path):
    run_ffmpeg("-i", capture_path, "-c:v", "copy", "-af", "volume=0", tmp_path / "muted.mp4")
    _, clip = align_video_file(tmp_path / "muted.mp4")
    assert len(clip.log_mel) == len(clip.frames)
    assert not clip.log_mel.any()


@pytest.mark.slow
def test_track_that_correlates_with_motion_overrides_the_default(sample_trajectory, tmp_path):
    game_path = render_capture(sample_trajectory, sample_capture_style(0), tmp_path / "game")
    path = add_first_track(game_path, tmp_path / "tracks.mov", NOISE.format(0.5), default_index=0)
    metadata, clip = align_video_file(path)
    assert metadata.sound_lag_s == 0
    # The game is mostly silent, and the noise never is.
    assert np.median(clip.log_mel) < 5
