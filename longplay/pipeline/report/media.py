"""Encoding of images and videos as data URIs, each within a size limit."""

import base64
from dataclasses import dataclass
from pathlib import Path

import cv2
import ffmpeg

from longplay.common.errors import CorruptFileError
from longplay.common.files import make_temporary_directory
from longplay.video.drawing import CAPTION_HEIGHT_PX
from longplay.video.encode import BITEXACT_OPTIONS
from longplay.video.ffmpeg import to_file_url, write_with_ffmpeg
from longplay.video.probe import probe_video

MIME_TYPES = {".png": "image/png", ".jpg": "image/jpeg", ".mp4": "video/mp4"}
JPEG_OPTIONS = [cv2.IMWRITE_JPEG_QUALITY, 70]
MIN_IMAGE_WIDTH_PX = 160
MAX_VIDEO_DURATION_S = 180
AUDIO_BITRATE = 16_000
BITRATE_MARGIN = 0.85


@dataclass(frozen=True)
class InlineVideo:
    uri: str
    is_downscaled: bool = False
    truncation_s: tuple[float, float] | None = None
    """The included duration and the file's duration, if they differ."""


def make_data_uri(data: bytes, suffix: str) -> str:
    return f"data:{MIME_TYPES[suffix]};base64,{base64.b64encode(data).decode()}"


def encode_image(path: Path, max_bytes: int) -> str:
    """Return a data URI of the file, or of a downscaled JPEG if it exceeds `max_bytes`."""
    data = path.read_bytes()
    if len(data) <= max_bytes:
        return make_data_uri(data, path.suffix)
    if (original := cv2.imread(str(path))) is None:
        raise CorruptFileError(path, "image", "delete it and run dvc repro")
    image = original
    scale = 1.0
    while len(data := cv2.imencode(".jpg", image, JPEG_OPTIONS)[1].tobytes()) > max_bytes:
        if image.shape[1] <= MIN_IMAGE_WIDTH_PX:
            break
        scale *= 0.95 * (max_bytes / len(data)) ** 0.5
        scale = max(scale, MIN_IMAGE_WIDTH_PX / original.shape[1])
        image = cv2.resize(original, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return make_data_uri(data, ".jpg")


def encode_video(path: Path, max_bytes: int) -> InlineVideo:
    """Inline a side-by-side video; over `max_bytes`, only its beginning, at half resolution."""
    if path.stat().st_size <= max_bytes:
        return InlineVideo(make_data_uri(path.read_bytes(), ".mp4"))
    duration_s = probe_video(path).duration
    included_s = min(duration_s, MAX_VIDEO_DURATION_S)
    # The encoder may exceed its bitrate by one buffer, which holds two seconds.
    bitrate = int(BITRATE_MARGIN * 8 * max_bytes / (included_s + 2)) - AUDIO_BITRATE
    video_options = {"crf": 23, "maxrate": bitrate, "bufsize": 2 * bitrate, "preset": "veryfast"}
    audio_options = {"audio_bitrate": AUDIO_BITRATE, "ar": 16_000}
    # Half resolution is the console's own. The captions would be illegible, so they are cropped.
    crop = f"crop=iw:ih-{CAPTION_HEIGHT_PX + 2}:0:{CAPTION_HEIGHT_PX}"
    with make_temporary_directory() as directory:
        output_path = directory / "downscaled.mp4"
        job = ffmpeg.input(to_file_url(path), t=included_s).output(
            to_file_url(output_path),
            vf=f"{crop},scale=iw/2:ih/2:flags=area",
            **video_options | audio_options | BITEXACT_OPTIONS,
        )
        write_with_ffmpeg(job, f"{path} could not be downscaled")
        uri = make_data_uri(output_path.read_bytes(), ".mp4")
    truncation_s = (included_s, duration_s) if included_s < duration_s else None
    return InlineVideo(uri, is_downscaled=True, truncation_s=truncation_s)
