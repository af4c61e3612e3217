"""Baselines: the work that a command cannot avoid, timed with the underlying tool alone."""

import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.usage import FFMPEG_COMMAND, measure_command
from longplay.common.executors import get_core_count
from longplay.envs.emulator import get_shared_emulator, sample_repeated_actions
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.games import DEFAULT_GAME

BENCHMARK_DIRECTORY = Path(__file__).parent
EPISODE_COUNT = 100
EPISODE_STEPS = 200
EPISODE_FRAMES = EPISODE_STEPS * FRAMES_PER_STEP


class Timing(NamedTuple):
    """One term of a baseline."""

    name: str
    seconds: float
    cpu_seconds: float


def measure_emulator_rate(
    seed: int, episode_count: int = EPISODE_COUNT, game: str = DEFAULT_GAME
) -> float:
    """Return the frames per second of random actions on one core, without reading the screen."""
    emulator = get_shared_emulator(game)
    rng = np.random.default_rng(seed)
    start_time = time.perf_counter()
    for _ in range(episode_count):
        emulator.restore_state(emulator.initial_state)
        for action in sample_repeated_actions(emulator.action_set, EPISODE_STEPS, rng):
            emulator.repeat_action(action)
    return episode_count * EPISODE_FRAMES / (time.perf_counter() - start_time)


def time_emulator(frame_count: int, core_count: int | None = None) -> Timing:
    """Estimate the time to emulate `frame_count` frames on `core_count` cores, by default all."""
    rate, cpu_rate = _measure_parallel_rates(core_count or get_core_count())
    return Timing(f"emulator, {frame_count:,} frames", frame_count / rate, frame_count / cpu_rate)


def time_pytorch(*jobs: str) -> Timing:
    """Time the `jobs` of plain_torch.py, including the import of PyTorch."""
    name = f"PyTorch: {', '.join(jobs)}" if jobs else "PyTorch import"
    return _time_command(name, sys.executable, BENCHMARK_DIRECTORY / "plain_torch.py", *jobs)


def time_decode(video_path: Path) -> Timing:
    return _time_command("ffmpeg decode", *FFMPEG_COMMAND, "-i", video_path, "-f", "null", "-")


def time_encode(video_path: Path) -> Timing:
    output_options = "-c:v", "libx264", "-preset", "veryfast", "-c:a", "aac", "-f", "null", "-"
    return _time_command("ffmpeg re-encode", *FFMPEG_COMMAND, "-i", video_path, *output_options)


def time_digest(directory: Path) -> Timing:
    paths = [str(path) for path in directory.rglob("*") if path.is_file()]
    source = f"import hashlib\nfor path in {paths}: hashlib.file_digest(open(path, 'rb'), 'sha256')"
    return _time_command("Python, SHA-256", sys.executable, "-c", source)


@cache
def _measure_parallel_rates(core_count: int) -> tuple[float, float]:
    """Return the frames per second of wall time on `core_count` cores, and of CPU time."""
    start_cpu_time = os.times().children_user
    with ProcessPoolExecutor(core_count, get_context("fork")) as pool:
        rate = sum(pool.map(measure_emulator_rate, range(core_count)))
    cpu_seconds = os.times().children_user - start_cpu_time
    return rate, core_count * EPISODE_COUNT * EPISODE_FRAMES / cpu_seconds


@cache
def _time_command(name: str, *command: object) -> Timing:
    usage = measure_command(BENCHMARK_DIRECTORY, *command)
    return Timing(name, usage.seconds, usage.cpu_seconds)
