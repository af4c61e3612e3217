"""Downloading videos with yt-dlp, with retries and with limits on size and request rate."""

import hashlib
import logging
import os
import re
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from urllib.parse import quote, urlsplit

from filelock import FileLock
from yt_dlp import YoutubeDL
from yt_dlp.networking.exceptions import HTTPError, TransportError
from yt_dlp.utils import ContentTooShortError, YoutubeDLError, remove_terminal_sequences
from yt_dlp.version import __version__ as yt_dlp_version

from longplay.common.errors import LongplayError, is_full_disk
from longplay.common.files import write_json
from longplay.common.progress import make_progress_bar
from longplay.common.timestamps import check_duration
from longplay.common.urls import redact_message, redact_url
from longplay.video.cookies import COOKIES_VARIABLE, read_cookies
from longplay.video.ffmpeg import find_executable
from longplay.video.probe import probe_video

SIZE_LIMIT_VARIABLE = "LONGPLAY_MAX_DOWNLOAD_GB"
DEFAULT_MAX_GB = 10
MAX_PAGE_BYTES = 100_000_000  # For a page or a manifest, which yt-dlp reads into memory.
REQUEST_INTERVAL_S = 0.75  # Between the requests for metadata; yt-dlp's `sleep` preset.
DOWNLOAD_INTERVAL_S = 5  # Between the starts of two downloads from one host.
RETRY_DELAYS_S = (1, 3, 6)  # A Retry-After header overrides these.
MAX_RETRY_DELAY_S = 60
# YouTube's AI-upscaled formats, which have invented pixels, end in -sr, or in -sr-N if duplicated.
NOT_UPSCALED = "[format_id!~='-sr(-[0-9]+)?$']"
DOWNLOADER_OPTIONS = {
    # The game has 210 lines; more than 480 only costs time.
    "format_sort": ["res:480"],
    "format": f"bestvideo*{NOT_UPSCALED}+bestaudio/best{NOT_UPSCALED}/bestvideo*{NOT_UPSCALED}",
    "noplaylist": True,
    "extract_flat": "in_playlist",
    "playlistend": 1,
    "retries": 10,
    "fragment_retries": 3,
    "retry_sleep_functions": dict.fromkeys(
        ["http", "fragment"], lambda n: RETRY_DELAYS_S[: n + 1][-1]
    ),
    "skip_unavailable_fragments": False,
    "socket_timeout": 30,
    "outtmpl": "video.%(ext)s",
    "noprogress": True,
    # Otherwise ffmpeg prints the complete URL when it does the download.
    "quiet": True,
    "warn_when_outdated": True,
}


class DownloadTooLargeError(LongplayError):
    """A response exceeds a size limit, so its partial download is deleted."""


class SizeLimit:
    """The limit on the total size of the files of one download."""

    def __init__(self) -> None:
        text = os.environ.get(SIZE_LIMIT_VARIABLE) or str(DEFAULT_MAX_GB)
        if not text.replace(".", "", 1).isdecimal():
            raise LongplayError(
                f"{SIZE_LIMIT_VARIABLE} is {text!r:.20}; expected a number, such as 20"
            )
        self.max_bytes = round(float(text) * 1e9)
        self._file_bytes: dict[str, int] = {}

    def check(self, byte_count: int) -> None:
        if byte_count > self.max_bytes:
            raise DownloadTooLargeError(
                f"exceeds the limit of {self.max_bytes / 1e9:g} GB; "
                f"raise {SIZE_LIMIT_VARIABLE}, or save it yourself and add the file"
            )

    def check_progress(self, state: dict[str, Any]) -> None:
        """Check as a progress hook, since yt-dlp's `max_filesize` only checks Content-Length."""
        byte_counts = (state.get(key) or 0 for key in ("total_bytes", "downloaded_bytes"))
        self._file_bytes[state["filename"]] = max(byte_counts)
        self.check(sum(self._file_bytes.values()))


