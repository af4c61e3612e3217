"""The errors that are reported to users as one line, without a traceback."""

import errno
from concurrent.futures import BrokenExecutor
from pathlib import Path


class LongplayError(Exception):
    """Invalid input or a missing tool. The message names the cause and the fix."""


class CorruptFileError(LongplayError):
    def __init__(self, path: Path, kind: str, hint: str = "restore it") -> None:
        # Exceptions from workers are unpickled by calling the class with these arguments.
        super().__init__(path, kind, hint)

    def __str__(self) -> str:
        path, kind, hint = self.args
        return f"{path} is corrupt or is not a valid {kind}; {hint}"


class WorkerLostError(LongplayError, BrokenExecutor):
    """A task failed on every retry, for the cause in the message."""


USER_ERRORS = (LongplayError, OSError, BrokenExecutor)
"""The errors that do not indicate a bug in Longplay."""


def is_full_disk(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def format_error(error: BaseException) -> str:
    """Return the one-line message for one of USER_ERRORS."""
    if isinstance(error, BrokenExecutor) and not isinstance(error, WorkerLostError):
        return "a worker process died, perhaps for lack of memory; run the command again"
    if is_full_disk(error):
        return "the disk is full; free some space and run the command again"
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
