"""Training checkpoints: long loops save their state, and resume with identical results."""

import logging
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from longplay.common import state
from longplay.common.arrays import load_arrays, save_arrays
from longplay.common.errors import LongplayError

MIN_SAVE_INTERVAL_S = 5.0
MAX_SAVE_INTERVAL_S = 40.0
SAVE_TIME_FRACTION = 0.02
CHECKPOINT_FILE = "training-checkpoint.safetensors"

logger = logging.getLogger(__name__)


class SaveIntervalTimer:
    """Schedules saves to take SAVE_TIME_FRACTION of the run time, within the interval limits."""

    def __init__(self) -> None:
        self._due_time = time.monotonic() + MIN_SAVE_INTERVAL_S

    def is_due(self) -> bool:
        return time.monotonic() >= self._due_time

    @contextmanager
    def time_save(self) -> Iterator[None]:
        start_time = time.monotonic()
        yield
        end_time = time.monotonic()
        interval_s = (end_time - start_time) / SAVE_TIME_FRACTION
        self._due_time = end_time + min(max(interval_s, MIN_SAVE_INTERVAL_S), MAX_SAVE_INTERVAL_S)


@dataclass(frozen=True)
class CheckpointManager:
    """Stores one loop's training checkpoint in the directory `path`, or nothing if that is None.

    Only a job with the same code and inputs may reuse the directory. In each method, `objects` is
    all that the loop changes: `Stateful` objects, NumPy generators, and dicts of plain data. They
    are loaded in place, so a number, an array or a list of plain data must be inside one of those.
    """

    path: Path | None = None

    def get_child(self, name: str) -> "CheckpointManager":
        """Return the manager of the nested loop `name`, a file name unique among its siblings."""
        return CheckpointManager(self.path and self.path / name)

    def has_checkpoints(self) -> bool:
        """Return whether this loop or a nested one has saved."""
        return self.path is not None and any(self.path.rglob(CHECKPOINT_FILE))

    def open_append_file(self, fallback_directory: Path | None) -> IO[bytes]:
        """Open a file for data that the loop only appends to. Without `path`, it is temporary."""
        if not self.path:
            return tempfile.TemporaryFile(dir=fallback_directory)
        self.path.mkdir(parents=True, exist_ok=True)
        return (self.path / "appended").open("a+b")

    def load_latest(self, **objects: object) -> bool:
        """Load the checkpoint into `objects` in place, and return whether there was one."""
        if not self.path or not (file := self.path / CHECKPOINT_FILE).exists():
            return False
        try:
            _, arrays = load_arrays(file, "training checkpoint", "starting from the beginning")
        except LongplayError as error:
            logger.warning("%s.", error)
            return False
        try:
            state.load_state(objects, state.decode_state(arrays))
        except state.UnsupportedStateError as error:
            file.unlink()
            raise LongplayError(
                f"{error} cannot be resumed; run the command again to start from the beginning"
            ) from None
        return True

    @contextmanager
    def save_periodically(self, **objects: object) -> Iterator[Callable[..., None]]:
        """Yield `save_if_due(force=False)`, to be called wherever the loop could resume."""
        directory = self.path
        timer = SaveIntervalTimer()
        needs_final_save = False

        def save_if_due(force: bool = False) -> None:
            nonlocal directory, needs_final_save
            if not directory or not (force or timer.is_due()):
                return
            try:
                with timer.time_save():
                    arrays = state.encode_state(state.get_state(objects))
                    save_arrays(directory / CHECKPOINT_FILE, arrays)
                needs_final_save = not force
            except state.UnsupportedStateError as error:
                logger.warning("This run will not be resumable: %s cannot be saved.", error)
                directory = None

        yield save_if_due
        # The work after a long loop may be interrupted too.
        if needs_final_save:
            save_if_due(force=True)

    def iterate_steps(self, step_count: int, **objects: object) -> Iterator[int]:
        """Yield `range(step_count)`, without the steps that the checkpoint has completed."""
        counter = {"completed_steps": 0}
        self.load_latest(counter=counter, objects=objects)
        with self.save_periodically(counter=counter, objects=objects) as save_if_due:
            while counter["completed_steps"] < step_count:
                yield counter["completed_steps"]
                counter["completed_steps"] += 1
                save_if_due()

    def load_or_compute[T](self, compute: Callable[[], T]) -> T:
        """Return the plain data that `compute` returns, or its checkpointed result."""
        stored: dict[str, T] = {}
        if not self.load_latest(stored=stored):
            with self.save_periodically(stored=stored) as save_if_due:
                stored["result"] = compute()
                save_if_due(force=True)
        return stored["result"]

    def map_resumable[T](
        self, compute_results: Callable[[Sequence], Iterator[T]], jobs: Sequence
    ) -> Iterator[T]:
        """Yield the plain result of each job. `compute_results` gets only the unfinished jobs."""
        stored: dict[str, list[T]] = {"results": []}
        self.load_latest(stored=stored)
        pending_results = compute_results(jobs[len(stored["results"]) :])
        yield from stored["results"]
        with self.save_periodically(stored=stored) as save_if_due:
            for result in pending_results:
                if self.path:
                    stored["results"].append(result)
                save_if_due()
                yield result


NO_CHECKPOINTS = CheckpointManager()
