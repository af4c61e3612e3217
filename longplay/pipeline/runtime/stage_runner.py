"""Runs a stage so that it can be killed at any time, and locks it against other commands."""

import fcntl
import logging
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from glob import glob
from importlib import import_module
from pathlib import Path

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.errors import LongplayError
from longplay.common.files import remove_orphaned_temporary_files
from longplay.common.process import exit_with_launcher, start_fork_server
from longplay.pipeline.operations import STAGES
from longplay.pipeline.runtime import resume
from longplay.pipeline.workspace import dvc_pipeline, paths
from longplay.pipeline.workspace.yaml_io import read_yaml

RL_STAGES = ("imitate", "robustify", "curious", "curious-video", "score", "score-robust")
FINISHED_MARKER = "finished"
ITEM_PATTERN = re.compile(r"\$\{(key|item)\}")
# DVC deletes only the named outputs in these, so a killed stage's temporary files would stay.
SHARED_OUTPUT_DIRS = (
    paths.METRICS_DIR,
    paths.PLOTS_DIR,
    paths.RESULTS_DIR,
    paths.REPORT_FILE.parent,
    paths.VIDEO_CHECKPOINTS_FILE.parent,
)
# DVC does not know which stages read shards, since they depend only on the manifests.
SHARDS_LOCK_FILE = paths.RESUME_DIR / "shards.lock"

logger = logging.getLogger(__name__)


def execute_stage(name: str, item: str | None = None) -> None:
    """Run the stage `name` of dvc.yaml. `item` selects one instance of a `foreach` stage."""
    if name not in STAGES:
        raise LongplayError(f"there is no stage {name!r}; choose from {', '.join(STAGES)}")
    if "DVC_STAGE" in os.environ:
        exit_with_launcher()
    if name == "check":
        dvc_pipeline.enable_check_on_every_run()
    if name in RL_STAGES:
        start_fork_server()
    # `check` takes a second, and under torchrun rank 0 locks and saves for all ranks.
    if name == "check" or ("TORCHELASTIC_RUN_ID" in os.environ and os.environ["RANK"] != "0"):
        _load_stage_function(name, item)(NO_CHECKPOINTS)
        return
    # First, so that no lock file is left in a directory that is not a workspace.
    read_yaml(paths.PARAMS_FILE)
    with lock_stage(_get_checkpoint_root(name, item), rewrites_shards=name in ("fetch", "align")):
        for directory in SHARED_OUTPUT_DIRS:
            remove_orphaned_temporary_files(directory)
        call_stage(name, item)


def call_stage(name: str, item: str | None) -> None:
    """Run a stage from its last training checkpoint. The caller holds the locks."""
    # Imported first, so that the stage reads its params right after they are recorded.
    run_stage = _load_stage_function(name, item)
    with open_stage_checkpoints(name, item) as checkpoint_manager:
        run_stage(checkpoint_manager)


@contextmanager
def open_stage_checkpoints(name: str, item: str | None) -> Iterator[CheckpointManager]:
    """Yield the stage's checkpoint manager, and fail if its inputs change during the block."""
    checkpoint_root = _get_checkpoint_root(name, item)
    # A finished stage's checkpoints stay until another runs, since DVC has yet to record it.
    for marker in map(Path, glob(f"{paths.RESUME_DIR}/*/*/{FINISHED_MARKER}")):  # noqa: PTH207
        if marker.is_relative_to(checkpoint_root):
            marker.unlink(missing_ok=True)
        else:
            shutil.rmtree(marker.parent, ignore_errors=True)
    remove_orphaned_temporary_files(checkpoint_root)
    inputs = _read_inputs(name, item)
    checkpoint_manager = resume.select_job_checkpoints(checkpoint_root, STAGES[name].module, inputs)
    yield checkpoint_manager
    if _read_inputs(name, item) != inputs:
        # DVC would record the result under the new inputs.
        raise LongplayError(f"params or inputs changed while {name} ran; rerun dvc repro")
    if checkpoint_manager.path and checkpoint_manager.path.exists():
        (checkpoint_manager.path / FINISHED_MARKER).touch()


@contextmanager
def lock_stage(checkpoint_root: Path, rewrites_shards: bool = False) -> Iterator[None]:
    """Wait for the same stage in another process, then take a read or write lock on the shards."""
    with (
        _lock_file(checkpoint_root.with_suffix(".lock"), fcntl.LOCK_EX),
        _lock_file(SHARDS_LOCK_FILE, fcntl.LOCK_EX if rewrites_shards else fcntl.LOCK_SH),
    ):
        yield


@contextmanager
def lock_for_prepare() -> Iterator[None]:
    """Fail if a stage is running: after waiting, `prepare` would run between two of its stages."""
    busy_message = "a stage is running in this workspace; let it finish, then run prepare again"
    with (
        _lock_file(paths.RESUME_DIR / "prepare.lock", fcntl.LOCK_EX),
        _lock_file(SHARDS_LOCK_FILE, fcntl.LOCK_EX, busy_message),
    ):
        yield


@contextmanager
def _lock_file(path: Path, mode: int, busy_message: str | None = None) -> Iterator[None]:
    """Lock `path`. If it is already locked, raise `busy_message` or, without one, wait.

    The lock is released when its process dies.
    """
    if not (ignore_file := paths.RESUME_DIR / ".gitignore").exists():
        paths.RESUME_DIR.mkdir(parents=True, exist_ok=True)
        ignore_file.write_text("*\n")
    with path.open("a+") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            if busy_message:
                raise LongplayError(busy_message) from None
            logger.warning("Waiting for another command in this workspace.")
            fcntl.flock(file, mode)
        yield


def _load_stage_function(name: str, item: str | None) -> Callable[[CheckpointManager], None]:
    """Import the stage's function, and bind `item` to it."""
    function = getattr(import_module(STAGES[name].module), STAGES[name].function)
    arguments = [item] if item else []
    return lambda checkpoint_manager: function(checkpoint_manager, *arguments)


def _get_checkpoint_root(name: str, item: str | None) -> Path:
    return paths.RESUME_DIR / f"{name}-{resume.compute_digest(item)}"


def _read_inputs(name: str, item: str | None) -> list[object]:
    """Return the param values and the file digests that the stage depends on."""
    stage = dvc_pipeline.read_stage_definitions()[name]
    params = read_yaml(paths.PARAMS_FILE)
    values = [dvc_pipeline.get_param(params, key) for key in stage.get("params", ())]
    dependencies = [Path(ITEM_PATTERN.sub(lambda _: item or "", path)) for path in stage["deps"]]
    return [*values, *resume.compute_file_digests(*dependencies)]
