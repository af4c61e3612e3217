"""Cookies for downloads. An environment variable names the file, and no copy is stored."""

import io
import os
import re
from pathlib import Path

from longplay.common.errors import LongplayError

COOKIES_VARIABLE = "LONGPLAY_COOKIES"
MAX_FILE_BYTES = 10_000_000
# Domain and whether its subdomains count, path, https only, expiry, name, value.
_COOKIE_PATTERN = re.compile(
    r"(\.[^\t]+\tTRUE|[^.\t][^\t]*\tFALSE)\t[^\t]*\t(TRUE|FALSE)"
    r"\t([0-9]+(\.[0-9]+)?)?\t[^\t]*\t[^\t]*"
)


def read_cookies() -> io.StringIO | None:
    """Return a validated copy for yt-dlp, which would rewrite the file and print invalid lines."""
    if not (name := os.environ.get(COOKIES_VARIABLE)):
        return None
    path = Path(name).expanduser()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise LongplayError(
            f"{path} exceeds the limit of {MAX_FILE_BYTES:,} bytes; export only the site's cookies"
        )
    lines = ["# Netscape HTTP Cookie File"]
    for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").split("\n"), start=1):
        line = _normalize_line(line)
        if _COOKIE_PATTERN.fullmatch(line):
            lines.append(line)
        elif line.strip() and not line.startswith("#"):
            raise LongplayError(
                f"{path}, line {line_number}: not a cookie, which has 7 fields separated by tabs; "
                "export them in the Netscape format"
            )
    return io.StringIO("\n".join([*lines, ""]))


def _normalize_line(line: str) -> str:
    """Return `line` with upper-case flags, and without extra tabs after its value."""
    fields = line.removeprefix("#HttpOnly_").split("\t")
    fields[1:4:2] = [flag.upper() for flag in fields[1:4:2]]
    return "\t".join(fields if any(fields[7:]) else fields[:7])
