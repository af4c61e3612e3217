"""Decoding frames and audio from a video file, synchronized at 15 steps per second."""

import math
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

import ffmpeg
import numpy as np

from longplay.common.executors import get_core_count
from longplay.envs.frames import FRAMES_PER_SECOND, SCREEN_HEIGHT, SCREEN_WIDTH, STEPS_PER_SECOND
from longplay.video.ffmpeg import ALLOWED_CONTAINERS, StopDecoding, open_ffmpeg, to_file_url
from longplay.video.probe import AudioTrack, VideoInfo
from longplay.video.shards import AUDIO_SAMPLES_PER_STEP

AUDIO_SAMPLE_RATE = AUDIO_SAMPLES_PER_STEP * STEPS_PER_SECOND
CHUNK_STEPS = 64
# Skipping non-reference frames shifts a step's frame by up to half a step, which is only worth
# the speedup in large videos.
MIN_FRAME_SKIP_PIXELS = 960 * 540
# Below this rate, consecutive video frames are rarely consecutive console frames.
MIN_POOLING_FRAME_RATE = 45


class Box(NamedTuple):
    """A rectangle in displayed pixels. It may extend outside the frame."""

    x: float
    y: float
    width: float
    height: float

    def transform(self, source: "Box", target: "Box") -> "Box":
        """Return this box under the shift and scaling that map `source` to `target`."""
        scale_x, scale_y = target.width / source.width, target.height / source.height
        return Box(
            x=target.x + (self.x - source.x) * scale_x,
            y=target.y + (self.y - source.y) * scale_y,
            width=self.width * scale_x,
            height=self.height * scale_y,
        )

    def intersect(self, other: "Box") -> "Box":
        left, top = max(self.x, other.x), max(self.y, other.y)
        right = min(self.x + self.width, other.x + other.width)
        bottom = min(self.y + self.height, other.y + other.height)
        return Box(left, top, right - left, bottom - top)

    def measure_offset(self, expected: "Box") -> float:
        """Return the largest distance of a side from that of `expected`, in console pixels."""
        x, y, width, height = self.transform(expected, SCREEN_BOX)
        return max(abs(x), abs(y), abs(x + width - SCREEN_WIDTH), abs(y + height - SCREEN_HEIGHT))


SCREEN_BOX = Box(0, 0, SCREEN_WIDTH, SCREEN_HEIGHT)


