"""The division of a trajectory's route into segments, which have start states and failure rates."""

from typing import NamedTuple

import numpy as np

from longplay.imitation.route.trajectory_route import TrajectoryRoute

WAYPOINTS_PER_SEGMENT = 12  # On average.


class RouteSegments(NamedTuple):
    """K waypoints in S segments. A segment and its repetitions form one of G groups."""

    segment_indices: np.ndarray
    """[K]"""
    first_waypoints: np.ndarray
    """[S]"""
    group_indices: np.ndarray
    """[S]"""
    is_timed: np.ndarray
    """[S]"""


def split_into_segments(route: TrajectoryRoute) -> RouteSegments:
    """Divide each room visit equally, so that the segments of repeated visits coincide."""
    offsets = route.compute_visit_offsets()
    lengths = np.diff(offsets)[route.visit_indices]
    segment_counts = np.round(lengths / WAYPOINTS_PER_SEGMENT).clip(min=1)
    local_indices = np.arange(len(route)) - offsets[route.visit_indices]
    local_segments = local_indices * segment_counts // lengths
    is_first = (local_indices == 0) | (np.diff(local_segments, prepend=0) != 0)
    return RouteSegments(
        segment_indices=is_first.cumsum() - 1,
        first_waypoints=np.flatnonzero(is_first),
        group_indices=np.unique(route.compute_waypoint_ids()[is_first], return_inverse=True)[1],
        is_timed=route.is_timed[route.visit_indices[is_first]],
    )
