"""Shared fixtures. They import lazily, so that a test loads only the packages that it uses."""

import shutil
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support.data import GAME, TRAJECTORY_DIRECTORY

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def _isolate_user_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("LONGPLAY_COOKIES", raising=False)
        yield


@pytest.fixture(scope="session")
def sample_trajectory():
    from longplay.envs.trajectory import load_trajectory

    return load_trajectory(TRAJECTORY_DIRECTORY / "sample-a.json")


@pytest.fixture(scope="session")
def short_trajectory(sample_trajectory):
    """The first four seconds of `sample_trajectory`."""
    from longplay.envs.trajectory import make_trajectory

    actions = [action for action, count in sample_trajectory.actions for _ in range(count)]
    return make_trajectory(GAME, actions[:240], score=0, frames_per_action=1)


@pytest.fixture(scope="session")
def trajectory_path(short_trajectory, tmp_path_factory):
    from longplay.envs.trajectory import save_trajectory

    path = tmp_path_factory.mktemp("run") / "run.json"
    save_trajectory(short_trajectory, path)
    return path


@pytest.fixture(scope="session")
def capture_path(short_trajectory, tmp_path_factory):
    """An MP4 file of `short_trajectory`, with audio."""
    from longplay.video.simulate import render_capture, sample_capture_style

    stem = tmp_path_factory.mktemp("capture") / "clip"
    return render_capture(short_trajectory, sample_capture_style(0), stem)


@pytest.fixture(scope="session")
def sample_screens(sample_trajectory):
    """The screen at every step of `sample_trajectory`, which leaves the first room."""
    from longplay.envs.trajectory import iterate_step_screens

    return list(iterate_step_screens(sample_trajectory))


@pytest.fixture
def video_server(tmp_path, capture_path, monkeypatch):
    """An HTTP server on loopback that serves a.mp4 and b.mp4."""
    from tests.support.http_server import serve_directory

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with serve_directory(tmp_path / "site") as server:
        for name in ("a.mp4", "b.mp4"):
            shutil.copy(capture_path, server.directory / name)
        yield server


@pytest.fixture
def run_cli(monkeypatch, capsys):
    """A function that runs a command in this process and returns stdout, or raises SystemExit."""
    from longplay.cli.main import main

    # Commands set this variable for their workers; monkeypatch restores it afterward.
    monkeypatch.setenv("LONGPLAY_COOKIES", "")

    def run_main(*arguments):
        monkeypatch.setattr(sys, "argv", ["longplay", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        if exit_info.value.code:
            raise exit_info.value
        return capsys.readouterr().out

    return run_main


@pytest.fixture
def empty_workspace(tmp_path, monkeypatch):
    """A workspace with the tiny profile and no videos, as the current directory."""
    from longplay.pipeline.operations.init import init_workspace

    init_workspace(tmp_path / "workspace", profile="tiny", empty=True)
    monkeypatch.chdir(tmp_path / "workspace")
    return Path.cwd()
