"""How often alignment detects the screen, start and end in captures of the given trajectories.

python -m benchmarks.find_gameplay RUN.json ... [--captures 100] [--first-seed 0] [--mid-game]
"""

import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import typer

from longplay.common.executors import LocalPool
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.envs.trajectory import iterate_step_screens, load_trajectory
from longplay.pipeline.workspace.room_cache import load_room_templates
from longplay.video.alignment.align import align_video
from longplay.video.alignment.screen_detection import GameNotFoundError
from longplay.video.probe import probe_video
from longplay.video.trim import Trim
from tests.support.captures import write_capture

OPENING_STEPS = 45
MID_GAME_STEPS = 450


@cache
def load_screens(path: Path) -> list[np.ndarray]:
    return list(iterate_step_screens(load_trajectory(path)))


def run_trial(path: Path, mid_game: bool, seed: int) -> tuple[float, float, float, bool]:
    """Return the errors of the screen, start and end, and whether the start label is correct."""
    all_screens = load_screens(path)
    screens = all_screens[:OPENING_STEPS]
    if mid_game:
        first_step = np.random.default_rng(seed).integers(450, len(all_screens) - MID_GAME_STEPS)
        screens = all_screens[first_step : first_step + MID_GAME_STEPS]
    game = load_trajectory(path).game
    with tempfile.TemporaryDirectory() as directory:
        capture = write_capture(Path(directory) / "capture", screens, seed)
        try:
            with align_video(
                probe_video(capture.path), game, Trim(), load_room_templates
            ) as result:
                metadata = result.metadata
        except GameNotFoundError:
            return np.inf, np.inf, np.inf, False
    end_s = metadata.start_s + result.duration
    return (
        metadata.screen.measure_offset(capture.layout.screen),
        abs(metadata.start_s - capture.start_s) * STEPS_PER_SECOND,
        abs(end_s - capture.start_s - capture.duration_s) * STEPS_PER_SECOND,
        (metadata.begins == "start") != mid_game,
    )


def main(
    runs: list[Path], captures: int = 100, first_seed: int = 0, mid_game: bool = False
) -> None:
    seeds = np.arange(first_seed, first_seed + captures)
    for path in runs:
        with LocalPool() as pool:
            results = list(pool.map(partial(run_trial, path, mid_game), seeds.tolist()))
        screen_errors, start_errors, end_errors, is_label_correct = np.array(results).T
        print(
            f"{path.name}: median error {np.median(screen_errors):.2f} px, "
            f"{np.isinf(screen_errors).sum()} rejected"
        )
        for name, passed in {
            "screen within 2 px": screen_errors <= 2,
            "start within a step": start_errors < 1.1,
            "end within a step": end_errors < 1.1,
            "correct start label": is_label_correct > 0,
        }.items():
            failed_seeds = seeds[~passed]
            print(
                f"  {name:20}{passed.sum():4} of {captures}; failed seeds {failed_seeds}",
                flush=True,
            )


if __name__ == "__main__":
    typer.run(main)
