"""No command replaces a file that it did not write, unless it gets --force."""

import json
import shutil
from pathlib import Path

import pytest

from longplay import api
from longplay.common.checkpointing import CHECKPOINT_FILE, SaveIntervalTimer
from longplay.common.executors import InProcessPool
from longplay.envs.trajectory import load_trajectory, make_trajectory, save_trajectory
from longplay.pipeline.operations import explore, replay
from tests.support.commands import get_cli_error
from tests.support.data import TRAJECTORY_DIRECTORY

USER_CONTENT = b"a file that the user made"
EXPLORE_COMMAND = ["explore", "--game", "breakout", "--out", "run.json", "--batch", 1]


@pytest.fixture(autouse=True)
def _isolate_outputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(explore, "open_pool", lambda kind: InProcessPool())
    save_trajectory(make_trajectory("breakout", [0, 3], 0, frames_per_action=4), Path("a.json"))
    save_trajectory(make_trajectory("breakout", [0, 4, 4], 0, frames_per_action=4), Path("b.json"))


def remove_output_records():
    """Simulate outputs of release 0.8.0, which wrote no records."""
    shutil.rmtree("cache/longplay/outputs")


def read_files():
    paths = [path for path in Path().rglob("*") if path.parts[0] != "cache"]
    return {path: path.read_bytes() for path in paths if path.is_file()}


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("run.json", EXPLORE_COMMAND),
        ("run-3.json", [*EXPLORE_COMMAND, "--runs", 3]),
        ("out/score.png", [*EXPLORE_COMMAND, "--pictures", "out"]),
        ("out/best.mp4", [*EXPLORE_COMMAND, "--pictures", "out"]),
        ("out/moments.csv", [*EXPLORE_COMMAND, "--guide", "v.mp4", "--pictures", "out"]),
        ("my.mkv", ["replay", "a.json", "--video", "my.mkv"]),
        ("my.mp4", ["play", "a.json", "--video", "my.mp4"]),
        ("out/game-000.json", ["play", "a.json", "--runs", "out"]),
        ("my.png", ["inspect", "v.mp4", "--out", "my.png"]),
        ("inspect-v.png", ["inspect", "v.mp4"]),
        ("my.npz", ["embed", "v.mp4", "--out", "my.npz"]),
        ("out/paths.png", ["cycle", "a.json", "b.json", "--embedder=pixels", "--pictures=out"]),
        ("out/curve.csv", ["robustify", "a.json", "--out", "out"]),
        ("out/curve.csv", ["curious", "--out", "out"]),
        ("out/figures.json", ["compare", "explorers", "--out", "out"]),
        ("out/notes.txt", ["compare", "embedders", "--out", "out"]),
    ],
)
def test_user_file_is_rejected_before_any_work(run_cli, name, command):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(USER_CONTENT)
    expected_files = read_files()
    assert "--force" in get_cli_error(run_cli, *command)
    assert read_files() == expected_files


def test_replay_replaces_only_its_own_unmodified_video(run_cli):
    command = ["replay", "a.json", "--video", "a.mp4"]
    run_cli(*command)
    first_video = Path("a.mp4").read_bytes()
    assert "--force" in get_cli_error(run_cli, "replay", "b.json", "--video", "a.mp4")
    shutil.copy("b.json", "a.json")
    run_cli(*command)
    second_video = Path("a.mp4").read_bytes()
    assert second_video != first_video
    Path("a.mp4").write_bytes(second_video + b"edited")
    assert "--force" in get_cli_error(run_cli, *command)
    run_cli(*command, "--force")
    assert Path("a.mp4").read_bytes() == second_video


def test_unrecorded_video_is_replaced_only_by_identical_bytes(run_cli):
    run_cli("replay", "a.json", "--video", "a.mp4")
    expected_video = Path("a.mp4").read_bytes()
    remove_output_records()
    assert "--force" in get_cli_error(run_cli, "replay", "b.json", "--video", "a.mp4")
    run_cli("replay", "a.json", "--video", "a.mp4")
    assert Path("a.mp4").read_bytes() == expected_video


