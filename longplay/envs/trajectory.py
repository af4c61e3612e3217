"""Trajectories: the action executed on every frame, so that ale-py alone can verify a score."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Annotated, Self

import ale_py
import numpy as np
from pydantic import AfterValidator, Field, model_validator

from longplay.common.config import Config
from longplay.common.errors import LongplayError
from longplay.common.files import SingleLineText, add_path_to_errors, read_record, write_record
from longplay.common.timestamps import MAX_HOURS
from longplay.envs import games
from longplay.envs.emulator import ACTION_COUNT, NOOP, Emulator, compute_rom_sha256
from longplay.envs.frames import FRAMES_PER_SECOND, FRAMES_PER_STEP
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig

FINAL_SCORE_FRAMES = 10
"""A video lasts this long after the last change of score, so that every frame rate samples it."""
GROUND_TRUTH_DTYPE = np.dtype([("room", int), ("x", int), ("y", int), ("has_key", bool)])

RamAddress = Annotated[int, Field(ge=0, lt=128)]
RamValue = Annotated[int, Field(ge=0, lt=256)]


class Trajectory(Config):
    game: Annotated[str, AfterValidator(games.normalize_game_name)]
    rom_sha256: str
    ale_version: SingleLineText
    score: int
    set_ram: dict[RamAddress, RamValue] = Field(default_factory=dict)
    """Written to RAM before the first frame."""
    actions: list[tuple[Annotated[int, Field(ge=0, lt=ACTION_COUNT)], Annotated[int, Field(ge=0)]]]
    """Pairs of an action and its frame count."""

    @property
    def frames(self) -> int:
        """The total number of frames."""
        return sum(frame_count for _, frame_count in self.actions)

    @model_validator(mode="after")
    def _check_length(self) -> Self:
        if not 0 < self.frames <= MAX_HOURS * 3600 * FRAMES_PER_SECOND:
            raise ValueError(f"a trajectory must last between one frame and {MAX_HOURS} hours")
        return self


def make_trajectory(
    game: str, actions: Iterable[int], score: int, frames_per_action: int
) -> Trajectory:
    """Return the trajectory in which each of `actions` lasts `frames_per_action` frames."""
    return Trajectory(
        game=game,
        rom_sha256=compute_rom_sha256(game),
        ale_version=ale_py.__version__,
        score=score,
        actions=[
            (int(action), frames_per_action * len(list(repeats)))
            for action, repeats in groupby(actions)
        ],
    )


def save_trajectory(trajectory: Trajectory, path: Path) -> None:
    write_record(path, trajectory, indent=None)


def load_trajectory(path: Path) -> Trajectory:
    trajectory = read_record(path, Trajectory)
    with add_path_to_errors(path):
        installed_sha256 = compute_rom_sha256(trajectory.game)
    if trajectory.rom_sha256 != installed_sha256:
        raise LongplayError(f"{path} was recorded on another ROM of {trajectory.game}")
    return trajectory


def make_initial_emulator(
    trajectory: Trajectory, audio: bool = False, config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG
) -> Emulator:
    """Return an emulator in the state before the first frame of `trajectory`."""
    emulator = Emulator(trajectory.game, audio, config)
    for address, value in trajectory.set_ram.items():
        emulator.ale.setRAM(address, value)
    return emulator


def replay_trajectory(trajectory: Trajectory, audio: bool = False) -> Iterator[Emulator]:
    """Yield the emulator after every frame, and fail at the end unless the score matches."""
    emulator = make_initial_emulator(trajectory, audio)
    score = 0
    for action, frame_count in trajectory.actions:
        for _ in range(frame_count):
            score += emulator.repeat_action(action, 1)
            yield emulator
    check_score(trajectory, score)


def check_score(trajectory: Trajectory, score: int) -> None:
    if score != trajectory.score:
        raise LongplayError(
            f"the trajectory claims {trajectory.score} points but replays to {score} "
            f"(recorded with ale-py {trajectory.ale_version}, replayed with {ale_py.__version__})"
        )


def verify_trajectory(trajectory: Trajectory) -> None:
    for _ in replay_trajectory(trajectory):
        pass


def iterate_step_screens(trajectory: Trajectory) -> Iterator[np.ndarray]:
    """Yield the screen once per step, which is the frame rate of aligned videos."""
    for frame_index, emulator in enumerate(replay_trajectory(trajectory)):
        if frame_index % FRAMES_PER_STEP == 0:
            yield emulator.get_rgb_screen()


def iterate_video_screens(trajectory: Trajectory) -> Iterator[np.ndarray]:
    """Yield the screen after every frame, then any further ones needed to show the final score.

    The game draws a score on the frame after the one that changes it.
    """
    emulator = make_initial_emulator(trajectory)
    score = 0
    frames_since_reward = FINAL_SCORE_FRAMES
    last_live_state = emulator.initial_state
    frames_left = trajectory.frames
    for action, frame_count in trajectory.actions:
        for _ in range(frame_count):
            if frames_left <= FINAL_SCORE_FRAMES and not emulator.is_game_over():
                last_live_state = emulator.clone_state()
            reward = emulator.repeat_action(action, 1)
            score += reward
            frames_since_reward = 0 if reward else frames_since_reward + 1
            frames_left -= 1
            yield emulator.get_rgb_screen()
    check_score(trajectory, score)
    if frames_since_reward < FINAL_SCORE_FRAMES:
        final_screen = _draw_next_frame(emulator, last_live_state)
        yield from [final_screen] * (FINAL_SCORE_FRAMES - frames_since_reward)


def _draw_next_frame(emulator: Emulator, last_live_state: bytes) -> np.ndarray:
    if emulator.is_game_over():
        # ALE emulates nothing after game over, so the final RAM is copied into an earlier state.
        final_ram = emulator.ale.getRAM().tolist()
        emulator.restore_state(last_live_state)
        for address, value in enumerate(final_ram):
            emulator.ale.setRAM(address, value)
    emulator.repeat_action(NOOP, 1)
    return emulator.get_rgb_screen()


def read_ground_truth(trajectory: Trajectory) -> np.ndarray | None:
    """Return each frame's GROUND_TRUTH_DTYPE record, or None if the game has no RAM map.

    The records are for evaluation only: nothing may learn from them.
    """
    ram_map = games.get_game_spec(trajectory.game).ram_map
    if ram_map is None:
        return None
    ram = np.stack([emulator.ale.getRAM() for emulator in replay_trajectory(trajectory)])
    ground_truth = np.zeros(len(ram), GROUND_TRUTH_DTYPE)
    ground_truth["room"] = ram[:, ram_map.room]
    ground_truth["x"] = ram[:, ram_map.x]
    ground_truth["y"] = ram[:, ram_map.y]
    if ram_map.inventory is not None:
        ground_truth["has_key"] = ram[:, ram_map.inventory] & ram_map.key_mask
    return ground_truth
