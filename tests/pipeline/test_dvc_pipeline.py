"""The agreement of params.yaml, dvc.yaml and the stage table, also in earlier workspaces."""

import re

import pytest
from dvc.repo import Repo

from longplay.common.errors import LongplayError
from longplay.envs.games import DEFAULT_GAME
from longplay.exploration.config import CuriousStageConfig
from longplay.pipeline.operations import STAGES
from longplay.pipeline.profiles import format_params, load_checked_config
from longplay.pipeline.workspace.dvc_pipeline import (
    enable_check_on_every_run,
    read_stage_definitions,
)
from longplay.pipeline.workspace.paths import DVC_PIPELINE_FILE, FINGERPRINTS_DIR, PARAMS_FILE
from longplay.pipeline.workspace.yaml_edit import edit_yaml
from longplay.pipeline.workspace.yaml_io import find_line_number
from tests.support.data import REPOSITORY_ROOT, replace_in_file

NESTED_BLOCK_PATTERN = re.compile(r"^  \w*ppo:.*\n(    .*\n)+", re.MULTILINE)


def remove_nested_blocks():
    PARAMS_FILE.write_text(NESTED_BLOCK_PATTERN.sub("", PARAMS_FILE.read_text()))


def add_nested_block(section, block):
    replace_in_file(PARAMS_FILE, f"\n{section}:\n", f"\n{section}:\n  {block}\n")


def test_checkout_params_equal_the_default_profile():
    assert (REPOSITORY_ROOT / PARAMS_FILE).read_text() == format_params(DEFAULT_GAME, "quick")


def test_pipeline_defines_each_stage_and_tracks_each_curious_param():
    stages = read_stage_definitions()
    assert list(stages) == list(STAGES)
    tracked_keys = {*stages["curious"]["params"], *stages["curious-video"]["params"]}
    keys = CuriousStageConfig().model_dump().keys() - {"methods", "with_video"}
    assert {f"curious.{key}" for key in keys} <= tracked_keys


@pytest.mark.usefixtures("empty_workspace")
@pytest.mark.parametrize(
    ("section", "block"),
    [("robustify", "route_ppo"), ("robustify", "backward_ppo"), ("curious", "ppo")],
)
def test_partial_ppo_block_keeps_its_own_defaults(section, block):
    expected = load_checked_config().model_dump()
    remove_nested_blocks()
    assert load_checked_config().model_dump() == expected
    add_nested_block(section, f"{block}: {{epochs: 7}}")
    expected[section][block]["epochs"] = 7
    assert load_checked_config().model_dump() == expected


@pytest.mark.usefixtures("empty_workspace")
@pytest.mark.parametrize(
    ("line", "expected_message"),
    [
        ("horizon: -1", "curious.ppo.horizon is -1"),
        ("horizn: 8", r"curious.ppo.horizn is unknown \(did you mean horizon\?\)"),
    ],
)
def test_nested_param_error_names_its_key_and_line(line, expected_message):
    remove_nested_blocks()
    add_nested_block("curious", f"ppo:\n    {line}")
    line_number = find_line_number(PARAMS_FILE, ("curious",)) + 2
    with pytest.raises(LongplayError, match=f"line {line_number}: {expected_message}"):
        load_checked_config()


@pytest.mark.usefixtures("empty_workspace")
def test_with_video_error_for_paper_network_names_its_own_line():
    with edit_yaml(PARAMS_FILE) as editor:
        editor.set_value(["embedder"], "network", "paper")
        editor.set_value(["curious"], "with_video", ["reachability"])
    line_number = find_line_number(PARAMS_FILE, ("curious", "with_video"))
    with pytest.raises(LongplayError, match=f"line {line_number}: curious.with_video needs"):
        load_checked_config()


@pytest.mark.usefixtures("empty_workspace")
def test_param_that_earlier_pipeline_omits_changes_only_its_stages(run_cli, trajectory_path):
    def compute_fingerprints():
        run_cli("stage", "check")
        return {name: (FINGERPRINTS_DIR / "code" / name).read_text() for name in STAGES}

    run_cli("add", trajectory_path, "--role", "follow")
    original = compute_fingerprints()
    remove_nested_blocks()
    DVC_PIPELINE_FILE.write_text(re.sub(r" +- curious\.ppo\n", "", DVC_PIPELINE_FILE.read_text()))
    assert compute_fingerprints() == original
    add_nested_block("curious", "ppo: {epochs: 7}")
    added = compute_fingerprints()
    assert {name for name in STAGES if added[name] != original[name]} == {
        "curious",
        "curious-video",
    }
    replace_in_file(PARAMS_FILE, "epochs: 7", "epochs: 8")
    assert compute_fingerprints()["curious"] != added["curious"]
    with Repo() as repo:
        [stage] = repo.stage.collect("curious@rnd")
    assert (FINGERPRINTS_DIR / "code/curious").as_posix() in [dep.def_path for dep in stage.deps]


@pytest.mark.usefixtures("empty_workspace")
def test_earlier_pipeline_gets_always_changed_and_keeps_user_edits():
    original = "# Mine.\nstages:\n  check:\n    cmd: longplay stage check\n  own:\n    cmd: echo\n"
    expected = original.replace("  own:", "    always_changed: true\n  own:")
    DVC_PIPELINE_FILE.write_text(original)
    for _ in range(2):
        enable_check_on_every_run()
        assert DVC_PIPELINE_FILE.read_text() == expected
