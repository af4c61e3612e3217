"""The point of a demonstration at which robustification does worst."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice

import numpy as np

from longplay.common.timestamps import format_timestamp
from longplay.envs.frames import FRAMES_PER_SECOND, FRAMES_PER_STEP
from longplay.envs.trajectory import Trajectory, replay_trajectory
from longplay.imitation.route.segments import split_into_segments
from longplay.imitation.route.trajectory_route import TrajectoryRoute
from longplay.imitation.route.trajectory_steps import STEP_LENGTHS_FRAMES
from longplay.video.drawing import tile_images

STALLED_FAILURE_RATE = 0.5
PREVIEW_FRAME_OFFSETS = (-60, -30, 0, 30, 60, 90)

SamplerMetrics = Mapping[int, np.ndarray]


@dataclass(frozen=True)
class FailurePoint:
    trajectory: Trajectory
    frame_index: int
    is_stalled: bool
    """Whether it blocked training throughout the last quarter of the budget."""
    description: str

    def draw_preview(self) -> np.ndarray:
        """Return an image of the frames around this point."""
        frame_indices = np.add(self.frame_index, PREVIEW_FRAME_OFFSETS)
        frame_indices = np.unique(frame_indices.clip(0, self.trajectory.frames - 1)).tolist()
        emulators = islice(replay_trajectory(self.trajectory), frame_indices[-1] + 1)
        screens = [
            emulator.get_rgb_screen().copy()
            for frame_index, emulator in enumerate(emulators)
            if frame_index in frame_indices
        ]
        image = tile_images(screens, map(_format_time, frame_indices), len(PREVIEW_FRAME_OFFSETS))
        return image.repeat(2, axis=0).repeat(2, axis=1)


def find_route_failure_point(
    trajectory: Trajectory, route: TrajectoryRoute, sampler_metrics: SamplerMetrics
) -> FailurePoint:
    earlier_rates, failure_rates = _get_last_quarter(sampler_metrics)
    stalled_segments = np.minimum(earlier_rates, failure_rates) > STALLED_FAILURE_RATE
    is_stalled = bool(stalled_segments.any())
    # argmax returns the first NaN, which is the first segment with too few attempts.
    segment = int((stalled_segments if is_stalled else failure_rates).argmax())
    frame_indices = route.frame_indices[split_into_segments(route).segment_indices == segment]
    frame_index = int(frame_indices[len(frame_indices) // 2])
    location = f"at {_format_time(frame_index)} in the trajectory"
    if np.isnan(failure_rates[segment]):
        description = f"Training made too few attempts at the segment {location}."
    else:
        subject = "Stalled" if is_stalled else "The weakest segment is"
        description = f"{subject} {location}, where {failure_rates[segment]:.0%} of attempts fail."
    return FailurePoint(trajectory, frame_index, is_stalled, description)


def find_backward_failure_point(
    trajectory: Trajectory, sampler_metrics: SamplerMetrics
) -> FailurePoint:
    """Return the reset point of the first demonstration, which is `trajectory`."""
    earlier_step, reset_step = (int(steps[0]) for steps in _get_last_quarter(sampler_metrics))
    frame_index = int(reset_step * np.mean(STEP_LENGTHS_FRAMES)) + FRAMES_PER_STEP
    if not reset_step:
        description = "The start states have moved back to the game's start."
        return FailurePoint(trajectory, frame_index, False, description)
    is_stalled = reset_step == earlier_step and len(sampler_metrics) > 4
    description = (
        f"{'Stalled' if is_stalled else 'The start states are'} at {_format_time(frame_index)} "
        f"in the trajectory, which lasts {_format_time(trajectory.frames)}."
    )
    return FailurePoint(trajectory, frame_index, is_stalled, description)


def _get_last_quarter(sampler_metrics: SamplerMetrics) -> tuple[np.ndarray, np.ndarray]:
    """Return the metrics after three quarters of training, and at its end."""
    rows = list(sampler_metrics.values())
    return rows[(len(rows) - 1) * 3 // 4], rows[-1]


def _format_time(frame_index: int) -> str:
    return format_timestamp(frame_index / FRAMES_PER_SECOND)
