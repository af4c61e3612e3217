"""Go-Explore's frame rate as a fraction of the bare emulator's, for each cell representation.

The two alternate on all cores, so that load on the machine slows both. Saving the archive is
included and start-up is not. The large archive holds copies of the small one's entries, each with
its own node and state: domain cells would take hours to reach 100,000.
"""

import resource
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks.baselines import measure_emulator_rate
from longplay.common.executors import LocalPool, WorkerPool, get_core_count
from longplay.envs.games import DEFAULT_GAME
from longplay.exploration.go_explore.archive import Archive
from longplay.exploration.go_explore.atari import (
    create_game_search,
    make_archive_metadata,
    run_search,
)
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.search import SearchState
from longplay.exploration.go_explore.serialization import CELL_COLUMNS

TRIAL_COUNT = 3
FRAMES_PER_TRIAL = 150_000
LARGE_CELL_COUNT = 100_000
CELL_FUNCTION_SOURCE = """
def cell(ale):
    ram = ale.getRAM()
    return ram[3], ram[42] // 8, ram[43] // 16
"""


def pad_archive(archive: Archive) -> None:
    original_count = len(archive.entries)
    for index in range(original_count, LARGE_CELL_COUNT):
        entry = archive.entries[index % original_count]
        state_copy = bytes(bytearray(entry.compressed_state))
        archive.entries.append(
            entry._replace(node=entry.node.extend(b""), compressed_state=state_copy)
        )
        archive.index_by_cell[b"copy", b"%d" % index] = index
        for name in CELL_COLUMNS.values():
            column = getattr(archive, name)
            column.append(column[index % original_count])


def measure_total_emulator_rate(pool: WorkerPool, episode_count: int) -> float:
    core_count = get_core_count()
    return sum(pool.map(measure_emulator_rate, range(core_count), [episode_count] * core_count))


def measure_relative_rate(
    search: SearchState, config: SearchConfig, archive_path: Path, pool: WorkerPool
) -> float:
    metadata = make_archive_metadata(DEFAULT_GAME, config, search.seed)
    emulator_rate = duration_s = 0.0
    for trial in range(1, TRIAL_COUNT + 1):
        # In real use, a large archive is saved less than once in all these trials.
        should_save = trial == TRIAL_COUNT or len(search.archive.entries) < LARGE_CELL_COUNT
        emulator_rate += measure_total_emulator_rate(pool, episode_count=40) / TRIAL_COUNT
        frame_budget = search.frame_count + FRAMES_PER_TRIAL
        start_time = time.perf_counter()
        run_search(search, frame_budget, pool, metadata, archive_path if should_save else None)
        duration_s += time.perf_counter() - start_time
    return TRIAL_COUNT * FRAMES_PER_TRIAL / duration_s / emulator_rate


def main(directory: Path) -> None:
    (directory / "cells.py").write_text(CELL_FUNCTION_SOURCE)
    print(f"{'cells':10}{'early':>8}{f'{LARGE_CELL_COUNT:,} cells':>16}")
    with LocalPool() as pool:
        measure_total_emulator_rate(pool, episode_count=1)  # Starts the workers.
        for name in sys.argv[1:] or ("pixels", "dynamic", "domain", "ram", "function"):
            config = SearchConfig(
                cells=f"{directory}/cells.py:cell" if name == "function" else name
            )
            search = create_game_search(DEFAULT_GAME, config, seed=0)
            small_rate = measure_relative_rate(search, config, directory / "archive", pool)
            pad_archive(search.archive)
            large_rate = measure_relative_rate(search, config, directory / "archive", pool)
            print(f"{name:10}{small_rate:8.0%}{large_rate:16.0%}", flush=True)
        worker_bytes = sum(child.memory_info().rss for child in psutil.Process().children())
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 + worker_bytes
    print(f"Peak memory, workers included: {peak_bytes / 1e6:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
