"""The route of a video, which the guided search follows: room visits, split at pickups."""

import pickle
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np

from longplay.common.errors import LongplayError
from longplay.imitation.route.geometry import ExitDirection, Position

OFF_PATH_COST = 2.0  # Per pixel between the player and the path.
OUT_OF_TOLERANCE_COST = 10.0  # Added per pixel beyond the tolerance, where walls may be between.
MIN_RANDOM_PICKUPS = 5
MAX_ARRIVAL_STEPS = 1


class RouteExtractionError(LongplayError):
    """No route can be extracted from this video with this embedder."""


@dataclass(frozen=True)
class RouteSegment:
    """The K waypoints that lead to a pickup, or out of the room."""

    positions: np.ndarray
    """[K, 2]: the player's x and y."""
    video_steps: np.ndarray
    """[K]: the step of each waypoint in the aligned video."""
    pickup_score: int
    """Scored at the segment's end; 0 for the last segment of a visit."""
    tolerance_px: float
    """How far from a waypoint the video's player may have passed."""

    @cached_property
    def remaining_px(self) -> np.ndarray:
        """[K]: the path length from each waypoint to the segment's end."""
        lengths = np.linalg.norm(np.diff(self.positions, axis=0), axis=1)
        return np.append(lengths[::-1].cumsum()[::-1], 0)

    def find_best_waypoint(self, position: Position) -> tuple[int, float]:
        """Return the cheapest waypoint at which to join the path, and the cost-to-go in pixels."""
        distances = np.hypot(*(self.positions - position).T)
        excess = (distances - self.tolerance_px).clip(min=0)
        costs = self.remaining_px + OFF_PATH_COST * distances + OUT_OF_TOLERANCE_COST * excess
        return int(costs.argmin()), float(costs.min())


@dataclass(frozen=True)
class RoomVisit:
    entry_direction: ExitDirection
    """The direction in which the previous room was left."""
    room_descriptors: np.ndarray
    """[samples, ROOM_DESCRIPTOR_SIZE], starting with the visit's first step."""
    segments: tuple[RouteSegment, ...]
    pickup_xs: np.ndarray
    """The player's x in the steps around each pickup."""

    @cached_property
    def cumulative_scores(self) -> list[int]:
        """The points scored in this visit by the end of each segment."""
        return list(accumulate(segment.pickup_score for segment in self.segments))

    @property
    def total_score(self) -> int:
        return self.cumulative_scores[-1]

    @property
    def arrival_score(self) -> int:
        """Points that appear on entry. In a fast video they may be from the previous room."""
        first = self.segments[0]
        return first.pickup_score if np.ptp(first.video_steps) <= MAX_ARRIVAL_STEPS else 0

    @property
    def has_random_pickups(self) -> bool:
        """Whether its pickups are so many that they probably appear at random: a bonus room."""
        return len(self.segments) > MIN_RANDOM_PICKUPS


@dataclass(frozen=True)
class VideoRoute:
    visits: tuple[RoomVisit, ...]
    episode_steps: range
    """The steps of the video that show the followed episode."""
    score: int | None
    """None if the video's score cannot be read. Each pickup then counts as one point."""
    speed_px: float
    """The player's typical movement per step of the video."""

    def __reduce__(self) -> tuple:
        """Cache both conversions, since the route is sent to the workers in every round."""
        return _unpickle_route, (self._pickled,)

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps((self.visits, self.episode_steps, self.score, self.speed_px))

    @cached_property
    def segment_offsets(self) -> list[int]:
        """The index of each visit's first segment, followed by the total segment count."""
        return [0, *accumulate(len(visit.segments) for visit in self.visits)]

    @cached_property
    def segments(self) -> list[RouteSegment]:
        return [segment for visit in self.visits for segment in visit.segments]

    @property
    def is_trivial(self) -> bool:
        """Whether the route has one room, no pickup, and no readable score increase."""
        return len(self.segments) == 1 and (self.score or 0) <= 0

    @cached_property
    def _stacked_descriptors(self) -> tuple[np.ndarray, list[int]]:
        offsets = [0, *accumulate(len(visit.room_descriptors) for visit in self.visits[:-1])]
        return np.vstack([visit.room_descriptors for visit in self.visits]), offsets

    def compute_visit_similarities(self, room_descriptor: np.ndarray) -> np.ndarray:
        """Return the cosine similarity of `room_descriptor` to each visit's closest descriptor."""
        descriptors, offsets = self._stacked_descriptors
        return np.maximum.reduceat(np.einsum("ij,j->i", descriptors, room_descriptor), offsets)


@lru_cache(maxsize=1)
def _unpickle_route(pickled: bytes) -> VideoRoute:
    return VideoRoute(*pickle.loads(pickled))
