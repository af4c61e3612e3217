"""Whether `cycle` on two one-hour videos fits in 2 GB, in every way that it can be run.

    python -m benchmarks.cycle_memory WORKSPACE [--minutes 60]

WORKSPACE has the samples, and has run `dvc repro train-embedder`. Two of its captures are looped.
"""

import shutil
import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.usage import FFMPEG_COMMAND, LONGPLAY_COMMAND, measure_command
from longplay.pipeline.workspace import paths

LIMIT_MB = 2000
ROLES_BY_SAMPLE = {"a": "follow", "d": "test"}
COMMANDS = (
    "cycle a d",
    "cycle a d --pictures embedder",
    "cycle a d --embedder pixels --pictures pixels",
    "stage cycle",
)


def make_workspace(workspace: Path, source_workspace: Path, minutes: int) -> None:
    measure_command(workspace, *LONGPLAY_COMMAND, "init", ".", "--empty")
    for directory in (paths.EMBEDDER_DIR, paths.EXPLORE_TRAJECTORIES_DIR):
        shutil.copytree(source_workspace / directory, workspace / directory)
    for name, role in ROLES_BY_SAMPLE.items():
        (clip,) = (source_workspace / paths.VIDEOS_DIR / f"sample-{name}").iterdir()
        loop_options = "-stream_loop", -1, "-i", clip, "-t", 60 * minutes, "-c", "copy", clip.name
        measure_command(workspace, *FFMPEG_COMMAND, *loop_options)
        measure_command(
            workspace, *LONGPLAY_COMMAND, "add", clip.name, "--name", name, "--role", role
        )
    measure_command(workspace, *LONGPLAY_COMMAND, "prepare")
    measure_command(workspace, *LONGPLAY_COMMAND, "stage", "roles")


def main(workspace: Path) -> None:
    parser = ArgumentParser(description="The peak memory of cycle on two long videos.")
    parser.add_argument("workspace", type=Path)
    parser.add_argument("--minutes", type=int, default=60)
    arguments = parser.parse_args()
    make_workspace(workspace, arguments.workspace.resolve(), arguments.minutes)
    print("| Command | Seconds | CPU s | Peak MB |\n|---|---|---|---|")
    max_peak_mb = 0.0
    for command in COMMANDS:
        seconds, cpu_seconds, peak_mb, _ = measure_command(
            workspace, *LONGPLAY_COMMAND, *command.split()
        )
        print(f"| `{command}` | {seconds:.0f} | {cpu_seconds:.0f} | {peak_mb:,.0f} |", flush=True)
        max_peak_mb = max(max_peak_mb, peak_mb)
    if max_peak_mb > LIMIT_MB:
        sys.exit(f"cycle took over {LIMIT_MB:,} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
