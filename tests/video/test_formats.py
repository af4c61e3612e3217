"""All video formats give the same alignment, and each kind of corrupt file gives one error."""

import errno
import shutil

import numpy as np
import pytest

from longplay.common.errors import LongplayError
from longplay.envs.trajectory import iterate_step_screens
from longplay.pipeline.workspace.paths import SHARDS_DIR
from longplay.video import decode
from longplay.video.alignment.rooms import get_opening_rooms
from longplay.video.decode import Box
from longplay.video.encode import write_replay
from longplay.video.probe import probe_video
from longplay.video.shards import (
    read_clips,
)
from tests.support.alignment import align_video_file, align_without_game_check
from tests.support.commands import get_cli_error, run_ffmpeg

MOVING_STEPS = 32
"""The player moves for this many steps, so all of their frames differ."""
X264 = ["-c:v", "libx264", "-preset", "ultrafast"]
X265 = ["-c:v", "libx265", "-preset", "ultrafast", "-x265-params", "log-level=error"]
HDR = ["-color_primaries", "bt2020", "-color_trc", "smpte2084", "-colorspace", "bt2020nc"]
FORMATS = {
    "h264.mov": [*X264, "-ac", 6],
    "h264.avi": ["-c:v", "libx264", "-preset", "veryfast", "-c:a", "pcm_s16le", "-ar", 8000],
    "h264.flv": [*X264, "-ar", 44_100],
    "h264.ts": [*X264, "-ac", 2],
    "hevc-10-bit.mp4": [*X265, "-pix_fmt", "yuv420p10le", *HDR, "-ar", 96_000],
    "timestamp-offset.mkv": ["-c", "copy", "-output_ts_offset", 30_000],
    "vp9.webm": ["-c:v", "libvpx-vp9", "-deadline", "realtime", "-cpu-used", 8],
    "av1.mkv": ["-c:v", "libsvtav1", "-preset", 12, "-r", 30],
    "palette.gif": ["-vf", "fps=25,split[a][b];[a]palettegen[p];[b][p]paletteuse"],
    "interlaced.mkv": [*X264, "-vf", "interlace=lowpass=0", "-flags", "+ilme+ildct"],
    "narrow-pixels.mp4": [*X264, "-vf", "scale=160:212,setsar=2"],
    "variable-rate.mkv": [*X264, "-vf", r"select='mod(n\,7)*mod(n\,5)*mod(n\,2)'", "-vsync", "vfr"],
}


@pytest.fixture(scope="module")
def reference_path(short_trajectory, tmp_path_factory):
    """A replay at 60 frames per second, scaled to 320x212 so that it encodes quickly."""
    directory = tmp_path_factory.mktemp("reference")
    write_replay(directory / "replay.mp4", short_trajectory)
    options = ["-vf", "scale=320:212:flags=area,setsar=1", "-preset", "veryfast", "-c:a", "copy"]
    run_ffmpeg("-i", directory / "replay.mp4", *options, directory / "reference.mp4")
    return directory / "reference.mp4"


@pytest.fixture(scope="module")
def assert_matches_reference(reference_path, short_trajectory):
    expected = np.stack(list(iterate_step_screens(short_trajectory))).mean(axis=3, dtype=np.float32)
    expected_loudness = align_video_file(reference_path)[1].log_mel.mean(axis=1)

    def assert_matches(path):
        metadata, clip = align_video_file(path)
        assert metadata.screen.measure_offset(Box(0, 0, 320, 212)) <= 1
        assert (metadata.start_s, len(clip.frames)) == (0, pytest.approx(60, abs=2))
        # Each step is nearest to the emulator's own, or to an adjacent one.
        actual = clip.frames[:58].mean(axis=3, dtype=np.float32)
        nearest = [
            np.abs(frame - expected).mean(axis=(1, 2)).argmin() for frame in actual[:MOVING_STEPS]
        ]
        assert np.percentile(np.abs(nearest - np.arange(MOVING_STEPS)), 90) <= 1
        assert np.abs(actual - expected[:58]).mean() < 8
        if path.suffix != ".gif":
            assert np.corrcoef(clip.log_mel[:58].mean(axis=1), expected_loudness[:58])[0, 1] > 0.7

    return assert_matches


@pytest.mark.parametrize("name", FORMATS)
def test_format_matches_reference(reference_path, assert_matches_reference, tmp_path, name):
    run_ffmpeg("-i", reference_path, *FORMATS[name], tmp_path / name)
    assert_matches_reference(tmp_path / name)


def test_rotation_metadata_is_applied(reference_path, assert_matches_reference, tmp_path):
    run_ffmpeg("-i", reference_path, *X264, "-vf", "transpose=clock", tmp_path / "sideways.mp4")
    sideways = (tmp_path / "sideways.mp4").read_bytes()
    # The track's matrix, as a phone writes it. ffmpeg's option for it differs between versions.
    offset = sideways.index(b"tkhd") + 44
    one = 0x10000
    matrix = np.array([0, -one, 0, one, 0, 0, 0, 0, 0x40000000], ">i4").tobytes()
    (tmp_path / "phone.mp4").write_bytes(sideways[:offset] + matrix + sideways[offset + 36 :])
    assert_matches_reference(tmp_path / "phone.mp4")


