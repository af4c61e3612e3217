"""How the Ray pool reports failures, with Ray's entry points replaced by mocks."""

from concurrent.futures import Future
from unittest.mock import Mock

import pytest
import ray
from ray import exceptions

from longplay.common import ray_pool
from longplay.common.errors import LongplayError, format_error

OUT_OF_MEMORY = exceptions.OutOfMemoryError("Task was killed.\nMemory was low.")
OBJECT_LOST = exceptions.ObjectLostError("00ff", None, "")


@pytest.fixture(autouse=True)
def _mock_ray(monkeypatch):
    started = Future()
    started.set_result(None)
    actor_class = Mock()
    actor_class.remote().run.remote().future.return_value = started
    for name in ("init", "shutdown", "kill", "get"):
        monkeypatch.setattr(ray, name, Mock())
    monkeypatch.setattr(ray, "remote", lambda num_cpus: lambda worker_class: actor_class)
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 1})
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.mark.parametrize("error", [OUT_OF_MEMORY, OBJECT_LOST])
def test_task_is_retried_after_transient_error(error):
    ray.get.side_effect = [error, error, (7, None)]
    with ray_pool.RayPool() as pool:
        assert pool.submit(int).result() == 7


@pytest.mark.parametrize(
    ("error", "expected_hint", "expected_attempts"),
    [
        (OUT_OF_MEMORY, "--num-cpus", 3),
        (OBJECT_LOST, "ray status", 3),
        (exceptions.ObjectStoreFullError(), "--object-store-memory", 1),
    ],
)
def test_persistent_error_becomes_one_line(error, expected_hint, expected_attempts):
    ray.get.side_effect = error
    with ray_pool.RayPool() as pool, pytest.raises(LongplayError) as error_info:
        pool.submit(int).result()
    (message,) = format_error(error_info.value).splitlines()
    assert type(error).__name__ in message
    assert expected_hint in message
    assert ray.get.call_count == expected_attempts


def test_address_without_local_node_is_rejected_with_join_command(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    monkeypatch.setattr(ray_pool.psutil, "process_iter", lambda attributes: [])
    with pytest.raises(LongplayError, match=r"ray start --address 127\.0\.0\.1:6379 --num-cpus 0"):
        ray_pool.RayPool()
    ray.init.assert_not_called()
