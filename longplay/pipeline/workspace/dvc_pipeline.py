"""The packaged DVC pipeline, and the upgrade of a dvc.yaml that an earlier release created."""

import logging
import re
from pathlib import Path
from typing import Any

from longplay.common.errors import LongplayError
from longplay.common.files import write_atomically
from longplay.pipeline.workspace.paths import DVC_PIPELINE_FILE, PARAMS_FILE
from longplay.pipeline.workspace.yaml_io import read_yaml

# In a checkout, its pipeline and trajectories are symbolic links. A wheel contains copies.
TEMPLATE_DIR = Path(__file__).parent.parent / "template"
TEMPLATE_PIPELINE_FILE = TEMPLATE_DIR / "pipeline.yaml"
CHECK_COMMAND_PATTERN = re.compile(rb"^( +)cmd: longplay stage check(\r?\n)", re.MULTILINE)

logger = logging.getLogger(__name__)


def read_stage_definitions(path: Path = TEMPLATE_PIPELINE_FILE) -> dict[str, dict[str, Any]]:
    """Return the definition of each stage in a DVC pipeline. For `foreach`, it is the body."""
    return {name: stage.get("do", stage) for name, stage in read_yaml(path)["stages"].items()}


def get_param(params: Any, dotted_key: str) -> Any:
    """Return the value at `dotted_key` in the data of params.yaml, or None if it is absent."""
    for key in dotted_key.split("."):
        params = params.get(key) if isinstance(params, dict) else None
    return params


def find_untracked_params() -> dict[str, dict[str, Any]]:
    """Return, by stage, the values that the stage reads but the workspace's dvc.yaml omits.

    Adding their keys to dvc.yaml is not an option: DVC reads that file before `check` runs, and it
    fails on a listed key that params.yaml lacks.
    """
    params = read_yaml(PARAMS_FILE)
    tracked = read_stage_definitions(DVC_PIPELINE_FILE) if DVC_PIPELINE_FILE.is_file() else {}
    return {
        name: {
            key: value
            for key in stage.get("params", ())
            if key not in tracked.get(name, stage).get("params", ())
            and (value := get_param(params, key)) is not None
        }
        for name, stage in read_stage_definitions().items()
    }


def enable_check_on_every_run() -> None:
    """Add `always_changed: true` to the stage `check`, unless the file already uses that key.

    Without it, DVC does not notice that another installation is active.
    """
    path = DVC_PIPELINE_FILE
    if not path.is_file() or path.is_symlink():
        return
    original = path.read_bytes()
    if not CHECK_COMMAND_PATTERN.search(original) or b"always_changed" in original:
        return
    upgraded = CHECK_COMMAND_PATTERN.sub(rb"\g<0>\1always_changed: true\2", original, count=1)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(upgraded)
        expected = read_yaml(path)
        expected["stages"].get("check", {})["always_changed"] = True
        if read_yaml(temporary_path) != expected:
            raise LongplayError(
                f"{path} could not be upgraded; set always_changed: true in stages.check"
            )
    logger.warning("Added always_changed: true to the stage check in %s.", path)
