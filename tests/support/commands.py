"""Running Longplay, DVC and ffmpeg from tests."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest


def run_ffmpeg(*arguments):
    subprocess.run(["ffmpeg", "-v", "error", "-y", *map(str, arguments)], check=True)


def get_cli_error(run_cli, *arguments):
    """Return the one-line message with which a command fails."""
    with pytest.raises(SystemExit) as exit_info:
        run_cli(*arguments)
    assert "\n" not in exit_info.value.code
    return exit_info.value.code


def make_environment(env=None):
    """Return the variables of a shell with this virtual environment activated, updated by `env`."""
    search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    return os.environ | {"PATH": search_path} | (env or {})


def run_command(directory, *command, check=True, env=None):
    result = subprocess.run(
        list(map(str, command)),
        cwd=directory,
        env=make_environment(env),
        capture_output=True,
        text=True,
    )
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_dvc_repro(directory, *arguments, env=None):
    """Run `dvc repro`, and return the names of the stages that it executed."""
    result = run_command(directory, "dvc", "repro", *arguments, env=env)
    assert "leaked" not in result.stderr
    return set(re.findall(r"Running stage '(.+)'", result.stdout))
