"""Running ffmpeg. ffmpeg-python only builds the arguments, because its runner can deadlock."""

import errno
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from longplay.common.errors import LongplayError

# Plain containers only: a playlist disguised as a video would open other files and URLs.
ALLOWED_CONTAINERS = "mov,matroska,avi,gif,apng,mpegts,mpeg,flv,ogg,asf,nut"


class StopDecoding(Exception):
    """Raised inside `open_ffmpeg` to kill ffmpeg before the end of its output."""


def find_executable(name: str) -> str:
    path = shutil.which(name)
    if path is None:
        raise LongplayError(f"{name} is not installed; install your system's ffmpeg package")
    return path


def to_file_url(path: Path) -> str:
    """Return an argument that ffmpeg cannot parse as another protocol or as an option."""
    return f"file:{path.resolve()}"


@contextmanager
def open_ffmpeg(job: Any, error_prefix: str) -> Iterator[subprocess.Popen[bytes]]:
    """Run an ffmpeg-python job. The block must read all of stdout or raise StopDecoding."""
    command = job.compile([find_executable("ffmpeg"), "-nostdin", "-y", "-loglevel", "error"])
    pipe = subprocess.PIPE
    with tempfile.TemporaryFile() as log, suppress(StopDecoding):
        # If ffmpeg stops reading, its log has the cause.
        with (
            suppress(BrokenPipeError),
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=log) as process,
        ):
            try:
                yield process
            except BaseException:
                process.kill()
                raise
        if process.wait():
            log.seek(0)
            reason = log.read().decode(errors="replace").strip().splitlines()[-1:]
            raise LongplayError(f"{error_prefix}: {''.join(reason)}")


def write_with_ffmpeg(job: Any, error_prefix: str, input_chunks: Iterable[bytes] = ()) -> None:
    """Run an ffmpeg-python job that writes a file, with `input_chunks` as its standard input.

    ffmpeg can exit with 0 after it failed to flush its output, so any logged error is a failure.
    A full disk raises OSError, and any other error a LongplayError that starts with `error_prefix`.
    """
    # The log goes to a pipe, because a log file would be empty on a full disk. With -xerror,
    # ffmpeg exits at its first error, before the pipe fills.
    arguments = ["-nostdin", "-y", "-xerror", "-loglevel", "error"]
    command = job.compile([find_executable("ffmpeg"), *arguments])
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stderr=pipe) as process:
        assert process.stdin
        try:
            with suppress(BrokenPipeError):
                process.stdin.writelines(input_chunks)
        except BaseException:
            process.kill()
            raise
        finally:
            log = process.communicate()[1].decode(errors="replace").strip()
    for code in (errno.ENOSPC, errno.EDQUOT):
        if os.strerror(code) in log:
            raise OSError(code, os.strerror(code))
    if process.returncode or log:
        reason = log.splitlines()[-1] if log else f"ffmpeg exited with {process.returncode}"
        raise LongplayError(f"{error_prefix}: {reason}")
