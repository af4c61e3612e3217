"""The grade of a run, and the likely causes of a low one. Backticks in the texts mark code."""

from dataclasses import dataclass
from typing import Literal

from longplay.pipeline.progress_distribution import ProgressDistribution
from longplay.pipeline.report.formatting import format_frame_count, format_integer, format_time
from longplay.pipeline.report.metrics import RunMetrics
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.alignment.screen_detection import CONFIDENT_MATCH_THRESHOLD
from longplay.video.score_ocr import describe_unknown_score

Grade = Literal["good", "partial", "poor", "unknown"]
# Thresholds on `compute_achieved_fraction`.
MIN_GOOD_FRACTION = 0.8
MIN_PARTIAL_FRACTION = 0.25
HEADLINES: dict[Grade, str] = {
    "good": "The {agent} has learned the video's route.",
    "partial": "The {agent} has learned part of the video's route.",
    "poor": "The {agent} has not learned the video's route.",
    "unknown": "Whether the {agent} has learned the video's route is unknown.",
}


@dataclass(frozen=True)
class Diagnosis:
    finding: str
    remedy: str
    section_id: str
    """The HTML id of the section that shows the evidence."""


@dataclass(frozen=True)
class RunSummary:
    grade: Grade
    headline: str
    """Any fallback that applied, then the grade."""
    evidence: str
    causes: list[Diagnosis]
    """In stage order, likeliest first: a failure in one stage explains much of the later ones."""
    warnings: list[Diagnosis]
    """Shortcomings that did not decide the grade."""


NO_CLEAR_CAUSE = Diagnosis(
    "No one stage clearly failed.",
    "Watch the median episode beside the video, to see which points it misses.",
    "episodes",
)
UNKNOWN_VIDEO_SCORE = Diagnosis(
    "Without the video's score, missed pickups and rooms cannot be detected.",
    "Compare the median episode with the video by eye.",
    "episodes",
)
TINY_BUDGETS = Diagnosis(
    "The budgets are those of the tiny profile, which tests the stages and learns nothing.",
    "Create a workspace with `longplay init DIR --profile quick`.",
    "scores",
)


def summarize_run(metrics: RunMetrics) -> RunSummary:
    grade = _compute_grade(metrics)
    search = _diagnose_guided_search(metrics)
    if metrics.is_robust_agent_primary:
        primary_agent = _diagnose_robust_agent(metrics)
        secondary_agent = _diagnose_imitating_agent(metrics)
    else:
        primary_agent = _diagnose_imitating_agent(metrics)
        secondary_agent = None
    if grade == "good":
        causes = []
        warnings = [search, primary_agent, secondary_agent]
    else:
        budgets = TINY_BUDGETS if metrics.has_tiny_budgets else None
        causes = list(filter(None, [budgets, _diagnose_alignment(metrics), search, primary_agent]))
        if not causes:
            causes = [UNKNOWN_VIDEO_SCORE if grade == "unknown" else NO_CLEAR_CAUSE]
        warnings = [secondary_agent]
    return RunSummary(
        grade=grade,
        headline=_compose_headline(metrics, grade),
        evidence=_compose_evidence(metrics),
        causes=causes,
        warnings=list(filter(None, warnings)),
    )


def compute_achieved_fraction(metrics: RunMetrics) -> float:
    """Return the primary agent's fraction of the video's score or, if unknown, of its route."""
    agent = metrics.primary_agent
    search = metrics.guided_search
    # An embedder that confuses states passes checkpoints without progress, so points are required.
    if agent.mean_score <= 0 or (search and search.video_has_no_progress):
        return 0
    if metrics.video_score is not None and metrics.video_score > 0:
        return agent.mean_score / metrics.video_score
    if not search or not metrics.is_robust_agent_primary:
        return agent.progress.progress_fraction if agent.progress else 0
    return search.followed_percent / 100 * min(agent.mean_score / max(search.score, 1), 1)


def describe_alignment_problem(alignment: AlignmentMetadata) -> str | None:
    if alignment.begins == "mid-game":
        return "it begins in mid-game"
    if alignment.begins == "first room":
        return "it does not seem to begin at the game's start"
    if alignment.begins == "unknown":
        return "it is unknown whether it begins at the game's start"
    if alignment.match is None:
        return "its crop was given, so nothing checked the screen or the start"
    if alignment.match < CONFIDENT_MATCH_THRESHOLD:
        return (
            f"its screen matches the game's at only {alignment.match:.2f}, below the confidence "
            f"threshold of {CONFIDENT_MATCH_THRESHOLD}"
        )
    return None


def _compute_grade(metrics: RunMetrics) -> Grade:
    fraction = compute_achieved_fraction(metrics)
    if fraction < MIN_PARTIAL_FRACTION:
        return "poor"
    if metrics.video_score is None:
        # The fraction of the route is then only an upper bound.
        return "unknown"
    return "good" if fraction >= MIN_GOOD_FRACTION else "partial"


def _compose_headline(metrics: RunMetrics, grade: Grade) -> str:
    fallbacks = [metrics.fallback] if metrics.fallback else []
    if metrics.lacks_gates:
        fallbacks.append("The checkpoint reward had no room or pickup gates.")
    agent = "imitating agent" if fallbacks and not metrics.is_robust_agent_primary else "agent"
    return " ".join([*fallbacks, HEADLINES[grade].format(agent=agent)])


