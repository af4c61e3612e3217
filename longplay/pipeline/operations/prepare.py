"""The command `prepare`: fetch and align videos in parallel, and commit those stages to DVC."""

import logging
import os
import platform
import sys
from concurrent.futures import BrokenExecutor, as_completed
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from dvc.repo import Repo, lock_repo

from longplay.common.errors import USER_ERRORS, LongplayError, format_error
from longplay.common.executors import WorkerPool
from longplay.common.files import read_record
from longplay.common.progress import hide_progress_bars
from longplay.common.urls import redact_urls
from longplay.pipeline.operations.check import write_code_fingerprints
from longplay.pipeline.profiles import load_checked_config
from longplay.pipeline.runtime.pools import open_pool
from longplay.pipeline.runtime.stage_runner import call_stage, lock_for_prepare
from longplay.pipeline.workspace.dvc_cache import open_repo
from longplay.pipeline.workspace.paths import ALIGNMENT_FILENAME, DEMOS_FILE, SHARDS_DIR
from longplay.pipeline.workspace.sources import remove_stale_fingerprints, write_video_fingerprints
from longplay.pipeline.workspace.video_list import VideoEntry, check_held_out, read_video_list
from longplay.video.alignment.metadata import AlignmentMetadata, make_mid_game_error
from longplay.video.cookies import COOKIES_VARIABLE
from longplay.video.ffmpeg import find_executable


@dataclass(frozen=True)
class PrepareResult:
    prepared: list[str] = field(default_factory=list)
    up_to_date: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    """The error message for each video that failed."""


def prepare_videos(jobs: int | None = None, pool_kind: str | None = None) -> PrepareResult:
    """Update every video's shards, `jobs` videos at a time. A failure stops only that video."""
    config = load_checked_config()
    entries = read_video_list()
    if not entries:
        raise LongplayError("there are no videos yet; run longplay add SOURCE --role follow")
    check_held_out(entries)
    find_executable("ffmpeg")
    find_executable("ffprobe")
    # DVC logs to standard output, which --json needs for itself.
    logging.getLogger("dvc").setLevel(logging.ERROR)
    result = PrepareResult()
    with (
        lock_for_prepare(),
        open_repo() as repo,
        # Without DVC's own lock, `dvc repro` would delete the outputs that are being written.
        lock_repo(repo),
        open_pool(pool_kind, jobs) as pool,
    ):
        write_code_fingerprints(config)
        _run_stale_stages(_find_stale_stages(entries, repo, result), repo, pool, result)
    for name in {*result.prepared, *result.up_to_date}:
        alignment = read_record(SHARDS_DIR / name / ALIGNMENT_FILENAME, AlignmentMetadata)
        if entries[name].role == "follow" and alignment.begins == "mid-game":
            result.failed[name] = str(make_mid_game_error(name))
    result.prepared.sort()
    return result


def _find_stale_stages(
    entries: dict[str, VideoEntry], repo: Repo, result: PrepareResult
) -> dict[str, list[str]]:
    """Return the stages that each video needs, in order. Record the other videos in `result`."""
    remove_stale_fingerprints(entries)
    for name, entry in entries.items():
        try:
            write_video_fingerprints(name, entry)
        except USER_ERRORS as error:
            result.failed[name] = format_error(error)
    changed_stages = repo.status(["fetch", "align"])
    stale_stages = {}
    for name in (name for name in entries if name not in result.failed):
        if f"fetch@{name}" in changed_stages:
            stale_stages[name] = ["fetch", "align"]
        elif f"align@{name}" in changed_stages:
            stale_stages[name] = ["align"]
        else:
            result.up_to_date.append(name)
    return stale_stages


def _run_stale_stages(
    stale_stages: dict[str, list[str]], repo: Repo, pool: WorkerPool, result: PrepareResult
) -> None:
    run_stages = partial(_run_stages_in_worker, Path.cwd(), os.environ.get(COOKIES_VARIABLE, ""))
    futures = {pool.submit(run_stages, name, stages): name for name, stages in stale_stages.items()}
    for future in as_completed(futures):
        name = futures[future]
        try:
            finished_stages, error_message = future.result()
        except BrokenExecutor as error:
            result.failed[name] = format_error(error)
            continue
        for stage in finished_stages:
            repo.commit(f"{stage}@{name}", force=True)
        if error_message:
            result.failed[name] = error_message
        else:
            result.prepared.append(name)


def _run_stages_in_worker(
    workspace: Path, cookies_path: str, name: str, stages: list[str]
) -> tuple[list[str], str | None]:
    """Return the stages that finished, and the error message of the next one if it failed."""
    if Path.cwd() != workspace or not DEMOS_FILE.exists():
        return [], f"{platform.node()} does not see {workspace}; share it with every node"
    os.environ[COOKIES_VARIABLE] = cookies_path
    # The bars of several workers would overwrite each other.
    hide_progress_bars()
    for index, stage in enumerate(stages):
        try:
            with redirect_stdout(sys.stderr):
                call_stage(stage, name)
        except USER_ERRORS as error:
            return stages[:index], format_error(error)
        except Exception as error:
            hint = f"dvc repro {stage}@{name} shows the traceback"
            return stages[:index], f"{redact_urls(repr(error))}; {hint}"
    return stages, None
