"""Division of a replayed trajectory into room visits, each with its background."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.frames import FRAMES_PER_STEP, SCREEN_WIDTH, read_palette_indices
from longplay.imitation.route import geometry
from longplay.imitation.route.geometry import (
    EXIT_OTHER,
    PLAYFIELD_HEIGHT,
    PLAYFIELD_TOP,
    find_structures,
)

PLAYFIELD_ROWS = slice(PLAYFIELD_TOP, geometry.PLAYFIELD_BOTTOM)
MIN_NEW_ROOM_PIXELS = 250  # Pixels that must change permanently. An opened door changes fewer.
MAX_SAME_ROOM_PIXELS = 200  # Static pixels in which two visits to one room may differ.
MAX_BLINKING_PIXELS = 1000  # Structure pixels in which they may differ if one is short.
HISTORY_STEPS = 8
IDLE_STEPS = 48
MAX_BACKGROUND_SAMPLES = 96
MIN_TIMED_STEPS = 90  # A fall through a room is shorter.
MAX_TIMED_STEPS = 900


@dataclass(frozen=True)
class PlayerDetections:
    """One row for each step of a trajectory on which the player is visible."""

    playfields: Sequence[np.ndarray]
    positions: np.ndarray
    step_indices: np.ndarray
    emulator_states: Sequence[bytes]
    has_scored: np.ndarray

    def sample_playfields(self, indices: np.ndarray) -> np.ndarray:
        """Return the playfields at evenly spaced `indices`, at most MAX_BACKGROUND_SAMPLES."""
        stride = len(indices) // MAX_BACKGROUND_SAMPLES + 1
        return np.stack([self.playfields[index] for index in indices[::stride]])


@dataclass(frozen=True)
class TrajectoryVisit:
    """One visit to a room."""

    detection_indices: np.ndarray
    background: np.ndarray
    static_mask: np.ndarray
    exit_direction: int


def split_into_visits(detections: PlayerDetections, emulator: Emulator) -> list[TrajectoryVisit]:
    """Return the room visits, without those that lead straight back and score nothing."""
    positions = detections.positions
    ys = positions[:, 1]
    is_consecutive = np.diff(detections.step_indices) <= 1 + geometry.MAX_HIDDEN_STEPS
    exits = geometry.detect_horizontal_exits(positions[:-1], positions[1:]) * is_consecutive
    vertical_exits = geometry.detect_vertical_exits(ys[:-1], ys[1:]) * is_consecutive
    visits: list[TrajectoryVisit] = []
    first = 0
    for last, direction in enumerate([*exits.tolist(), EXIT_OTHER]):
        is_last = (
            last == len(exits) or direction or _is_room_change(detections, first, last, emulator)
        )
        if not is_last:
            direction = int(vertical_exits[last])
        if is_last or direction:
            indices = np.arange(first, last + 1)
            visit = _build_visit(detections, indices, direction, emulator)
            if merge_count := _count_visits_to_merge(visit, visits, detections):
                indices = np.concatenate([visits[-merge_count].detection_indices, indices])
                visit = _build_visit(detections, indices, direction, emulator)
                del visits[-merge_count:]
            visits.append(visit)
            first = last + 1
    return visits


def is_timed_visit(
    detections: PlayerDetections,
    visit: TrajectoryVisit,
    next_visit: TrajectoryVisit,
    emulator: Emulator,
) -> bool:
    """Return whether an idle player gets to `next_visit` too, as at the end of a bonus room."""
    first, last = visit.detection_indices[[0, -1]]
    step_count = int(detections.step_indices[last] - detections.step_indices[first])
    if visit.exit_direction != EXIT_OTHER or not MIN_TIMED_STEPS < step_count < MAX_TIMED_STEPS:
        return False
    emulator.restore_state(detections.emulator_states[first])
    emulator.repeat_action(NOOP, (step_count + 2 * HISTORY_STEPS) * FRAMES_PER_STEP)
    playfield = read_palette_indices(emulator)[PLAYFIELD_ROWS]
    current_count, next_count = (
        np.count_nonzero((playfield != item.background) & item.static_mask)
        for item in (visit, next_visit)
    )
    return bool(next_count < MAX_SAME_ROOM_PIXELS and current_count > MIN_NEW_ROOM_PIXELS * 4)


def _is_room_change(
    detections: PlayerDetections, first: int, last: int, emulator: Emulator
) -> bool:
    """Return whether the playfield changes permanently after `last`, in a visit from `first`."""
    playfield = detections.playfields[last]
    changed = detections.playfields[last + 1] != playfield
    if np.count_nonzero(changed) >= MIN_NEW_ROOM_PIXELS:
        history = detections.playfields[max(last + 1 - HISTORY_STEPS, first) : last + 1]
        changed &= (np.stack(history) == playfield).all(axis=0)
    if np.count_nonzero(changed) >= MIN_NEW_ROOM_PIXELS:
        # Idling distinguishes a new room from a floor or a pit that appears periodically.
        idle_playfields = _render_idle_playfields(emulator, detections.emulator_states[last + 1])
        changed &= (idle_playfields != playfield).all(axis=0)
    return bool(np.count_nonzero(changed) >= MIN_NEW_ROOM_PIXELS)


def _count_visits_to_merge(
    visit: TrajectoryVisit, visits: Sequence[TrajectoryVisit], detections: PlayerDetections
) -> int:
    """Return 1 if `visit` continues `visits[-1]`, 2 if it continues `visits[-2]`, and else 0."""

    def is_same_room(other: TrajectoryVisit) -> bool:
        differs = (other.background != visit.background) & other.static_mask & visit.static_mask
        if np.count_nonzero(differs) < MAX_SAME_ROOM_PIXELS:
            return True
        # In a few steps at an exit, blinking floors and animated colors appear static.
        is_short = min(len(item.detection_indices) for item in (other, visit)) < HISTORY_STEPS
        ends = detections.positions[[other.detection_indices[-1], visit.detection_indices[0]]]
        if not is_short or np.ptp(ends, axis=0).max() > geometry.EXIT_ZONE_WIDTH_PX:
            return False
        differs = find_structures(other.background) != find_structures(visit.background)
        return bool(np.count_nonzero(differs) < MAX_BLINKING_PIXELS)

    # A lost life freezes a blinking floor for long enough to resemble a new room.
    if visits and visits[-1].exit_direction == EXIT_OTHER and is_same_room(visits[-1]):
        return 1
    if len(visits) > 1 and _is_reversal(*visits[-2:]) and is_same_room(visits[-2]):
        detour = slice(visits[-1].detection_indices[0], visit.detection_indices[0] + HISTORY_STEPS)
        return 0 if detections.has_scored[detour].any() else 2
    return 0


def _is_reversal(first: TrajectoryVisit, second: TrajectoryVisit) -> bool:
    """Return whether the exits may be opposite. A ladder's exit may be vertical or EXIT_OTHER."""
    exits = np.array([first.exit_direction, second.exit_direction])
    return bool(exits.sum() == 0 or (EXIT_OTHER in exits and not geometry.get_exit_dx(exits).any()))


