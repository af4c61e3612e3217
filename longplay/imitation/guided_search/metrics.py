"""Metrics of how well a trajectory follows the route of a video."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress, pairwise
from typing import Any

import numpy as np

from longplay.common.timestamps import format_timestamp
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.exploration.go_explore.action_tree import ActionTreeNode
from longplay.exploration.go_explore.cells.base import Cell
from longplay.exploration.go_explore.rollout import RolloutContext, replay_cells
from longplay.imitation.guided_search.cells import GuidedCells, get_cell_center, is_life_loss_cell
from longplay.imitation.guided_search.progress import GuidedProgress, unpack_progress
from longplay.imitation.guided_search.selection import END_TOLERANCE_PX
from longplay.imitation.route.geometry import ExitDirection
from longplay.imitation.route.video_route import VideoRoute
from longplay.video.score_ocr import describe_unknown_score

MIN_SCORE_FRACTION = 0.8  # With less of the video's score, a trajectory has not followed it all.


@dataclass(frozen=True)
class RouteMatchMetrics:
    route: VideoRoute
    is_segment_complete: tuple[bool, ...]
    """Whether the trajectory scored each segment's pickup at its position, or reached its end."""
    waypoint_count: int
    """The waypoints of complete segments, plus those passed on the last segment."""
    deviation_count: int
    lost_life_count: int
    visit_count: int
    """The room visits that the trajectory entered without a deviation."""
    divergence_step: int | None
    """The video step at which the trajectory first leaves a segment incomplete."""
    stall_step: int | None
    """The video step at which the trajectory ends, if that is before the route's last visit."""
    matched_steps: np.ndarray
    """[N, 2]: trajectory step and video step at the same waypoint; both are nondecreasing."""
    trajectory_score: int | None = None
    has_score_font: bool = True
    """Whether Longplay can read the score in any video of this game."""

    @property
    def followed_percent(self) -> float | None:
        """The percentage of the video that was followed; None if that cannot be verified.

        The route comes from the embedder, which can miss rooms and pickups. Only the score is
        independent evidence, so it caps the percentage and is required for any above 0.
        """
        if self.route.score is None:
            return None if self.waypoint_percent else 0.0
        score_cap = self._compute_score_cap_percent()
        return min(self.waypoint_percent, 100.0 if score_cap is None else score_cap)

    @property
    def is_followed(self) -> bool:
        """Whether the trajectory gets to the route's end, with most of the video's score."""
        return self.stall_step is None and self._compute_score_cap_percent() is None

    @property
    def waypoint_percent(self) -> float:
        if self.route.is_trivial:
            return 0.0
        total_count = sum(len(segment.video_steps) for segment in self.route.segments)
        return 1000 * self.waypoint_count // total_count / 10

    def _compute_score_cap_percent(self) -> float | None:
        """Return `trajectory_score` as a percentage of the video's, if below MIN_SCORE_FRACTION."""
        video_score = self.route.score or 0
        if self.trajectory_score is None or video_score <= 0:
            return None
        if self.trajectory_score >= MIN_SCORE_FRACTION * video_score:
            return None
        return 1000 * max(self.trajectory_score, 0) // video_score / 10

    def to_dict(self, start_s: float) -> dict[str, Any]:
        """Return the JSON metrics. `start_s` is the source time of the aligned video's step 0."""
        has_score = self.route.score is not None
        has_pickup = [segment.pickup_score > 0 for segment in self.route.segments]
        pickup_count = sum(compress(has_pickup, self.is_segment_complete))
        divergence_s = _compute_time(self.divergence_step, start_s)
        stall_s = _compute_time(self.stall_step, start_s)
        return {
            "goes_nowhere": self.route.is_trivial and has_score,
            "followed": self.followed_percent,
            "path_followed": self.waypoint_percent,
            "lost_at_s": None if divergence_s is None else round(divergence_s, 1),
            "stalled_at_s": None if stall_s is None else round(stall_s, 1),
            "rooms_followed": self.visit_count if has_score else None,
            "video_rooms": len(self.route.visits),
            "pickups_followed": pickup_count if has_score else None,
            "video_pickups": sum(has_pickup),
            "slips": self.deviation_count,
            "lives_lost": self.lost_life_count,
            "video_score": self.route.score,
        }

    def format_summary(self, start_s: float) -> str:
        sentences = [self._describe_progress(start_s)]
        if (divergence_s := _compute_time(self.divergence_step, start_s)) is not None:
            sentences.append(f"It first left the route at {format_timestamp(divergence_s)}.")
        if (stall_s := _compute_time(self.stall_step, start_s)) is not None:
            sentences.append(f"The search stalled at {format_timestamp(stall_s)}.")
        if self.deviation_count and not self.route.is_trivial:
            sentences.append(
                f"Deviations: {self.deviation_count}, of which lost lives: {self.lost_life_count}."
            )
        return " ".join(sentences)

    def _describe_progress(self, start_s: float) -> str:
        if self.route.score is None:
            cause = describe_unknown_score(self.has_score_font)
            if self.route.is_trivial:
                return f"Nothing was followed: {cause}, and no pickup or room change was detected."
            if not self.waypoint_percent:
                return f"Nothing was followed: the trajectory passed no waypoint, and {cause}."
            return (
                f"Whether the trajectory follows the video is unknown: {cause}, so pickups and "
                "rooms may have been missed. Compare the two visually."
            )
        if self.route.is_trivial:
            return "The video goes nowhere: it scores no points, and ends in its first room."
        if self._compute_score_cap_percent() is not None:
            return (
                f"Followed {self.followed_percent:g}% of the video's route: the trajectory scores "
                f"{self.trajectory_score} of the {self.route.score} points that the video shows."
            )
        return (
            "Followed {followed:g}% of the video's route: {rooms_followed} of {video_rooms} room "
            "visits, and {pickups_followed} of {video_pickups} pickups. "
            "The video shows {video_score} points."
        ).format(**self.to_dict(start_s))


