"""The cell representation of the guided search: route progress, grid square and time bin."""

import struct
from dataclasses import dataclass
from functools import partial
from random import Random

import numpy as np

from longplay.envs import emulator
from longplay.envs.emulator import DOWN, FIRE, LEFT, NOOP, RIGHT, UP, Emulator
from longplay.envs.frames import resize_frame
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation, RolloutRequest
from longplay.imitation.guided_search.progress import (
    GuidedProgress,
    apply_passage,
    apply_room_exit,
    apply_score_change,
    unpack_progress,
)
from longplay.imitation.route import geometry
from longplay.imitation.route.geometry import WALK_SPEED_PX, Position, detect_exit
from longplay.imitation.route.player import PlayerColorDetector
from longplay.imitation.route.video_route import VideoRoute

GRID_SIZE_PX = 8
# A grid square has one cell for each time bin, since vines and enemies move periodically.
TIME_BIN_FRAMES = 32
NUM_TIME_BINS = 8
RESPAWN_DELAY_INTERVALS = 14  # Cell intervals after a lost life, until the player is detected.

PATH_FOLLOWING_PROBABILITY = 0.7  # The fraction of rollouts that begin along the route.
MAX_PATH_STEPS = 48
WAIT_PROBABILITY = 0.05
WAIT_PROBABILITY_AFTER_DEATH = 0.3
MAX_WAIT_STEPS = 24
JUMP_ACTIONS = {RIGHT: emulator.RIGHT_FIRE, LEFT: emulator.LEFT_FIRE, UP: FIRE, DOWN: FIRE}

_POSITION_STRUCT = struct.Struct("<BBHB")
"""The second part of a cell: grid column, grid row, cost-to-go in pixels, and time bin.

During a respawn, that part is one byte that counts the intervals. In the initial cell it is empty.
"""