def _build_visit(
    detections: PlayerDetections, indices: np.ndarray, exit_direction: int, emulator: Emulator
) -> TrajectoryVisit:
    samples = detections.sample_playfields(indices)
    # A short visit may not show everything that blinks. An idle player may leave the room.
    middle_state = detections.emulator_states[indices[len(indices) // 2]]
    idle_playfields = _render_idle_playfields(emulator, middle_state)
    is_static = (samples == samples[0]).all(axis=0)
    is_same_room = ((idle_playfields != samples[0]) & is_static).mean(axis=(1, 2)) < 0.05
    samples = np.concatenate([samples, idle_playfields[np.minimum.accumulate(is_same_room)]])
    static_mask = (samples == samples[0]).all(axis=0)
    return TrajectoryVisit(indices, _estimate_background(samples), static_mask, exit_direction)


def _estimate_background(playfields: np.ndarray) -> np.ndarray:
    """Of each pixel's colors, select the most frequent in its row: the ground, not a pit."""
    background = playfields[0].copy()
    varies = (playfields != background).any(axis=0)
    # A key is 256 * y + color. Few pixels ever change, so the others are counted once.
    static_keys = (background + 256 * np.arange(PLAYFIELD_HEIGHT)[:, None])[~varies]
    keys = playfields[:, varies] + 256 * np.nonzero(varies)[0]
    counts = len(playfields) * np.bincount(static_keys, minlength=256 * PLAYFIELD_HEIGHT)
    counts += np.bincount(keys.ravel(), minlength=256 * PLAYFIELD_HEIGHT)
    background[varies] = keys[counts[keys].argmax(axis=0), np.arange(keys.shape[1])] % 256
    return background


def _render_idle_playfields(emulator: Emulator, state: bytes) -> np.ndarray:
    emulator.restore_state(state)
    playfields = np.empty((IDLE_STEPS, PLAYFIELD_HEIGHT, SCREEN_WIDTH), np.uint8)
    for playfield in playfields:
        emulator.repeat_action(NOOP)
        playfield[:] = read_palette_indices(emulator)[PLAYFIELD_ROWS]
    return playfields
