"""The commands, and the params.yaml and demos.yaml files that users edit."""

import json
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.common.errors import LongplayError
from longplay.envs.trajectory import FINAL_SCORE_FRAMES
from longplay.pipeline.profiles import PROFILES, format_params, load_checked_config
from longplay.pipeline.workspace.paths import DEMOS_FILE, PARAMS_FILE
from longplay.pipeline.workspace.video_list import VideoEntry, read_video_list
from longplay.video.probe import probe_video
from tests.support.commands import get_cli_error, run_command
from tests.support.data import REPOSITORY_ROOT, TRAJECTORY_DIRECTORY, replace_in_file


@pytest.mark.parametrize("profile", PROFILES)
def test_profile_is_valid(empty_workspace, profile):
    PARAMS_FILE.write_text(format_params("pitfall", profile))
    assert load_checked_config().game == "pitfall"


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        (
            "  threshold:",
            "  treshold:",
            r"imitate.treshold is unknown \(did you mean threshold\?\)",
        ),
        ("seed: 0", "seed: 0\nsede: 1", "sede is unknown"),
        ("seed: 0", "", "seed is missing"),
        ("\nppo:", "\npop:", "ppo is missing"),
        ("steps: 512", "steps: -5", r"line \d+: imitate.steps is -5"),
        ("steps: 512", "steps: lots", "imitate.steps is 'lots'"),
        ("steps: 512", "steps: true", "imitate.steps is True"),
        ("protocol: sticky", "protocol: stiky", "score.protocol is 'stiky'.*'noops' or 'sticky'"),
        ("video_reward: 1.0", "video_reward: 0", "cannot both be 0"),
        (
            "1.0        # The weight of the checkpoint reward.\n  game_reward: 0.0",
            "0\n  game_reward: 1",
            "patience to null",
        ),
    ],
)
def test_invalid_param_is_named_in_error(empty_workspace, old_text, new_text, message):
    replace_in_file(PARAMS_FILE, old_text, new_text)
    with pytest.raises(LongplayError, match=message):
        load_checked_config()


@pytest.mark.parametrize(
    ("old_text", "new_text", "message"),
    [
        ("game: montezuma_revenge", "game: pitfal", "such as pitfall"),
        ("seed: 0", "seed: 0\nseed: 1", "duplicate"),
    ],
)
def test_invalid_param_error_names_its_line(empty_workspace, old_text, new_text, message):
    replace_in_file(PARAMS_FILE, old_text, new_text)
    lines = [line.partition("#")[0].strip() for line in PARAMS_FILE.read_text().splitlines()]
    expected_line_number = lines.index(new_text.splitlines()[-1]) + 1
    with pytest.raises(LongplayError, match=rf"line {expected_line_number}\b.*{message}"):
        load_checked_config()


def test_config_files_with_bom_and_crlf_parse_identically(empty_workspace, run_cli, capture_path):
    run_cli("add", capture_path, "--name", "no", "--start", "0:01")
    expected = load_checked_config(), read_video_list()
    for path in (PARAMS_FILE, DEMOS_FILE):
        path.write_text(path.read_text(), encoding="utf-8-sig", newline="\r\n")
    assert (load_checked_config(), read_video_list()) == expected


@given(st.integers(0, 5), st.integers(0, 59), st.integers(0, 59))
def test_timestamp_is_parsed_as_seconds(hours, minutes, seconds):
    entry = VideoEntry(source="a", start=f"{hours}:{minutes:02}:{seconds:02}.5")
    assert entry.start == 3600 * hours + 60 * minutes + seconds + 0.5


