"""The throughput benchmark's case for every command and stage: its arguments and its baseline."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.baselines import (
    Timing,
    time_decode,
    time_digest,
    time_emulator,
    time_encode,
    time_pytorch,
)
from benchmarks.workspaces import (
    BASE_SCALE,
    LARGE_SCALE,
    BenchmarkWorkspace,
    copy_large_embedder,
    create_list_workspace,
    create_unprepared_workspace,
    remove_episodes,
)
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.pipeline.workspace import paths

CONTROL_CLIP_FRAMES = 500  # The approximate number of frames emulated per clip of control pairs.
TRAJECTORY_A = "data/runs/a.json"
TRAIN_EMBEDDER = "stage train-embedder"
ONE_VIDEO = "a capture of {duration}"
TWO_VIDEOS = "captures of {durations}"

Baseline = Callable[[BenchmarkWorkspace, Any], list[Timing]]
"""Its second argument is the command's JSON output, or None without --json."""


@dataclass(frozen=True)
class Case:
    name: str
    command: str
    """A template for `get_template_values`. The directory `out` is removed before each case."""
    description: str
    baseline: Baseline | None = None
    """None if the command does almost nothing but start."""
    dependencies: tuple[str, ...] = ()
    """The cases whose outputs it reads."""
    set_up: Callable[[BenchmarkWorkspace], None] | None = None
    working_directory: str = "."
    scales: tuple[int, ...] = (BASE_SCALE, LARGE_SCALE)


def _make_stage_case(
    name: str, description: str, baseline: Baseline | None, *dependencies: str, **options: Any
) -> Case:
    return Case(f"stage {name}", f"stage {name}", description, baseline, dependencies, **options)


def _make_video_cases(video_name: str, suffix: str, description: str) -> list[Case]:
    def time_fetch(workspace: BenchmarkWorkspace, _: Any) -> list[Timing]:
        video_path = workspace.get_video_path(video_name)
        return [_time_replay(workspace, f"data/runs/{video_name}.json"), time_encode(video_path)]

    return [
        Case(f"stage fetch{suffix}", f"stage fetch {video_name}", description, time_fetch),
        Case(
            f"stage align{suffix}",
            f"stage align {video_name}",
            "that capture",
            lambda workspace, _: [time_decode(workspace.get_video_path(video_name))],
            dependencies=(f"stage fetch{suffix}",),
        ),
    ]


def _time_replay(workspace: BenchmarkWorkspace, path: str | Path = TRAJECTORY_A) -> Timing:
    return time_emulator(workspace.count_trajectory_frames(path), core_count=1)


def _time_embedding(workspace: BenchmarkWorkspace) -> Timing:
    return time_pytorch(f"embed {workspace.count_video_steps('a')}")


def _list_cycle_jobs(workspace: BenchmarkWorkspace) -> tuple[str, str]:
    a_steps, b_steps = map(workspace.count_video_steps, "ab")
    return f"embed {a_steps + b_steps}", f"match {a_steps} {b_steps}"


def _time_cycle_stage(workspace: BenchmarkWorkspace, _: Any) -> list[Timing]:
    """Time the stage on three videos, of which the search's best trajectory is the third."""
    a_steps, b_steps = map(workspace.count_video_steps, "ab")
    frame_count = workspace.count_trajectory_frames(paths.EXPLORE_TRAJECTORIES_DIR / "best-1.json")
    search_steps = frame_count // FRAMES_PER_STEP
    sizes = f"{a_steps} {b_steps}", f"{a_steps + b_steps} {search_steps}"
    match_jobs = [f"{job} {size}" for job in ("match", "match_pixels") for size in sizes]
    embed_job = f"embed {a_steps + b_steps + search_steps}"
    return [time_emulator(frame_count, core_count=1), time_pytorch(embed_job, *match_jobs)]


def _time_training(workspace: BenchmarkWorkspace, _: Any, agent_count: int = 1) -> list[Timing]:
    """Return a lower bound without the optimization, which ppo_speed.py measures."""
    frame_count = agent_count * FRAMES_PER_STEP * workspace.get_budget("steps")
    return [time_emulator(frame_count), time_pytorch()]


