"""Measure how well `longplay explore --guide` recovers a trajectory, against the console's RAM.

    python -m benchmarks.follow_scores RUN.json --embedder PATH --look 700 [--minutes 5]
    python -m benchmarks.follow_scores VIDEO --embedder PATH --rooms 1,0,4

A trajectory is first rendered to a capture. For a video, `--rooms` lists the rooms that it shows.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.baselines import measure_emulator_rate
from longplay.common.executors import LocalPool, get_core_count
from longplay.embedder.metadata import read_embedder_metadata
from longplay.envs.frames import FRAMES_PER_SECOND
from longplay.envs.trajectory import (
    Trajectory,
    load_trajectory,
    make_initial_emulator,
    make_trajectory,
)
from longplay.video.simulate import render_capture, sample_capture_style


class TrajectoryGroundTruth(NamedTuple):
    rooms: list[int]
    death_count: int
    productive_frames: int
    """Excludes each fatal attempt, which begins at the last pickup, room change or death."""


def truncate_trajectory(trajectory: Trajectory, minutes: float) -> Trajectory:
    frame_count = round(minutes * 60 * FRAMES_PER_SECOND)
    actions = np.repeat(*np.transpose(trajectory.actions))[:frame_count]
    score = make_initial_emulator(trajectory).run_frames(actions.tolist())
    truncated = make_trajectory(trajectory.game, actions, score, frames_per_action=1)
    return truncated.model_copy(update={"set_ram": trajectory.set_ram})


def compute_ground_truth(trajectory: Trajectory) -> TrajectoryGroundTruth:
    emulator = make_initial_emulator(trajectory)
    rows = [
        (emulator.repeat_action(action, 1), emulator.read_room(), emulator.get_lives())
        for action in np.repeat(*np.transpose(trajectory.actions)).tolist()
    ]
    score_deltas, rooms, lives = np.array(rows).T
    deaths = np.flatnonzero(np.diff(lives) < 0)
    room_changes = np.flatnonzero(np.diff(rooms))
    events = np.unique([0, *deaths, *room_changes, *np.flatnonzero(score_deltas > 0)])
    wasted_frames = sum(death - events[events < death].max(initial=0) for death in deaths)
    visited_rooms = [room for room, _ in groupby(rooms.tolist())]
    return TrajectoryGroundTruth(visited_rooms, len(deaths), trajectory.frames - int(wasted_frames))


def compute_ordered_percent(video_rooms: list[int], trajectory_rooms: list[int]) -> float:
    """Return the longest common subsequence with the video's first visits, as a percentage."""
    first_visits = list(dict.fromkeys(video_rooms))
    lengths = np.zeros(len(first_visits) + 1)
    for room in trajectory_rooms:
        lengths[1:] = np.maximum(lengths[1:], lengths[:-1] + np.equal(first_visits, room))
        lengths = np.maximum.accumulate(lengths)
    return round(100 * lengths[-1] / len(first_visits))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--embedder", type=Path, required=True)
    parser.add_argument("--look", type=int, default=0, help="capture style seed")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--rooms", default="")
    parser.add_argument("--frames", default="3000000")
    parser.add_argument("--shorten", default="0")
    parser.add_argument("--seeds", default="0,1,2")
    args = parser.parse_args()
    game = read_embedder_metadata(args.embedder).game
    measure_baseline = partial(measure_emulator_rate, episode_count=25, game=game)
    with tempfile.TemporaryDirectory() as directory, LocalPool() as pool:
        video_path = args.video
        video_rooms = [int(room) for room in args.rooms.split(",") if room]
        source_frames = None
        if video_path.suffix == ".json":
            source = truncate_trajectory(load_trajectory(video_path), args.minutes)
            style = sample_capture_style(args.look)
            video_path = render_capture(source, style, Path(directory) / "capture")
            video_rooms, _, source_frames = compute_ground_truth(source)
            print(f"{args.video.name}: {source.score} points, {source_frames} productive frames")
        for seed in args.seeds.split(","):
            output_path = Path(directory) / f"{seed}.json"
            baseline_rate = sum(pool.map(measure_baseline, range(get_core_count())))
            command = [sys.executable, "-m", "longplay", "explore", "--json", "--game", game]
            command += ["--guide", video_path, "--embedder", args.embedder, "--out", output_path]
            command += ["--frames", args.frames, "--shorten", args.shorten, "--seed", seed]
            start_time = time.perf_counter()
            metrics = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            rate = metrics["frames"] / (time.perf_counter() - start_time)
            rooms, death_count, _ = compute_ground_truth(load_trajectory(output_path))
            row = {key: metrics[key] for key in ("score", "frames", "followed", "lost_at_s")}
            row["fraction_of_emulator_rate"] = round(rate / baseline_rate, 2)
            row["deaths"] = death_count
            row["second_room"] = rooms[1:2]
            if video_rooms:
                row["rooms_in_order"] = compute_ordered_percent(video_rooms, rooms)
            else:
                row["rooms"] = rooms
            if source_frames:
                row["relative_length"] = round(metrics["run_frames"] / source_frames, 2)
            print(args.video.name, f"seed {seed}", json.dumps(row), flush=True)


if __name__ == "__main__":
    main()