def test_add_list_and_remove_update_video_list(empty_workspace, run_cli, capture_path, tmp_path):
    source_path = shutil.copy(capture_path, tmp_path / "1 Café: $HOME.MP4")
    run_cli("add", source_path, "--role", "follow")
    replace_in_file(DEMOS_FILE, "demos:", "# my note\ndemos:")
    assert "now trains" in run_cli("add", source_path, "--role", "follow", "--crop", "1,2,300,200")
    source_path.unlink()
    entries = json.loads(run_cli("list", "--json"))["demos"]
    roles = {name: entry["role"] for name, entry in entries.items()}
    assert roles == {"video-1-cafe-home": "train", "video-1-cafe-home-2": "follow"}
    assert entries["video-1-cafe-home-2"]["crop"] == [1, 2, 300, 200]
    for name, entry in entries.items():
        run_cli("remove", name)
        assert Path(entry["source"]).read_bytes() == capture_path.read_bytes()
    assert read_video_list() == {}
    assert "# my note" in DEMOS_FILE.read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["add", "absent.mp4"], "no file absent.mp4"),
        (["add", "params.yaml"], "not a video"),
        (["add", "http://127.0.0.1/a", "--name", "a;b"], "cannot name a video"),
        (["add", "http://127.0.0.1/a", "--role", "folow"], "role is 'folow'"),
        (["add", "http://127.0.0.1/a", "--start", "9", "--end", "3"], "end must come after"),
        (["add", "http://127.0.0.1/a", "--crop", "1,2,3"], "four numbers"),
        (["add", "https://"], "names no site"),
        (["add", "http://[::1/a.mp4"], "Invalid IPv6 URL"),
        (["add"], "either a SOURCE"),
        (["add", "--paper", "--role", "test"], "--paper alone"),
        (["add", "params.yaml", "--playlist"], "takes a URL"),
        (["prepare"], "no videos yet"),
        (["inspect", "absent.mp4"], "no file absent.mp4"),
        (["inspect", "a.mp4", "--out", "a.mp4"], "must end in .png"),
        (["embed", "a.mp4", "--out", "a.npz"], "embedder.json"),
        (["remove", "absent"], "no video called absent"),
        (["init", "."], "already exists"),
        (["init", "new", "--profile", "huge"], "choose from tiny"),
        (["cycle", "a.mp4"], "at least two"),
        (["cycle", "a.mp4", "b.mp4", "--embedder", "pixels"], "a.mp4 is neither a file nor"),
        (["compare", "embedders"], "two videos or more"),
        (["compare", "embedders", "a.mp4", "b.mp4"], "a.mp4 is neither a file nor"),
        (["compare", "embedders", "a", "b", "--rows", "tdc,tnc"], "no row 'tnc'"),
        (["compare", "embedders", "a", "b", "--out", "data"], "is in use"),
        (["explore", "--out", "data/demos.yaml"], "must end in .json"),
        (["explore", "--out", "a.json", "--archive", "data"], "is a directory"),
        (["explore", "--frames", "x", "--out", "a.json"], "--frames"),
        (["explore", "--out", "a.json", "--cells", "pixel"], "choose pixels, dynamic"),
        (["explore", "--out", "a.json", "--cells", "domain", "--game", "pong"], "try dynamic"),
        (["explore", "--out", "a.json", "--cells", "ram", "--game", "pong"], "ram:3,42/8"),
        (["explore", "--out", "a.json", "--cells", "ram:3,300"], "no RAM address 300"),
        (["explore", "--out", "a.json", "--cells", "absent.py:cell"], "absent.py"),
        (["explore", "--out", "a.json", "--selection", "best"], "'frontier' or 'paper'"),
        (["explore", "--out", "a.json", "--archive", "a.json"], "name two files"),
        (["explore", "--out", "a.json", "--archive", "data/demos.yaml"], "not a valid archive"),
        (["replay", "params.yaml"], "not valid JSON"),
        (["replay", TRAJECTORY_DIRECTORY / "sample-a.json", "--video", "a.txt"], "must end in"),
        (["play", "absent"], "absent/agent.json"),
        (["curious", "--ppo", "epochs"], "expected KEY=VALUE"),
        (["curious", "--ppo", "epocs=2"], "did you mean epochs"),
        (["curious", "--ppo", "epochs=0"], "epochs is '0'"),
        (
            ["robustify", TRAJECTORY_DIRECTORY / "sample-a.json", "--out", "a", "--ppo", "epocs=2"],
            "did you mean epochs",
        ),
        (["stage", "check"], "no video to follow"),
    ],
)
def test_invalid_input_gives_one_line_error_and_changes_nothing(
    empty_workspace, run_cli, arguments, message
):
    expected = DEMOS_FILE.read_bytes()
    assert message in get_cli_error(run_cli, *arguments)
    assert DEMOS_FILE.read_bytes() == expected