def test_cover_art_is_ignored(reference_path, assert_matches_reference, tmp_path):
    run_ffmpeg("-f", "lavfi", "-i", "color=red:s=900x900", "-frames:v", 1, tmp_path / "cover.png")
    cover = ["-map", 0, "-map", 1, "-c", "copy", "-disposition:0", "attached_pic"]
    run_ffmpeg("-i", tmp_path / "cover.png", "-i", reference_path, *cover, tmp_path / "cover.mp4")
    assert_matches_reference(tmp_path / "cover.mp4")


def test_resolution_change_is_supported(reference_path, assert_matches_reference, tmp_path):
    run_ffmpeg("-i", reference_path, "-t", 1, "-an", *X264, tmp_path / "1.h264")
    run_ffmpeg(
        "-i", reference_path, "-ss", 1, "-an", *X264, "-vf", "scale=240:160", tmp_path / "2.h264"
    )
    concatenated = (tmp_path / "1.h264").read_bytes() + (tmp_path / "2.h264").read_bytes()
    (tmp_path / "both.h264").write_bytes(concatenated)
    streams = ["-map", 0, "-map", "1:a", "-c", "copy"]
    inputs = ["-r", 60, "-i", tmp_path / "both.h264", "-i", reference_path]
    run_ffmpeg(*inputs, *streams, tmp_path / "both.mp4")
    assert_matches_reference(tmp_path / "both.mp4")


@pytest.mark.parametrize(("frame_rate", "expected_skip"), [(60, True), (20, False)])
def test_nonreference_frames_are_skipped_only_if_every_step_keeps_a_frame(
    reference_path, assert_matches_reference, tmp_path, monkeypatch, frame_rate, expected_skip
):
    monkeypatch.setattr(decode, "MIN_FRAME_SKIP_PIXELS", 0)
    run_ffmpeg(
        "-i", reference_path, "-vf", f"fps={frame_rate}", "-preset", "veryfast", tmp_path / "a.mp4"
    )
    assert probe_video(tmp_path / "a.mp4").timeline.can_skip_nonreference_frames == expected_skip
    assert_matches_reference(tmp_path / "a.mp4")


def write_flash_and_beep(path, frame_rate, duration_s, *options):
    """Write a flash and a beep at 2 to 3 s and in the last second. The audio starts at 0.5 s."""
    condition = f"between(t,2,3)+gte(t,{duration_s - 1})"
    background = f"color=black:s=32x32:r={frame_rate}:d={duration_s}"
    flash = f"{background},drawbox=c=white:t=fill:enable='{condition}'"
    beep_condition = condition.replace("(t", "(t+0.5")
    beep = f"aevalsrc='sin(2*PI*880*t)*({beep_condition})':d={duration_s - 0.5}:s=11025"
    inputs = ["-f", "lavfi", "-i", flash, "-itsoffset", 0.5, "-f", "lavfi", "-i", beep]
    run_ffmpeg(*inputs, *options, path)
    return path


def find_rising_edges(signal):
    return np.flatnonzero(np.diff(signal.astype(int)) > 0) + 1


@pytest.mark.parametrize("start_s", [0, 1.3])
@pytest.mark.parametrize(
    ("frame_rate", "name"), [("29.97", "a.mkv"), ("12", "a.mp4"), ("25", "a.ts")]
)
def test_video_and_delayed_audio_are_synchronized(tmp_path, frame_rate, name, start_s):
    path = write_flash_and_beep(tmp_path / name, frame_rate, 6, "-g", 20, "-ar", 44_100)
    _, clip = align_without_game_check(path, Box(0, 0, 32, 32), start_s)
    flash_steps = find_rising_edges(clip.frames[:, 9, 9, 0] > 128)
    beep_steps = find_rising_edges(clip.log_mel.max(axis=1) > 60)
    assert flash_steps == pytest.approx(15 * (np.array([2, 5]) - start_s), abs=1)
    assert beep_steps == pytest.approx(flash_steps, abs=1)
    assert len(clip.frames) == len(clip.log_mel) == pytest.approx(15 * (6 - start_s), abs=1)


