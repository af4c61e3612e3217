"""Run Go-Explore on an Atari game, with an archive file from which the search resumes."""

import hashlib
import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from os.path import lexists
from pathlib import Path
from typing import cast

import ale_py
import numpy as np

from longplay.common.checkpointing import SaveIntervalTimer
from longplay.common.errors import LongplayError
from longplay.common.executors import WorkerPool
from longplay.common.files import check_writable, write_atomically
from longplay.common.process import defer_interrupt
from longplay.common.progress import make_progress_bar
from longplay.envs import emulator
from longplay.envs.games import EmulatorConfig, get_game_spec
from longplay.exploration.go_explore import serialization
from longplay.exploration.go_explore.archive import Archive, ArchiveEntry
from longplay.exploration.go_explore.cells import registry
from longplay.exploration.go_explore.cells.base import CellRepresentation
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.rebuild import rebuild_states
from longplay.exploration.go_explore.rollout import RolloutContext, RolloutPolicy
from longplay.exploration.go_explore.search import (
    SearchPhase,
    SearchState,
    WaitPlanner,
    advance_search,
    create_search,
)
from longplay.exploration.go_explore.selection import WEIGHT_FUNCTIONS
from longplay.exploration.go_explore.serialization import ArchiveMetadata

GUIDED_SETTINGS = {"cells": "guided", "selection": "guided"}
"""The stored settings of a search whose `SearchStrategy` provides the cells."""

logger = logging.getLogger(__name__)


class BudgetExceededError(LongplayError):
    """The archive has already used a larger frame budget than the requested one."""


@dataclass(frozen=True)
class SearchStrategy:
    """Components that override those that the `SearchConfig` names."""

    digest: str = ""
    """Identifies the other fields, so that no different search resumes this one's archive."""
    cells: CellRepresentation | None = None
    compute_weights: Callable[[Archive], np.ndarray] | None = None
    is_finished: Callable[[Archive], bool] | None = None
    plan_waits: WaitPlanner | None = None
    policy: RolloutPolicy | None = None
    demonstrations: tuple[bytes, ...] = ()
    """Action sequences whose cells are in the archive from the start."""
    step_cost: float = 0
    """See `Archive`."""


DEFAULT_STRATEGY = SearchStrategy()


def explore_game(
    game: str,
    config: SearchConfig,
    seed: int,
    pool: WorkerPool,
    archive_path: Path | None = None,
    target_score: int | None = None,
    strategy: SearchStrategy = DEFAULT_STRATEGY,
) -> SearchState:
    """Search until `config.frames` or `target_score`, resuming from `archive_path` if it exists."""
    search = create_game_search(game, config, seed, strategy)
    metadata = make_archive_metadata(game, config, seed, strategy)
    if archive_path:
        check_writable(archive_path)
        if archive_path.exists():
            search = _resume_search(search, metadata, archive_path, config.frames, pool)
    try:
        run_search(search, config.frames, pool, metadata, archive_path, target_score)
    except emulator.InvalidStateError:
        if not archive_path:
            raise
        raise serialization.make_corrupt_archive_error(archive_path) from None
    return search


def explore_with_default_archive(
    path_stem: Path,
    game: str,
    config: SearchConfig,
    seed: int,
    pool: WorkerPool,
    target_score: int | None = None,
    strategy: SearchStrategy = DEFAULT_STRATEGY,
) -> tuple[SearchState, Path]:
    """Call `explore_game` with the archive `path_stem`.DIGEST.archive, which is also returned.

    The digest is of the search's settings, so the archive of another search is never replaced.
    """
    settings = make_archive_metadata(game, config, seed, strategy).settings
    name = f"{path_stem.name}.{hashlib.sha256(repr(settings).encode()).hexdigest()[:8]}"
    explore = partial(
        explore_game, game, config, seed, pool, target_score=target_score, strategy=strategy
    )
    try:
        archive_path = path_stem.with_name(f"{name}.archive")
        return explore(archive_path), archive_path
    except BudgetExceededError:
        archive_path = path_stem.with_name(f"{name}-{config.frames}.archive")
        return explore(archive_path), archive_path


def run_search(
    search: SearchState,
    frame_budget: int,
    pool: WorkerPool,
    metadata: ArchiveMetadata,
    archive_path: Path | None,
    target_score: int | None = None,
) -> None:
    """Advance `search` with a progress bar. Save it periodically, on Ctrl-C and at the end."""
    timer = SaveIntervalTimer()
    with (
        make_progress_bar("explore", frame_budget, "frames", initial=search.frame_count) as bar,
        defer_interrupt() as interrupt,
    ):
        for phase in advance_search(search, frame_budget, pool, target_score):
            is_interrupted = interrupt.is_set()
            if (
                archive_path
                and phase != SearchPhase.FINISHING
                and (is_interrupted or timer.is_due() or phase == SearchPhase.LAST_RESUMABLE)
            ):
                with timer.time_save():
                    serialization.save_search(search, metadata, archive_path)
            if is_interrupted:
                break
            metrics = search.get_metrics()
            level_text = f", level {metrics.level + 1}" if metrics.level else ""
            counts_text = f"rooms {metrics.rooms}, cells {metrics.cells}"
            bar.set_postfix_str(f"score {metrics.score}{level_text}, {counts_text}", refresh=False)
            bar.update(search.frame_count - bar.n)
        bar.update(search.frame_count - bar.n)


