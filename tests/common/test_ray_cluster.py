"""A real Ray cluster of two nodes, on loopback."""

import json
import subprocess
import sys
import time

import pytest

from longplay.exploration.go_explore.serialization import load_archive
from longplay.pipeline.workspace.paths import PARAMS_FILE, SHARDS_DIR
from tests.support.commands import get_cli_error, make_environment, run_command, run_dvc_repro
from tests.support.data import GAME, replace_in_file
from tests.support.ray_cluster import start_two_node_cluster

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        # Otherwise, any other running test would starve the workers.
        patch.setenv("RAY_worker_niceness", "0")
        with start_two_node_cluster() as running_cluster:
            yield running_cluster


def run_on_cluster(directory, cluster, *arguments):
    result = run_command(
        directory, "longplay", *arguments, "--json", env=cluster.environment, check=False
    )
    assert "Traceback" not in result.stderr
    return json.loads(result.stdout)


def test_prepare_runs_on_cluster_with_pool_param(
    cluster, empty_workspace, run_cli, capture_path, video_server
):
    replace_in_file(PARAMS_FILE, "pool: local", "pool: ray")
    run_cli("add", capture_path, "--role", "follow")
    run_cli("add", f"{video_server.url}/dead.mp4")
    initial_driver_count = cluster.count_drivers()
    result = run_on_cluster(empty_workspace, cluster, "prepare")
    assert (result["prepared"], list(result["failed"])) == (["clip"], ["dead"])
    assert cluster.count_drivers() == initial_driver_count + 1
    expected_shard = (SHARDS_DIR / "clip/00000.tar").read_bytes()
    assert run_dvc_repro(empty_workspace, "--force", "--single-item", "align@clip") == {
        "align@clip"
    }
    assert (SHARDS_DIR / "clip/00000.tar").read_bytes() == expected_shard


def test_sweep_on_cluster_gives_local_metrics(cluster, tmp_path):
    sweep = ["compare", "explorers", "--methods", "simhash", "--seeds", 2, "--steps", 2048]
    expected, actual = (
        run_on_cluster(tmp_path, cluster, *sweep, "--pool", pool)["rows"]["simhash"]["runs"]
        for pool in ("local", "ray")
    )
    assert [metrics | {"seconds": 0} for metrics in actual] == [
        metrics | {"seconds": 0} for metrics in expected
    ]


def test_search_gives_local_result_after_losing_node(cluster, tmp_path):
    def load_result(pool):
        (archive,) = tmp_path.glob(f"{pool}.*.archive")
        arrays = {name: array.tolist() for name, array in load_archive(archive)[1].items()}
        return (tmp_path / f"{pool}.json").read_text(), arrays

    search_command = ["longplay", "explore", "--game", GAME, "--frames", "400000"]
    run_command(tmp_path, *search_command, "--out", "local.json")
    environment = make_environment(cluster.environment)
    command = [*search_command, "--out", "ray.json", "--pool", "ray"]
    with subprocess.Popen(command, cwd=tmp_path, env=environment) as process:
        # Wait until the search has saved an archive and has a task on the second node.
        while not (any(tmp_path.glob("ray.*.archive")) and cluster.is_second_node_busy()):
            assert process.poll() is None
            time.sleep(0.02)
        cluster.kill_second_node()
        assert process.poll() is None
        assert process.wait(300) == 0
    assert load_result("ray") == load_result("local")


def test_ray_pool_without_ray_suggests_install(run_cli, monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "ray", None)
    assert "pip install" in get_cli_error(
        run_cli, "explore", "--out", tmp_path / "a.json", "--pool", "ray"
    )
