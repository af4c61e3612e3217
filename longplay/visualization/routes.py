"""A contact sheet of a video's route, and a video of a trajectory beside its source."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from longplay.common.timestamps import format_timestamp
from longplay.envs.frames import FRAMES_PER_STEP, SCREEN_HEIGHT, SCREEN_WIDTH, STEPS_PER_SECOND
from longplay.envs.trajectory import Trajectory, iterate_step_screens
from longplay.imitation.route.video_route import VideoRoute
from longplay.video.drawing import stack_side_by_side, write_contact_sheet
from longplay.video.encode import write_trajectory_video
from longplay.video.shards import count_frames, read_frames, read_frames_at

TARGET_ROUTE_TILES = 240
MIN_CUT_STEPS = STEPS_PER_SECOND
STALL_OFFSETS_S = 0, 1, 2, 4, 8
TILE_SIZE = 120, 158
PICKUP_COLOR = 255, 200, 0
CUT_COLOR = 255, 40, 40
WAYPOINT_COLOR = 255, 255, 255


class RouteTile(NamedTuple):
    step: int
    caption: str
    color: tuple[int, int, int] = WAYPOINT_COLOR
    position: np.ndarray | None = None


def write_route_sheet(path: Path, route: VideoRoute, shard_directory: Path, start_s: float) -> None:
    """Draw waypoints with the player circled, pickups framed in gold, and cuts framed in red."""
    tiles = select_route_tiles(route, count_frames(shard_directory))
    frames = read_frames_at(shard_directory, np.array([tile.step for tile in tiles]), TILE_SIZE)
    captions = []
    for frame, tile in zip(frames, tiles, strict=True):
        if tile.color == CUT_COLOR:
            frame //= 2
        if tile.color != WAYPOINT_COLOR:
            cv2.rectangle(frame, (0, 0), np.subtract(TILE_SIZE, 1).tolist(), tile.color, 3)
        if tile.position is not None:
            cv2.circle(frame, (0.75 * tile.position).round().astype(int).tolist(), 11, tile.color)
        timestamp = format_timestamp(start_s + tile.step / STEPS_PER_SECOND)
        captions.append(f"{timestamp} {tile.caption}")
    write_contact_sheet(path, list(frames), captions)


def select_route_tiles(route: VideoRoute, video_step_count: int) -> list[RouteTile]:
    """Return every pickup and room entry, the longest cuts, and as many waypoints as fit."""
    events_by_step = {}
    waypoints: list[RouteTile] = []
    for visit_number, visit in enumerate(route.visits, start=1):
        entry_step = visit.segments[0].video_steps[0]
        events_by_step[entry_step] = RouteTile(
            entry_step, f"visit {visit_number}", position=visit.segments[0].positions[0]
        )
        for segment in visit.segments:
            for step, position in zip(segment.video_steps, segment.positions, strict=True):
                waypoints.append(RouteTile(step, "", position=position))
            if segment.pickup_score:
                caption = "pickup" if route.score is None else f"+{segment.pickup_score}"
                pickup = waypoints[-1]._replace(caption=caption, color=PICKUP_COLOR)
                events_by_step[pickup.step] = pickup
    steps = np.array([0, *(tile.step for tile in waypoints), video_step_count])
    gaps = np.diff(steps)
    longest = np.argsort(-gaps, kind="stable")[: TARGET_ROUTE_TILES // 4]
    cuts = [
        RouteTile(step + gap // 2, f"cut {gap / STEPS_PER_SECOND:.0f} s", CUT_COLOR)
        for step, gap in zip(steps[longest], gaps[longest], strict=True)
        if gap > MIN_CUT_STEPS
    ]
    free_tile_count = max(TARGET_ROUTE_TILES - len(events_by_step) - len(cuts), 1)
    stride = max(len(waypoints) // free_tile_count + 1, 4)
    waypoints = [tile for tile in waypoints[::stride] if tile.step not in events_by_step]
    return sorted([*events_by_step.values(), *cuts, *waypoints], key=lambda tile: tile.step)


def write_stall_sheet(
    path: Path, trajectory: Trajectory, video_step: int, shard_directory: Path, start_s: float
) -> None:
    """Draw the last frame of `trajectory`, and what the video does from `video_step` on."""
    steps = video_step + STEPS_PER_SECOND * np.array(STALL_OFFSETS_S)
    steps = np.unique(steps.clip(max=count_frames(shard_directory) - 1))
    frames = read_frames_at(shard_directory, steps, (SCREEN_WIDTH, SCREEN_HEIGHT))
    (last_screen,) = deque(iterate_step_screens(trajectory), maxlen=1)
    times = (format_timestamp(start_s + step / STEPS_PER_SECOND) for step in steps)
    captions = ["the search stalled here", *(f"video at {time}" for time in times)]
    write_contact_sheet(path, [last_screen, *frames], captions)


def write_side_by_side_video(
    path: Path, trajectory: Trajectory, matched_steps: np.ndarray, shard_directory: Path, name: str
) -> None:
    """Play `trajectory` in real time, beside the video frames that `matched_steps` maps it to."""
    steps = np.arange(trajectory.frames // FRAMES_PER_STEP)
    video_steps = np.interp(steps, *matched_steps.T).round().astype(int)
    video_frames = _select_frames(read_frames(shard_directory), video_steps)
    captions = f"recovered: {trajectory.score} points", f"video: {name}"
    frames = stack_side_by_side(iterate_step_screens(trajectory), video_frames, captions)
    write_trajectory_video(path, trajectory, frames, STEPS_PER_SECOND, preset="veryfast")


def _select_frames(chunks: Iterable[np.ndarray], steps: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the frames at `steps`, which must be nondecreasing."""
    offset = 0
    for chunk in chunks:
        for step in steps[(steps >= offset) & (steps < offset + len(chunk))]:
            yield chunk[step - offset]
        offset += len(chunk)
