"""Pools of worker processes on this machine. The emulator does not scale with threads."""

import math
import multiprocessing
import operator
import os
import signal
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import batched, chain
from multiprocessing.connection import Connection
from typing import Any

from longplay.common.process import exit_with_parent_process, start_fork_server

MAX_RETRIES = 2  # For a task whose worker died. A task that kills every worker then fails.
TaskResult = tuple[Any, Exception | None]
"""The return value of a task, and the exception that it raised instead, if any."""


def get_core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


class WorkerPool(Executor):
    """An executor with `num_workers` workers. Leaving its context cancels unfinished tasks."""

    num_workers = 1

    def map(
        self, fn: Callable, *iterables: Iterable, chunksize: int = 1, **options: Any
    ) -> Iterator:
        chunks = list(batched(zip(*iterables, strict=True), chunksize))
        return chain.from_iterable(super().map(partial(_run_chunk, fn), chunks, **options))

    def map_chunked(self, function: Callable, items: list) -> Iterator:
        """Apply `function` to each of `items`, with one message per worker."""
        return self.map(function, items, chunksize=max(math.ceil(len(items) / self.num_workers), 1))


def _run_chunk(function: Callable, chunk: Iterable[tuple]) -> list:
    return [function(*arguments) for arguments in chunk]


def run_task(task: Callable[[], Any]) -> TaskResult:
    """Run `task` in a worker. An exception is returned, with its traceback as a note."""
    try:
        return task(), None
    except Exception as error:
        error.add_note(f"In a worker:\n{traceback.format_exc()}")
        return None, error


def unwrap_result(result: TaskResult) -> Any:
    value, error = result
    if error:
        raise error
    return value


class InProcessPool(WorkerPool):
    """Runs each task when it is submitted, for work that gains nothing from another process."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        future: Future = Future()
        future.set_result(function(*args, **kwargs))
        return future


class LocalPool(WorkerPool):
    """A process pool in which each worker has its own pipe, and a thread that waits on it.

    ProcessPoolExecutor shares one pipe, and hangs if a worker dies while it sends a result.
    With `needs_torch`, workers start from the fork server.
    """

    def __init__(self, num_workers: int | None = None, needs_torch: bool = False) -> None:
        self.num_workers = num_workers or get_core_count()
        self._needs_torch = needs_torch
        self._threads = ThreadPoolExecutor(self.num_workers)
        self._workers_by_thread: dict[int, WorkerProcess] = {}
        self._lock = threading.Lock()
        self._is_closed = False

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        return self._threads.submit(self._run_with_retries, partial(function, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        with self._lock:
            self._is_closed = True
            for worker in self._workers_by_thread.values():
                worker.process.kill()
        self._threads.shutdown(cancel_futures=True)
        while self._workers_by_thread:
            self._workers_by_thread.popitem()[1].close()

    def _run_with_retries(self, task: Callable[[], Any]) -> Any:
        for _ in range(MAX_RETRIES + 1):
            pipe = self._get_or_start_worker().pipe
            try:
                pipe.send(task)
                result = pipe.recv()
            except (EOFError, OSError):
                with self._lock:
                    self._workers_by_thread.pop(threading.get_ident()).close()
                continue
            return unwrap_result(result)
        raise BrokenExecutor

    def _get_or_start_worker(self) -> "WorkerProcess":
        with self._lock:
            if self._is_closed:
                raise BrokenExecutor
            if (thread_id := threading.get_ident()) not in self._workers_by_thread:
                self._workers_by_thread[thread_id] = WorkerProcess(needs_torch=self._needs_torch)
            return self._workers_by_thread[thread_id]


class WorkerProcess:
    """A process that answers each message on `pipe` with the TaskResult of `handle_message`."""

    def __init__(
        self, handle_message: Callable[[Any], Any] = operator.call, needs_torch: bool = False
    ) -> None:
        # Never a direct fork, which can hang once this process has used OpenMP or CUDA.
        context: Any = multiprocessing.get_context(
            "forkserver" if needs_torch and start_fork_server() else "spawn"
        )
        self.pipe, child_pipe = context.Pipe()
        self.process = context.Process(
            target=_serve_messages, args=(child_pipe, dict(os.environ), handle_message)
        )
        self.process.start()
        child_pipe.close()

    def close(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


def _serve_messages(
    pipe: Connection, environment: dict[str, str], handle_message: Callable[[Any], Any]
) -> None:
    # The parent process reports Ctrl-C.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # A fork server has the environment of the time when it started.
    os.environ.clear()
    os.environ.update(environment)
    exit_with_parent_process()
    with suppress(BrokenPipeError):
        while pipe.poll(None):
            # Unpickling a message imports modules, which may fail too.
            pipe.send(run_task(lambda: handle_message(pipe.recv())))
