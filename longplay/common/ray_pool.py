"""A worker pool on a Ray cluster."""

import hashlib
import logging
import os
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, redirect_stdout, suppress
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

import psutil
import ray
from ray import exceptions

from longplay.common.errors import LongplayError, WorkerLostError
from longplay.common.executors import MAX_RETRIES, TaskResult, WorkerPool, run_task, unwrap_result

NO_WORKER_TIMEOUT_S = 120
NO_CORES_MESSAGE = (
    "the Ray cluster has no free core; start a node that has some, and run this again"
)
RETRIED_ERRORS = (
    exceptions.RayActorError,
    exceptions.OutOfMemoryError,
    exceptions.ObjectLostError,
    exceptions.NodeDiedError,
    exceptions.LocalRayletDiedError,
    exceptions.WorkerCrashedError,
)


class RayPool(WorkerPool):
    """Joins the cluster that $RAY_ADDRESS names, or else the one started on this machine.

    Each core gets an actor, since Ray often queues plain tasks on one node while another idles.
    """

    def __init__(self) -> None:
        _connect_to_cluster()
        self.num_workers = int(ray.cluster_resources().get("CPU", 0))
        if not self.num_workers:
            ray.shutdown()
            raise LongplayError(NO_CORES_MESSAGE)
        self._exit_stack = ExitStack()
        # Ray prints its warnings to stdout, which is reserved for a command's JSON output.
        self._exit_stack.enter_context(redirect_stdout(sys.stderr))
        self._threads = ThreadPoolExecutor(self.num_workers)
        self._is_closed = False
        self._actor_class = ray.remote(num_cpus=1)(_RayWorker)
        self._live_workers: list[Any] = []
        self._idle_workers: SimpleQueue[Any] = SimpleQueue()
        for _ in range(self.num_workers):
            self._start_worker()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future:
        task = partial(function, *args, **kwargs)
        remote_task = partial(
            _run_in_driver_context, Path.cwd(), _compute_installation_digest(), task
        )
        return self._threads.submit(self._run_with_retries, remote_task)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._is_closed = True
        with self._exit_stack:
            for worker in list(self._live_workers):
                ray.kill(worker)
            self._threads.shutdown(cancel_futures=True)
            ray.shutdown()

    def _start_worker(self) -> None:
        """Request an actor. It joins the pool once a node has a free core, which may be never."""

        def register_worker(_: Future) -> None:
            self._live_workers.append(worker)
            self._idle_workers.put(worker)

        worker: Any = self._actor_class.remote()
        worker.run.remote(_compute_installation_digest).future().add_done_callback(register_worker)

    def _run_with_retries(self, task: Callable[[], Any]) -> Any:
        """Run `task`, and retry it if its worker or its result is lost."""
        # A lost node may leave any number of dead workers in the idle queue.
        for _ in range(MAX_RETRIES + self.num_workers):
            worker = self._wait_for_idle_worker()
            is_lost = False
            try:
                result = ray.get(worker.run.remote(task))
            except RETRIED_ERRORS as error:
                last_error = error
                is_lost = True
            except exceptions.RayError as error:
                raise LongplayError(_describe_failure(error)) from None
            else:
                return unwrap_result(result)
            finally:
                if is_lost:
                    self._replace_worker(worker)
                else:
                    self._idle_workers.put(worker)
        raise WorkerLostError(_describe_failure(last_error))

    def _replace_worker(self, worker: Any) -> None:
        self._live_workers.remove(worker)
        if not self._is_closed:
            ray.kill(worker)
            self._start_worker()

    def _wait_for_idle_worker(self) -> Any:
        last_live_time = time.monotonic()
        while not self._is_closed:
            with suppress(Empty):
                return self._idle_workers.get(timeout=0.2)
            if self._live_workers:
                last_live_time = time.monotonic()
            elif time.monotonic() - last_live_time > NO_WORKER_TIMEOUT_S:
                self._is_closed = True
        raise LongplayError(NO_CORES_MESSAGE)


def _connect_to_cluster() -> None:
    address = os.environ.get("RAY_ADDRESS", "")
    # A driver reaches the cluster through a node on its own machine. Without one, ray.init waits
    # until its timeout and reports only that it failed to connect.
    process_names = (process.info["name"] for process in psutil.process_iter(["name"]))
    if re.fullmatch(r"[^/]+:\d+", address) and "raylet" not in process_names:
        raise LongplayError(
            f"RAY_ADDRESS is {address}, but this machine runs no Ray node; "
            f"run ray start --address {address} --num-cpus 0 here first"
        )
    try:
        ray.init("auto", logging_level=logging.WARNING, log_to_driver=False)
    except (exceptions.RayError, RuntimeError, ValueError) as error:
        raise LongplayError(f"ray.init failed: {_summarize_error(error)}") from None
    except ConnectionError:
        raise LongplayError(
            "no Ray cluster answers; run ray start --head on this machine, "
            "or join one with ray start --address HEAD:PORT"
        ) from None


def _describe_failure(error: exceptions.RayError) -> str:
    if isinstance(error, exceptions.OutOfMemoryError):
        hint = "start the nodes with a lower --num-cpus or more memory"
    elif isinstance(error, exceptions.ObjectStoreFullError | exceptions.OutOfDiskError):
        hint = "free disk space on the nodes, or raise their --object-store-memory"
    else:
        hint = "check the nodes with ray status"
    return (
        f"a Ray task failed with {type(error).__name__} ({_summarize_error(error)}); "
        f"{hint}, and run the command again"
    )


def _summarize_error(error: Exception) -> str:
    return f"{' '.join(str(error).split()):.300}"


class _RayWorker:
    def run(self, task: Callable[[], Any]) -> TaskResult:
        return run_task(task)


def _run_in_driver_context(
    directory: Path, installation_digest: str, task: Callable[[], Any]
) -> Any:
    """Run `task` with the code and in the working directory of the driver."""
    if installation_digest != _compute_installation_digest():
        raise LongplayError(
            f"the node {ray.util.get_node_ip_address()} has another Longplay or ale-py; "
            "install the same on every node"
        )
    # Only tasks that read or write files need the directory to be shared.
    with suppress(OSError):
        os.chdir(directory)
    return task()


@cache
def _compute_installation_digest() -> str:
    """Hash the source, on which results depend, and the ale-py version, on which states do."""
    digest = hashlib.sha256(version("ale-py").encode())
    for source in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(source.read_bytes())
    return digest.hexdigest()
