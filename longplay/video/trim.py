"""The user's crop, start and end for a video. They override what alignment would detect."""

from dataclasses import dataclass

from longplay.common.errors import LongplayError
from longplay.common.timestamps import check_duration, format_timestamp
from longplay.video.decode import Box
from longplay.video.probe import VideoInfo


@dataclass(frozen=True)
class Trim:
    crop: Box | None = None
    start_s: float | None = None
    end_s: float | None = None


def make_trim(crop: tuple[float, ...] | None, start_s: float | None, end_s: float | None) -> Trim:
    return Trim(Box(*crop) if crop else None, start_s, end_s)


def validate_trim(video: VideoInfo, trim: Trim) -> tuple[float, float]:
    """Check `trim` without decoding, and return the start and end of the search for gameplay."""
    start_s = trim.start_s or 0
    end_s = min(trim.end_s or video.duration, video.duration)
    check_duration(video.path, video.duration, trim.start_s, trim.end_s)
    if video.is_truncated and (trim.end_s is None or trim.end_s > video.duration):
        raise make_truncated_error(video, video.duration)
    if start_s >= video.duration > 0:
        end = format_timestamp(video.duration)
        raise LongplayError(f"{video.path} ends at {end}; choose an earlier start")
    check_min_duration(video, end_s - start_s)
    if crop := trim.crop:
        visible = crop.intersect(Box(0, 0, video.width, video.height))
        if visible.width < max(crop.width / 2, 2) or visible.height < max(crop.height / 2, 2):
            size = f"{video.width}x{video.height}"
            raise LongplayError(f"the crop lies mostly outside {video.path}, which is {size}")
    return start_s, end_s


def make_truncated_error(video: VideoInfo, end_s: float) -> LongplayError:
    return LongplayError(
        f"{video.path} is truncated at {format_timestamp(end_s)}; "
        "get the complete file, or give an earlier end"
    )


def check_min_duration(video: VideoInfo, duration_s: float) -> None:
    """Reject a `duration_s` below one second, with a tolerance for rounded timestamps."""
    if duration_s < 1 - 1e-3:
        raise LongplayError(f"{video.path} has less than a second of gameplay; use a longer clip")
