"""Killing `dvc repro` at random times, and comparing the outputs of workspaces."""

import os
import re
import signal
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

OUTPUT_DIRECTORIES = ("work", "models", "metrics", "plots", "results", "report")
EXIT_TIMEOUT_S = 10
MAX_KILL_DELAY_S = 12


def read_workspace_files(directory):
    """Return the bytes of every output and source video, by relative path."""
    names = "data", *OUTPUT_DIRECTORIES
    paths = [path for name in names for path in (directory / name).rglob("*") if path.is_file()]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def wait_for_processes(processes):
    """Return the processes that still run after EXIT_TIMEOUT_S. A zombie has exited."""

    def is_running(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE
        return False

    deadline = time.monotonic() + EXIT_TIMEOUT_S
    while (processes := list(filter(is_running, processes))) and time.monotonic() < deadline:
        time.sleep(0.05)
    return processes


def kill_dvc_repro(directory, rng, environment):
    """Start `dvc repro`, and kill DVC, its stage or both. Return which, or None if it finished.

    The delay counts from the first stage that runs, so that repeated kills cover the pipeline.
    """
    with tempfile.NamedTemporaryFile("r") as log, Path(log.name).open("w") as output:
        options = {"stdout": output, "stderr": output, "start_new_session": True}
        dvc = psutil.Popen(["dvc", "repro"], cwd=directory, env=environment, **options)
        while dvc.poll() is None and "Running stage" not in Path(log.name).read_text():
            time.sleep(0.02)
        with suppress(psutil.TimeoutExpired):
            assert dvc.wait(rng.uniform(0, MAX_KILL_DELAY_S)) == 0, log.read()
            return None
        children = dvc.children(recursive=True)
        target = rng.choice(["all", "dvc", "stage"])
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if target == "all":
                os.killpg(dvc.pid, signal.SIGKILL)
            elif target == "stage" and children:
                children[0].kill()
            else:
                dvc.kill()
        dvc.wait()
        assert wait_for_processes(children) == []
        stages = re.findall(r"Running stage '(.+)'", log.read())
    return f"{target} in {stages[-1]}"
