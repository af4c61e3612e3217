"""Stateful objects in this process or in a subprocess, behind one interface."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor
from typing import Any, Protocol

from longplay.common.executors import WorkerProcess, unwrap_result


class ObjectHost(Protocol):
    """Holds the object that its factory makes. Each `send_call` needs one `receive_result`."""

    def send_call(self, method: Callable, *arguments: object) -> None:
        """Start `method(hosted_object, *arguments)`."""

    def receive_result(self) -> Any: ...

    def close(self) -> None: ...


class LocalObject:
    def __init__(self, make_object: Callable[[], object]) -> None:
        self._object = make_object()
        self._result = None

    def send_call(self, method: Callable, *arguments: object) -> None:
        self._result = method(self._object, *arguments)

    def receive_result(self) -> Any:
        return self._result

    def close(self) -> None:
        pass


class SubprocessObject:
    """The object's state dies with its process, so a lost process raises BrokenExecutor."""

    def __init__(self, make_object: Callable[[], object]) -> None:
        self._worker = WorkerProcess(_MethodCallHandler(), needs_torch=True)
        self._make_object: Callable[[], object] | None = make_object

    def send_call(self, method: Callable, *arguments: object) -> None:
        try:
            self._worker.pipe.send((method, arguments, self._make_object))
        except OSError:
            raise BrokenExecutor from None
        self._make_object = None

    def receive_result(self) -> Any:
        try:
            result = self._worker.pipe.recv()
        except (EOFError, OSError):
            raise BrokenExecutor from None
        return unwrap_result(result)

    def close(self) -> None:
        self._worker.close()


class _MethodCallHandler:
    """Runs in the subprocess. The factory comes in a message, so that its errors are returned."""

    def __call__(self, message: tuple[Callable, tuple, Callable[[], object] | None]) -> Any:
        method, arguments, make_object = message
        if make_object:
            self._object = make_object()
        return method(self._object, *arguments)