def render_entry(search: SearchState, entry: ArchiveEntry) -> np.ndarray:
    """Return the RGB screen one step after `entry`, because a restore renders nothing."""
    env = cast(
        emulator.Emulator, search.context.return_to_cell(search.get_cell_restore_data(entry))
    )
    env.repeat_action(emulator.NOOP)
    return env.get_rgb_screen()


def create_game_search(
    game: str, config: SearchConfig, seed: int, strategy: SearchStrategy = DEFAULT_STRATEGY
) -> SearchState:
    context = RolloutContext(
        get_env=partial(emulator.get_shared_emulator, game, EmulatorConfig(config.action_set)),
        cells=strategy.cells or registry.parse_cell_representation(config.cells, game),
        restores_state=_should_restore_state(game, config),
        policy=strategy.policy,
    )
    search = create_search(
        context,
        seed,
        compute_weights=strategy.compute_weights or WEIGHT_FUNCTIONS[config.selection],
        batch_size=config.batch_size,
        demonstrations=strategy.demonstrations,
        step_cost=strategy.step_cost,
    )
    return replace(search, is_finished=strategy.is_finished, plan_waits=strategy.plan_waits)


def make_archive_metadata(
    game: str, config: SearchConfig, seed: int, strategy: SearchStrategy = DEFAULT_STRATEGY
) -> ArchiveMetadata:
    settings = {
        "game": game,
        "cells": registry.get_canonical_cell_name(config.cells, game),
        "selection": config.selection,
        "return_by": "restore" if _should_restore_state(game, config) else "replay",
        "batch": config.batch_size,
        "seed": seed,
    }
    # An archive without this key has the reduced action set.
    if config.action_set != "reduced":
        settings["action_set"] = config.action_set
    if strategy.cells:
        settings |= GUIDED_SETTINGS
    if strategy.digest:
        settings["guide"] = strategy.digest
    return ArchiveMetadata(
        settings=settings,
        rom_sha256=emulator.compute_rom_sha256(game),
        ale_version=ale_py.__version__,
    )


def _should_restore_state(game: str, config: SearchConfig) -> bool:
    return config.return_by == "restore" and get_game_spec(game).supports_state_restore


def _resume_search(
    initial_search: SearchState,
    expected: ArchiveMetadata,
    path: Path,
    frame_budget: int,
    pool: WorkerPool,
) -> SearchState:
    stored, arrays = serialization.load_archive(path)
    for name in expected.settings | stored.settings:
        stored_value = stored.settings.get(name)
        if stored_value != (expected_value := expected.settings.get(name)):
            raise LongplayError(
                f"{path} is a search with {name} {stored_value}, not {expected_value}; "
                "use the same value, or another archive"
            )
    if stored.rom_sha256 != expected.rom_sha256:
        raise LongplayError(f"{path} was made on another ROM; use that ROM, or another archive")
    search = serialization.restore_search(initial_search, arrays)
    if search.min_frame_budget > frame_budget:
        raise BudgetExceededError(
            f"frames is {frame_budget}, but the archive {path} needs at least "
            f"{search.min_frame_budget}; raise frames or use another archive"
        )
    logger.warning("Resuming from %s, at %s frames.", path, f"{search.frame_count:,}")
    if stored.ale_version != expected.ale_version:
        logger.warning("It is from ale-py %s, so its states are rebuilt.", stored.ale_version)
        search, dropped_count = rebuild_states(search, initial_search.archive, pool)
        if dropped_count:
            backup_path = _back_up_archive(path)
            logger.warning(
                "%d trajectories now give other results; they remain in %s.",
                dropped_count,
                backup_path,
            )
    return search


def _back_up_archive(path: Path) -> Path:
    """Copy `path` to the first unused name among PATH.old, PATH.old-2 and so on, and return it."""
    suffixes = chain([".old"], (f".old-{number}" for number in count(2)))
    candidates = (path.with_name(path.name + suffix) for suffix in suffixes)
    backup_path = next(candidate for candidate in candidates if not lexists(candidate))
    with write_atomically(backup_path) as temporary_path:
        shutil.copyfile(path, temporary_path)
    return backup_path
