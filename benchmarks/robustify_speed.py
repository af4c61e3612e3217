"""Compare the sustained frame rate of the route method with the bare emulator's on all cores.

    python -m benchmarks.robustify_speed data/runs/sample-a.json
    python -m benchmarks.robustify_speed RUN.json --ppo overlap=false

The emulator is timed before and after training. Start-up and the first tenth of training are
excluded.
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from benchmarks.baselines import measure_emulator_rate
from longplay.common.executors import get_core_count
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.trajectory import load_trajectory
from longplay.imitation.robustify import robustify_trajectories
from longplay.imitation.settings import RobustifyConfig
from longplay.rl.ppo import Curve


def measure_parallel_rate(game: str) -> float:
    core_count = get_core_count()
    with ProcessPoolExecutor(core_count, get_context("spawn")) as pool:
        return sum(pool.map(partial(measure_emulator_rate, game=game), range(core_count)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trajectory", type=Path)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--ppo", action="append", default=[], metavar="KEY=VALUE")
    args = parser.parse_args()
    trajectory = load_trajectory(args.trajectory)
    config = RobustifyConfig.model_validate(
        {
            "steps": args.steps,
            "method": "route",
            "actors": get_core_count(),
            "route_ppo": dict(assignment.split("=") for assignment in args.ppo),
        }
    )
    points: list[tuple[float, float]] = []

    def record_time(curve: Curve) -> None:
        points.append((time.perf_counter(), curve[-1]["steps"] or 0))

    rate_before = measure_parallel_rate(trajectory.game)
    robustify_trajectories([trajectory], config, seed=0, log_curve=record_time)
    rate_after = measure_parallel_rate(trajectory.game)
    (start_time, start_steps), (end_time, end_steps) = points[len(points) // 10], points[-1]
    rate = FRAMES_PER_STEP * (end_steps - start_steps) / (end_time - start_time)
    print(
        f"robustify: {rate:,.0f} frames/s; emulator: {rate_before:,.0f} before and "
        f"{rate_after:,.0f} after; ratio {2 * rate / (rate_before + rate_after):.0%}"
    )


if __name__ == "__main__":
    main()
