"""The inputs of the throughput benchmark: one workspace for each scale."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from benchmarks.usage import LONGPLAY_COMMAND, measure_command
from longplay.envs.frames import FRAMES_PER_SECOND
from longplay.pipeline.workspace import paths
from longplay.video.shards import count_frames

BASE_SCALE = 1
LARGE_SCALE = 10
_SAMPLE_DIRECTORY = Path(__file__).parents[1] / paths.SOURCE_TRAJECTORIES_DIR
# These were found by `longplay explore --cells domain`, and cut to ten times a sample's length.
_LONG_DIRECTORY = Path(__file__).parent / "runs"
TRAJECTORY_PATHS = {
    BASE_SCALE: (_SAMPLE_DIRECTORY / "sample-a.json", _SAMPLE_DIRECTORY / "sample-b.json"),
    LARGE_SCALE: (_LONG_DIRECTORY / "long-a.json", _LONG_DIRECTORY / "long-b.json"),
}
CAPTURE_STYLE_SEEDS = {"a": 4, "b": 8}  # Both styles are H.264 in MP4.
BASE_BUDGETS = {
    "frames": 20_000,
    "clips": 40,
    "gradient_steps": 30,
    "comparison_steps": 5,
    "steps": 2048,
    "episodes": 2,
    "video_count": 4,
}


@dataclass(frozen=True)
class BenchmarkWorkspace:
    """A quick-profile workspace with two videos: `a` to follow, and `b` for training."""

    root: Path
    scale: int

    @property
    def directory(self) -> Path:
        return self.root / f"x{self.scale}"

    def get_budget(self, name: str) -> int:
        return self.scale * BASE_BUDGETS[name]

    def get_video_path(self, name: str) -> Path:
        return self.directory / paths.VIDEOS_DIR / name / f"{name}.mp4"

    def count_video_steps(self, name: str) -> int:
        return count_frames(self.directory / paths.SHARDS_DIR / name)

    def read_json(self, path: str | Path) -> Any:
        return json.loads((self.directory / path).read_text())

    def count_trajectory_frames(self, *trajectory_paths: str | Path) -> int:
        return sum(
            count for path in trajectory_paths for _, count in self.read_json(path)["actions"]
        )

    def get_template_values(self) -> dict[str, object]:
        """Return the values of the placeholders in a case's command and description."""
        durations_s = [
            round(self.count_trajectory_frames(f"data/runs/{name}.json") / FRAMES_PER_SECOND)
            for name in CAPTURE_STYLE_SEEDS
        ]
        return {name: self.get_budget(name) for name in BASE_BUDGETS} | {
            "a": self.get_video_path("a").relative_to(self.directory),
            "b": self.get_video_path("b").relative_to(self.directory),
            "duration": f"{durations_s[0]} s",
            "durations": "{} and {} s".format(*durations_s),
        }


def create_workspace(workspace: BenchmarkWorkspace) -> None:
    directory = workspace.directory
    _reinitialize_workspace(directory)
    (directory / paths.SOURCE_TRAJECTORIES_DIR).mkdir(exist_ok=True)
    entries = {}
    for name, path in zip(CAPTURE_STYLE_SEEDS, TRAJECTORY_PATHS[workspace.scale], strict=True):
        source = f"{paths.SOURCE_TRAJECTORIES_DIR}/{name}.json"
        shutil.copyfile(path, directory / source)
        role = "train" if entries else "follow"
        entries[name] = {"source": source, "look": CAPTURE_STYLE_SEEDS[name], "role": role}
    YAML().dump({"demos": entries}, directory / paths.DEMOS_FILE)
    params = YAML().load(directory / paths.PARAMS_FILE)
    params["explore"]["frames"] = workspace.get_budget("frames")
    params["explore"]["clips"] = workspace.get_budget("clips")
    params["embedder"]["steps"] = workspace.get_budget("gradient_steps")
    params["follow"]["frames"] = workspace.get_budget("frames")
    params["score"]["games"] = workspace.get_budget("episodes")
    for section in ("robustify", "imitate", "curious"):
        params[section]["steps"] = workspace.get_budget("steps")
    YAML().dump(params, directory / paths.PARAMS_FILE)


def create_list_workspace(workspace: BenchmarkWorkspace) -> None:
    """Create the nested workspace `list`, whose videos are all copies of one."""
    directory = workspace.directory / "list"
    _reinitialize_workspace(directory)
    entries = {}
    for index in range(workspace.get_budget("video_count")):
        source = f"data/v{index}.mp4"
        shutil.copyfile(workspace.get_video_path("a"), directory / source)
        entries[f"v{index}"] = {"source": source, "role": "train" if entries else "follow"}
    YAML().dump({"demos": entries}, directory / paths.DEMOS_FILE)


def create_unprepared_workspace(workspace: BenchmarkWorkspace) -> None:
    """Create the nested workspace `unprepared`, which lists both videos as files."""
    directory = workspace.directory / "unprepared"
    _reinitialize_workspace(directory)
    for name in CAPTURE_STYLE_SEEDS:
        measure_command(directory, *LONGPLAY_COMMAND, "add", workspace.get_video_path(name))


def copy_large_embedder(workspace: BenchmarkWorkspace) -> None:
    """Use the large scale's embedder. The base scale trains too briefly to locate the player."""
    if workspace.scale != LARGE_SCALE:
        source = BenchmarkWorkspace(workspace.root, LARGE_SCALE).directory / paths.EMBEDDER_DIR
        shutil.copytree(source, workspace.directory / paths.EMBEDDER_DIR, dirs_exist_ok=True)


def remove_episodes(agent_name: str, workspace: BenchmarkWorkspace) -> None:
    shutil.rmtree(workspace.directory / "episodes" / agent_name, ignore_errors=True)


def _reinitialize_workspace(directory: Path) -> None:
    shutil.rmtree(directory, ignore_errors=True)
    measure_command(directory.parent, *LONGPLAY_COMMAND, "init", directory, "--empty")
