"""The progress of a trajectory along a video route, and its transitions."""

from collections.abc import Callable, Iterable
from struct import Struct
from typing import NamedTuple

import numpy as np

from longplay.imitation.route import geometry
from longplay.imitation.route.geometry import ExitDirection, Position
from longplay.imitation.route.video_route import VideoRoute

BEST_MATCH_TOLERANCE = 0.1  # A room matches a visit unless another is more similar by this much.
SIMILARITY_PENALTY_PER_VISIT = 0.06  # A later visit must be more similar by this much.
MAX_VISITS_AHEAD = 3  # The video may hide a room change, or show a false one.
# Distances from the corresponding positions in the video.
EXIT_TOLERANCE_PX = 40
PASSAGE_TOLERANCE_PX = 40
PICKUP_TOLERANCE_PX = 20
MAX_OFF_ROUTE_ROOMS = 3
FAR_ROOM_OFFSET = 100  # Shared by all rooms that are further off the route.


class GuidedProgress(NamedTuple):
    """Packed, this is the scene of an archive cell, so the field order is a stored format."""

    visit_index: int = 0
    matched_score: int = 0
    """The points scored so far, of those that the video scores in this visit."""
    extra_score: int = 0
    """Points scored in this visit that the video does not show."""
    miss_count: int = 0
    """Visits that were left without their points."""
    deviation_count: int = 0
    """All other departures from the video, such as a skipped room or a lost life."""
    room_dx: int = 0
    room_dy: int = 0
    """The offset from the visit's room, in rooms."""
    lost_points: bool = False
    """Whether points were lost in this visit. That is one deviation, however many they were."""
    delays: int = 0
    """Bit 0: whether a life was lost in this visit. The other bits: 1 + the index of the last visit
    with a planned wait. Such a trajectory is too long to replace the entry of one without them."""

    @property
    def is_off_route(self) -> bool:
        return bool(self.room_dx or self.room_dy)

    def pack(self) -> bytes:
        return _PROGRESS_STRUCT.pack(*self)

    def add_deviation(self) -> "GuidedProgress":
        return self._replace(deviation_count=self.deviation_count + 1)

    def add_lost_life(self) -> "GuidedProgress":
        return self.add_deviation()._replace(delays=self.delays | 1)

    def add_wait(self) -> "GuidedProgress":
        return self._replace(delays=(self.visit_index + 1) << 1)

    def get_segment_index(self, route: VideoRoute) -> int:
        pickup_totals = route.visits[self.visit_index].cumulative_scores[:-1]
        pickup_count = sum(total <= self.matched_score for total in pickup_totals)
        return route.segment_offsets[self.visit_index] + pickup_count


_PROGRESS_STRUCT = Struct(f"<{len(GuidedProgress._fields)}i")


def unpack_progress(scene: bytes) -> GuidedProgress:
    return GuidedProgress(*_PROGRESS_STRUCT.unpack(scene))


def unpack_progress_columns(scenes: Iterable[bytes]) -> dict[str, np.ndarray]:
    """Return an array for each field of GuidedProgress, with a row for each of `scenes`."""
    table = np.frombuffer(b"".join(scenes), "<i4").reshape(-1, len(GuidedProgress._fields))
    return dict(zip(GuidedProgress._fields, table.T, strict=True))


def apply_score_change(
    route: VideoRoute, progress: GuidedProgress, score_delta: int, position: Position
) -> GuidedProgress:
    """Match `score_delta` to a pickup by `position`, since any door scores the same points."""
    if score_delta < 0:
        if progress.lost_points:
            return progress
        return progress.add_deviation()._replace(lost_points=True)
    visit = route.visits[progress.visit_index]
    if visit.has_random_pickups and route.score is not None and not progress.is_off_route:
        return _apply_random_pickup(route, progress, score_delta)
    pickup_xs = visit.pickup_xs
    remaining_score = visit.total_score - progress.matched_score
    if remaining_score <= 0 and progress.visit_index + 1 < len(route.visits):
        pickup_xs = visit.segments[-1].positions[-1:, 0]
        remaining_score += route.visits[progress.visit_index + 1].arrival_score
    is_near = (np.abs(pickup_xs - position[0]) < PICKUP_TOLERANCE_PX + route.speed_px / 2).any()
    credit = 1 if route.score is None else score_delta
    if is_near and not progress.is_off_route and credit <= remaining_score:
        return progress._replace(matched_score=progress.matched_score + credit)
    # A video may end just before its last points appear.
    if route.score is None or progress.get_segment_index(route) == len(route.segments) - 1:
        return progress._replace(extra_score=progress.extra_score + score_delta)
    # The pickup may be one that moves, so it is credited; the deviation lowers its priority.
    credit = 0 if progress.is_off_route else score_delta
    return progress.add_deviation()._replace(matched_score=progress.matched_score + credit)


