"""The metrics of one run of the pipeline, read from its workspace."""

import csv
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from longplay.common.files import read_json, read_record
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.games import get_game_spec
from longplay.pipeline.profiles import PROFILES, PipelineConfig
from longplay.pipeline.progress_distribution import ProgressDistribution
from longplay.pipeline.workspace import paths
from longplay.rl.config import MAX_EPISODE_FRAMES
from longplay.video.alignment.metadata import AlignmentMetadata


@dataclass(frozen=True)
class GuidedSearchMetrics:
    followed_percent: float
    """The percentage of the video's route; only an upper bound if `video_score` is None."""
    lost_at_s: float | None
    video_has_no_progress: bool
    score: int
    video_score: int | None
    frame_count: int
    frame_budget: int


@dataclass(frozen=True)
class AgentMetrics:
    """The results of an agent's evaluation episodes."""

    scores: list[int]
    protocol: str
    no_reward_timeout_frames: int
    training_frames: int
    progress: ProgressDistribution | None
    """In the video's times, if the agent follows its route. None if the agent has no route."""
    action_count: int | None = None
    """None in metrics from 0.8.0 and earlier."""
    max_frames: int = MAX_EPISODE_FRAMES

    @property
    def mean_score(self) -> float:
        return float(np.mean(self.scores))

    @property
    def median_score(self) -> float:
        return float(np.median(self.scores))


@dataclass(frozen=True)
class RunMetrics:
    """Everything that the diagnosis of a run depends on."""

    video_name: str
    alignment: AlignmentMetadata
    has_tiny_budgets: bool
    guided_search: GuidedSearchMetrics | None
    imitating_agent: AgentMetrics
    robust_agent: AgentMetrics | None
    """None only in results of 0.8.0, which had no fallback if robustifying was impossible."""
    stalled_at_s: float | None = None
    """The time at which robustifying stalled, on the time axis of `robust_agent.progress`."""
    robust_source: str = "follow"
    """The search that the robustified agent learned from: beyond, follow, explore or none."""
    beyond: dict[str, int] | None = None
    """The metrics of the search beyond the video."""
    fallback: str | None = None
    """The sentences in which the `robustify` stage recorded its fallbacks."""
    follow_failure: str | None = None
    """The reason why the `follow` stage followed nothing."""
    unguided_video_score: int | None = None
    """The video's score, for a run with no guided search."""
    can_read_game_score: bool = True
    lacks_gates: bool = False
    """Whether the checkpoint reward fell back to the embedding alone."""

    @property
    def video_score(self) -> int | None:
        return self.guided_search.video_score if self.guided_search else self.unguided_video_score

    @property
    def is_robust_agent_primary(self) -> bool:
        """Without a recovered trajectory, only the imitating agent has learned from the video."""
        is_from_video = self.robust_source in ("beyond", "follow")
        return bool(self.guided_search and self.robust_agent) and is_from_video

    @property
    def robust_time_axis(self) -> str:
        """What the times of the robustified agent's progress refer to."""
        return "video" if self.robust_source == "follow" else "trajectory"

    @property
    def demonstration_score(self) -> int:
        """The score of the trajectory from which a primary robustified agent learned."""
        if self.beyond and self.robust_source == "beyond":
            return self.beyond["score"]
        return self.guided_search.score if self.guided_search else 0

    @property
    def primary_agent(self) -> AgentMetrics:
        """The agent by which the run is graded."""
        if self.robust_agent and self.is_robust_agent_primary:
            return self.robust_agent
        return self.imitating_agent


def read_csv_columns(path: Path) -> dict[str, np.ndarray]:
    """Return the columns of a CSV file by name. Empty cells are NaN."""
    with path.open(newline="") as file:
        names, *rows = csv.reader(file)
    values = np.array([[float(cell or "nan") for cell in row] for row in rows])
    return dict(zip(names, values.reshape(len(rows), len(names)).T, strict=True))


