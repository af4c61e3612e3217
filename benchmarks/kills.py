"""Kill a tiny `dvc repro` at random times, and compare its outputs with an uninterrupted run's.

python -m benchmarks.kills VIDEO [--kills 20] [--seed 0]
"""

import argparse
import random
import tempfile
from pathlib import Path

from tests.support.commands import make_environment, run_command
from tests.support.kills import kill_dvc_repro, read_workspace_files


def create_tiny_workspace(directory: Path, video_path: Path) -> Path:
    run_command(
        directory.parent, "longplay", "init", directory.name, "--profile", "tiny", "--empty"
    )
    run_command(directory, "longplay", "add", video_path.resolve(), "--role", "follow")
    return directory


def main(root: Path, video_path: Path, min_kill_count: int, seed: int) -> None:
    reference_directory = create_tiny_workspace(root / "reference", video_path)
    run_command(reference_directory, "dvc", "repro")
    expected = read_workspace_files(reference_directory)
    rng = random.Random(seed)
    kill_count = 0
    while kill_count < min_kill_count:
        directory = create_tiny_workspace(root / f"killed-{kill_count}", video_path)
        while target := kill_dvc_repro(directory, rng, make_environment()):
            kill_count += 1
            print(f"{kill_count}: killed {target}", flush=True)
        actual = read_workspace_files(directory)
        differing = [path for path in expected | actual if expected.get(path) != actual.get(path)]
        assert not differing, differing
        print(f"All {len(actual)} files equal those of the uninterrupted run.", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory), arguments.video, arguments.kills, arguments.seed)