def _apply_random_pickup(
    route: VideoRoute, progress: GuidedProgress, score_delta: int
) -> GuidedProgress:
    """Credit a pickup at any position. A timer may end the visit, with the next one's points."""
    visit, *next_visits = route.visits[progress.visit_index : progress.visit_index + 2]
    is_complete = progress.matched_score >= visit.total_score
    is_like_pickup = any(segment.pickup_score == score_delta for segment in visit.segments)
    if next_visits and score_delta == next_visits[0].arrival_score and not is_like_pickup:
        return progress._replace(
            matched_score=visit.total_score + score_delta,
            miss_count=progress.miss_count + (not is_complete),
        )
    if is_complete:
        return progress._replace(extra_score=progress.extra_score + score_delta)
    return progress._replace(matched_score=progress.matched_score + score_delta)


def apply_room_exit(
    route: VideoRoute,
    progress: GuidedProgress,
    direction: ExitDirection,
    position: Position,
    room_descriptor: np.ndarray,
) -> GuidedProgress:
    """Return the progress after an exit in `direction`, to `position` in the described room."""
    index = progress.visit_index
    similarities = route.compute_visit_similarities(room_descriptor)
    threshold = max(similarities.max() - BEST_MATCH_TOLERANCE, geometry.MIN_ROOM_SIMILARITY)
    matches_current_visit = similarities[index] >= threshold
    moved = progress._replace(
        room_dx=progress.room_dx + direction.dx, room_dy=progress.room_dy + direction.dy
    )
    if not moved.is_off_route and matches_current_visit:
        return moved
    candidates = [
        (similarities[other] - SIMILARITY_PENALTY_PER_VISIT * (other - index), other)
        for other in range(index + 1, min(index + 1 + MAX_VISITS_AHEAD, len(route.visits)))
        if similarities[other] >= threshold and _is_entry(route, other, direction, position)
    ]
    if candidates:
        return _enter_visit(route, progress, max(candidates)[1])
    if not progress.is_off_route:
        # The direction that was detected in the video may be wrong.
        next_threshold = max(threshold, similarities[index] + geometry.ROOM_SIMILARITY_MARGIN)
        if index + 1 < len(route.visits) and similarities[index + 1] >= next_threshold:
            return _enter_visit(route, progress.add_deviation(), index + 1)
        # A room change in the video may be undetected, so that this room is part of the visit.
        if matches_current_visit and direction != route.visits[index].entry_direction.opposite:
            return progress.add_deviation()
    if 0 < abs(moved.room_dx) + abs(moved.room_dy) <= MAX_OFF_ROUTE_ROOMS:
        return moved
    # Too far from the route to be useful, or back at offset 0 in a room that does not match.
    return progress._replace(room_dx=FAR_ROOM_OFFSET, room_dy=FAR_ROOM_OFFSET)


def _is_entry(
    route: VideoRoute, visit_index: int, direction: ExitDirection, position: Position
) -> bool:
    """Return whether an exit in `direction` at `position` is how the video enters the visit."""
    previous_visit, visit = route.visits[visit_index - 1 : visit_index + 1]
    if visit.entry_direction != direction:
        return visit.entry_direction == ExitDirection.OTHER
    # In Pitfall!, the tunnel and the ground lead to different rooms.
    exit_waypoints = previous_visit.segments[-1].positions[-3:]
    waypoints = np.vstack([exit_waypoints, visit.segments[0].positions[:3]])
    edge_axis = abs(direction.dx)
    return abs(waypoints - position)[:, edge_axis].min() < EXIT_TOLERANCE_PX


def apply_passage(
    route: VideoRoute,
    progress: GuidedProgress,
    position: Position,
    compute_descriptor: Callable[[], np.ndarray],
) -> GuidedProgress:
    """If the next visit begins in mid-screen, enter it once the room is more similar to it."""
    next_index = progress.visit_index + 1
    if progress.is_off_route or next_index == len(route.visits):
        return progress
    visit, next_visit = route.visits[next_index - 1 : next_index + 1]
    if next_visit.entry_direction != ExitDirection.OTHER:
        return progress
    distance = np.linalg.norm(next_visit.segments[0].positions[0] - position)
    if distance > PASSAGE_TOLERANCE_PX + route.speed_px:
        return progress
    descriptor = compute_descriptor()
    threshold = (visit.room_descriptors @ descriptor).max() + geometry.ROOM_SIMILARITY_MARGIN
    has_entered = (next_visit.room_descriptors @ descriptor).max() > threshold
    return _enter_visit(route, progress, next_index) if has_entered else progress


def _enter_visit(route: VideoRoute, progress: GuidedProgress, visit_index: int) -> GuidedProgress:
    skipped_visits = route.visits[progress.visit_index + 1 : visit_index]
    surplus_score = progress.matched_score - route.visits[progress.visit_index].total_score
    new_miss_count = (surplus_score < 0) + sum(visit.total_score > 0 for visit in skipped_visits)
    is_deviation = progress.is_off_route or any(
        visit.entry_direction != ExitDirection.OTHER for visit in skipped_visits
    )
    return GuidedProgress(
        visit_index=visit_index,
        matched_score=min(max(surplus_score, 0), route.visits[visit_index].arrival_score),
        miss_count=progress.miss_count + new_miss_count,
        deviation_count=progress.deviation_count + is_deviation,
        delays=progress.delays & ~1,
    )
