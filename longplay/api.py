"""The commands as typed functions. See docs/python.md.

Workers are spawned, so a script must call these under `if __name__ == "__main__":`. Each function
imports its operation when it is called, so importing this module does not load PyTorch.
"""

from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import BrokenExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from os import PathLike, fspath
from os.path import lexists
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import Field

from longplay.common.config import Config, parse_config
from longplay.common.errors import LongplayError, format_error
from longplay.common.files import check_output_path
from longplay.common.process import start_fork_server
from longplay.common.urls import redact_urls
from longplay.envs.games import ActionSet
from longplay.envs.trajectory import Trajectory, load_trajectory, save_trajectory
from longplay.exploration.config import DEFAULT_ENV, DEFAULT_METHOD
from longplay.exploration.go_explore.config import DEFAULT_COMMAND_FRAMES, SearchConfig
from longplay.imitation.settings import RobustifyConfig
from longplay.pipeline import arguments
from longplay.pipeline.workspace.paths import EMBEDDER_DIR
from longplay.pipeline.workspace.video_list import VideoEntry
from longplay.rl.config import EvaluationConfig

__all__ = [
    "Agent",
    "Curious",
    "Cycles",
    "Embedded",
    "Exploration",
    "Games",
    "Inspection",
    "LongplayError",
    "Robustified",
    "Trajectory",
    "curious",
    "cycle",
    "embed",
    "explore",
    "inspect",
    "load_agent",
    "load_run",
    "play",
    "replay",
    "robustify",
    "save_run",
]

AnyPath = str | PathLike[str]
AnyTrajectory = Trajectory | AnyPath
Timestamp = float | str | None
"""Seconds, or M:SS. With None, it is detected."""
Box = tuple[float, float, float, float]
"""The x, y, width and height of the whole game screen, in displayed pixels."""

_SEARCH_DEFAULTS = SearchConfig()
_ROBUSTIFY_DEFAULTS = RobustifyConfig()
_EVALUATION_DEFAULTS = EvaluationConfig()


@dataclass(frozen=True)
class Exploration:
    """The result of `explore`. In every result, `figures` holds the command's JSON metrics."""

    runs: tuple[Trajectory, ...] = field(repr=False)
    """The trajectories, best first."""
    score: int
    frames: int
    cells: int
    rooms: int
    archive: Path
    verdict: str
    """How closely the trajectory follows `guide`; empty without one."""
    figures: dict[str, Any] = field(repr=False)

    @property
    def run(self) -> Trajectory:
        return self.runs[0]


@dataclass(frozen=True)
class Agent:
    """A directory that holds a complete agent. Each worker of `play` loads its own copy."""

    folder: Path
    game: str
    parameters: int
    """The policy's parameter count."""


@dataclass(frozen=True)
class Robustified:
    agent: Agent
    method: Literal["route", "backward"]
    frames: int
    stalled: bool
    verdict: str
    figures: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Games:
    """The scores and trajectories of evaluation episodes."""

    mean: float
    median: float
    scores: tuple[int, ...]
    runs: tuple[Trajectory, ...] = field(repr=False)
    figures: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Curious:
    mean_return: float
    """The mean over the last training episodes: the command's `return`."""
    coverage: int
    curve: tuple[dict[str, float], ...] = field(repr=False)
    figures: dict[str, Any] = field(repr=False)


@dataclass(frozen=True)
class Inspection:
    screen: Box
    start_s: float
    duration_s: float
    has_audio: bool
    summary: str
    figures: dict[str, Any] = field(repr=False)


@dataclass(frozen=True, eq=False)
class Embedded:
    embeddings: np.ndarray
    """Unit vectors of shape [steps, size]."""
    times: np.ndarray
    """Seconds in the source video, of shape [steps]."""


@dataclass(frozen=True)
class Cycles:
    p: float
    """Two-way cycle-consistency, in percent."""
    p3: float | None
    """Three-way cycle-consistency, or None with fewer than three videos."""
    figures: dict[str, Any] = field(repr=False)