@dataclass(frozen=True)
class GuidedCells(CellRepresentation):
    route: VideoRoute
    detector: PlayerColorDetector
    initial_cell = (GuidedProgress().pack(), b"")
    rollout_steps = 32

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell:
        if _is_respawning(previous_cell) and previous_cell[1][0] < RESPAWN_DELAY_INTERVALS:
            return previous_cell[0], bytes([previous_cell[1][0] + 1])
        if not (position := self.detector.find_position(env.get_palette_screen().tobytes())):
            return previous_cell
        progress = unpack_progress(previous_cell[0])
        video_position = self.detector.to_video_position(position)
        compute_descriptor = partial(_compute_room_descriptor, env)
        previous_center = get_cell_center(previous_cell)
        travel_px = WALK_SPEED_PX * self.cell_interval_steps
        if previous_center and (direction := detect_exit(previous_center, position, travel_px)):
            descriptor = compute_descriptor()
            progress = apply_room_exit(self.route, progress, direction, video_position, descriptor)
        else:
            progress = apply_passage(self.route, progress, video_position, compute_descriptor)
        return self._pack_cell(env, progress, position)

    def compute_cell_on_score_change(
        self, env: Emulator, previous_cell: Cell, score_delta: int
    ) -> Cell:
        cell = self.compute_cell(env, previous_cell)
        if not (center := get_cell_center(cell)):
            return cell
        position = self.detector.to_video_position(center)
        progress = apply_score_change(self.route, unpack_progress(cell[0]), score_delta, position)
        return self._pack_cell(env, progress, center)

    def compute_cell_on_life_loss(self, previous_cell: Cell) -> Cell | None:
        progress = unpack_progress(previous_cell[0])
        if progress.is_off_route:
            return None
        return progress.add_lost_life().pack(), bytes(1)

    def compute_cell_after_wait(self, previous_cell: Cell) -> Cell:
        return unpack_progress(previous_cell[0]).add_wait().pack(), previous_cell[1]

    def sample_actions(
        self, request: RolloutRequest, action_set: tuple[int, ...], rng: Random
    ) -> bytes:
        cell = request.cell
        progress = unpack_progress(cell[0])
        center = get_cell_center(cell)
        prefix = b""
        if _is_respawning(cell):
            remaining_intervals = RESPAWN_DELAY_INTERVALS + 1 - cell[1][0]
            prefix = bytes([NOOP]) * self.cell_interval_steps * remaining_intervals
        elif center and not progress.is_off_route and rng.random() <= PATH_FOLLOWING_PROBABILITY:
            position = self.detector.to_video_position(center)
            path = self._get_path_ahead(progress, position)
            actions = _sample_path_actions(path, position, request.previous_rollout_died, rng)
            prefix = bytes(action for action in actions if action in action_set)
        recent_count = max(len(request.recent_actions), 1)
        request = request._replace(
            recent_actions=(request.recent_actions + prefix)[-recent_count:],
            previous_rollout_died=request.previous_rollout_died and not prefix,
        )
        return (prefix + super().sample_actions(request, action_set, rng))[: request.step_count]

    def get_priority(self, scene: bytes) -> int:
        return unpack_progress(scene).get_segment_index(self.route)

    def _get_path_ahead(self, progress: GuidedProgress, position: Position) -> np.ndarray:
        """Return the next [N, 2] waypoints of the current visit."""
        end = self.route.segment_offsets[progress.visit_index + 1]
        segments = self.route.segments[progress.get_segment_index(self.route) : end]
        first_waypoint, _ = segments[0].find_best_waypoint(position)
        path = np.vstack([segment.positions for segment in segments])
        return path[first_waypoint:][:MAX_PATH_STEPS]

    def _pack_cell(self, env: Emulator, progress: GuidedProgress, position: Position) -> Cell:
        column = int(position[0] // GRID_SIZE_PX)
        row = int(position[1] // GRID_SIZE_PX)
        cost_to_go = 0.0
        if not progress.is_off_route:
            center = self.detector.to_video_position(_get_square_center(column, row))
            segment = self.route.segments[progress.get_segment_index(self.route)]
            _, cost_to_go = segment.find_best_waypoint(center)
        time_bin = env.ale.getEpisodeFrameNumber() // TIME_BIN_FRAMES % NUM_TIME_BINS
        packed_cost = min(round(cost_to_go), 2**16 - 1)
        return progress.pack(), _POSITION_STRUCT.pack(column, row, packed_cost, time_bin)


def get_cost_to_go(cell: Cell) -> float:
    """Return the pixels to the end of the cell's segment, or NaN if the player is undetected."""
    return _POSITION_STRUCT.unpack(cell[1])[2] if len(cell[1]) > 1 else np.nan


def get_cell_center(cell: Cell) -> Position | None:
    return _get_square_center(cell[1][0], cell[1][1]) if len(cell[1]) > 1 else None


def is_life_loss_cell(cell: Cell) -> bool:
    return cell[1] == bytes(1)


def _is_respawning(cell: Cell) -> bool:
    return len(cell[1]) == 1


def _get_square_center(column: int, row: int) -> Position:
    return (column + 0.5) * GRID_SIZE_PX, (row + 0.5) * GRID_SIZE_PX


def _compute_room_descriptor(env: Emulator) -> np.ndarray:
    return geometry.compute_room_descriptors(resize_frame(env.get_rgb_screen())[None])[0]


def _sample_path_actions(
    path: np.ndarray, position: Position, previous_rollout_died: bool, rng: Random
) -> bytearray:
    """Sample actions along `path` with a random length, speed and timing."""
    x_speed = WALK_SPEED_PX * 2 ** rng.uniform(-0.4, 0.4)
    y_speed = WALK_SPEED_PX * 2 ** rng.uniform(-1, 0.2)
    jump_probability = rng.choice((0, 0, 0.04, 0.2))
    copies_jumps = rng.random() < 0.7
    actions = bytearray()
    if rng.random() < (WAIT_PROBABILITY_AFTER_DEATH if previous_rollout_died else WAIT_PROBABILITY):
        actions += bytes([NOOP]) * rng.randrange(MAX_WAIT_STEPS)
    x, y = position
    x += rng.uniform(-4, 4)
    action = NOOP
    for next_x, next_y in path.tolist():
        dx = next_x - x
        dy = next_y - y
        is_horizontal = abs(dx) > 0.4 * abs(dy)
        if is_horizontal:
            action = RIGHT if dx > 0 else LEFT
            duration_steps = abs(dx) / x_speed
        else:
            action = DOWN if dy > 0 else UP
            duration_steps = abs(dy) / y_speed
        is_video_jump = is_horizontal and copies_jumps and dy < -4
        for _ in range(int(duration_steps + rng.random())):
            is_jump = is_video_jump or rng.random() < jump_probability
            actions.append(JUMP_ACTIONS[action] if is_jump else action)
        x, y = next_x, next_y
    actions += bytes([action]) * MAX_PATH_STEPS
    return actions[: rng.randrange(4, MAX_PATH_STEPS)]
