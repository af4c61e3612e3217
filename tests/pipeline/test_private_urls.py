"""Credentials in URLs stay in one ignored file, and a clone needs neither them nor the site."""

import base64
import json
import shutil
import traceback
from pathlib import Path

import pytest
from dvc.repo import Repo

from longplay import api
from longplay.common.urls import redact_url
from longplay.pipeline.workspace.paths import (
    DEMOS_FILE,
    DOWNLOADS_DIR,
    FINGERPRINTS_DIR,
    PRIVATE_URLS_FILE,
    VIDEOS_DIR,
)
from longplay.pipeline.workspace.private_urls import find_complete_url
from longplay.pipeline.workspace.video_list import read_video_list
from longplay.pipeline.workspace.video_loading import get_current_shard_directory
from tests.support.commands import get_cli_error, run_command
from tests.support.data import replace_in_file
from tests.support.http_server import disable_rate_limits  # noqa: F401

pytestmark = pytest.mark.usefixtures("disable_rate_limits")
SECRET = "s3cr3t"


@pytest.fixture
def private_url(video_server):
    video_server.authorization = f"Basic {base64.b64encode(f'me:{SECRET}'.encode()).decode()}"
    return video_server.url.replace("//", f"//me:{SECRET}@") + f"/a.mp4?sig={SECRET}"


def find_files_with_secret():
    paths = [path for path in Path().rglob("*") if path.is_file()]
    return [path for path in paths if SECRET.encode() in path.read_bytes() + bytes(path)]


def run_stages(run_cli, name, *stages):
    """Run `check` and `stages` in this process, and record the latter in DVC."""
    run_cli("stage", "check")
    for stage in stages:
        run_cli("stage", stage, name)
        with Repo() as repo:
            repo.commit(f"{stage}@{name}", force=True)


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://me:x@a.example:8/run.mp4?any=x#x", "https://a.example:8/run.mp4"),
        ("https://x@a.example/x/x/run.mp4", "https://a.example/.../run.mp4"),
        ("https://a.example/x", "https://a.example/..."),
        ("https://a.example/run.mp4;session=x", "https://a.example/..."),
        ("https://a.example/run.mp4?v=x&t=1700000000", "https://a.example/run.mp4"),
        ("https://a.example/run.mp4?x&t=90s#t=1,2", "https://a.example/run.mp4?t=90s#t=1,2"),
        ("https://m.youtube.com/watch?si=x&v=a-B_1", "https://m.youtube.com/watch?v=a-B_1"),
        ("https://notyoutube.com/watch?v=x", "https://notyoutube.com/..."),
        ("https://vimeo.com/123", "https://vimeo.com/123"),
        ("https://vimeo.com/123/x", "https://vimeo.com/..."),
        ("https://me:x/x@a.example/run.mp4", "https://..."),
        ("https://host.invalid/Xk29fQ7pLm3z.mp4", "https://host.invalid/..."),
        ("https://host.invalid/3f2b8c1e-77aa-4c0d-9e21-5b6c.mp4", "https://host.invalid/..."),
        (
            "https://host.invalid/montezumasrevenge-1.mp4",
            "https://host.invalid/montezumasrevenge-1.mp4",
        ),
        ("https://me:12/34@host.invalid/a.mp4", "https://..."),
    ],
)
def test_redact_url_keeps_only_allowlisted_parts(url, expected):
    assert redact_url(url) == expected
    assert redact_url(expected) == expected


def test_credentials_reach_only_server_and_ignored_file(
    empty_workspace, run_cli, video_server, private_url
):
    # An older workspace's .gitignore does not name the file.
    Path(".gitignore").write_text("/work/\n")
    output = run_cli("add", private_url, "--role", "follow", "--json")
    run_stages(run_cli, "a", "fetch")
    output += run_cli("list") + run_cli("list", "--json")
    assert SECRET not in output
    assert video_server.queries[-1] == f"sig={SECRET}"
    assert find_files_with_secret() == [PRIVATE_URLS_FILE]
    assert PRIVATE_URLS_FILE.stat().st_mode & 0o777 == 0o600
    assert (
        run_command(empty_workspace, "git", "check-ignore", PRIVATE_URLS_FILE).stdout
        == f"{PRIVATE_URLS_FILE}\n"
    )
    with Repo() as repo:
        assert repo.dvcignore.is_ignored_file(str(PRIVATE_URLS_FILE.absolute()))
    run_cli("remove", "a")
    assert find_files_with_secret() == []
    assert list(FINGERPRINTS_DIR.glob("*/a")) == []


def test_urls_that_differ_in_private_part_are_two_videos(empty_workspace, run_cli):
    first_url, second_url = (f"http://127.0.0.1/get?id={number}" for number in (1, 2))
    run_cli("add", first_url, "--end", 5)
    run_cli("add", second_url, "--role", "test")
    run_cli("add", first_url, "--start", 5)
    sources = [entry.source for entry in read_video_list().values()]
    assert sources[0] == sources[2] != sources[1]
    run_cli("remove", "video")
    assert [find_complete_url(source) for source in sources[1:]] == [second_url, first_url]