class _NumericArguments(Config):
    """Validates the arguments that belong to no other config class."""

    seed: int = Field(default=0, ge=0, le=arguments.MAX_SEED)
    episodes: int = Field(default=1, ge=1, le=arguments.MAX_EPISODES)
    runs: int = Field(default=1, ge=1)
    until_score: int | None = Field(default=None, ge=1)
    look: int = Field(default=0, ge=0)


@contextmanager
def _convert_errors() -> Iterator[None]:
    """Raise every user error as a `LongplayError`, so that callers catch one type."""
    try:
        yield
    except (LongplayError, OSError) as error:
        message = format_error(error)
        if (redacted_message := redact_urls(message)) != message:
            # The traceback of the cause would print the URL's credentials.
            raise LongplayError(redacted_message) from None
        if isinstance(error, LongplayError):
            raise
        raise LongplayError(message) from error
    except BrokenExecutor as error:
        raise LongplayError(
            'a worker process died, for lack of memory or of `if __name__ == "__main__":` in '
            "your script"
        ) from error


@_convert_errors()
def explore(
    out: AnyPath,
    *,
    game: str | None = None,
    cells: str | None = None,
    frames: int = DEFAULT_COMMAND_FRAMES,
    until_score: int | None = None,
    selection: Literal["frontier", "paper"] = _SEARCH_DEFAULTS.selection,
    return_by: Literal["restore", "replay"] = _SEARCH_DEFAULTS.return_by,
    batch: int = _SEARCH_DEFAULTS.batch_size,
    shorten: int = _SEARCH_DEFAULTS.shorten_frames,
    runs: int = arguments.DEFAULT_TRAJECTORY_COUNT,
    guide: AnyPath | None = None,
    embedder: AnyPath | None = None,
    beyond: bool = False,
    archive: AnyPath | None = None,
    pictures: AnyPath | None = None,
    pool: Literal["local", "ray"] | None = None,
    action_set: ActionSet = _SEARCH_DEFAULTS.action_set,
    seed: int = arguments.DEFAULT_SEED,
    force: bool = False,
) -> Exploration:
    """Search a game with Go-Explore, along the video `guide` if one is given.

    The best trajectory is written to `out`, and the archive beside it. The same call resumes.
    `selection` weights cells by visit count, per region (frontier) or as in the paper. `shorten`
    is a frame budget for shortening the result. `beyond` then searches for a higher score.
    `cells` defaults to pixels or, for `beyond`, to domain if the game has those.
    """
    from longplay.pipeline.operations.explore import ExploreRequest
    from longplay.pipeline.operations.explore_command import list_trajectory_paths, run_explore

    numbers = _parse_numbers("explore", seed=seed, runs=runs, until_score=until_score)
    values: dict[str, Any] = {} if cells is None else {"cells": cells}
    values |= {"selection": selection, "return_by": return_by, "batch": batch}
    values |= {"frames": frames, "shorten": shorten, "action_set": action_set}
    request = ExploreRequest(
        config=parse_config(SearchConfig, values, "explore"),
        game=arguments.resolve_game(game),
        seed=numbers.seed,
        target_score=numbers.until_score,
        trajectory_paths=list_trajectory_paths(Path(out), numbers.runs),
        archive_path=_to_optional_path(archive),
        figure_directory=_to_optional_path(pictures),
        pool_name=pool,
        guide=None if guide is None else fspath(guide),
        embedder_directory=_to_optional_path(embedder),
        beyond=beyond,
        beyond_cells=cells,
    )
    metrics, verdict = run_explore(request, force)
    return Exploration(
        runs=tuple(map(load_trajectory, request.trajectory_paths[: len(metrics["scores"])])),
        **{key: metrics[key] for key in ("score", "frames", "cells", "rooms")},
        archive=Path(metrics["archive"]),
        verdict=verdict,
        figures=metrics,
    )


@_convert_errors()
def load_run(path: AnyPath) -> Trajectory:
    """Read a trajectory. Only `replay` verifies its score."""
    return load_trajectory(Path(path))


@_convert_errors()
def save_run(run: Trajectory, path: AnyPath, *, force: bool = False) -> None:
    """Write the trajectory `run` to the .json file `path`. `force` replaces other content."""
    path = Path(path)
    check_output_path(path, ".json")
    if force or not lexists(path):
        save_trajectory(run, path)
        return
    with suppress(LongplayError):
        if load_trajectory(path) == run:
            return
    raise LongplayError(
        f"{path} already exists with other content; choose another path, or pass force=True"
    )


