"""The frames that Go-Explore needs to reach a score, or to finish the game's first level.

    python -m benchmarks.search_scores GAME CELLS FRAMES GOAL[,GOAL…] SEED[,SEED…] [SELECTION]

A GOAL is a score or `level`. A search stops at the last goal, and is then verified by replay: the
score from the start, and the level in RAM.
"""

import sys

from longplay.common.executors import LocalPool
from longplay.envs.trajectory import replay_trajectory
from longplay.exploration.go_explore.atari import create_game_search
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.search import SearchMetrics, SearchState, advance_search
from longplay.exploration.go_explore.trajectories import (
    extract_best_trajectories,
    make_verified_trajectory,
)


def has_reached(metrics: SearchMetrics, goal: str) -> bool:
    return metrics.level > 0 if goal == "level" else metrics.score >= int(goal)


def count_frames_to_goal(search: SearchState, goal: str) -> int | None:
    return next((metrics.frames for metrics in search.history if has_reached(metrics, goal)), None)


def verify_second_level(game: str, search: SearchState) -> None:
    entry = next(entry for entry in search.archive.entries if entry.ram_position[3])
    trajectory = make_verified_trajectory(game, entry.node.get_actions(), entry.score)
    *_, emulator = replay_trajectory(trajectory)
    *_, level = emulator.read_ram_position()
    assert level == 1


def main(
    game: str, cells: str, frames: str, goal_list: str, seed_list: str, selection: str = "frontier"
) -> None:
    config = SearchConfig.model_validate({"cells": cells, "frames": frames, "selection": selection})
    goals = goal_list.split(",")
    with LocalPool() as pool:
        for seed in map(int, seed_list.split(",")):
            search = create_game_search(game, config, seed)
            for _ in advance_search(search, config.frames, pool):
                if has_reached(search.get_metrics(), goals[-1]):
                    break
            (best,), _ = extract_best_trajectories(
                game, search.archive, count=1, shorten_frames=0, seed=seed, pool=pool
            )
            if search.max_level:
                verify_second_level(game, search)
            frames_by_goal = {goal: count_frames_to_goal(search, goal) for goal in goals}
            label = f"{game} {cells} {selection} seed {seed}:"
            print(label, frames_by_goal, search.get_metrics(), best.score, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
