"""Resuming a search from its archive file, and rejecting a file that does not match it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from functools import partial

import pytest

from longplay.common.errors import LongplayError
from longplay.envs.trajectory import load_trajectory, verify_trajectory
from longplay.exploration.go_explore import search as search_module
from longplay.exploration.go_explore.atari import (
    BudgetExceededError,
    create_game_search,
    explore_game,
)
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.serialization import load_archive, restore_search, save_search
from tests.support.commands import get_cli_error
from tests.support.data import GAME, REPOSITORY_ROOT

CONFIG = SearchConfig(cells="ram", frames=5000, batch=4)


@pytest.fixture(scope="module")
def shared_archive_path(pool, tmp_path_factory):
    path = tmp_path_factory.mktemp("search") / "archive"
    explore_game(GAME, CONFIG, 0, pool, path)
    return path


@pytest.fixture
def archive_path(shared_archive_path, tmp_path):
    """A copy of the archive of a search with CONFIG."""
    return shutil.copy(shared_archive_path, tmp_path / "archive")


def summarize_search(search):
    entries = [
        (entry.cell, entry.node.get_actions(), search.get_cell_restore_data(entry))
        for entry in search.archive.entries
    ]
    return entries, search.archive.visit_counts, search.frame_count, search.context.cells


def rewrite_archive(path, modify_archive=None, **metadata_changes):
    metadata, arrays = load_archive(path)
    search = restore_search(create_game_search(GAME, CONFIG, 0), arrays)
    if modify_archive:
        modify_archive(search.archive)
    save_search(search, metadata.model_copy(update=metadata_changes), path)


def replace_budget(config, frame_budget):
    return config.model_copy(update={"frames": frame_budget})


def read_saved_frame_count(path):
    _, arrays = load_archive(path)
    return arrays["progress"][0]


@pytest.mark.parametrize(
    "options",
    [{}, {"cells": "dynamic"}, {"cells": "domain", "selection": "paper"}, {"return_by": "replay"}],
)
def test_resuming_with_larger_budget_equals_one_search(pool, tmp_path, options, monkeypatch):
    monkeypatch.setattr(search_module, "FIRST_REFIT_FRAMES", 5000)
    config = SearchConfig(frames=9000, batch=4, **options)
    path = tmp_path / "archive"
    explore_game(GAME, replace_budget(config, 4500), 0, pool, path)
    assert read_saved_frame_count(path) > 1000
    actual = summarize_search(explore_game(GAME, config, 0, pool, path))
    assert actual == summarize_search(explore_game(GAME, config, 0, pool))


def test_resuming_with_smaller_budget_is_rejected_or_equals_new_search(pool, tmp_path):
    path = tmp_path / "archive"
    explore_game(GAME, replace_budget(CONFIG, 3000), 0, pool, path)
    saved_bytes = path.read_bytes()
    frame_budgets = range(1800, 3001, 200)
    accepted_count = 0
    for frame_budget in frame_budgets:
        path.write_bytes(saved_bytes)
        config = replace_budget(CONFIG, frame_budget)
        with suppress(BudgetExceededError):
            actual = summarize_search(explore_game(GAME, config, 0, pool, path))
            assert actual == summarize_search(explore_game(GAME, config, 0, pool))
            accepted_count += 1
    assert 0 < accepted_count < len(frame_budgets)


@pytest.mark.slow
def test_sigkill_and_sigint_do_not_change_result(tmp_path):
    def start_search(filename):
        options = ["--frames", "1000000", "--cells", "domain", "--until-score", "400"]
        return subprocess.Popen(
            [sys.executable, "-m", "longplay", "explore", *options, "--json", "--out", filename],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def get_saved_frame_count():
        return max(map(read_saved_frame_count, tmp_path.glob("resumed.*.archive")), default=0)

    for stop_signal in (signal.SIGKILL, signal.SIGINT):
        previous_frame_count = get_saved_frame_count()
        process = start_search("resumed.json")
        while get_saved_frame_count() == previous_frame_count and process.poll() is None:
            time.sleep(0.05)
        os.killpg(process.pid, stop_signal)
        assert "Traceback" not in process.communicate()[1]
        assert process.returncode
    actual_stdout, actual_stderr = start_search("resumed.json").communicate()
    expected_stdout, _ = start_search("expected.json").communicate()
    assert "Resuming from" in actual_stderr
    assert json.loads(actual_stdout)["frames"] == json.loads(expected_stdout)["frames"]
    assert (tmp_path / "resumed.json").read_bytes() == (tmp_path / "expected.json").read_bytes()


def test_archive_of_other_ale_version_is_rebuilt_from_actions(pool, archive_path):
    def corrupt_states(archive):
        archive.initial_state = b"another layout"
        archive.entries = [entry._replace(compressed_state=b"?") for entry in archive.entries]

    rewrite_archive(archive_path, corrupt_states, ale_version="0.8.1")
    config = replace_budget(CONFIG, 8000)
    actual = summarize_search(explore_game(GAME, config, 0, pool, archive_path))
    assert actual == summarize_search(explore_game(GAME, config, 0, pool))


def test_rebuild_drops_trajectories_with_wrong_scores_and_keeps_backup(pool, archive_path):
    def add_false_score(archive):
        archive.entries[3] = archive.entries[3]._replace(score=500)
        archive.nodes_by_score[500] = archive.entries[3].node

    rewrite_archive(archive_path, add_false_score, ale_version="0.8.1")
    original_bytes = archive_path.read_bytes()
    search = explore_game(GAME, replace_budget(CONFIG, 8000), 0, pool, archive_path)
    assert search.get_metrics().score == max(entry.score for entry in search.archive.entries) == 0
    assert archive_path.with_name("archive.old").read_bytes() == original_bytes


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[-100] ^= 1
    path.write_bytes(data)


def raise_format_version(path):
    path.write_bytes(path.read_bytes().replace(b'version\\": 1', b'version\\": 2'))


@pytest.mark.parametrize(
    ("modify_file", "config", "expected_message"),
    [
        (partial(rewrite_archive, rom_sha256="0"), CONFIG, "another ROM"),
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), CONFIG, "corrupt"),
        (lambda path: path.write_text("my notes"), CONFIG, "not a valid archive"),
        (flip_bit, CONFIG, "corrupt"),
        (raise_format_version, CONFIG, "upgrade Longplay"),
        (rewrite_archive, SearchConfig(cells="pixels", batch=4), "not pixels"),
        (rewrite_archive, replace_budget(CONFIG, 1000), "frames is 1000, but .* needs at least"),
    ],
)
def test_mismatched_archive_is_rejected_and_unchanged(
    pool, archive_path, modify_file, config, expected_message
):
    modify_file(archive_path)
    original_bytes = archive_path.read_bytes()
    with pytest.raises(LongplayError, match=expected_message):
        explore_game(GAME, config, 0, pool, archive_path)
    assert archive_path.read_bytes() == original_bytes


def test_version_1_archive_resumes(pool, tmp_path):
    path = shutil.copy(REPOSITORY_ROOT / "tests/stored/search-1.archive", tmp_path / "archive")
    config = SearchConfig(cells="domain", frames=4000, batch=4)
    stored = restore_search(create_game_search(GAME, config, 0), load_archive(path)[1]).archive
    resumed = explore_game(GAME, config, 0, pool, path).archive
    assert 1 < len(stored.entries) < len(resumed.entries)
    assert stored.index_by_cell.keys() <= resumed.index_by_cell.keys()


def test_other_seed_or_smaller_budget_gets_its_own_archive(run_cli, tmp_path):
    def run_explore(frame_budget, seed):
        options = ["--game", "breakout", "--frames", frame_budget, "--seed", seed, "--batch", 2]
        output = run_cli("explore", *options, "--force", "--out", tmp_path / "run.json", "--json")
        metrics = json.loads(output)
        return metrics["frames"], tmp_path / metrics["archive"]

    _, first_path = run_explore(4000, seed=0)
    original_bytes = first_path.read_bytes()
    assert run_explore(1000, seed=1)[1] != first_path
    frame_count, smaller_budget_path = run_explore(1000, seed=0)
    assert frame_count == 1000
    assert smaller_budget_path != first_path
    assert smaller_budget_path.exists()
    assert first_path.read_bytes() == original_bytes


def test_cell_function_search_writes_outputs_and_rejects_edited_function(run_cli, tmp_path):
    cells_path = tmp_path / "my cells.py"
    cells_path.write_text("def cell(ale):\n    return ale.getRAM()[[72, 77]]\n")
    options = ["--game", "breakout", "--cells", f"{cells_path}:cell", "--frames", 6000]
    options += ["--out", tmp_path / "run.json", "--archive", tmp_path / "archive"]
    output = run_cli("explore", *options, "--runs", 3, "--pictures", tmp_path, "--json")
    scores = json.loads(output)["scores"]
    trajectories = [load_trajectory(tmp_path / f"run{suffix}.json") for suffix in ("", "-2", "-3")]
    assert [trajectory.score for trajectory in trajectories] == scores
    assert scores == sorted(scores, reverse=True)
    assert len({str(trajectory.actions) for trajectory in trajectories}) == 3
    verify_trajectory(trajectories[2])
    assert all((tmp_path / name).stat().st_size for name in ("rooms.png", "score.png", "best.mp4"))

    cells_path.write_text("def cell(ale):\n    return 0\n")
    assert "is a search with cells cell of the file" in get_cli_error(run_cli, "explore", *options)