@_convert_errors()
def replay(run: AnyTrajectory, *, video: AnyPath | None = None, force: bool = False) -> int:
    """Replay the trajectory `run`, verify its score and return it. `video` gets a rendering."""
    from longplay.pipeline.operations.replay import replay_trajectory

    return replay_trajectory(_to_path_or_trajectory(run), _to_optional_path(video), force).score


@_convert_errors()
def robustify(
    runs: AnyTrajectory | Iterable[AnyTrajectory],
    out: AnyPath,
    *,
    steps: int = arguments.DEFAULT_ROBUSTIFY_STEPS,
    method: Literal["auto", "route", "backward"] = _ROBUSTIFY_DEFAULTS.method,
    actors: int = _ROBUSTIFY_DEFAULTS.num_workers,
    action_set: ActionSet = _ROBUSTIFY_DEFAULTS.action_set,
    ppo: Mapping[str, float | str] | None = None,
    seed: int = arguments.DEFAULT_SEED,
    force: bool = False,
) -> Robustified:
    """Train a policy for a stochastic environment from the demonstrations `runs`.

    `out` is a new directory for the agent. `ppo` overrides the method's PPO hyperparameters.
    """
    start_fork_server()
    from longplay.pipeline.operations.robustify import train_robust_agent

    seed = _parse_numbers("robustify", seed=seed).seed
    demonstrations: list[AnyTrajectory] = _to_list(runs)
    metrics, verdict = train_robust_agent(
        [_to_path_or_trajectory(demonstration) for demonstration in demonstrations],
        Path(out),
        overrides={"steps": steps, "method": method, "actors": actors, "action_set": action_set},
        ppo_overrides=ppo or {},
        seed=seed,
        force=force,
    )
    return Robustified(
        agent=load_agent(out),
        **{key: metrics[key] for key in ("method", "frames", "stalled")},
        verdict=verdict,
        figures=metrics,
    )


@_convert_errors()
def load_agent(folder: AnyPath) -> Agent:
    """Open the imitating, robustified or curious agent in `folder`, and validate its files."""
    from longplay.imitation import agents

    agent = agents.load_agent(Path(folder))
    parameter_count = sum(parameter.numel() for parameter in agent.policy.parameters())
    return Agent(Path(folder).resolve(), agent.game, parameter_count)


@_convert_errors()
def play(
    policy: Agent | AnyTrajectory,
    *,
    protocol: Literal["noops", "sticky"] = _EVALUATION_DEFAULTS.protocol,
    episodes: int = _EVALUATION_DEFAULTS.num_episodes,
    max_frames: int = _EVALUATION_DEFAULTS.max_frames,
    video: AnyPath | None = None,
    runs: AnyPath | None = None,
    seed: int = arguments.DEFAULT_SEED,
    force: bool = False,
) -> Games:
    """Evaluate an agent on full episodes or, as a baseline, replay a trajectory open-loop.

    `video` gets the median episode, and the directory `runs` gets every episode's trajectory.
    An episode ends after `max_frames` at the latest.
    """
    start_fork_server()
    from longplay.pipeline.operations.evaluate import play_episodes

    numbers = _parse_numbers("play", seed=seed, episodes=episodes)
    result = play_episodes(
        policy.folder if isinstance(policy, Agent) else _to_path_or_trajectory(policy),
        protocol=protocol,
        episodes=numbers.episodes,
        max_frames=max_frames,
        seed=numbers.seed,
        video_path=_to_optional_path(video),
        trajectory_directory=_to_optional_path(runs),
        force=force,
    )
    metrics: dict[str, Any] = result.get_metrics()
    return Games(
        mean=metrics["mean"],
        median=metrics["median"],
        scores=tuple(result.scores),
        runs=tuple(result.trajectories),
        figures=metrics,
    )


