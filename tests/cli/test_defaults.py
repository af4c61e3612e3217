"""Defaults that come from the config classes, environment variables or the workspace."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest

from longplay import api
from longplay.pipeline.operations import curious
from longplay.pipeline.workspace.paths import PARAMS_FILE
from tests.support.commands import run_command
from tests.support.data import GAME, replace_in_file


@pytest.mark.parametrize(
    ("command", "expected_defaults"),
    [
        ("explore", ["(pixels", "1000000", "frontier", "restore", "16", "reduced"]),
        ("robustify", ["1000000", "auto", "2", "reduced"]),
        ("curious", ["maze", "rnd", "task+curiosity", "0.01", "dense"]),
        ("compare explorers", ["maze", "5", "task+curiosity", "3"]),
        ("play", ["sticky", "100"]),
    ],
)
def test_command_help_shows_config_defaults(run_cli, command, expected_defaults):
    help_text = "".join(run_cli(*command.split(), "-h").split())
    assert [value for value in expected_defaults if f"[default:{value}" not in help_text] == []


def test_main_help_imports_no_slow_library():
    script = "import sys; sys.modules.update(dict.fromkeys(['numpy', 'pydantic', 'yaml']))"
    script += "; from longplay.cli.main import main; main()"
    assert "robustify" in run_command(".", sys.executable, "-c", script, "--help").stdout


@pytest.mark.parametrize(("user_policy", "expected"), [(None, "PASSIVE"), ("ACTIVE", "ACTIVE")])
def test_openmp_wait_policy_is_passive_unless_user_sets_it(user_policy, expected):
    environment = {name: value for name, value in os.environ.items() if name != "OMP_WAIT_POLICY"}
    if user_policy:
        environment["OMP_WAIT_POLICY"] = user_policy
    script = "import longplay, os; print(os.environ['OMP_WAIT_POLICY'])"
    actual = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert actual.strip() == expected


@pytest.mark.usefixtures("empty_workspace")
def test_curious_with_checkpoints_uses_workspace_imitate_params(monkeypatch):
    replace_in_file(PARAMS_FILE, "  threshold:", "  threshold: 0.25 #")
    load_video_inputs = Mock(side_effect=InterruptedError)
    monkeypatch.setattr(curious, "load_checkpoints", Mock())
    monkeypatch.setattr(curious, "load_video_inputs", load_video_inputs)
    with pytest.raises(api.LongplayError):
        api.curious(GAME, "none", embedder="embedder", checkpoints="checkpoints.safetensors")
    assert load_video_inputs.call_args.args[3].threshold == 0.25
