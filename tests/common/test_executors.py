"""The behavior of pools and stages when a worker or a parent process dies."""

import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import BrokenExecutor

import psutil
import pytest

from longplay.common.executors import LocalPool
from tests.support.kills import wait_for_processes

PARENT_SOURCE = """
import time
from longplay.common.executors import LocalPool
with LocalPool(2) as pool:
    list(pool.map(time.sleep, [0.1, 0.1]))
    pool.map(time.sleep, [600, 600])
    print(flush=True)
    time.sleep(600)
"""
STAGE_SOURCE = """
import time
from longplay.common.process import exit_with_launcher
exit_with_launcher()
print()
time.sleep(600)
"""


def die_while_sending_result(marker_path):
    """Return a large result. On the first call, the process dies after sending a part of it."""
    if not marker_path.exists():
        marker_path.touch()

        def write_and_die(pipe, data):
            os.write(pipe, data[:1000])
            if len(data) > 1000:
                os.kill(os.getpid(), signal.SIGKILL)
            return len(data)

        sys.modules["multiprocessing.connection"].Connection._send.__defaults__ = (write_and_die,)
    return bytes(10**6)


def test_local_pool_replaces_dead_worker_and_reports_task_that_always_kills_it(tmp_path):
    with LocalPool(1) as pool:
        assert pool.submit(die_while_sending_result, tmp_path / "died").result(60) == bytes(10**6)
        with pytest.raises(BrokenExecutor):
            pool.submit(os._exit, 1).result(60)
        with pytest.raises(ZeroDivisionError):
            pool.submit(divmod, 1, 0).result(60)
        assert list(pool.map(divmod, range(5), [2] * 5, chunksize=2))[3] == (1, 1)


def test_local_pool_exit_kills_busy_worker():
    with LocalPool(1) as pool:
        worker_pid = pool.submit(os.getpid).result()
        pool.map(time.sleep, [600, 600])
    assert not psutil.pid_exists(worker_pid)


def test_workers_exit_when_parent_is_killed():
    with subprocess.Popen([sys.executable, "-c", PARENT_SOURCE], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        children = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(children) >= 2
    assert wait_for_processes(children) == []


def test_stage_exits_when_launcher_behind_shell_is_killed():
    shell_command = f"{shlex.join([sys.executable, '-u', '-c', STAGE_SOURCE])}; true"
    launcher = [sys.executable, "-c", f"import os; os.system({shell_command!r})"]
    with subprocess.Popen(launcher, stdout=subprocess.PIPE) as dvc:
        assert dvc.stdout.readline() == b"\n"
        children = psutil.Process(dvc.pid).children(recursive=True)
        dvc.kill()
    assert len(children) == 2
    assert wait_for_processes(children) == []