class BoundedDownloader(YoutubeDL):
    """Refuses to read more than `MAX_PAGE_BYTES` of a response in one call."""

    def urlopen(self, req: Any) -> Any:
        response = super().urlopen(req)
        read = response.read

        def read_bounded(amt: int | None = None) -> bytes:
            if amt is not None and amt >= 0:
                return read(amt)
            content = bytearray()
            while chunk := read(2**20):
                content += chunk
                if len(content) > MAX_PAGE_BYTES:
                    raise DownloadTooLargeError(
                        f"returns a page that exceeds the limit of {MAX_PAGE_BYTES / 1e6:g} MB; "
                        "use the URL of the video itself"
                    )
            return bytes(content)

        response.read = read_bounded
        return response


def download_video(
    url: str, cache_directory: Path, start_s: float | None = None, end_s: float | None = None
) -> Path:
    """Return the path of the complete video at `url`. It is downloaded once, to `cache_directory`.

    `start_s` and `end_s` select the section to use, whose duration is checked against the limit.
    """
    directory = cache_directory / hashlib.sha256(url.encode()).hexdigest()[:16]
    directory.mkdir(parents=True, exist_ok=True)
    with FileLock(directory / "lock"):
        if cached_path := next(directory.glob("video.*"), None):
            return cached_path
        # Without these, yt-dlp would leave video and audio in separate files.
        find_executable("ffmpeg")
        find_executable("ffprobe")
        size_limit = SizeLimit()
        _wait_for_host(url, cache_directory)
        # The next attempt resumes from the files in this directory.
        partial_directory = directory / "partial"
        with make_progress_bar("download", None, "B") as bar:

            def update_progress(state: dict[str, Any]) -> None:
                bar.total = state.get("total_bytes") or state.get("total_bytes_estimate")
                bar.update(state.get("downloaded_bytes", bar.n) - bar.n)

            def fetch_video(downloader: YoutubeDL) -> Path:
                info = downloader.extract_info(url, download=False)
                _check_info(info, redact_url(url), start_s, end_s)
                size_limit.check(info.get("filesize") or 0)
                result = downloader.process_ie_result(info, download=True)
                return Path(result["requested_downloads"][0]["filepath"])

            options = {
                "paths": {"home": str(partial_directory)},
                "progress_hooks": [size_limit.check_progress, update_progress],
                # ffmpeg reports no progress until it has finished.
                "external_downloader_args": {"ffmpeg_o": ["-fs", str(size_limit.max_bytes + 1)]},
            }
            try:
                path = run_downloader(url, options, fetch_video)
            except DownloadTooLargeError:
                shutil.rmtree(partial_directory, ignore_errors=True)
                raise
        _check_complete(path, redact_url(url))
        write_json(directory / "source.json", {"url": redact_url(url), "yt_dlp": yt_dlp_version})
        cached_path = path.replace(directory / path.name)
        shutil.rmtree(partial_directory)
    return cached_path


def _wait_for_host(url: str, cache_directory: Path) -> None:
    """Rate-limit downloads from the host of `url`, across processes sharing `cache_directory`."""
    host = quote(str(urlsplit(url).hostname), safe="")
    timestamp_path = cache_directory / ".hosts" / f"{host:.200}.time"
    timestamp_path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(timestamp_path.with_suffix(".lock")):
        if timestamp_path.exists():
            elapsed_s = max(time.time() - timestamp_path.stat().st_mtime, 0)
            time.sleep(max(DOWNLOAD_INTERVAL_S - elapsed_s, 0))
        timestamp_path.touch()


def _check_info(
    info: dict[str, Any], public_url: str, start_s: float | None, end_s: float | None
) -> None:
    if "entries" in info:
        raise LongplayError(
            f"{public_url} is a playlist or a channel; remove it, and add it with --playlist"
        )
    if info.get("is_live"):
        raise LongplayError(f"{public_url} is a live stream; add a finished video")
    check_duration(public_url, info.get("duration") or 0, start_s, end_s)


