"""Detection of repeated room visits, so that a policy learns each of them once.

A long route crosses the same room several times, and each level has similar rooms in other colors.
Visits with matching ground, motion and path get the waypoints of the shortest, their prototype.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from longplay.imitation.route.geometry import find_structures, get_box, get_sprite_box
from longplay.imitation.route.trajectory_visits import PlayerDetections, TrajectoryVisit

# Relative to the player's position, which is the top of the sprite.
GROUND_ROWS = 13, 34
GROUND_COLUMNS = -8, 12
MAX_DIFFERENT_FRACTION = 0.015  # Of the ground along the path.
MAX_PATH_DISTANCE_PX = 12, 22  # In x and in y; a jump is this high.
MOTION_BAND_HEIGHT_PX = 12
# Limits on the difference of the square roots of two bands' moving pixel counts.
MAX_MOTION_DIFFERENCE = 3
MAX_MOTION_RATIO = 0.25


class VisitDescription(NamedTuple):
    key: Hashable
    """Must be equal for two visits that match."""
    positions: np.ndarray
    key_positions: np.ndarray
    """The positions of the entry, the pickups and the exit."""
    structures: np.ndarray
    ground_mask: np.ndarray
    """The pixels under the path."""
    motion: np.ndarray
    """For each band of rows, how much moves there apart from the player."""


def describe_visit(
    detections: PlayerDetections,
    visit: TrajectoryVisit,
    waypoint_indices: np.ndarray,
    score_deltas: np.ndarray,
    is_timed: bool,
) -> VisitDescription:
    """Describe `visit`, whose waypoints are the detections at `waypoint_indices`."""
    positions = detections.positions[waypoint_indices]
    ground_mask = np.zeros_like(visit.static_mask)
    for position in positions.tolist():
        ground_mask[get_box(position, GROUND_ROWS, GROUND_COLUMNS)] = True
    motion_counts = []
    for index in visit.detection_indices[::2].tolist():
        foreground = detections.playfields[index] != visit.background
        foreground[get_sprite_box(detections.positions[index])] = False
        bands = foreground.reshape(-1, MOTION_BAND_HEIGHT_PX * foreground.shape[1])
        motion_counts.append(np.count_nonzero(bands, axis=1))
    pickups = np.flatnonzero(score_deltas)
    return VisitDescription(
        key=(visit.exit_direction, is_timed, *score_deltas[pickups].tolist()),
        positions=positions,
        key_positions=positions[[0, *pickups, -1]],
        structures=find_structures(visit.background),
        ground_mask=ground_mask,
        motion=np.sqrt(np.quantile(motion_counts, 0.9, axis=0)) * (not is_timed),
    )


def select_prototypes(visits: Sequence[VisitDescription], is_shareable: np.ndarray) -> np.ndarray:
    """Return the index of each visit's prototype. Only `is_shareable` visits have or are one."""
    prototypes = np.arange(len(visits))
    prototypes_by_key: dict[Hashable, list[int]] = defaultdict(list)
    shareable = np.flatnonzero(is_shareable).tolist()
    for index in sorted(shareable, key=lambda index: len(visits[index].positions)):
        candidates = prototypes_by_key[visits[index].key]
        matches = (other for other in candidates if _can_replace(visits[other], visits[index]))
        prototypes[index] = next(matches, index)
        if prototypes[index] == index:
            candidates.append(index)
    return prototypes


def _can_replace(prototype: VisitDescription, visit: VisitDescription) -> bool:
    if (np.abs(prototype.key_positions - visit.key_positions) > MAX_PATH_DISTANCE_PX).any():
        return False
    motion_limits = MAX_MOTION_DIFFERENCE + MAX_MOTION_RATIO * prototype.motion
    if (np.abs(prototype.motion - visit.motion) > motion_limits).any():
        return False
    differs = (prototype.structures != visit.structures)[prototype.ground_mask]
    if differs.mean() > MAX_DIFFERENT_FRACTION:
        return False
    offsets = np.abs(prototype.positions[:, None] - visit.positions)
    return bool((offsets <= MAX_PATH_DISTANCE_PX).all(axis=2).any(axis=1).all())