def test_add_rejects_test_video_that_overlaps_training_video(
    empty_workspace, run_cli, capture_path
):
    run_cli("add", capture_path, "--end", 2)
    assert "trains on the same" in get_cli_error(
        run_cli, "add", capture_path, "--role", "test", "--start", 1
    )
    assert "trains on the same" in get_cli_error(
        run_cli, "add", capture_path, "--role", "test", "--look", 1
    )
    run_cli("add", capture_path, "--role", "test", "--start", 2)
    assert len(read_video_list()) == 2


def test_add_rejects_invalid_trim(empty_workspace, run_cli, capture_path):
    assert "earlier start" in get_cli_error(run_cli, "add", capture_path, "--start", "9:00")
    assert "M:SS" in get_cli_error(run_cli, "add", capture_path, "--start", "soon")
    assert "mostly outside" in get_cli_error(
        run_cli, "add", capture_path, "--crop", "900,900,99,99"
    )


def test_add_and_remove_accept_hand_edited_list(empty_workspace, run_cli):
    DEMOS_FILE.write_text("demos:\n")
    run_cli("add", "http://127.0.0.1/a.mp4")
    DEMOS_FILE.write_text(
        DEMOS_FILE.read_text() + "  # my best\n  b:\n    source: http://127.0.0.1/b\n"
    )
    run_cli("remove", "a")
    assert list(read_video_list()) == ["b"]
    assert "# my best\n  b:" in DEMOS_FILE.read_text()


@pytest.mark.parametrize("order", ["abc", "cba", "bac"])
def test_add_and_remove_preserve_comments(empty_workspace, run_cli, order):
    text = """\
demos:  # all of them
  # about a
  a:
    source: http://127.0.0.1/a.mp4
    crop:
    - 0
    - 0
    - 99
    - 99
  # about b
  b: {source: 'http://127.0.0.1/b.mp4'}

  # old:
  #   source: gone.mp4
  c:
    source: http://127.0.0.1/c.mp4
# the end
"""
    DEMOS_FILE.write_text(text)
    comments = re.findall("#.*", text)
    for count, name in enumerate(order, start=1):
        run_cli("remove", name)
        assert set(read_video_list()) == set(order[count:])
        assert re.findall("#.*", DEMOS_FILE.read_text()) == comments
    run_cli("add", "http://127.0.0.1/d.mp4")
    assert list(read_video_list()) == ["d"]
    assert re.findall("#.*", DEMOS_FILE.read_text()) == comments


@pytest.mark.parametrize(
    "text", ["{a: {source: x}, b: {source: x}}", "\n  a: &same {source: x}\n  b: *same"]
)
def test_remove_handles_flow_style_and_anchors(empty_workspace, run_cli, text):
    DEMOS_FILE.write_text(f"demos: {text}\n")
    run_cli("remove", "a")
    assert read_video_list() == {"b": VideoEntry(source="x")}


@pytest.mark.parametrize(
    ("entry_text", "message"),
    [
        ("01: {source: a}", "line 3: 1 cannot name"),
        ("2024-13-01: {source: a}", "reads as a date"),
        ("true: {source: a}", "line 3: True cannot name"),
        ("My Run: {source: a}", "line 3: 'My Run' cannot name"),
        ("a: clip.mp4", "line 3: demos.a is 'clip.mp4': expected keys"),
        ("a:\n    source: a\n    start: 1:5", "line 5: .*M:SS"),
        ("a:\n    source: a\n    rol: test", "line 5: .*did you mean role"),
        ("a:\n    role: test", "line 3: demos.a.source is missing"),
        ("a:\n\tsource: a", "line 4"),
        ("a: {source: caf\udce9}", "line 3: not UTF-8"),
    ],
)
def test_invalid_entry_error_names_its_line(empty_workspace, entry_text, message):
    DEMOS_FILE.write_text(f"# mine\ndemos:\n  {entry_text}\n", "utf-8", "surrogateescape")
    with pytest.raises(LongplayError, match=message):
        read_video_list()


