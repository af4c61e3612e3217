"""Reading the metadata of a video file with ffprobe, without decoding it."""

import io
import subprocess
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import ffmpeg
import numpy as np

from longplay.common.errors import LongplayError
from longplay.common.timestamps import MAX_SOURCE_HOURS
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.video.ffmpeg import ALLOWED_CONTAINERS, find_executable, to_file_url

MAX_SIDE_PX = 8192
# A complete file may be shorter than its declared duration by the larger of these.
DURATION_TOLERANCE_S = 1.0
DURATION_TOLERANCE_FRACTION = 0.01


class AudioTrack(NamedTuple):
    stream_index: int
    channel_count: int


@dataclass(frozen=True)
class Timeline:
    """Timestamps from the packet headers, relative to the start of the file."""

    last_frame_s: float
    video_end_s: float
    file_end_s: float
    """The end of the longest stream."""
    keyframe_times_s: tuple[float, ...]
    can_skip_nonreference_frames: bool
    """Whether every step has a reference frame, so that the decoder can skip the others."""
    frame_rate: float
    """Typical frames per second, pauses and dropped frames excluded. 0 for a single frame."""


@dataclass(frozen=True)
class VideoInfo:
    path: Path
    width: int
    """In displayed pixels: after rotation and correction of the pixel aspect ratio."""
    height: int
    audio_tracks: tuple[AudioTrack, ...]
    """The decodable tracks, default tracks first."""
    is_interlaced: bool
    codec: str
    timeline: Timeline
    is_truncated: bool
    """Whether the file ends early, as an unfinished download does."""
    may_flicker: bool = False
    """Whether the game may draw sprites on alternate frames. The caller sets this."""

    @property
    def has_audio(self) -> bool:
        return bool(self.audio_tracks)

    @property
    def duration(self) -> float:
        return self.timeline.video_end_s


def probe_video(path: Path) -> VideoInfo:
    if not path.is_file():
        raise LongplayError(f"there is no file {path}")
    if not path.stat().st_size:
        raise LongplayError(f"{path} is empty; get the file again")
    executable = find_executable("ffprobe")
    try:
        output = ffmpeg.probe(to_file_url(path), executable, format_whitelist=ALLOWED_CONTAINERS)
    except ffmpeg.Error:
        raise LongplayError(
            f"{path} is not a video, or is incomplete; use a complete mp4, mkv, webm, avi or gif"
        ) from None
    container = output["format"]
    streams = [stream for stream in output["streams"] if not stream["disposition"]["attached_pic"]]
    stream = next((s for s in streams if s.get("codec_type") == "video" and s.get("width")), None)
    no_video_error = LongplayError(f"{path} has no video stream; use a file that has one")
    if stream is None:
        raise no_video_error
    width, height = _get_display_size(stream)
    origin_s = float(container.get("start_time", 0))
    # Some containers count their duration from 0, and others from their first packet.
    declared_s = _get_declared_duration(container, stream) - max(origin_s, 0)
    check_resolution(path, (width, height))
    _check_source_duration(path, declared_s)
    timeline = _read_timeline(path, stream["index"], origin_s)
    if timeline is None:
        raise no_video_error
    _check_source_duration(path, timeline.video_end_s)
    tolerance_s = max(
        min(DURATION_TOLERANCE_S, declared_s / 5), DURATION_TOLERANCE_FRACTION * declared_s
    )
    is_truncated_gif = container["format_name"] == "gif" and not _has_gif_trailer(path)
    return VideoInfo(
        path=path,
        width=width,
        height=height,
        audio_tracks=_list_audio_tracks(streams),
        is_interlaced=stream.get("field_order") in ("tt", "bb", "tb", "bt"),
        codec=stream.get("codec_name", ""),
        timeline=timeline,
        is_truncated=declared_s - timeline.file_end_s > tolerance_s or is_truncated_gif,
    )


def check_resolution(path: Path, size: tuple[int, int]) -> None:
    if max(size) > MAX_SIDE_PX:
        raise LongplayError(
            f"{path} is {size[0]}x{size[1]}, but the limit is {MAX_SIDE_PX} pixels a side; "
            "scale it down"
        )