def _time_guided_search(workspace: BenchmarkWorkspace, metrics: Any) -> list[Timing]:
    return [time_emulator(metrics["frames"]), _time_embedding(workspace)]


def _time_evaluation(
    agent_name: str, workspace: BenchmarkWorkspace, _: Any, video_path: str | None = None
) -> list[Timing]:
    """Time the episodes that `play` saved, which a scoring stage also plays."""
    episode_paths = (workspace.directory / "episodes" / agent_name).iterdir()
    timings = [time_emulator(workspace.count_trajectory_frames(*episode_paths)), time_pytorch()]
    if video_path:
        timings.append(time_encode(workspace.directory / video_path))
    return timings


FETCH_CASES = "stage fetch", "stage fetch b"
LIST_OPTIONS: dict[str, Any] = {
    "dependencies": ("stage fetch",),
    "set_up": create_list_workspace,
    "working_directory": "list",
}
EMBEDDER_OPTIONS: dict[str, Any] = {
    "dependencies": (TRAIN_EMBEDDER,),
    "set_up": copy_large_embedder,
}

CASES = [
    Case("--help", "--help", "none", scales=(BASE_SCALE,)),
    Case("init", "init out/new", "none", scales=(BASE_SCALE,)),
    *_make_video_cases("a", "", "a trajectory of {duration}, to render"),
    *_make_video_cases("b", " b", "another trajectory, the second of {durations}, to render"),
    Case(
        "add",
        "add ../{b}",
        "a video, added to {video_count}",
        **LIST_OPTIONS | {"dependencies": FETCH_CASES},
    ),
    Case("remove", "remove v1", "{video_count} videos", **LIST_OPTIONS),
    Case("list", "list", "{video_count} videos", **LIST_OPTIONS),
    Case(
        "stage check",
        "stage check",
        "{video_count} videos",
        lambda workspace, _: [time_digest(workspace.directory / "list" / "data")],
        **LIST_OPTIONS,
    ),
    Case(
        "prepare",
        "prepare",
        TWO_VIDEOS,
        lambda workspace, _: [time_decode(workspace.get_video_path(name)) for name in "ab"],
        dependencies=FETCH_CASES,
        set_up=create_unprepared_workspace,
        working_directory="unprepared",
    ),
    Case(
        "inspect",
        "inspect {a} --out out/sheet.png",
        ONE_VIDEO,
        lambda workspace, _: [time_decode(workspace.get_video_path("a"))],
        dependencies=("stage fetch",),
    ),
    _make_stage_case(
        "roles",
        TWO_VIDEOS,
        lambda workspace, _: [time_digest(workspace.directory / paths.SHARDS_DIR)],
        "stage align",
        "stage align b",
    ),
    Case(
        "explore",
        "explore --frames {frames} --out out/run.json --json",
        "{frames:,} frames",
        lambda _, metrics: [time_emulator(metrics["frames"])],
    ),
    _make_stage_case(
        "explore",
        "{frames:,} frames, {clips} clips",
        lambda workspace, _: [
            time_emulator(
                workspace.get_budget("frames") + CONTROL_CLIP_FRAMES * workspace.get_budget("clips")
            )
        ],
    ),
    Case(
        "replay",
        f"replay {TRAJECTORY_A}",
        "a trajectory of {duration}",
        lambda workspace, _: [_time_replay(workspace)],
    ),
    Case(
        "replay --video",
        f"replay {TRAJECTORY_A} --video out/run.mp4",
        "a trajectory of {duration}",
        lambda workspace, _: [
            _time_replay(workspace),
            time_encode(workspace.directory / "out/run.mp4"),
        ],
    ),
    _make_stage_case(
        "train-embedder",
        "{gradient_steps} steps on " + TWO_VIDEOS,
        lambda workspace, _: [time_pytorch(f"train {workspace.get_budget('gradient_steps')}")],
        "stage roles",
        "stage explore",
    ),
    Case(
        "embed",
        "embed {a} --out out/embeddings.npz",
        ONE_VIDEO + ", not yet aligned",
        lambda workspace, _: [
            time_decode(workspace.get_video_path("a")),
            _time_embedding(workspace),
        ],
        **EMBEDDER_OPTIONS,
    ),
    Case(
        "cycle",
        "cycle a b",
        TWO_VIDEOS,
        lambda workspace, _: [time_pytorch(*_list_cycle_jobs(workspace))],
        **EMBEDDER_OPTIONS,
    ),
    Case(
        "stage cycle",
        "stage cycle",
        TWO_VIDEOS + ", and a trajectory",
        _time_cycle_stage,
        **EMBEDDER_OPTIONS,
    ),
    Case(
        "compare embedders",
        "compare embedders a b --train work/explore/runs/best-1.json "
        "--rows default --steps {comparison_steps}",
        "the default embedder, {comparison_steps} steps, " + TWO_VIDEOS,
        lambda workspace, _: [
            time_pytorch(
                f"train {workspace.get_budget('comparison_steps')}", *_list_cycle_jobs(workspace)
            )
        ],
        dependencies=("stage roles", "stage explore"),
    ),
    Case(
        "stage checkpoints",
        "stage checkpoints",
        ONE_VIDEO,
        lambda workspace, _: [_time_embedding(workspace)],
        **EMBEDDER_OPTIONS,
    ),
    Case(
        "explore --guide",
        "explore --guide a --frames {frames} --out out/run.json --json",
        ONE_VIDEO + ", {frames:,} frames",
        _time_guided_search,
        **EMBEDDER_OPTIONS,
    ),
    Case(
        "stage follow",
        "stage follow",
        ONE_VIDEO + ", {frames:,} frames",
        lambda workspace, _: [
            *_time_guided_search(workspace, workspace.read_json("metrics/follow.json")["guided"]),
            time_encode(workspace.directory / paths.FOLLOW_RESULTS_DIR / "beside.mp4"),
        ],
        **EMBEDDER_OPTIONS,
    ),
    Case(
        "robustify",
        f"robustify {TRAJECTORY_A} --steps {{steps}} --out out/agent",
        "a trajectory of {duration}, {steps:,} steps",
        _time_training,
    ),
    _make_stage_case(
        "robustify", "the recovered trajectory, {steps:,} steps", _time_training, "stage follow"
    ),
    _make_stage_case("imitate", "{steps:,} steps", _time_training, "stage checkpoints"),
    Case(
        "play",
        f"play {paths.ROBUST_AGENT_DIR} --episodes {{episodes}} --runs episodes/robust",
        "{episodes} episodes of the robustified agent",
        partial(_time_evaluation, "robust"),
        dependencies=("stage robustify",),
        set_up=partial(remove_episodes, "robust"),
    ),
    Case(
        "play imitation",
        "play models/imitation --episodes {episodes} --runs episodes/imitation",
        "{episodes} episodes of the imitation agent",
        partial(_time_evaluation, "imitation"),
        dependencies=("stage imitate",),
        set_up=partial(remove_episodes, "imitation"),
    ),
    _make_stage_case(
        "score-robust",
        "{episodes} episodes",
        partial(_time_evaluation, "robust", video_path="results/robust/agent.mp4"),
        "play",
    ),
    _make_stage_case(
        "score",
        "{episodes} episodes",
        partial(_time_evaluation, "imitation", video_path="results/agent.mp4"),
        "play imitation",
    ),
    Case(
        "curious",
        "curious --world montezuma_revenge --steps {steps}",
        "RND, {steps:,} steps",
        _time_training,
    ),
    Case("stage curious", "stage curious rnd", "RND, {steps:,} steps", _time_training),
    Case(
        "stage curious-video",
        "stage curious-video rnd",
        "RND, {steps:,} steps",
        _time_training,
        dependencies=("stage checkpoints",),
    ),
    Case(
        "compare explorers",
        "compare explorers --world montezuma_revenge --seeds 1 --steps {steps} --out out/table",
        "PPO and RND, {steps:,} steps each",
        partial(_time_training, agent_count=2),
    ),
    _make_stage_case(
        "report",
        "the results above",
        None,
        "stage cycle",
        "stage score-robust",
        "stage score",
        "stage curious",
    ),
]
CASES_BY_NAME = {case.name: case for case in CASES}
