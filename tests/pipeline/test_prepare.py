"""`longplay prepare`, with real DVC."""

import json
import shutil

from longplay.pipeline.operations.prepare import prepare_videos
from longplay.pipeline.workspace.paths import (
    DEMOS_FILE,
    SHARDS_DIR,
)
from tests.support.commands import get_cli_error, run_command, run_dvc_repro
from tests.support.data import replace_in_file


def run_prepare(directory, *options):
    process = run_command(directory, "longplay", "prepare", "--json", *options, check=False)
    result = json.loads(process.stdout)
    assert process.returncode == bool(result["failed"])
    assert "Traceback" not in process.stderr
    assert "Warning" not in process.stderr
    return result


def test_prepare_isolates_failures_and_dvc_reuses_its_outputs(
    empty_workspace, run_cli, video_server, capture_path
):
    run_cli("add", f"{video_server.url}/dead.mp4")
    run_cli("add", f"{video_server.url}/a.mp4?x=1&y=$2", "--role", "follow")
    run_cli("add", capture_path)
    DEMOS_FILE.write_text(DEMOS_FILE.read_text() + "  lost: {source: data/lost.mp4}\n")
    result = run_prepare(empty_workspace, "--jobs", 2)
    assert (result["prepared"], sorted(result["failed"])) == (["a", "clip"], ["dead", "lost"])
    assert "add the file" in result["failed"]["dead"]

    run_cli("remove", "dead")
    run_cli("remove", "lost")
    assert prepare_videos().up_to_date == ["a", "clip"]
    assert run_dvc_repro(empty_workspace, "align") == {"check"}

    expected_shard = (SHARDS_DIR / "a/00000.tar").read_bytes()
    run_dvc_repro(empty_workspace, "--force", "--single-item", "align@a")
    assert (SHARDS_DIR / "a/00000.tar").read_bytes() == expected_shard


def test_download_is_reused_after_edits_failures_and_dead_url(
    empty_workspace, run_cli, video_server, capture_path
):
    run_cli("add", f"{video_server.url}/a.mp4", "--role", "follow", "--start", 1)
    assert prepare_videos(jobs=1).prepared == ["a"]
    shutil.rmtree(video_server.directory)
    replace_in_file(DEMOS_FILE, "start: 1", "start: 9")
    assert "earlier start" in prepare_videos().failed["a"]
    replace_in_file(DEMOS_FILE, "start: 9", "start: 2")
    assert "fetch@a" in run_dvc_repro(empty_workspace, "--force", "fetch")
    assert (empty_workspace / "work/videos/a/a.mp4").read_bytes() == capture_path.read_bytes()
    assert json.loads(run_cli("inspect", "a", "--json"))["duration_s"] == 2

    # The shards still begin at 1 s.
    assert "run longplay prepare" in get_cli_error(
        run_cli, "cycle", "a", "a", "--embedder", "pixels"
    )