def _check_source_duration(path: Path, duration_s: float) -> None:
    if duration_s > MAX_SOURCE_HOURS * 3600:
        raise LongplayError(f"{path} exceeds the limit of {MAX_SOURCE_HOURS} hours; split it")


def _list_audio_tracks(streams: list[dict[str, Any]]) -> tuple[AudioTrack, ...]:
    # ffprobe gives no codec_name for an unknown codec, and 0 channels for a track without packets.
    decodable = [stream for stream in streams if "codec_name" in stream and stream.get("channels")]
    decodable.sort(key=lambda stream: not stream["disposition"]["default"])
    return tuple(AudioTrack(stream["index"], stream["channels"]) for stream in decodable)


def _get_display_size(stream: dict[str, Any]) -> tuple[int, int]:
    pixel_aspect = Fraction(stream.get("sample_aspect_ratio", "1:1").replace(":", "/")) or 1
    size = round(stream["width"] * pixel_aspect), stream["height"]
    is_rotated = any(data.get("rotation", 0) % 180 for data in stream.get("side_data_list", []))
    return (size[1], size[0]) if is_rotated else size


def _get_declared_duration(container: dict[str, Any], stream: dict[str, Any]) -> float:
    # ffmpeg scales a truncated AVI's duration down to the file size, but not its frame count.
    if container["format_name"] == "avi":
        return float(int(stream.get("nb_frames", 0)) * Fraction(stream["time_base"]))
    return float(container.get("duration", 0))


def _has_gif_trailer(path: Path) -> bool:
    """Return whether a GIF, which declares no duration, ends its last frame and the file."""
    with path.open("rb") as file:
        file.seek(-min(path.stat().st_size, 64), io.SEEK_END)
        return b"\0;" in file.read()


def _read_timeline(path: Path, stream_index: int, origin_s: float) -> Timeline | None:
    """Scan the packets, at 1% of the cost of decoding. Return None if the stream has no frames."""
    entries = "packet=stream_index,pts_time,dts_time,duration_time,flags"
    command = [find_executable("ffprobe"), "-v", "quiet", "-format_whitelist", ALLOWED_CONTAINERS]
    command += ["-show_entries", entries, "-of", "csv=print_section=0", to_file_url(path)]
    frame_times, keyframe_times = [], []
    video_end_s = file_end_s = 0.0
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        assert process.stdout
        for line in process.stdout:
            fields = line.split(b",")
            if len(fields) < 5 or fields[1] == fields[2] == b"N/A":
                continue
            index, pts, dts, duration, flags = fields[:5]
            start_s = float(dts if pts == b"N/A" else pts) - origin_s
            end_s = start_s + (0 if duration == b"N/A" else float(duration))
            file_end_s = max(file_end_s, end_s)
            # An edit list marks the packets that it hides with D.
            if int(index) == stream_index and b"D" not in flags:
                frame_times.append(start_s)
                video_end_s = max(video_end_s, end_s)
                if b"K" in flags:
                    keyframe_times.append(start_s)
    if not frame_times:
        return None
    return Timeline(
        last_frame_s=max(frame_times),
        video_end_s=video_end_s,
        file_end_s=file_end_s,
        keyframe_times_s=tuple(keyframe_times),
        can_skip_nonreference_frames=_has_reference_frame_per_step(np.array(frame_times)),
        frame_rate=_estimate_frame_rate(np.array(frame_times)),
    )


def _estimate_frame_rate(frame_times: np.ndarray) -> float:
    intervals = np.diff(np.unique(frame_times))
    if not len(intervals):
        return 0
    # The mean cancels timestamp rounding, which is 1 ms in Matroska and 10 ms in GIF.
    return float(1 / intervals[intervals < 1.6 * np.median(intervals)].mean())


def _has_reference_frame_per_step(times: np.ndarray) -> bool:
    """Infer reference frames from `times` in decoding order, where only they are moved forward."""
    is_latest = times == np.maximum.accumulate(times)
    is_reordered = times > np.minimum.accumulate(times[::-1])[::-1]
    order = times.argsort()
    reference_indices = np.flatnonzero((is_latest | is_reordered)[order])
    gaps = np.diff(times[order][reference_indices])[np.diff(reference_indices) > 1]
    return len(gaps) > 0 and bool(gaps.max() < 1.03 / STEPS_PER_SECOND)
