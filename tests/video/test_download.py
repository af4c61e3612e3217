"""Downloading with the real yt-dlp, from a server on loopback."""

import json
import shutil
import time

import pytest
from yt_dlp import YoutubeDL
from yt_dlp.utils import ExtractorError

from longplay.common.errors import LongplayError
from longplay.pipeline.workspace.video_list import read_video_list
from longplay.video import download
from longplay.video.playlists import read_playlist
from longplay.video.probe import probe_video
from tests.support.commands import get_cli_error, run_ffmpeg
from tests.support.http_server import disable_rate_limits  # noqa: F401

pytestmark = pytest.mark.usefixtures("disable_rate_limits")
TWO_VIDEOS = '<video src="a.mp4"></video><video src="b.mp4"></video>'


@pytest.fixture
def fetch_file(video_server, tmp_path, monkeypatch):
    monkeypatch.setattr(download, "RETRY_DELAYS_S", (0, 0))
    return lambda name: download.download_video(f"{video_server.url}/{name}", tmp_path / "cache")


@pytest.fixture
def hls_stream(video_server, capture_path):
    """An HLS stream with two resolutions and separate audio, in fragments of a second."""
    streams = {
        "small": ["-an", "-vf", "scale=480:360"],
        "large": ["-an", "-vf", "scale=1280:720"],
        "audio": ["-vn"],
    }
    for name, options in streams.items():
        fragments = ["-g", 12, "-preset", "ultrafast", "-hls_time", 1, "-hls_playlist_type", "vod"]
        run_ffmpeg(
            "-i", capture_path, *options, *fragments, video_server.directory / f"{name}.m3u8"
        )
    variant = (
        '#EXT-X-STREAM-INF:BANDWIDTH={},RESOLUTION={},CODECS="avc1.42c01e,mp4a.40.2",AUDIO="a"'
    )
    lines = [
        "#EXTM3U",
        '#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="game",URI="audio.m3u8"',
        *(variant.format(900_000, "1280x720"), "large.m3u8"),
        *(variant.format(300_000, "480x360"), "small.m3u8"),
    ]
    (video_server.directory / "master.m3u8").write_text("\n".join(lines))


@pytest.mark.parametrize("page", ["a.mp4", "one.html"])
def test_cached_download_needs_no_server(video_server, fetch_file, capture_path, page):
    (video_server.directory / "one.html").write_text('<video src="a.mp4"></video>')
    first = fetch_file(page)
    assert first.read_bytes() == capture_path.read_bytes()
    shutil.rmtree(video_server.directory)
    assert fetch_file(page) == first


@pytest.mark.usefixtures("hls_stream")
def test_hls_download_limits_resolution_and_keeps_audio(fetch_file):
    video = probe_video(fetch_file("master.m3u8"))
    assert (video.height, video.has_audio, round(video.duration)) == (360, True, 4)


@pytest.mark.usefixtures("hls_stream")
def test_missing_fragment_fails_and_download_resumes(video_server, fetch_file):
    (video_server.directory / "small2.ts").rename(video_server.directory / "moved")
    with pytest.raises(LongplayError, match=r"master.m3u8 could not.*add the file"):
        fetch_file("master.m3u8")
    (video_server.directory / "moved").rename(video_server.directory / "small2.ts")
    assert probe_video(fetch_file("master.m3u8")).duration == pytest.approx(4, abs=0.2)
    assert [name for name, _ in video_server.requests].count("small0.ts") == 1


@pytest.mark.parametrize(
    "faults", [[429], [None, 429], [503, 503], ["disconnect"], [None, *["truncate"] * 8]], ids=str
)
def test_transient_error_is_retried(video_server, fetch_file, capture_path, faults):
    video_server.faults["a.mp4"] = list(faults)
    assert fetch_file("a.mp4").read_bytes() == capture_path.read_bytes()
    assert video_server.faults["a.mp4"] == []


def test_interrupted_download_resumes_with_range_request(video_server, fetch_file, capture_path):
    video_server.faults["a.mp4"] = [None, "truncate", 404]
    with pytest.raises(LongplayError):
        fetch_file("a.mp4")
    assert fetch_file("a.mp4").read_bytes() == capture_path.read_bytes()
    assert video_server.requests[-1][1]["Range"] not in (None, "bytes=0-")


@pytest.mark.parametrize(
    ("page", "message"),
    [
        ("c.mp4", "404.*add the file"),
        ("a.mp4", "429.*try later.*add the file"),
        ("two.html", "--playlist"),
        ("none.html", "add the file"),
        ("error.mp4", "not a video.*add the file"),
    ],
)
def test_url_without_video_is_named_in_error(video_server, fetch_file, page, message):
    video_server.faults["a.mp4"] = [429] * 9 * (page == "a.mp4")
    (video_server.directory / "two.html").write_text(TWO_VIDEOS)
    (video_server.directory / "none.html").write_text("<p>Nothing here.</p>")
    (video_server.directory / "error.mp4").write_bytes(bytes(2000))
    with pytest.raises(LongplayError, match=f"{page}.*{message}"):
        fetch_file(page)