def read_run_metrics(config: PipelineConfig, video_name: str) -> RunMetrics:
    follow_metrics = read_json(paths.METRICS_DIR / "follow.json")
    follow = follow_metrics["guided"]
    robustify = read_json(paths.METRICS_DIR / "robustify.json")["robustify"]
    robust_evaluation = read_json(paths.METRICS_DIR / "score-robust.json")["robust"]
    imitating_evaluation = read_json(paths.METRICS_DIR / "score.json")["policy"]
    guided_search = _parse_guided_search(follow, config.follow.frames)

    robust_agent = robust_progress = stalled_at_s = None
    if robust_evaluation["games"]:
        is_recovered = guided_search is not None and robustify["source"] == "follow"
        convert_times = convert_to_video_times if is_recovered else list
        if robustify["method"] == "route":
            progress = read_record(paths.ROBUST_PROGRESS_FILE, ProgressDistribution)
            times_s = convert_times(progress.times_s)
            robust_progress = progress.model_copy(update={"times_s": times_s})
        if robustify["stalled"]:
            (stalled_at_s,) = convert_times([robustify["spot_s"]])
        robust_agent = _read_agent_metrics(
            paths.ROBUST_RESULTS_DIR,
            robust_evaluation,
            training_frames=robustify["frames"],
            progress=robust_progress,
        )
    imitating_agent = _read_agent_metrics(
        paths.RESULTS_DIR,
        imitating_evaluation,
        training_frames=config.imitate.steps * FRAMES_PER_STEP,
        progress=read_record(paths.IMITATION_PROGRESS_FILE, ProgressDistribution),
    )
    # params.yaml does not record its profile and may have been edited, so compare the budgets.
    has_tiny_budgets = all(
        getattr(config, section).steps <= PROFILES["tiny"][section]["steps"]
        for section in ("embedder", "robustify", "imitate")
    )
    alignment_path = paths.SHARDS_DIR / video_name / paths.ALIGNMENT_FILENAME
    return RunMetrics(
        video_name=video_name,
        alignment=read_record(alignment_path, AlignmentMetadata),
        has_tiny_budgets=has_tiny_budgets,
        guided_search=guided_search,
        imitating_agent=imitating_agent,
        robust_agent=robust_agent,
        stalled_at_s=stalled_at_s,
        robust_source=robustify["source"],
        beyond=follow_metrics.get("beyond"),
        fallback=robustify.get("fallback"),
        follow_failure=follow.get("failure_reason"),
        unguided_video_score=follow.get("video_score"),
        can_read_game_score=get_game_spec(config.game).has_ram_map,
        lacks_gates=config.embedder.network != "paper" and not imitating_evaluation.get("gated"),
    )


def convert_to_video_times(trajectory_times_s: list[float]) -> list[float]:
    """Map times in the recovered trajectory, which has its own pace and no loops, to the video."""
    matches = read_csv_columns(paths.FOLLOW_RESULTS_DIR / paths.TIME_MATCHES_FILENAME)
    return np.interp(trajectory_times_s, matches["run_s"], matches["video_s"]).tolist()


def compute_frame_budgets(
    config: PipelineConfig, metrics: RunMetrics, explore_metrics: dict[str, Any]
) -> dict[str, dict[str, int]]:
    """Return the emulated frames, by purpose, of the guided search and of each agent."""
    unguided_search = {"unguided search": explore_metrics["search"]["frames"]}
    embedder: dict[str, int] = {}
    if config.embedder.network != "paper":
        embedder |= unguided_search
        # Metrics from 0.8.0 and earlier have no such count.
        if control_pairs := explore_metrics.get("control_pairs"):
            embedder["control pairs"] = control_pairs["frames"]
    guided_search = {}
    if metrics.guided_search:
        guided_search = embedder | {"guided search": metrics.guided_search.frame_count}
    beyond = {}
    if metrics.beyond:
        beyond = guided_search | {"search beyond the video": metrics.beyond["frames"]}
    robust = unguided_search | guided_search | beyond
    if metrics.robust_agent:
        robust["training"] = metrics.robust_agent.training_frames
    return {
        "guided_search": guided_search,
        "beyond": beyond,
        "robust": robust,
        "imitating": embedder | {"training": metrics.imitating_agent.training_frames},
    }


def _parse_guided_search(follow: dict[str, Any], frame_budget: int) -> GuidedSearchMetrics | None:
    if "score" not in follow:
        return None
    return GuidedSearchMetrics(
        followed_percent=follow["path_followed" if follow["followed"] is None else "followed"],
        lost_at_s=follow["lost_at_s"],
        video_has_no_progress=follow["goes_nowhere"],
        score=follow["score"],
        video_score=follow["video_score"],
        frame_count=follow["frames"],
        frame_budget=frame_budget,
    )


def _read_agent_metrics(
    results_directory: Path,
    evaluation: dict[str, Any],
    training_frames: int,
    progress: ProgressDistribution | None,
) -> AgentMetrics:
    return AgentMetrics(
        scores=read_json(results_directory / "games.json")["scores"],
        protocol=evaluation["protocol"],
        no_reward_timeout_frames=evaluation["stall_frames"],
        training_frames=training_frames,
        progress=progress,
        action_count=evaluation.get("actions"),
        max_frames=evaluation.get("max_frames", MAX_EPISODE_FRAMES),
    )