@pytest.mark.slow
def test_video_and_audio_are_synchronized_after_an_hour(
    empty_workspace, run_cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("longplay.video.alignment.screen_detection.MIN_CROP_MATCH", -1)
    monkeypatch.setattr("longplay.pipeline.operations.align.load_room_templates", get_opening_rooms)
    path = write_flash_and_beep(tmp_path / "hour.mp4", "30000/1001", 3600, *X264)
    run_cli("add", path, "--crop", "0,0,32,32")
    run_cli("stage", "fetch", "hour")
    run_cli("stage", "align", "hour")
    steps = [
        (c.frames[:, 9, 9, 0] > 128, c.log_mel.max(1) > 60) for c in read_clips(SHARDS_DIR / "hour")
    ]
    flash_steps, beep_steps = (
        find_rising_edges(np.concatenate(signal)) for signal in zip(*steps, strict=True)
    )
    assert flash_steps == pytest.approx([30, 15 * 3599], abs=1)
    assert beep_steps == pytest.approx(flash_steps, abs=1)


def test_longer_audio_stream_is_not_truncation(capture_path, tmp_path):
    run_ffmpeg("-i", capture_path, "-c:v", "copy", "-af", "apad=pad_dur=6", tmp_path / "long.mkv")
    assert len(align_video_file(tmp_path / "long.mkv")[1].frames) == pytest.approx(60, abs=1)


def test_file_without_declared_duration_is_complete(
    reference_path, assert_matches_reference, tmp_path
):
    run_ffmpeg("-i", reference_path, "-c", "copy", "-live", 1, tmp_path / "live.mkv")
    assert_matches_reference(tmp_path / "live.mkv")


def test_concatenated_streams_are_decoded_completely(capture_path, tmp_path):
    run_ffmpeg("-i", capture_path, "-c", "copy", tmp_path / "a.ts")
    (tmp_path / "twice.ts").write_bytes((tmp_path / "a.ts").read_bytes() * 2)
    assert len(align_video_file(tmp_path / "twice.ts")[1].frames) == pytest.approx(120, abs=3)


def test_special_characters_in_file_names_are_supported(empty_workspace, run_cli, capture_path):
    name = shutil.copy(capture_path, """-a: b's "$é"&%d.v2.mp4""")
    assert "60 steps" in run_cli("inspect", name)
    run_cli("add", name, "--name", "a")
    run_cli("stage", "fetch", "a")
    assert "60 steps" in run_cli("stage", "align", "a")


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.webm", "a.avi", "a.gif"])
def test_truncated_file_is_rejected_unless_end_is_given(capture_path, tmp_path, name):
    path = tmp_path / name
    options = {
        "a.mp4": ["-movflags", "faststart"],
        "a.webm": ["-deadline", "realtime", "-cpu-used", 8],
    }
    run_ffmpeg("-i", capture_path, "-g", 5, *options.get(name, []), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(LongplayError, match="is truncated"):
        align_video_file(path)
    assert len(align_video_file(path, end_s=1)[1].frames) == 15


def test_zero_filled_file_is_rejected(capture_path, tmp_path):
    run_ffmpeg(
        "-i", capture_path, "-an", "-g", 5, "-movflags", "faststart", path := tmp_path / "a.mp4"
    )
    half = path.stat().st_size // 2
    path.write_bytes(path.read_bytes()[:half] + bytes(half + 1))
    with pytest.raises(LongplayError, match=r"is truncated|could not be decoded"):
        align_video_file(path)


def test_non_video_files_are_rejected(empty_workspace, run_cli, capture_path, video_server):
    texts = {
        "empty.mp4": "",
        "page.mp4": "<html></html>",
        "list.mp4": "ffconcat version 1.0\nfile real.mp4\n",
        "hls.m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\n{video_server.url}/a.mp4\n",
    }
    for name, text in texts.items():
        (empty_workspace / name).write_text(text)
    shutil.copy(capture_path, "real.mp4")
    run_ffmpeg("-i", capture_path, "-vn", "audio.mp4")
    run_ffmpeg("-i", capture_path, "-t", 0.5, "short.mp4")
    run_ffmpeg("-f", "lavfi", "-i", "color=s=8200x16:d=2:r=1", "wide.mp4")
    run_ffmpeg("-f", "lavfi", "-i", "color=s=16x16:d=22000:r=0.01", "long.mp4")
    for name, message in {
        "empty.mp4": "is empty",
        "page.mp4": "not a video",
        "list.mp4": "not a video",
        "hls.m3u8": "not a video",
        "audio.mp4": "no video stream",
        "short.mp4": "less than a second",
        "wide.mp4": "8192 pixels",
        "long.mp4": "6 hours",
    }.items():
        for command in ("add", "inspect"):
            assert message in get_cli_error(run_cli, command, name)
    assert video_server.requests == []


@pytest.mark.parametrize(("installed", "missing"), [("ffmpeg", "ffprobe"), ("ffprobe", "ffmpeg")])
def test_missing_executable_is_named_in_error(
    run_cli, capture_path, tmp_path, monkeypatch, installed, missing
):
    (tmp_path / installed).symlink_to(shutil.which(installed))
    monkeypatch.setenv("PATH", str(tmp_path))
    message = get_cli_error(run_cli, "inspect", capture_path, "--out", tmp_path / "a.png")
    assert f"{missing} is not installed" in message


def test_full_disk_leaves_no_partial_shards(empty_workspace, run_cli, capture_path, monkeypatch):
    def raise_disk_full(tar, member, data):
        tar.fileobj.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")

    run_cli("add", capture_path)
    run_cli("stage", "fetch", "clip")
    monkeypatch.setattr("tarfile.TarFile.addfile", raise_disk_full)
    assert "disk is full" in get_cli_error(run_cli, "stage", "align", "clip")
    assert list(SHARDS_DIR.iterdir()) == []
