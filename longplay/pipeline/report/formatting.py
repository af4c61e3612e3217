"""Formatting of times, numbers and video sources for the report."""

from pathlib import PurePosixPath
from urllib.parse import parse_qs, unquote, urlsplit

from markupsafe import Markup

from longplay.common.timestamps import format_timestamp
from longplay.common.urls import FILE_NAME_PATTERN, redact_url
from longplay.pipeline.workspace.video_list import VideoEntry


def format_time(time_s: float) -> str:
    """Return `time_s` as a video player shows it: M:SS, rounded down."""
    return format_timestamp(int(time_s)).removesuffix(".0")


def format_integer(value: float) -> str:
    return f"{value:z,.0f}"


def format_significant_digits(value: float) -> str:
    """Return three significant digits of `value`, or all integer digits if it has more."""
    return format_integer(value) if abs(value) >= 100 else f"{value:z.3g}"


def format_frame_count(frame_count: int) -> str:
    """Return `frame_count` in millions, such as 0.45M, or in full if it is under 100,000."""
    if frame_count < 100_000:
        return format_integer(frame_count)
    return f"{frame_count / 1e6:,.2f}".rstrip("0").rstrip(".") + "M"


def format_inline_code(text: str) -> Markup:
    """Escape `text` for HTML, and wrap each span between backticks in a <code> element."""
    return Markup().join(
        Markup("<code>%s</code>") % span if index % 2 else span
        for index, span in enumerate(text.split("`"))
    )


def format_video_source(entry: VideoEntry) -> str:
    """Return the file name and the host. The rest of a path or URL may hold credentials."""
    if not entry.is_url:
        filename = PurePosixPath(entry.source).name
        return f"simulated from {filename}" if entry.is_trajectory else filename
    url = urlsplit(redact_url(entry.source))
    host = str(url.hostname)
    filename = PurePosixPath(unquote(url.path)).name
    if host == "youtu.be":
        return f"{host}/{filename}"
    if f".{host}".endswith(".youtube.com") and (video_ids := parse_qs(url.query).get("v")):
        return f"{host}/watch?v={video_ids[0]}"
    return f"{filename}, from {host}" if FILE_NAME_PATTERN.fullmatch(filename) else f"from {host}"