def test_unknown_reference_resolves_only_on_youtube(empty_workspace):
    assert find_complete_url("https://youtu.be/abc#private=01") == "https://youtu.be/abc"
    assert find_complete_url("http://127.0.0.1/a.mp4#private=01") is None


def test_manually_entered_url_moves_to_ignored_file(empty_workspace, run_cli):
    url = f"http://127.0.0.1/{SECRET}/a.mp4?t=1m&key={SECRET}"
    DEMOS_FILE.write_text(
        f"demos:\n  a:\n    source: &url '{url}'  # note\n  b: {{source: *url}}\n"
    )
    entries = json.loads(run_cli("list", "--json"))["demos"]
    assert [find_complete_url(entry["source"]) for entry in entries.values()] == [url, url]
    assert entries["b"]["start"] == 60
    assert find_files_with_secret() == [PRIVATE_URLS_FILE]
    assert "  # note\n  b: {source: *url}\n" in DEMOS_FILE.read_text()


@pytest.mark.parametrize(
    "entry",
    ["a: URL", "URL: {source: x}", "a: {source: URL, source: URL}", "a: {source: x, role: URL}"],
)
def test_error_in_list_hides_credentials(empty_workspace, run_cli, entry):
    DEMOS_FILE.write_text(f"demos:\n  {entry.replace('URL', f'http://me:{SECRET}@127.0.0.1/')}\n")
    assert SECRET not in get_cli_error(run_cli, "list")


def test_failed_commands_hide_credentials(empty_workspace, run_cli, private_url):
    for arguments in (
        ["add", private_url.replace("http", "ftp")],
        ["add", private_url.replace("@", "/@")],
        ["add", private_url, "--name", private_url],
        ["add", private_url.replace("a.mp4", "missing"), "--playlist"],
        ["remove", private_url],
        ["inspect", private_url],
        ["list", private_url],
    ):
        assert SECRET not in get_cli_error(run_cli, *arguments)
    assert find_files_with_secret() == []


def test_url_migration_removes_credentials_and_keeps_stages_up_to_date(
    empty_workspace, run_cli, video_server, private_url
):
    # With public_url, the files are those that 0.8.0 wrote.
    run_cli("add", private_url, "--role", "follow", "--public-url")
    run_stages(run_cli, "a", "fetch", "align")
    (FINGERPRINTS_DIR / "sources/removed").write_text(json.dumps({"source": f"{private_url}2"}))
    next(DOWNLOADS_DIR.glob("*/source.json")).write_text(json.dumps({"url": private_url}))
    assert any(path.is_relative_to(".dvc/cache") for path in find_files_with_secret())
    replace_in_file(DEMOS_FILE, "public_url: true", "")
    video_server.requests.clear()

    assert get_current_shard_directory("a").name == "a"
    assert find_files_with_secret() == [PRIVATE_URLS_FILE]
    run_cli("stage", "check")
    assert [path.name for path in FINGERPRINTS_DIR.glob("sources/*")] == ["a"]
    shutil.rmtree("work")
    with Repo() as repo:
        repo.checkout(["fetch", "align"])
        assert repo.status(["fetch", "align"]) == {}
    run_cli("stage", "fetch", "a")
    assert video_server.requests == []


@pytest.mark.parametrize("is_url", [True, False])
def test_clone_uses_pulled_video(
    empty_workspace, run_cli, video_server, private_url, capture_path, is_url
):
    run_cli("add", private_url if is_url else capture_path, "--role", "follow", "--name", "a")
    run_stages(run_cli, "a", "fetch")
    # A clone lacks these, and DVC deletes work/videos/a before it reruns fetch.
    for directory in (DOWNLOADS_DIR, PRIVATE_URLS_FILE.parent, "data/videos", VIDEOS_DIR):
        shutil.rmtree(directory, ignore_errors=True)
    video_server.requests.clear()
    assert json.loads(run_cli("inspect", "a", "--json"))["duration_s"] == 4
    run_stages(run_cli, "a", "fetch")
    assert (VIDEOS_DIR / "a/a.mp4").read_bytes() == capture_path.read_bytes()
    assert video_server.requests == []


def test_pulled_video_is_not_used_for_another_url(empty_workspace, run_cli, video_server):
    run_cli("add", f"{video_server.url}/a.mp4", "--role", "follow")
    run_stages(run_cli, "a", "fetch")
    replace_in_file(DEMOS_FILE, "a.mp4", "missing.mp4")
    assert "404" in get_cli_error(run_cli, "inspect", "a")
    replace_in_file(DEMOS_FILE, "missing.mp4", "a.mp4#private=0123")
    assert "run dvc pull" in get_cli_error(run_cli, "stage", "fetch", "a")


@pytest.mark.parametrize("function", [api.inspect, api.load_run])
def test_api_error_omits_credentials(function):
    url = "https://user:hunter2@cdn.example/run.mp4?token=abcd1234"
    with pytest.raises(api.LongplayError, match=r"https://cdn\.example/run\.mp4") as error_info:
        function(url)
    printed = "".join(traceback.format_exception(error_info.value))
    assert "hunter2" not in printed
    assert "abcd1234" not in printed
