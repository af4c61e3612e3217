"""Replay of a frame-level trajectory at the step rate of a policy."""

from collections.abc import Iterator
from itertools import cycle
from typing import NamedTuple

import numpy as np

from longplay.envs.emulator import Emulator
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig
from longplay.envs.trajectory import Trajectory, make_initial_emulator

# An episode may start on any frame, so a policy must see every phase of steps relative to frames.
STEP_LENGTHS_FRAMES = (FRAMES_PER_STEP,) * 15 + (FRAMES_PER_STEP + 1,)
UNKNOWN_ACTION = -1


class TrajectoryStep(NamedTuple):
    end_frame: int
    last_action: int
    """The ALE action of the step's last frame."""
    action_index: int
    """The index of the middle frame's action in the policy's action set, or UNKNOWN_ACTION."""
    score_delta: int
    life_lost: bool


def replay_steps(
    trajectory: Trajectory, config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG
) -> Iterator[tuple[Emulator, TrajectoryStep]]:
    """Yield each step of `trajectory`, with the emulator in the state after that step."""
    emulator = make_initial_emulator(trajectory, config=config)
    frame_actions = np.repeat(*np.transpose(trajectory.actions)).tolist()
    index_by_action = {action: index for index, action in enumerate(emulator.action_set)}
    step_lengths = cycle(STEP_LENGTHS_FRAMES)
    frame = 0
    while actions := frame_actions[frame : frame + next(step_lengths)]:
        frame += len(actions)
        previous_lives = emulator.get_lives()
        score_delta = emulator.run_frames(actions)
        action_index = index_by_action.get(actions[len(actions) // 2], UNKNOWN_ACTION)
        life_lost = emulator.get_lives() < previous_lives
        yield emulator, TrajectoryStep(frame, actions[-1], action_index, score_delta, life_lost)