def test_invalid_download_is_not_cached(video_server, fetch_file, capture_path):
    (video_server.directory / "a.mp4").write_bytes(capture_path.read_bytes()[:9000])
    with pytest.raises(LongplayError):
        fetch_file("a.mp4")
    shutil.copy(capture_path, video_server.directory / "a.mp4")
    assert fetch_file("a.mp4").read_bytes() == capture_path.read_bytes()


def test_playlist_option_adds_each_video(video_server, empty_workspace, run_cli):
    (video_server.directory / "two.html").write_text(TWO_VIDEOS)
    added = json.loads(run_cli("add", f"{video_server.url}/two.html", "--playlist", "--json"))
    assert added["names"] == ["a", "b"]
    assert read_video_list()["b"].source == f"{video_server.url}/b.mp4"
    assert "not listed yet" in get_cli_error(
        run_cli, "add", f"{video_server.url}/two.html", "--playlist"
    )
    for video in ("c", "d"):
        shutil.copy(video_server.directory / "a.mp4", video_server.directory / f"{video}.mp4")
        (video_server.directory / "two.html").write_text(
            f'<video src="{video}.mp4"></video>{TWO_VIDEOS}'
        )
        run_cli("add", f"{video_server.url}/two.html", "--playlist", "--name", "new")
    assert list(read_video_list()) == ["a", "b", "new-1", "new-2"]


def test_cookies_are_sent_but_never_stored_or_printed(
    video_server, fetch_file, tmp_path, monkeypatch, capfd
):
    video_server.cookie = "id=top-secret"
    with pytest.raises(LongplayError, match=r"403.*LONGPLAY_COOKIES"):
        fetch_file("a.mp4")
    cookie_path, line = (
        tmp_path / "jar.txt",
        "#HttpOnly_127.0.0.1\tFALSE\t/\tFALSE\t0\tid\ttop-secret\r\n",
    )
    monkeypatch.setenv("LONGPLAY_COOKIES", str(cookie_path))
    cookie_path.write_text(line.replace("\t", " ").removeprefix("#HttpOnly_"))
    with pytest.raises(LongplayError, match="line 1: not a cookie") as error:
        fetch_file("a.mp4")
    cookie_path.write_text(line, "utf-8-sig")
    original_bytes = cookie_path.read_bytes()
    fetch_file("a.mp4")
    assert cookie_path.read_bytes() == original_bytes
    stored = [path.read_bytes() for path in (tmp_path / "cache").rglob("*") if path.is_file()]
    assert b"secret" not in b"".join(stored)
    assert "secret" not in f"{error.value}{capfd.readouterr()}"


@pytest.mark.parametrize("faults", [[], ["endless video"] * 2], ids=["declared", "undeclared"])
def test_download_over_size_limit_is_rejected_and_deleted(
    video_server, fetch_file, tmp_path, monkeypatch, capture_path, faults
):
    monkeypatch.setenv("LONGPLAY_MAX_DOWNLOAD_GB", "0.00001")
    video_server.faults["a.mp4"] = list(faults)
    with pytest.raises(LongplayError, match=r"a.mp4 exceeds the limit of 1e-05 GB; raise LONGPLAY"):
        fetch_file("a.mp4")
    assert list(tmp_path.glob("cache/**/video*")) == []
    monkeypatch.setenv("LONGPLAY_MAX_DOWNLOAD_GB", "1")
    assert fetch_file("a.mp4").read_bytes() == capture_path.read_bytes()


@pytest.mark.usefixtures("hls_stream")
def test_size_limit_applies_to_sum_of_fragments(video_server, fetch_file, monkeypatch):
    paths = [*video_server.directory.glob("small*.ts"), *video_server.directory.glob("audio*.ts")]
    total_bytes = sum(path.stat().st_size for path in paths)
    monkeypatch.setenv("LONGPLAY_MAX_DOWNLOAD_GB", f"{(total_bytes - 100) / 1e9:.9f}")
    with pytest.raises(LongplayError, match="exceeds the limit"):
        fetch_file("master.m3u8")


def test_endless_page_is_rejected(video_server, fetch_file, monkeypatch):
    monkeypatch.setattr(download, "MAX_PAGE_BYTES", 2_000_000)
    video_server.faults["page"] = ["endless page"]
    with pytest.raises(LongplayError, match="page that exceeds the limit of 2 MB"):
        fetch_file("page")


def test_extractor_error_advises_update_and_hides_token(video_server, fetch_file, monkeypatch):
    def fail(_, url):
        raise ExtractorError(f"{'Long explanation. ' * 30}", video_id=url.rpartition("/")[2])

    monkeypatch.setattr("yt_dlp.extractor.generic.GenericIE._real_extract", fail)
    with pytest.raises(LongplayError, match=r"update yt-dlp .*pip install -U yt-dlp") as error:
        fetch_file("watch?key=s3cr3t")
    assert "s3cr3t" not in str(error.value)


