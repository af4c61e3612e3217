"""A Ray cluster of two nodes on loopback, which connects to nothing else."""

import os
import secrets
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

READY_PREFIX = "ready:"
AUTH_TOKEN = secrets.token_hex()  # Shared by all clusters, since a process reads it only once.


@dataclass(frozen=True)
class RayCluster:
    environment: dict[str, str]
    """The variables with which a command joins the cluster."""
    second_node: psutil.Process
    directory: Path

    def count_drivers(self) -> int:
        """Return the number of programs that have joined the cluster."""
        return len(list(self.directory.glob("ray/session_latest/logs/python-core-driver-*")))

    def is_second_node_busy(self) -> bool:
        with suppress(psutil.NoSuchProcess):
            return any(
                "ray::_RayWorker.run" in child.cmdline()
                for child in self.second_node.children(True)
            )
        return False

    def kill_second_node(self) -> None:
        _kill_process_tree(self.second_node)


@contextmanager
def start_two_node_cluster() -> Iterator[RayCluster]:
    """Yield a running cluster whose nodes have one core each."""
    with ExitStack() as stack:
        # The path must be short, because Ray creates its Unix sockets there.
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp")))
        # Without this file, the head asks cloud metadata services where it is, even when its usage
        # statistics are off.
        (directory / "ray_bootstrap_config.yaml").write_text("{}")
        ray_variables = {
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": AUTH_TOKEN,
            "RAY_USAGE_STATS_ENABLED": "0",
            # Despite its name, this keeps Ray on loopback on Linux too.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_TMPDIR": str(directory),
        }
        environment = os.environ | ray_variables | {"HOME": str(directory)}
        command = [sys.executable, "-P", __file__]
        host = psutil.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        stack.callback(_kill_process_tree, host)
        address, second_pid = next(
            line for line in host.stdout if line.startswith(READY_PREFIX)
        ).split()[1:]
        yield RayCluster(
            ray_variables | {"RAY_ADDRESS": address}, psutil.Process(int(second_pid)), directory
        )


def _run_nodes() -> None:
    """Run the nodes until standard input closes."""
    from ray import cluster_utils

    cluster = cluster_utils.Cluster()
    node_options = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 100_000_000}
    cluster.add_node(include_dashboard=False, **node_options)
    (raylet,) = cluster.add_node(**node_options).all_processes["raylet"]
    print(READY_PREFIX, cluster.address, raylet.process.pid, flush=True)
    sys.stdin.read()


def _kill_process_tree(node: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        processes = [node, *node.children(recursive=True)]
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()


if __name__ == "__main__":
    _run_nodes()
