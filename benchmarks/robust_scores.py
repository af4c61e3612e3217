"""Time the stages from one video to a policy, and score that policy against open-loop replay.

    python -m benchmarks.robust_scores RUN.json DIR --look 800
    python -m benchmarks.robust_scores VIDEO DIR --profile quick --protocols sticky
    python -m benchmarks.robust_scores VIDEO DIR --set follow.beyond=false

A trajectory is first rendered (to an mp4 if `--look` is a multiple of 4), and the workspace gets
only that video. If DIR is already a workspace, the video replaces the previous one, and the times
cover only the stages that rerun.
"""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from ruamel.yaml import YAML

from longplay.envs.games import DEFAULT_GAME
from longplay.envs.trajectory import load_trajectory
from longplay.video.simulate import render_capture, sample_capture_style


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--look", type=int, default=0, help="capture style seed")
    parser.add_argument("--profile", default="full")
    parser.add_argument("--set", action="append", default=[], metavar="PARAM=VALUE")
    parser.add_argument("--protocols", default="noops,sticky")
    args = parser.parse_args()
    directory = args.directory.resolve()

    def run_module(*arguments: object) -> str:
        command = [sys.executable, "-m", *map(str, arguments)]
        return subprocess.check_output(command, cwd=directory, text=True)

    directory.mkdir(parents=True, exist_ok=True)
    video_path = args.video.resolve()
    game = DEFAULT_GAME
    if video_path.suffix == ".json":
        trajectory = load_trajectory(video_path)
        game = trajectory.game
        style = sample_capture_style(args.look)
        video_path = render_capture(trajectory, style, directory / video_path.stem)
    if (directory / "dvc.yaml").exists():
        run_module("longplay", "remove", "video")
    else:
        run_module("longplay", "init", ".", "--empty", "--game", game, "--profile", args.profile)
    params_path = directory / "params.yaml"
    yaml = YAML()
    params = yaml.load(params_path)
    for key, value in (assignment.split("=") for assignment in args.set):
        section, name = key.split(".")
        params[section][name] = yaml.load(value)
    yaml.dump(params, params_path)
    run_module("longplay", "add", video_path, "--name", "video", "--role", "follow")
    for stage in ("explore", "follow", "robustify"):
        start_time = time.perf_counter()
        run_module("dvc", "repro", stage)
        print(f"up to {stage}: {(time.perf_counter() - start_time) / 60:.1f} minutes", flush=True)
    for stage in ("follow", "robustify"):
        print(json.dumps(json.loads((directory / f"metrics/{stage}.json").read_text())))
    for agent in ("models/robust", "results/follow/run.json"):
        for protocol in args.protocols.split(","):
            output = run_module("longplay", "play", agent, "--protocol", protocol, "--json")
            print(agent, output, end="")


if __name__ == "__main__":
    main()
