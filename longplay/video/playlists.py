"""Listing the videos of a playlist or a channel."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from yt_dlp import YoutubeDL
from yt_dlp.networking.exceptions import HTTPError, TransportError

from longplay.common.errors import LongplayError
from longplay.common.urls import is_web_url, redact_url
from longplay.video import download
from longplay.video.cookies import read_cookies

MAX_VIDEO_COUNT = 200
MAX_ENTRY_COUNT = 1000  # Including the unavailable entries.
MAX_DEPTH = 3  # A channel has tabs, and a tab can have playlists.
UNAVAILABLE_TITLES = ("[Private video]", "[Deleted video]")
LOGIN_AVAILABILITIES = ("private", "premium_only", "subscriber_only", "needs_auth")
UNAVAILABLE_STATUSES = (401, 403, 404, 410, 451)
PLAYLIST_OPTIONS = {
    "noplaylist": False,
    "playlistend": MAX_ENTRY_COUNT + 1,
    "ignore_no_formats_error": True,
    "compat_opts": {"no-youtube-unavailable-videos"},
}


@dataclass(frozen=True)
class Playlist:
    urls: list[str]
    skipped_count: int
    """The number of entries that are private, deleted, live or not yet published."""


def read_playlist(url: str) -> Playlist:
    """Return the available videos at `url`. The URL of a single video gives itself."""

    def collect_urls(downloader: YoutubeDL) -> Playlist:
        info = downloader.extract_info(url, download=False)
        if "entries" not in info:
            return Playlist([url], skipped_count=0)
        urls: dict[str, None] = {}
        skipped_count = 0
        entry_urls = islice(_iterate_urls(downloader, info, depth=1), MAX_ENTRY_COUNT + 1)
        for entry_count, entry_url in enumerate(entry_urls, start=1):
            if entry_url is None:
                skipped_count += 1
            else:
                urls[entry_url] = None
            if len(urls) > MAX_VIDEO_COUNT or entry_count > MAX_ENTRY_COUNT:
                raise LongplayError(
                    f"{redact_url(url)} exceeds the limit of {MAX_VIDEO_COUNT} videos or "
                    f"{MAX_ENTRY_COUNT} entries; add a shorter playlist, or the videos' own URLs"
                )
        return Playlist(list(urls), skipped_count)

    playlist = download.run_downloader(url, PLAYLIST_OPTIONS, collect_urls)
    if not playlist.urls:
        raise LongplayError(
            f"{redact_url(url)} lists no available video ({playlist.skipped_count} unavailable); "
            "check the URL, or give --cookies if it needs a login"
        )
    return playlist


def _iterate_urls(downloader: YoutubeDL, info: dict[str, Any], depth: int) -> Iterator[str | None]:
    """Yield the URL of each video in `info` and its nested playlists, or None if unavailable."""
    for entry in info["entries"]:
        if not entry or _is_marked_unavailable(entry):
            yield None
        elif "entries" in entry:
            yield from _iterate_urls(downloader, entry, depth + 1)
        elif _is_playlist_link(downloader, entry) and depth < MAX_DEPTH:
            # A playlist of one entry, since the link can also resolve to a video.
            linked = downloader.extract_info(entry["url"], download=False, ie_key=entry["ie_key"])
            yield from _iterate_urls(downloader, {"entries": [linked]}, depth + 1)
        else:
            url = _get_entry_url(entry, info.get("webpage_url"))
            # A page must not reference a local file. A plain page or feed marks no broken links.
            is_unchecked = info.get("extractor_key") in ("Generic", "HTML5MediaEmbed")
            is_available = is_web_url(url) and not (
                is_unchecked and _is_broken_link(downloader, url)
            )
            yield url if is_available else None


def _is_marked_unavailable(entry: dict[str, Any]) -> bool:
    needs_login = entry.get("availability") in LOGIN_AVAILABILITIES
    return (
        entry.get("title") in UNAVAILABLE_TITLES
        or entry.get("live_status") in ("is_live", "is_upcoming")
        or (needs_login and read_cookies() is None)
    )


def _is_playlist_link(downloader: YoutubeDL, entry: dict[str, Any]) -> bool:
    if entry.get("_type") not in ("url", "url_transparent") or not entry.get("ie_key"):
        return False
    extractor = downloader.get_info_extractor(entry["ie_key"])
    # None means that the extractor handles both kinds, as that of YouTube's tabs does.
    is_single_video = extractor.is_single_video(entry["url"])
    return is_single_video is False or entry["ie_key"] == "YoutubeTab"


def _is_broken_link(downloader: YoutubeDL, url: str) -> bool:
    """Return whether the server refuses `url`. A transient failure is left for the download."""
    time.sleep(download.REQUEST_INTERVAL_S)
    try:
        downloader.urlopen(url).close()
    except HTTPError as error:
        error.close()
        return error.status in UNAVAILABLE_STATUSES
    except TransportError:
        pass
    return False


def _get_entry_url(entry: dict[str, Any], playlist_url: str | None) -> str:
    """Return the entry's own page if it has one, since a URL of the media may expire."""
    page_url = entry.get("webpage_url")
    if page_url and page_url != playlist_url:
        return page_url
    media = (entry.get("formats") or [entry])[-1]
    return media.get("manifest_url") or media.get("url", "")
