import subprocess
import sys
from importlib.metadata import version

import pytest

from tests.support.commands import get_cli_error
from tests.support.data import REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("source", "expected_rule"),
    [
        ("try:\n    pass\nexcept OSError, KeyError:\n    raise\n", "invalid-syntax"),
        ("class Node:\n    parent: Node\n", "F821"),
        (
            "from typing import TYPE_CHECKING\n\nif TYPE_CHECKING:\n    from torch import Tensor\n"
            "\nweights: Tensor\n",
            "TC004",
        ),
    ],
)
def test_lint_rejects_package_code_that_fails_on_python_3_12(source, expected_rule):
    command = [sys.executable, "-m", "ruff", "check", "--stdin-filename", "longplay/example.py"]
    result = subprocess.run(
        command, cwd=REPOSITORY_ROOT, input=source, capture_output=True, text=True
    )
    assert result.returncode == 1
    assert expected_rule in result.stdout


def test_version_option_prints_package_version(run_cli):
    assert run_cli("--version") == f"longplay {version('longplay')}\n"


@pytest.mark.parametrize("command", [[], ["add"], ["compare", "embedders"]])
def test_short_help_option_equals_long_option(command, run_cli):
    assert run_cli(*command, "-h") == run_cli(*command, "--help")


def test_file_name_that_starts_with_short_help_option_is_an_argument(run_cli, empty_workspace):
    assert "-home.mp4" in get_cli_error(run_cli, "add", "-home.mp4")
