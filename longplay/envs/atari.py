"""Atari environments with sticky actions or no-op starts, single and vectorized."""

from dataclasses import replace
from typing import Literal

import numpy as np
from gymnasium.spaces import Discrete

from longplay.common.state import StatefulAttributes
from longplay.envs.coverage import compute_frame_cell_ids, compute_ram_cell_id
from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.frames import FRAMES_PER_STEP, FrameReader, read_downscaled
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig
from longplay.envs.interfaces import StepResult

EvaluationProtocol = Literal["noops", "sticky"]
STICKY_ACTION_PROBABILITY = 0.25
MAX_NOOPS = 30
MAX_EPISODE_FRAMES = 18_000  # As in Burda et al. 2018.


class AtariEnv(StatefulAttributes):
    """One game. It implements sticky actions itself, as ALE's state omits the previous action."""

    state_attributes = ("emulator", "previous_action")

    def __init__(
        self,
        game: str,
        protocol: EvaluationProtocol,
        config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG,
    ) -> None:
        self.emulator = Emulator(game, config=config)
        self.protocol = protocol
        self.previous_action = NOOP

    def reset(self, rng: np.random.Generator) -> tuple[int, list[int]]:
        """Start an episode, and return the score delta and the action executed on each frame."""
        self.emulator.reset()
        self.previous_action = NOOP
        # At least one frame must run, because a restore does not redraw the screen.
        noop_count = int(rng.integers(1, MAX_NOOPS + 1)) if self.protocol == "noops" else 1
        return self.emulator.repeat_action(NOOP, noop_count), [NOOP] * noop_count

    def step(
        self, action: int, rng: np.random.Generator, frame_count: int = FRAMES_PER_STEP
    ) -> tuple[int, list[int]]:
        """Request `action` for `frame_count` frames. The result has the same form as `reset`'s."""
        delay_frames = 0
        if self.protocol == "sticky" and action != self.previous_action:
            # Each frame repeats the previous action with STICKY_ACTION_PROBABILITY.
            delay_frames = min(int(rng.geometric(1 - STICKY_ACTION_PROBABILITY)) - 1, frame_count)
        executed = [self.previous_action] * delay_frames + [action] * (frame_count - delay_frames)
        self.previous_action = executed[-1]
        return self.emulator.run_frames(executed), executed


class AtariVectorEnv(StatefulAttributes):
    """A `VectorEnv` of games with sticky actions. Each action lasts `action_repeat` steps."""

    state_attributes = ("envs", "rng")

    def __init__(
        self,
        game: str,
        num_envs: int,
        seed: int,
        frame_reader: FrameReader,
        action_repeat: int = 1,
        config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG,
    ) -> None:
        self.num_envs = num_envs
        self.frame_reader = frame_reader
        self.frames_per_action = action_repeat * FRAMES_PER_STEP
        self.envs = [AtariEnv(game, "sticky", config) for _ in range(num_envs)]
        self.spec = self.envs[0].emulator.spec
        self.action_set = self.envs[0].emulator.action_set
        self.action_space: Discrete = Discrete(len(self.action_set))
        self.rng = np.random.default_rng(seed)

    def reset(self) -> np.ndarray:
        """Start each episode with random no-ops, which cover the starts of both protocols."""
        for env in self.envs:
            env.reset(self.rng)
            env.emulator.repeat_action(NOOP, int(self.rng.integers(MAX_NOOPS)))
        return read_frames(self.envs, self.frame_reader)

    def step(self, actions: np.ndarray) -> StepResult:
        score_deltas = np.zeros(self.num_envs)
        life_lost = np.zeros(self.num_envs, bool)
        terminated = np.zeros(self.num_envs, bool)
        for env_index, env in enumerate(self.envs):
            previous_lives = env.emulator.get_lives()
            action = self.action_set[actions[env_index]]
            score_deltas[env_index], _ = env.step(action, self.rng, self.frames_per_action)
            life_lost[env_index] = env.emulator.get_lives() < previous_lives
            terminated[env_index] = env.emulator.is_game_over()
        frames = read_frames(self.envs, self.frame_reader)
        return StepResult(frames, score_deltas, life_lost=life_lost, terminated=terminated)

    def clone_state(self, env_index: int) -> tuple[bytes, int]:
        env = self.envs[env_index]
        return env.emulator.clone_state(), env.previous_action

    def restore_state(self, env_index: int, state: tuple[bytes, int]) -> np.ndarray | None:
        env = self.envs[env_index]
        emulator_state, env.previous_action = state
        env.emulator.restore_state(emulator_state)
        return None


class TimeLimitedAtariVectorEnv(AtariVectorEnv):
    """Truncates episodes at MAX_EPISODE_FRAMES, and reports coverage cells."""

    def step(self, actions: np.ndarray) -> StepResult:
        result = super().step(actions)
        if self.spec.has_ram_map:
            positions = [env.emulator.read_ram_position() for env in self.envs]
            cell_ids = np.array([compute_ram_cell_id(position) for position in positions])
        else:
            cell_ids = compute_frame_cell_ids(read_frames(self.envs, read_downscaled))
        frame_counts = np.array([env.emulator.ale.getEpisodeFrameNumber() for env in self.envs])
        truncated = frame_counts >= MAX_EPISODE_FRAMES
        return replace(result, truncated=truncated, coverage_cell_ids=cell_ids)

    def restore_state(self, env_index: int, state: tuple[bytes, int]) -> np.ndarray | None:
        if self.spec.supports_state_restore:
            return super().restore_state(env_index, state)
        env = self.envs[env_index]
        env.reset(self.rng)
        return self.frame_reader(env.emulator)


def read_frames(envs: list[AtariEnv], frame_reader: FrameReader) -> np.ndarray:
    return np.stack([frame_reader(env.emulator) for env in envs])
