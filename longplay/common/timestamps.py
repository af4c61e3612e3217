"""Parsing and formatting timestamps, and the limits on durations."""

import re

from longplay.common.errors import LongplayError

MAX_HOURS = 6
"""The longest trajectory, and the longest section of a video that is used."""
MAX_SOURCE_HOURS = 48
"""The longest video of which `start` and `end` may select a section."""

_NUMBER = r"[0-9]+(?:\.[0-9]+)?"
_COLON_TIME_PATTERN = re.compile(r"[0-9]+(:[0-5][0-9]){0,2}(\.[0-9]+)?")
_UNIT_TIME_PATTERN = re.compile(
    rf"(?:({_NUMBER}) *(?:h|hrs?|hours?) *)?"
    rf"(?:({_NUMBER}) *(?:m|mins?|minutes?) *)?"
    rf"(?:({_NUMBER}) *(s|secs?|seconds?)?)?"
)


def parse_time(text: str) -> float | None:
    """Return the seconds in `text`, such as 90, 1:30, 90s or 1m30s, or None if it is invalid."""
    text = text.strip().lower()
    if _COLON_TIME_PATTERN.fullmatch(text):
        return sum(float(part) * 60**index for index, part in enumerate(text.split(":")[::-1]))
    match = _UNIT_TIME_PATTERN.fullmatch(text)
    if not text or match is None:
        return None
    hours, minutes, seconds, seconds_unit = match.groups()
    # In 1h30, the last number could be minutes or seconds.
    if hours and seconds and not minutes and not seconds_unit:
        return None
    return 3600 * float(hours or 0) + 60 * float(minutes or 0) + float(seconds or 0)


def check_duration(video: object, duration: float, start: float | None, end: float | None) -> None:
    """Reject `video` if its `duration` or its section from `start` to `end` exceeds a limit."""
    if duration > MAX_SOURCE_HOURS * 3600:
        raise LongplayError(f"{video} is past the limit of {MAX_SOURCE_HOURS} hours; split it")
    if min(end or duration, duration) - (start or 0) > MAX_HOURS * 3600:
        raise LongplayError(
            f"{video} lasts {format_timestamp(duration)}, and at most {MAX_HOURS} hours can be "
            "used; select a section with start and end"
        )


def format_timestamp(seconds: float) -> str:
    """Return `seconds` as M:SS.S or H:MM:SS.S, which `parse_time` accepts."""
    minutes, tenths = divmod(round(seconds * 10), 600)
    hours, minutes = divmod(minutes, 60)
    return (f"{hours}:{minutes:02}" if hours else str(minutes)) + f":{tenths / 10:04.1f}"