@pytest.mark.parametrize("upscaled_id", ["135-sr", "135-sr-1"])
def test_format_selection_skips_upscaled_formats(video_server, upscaled_id):
    formats = [
        {"format_id": "133", "height": 240, "acodec": "none"},
        {"format_id": upscaled_id, "height": 480, "acodec": "none"},
        {"format_id": "140", "vcodec": "none", "acodec": "aac"},
    ]
    formats = [
        values | {"url": f"{video_server.url}/{values['format_id']}.mp4"} for values in formats
    ]
    info = {"id": "a", "title": "a", "formats": formats, "extractor": "mock"}
    selected = YoutubeDL(dict(download.DOWNLOADER_OPTIONS)).process_ie_result(info, download=False)
    assert selected["format_id"] == "133+140"


def test_downloads_from_one_host_are_rate_limited(fetch_file, monkeypatch):
    delays = []
    monkeypatch.setattr(download, "DOWNLOAD_INTERVAL_S", 1000)
    monkeypatch.setattr(time, "sleep", delays.append)
    for name in ("a.mp4", "b.mp4", "a.mp4"):
        fetch_file(name)
    # Neither the first download nor the stored one waits.
    assert delays == [pytest.approx(1000, abs=100)]


def test_long_video_is_downloaded_only_for_a_section(
    video_server, tmp_path, monkeypatch, capture_path
):
    info = {"id": "a", "title": "a", "url": f"{video_server.url}/a.mp4", "duration": 10 * 3600}
    monkeypatch.setattr("yt_dlp.extractor.generic.GenericIE._real_extract", lambda *_: dict(info))
    for start_s, end_s in ((None, None), (3600, None), (3600, 8 * 3600)):
        with pytest.raises(LongplayError, match="select a section with start and end"):
            download.download_video(video_server.url, tmp_path, start_s, end_s)
    assert video_server.requests == []
    path = download.download_video(video_server.url, tmp_path, start_s=7 * 3600, end_s=8 * 3600)
    assert path.read_bytes() == capture_path.read_bytes()


def test_channel_expands_to_available_videos_of_all_tabs(
    video_server, empty_workspace, run_cli, monkeypatch
):
    def create_entry(video_id, **values):
        return {"_type": "url", "url": f"{video_server.url}/{video_id}.mp4", **values}

    def create_playlist(playlist_id, *entries):
        names = {"extractor": "mock", "extractor_key": "Mock", "id": playlist_id}
        return {"_type": "playlist", "entries": list(entries), **names}

    videos = create_playlist(
        "videos",
        create_entry("first"),
        create_entry("private", title="[Private video]"),
        None,
        create_entry("members", availability="subscriber_only"),
    )
    streams = create_playlist(
        "streams", create_entry("upcoming", live_status="is_upcoming"), create_entry("second")
    )
    channel = create_playlist("channel", videos, streams)
    monkeypatch.setattr("yt_dlp.extractor.generic.GenericIE._real_extract", lambda *_: channel)
    added = json.loads(run_cli("add", f"{video_server.url}/@channel", "--playlist", "--json"))
    assert added["names"] == ["first", "second"]


def test_playlist_skips_broken_links(video_server, empty_workspace, run_cli):
    (video_server.directory / "list.html").write_text(
        f'<video src="deleted.mp4"></video>{TWO_VIDEOS}'
    )
    run_cli("add", f"{video_server.url}/list.html", "--playlist")
    assert list(read_video_list()) == ["a", "b"]


def test_cookie_flags_in_any_case_are_accepted(
    video_server, fetch_file, tmp_path, monkeypatch, capture_path
):
    video_server.cookie = "id=value"
    (tmp_path / "cookies.txt").write_text("127.0.0.1\tfalse\t/\tFalse\t0\tid\tvalue\t\n")
    monkeypatch.setenv("LONGPLAY_COOKIES", str(tmp_path / "cookies.txt"))
    assert fetch_file("a.mp4").read_bytes() == capture_path.read_bytes()


def test_playlist_follows_links_to_nested_playlists(video_server, monkeypatch):
    link = {"_type": "url", "ie_key": "YoutubeTab", "url": f"{video_server.url}/inner"}
    pages = {
        f"{video_server.url}/outer": {"entries": [link]},
        f"{video_server.url}/inner": {
            "entries": [{"_type": "url", "url": f"{video_server.url}/a.mp4"}]
        },
    }
    monkeypatch.setattr(YoutubeDL, "extract_info", lambda _, url, **options: pages[url])
    assert read_playlist(f"{video_server.url}/outer").urls == [f"{video_server.url}/a.mp4"]