def _check_complete(path: Path, url: str) -> None:
    """Reject an error page or a truncated video, since cached files are never checked again."""
    try:
        problem = "is truncated" if probe_video(path).is_truncated else None
    except LongplayError as error:
        problem = str(error).removeprefix(f"{path} ").split(";")[0]
    if problem:
        shutil.rmtree(path.parent)
        raise LongplayError(f"the file from {url} {problem}; save it yourself and add the file")


def run_downloader[T](url: str, options: dict[str, Any], job: Callable[[YoutubeDL], T]) -> T:
    """Run `job`, with retries after a 429 or a failed page request, which yt-dlp lacks."""

    def log_warning(text: str) -> None:
        if "generic information extractor" not in text:
            logging.getLogger(__name__).warning(
                "%s: %s", redact_url(url), redact_message(text, url)
            )

    # Logged errors are discarded, since yt-dlp also raises each of them.
    logger = SimpleNamespace(debug=lambda _: None, error=lambda _: None, warning=log_warning)
    delays = iter(RETRY_DELAYS_S)
    while True:
        try:
            session = {
                "cookiefile": read_cookies(),
                "logger": logger,
                "sleep_interval_requests": REQUEST_INTERVAL_S,
            }
            with BoundedDownloader(DOWNLOADER_OPTIONS | options | session) as downloader:
                return job(downloader)
        except DownloadTooLargeError as error:
            raise DownloadTooLargeError(f"{redact_url(url)} {error}") from None
        except YoutubeDLError as error:
            cause = _find_root_cause(error)
            if is_full_disk(cause):
                raise cause from None
            if (delay_s := _get_retry_delay(cause, next(delays, None))) is None:
                raise _make_download_error(url, error, cause) from None
            time.sleep(delay_s)


def _find_root_cause(error: BaseException) -> BaseException:
    """Return the network or disk error inside yt-dlp's wrappers, if there is one."""
    while not isinstance(error, HTTPError | TransportError | ContentTooShortError | OSError):
        inner = getattr(error, "cause", None) or (getattr(error, "exc_info", None) or [0, None])[1]
        if not isinstance(inner, BaseException) or inner is error:
            break
        error = inner
    return error


def _get_retry_delay(cause: BaseException, delay_s: float | None) -> float | None:
    """Return the seconds to wait before a retry, or None if the error is permanent."""
    if delay_s is None or not isinstance(cause, HTTPError | TransportError | ContentTooShortError):
        return None
    if isinstance(cause, HTTPError):
        retry_after = cause.response.headers.get("Retry-After", "")
        delay_s = int(retry_after) if retry_after.isdecimal() else delay_s
        if not (cause.status in (408, 429) or cause.status >= 500) or delay_s > MAX_RETRY_DELAY_S:
            return None
    return delay_s


def _make_download_error(url: str, error: YoutubeDLError, cause: BaseException) -> LongplayError:
    message = remove_terminal_sequences(str(cause if isinstance(cause, HTTPError) else error))
    message = " ".join(message.removeprefix("ERROR: ").split())
    # The hints replace yt-dlp's request for a bug report, which ends in its advice to update.
    reason = re.split(r";? please report this issue", message, flags=re.IGNORECASE)[0]
    status = getattr(cause, "status", 0)
    hints = []
    if status == 403 or not isinstance(cause, HTTPError | TransportError | OSError):
        hints.append(f"update yt-dlp {yt_dlp_version} (pip install -U yt-dlp)")
    if status in (401, 403, 429) or "cookies" in reason:
        hints.append(f"try later or with cookies in {COOKIES_VARIABLE}")
    hints.append("save it yourself and add the file")
    return LongplayError(
        f"{redact_url(url)} could not be downloaded ({redact_message(reason, url):.300}); "
        + ", or ".join(hints)
    )
