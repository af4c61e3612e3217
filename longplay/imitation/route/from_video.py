"""Extraction of a route from the player detections of a video."""

from dataclasses import replace
from itertools import groupby, pairwise, starmap

import numpy as np

from longplay.envs.frames import SCREEN_WIDTH
from longplay.imitation.route import video_events
from longplay.imitation.route.geometry import ExitDirection, split_into_loops
from longplay.imitation.route.video_events import VideoEpisode
from longplay.imitation.route.video_route import RoomVisit, RouteSegment, VideoRoute
from longplay.imitation.route.video_tracking import VideoDetections

WAYPOINT_SPACING_PX = 8  # Spacing by distance makes idling and playback speed irrelevant.
SAME_POSITION_RADIUS_PX = 5
SAME_ROOM_SIMILARITY = 0.85
DESCRIPTORS_PER_VISIT = 6


def extract_video_route(
    video: VideoDetections, episode: VideoEpisode, keeps_detours: bool = False
) -> VideoRoute:
    """Return the route of `episode`, without loops that score nothing: deaths, detours, idling.

    With `keeps_detours`, only the loops within one room visit are removed.
    """
    video = video.select_steps(episode.steps)
    detection_count = len(video.video_steps)
    room_changes = video_events.detect_room_changes(video)
    spans = list(pairwise([0, *room_changes, detection_count]))
    entry_directions = [ExitDirection.OTHER, *room_changes.values()]
    descriptors = [_sample_descriptors(video.room_descriptors[first:end]) for first, end in spans]
    span_indices = np.searchsorted(list(room_changes), np.arange(detection_count), "right")
    score_deltas = np.zeros(detection_count, int)
    room_ids = span_indices
    if episode.score is None:
        # Any visit to another room may then include an undetected pickup, so all are kept.
        for first, end in spans:
            scene_changes = video_events.detect_scene_changes(video.scene_embeddings[first:end])
            score_deltas[first:end][scene_changes] = 1
    else:
        if not keeps_detours:
            room_ids = np.array(_assign_room_ids(entry_directions, descriptors))[span_indices]
        pickup_indices = np.searchsorted(video.video_steps, list(episode.pickups))
        pickup_indices = pickup_indices.clip(max=detection_count - 1)
        np.add.at(score_deltas, pickup_indices, list(episode.pickups.values()))
    loops = split_into_loops(
        list(zip(room_ids.tolist(), score_deltas.cumsum().tolist(), strict=True)),
        video.positions,
        lambda offsets: np.linalg.norm(offsets, axis=1) < SAME_POSITION_RADIUS_PX,
    )
    visits = []
    for _, group in groupby(loops[:, 0].tolist(), room_ids.item):
        indices = np.array(list(group))
        span_index = span_indices[indices[0]]
        segments, pickup_xs = _split_at_pickups(video, indices, score_deltas[indices])
        visits.append(
            RoomVisit(entry_directions[span_index], descriptors[span_index], segments, pickup_xs)
        )
    visits = [*starmap(_extend_to_exit, pairwise(visits)), visits[-1]]
    return VideoRoute(tuple(visits), episode.steps, episode.score, video.speed_px)


def _sample_descriptors(descriptors: np.ndarray) -> np.ndarray:
    indices = np.linspace(0, len(descriptors) - 1, DESCRIPTORS_PER_VISIT).round().astype(int)
    return descriptors[np.unique(indices)]


def _assign_room_ids(directions: list[ExitDirection], descriptors: list[np.ndarray]) -> list[int]:
    """Return an id for each visit; one is reused only if a known exit leads to a similar room."""
    room_ids = [0]
    neighbor_ids: dict[tuple[int, ExitDirection], int] = {}
    for visit_index, direction in enumerate(directions[1:], start=1):
        room_id = neighbor_ids.get((room_ids[-1], direction), visit_index)
        if (descriptors[room_id] @ descriptors[visit_index].T).max() < SAME_ROOM_SIMILARITY:
            room_id = visit_index
        neighbor_ids[room_ids[-1], direction] = room_id
        neighbor_ids[room_id, direction.opposite] = room_ids[-1]
        room_ids.append(room_id)
    return room_ids


def _split_at_pickups(
    video: VideoDetections, indices: np.ndarray, score_deltas: np.ndarray
) -> tuple[tuple[RouteSegment, ...], np.ndarray]:
    """Return the segments of the visit at detection `indices`, and the x around each pickup."""
    pickups = np.flatnonzero(score_deltas).tolist()
    pickup_scores = [*score_deltas[pickups].tolist(), 0]
    bounds = pairwise([0, *pickups, len(indices) - 1])
    tolerance_px = WAYPOINT_SPACING_PX + 0.7 * video.speed_px
    segments = []
    for (first, last), score in zip(bounds, pickup_scores, strict=True):
        waypoints = _select_waypoints(video.positions, indices[first : last + 1])
        positions = video.positions[waypoints]
        segments.append(RouteSegment(positions, video.video_steps[waypoints], score, tolerance_px))
    around_pickups = [*pickups, *(max(pickup - 1, 0) for pickup in pickups)]
    return tuple(segments), video.positions[indices[around_pickups], 0]


def _select_waypoints(positions: np.ndarray, indices: np.ndarray) -> list[int]:
    waypoints = [indices[0]]
    for index in indices[1:]:
        distance = np.linalg.norm(positions[index] - positions[waypoints[-1]])
        if distance >= WAYPOINT_SPACING_PX or index == indices[-1]:
            waypoints.append(index)
    return waypoints


def _extend_to_exit(visit: RoomVisit, next_visit: RoomVisit) -> RoomVisit:
    """Append the exit as a waypoint: a path ends far from it if the player respawned there."""
    segment = visit.segments[-1]
    dx = next_visit.entry_direction.dx
    exit_x = SCREEN_WIDTH / 2 + dx * (SCREEN_WIDTH - WAYPOINT_SPACING_PX) / 2
    exit_position = np.array([exit_x, next_visit.segments[0].positions[0, 1]])
    if not dx or np.linalg.norm(exit_position - segment.positions[-1]) < 2 * segment.tolerance_px:
        return visit
    extended_segment = replace(
        segment,
        positions=np.vstack([segment.positions, exit_position]),
        video_steps=np.append(segment.video_steps, segment.video_steps[-1]),
    )
    return replace(visit, segments=(*visit.segments[:-1], extended_segment))
