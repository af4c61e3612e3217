"""Process-wide behavior: starting and ending workers, deferring SIGINT, and tuning malloc."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

PARENT_POLL_INTERVAL_S = 0.1
# From glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_MAX = -4


def start_fork_server() -> bool:
    """Start the process that imports PyTorch once for all RL workers, if forking it is safe.

    Called before this process imports PyTorch, the two imports run in parallel.
    """
    if sys.platform != "linux":
        return False
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["longplay.worker_preload"])
    forkserver.ensure_running()
    return True


def exit_with_parent_process() -> None:
    """In a multiprocessing child, exit once the process that requested it ends."""
    from multiprocessing import parent_process

    def wait_for_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=wait_for_parent, daemon=True).start()


def exit_with_parent(parent_pid: int, get_parent_pid: Callable[[], int] = os.getppid) -> None:
    """Exit once `parent_pid` ends, in any way. An ffmpeg child then exits, as its pipes close."""

    def poll_parent() -> None:
        with suppress(Exception):
            while get_parent_pid() == parent_pid:
                time.sleep(PARENT_POLL_INTERVAL_S)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()


def exit_with_launcher() -> None:
    """Exit once the program that ran this command ends, even if it ran it through a shell."""
    import psutil

    child = psutil.Process()
    with suppress(psutil.Error):
        parent = psutil.Process(child.ppid())
        if parent.name().endswith("sh") and "-c" in parent.cmdline():
            exit_with_parent(parent.pid)
            child = parent
    # The launcher may have died while Python was starting.
    if child.ppid() == 1 and os.getsid(1) != os.getsid(0):
        os._exit(1)
    exit_with_parent(child.ppid(), child.ppid)


@contextmanager
def defer_interrupt() -> Iterator[threading.Event]:
    """Yield an event that the first SIGINT sets, and raise KeyboardInterrupt after the block.

    A second SIGINT interrupts immediately.
    """
    interrupted = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield interrupted
        return

    def handle_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, previous_handler)

    previous_handler = signal.signal(signal.SIGINT, handle_interrupt)
    try:
        yield interrupted
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    if interrupted.is_set():
        raise KeyboardInterrupt


def reuse_freed_memory() -> None:
    """Stop glibc from releasing freed memory. Page faults cost a fifth of a training step."""
    import ctypes
    import platform

    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 2**30)
