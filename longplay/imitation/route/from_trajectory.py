"""Extraction of a route from a trajectory, by replaying it and splitting it into room visits."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from longplay.envs.emulator import Emulator
from longplay.envs.frames import read_palette_indices
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig
from longplay.envs.trajectory import Trajectory
from longplay.imitation.route import geometry
from longplay.imitation.route.player import PlayerColorDetector, find_controlled_color
from longplay.imitation.route.prototypes import describe_visit, select_prototypes
from longplay.imitation.route.trajectory_route import LARGE_SCORE_LOSS, TrajectoryRoute
from longplay.imitation.route.trajectory_steps import UNKNOWN_ACTION, TrajectoryStep, replay_steps
from longplay.imitation.route.trajectory_visits import (
    PLAYFIELD_ROWS,
    PlayerDetections,
    is_timed_visit,
    split_into_visits,
)
from longplay.video.score_ocr import get_score_font

SAME_POSITION_TOLERANCE_PX = 2, 1  # In x and in y.
MIN_WAYPOINTS = 8
PENALTY_RADIUS_WAYPOINTS = 12


def extract_trajectory_route(
    trajectory: Trajectory, config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG
) -> TrajectoryRoute | None:
    """Return the route, or None if the player has no unique color or hardly moves."""
    replayed = [
        (step, read_palette_indices(emulator), emulator.clone_state())
        for emulator, step in replay_steps(trajectory, config)
    ]
    steps, screens, states = zip(*replayed, strict=True)
    emulator = Emulator(trajectory.game)
    if (color := find_controlled_color(emulator, states)) is None:
        return None
    positions = [PlayerColorDetector(color).find_position(screen.tobytes()) for screen in screens]
    visible = [index for index, position in enumerate(positions) if position]
    if not visible:
        return None
    positive_scores = np.cumsum([max(step.score_delta, 0) for step in steps])[visible]
    detections = PlayerDetections(
        playfields=[screens[index][PLAYFIELD_ROWS] for index in visible],
        positions=np.array([positions[index] for index in visible]) - (0, geometry.PLAYFIELD_TOP),
        step_indices=np.array(visible),
        emulator_states=[states[index] for index in visible],
        has_scored=np.diff(positive_scores, prepend=0) > 0,
    )
    visits = split_into_visits(detections, emulator)
    is_timed = np.array(
        [*(is_timed_visit(detections, *pair, emulator) for pair in pairwise(visits)), False]
    )
    indices_by_visit = [
        visit.detection_indices[:1]
        if timed
        else _remove_loops(visit.detection_indices, detections.positions, positive_scores)
        for visit, timed in zip(visits, is_timed, strict=True)
    ]
    indices = np.concatenate(indices_by_visit)
    if len(indices) < MIN_WAYPOINTS:
        return None
    offsets = np.cumsum([0, *map(len, indices_by_visit)])
    score_deltas = np.diff(positive_scores[indices], prepend=positive_scores[indices[0]])
    # The points of a timed visit depend on the policy, and may be drawn only after it.
    for offset in offsets[:-1][is_timed].tolist():
        score_deltas[offset : offset + 2] = 0
    font = get_score_font(trajectory.game)
    if not font:
        score_deltas[:] = 0  # A policy could not detect its pickups.
    departure_steps = detections.step_indices[indices]
    next_steps = np.minimum(departure_steps + 1, len(steps) - 1)
    actions = np.array([steps[index].action_index for index in next_steps])
    actions[offsets[:-1][is_timed]] = UNKNOWN_ACTION
    frame_indices = np.array([steps[index].end_frame for index in departure_steps])
    is_near_penalty = _mark_penalties(steps, departure_steps)

    spans = [slice(*pair) for pair in pairwise(offsets)]
    descriptions = [
        describe_visit(detections, visit, indices[span], score_deltas[span], timed)
        for visit, span, timed in zip(visits, spans, is_timed.tolist(), strict=True)
    ]
    # The first visit and the last are incomplete.
    is_shareable = np.array([not is_near_penalty[span].any() for span in spans])
    is_shareable[[0, -1]] = False
    prototypes = select_prototypes(descriptions, is_shareable)
    sources = np.concatenate([np.arange(len(indices))[spans[index]] for index in prototypes])
    lengths = np.diff(offsets)[prototypes]
    pickup_waypoints = np.flatnonzero(score_deltas[sources])
    return TrajectoryRoute(
        player_color=np.array([color]),
        backgrounds=np.stack([visit.background for visit in visits]),
        static_masks=np.stack([visit.static_mask for visit in visits]),
        exit_directions=np.array([visit.exit_direction for visit in visits]),
        prototype_visits=prototypes,
        is_timed=is_timed,
        visit_indices=np.repeat(np.arange(len(visits)), lengths),
        positions=detections.positions[indices[sources]],
        actions=actions[sources],
        frame_indices=np.concatenate(
            [
                _rescale_frames(frame_indices[spans[prototype]], frame_indices[span])
                for span, prototype in zip(spans, prototypes, strict=True)
            ]
        ),
        is_near_penalty=is_near_penalty[sources],
        pickup_waypoints=pickup_waypoints,
        pickup_scores=score_deltas[sources][pickup_waypoints],
        score_glyphs=font.glyphs if font else np.zeros(0),
        score_origin=np.array([font.left, font.top] if font else [], int),
    )


def _rescale_frames(frame_indices: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Map `frame_indices` linearly onto the range of `target`."""
    return np.interp(frame_indices, frame_indices[[0, -1]], target[[0, -1]]).round().astype(int)


def _remove_loops(indices: np.ndarray, positions: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of the `indices` with one position and score, keep only the last, and none in between."""
    loops = geometry.split_into_loops(
        scores[indices].tolist(),
        positions[indices],
        lambda offsets: (np.abs(offsets) <= SAME_POSITION_TOLERANCE_PX).all(axis=1),
    )
    return indices[loops[:, 1]]


def _mark_penalties(steps: Sequence[TrajectoryStep], departure_steps: np.ndarray) -> np.ndarray:
    """Return a mask of the waypoints near a penalty. One inside a removed loop was avoidable."""
    is_near_penalty = np.zeros(len(departure_steps), bool)
    for step_index, step in enumerate(steps):
        if step.life_lost or step.score_delta <= LARGE_SCORE_LOSS:
            waypoint = int(np.searchsorted(departure_steps, step_index, side="right")) - 1
            if waypoint >= 0 and step_index - departure_steps[waypoint] < PENALTY_RADIUS_WAYPOINTS:
                is_near_penalty[max(waypoint - PENALTY_RADIUS_WAYPOINTS, 0) : waypoint + 3] = True
    return is_near_penalty
