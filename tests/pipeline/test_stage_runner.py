"""Locks and training checkpoints of stages, and of commands with an output directory."""

import subprocess
import sys
import threading
from itertools import islice
from pathlib import Path

import pytest

from longplay.common.checkpointing import SaveIntervalTimer
from longplay.common.errors import LongplayError
from longplay.pipeline.runtime.stage_runner import (
    lock_for_prepare,
    lock_stage,
    open_stage_checkpoints,
)
from longplay.pipeline.workspace.paths import PARAMS_FILE, RESUME_DIR
from tests.support.commands import get_cli_error
from tests.support.data import replace_in_file

HOLD_LOCK_SCRIPT = """
import sys
from longplay.pipeline.runtime.stage_runner import lock_stage
from longplay.pipeline.workspace.paths import RESUME_DIR

with lock_stage(RESUME_DIR / "imitate"):
    print("locked", flush=True)
    sys.stdin.read()
"""


def run_one_step():
    """Complete one step of a loop in the stage `imitate`, and return its index."""
    with open_stage_checkpoints("imitate", None) as checkpoint_manager:
        first_index, _ = islice(checkpoint_manager.get_child("loop").iterate_steps(100), 2)
    return first_index


@pytest.mark.usefixtures("empty_workspace")
def test_stage_resumes_only_with_same_params_and_inputs(monkeypatch):
    monkeypatch.setattr(SaveIntervalTimer, "is_due", lambda _: True)
    assert [run_one_step(), run_one_step()] == [0, 1]
    replace_in_file(PARAMS_FILE, "stall_frames: 200", "stall_frames: 300")
    assert run_one_step() == 2
    replace_in_file(PARAMS_FILE, "steps: 512", "steps: 1024")
    assert [run_one_step(), run_one_step()] == [0, 1]
    Path("models/embedder").mkdir(parents=True)
    Path("models/embedder/embedder.json").write_text("{}")
    assert run_one_step() == 0
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert run_one_step() == 0
    assert len(list(RESUME_DIR.glob("imitate-*/*"))) == 1
    # Once another stage runs, DVC has recorded this one.
    with open_stage_checkpoints("cycle", None):
        assert list(RESUME_DIR.glob("imitate-*/*")) == []


@pytest.mark.usefixtures("empty_workspace")
def test_stage_fails_if_param_changes_while_it_runs():
    with (
        pytest.raises(LongplayError, match="changed while imitate ran"),
        open_stage_checkpoints("imitate", None),
    ):
        replace_in_file(PARAMS_FILE, "seed: 0", "seed: 1")


@pytest.mark.usefixtures("empty_workspace")
def test_shard_readers_reject_prepare_and_block_align(run_cli, capture_path):
    def rewrite_shards():
        with lock_stage(RESUME_DIR / "align", rewrites_shards=True):
            events.append("write")

    run_cli("add", capture_path)
    events = []
    writer_thread = threading.Thread(target=rewrite_shards)
    with lock_stage(RESUME_DIR / "imitate"), lock_stage(RESUME_DIR / "cycle"):
        assert "a stage is running" in get_cli_error(run_cli, "prepare")
        writer_thread.start()
        writer_thread.join(0.2)
        events.append("read")
    writer_thread.join()
    assert events == ["read", "write"]


@pytest.mark.usefixtures("empty_workspace")
def test_stage_lock_is_released_when_its_process_is_killed():
    command = [sys.executable, "-c", HOLD_LOCK_SCRIPT]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"locked\n"
        with pytest.raises(LongplayError, match="a stage is running"), lock_for_prepare():
            pass
        process.kill()
    with lock_for_prepare():
        pass