def test_file_created_during_the_work_is_preserved(run_cli, monkeypatch):
    def create_file_and_write(path, trajectory):
        path.write_bytes(USER_CONTENT)
        write_replay(path, trajectory)

    write_replay = replay.write_replay
    monkeypatch.setattr(replay, "write_replay", create_file_and_write)
    assert "--force" in get_cli_error(run_cli, "replay", "a.json", "--video", "a.mp4")
    assert Path("a.mp4").read_bytes() == USER_CONTENT


@pytest.mark.parametrize(
    ("has_records", "options"), [(True, []), (False, []), (False, ["--archive", "search.archive"])]
)
def test_search_continues_with_larger_budget(run_cli, has_records, options):
    command = [*EXPLORE_COMMAND, "--runs", 2, *options, "--json"]
    run_cli(*command, "--frames", 3000)
    first_trajectory = load_trajectory(Path("run.json"))
    if not has_records:
        remove_output_records()
    metrics = json.loads(run_cli(*command, "--frames", 9000))
    assert load_trajectory(Path("run.json")).score == metrics["score"] > first_trajectory.score


def test_unrecorded_room_map_is_replaced_by_same_search(run_cli):
    command = [*EXPLORE_COMMAND, "--game", "montezuma_revenge", "--pictures", "out", "--frames"]
    run_cli(*command, 1000)
    first_map = Path("out/rooms.png").read_bytes()
    remove_output_records()
    run_cli(*command, 2000)
    assert Path("out/rooms.png").read_bytes() != first_map


def test_other_search_does_not_replace_trajectory(run_cli):
    run_cli(*EXPLORE_COMMAND, "--frames", 9000)
    expected_content = Path("run.json").read_bytes()
    assert "--force" in get_cli_error(run_cli, *EXPLORE_COMMAND, "--frames", 9000, "--seed", 1)
    assert "and this search only" in get_cli_error(run_cli, *EXPLORE_COMMAND, "--frames", 1000)
    remove_output_records()
    assert "--force" in get_cli_error(run_cli, *EXPLORE_COMMAND, "--frames", 9000, "--seed", 1)
    assert Path("run.json").read_bytes() == expected_content
    run_cli(*EXPLORE_COMMAND, "--frames", 1000, "--force")
    assert Path("run.json").read_bytes() != expected_content


def test_named_archive_does_not_claim_unrelated_trajectory(run_cli):
    command = [*EXPLORE_COMMAND, "--frames", 2000, "--archive", "search.archive"]
    run_cli(*command)
    save_trajectory(
        make_trajectory("breakout", [0, 3] * 50, 0, frames_per_action=4), Path("mine.json")
    )
    expected_content = Path("mine.json").read_bytes()
    assert "--force" in get_cli_error(run_cli, *command, "--out", "mine.json")
    assert Path("mine.json").read_bytes() == expected_content


def test_resumed_job_preserves_user_files_in_its_directory(run_cli, monkeypatch):
    def interrupt_after_save(_):
        if any(Path().glob(f".out.resume/**/{CHECKPOINT_FILE}")):
            raise KeyboardInterrupt
        return True

    command = ["curious", "--method", "none", "--steps", 2048, "--out", "out"]
    with monkeypatch.context() as patch:
        patch.setattr(SaveIntervalTimer, "is_due", interrupt_after_save)
        with pytest.raises(SystemExit):
            run_cli(*command)
    Path("out/notes.txt").write_bytes(USER_CONTENT)
    Path("out/curve.csv").write_bytes(USER_CONTENT)
    assert "curve.csv already exists" in get_cli_error(run_cli, *command)
    Path("out/curve.csv").unlink()
    run_cli(*command)
    assert Path("out/curve.csv").read_text().startswith("steps,")
    assert Path("out/notes.txt").read_bytes() == USER_CONTENT


def test_save_run_replaces_another_trajectory_only_with_force():
    trajectory = api.load_run("a.json")
    other_trajectory = api.load_run(TRAJECTORY_DIRECTORY / "sample-a.json")
    api.save_run(trajectory, "a.json")
    with pytest.raises(api.LongplayError, match="force=True"):
        api.save_run(other_trajectory, "a.json")
    assert api.load_run("a.json") == trajectory
    api.save_run(other_trajectory, "a.json", force=True)
    assert api.load_run("a.json") == other_trajectory
