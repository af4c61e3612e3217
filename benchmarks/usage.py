"""The time and memory that a command uses, including its child processes."""

import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

FFMPEG_COMMAND = ["ffmpeg", "-v", "error", "-y"]
LONGPLAY_COMMAND = [sys.executable, "-m", "longplay"]


class ResourceUsage(NamedTuple):
    seconds: float
    cpu_seconds: float
    peak_mb: float
    """Resident memory. A library that several processes share counts in each."""
    output: str


def measure_command(directory: Path, *command: object) -> ResourceUsage:
    arguments = list(map(str, command))
    with (
        tempfile.TemporaryFile("w+") as stdout,
        tempfile.TemporaryFile("w+") as stderr,
        ThreadPoolExecutor(1) as executor,
    ):
        peak_bytes = 0
        start_cpu_seconds = _get_busy_seconds()
        start_time = time.perf_counter()
        process = subprocess.Popen(
            arguments, cwd=directory, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr
        )
        exit_future = executor.submit(process.wait)
        # The polling interval grows, so as neither to miss a short command nor to slow a long one.
        while not wait(
            [exit_future], min(0.01 + (time.perf_counter() - start_time) / 20, 0.1)
        ).done:
            peak_bytes = max(peak_bytes, _get_resident_bytes(process.pid))
        seconds = time.perf_counter() - start_time
        status = exit_future.result()
        stdout.seek(0)
        stderr.seek(0)
        if status:
            raise SystemExit(f"failed: {' '.join(arguments)}\n{stderr.read()[-2000:]}")
        cpu_seconds = _get_busy_seconds() - start_cpu_seconds
        return ResourceUsage(seconds, cpu_seconds, peak_mb=peak_bytes / 1e6, output=stdout.read())


def _get_busy_seconds() -> float:
    """Return the whole machine's CPU time. A command's rusage omits its fork server's workers."""
    times = psutil.cpu_times()
    return times.user + times.system


def _get_resident_bytes(pid: int) -> int:
    total_bytes = 0
    with suppress(psutil.NoSuchProcess):
        root_process = psutil.Process(pid)
        for process in (root_process, *root_process.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total_bytes += process.memory_info().rss
    return total_bytes
