"""Selects the directory of a job's training checkpoints, so that only an identical job resumes."""

import hashlib
import logging
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path

from longplay.common import files
from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from longplay.pipeline.runtime.output_guard import OutputGuard

STATEFUL_LIBRARIES = ("ale-py", "numpy", "torch")  # A training checkpoint contains their states.

logger = logging.getLogger(__name__)


def select_job_checkpoints(
    checkpoint_root: Path, module: str, *inputs: object
) -> CheckpointManager:
    """Return the manager of the job that runs `module` on `inputs`.

    The checkpoints of all other jobs in `checkpoint_root` are deleted.
    """
    job_directory = _get_job_directory(checkpoint_root, module, inputs)
    for stale_directory in set(checkpoint_root.glob("*")) - {job_directory}:
        shutil.rmtree(stale_directory, ignore_errors=True)
    checkpoint_manager = CheckpointManager(job_directory)
    if checkpoint_manager.has_checkpoints():
        logger.warning("Resuming from the last training checkpoint.")
    return checkpoint_manager


@contextmanager
def open_resumable_output(
    output_directory: Path, module: str, *inputs: object, force: bool = False
) -> Iterator[CheckpointManager]:
    """Protect `output_directory`, and keep checkpoints beside it until the block succeeds.

    Without `force`, it must be empty, or contain only what this job wrote before it was stopped.
    """
    resolved = output_directory.resolve()
    checkpoint_root = resolved.with_name(f".{resolved.name}.resume")
    # First, so that a rejected command deletes no checkpoint of another job.
    if not _get_job_directory(checkpoint_root, module, inputs).exists():
        files.check_directory_unused(output_directory, force)
    files.remove_orphaned_temporary_files(checkpoint_root)
    with OutputGuard([module, *inputs], force).protect_directory(output_directory):
        checkpoint_manager = select_job_checkpoints(checkpoint_root, module, *inputs)
        yield checkpoint_manager if os.access(resolved.parent, os.W_OK) else NO_CHECKPOINTS
    shutil.rmtree(checkpoint_root, ignore_errors=True)


def compute_file_digests(*paths: Path) -> list[tuple[str, str]]:
    """Return the path and the digest of each file that is in `paths`, or under one of them."""
    candidates = [file for path in paths for file in (path, *sorted(path.rglob("*")))]
    return [(str(file), files.compute_file_digest(file)) for file in candidates if file.is_file()]


def compute_digest(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]


def _get_job_directory(checkpoint_root: Path, module: str, inputs: tuple[object, ...]) -> Path:
    versions = [
        distribution.version
        for name in STATEFUL_LIBRARIES
        for distribution in distributions(name=name)
    ]
    # More processes sample a larger batch, and a GPU rounds differently.
    devices = os.environ.get("WORLD_SIZE", "1"), os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    code_fingerprint = compute_code_fingerprint(module)
    return checkpoint_root / compute_digest(inputs, code_fingerprint, versions, devices)