def test_add_preserves_hand_written_entries(empty_workspace, run_cli):
    lines = [
        "# my list",
        "demos:",
        "  # the best",
        "  no:",
        "    source: 'http://127.0.0.1/a${c}.mp4'  # from a friend",
        "    start: 1:23",
        "    end: 0100",
        "    crop: 10, 20, 300, 200",
    ]
    DEMOS_FILE.write_text("\n".join(lines), "utf-8-sig", newline="\r\n")
    run_cli("add", "http://127.0.0.1/b")
    assert DEMOS_FILE.read_text().splitlines()[: len(lines)] == lines
    entry = read_video_list()["no"]
    assert (entry.start, entry.end, entry.crop) == (83, 100, (10, 20, 300, 200))
    assert "align@no" in run_command(empty_workspace, "dvc", "stage", "list").stdout


@pytest.mark.parametrize(("game", "test_count"), [("montezuma_revenge", 1), ("pitfall", 0)])
def test_add_paper_assigns_roles(empty_workspace, run_cli, game, test_count):
    replace_in_file(PARAMS_FILE, "montezuma_revenge", game)
    run_cli("add", "--paper")
    entries = read_video_list().values()
    assert [entry.role for entry in entries] == ["train"] * 3 + ["follow"] + ["test"] * test_count
    urls = {entry.source for entry in entries if "youtube.com/watch?v=" in entry.source}
    assert len(urls) == len(entries)
    assert "already a video" in get_cli_error(run_cli, "add", "--paper")


def test_add_keeps_files_with_same_name_apart(empty_workspace, run_cli, capture_path, tmp_path):
    for directory, padding in (("x", b""), ("y", bytes(8))):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "run.mp4").write_bytes(capture_path.read_bytes() + padding)
        run_cli("add", tmp_path / directory / "run.mp4")
    sizes = {name: Path(entry.source).stat().st_size for name, entry in read_video_list().items()}
    assert sizes == {"run": capture_path.stat().st_size, "run-2": capture_path.stat().st_size + 8}


def test_check_rejects_source_outside_data_directory(empty_workspace, run_cli, capture_path):
    DEMOS_FILE.write_text(f"demos:\n  a: {{source: '{capture_path}', role: follow}}\n")
    assert "let longplay add copy it" in get_cli_error(run_cli, "stage", "check")


def test_explore_writes_replayable_trajectory(run_cli, tmp_path):
    output_path, video_path = tmp_path / "run.json", tmp_path / "run.mp4"
    arguments = ["--game", "breakout", "--cells", "pixels", "--frames", 6000, "--out", output_path]
    metrics = json.loads(run_cli("explore", *arguments, "--json"))
    assert metrics.keys() == {
        "score",
        "frames",
        "seconds",
        "cells",
        "rooms",
        "levels",
        "scores",
        "archive",
    }
    replay_metrics = json.loads(run_cli("replay", output_path, "--video", video_path, "--json"))
    assert replay_metrics["score"] == metrics["score"] > 0
    assert probe_video(video_path).duration == pytest.approx(
        (replay_metrics["frames"] + FINAL_SCORE_FRAMES) / 60, abs=0.1
    )
    assert probe_video(video_path).has_audio


def test_cycle_of_pixels_needs_no_workspace(run_cli, capture_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    metrics = json.loads(
        run_cli("cycle", capture_path, capture_path, "--embedder", "pixels", "--json")
    )
    assert metrics["p"] > 90
    assert metrics["p3"] is None


def test_dvc_analytics_are_disabled_in_repository_and_workspace(empty_workspace):
    for directory in (REPOSITORY_ROOT, empty_workspace):
        assert re.search(r"analytics = false", (directory / ".dvc/config").read_text())
    assert run_command(empty_workspace, "dvc", "config", "core.analytics").stdout.strip() == "false"
