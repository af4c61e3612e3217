"""Longplay installed from a wheel, in its own virtual environment, outside the repository."""

import json
import os
import random
import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.commands import make_environment, run_command, run_dvc_repro, run_ffmpeg
from tests.support.data import REPOSITORY_ROOT, replace_in_file
from tests.support.http_server import serve_directory
from tests.support.kills import OUTPUT_DIRECTORIES, kill_dvc_repro, read_workspace_files

pytestmark = pytest.mark.slow
PIP_COMMAND = [sys.executable, "-m", "pip"]
GIT_IDENTITY = {
    f"GIT_{role}_{field}": value
    for role in ("AUTHOR", "COMMITTER")
    for field, value in (("NAME", "test"), ("EMAIL", "test@example.invalid"))
}


@dataclass(frozen=True)
class Installation:
    workspace: Path
    python: Path
    env: dict

    def run_command(self, directory, *command):
        return run_command(directory, *command, env=self.env).stdout

    def install_package(self, source):
        options = ["install", "--no-deps", "--force-reinstall", source]
        self.run_command(self.python.parent, *PIP_COMMAND, "--python", self.python, *options)

    def copy_workspace(self, directory):
        return shutil.copytree(self.workspace, directory / "copy", symlinks=True)


@pytest.fixture(scope="module")
def installation(tmp_path_factory, capture_path):
    """An installed wheel, after one `dvc repro` on a file and on a URL whose server has stopped."""
    directory = tmp_path_factory.mktemp("installation") / "l'équipe de Zoë"
    venv.create(directory / "env")
    # A .pth file reuses the installed dependencies, which saves installing 6 GB again.
    (site_packages,) = directory.glob("env/lib/*/site-packages")
    (site_packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    path = f"{directory / 'env/bin'}{os.pathsep}{make_environment()['PATH']}"
    env = GIT_IDENTITY | {"PATH": path, "PYTHONPATH": "", "no_proxy": "127.0.0.1"}
    installation = Installation(directory / "mes vidéos", directory / "env/bin/python", env)
    installation.run_command(directory, *PIP_COMMAND, "wheel", "--no-deps", REPOSITORY_ROOT)
    installation.install_package(*directory.glob("*.whl"))
    installation.run_command(
        directory, "longplay", "init", installation.workspace, "--profile", "tiny", "--empty"
    )
    with serve_directory(directory / "site") as server:
        shutil.copy(capture_path, server.directory / "linked.mp4")
        installation.run_command(
            installation.workspace, "longplay", "add", capture_path, "--role", "follow"
        )
        installation.run_command(
            installation.workspace, "longplay", "add", f"{server.url}/linked.mp4"
        )
        run_dvc_repro(installation.workspace, env=env)
    installation.run_command(installation.workspace, "git", "add", "--all")
    installation.run_command(installation.workspace, "git", "commit", "--message", "First")
    return installation


def test_wheel_runs_every_stage_and_includes_samples(installation, tmp_path):
    assert (
        (installation.workspace / ".longplay/package")
        .resolve()
        .is_relative_to(installation.python.parent.parent)
    )
    assert (installation.workspace / "report/index.html").stat().st_size > 100_000
    installation.run_command(tmp_path, "longplay", "init", ".")
    assert read_workspace_files(tmp_path).keys() == {
        path.relative_to(REPOSITORY_ROOT) for path in REPOSITORY_ROOT.glob("data/**/*.*")
    }


def test_clone_recomputes_nothing_after_dvc_pull(installation, tmp_path):
    workspace_copy = installation.copy_workspace(tmp_path)
    clone = tmp_path / "clône"
    installation.run_command(
        workspace_copy, "dvc", "remote", "add", "--default", "storage", tmp_path / "remote storage"
    )
    installation.run_command(workspace_copy, "git", "commit", "--all", "--message", "Remote")
    installation.run_command(workspace_copy, "dvc", "push")
    installation.run_command(tmp_path, "git", "clone", workspace_copy, clone)
    installation.run_command(clone, "dvc", "pull")
    assert run_dvc_repro(clone, env=installation.env) == {"check"}
    assert json.loads(installation.run_command(clone, "dvc", "status", "--json")) == {
        "check": ["always changed"]
    }
    expected = {
        name: data
        for name, data in read_workspace_files(workspace_copy).items()
        if name.parts[0] != "data"
    }
    assert expected.items() <= read_workspace_files(clone).items()


def test_experiments_run_directly_and_from_queue(installation, tmp_path, capture_path):
    def read_step_count(name):
        diff = json.loads(
            installation.run_command(
                workspace_copy, "dvc", "metrics", "diff", "HEAD", name, "--json"
            )
        )
        return diff["metrics/curious/rnd.json"]["explorer.steps"]["new"]

    workspace_copy = installation.copy_workspace(tmp_path)
    experiment_command = ["dvc", "exp", "run"]
    # A video that was never fetched, and that git ignores.
    run_ffmpeg("-i", capture_path, "-an", "-c", "copy", video_path := tmp_path / "new.mp4")
    installation.run_command(
        workspace_copy, "longplay", "add", video_path, "--role", "test", "--name", "new"
    )
    installation.run_command(
        workspace_copy,
        *experiment_command,
        "--queue",
        "--name",
        "later",
        "-S",
        "curious.steps=6144",
    )
    installation.run_command(workspace_copy, "dvc", "exp", "run", "--run-all")
    installation.run_command(workspace_copy, "git", "checkout", "--", ".")
    installation.run_command(
        workspace_copy, *experiment_command, "--name", "now", "-S", "curious.steps=9216"
    )
    assert (read_step_count("later"), read_step_count("now")) == (6144, 9216)


def test_killed_repro_gives_identical_files(installation, tmp_path):
    workspace_copy = installation.copy_workspace(tmp_path)
    rng = random.Random(0)
    for name in (*OUTPUT_DIRECTORIES, ".dvc/cache"):
        shutil.rmtree(workspace_copy / name)
    assert all(
        kill_dvc_repro(workspace_copy, rng, make_environment(installation.env)) for _ in range(3)
    )
    run_dvc_repro(workspace_copy, env=installation.env)
    expected = read_workspace_files(installation.workspace)
    actual = read_workspace_files(workspace_copy)
    assert [name for name in expected | actual if expected.get(name) != actual.get(name)] == []


def test_upgrade_from_git_reruns_only_changed_stages(installation, tmp_path):
    """This test runs last, because it changes the installation."""
    source = tmp_path / "source"
    for name in ("longplay", "data"):
        shutil.copytree(REPOSITORY_ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "README.md", "LICENSE", "dvc.yaml", ".gitignore"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    for module_path in ("embedder/evaluation/cycle.py", "video/download.py"):
        replace_in_file(source / "longplay" / module_path, '"""\n', '"""\nUPGRADED = True\n')
    for command in (["init"], ["add", "--all"], ["commit", "--message", "Upgrade"]):
        installation.run_command(source, "git", *command)
    installation.install_package(f"git+{source.as_uri()}")
    assert run_dvc_repro(installation.workspace, env=installation.env) == {"check", "cycle"}