def _compose_evidence(metrics: RunMetrics) -> str:
    agent = metrics.primary_agent
    kind = "robustified" if metrics.is_robust_agent_primary else "imitating"
    episodes = f"{len(agent.scores)} episodes" if len(agent.scores) > 1 else "1 episode"
    text = f"The {kind} agent averages {format_integer(agent.mean_score)} points over {episodes}."
    if metrics.video_score is None:
        reason = describe_unknown_score(metrics.can_read_game_score)
        return f"{text} There is no score to compare with: {reason}."
    return f"{text} The video shows {format_integer(metrics.video_score)}."


def _diagnose_alignment(metrics: RunMetrics) -> Diagnosis | None:
    search = metrics.guided_search
    problem = describe_alignment_problem(metrics.alignment)
    # A search that followed the whole video shows that the alignment was good enough.
    is_confirmed = search and search.followed_percent == 100 and not search.video_has_no_progress
    if not problem or is_confirmed:
        return None
    return Diagnosis(
        f"The alignment of {metrics.video_name} is doubtful: {problem}.",
        f"Run `longplay inspect {metrics.video_name}`, and set its `start` or `crop` in "
        "`data/demos.yaml`.",
        "videos",
    )


def _diagnose_guided_search(metrics: RunMetrics) -> Diagnosis | None:
    search = metrics.guided_search
    if search and search.video_has_no_progress:
        return Diagnosis(
            "The video shows no progress: it scores no points, and ends in its first room.",
            "Follow a video, or a part of one, in which the player makes progress.",
            "route",
        )
    if search and search.lost_at_s is not None:
        remedy = "try another `seed`"
        if search.frame_count >= search.frame_budget:
            budget = format_frame_count(search.frame_budget)
            remedy = f"raise `follow.frames`: all {budget} were used"
        bound = "at most " if search.video_score is None else ""
        return Diagnosis(
            f"The guided search lost the route at {format_time(search.lost_at_s)} in the video, "
            f"and followed {bound}{search.followed_percent:g}% of it.",
            "Look at that time in the route's frames. If the ring is off the player, raise "
            f"`embedder.steps`. If not, {remedy}.",
            "route",
        )
    if metrics.follow_failure:
        remedy = "Only the imitating agent used the video."
        return Diagnosis(metrics.follow_failure, remedy, "route")
    if search and search.video_score and search.score < MIN_GOOD_FRACTION * search.video_score:
        return Diagnosis(
            f"The guided search reached the video's end with only {format_integer(search.score)} "
            f"of its {format_integer(search.video_score)} points.",
            "Check in the route's frames whether a pickup was missed or cut.",
            "route",
        )
    return None


def _diagnose_robust_agent(metrics: RunMetrics) -> Diagnosis | None:
    agent = metrics.primary_agent
    demonstration_score = metrics.demonstration_score
    axis = metrics.robust_time_axis
    frames = format_frame_count(agent.training_frames)
    remedy = f"Raise `robustify.steps`: it trained for {frames} frames."
    if metrics.stalled_at_s is not None:
        return Diagnosis(
            f"Robustifying stalled at {format_time(metrics.stalled_at_s)} in the {axis}.",
            f"{remedy} If the demonstration takes a risk there, try another `seed`.",
            "robust",
        )
    if agent.progress and agent.progress.is_stalled:
        finding = f"The robustified agent gets as far as {_describe_stall(agent.progress, axis)}."
        return Diagnosis(finding, remedy, "robust")
    if demonstration_score > 0 and agent.mean_score < MIN_GOOD_FRACTION * demonstration_score:
        finding = (
            f"The robustified agent scores {format_integer(agent.mean_score)} of its "
            f"demonstration's {format_integer(demonstration_score)} points."
        )
        return Diagnosis(finding, remedy, "robust")
    return None


def _diagnose_imitating_agent(metrics: RunMetrics) -> Diagnosis | None:
    agent = metrics.imitating_agent
    assert agent.progress
    if len(agent.progress.times_s) == 1:
        return Diagnosis(
            "The video gives only one checkpoint, so the imitating agent has nothing to reach.",
            "If the player does move, the embedder has not located them: raise `embedder.steps`.",
            "checkpoints",
        )
    if agent.progress.is_stalled:
        return Diagnosis(
            f"The imitating agent stalls at checkpoint {agent.progress.median_index}, "
            f"{_describe_stall(agent.progress)}.",
            "If its curve still rises, raise `imitate.steps`. If it passes the next checkpoints "
            "without reward, raise `embedder.steps` or lower `imitate.threshold`.",
            "checkpoints",
        )
    if agent.mean_score <= 0:
        return Diagnosis(
            "The imitating agent is rewarded for the last checkpoints, yet scores no points.",
            "If the video scores any, the embedder confuses states: raise `embedder.steps` or "
            "`imitate.threshold`.",
            "checkpoints",
        )
    if metrics.video_score and agent.mean_score < MIN_GOOD_FRACTION * metrics.video_score:
        return Diagnosis(
            "The imitating agent is rewarded for the last checkpoints, but scores only "
            f"{format_integer(agent.mean_score)} points.",
            "The reward lets it skip a detour that ends where it began. Lower `imitate.window`, "
            "or add `imitate.game_reward`.",
            "checkpoints",
        )
    return None


def _describe_stall(progress: ProgressDistribution, axis: str = "video") -> str:
    time = format_time(progress.times_s[progress.median_index])
    further_count = sum(index > progress.median_index for index in progress.furthest_indices)
    if not further_count:
        return f"{time} in the {axis}: no episode gets further"
    verb = "gets" if further_count == 1 else "get"
    episode_count = len(progress.furthest_indices)
    return f"{time} in the {axis}: {further_count} of {episode_count} episodes {verb} further"
