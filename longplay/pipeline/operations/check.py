"""The stage `check`: validate the user's files, and write the fingerprints of other stages."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from longplay.common.checkpointing import CheckpointManager
from longplay.common.errors import LongplayError
from longplay.common.executors import get_core_count
from longplay.common.files import compute_file_digest, remove_orphaned_temporary_files, write_text
from longplay.exploration.go_explore.cells import registry as cell_registry
from longplay.exploration.go_explore.cells.custom import FunctionCells
from longplay.exploration.registry import list_user_bonus_files, parse_method
from longplay.pipeline.operations import STAGES
from longplay.pipeline.profiles import PipelineConfig, load_checked_config
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint, link_package
from longplay.pipeline.workspace import sources, video_list
from longplay.pipeline.workspace.dvc_pipeline import find_untracked_params
from longplay.pipeline.workspace.paths import DATA_DIR, FINGERPRINTS_DIR


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    config = load_checked_config()
    entries = video_list.read_video_list()
    video_list.get_followed_name(entries)
    video_list.get_training_names(entries, config.embedder.network)
    video_list.check_held_out(entries)
    sources.remove_stale_fingerprints(entries)
    # Threads suffice, since a new video spends its time waiting for ffprobe.
    with ThreadPoolExecutor(2 * get_core_count()) as executor:
        list(executor.map(sources.write_video_fingerprints, entries, entries.values()))
    for method in {*config.curious.methods, *config.curious.with_video}:
        _write_method_fingerprint(method)
    write_code_fingerprints(config)


def write_code_fingerprints(config: PipelineConfig) -> None:
    """Write a file for each stage that changes with its code or with a param that DVC misses."""
    lines = {name: [compute_code_fingerprint(stage.module)] for name, stage in STAGES.items()}
    # A user's cell function counts as code of `explore`.
    cells = cell_registry.parse_cell_representation(config.explore.cells, config.game)
    if isinstance(cells, FunctionCells):
        _check_tracked(cells.path)
        cell_name = cell_registry.get_canonical_cell_name(config.explore.cells, config.game)
        lines["explore"].append(cell_name)
    for name, params in find_untracked_params().items():
        if params:
            lines[name].append(json.dumps(params, sort_keys=True))
    for name, stage_lines in lines.items():
        write_text(FINGERPRINTS_DIR / "code" / name, "\n".join([*stage_lines, ""]))
    remove_orphaned_temporary_files(FINGERPRINTS_DIR)
    link_package()


def _write_method_fingerprint(method: str) -> None:
    for name in parse_method(method):
        if name.endswith(".py"):
            _check_tracked(Path(name).resolve())
    digests = [compute_file_digest(path) for path in list_user_bonus_files(method)]
    write_text(FINGERPRINTS_DIR / "methods" / method, "\n".join([*digests, ""]))


def _check_tracked(path: Path) -> None:
    if not path.is_relative_to(DATA_DIR.resolve()):
        raise LongplayError(f"move {path} into {DATA_DIR}/, where DVC detects changes to it")