def decode_frames(
    video: VideoInfo,
    box: Box,
    start_s: float,
    end_s: float | None,
    size: tuple[int, int] = (SCREEN_WIDTH, SCREEN_HEIGHT),
    skip_steps: int = 0,
) -> Iterator[np.ndarray]:
    """Yield chunks [steps, height, width, 3] of `box` scaled to `size`, black outside the frame.

    Chroma is subsampled, as in shards, which makes scaling twice as fast. That needs an even height
    and a width that is a multiple of 16. The first `skip_steps` are omitted, mostly by seeking.
    """
    pad_x, scaled_width, left, width = _clip_axis(box.x, box.width, video.width, size[0])
    pad_y, scaled_height, top, height = _clip_axis(box.y, box.height, video.height, size[1])
    # Seek by whole seconds, so that the steps fall on the same frames as without skipping.
    resume_s = start_s + max(skip_steps / STEPS_PER_SECOND - 1, 0)
    seek_distance_s = _get_seek_time(video, resume_s) - _get_seek_time(video, start_s)
    skip_s = min(int(seek_distance_s), max(skip_steps // STEPS_PER_SECOND - 1, 0))
    source, preroll_s = _open_input(video, start_s, skip_s)
    stream = source["V:0"].filter("setpts", f"PTS-{preroll_s:f}/TB")
    pooling_rate = _get_pooling_rate(video)
    if pooling_rate:
        stream = _select_frames_to_pool(stream, video, pooling_rate)
    else:
        # The bare `scale` costs nothing, and keeps the first resolution if the stream's changes.
        stream = stream.filter("fps", STEPS_PER_SECOND, start_time=0).filter("scale")
        if video.is_interlaced:
            stream = stream.filter("yadif")
    # The crop is in fractions, since stored pixels need not be square.
    crop = [f"round({n})" for n in (f"iw*{width}", f"ih*{height}", f"iw*{left}", f"ih*{top}")]
    stream = (
        stream.filter("crop", *crop, exact=1)
        .filter("scale", scaled_width, scaled_height, flags="area")
        .filter("format", "yuv420p")
        .filter("pad", *size, pad_x, pad_y)
        .filter("scale", flags="neighbor")
    )
    if pooling_rate:
        # The maximum is per RGB channel, as in the emulator. In YUV it would shift hues.
        stream = stream.filter("format", "rgb24").filter("format", "gbrp")
        stream = stream.filter("tblend", all_mode="lighten")
        stream = stream.filter("fps", STEPS_PER_SECOND, start_time=0, eof_action="pass")
    if skip_steps:
        stream = stream.filter("trim", start_frame=skip_steps - skip_s * STEPS_PER_SECOND)
        stream = stream.filter("setpts", "PTS-STARTPTS")
    job = stream.output("pipe:", format="rawvideo", pix_fmt="rgb24")
    step_dtype = np.dtype((np.uint8, (size[1], size[0], 3)))
    return _read_chunks(source, job, video, step_dtype, _count_steps(start_s, end_s) - skip_steps)


def decode_frame_at(
    video: VideoInfo, time_s: float, longest_side: int, region: Box | None = None
) -> np.ndarray | None:
    """Return `region`, by default the whole frame, at `time_s`; None if it cannot be decoded."""
    region = region or Box(0, 0, video.width, video.height)
    scale = min(longest_side / max(region.width, region.height), 1)
    size = 16 * math.ceil(region.width * scale / 16), 2 * math.ceil(region.height * scale / 2)
    chunks = list(decode_frames(video, region, time_s, time_s + 1 / STEPS_PER_SECOND, size))
    return chunks[0][0] if chunks else None


def decode_audio(
    video: VideoInfo, track: AudioTrack, start_s: float, end_s: float | None
) -> Iterator[np.ndarray]:
    """Yield chunks [steps, AUDIO_SAMPLES_PER_STEP, channels]. Gaps are filled with silence."""
    source, preroll_s = _open_input(video, start_s)
    stream = source[str(track.stream_index)].filter("asetpts", f"PTS-{preroll_s:f}/TB")
    options = {"first_pts": 0, "min_hard_comp": 0.02, "async": 1}
    stream = stream.filter("aresample", AUDIO_SAMPLE_RATE, **options)
    job = stream.output("pipe:", format="f32le", ac=track.channel_count)
    step_dtype = np.dtype((np.float32, (AUDIO_SAMPLES_PER_STEP, track.channel_count)))
    return _read_chunks(source, job, video, step_dtype, _count_steps(start_s, end_s))


def _get_pooling_rate(video: VideoInfo) -> int | None:
    """Return the rate at which consecutive frames are max-pooled, or None if they are not."""
    fields_per_frame = 2 if video.is_interlaced else 1
    rate = round(video.timeline.frame_rate * fields_per_frame)
    if video.may_flicker and rate >= MIN_POOLING_FRAME_RATE:
        return min(rate, FRAMES_PER_SECOND)
    return None


def _select_frames_to_pool(stream: Any, video: VideoInfo, rate: int) -> Any:
    """Resample `stream` to `rate`, and keep each step's last two frames, to scale no others."""
    if video.is_interlaced:
        stream = stream.filter("scale").filter("yadif", mode="send_field")
    stream = stream.filter("fps", rate, start_time=0)
    # The fps filter assigns frame n to step round(n * STEPS_PER_SECOND / rate).
    step, later_step = (f"round({n}*{STEPS_PER_SECOND}/{rate})" for n in ("n", "(n+2)"))
    return stream.filter("select", f"lt({step},{later_step})").filter("scale")


def _clip_axis(start: float, length: float, limit: int, size: int) -> tuple[int, int, float, float]:
    """Clip one axis of a box, which is scaled to `size` pixels, to a frame of `limit` pixels.

    Return the start and length of the result in output pixels, then as fractions of `limit`.
    """
    scale = length / size
    # Under 0.6 pixels outside the frame are filled by stretching, not by 2 pixels of padding.
    first = 2 * math.ceil(max(-start / scale - 0.6, 0) / 2)
    last = size - 2 * math.ceil(max((start + length - limit) / scale - 0.6, 0) / 2)
    lower, upper = np.clip([start + first * scale, start + last * scale], 0, limit) / limit
    return first, last - first, lower, upper - lower


def _count_steps(start_s: float, end_s: float | None) -> float:
    return np.inf if end_s is None else max(round((end_s - start_s) * STEPS_PER_SECOND), 1)


def _get_seek_time(video: VideoInfo, start_s: float) -> float:
    """Return a time just before the last keyframe at or before `start_s`."""
    # With a plain seek, ffmpeg would land after the keyframe in an MPEG stream, and would drop the
    # frame that is displayed at `start_s` in a video of variable frame rate.
    keyframe_times = video.timeline.keyframe_times_s
    index = bisect_right(keyframe_times, start_s)
    return max(keyframe_times[index - 1] - 0.2, 0) if index else 0


def _open_input(video: VideoInfo, start_s: float, skip_s: int = 0) -> tuple[Any, float]:
    """Return an input from a keyframe on, and its lead on `start_s`. `skip_s` shifts both times."""
    seek_s = _get_seek_time(video, start_s)
    # Reinitializing the filters after a change of resolution would reset their timestamps.
    options = {"reinit_filter:v": "0"}
    if seek_s + skip_s:
        options["ss"] = f"{seek_s + skip_s:f}"
    # More threads than cores, so that decoding continues while a frame is being scaled.
    options["threads:v"] = str(min(2 * get_core_count() + 2, 16))
    is_large = video.width * video.height >= MIN_FRAME_SKIP_PIXELS
    can_skip = video.timeline.can_skip_nonreference_frames and not _get_pooling_rate(video)
    if is_large and can_skip and video.codec in ("h264", "hevc"):
        options["skip_frame:v"] = "noref"
    source = ffmpeg.input(to_file_url(video.path), format_whitelist=ALLOWED_CONTAINERS, **options)
    return source, start_s - seek_s


def _read_chunks(
    source: Any, job: Any, video: VideoInfo, step_dtype: np.dtype, remaining_steps: float
) -> Iterator[np.ndarray]:
    # In MPEG files, time 0 is the start of the earliest mapped stream, so all must be mapped.
    null_output = ffmpeg.output(source["V:0"], source["a?"], "-", format="null", c="copy")
    job = ffmpeg.merge_outputs(job, null_output).global_args("-filter_complex_threads", "1")
    step_bytes = step_dtype.itemsize
    with open_ffmpeg(job, f"{video.path} could not be decoded") as process:
        assert process.stdout
        while data := process.stdout.read(int(min(CHUNK_STEPS, remaining_steps)) * step_bytes):
            if step_count := len(data) // step_bytes:
                yield np.frombuffer(data, step_dtype, step_count)
            remaining_steps -= step_count
            if not remaining_steps:
                raise StopDecoding