def _compute_time(video_step: int | None, start_s: float) -> float | None:
    return None if video_step is None else start_s + video_step / STEPS_PER_SECOND


def compute_route_match(
    cells: GuidedCells, context: RolloutContext, node: ActionTreeNode
) -> RouteMatchMetrics:
    """Replay the actions of `node` in `context`, and compare its cells with the route."""
    route = cells.route
    trace = [(step, cell) for step, cell, *_ in replay_cells(context, node)]
    history = [GuidedProgress(), *(unpack_progress(cell[0]) for _, cell in trace)]
    matched_scores, is_entered = _match_visits(route, history)
    matched_steps, has_reached_end = _match_steps(cells, trace)
    is_complete: list[bool] = []
    is_exited = [*is_entered[1:], has_reached_end]
    for index, visit in enumerate(route.visits):
        is_complete += [matched_scores[index] >= total for total in visit.cumulative_scores[:-1]]
        is_complete.append(is_entered[index] and is_exited[index])
    complete_segments = compress(route.segments, is_complete)
    waypoint_count = sum(len(segment.video_steps) for segment in complete_segments)
    video_steps = matched_steps[:, 1]
    if not has_reached_end and history[-1].get_segment_index(route) == len(route.segments) - 1:
        waypoint_count += int((route.segments[-1].video_steps < video_steps[-1]).sum())
    divergence_step = None
    if not all(is_complete) and not route.is_trivial:
        first_step, last_step = route.segments[is_complete.index(False)].video_steps[[0, -1]]
        divergence_step = int(video_steps[video_steps <= last_step].max(initial=first_step))
    return RouteMatchMetrics(
        route=route,
        is_segment_complete=tuple(is_complete),
        waypoint_count=waypoint_count,
        deviation_count=history[-1].deviation_count,
        lost_life_count=sum(is_life_loss_cell(cell) for _, cell in trace),
        visit_count=sum(is_entered),
        divergence_step=divergence_step,
        stall_step=None
        if history[-1].visit_index == len(route.visits) - 1
        else int(video_steps[-1]),
        matched_steps=matched_steps,
    )


def _match_visits(
    route: VideoRoute, history: Sequence[GuidedProgress]
) -> tuple[list[int], list[bool]]:
    """For each visit, return the points scored where the video has them, and if it was entered."""
    matched_scores = [0] * len(route.visits)
    entered = {0}
    for previous, current in pairwise(history):
        # A room that was entered with a deviation may only resemble the video's.
        if current.deviation_count == previous.deviation_count:
            matched_scores[current.visit_index] += current.matched_score
            if current.visit_index == previous.visit_index:
                matched_scores[current.visit_index] -= previous.matched_score
            else:
                entered.add(current.visit_index)
    # A descriptor change that the emulator does not reproduce is not a skipped room.
    is_entered = [
        index in entered
        or (visit.entry_direction == ExitDirection.OTHER and {index - 1, index + 1} <= entered)
        for index, visit in enumerate(route.visits)
    ]
    return matched_scores, is_entered


def _match_steps(cells: GuidedCells, trace: Sequence[tuple[int, Cell]]) -> tuple[np.ndarray, bool]:
    """Return matching trajectory and video steps, and whether the route's end was reached."""
    route = cells.route
    has_reached_end = False
    step_pairs = [(0, route.segments[0].video_steps[0])]
    for step, cell in trace:
        progress = unpack_progress(cell[0])
        if (center := get_cell_center(cell)) and not progress.is_off_route:
            segment = route.segments[progress.get_segment_index(route)]
            position = cells.detector.to_video_position(center)
            waypoint, cost_to_go = segment.find_best_waypoint(position)
            step_pairs.append((step, segment.video_steps[waypoint]))
            has_reached_end |= segment is route.segments[-1] and cost_to_go < END_TOLERANCE_PX
    steps, video_steps = np.array(step_pairs).T
    # A jump passes waypoints that the trajectory has yet to reach, so take the suffix minimum.
    video_steps = np.minimum.accumulate(video_steps[::-1])[::-1]
    return np.column_stack([steps, video_steps]), has_reached_end