@_convert_errors()
def curious(
    world: str = DEFAULT_ENV,
    method: str = DEFAULT_METHOD,
    *,
    steps: int | None = None,
    embedder: AnyPath | None = None,
    checkpoints: AnyPath | None = None,
    start_from: AnyPath | None = None,
    out: AnyPath | None = None,
    ppo: Mapping[str, float | str] | None = None,
    seed: int = arguments.DEFAULT_SEED,
    force: bool = False,
    **params: float | str,
) -> Curious:
    """Train one agent with the exploration method `method` in the environment `world`.

    `ppo` overrides PPO's hyperparameters. `params` are the command's other options, as `entropy`.
    """
    start_fork_server()
    from longplay.pipeline.operations.curious import train_curious_agent

    result = train_curious_agent(
        world,
        method,
        {**params, "steps": steps, "ppo": ppo or {}},
        seed=_parse_numbers("curious", seed=seed).seed,
        embedder_directory=_to_optional_path(embedder),
        checkpoints_path=_to_optional_path(checkpoints),
        initial_agent_directory=_to_optional_path(start_from),
        output_directory=_to_optional_path(out),
        force=force,
    )
    metrics = result.metrics
    return Curious(metrics["return"], metrics["coverage"], tuple(result.curve), figures=metrics)


@_convert_errors()
def inspect(
    video: AnyPath,
    *,
    game: str | None = None,
    start: Timestamp = None,
    end: Timestamp = None,
    crop: Box | None = None,
    out: AnyPath | None = None,
    force: bool = False,
) -> Inspection:
    """Detect the screen and the gameplay in `video`. `out` gets a contact sheet."""
    from longplay.pipeline.operations.inspect import inspect_video

    values = {"source": fspath(video), "start": start, "end": end, "crop": crop}
    entry = parse_config(VideoEntry, values, "inspect")
    metrics, summary = inspect_video(entry, game, _to_optional_path(out), force)
    return Inspection(
        screen=tuple(metrics["screen"]),
        **{key: metrics[key] for key in ("start_s", "duration_s", "has_audio")},
        summary=summary,
        figures=metrics,
    )


@_convert_errors()
def embed(
    video: AnyPath,
    embedder: AnyPath = EMBEDDER_DIR,
    *,
    start: Timestamp = None,
    end: Timestamp = None,
    crop: Box | None = None,
) -> Embedded:
    """Embed every step of `video`: a file, or the name of a video in the current workspace."""
    from longplay.pipeline.operations.embed import compute_video_embeddings

    values = {"source": fspath(video), "start": start, "end": end, "crop": crop}
    entry = parse_config(VideoEntry, values, "embed")
    return Embedded(*compute_video_embeddings(entry, Path(embedder)))


@_convert_errors()
def cycle(
    videos: Iterable[AnyPath],
    embedder: AnyPath = EMBEDDER_DIR,
    *,
    game: str | None = None,
    look: int = arguments.DEFAULT_STYLE_SEED,
    pictures: AnyPath | None = None,
    force: bool = False,
) -> Cycles:
    """Measure the cycle-consistency of two or more videos, or of trajectory files, once rendered.

    `embedder` is a directory, or the string "pixels" for the baseline. `look` seeds the style in
    which trajectories are rendered.
    """
    from longplay.pipeline.operations.cycle_command import measure_cycles

    sources: list[AnyPath] = _to_list(videos)
    metrics = measure_cycles(
        [fspath(source) for source in sources],
        embedder if isinstance(embedder, str) else Path(embedder),
        game=game,
        style_seed=_parse_numbers("cycle", look=look).look,
        figure_directory=_to_optional_path(pictures),
        force=force,
    )
    return Cycles(metrics["p"], metrics["p3"], metrics)


def _parse_numbers(function_name: str, **values: object) -> _NumericArguments:
    return parse_config(_NumericArguments, values, function_name)


def _to_optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def _to_path_or_trajectory(source: AnyTrajectory) -> Path | Trajectory:
    return source if isinstance(source, Trajectory) else Path(source)


def _to_list[T](items: T | Iterable[T]) -> list[T]:
    # A string and a Trajectory are iterable, but each is one item.
    is_single_item = isinstance(items, str | Trajectory) or not isinstance(items, Iterable)
    return [items] if is_single_item else list(items)  # type: ignore[list-item, arg-type]
