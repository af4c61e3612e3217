"""The components of a training method, and the records that pass between them.

A `Task` combines a `VectorEnv`, a `ProgressTracker`, an `ObservationBuilder`, a
`StartStateSampler` and reward functions. Any sampler works with any tracker. The builder must
compute the `FrameFeatures` that the tracker reads.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from longplay.common.state import StatefulAttributes
from longplay.envs.frames import FrameReader
from longplay.envs.interfaces import StepResult, VectorEnv
from longplay.rl.networks import make_mlp

EpisodeState = np.ndarray
"""Per-episode state with one row per environment, usually a structured array with named fields.

Trackers and builders take it and return a new one, so they hold no state of their own."""

Mask = np.ndarray | np.bool_
"""One boolean per environment, or one for all."""

_EMPTY = np.zeros(0)


class FrameFeatures(NamedTuple):
    """What is computed once per frame, for both the tracker and the observation builder."""

    frames: np.ndarray
    embeddings: np.ndarray = _EMPTY
    """[num_envs, embedding_size]"""
    is_controllable: np.ndarray = _EMPTY
    """[num_envs]: whether the embedder predicts that actions have an effect in this frame."""
    player_positions: np.ndarray = _EMPTY
    """[num_envs, 2]: y and x in pixels of `frames`."""


@dataclass(frozen=True)
class Progress:
    """Each environment's position along a demonstration after one step. Arrays are [num_envs]."""

    index: np.ndarray
    """Of a subgoal: a video checkpoint (an embedding), a waypoint (a position), or a step."""
    index_delta: np.ndarray
    previous_furthest_index: np.ndarray
    confirmed_index: np.ndarray
    """The index that remains if the next step loses a life."""
    matched_indices: np.ndarray = field(default_factory=lambda: np.zeros((1, 0), int))
    """[num_envs, N]: the indices that the frame matches, padded with -1."""
    is_finished: Mask = np.False_
    is_off_route: Mask = np.False_
    """The step lost a life, left the route or fell far back. The episode may recover."""
    is_stalled: Mask = np.False_
    is_unrecoverable: Mask = np.False_
    """The rest of the demonstration may be unreachable, for example after a missed pickup."""
    is_respawning: Mask = np.False_
    is_timed: Mask = np.False_
    """The index advances with time, so the episode's only task is to score."""
    is_past_end: Mask = np.False_
    """An earlier step has finished. Points are rewarded from now on, and a stall is no failure."""
    approach_px: np.ndarray | float = 0.0
    """Where `is_timed`, how much nearer the player came to the object that it should collect."""

    @property
    def is_failure(self) -> Mask:
        is_stalled = self.is_stalled & ~self.is_past_end
        return (self.is_off_route | is_stalled | self.is_unrecoverable) & ~self.is_finished


class ProgressTracker:
    """Locates each episode along a demonstration. This base class stays at index 0."""

    def reset(self, features: FrameFeatures) -> EpisodeState:
        return np.zeros((len(features.frames), 0))

    def step(
        self, state: EpisodeState, features: FrameFeatures, result: StepResult
    ) -> tuple[EpisodeState, Progress]:
        zeros = np.zeros(len(state), int)
        return state, Progress(zeros, zeros, previous_furthest_index=zeros, confirmed_index=zeros)


class BuilderInputs(NamedTuple):
    features: FrameFeatures
    actions: np.ndarray
    """The last actions, or 0 at the start of an episode."""
    tracker_state: EpisodeState


class ObservationBuilder:
    """Turns frames into the policy's observations, [num_envs, size].

    It may read the tracker's state only where that depends on frames alone.
    """

    size: int
    frame_reader: FrameReader
    column_slices: Mapping[str, slice] = {"pixels": slice(None)}
    """The named parts of an observation that intrinsic rewards read: `pixels` and `embedding`."""

    def move_to(self, device: torch.device) -> None:
        """Run the networks of `encode_frames` on `device`."""

    def encode_frames(self, frames: np.ndarray, state: EpisodeState | None) -> FrameFeatures:
        """Compute the features of `frames`. `state` is None at the start of an episode."""
        return FrameFeatures(frames)

    def reset(self, inputs: BuilderInputs) -> EpisodeState:
        """Return the initial state. `step` then gets the same `inputs`."""
        raise NotImplementedError

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        """Return the state and the observations after `inputs.actions`."""
        raise NotImplementedError

    def make_encoder(self, observation_size: int, hidden_size: int) -> nn.Module:
        """Return the policy's hidden layers."""
        return make_mlp(observation_size, hidden_size)


class AgentState(NamedTuple):
    """What an agent has computed from the frames so far, with one row per environment."""

    observations: np.ndarray
    builder_state: EpisodeState
    tracker_state: EpisodeState

    def select_rows(self, env_indices: Any) -> "AgentState":
        """Return a copy of the rows at `env_indices`, which is any NumPy index."""
        return AgentState(*(array[env_indices].copy() for array in self))

    def assign_rows(self, env_indices: Any, source: "AgentState") -> None:
        for array, rows in zip(self, source, strict=True):
            array[env_indices] = rows


def reset_agent_state(
    builder: ObservationBuilder, tracker: ProgressTracker, frames: np.ndarray
) -> AgentState:
    features = builder.encode_frames(frames, None)
    tracker_state = tracker.reset(features)
    inputs = BuilderInputs(features, np.zeros(len(frames), int), tracker_state)
    builder_state, observations = builder.step(builder.reset(inputs), inputs)
    return AgentState(observations, builder_state, tracker_state)


def step_agent_state(
    builder: ObservationBuilder,
    tracker: ProgressTracker,
    state: AgentState,
    actions: np.ndarray,
    result: StepResult,
) -> tuple[AgentState, Progress]:
    """Advance the tracker and the builder. Training, evaluation and the wrappers all call this."""
    features = builder.encode_frames(result.frames, state.builder_state)
    tracker_state, progress = tracker.step(state.tracker_state, features, result)
    inputs = BuilderInputs(features, actions, tracker_state)
    builder_state, observations = builder.step(state.builder_state, inputs)
    return AgentState(observations, builder_state, tracker_state), progress


class Transition(NamedTuple):
    """One step of all environments, with the observations after it."""

    result: StepResult
    progress: Progress
    observations: np.ndarray


RewardFunction = Callable[[Transition], np.ndarray]


class EnvSnapshot(NamedTuple):
    """All that is needed to continue one episode from a given step."""

    env_state: Any
    observation: np.ndarray
    builder_state: Any
    tracker_state: Any
    deferred_return: float = 0.0
    """The sum of `Task.deferred_reward` so far."""
    is_game_start: bool = False


class EpisodeBoundaries(NamedTuple):
    terminated: Mask = np.False_
    """Restart the environment. The value of the next observation is 0."""
    truncated: Mask = np.False_
    """Restart the environment. Bootstrap from the value of the next observation."""
    pseudo_terminal: Mask = np.False_
    """End the return without a restart, for example on a lost life."""


class StartStateSampler(StatefulAttributes):
    """Decides where episodes end and start. This base class plays whole games from the start."""

    samples_first_episodes = False
    """Whether `sample_start_state` also applies to each environment's first episode."""
    statistics = _EMPTY

    def __init__(self, terminal_on_life_loss: bool = False) -> None:
        self.terminal_on_life_loss = terminal_on_life_loss

    def record_step(
        self, transition: Transition, clone_snapshot: Callable[[int], EnvSnapshot]
    ) -> EpisodeBoundaries:
        """Return the episodes to end. The environment's own terminations apply in any case."""
        return EpisodeBoundaries(
            pseudo_terminal=transition.result.life_lost & self.terminal_on_life_loss
        )

    def sample_start_state(
        self, env_index: int, sample_game_start: Callable[[], EnvSnapshot]
    ) -> EnvSnapshot:
        return sample_game_start()

    def pop_forced_actions(self, num_envs: int) -> np.ndarray:
        """Return each environment's next action, or -1 where the policy selects it."""
        return np.full(num_envs, -1)

    def pop_statistics(self) -> np.ndarray:
        """Return the counts since the last call."""
        statistics = self.statistics
        self.statistics = np.zeros_like(statistics)
        return statistics

    def update_distribution(self, statistics: np.ndarray) -> None:
        """Apply the sum of all workers' statistics, so that they share one distribution."""

    def get_metrics(self) -> np.ndarray:
        """Return the state of the curriculum, for early stopping and for the report."""
        return _EMPTY


class DemonstrationBatch(NamedTuple):
    """The data for behavior cloning before PPO, and its number of epochs."""

    observations: np.ndarray
    actions: np.ndarray
    epochs: int


@dataclass(frozen=True)
class Task:
    """What one rollout worker runs."""

    env: VectorEnv
    observation_builder: ObservationBuilder
    rewards: Mapping[str, RewardFunction]
    tracker: ProgressTracker = field(default_factory=ProgressTracker)
    start_state_sampler: StartStateSampler = field(default_factory=StartStateSampler)
    demonstration_batch: DemonstrationBatch | None = None
    deferred_reward: str | None = None
    """The name of a reward that is summed over the episode and given at its end."""


class TransitionBatch(NamedTuple):
    """One row per step of each environment, in temporal order. No row crosses a reset."""

    observations: np.ndarray
    actions: np.ndarray
    next_observations: np.ndarray
    episode_starts: np.ndarray
    """Whether `observations` is the first of its episode."""
    env_indices: np.ndarray

    def split_by_timestep(self) -> list[slice]:
        """Return consecutive groups of rows, none of which has an environment twice."""
        boundaries = np.flatnonzero(np.diff(self.env_indices) <= 0) + 1
        return [slice(*pair) for pair in pairwise([0, *boundaries.tolist(), len(self.env_indices)])]


def concatenate_batches(batches: list[TransitionBatch]) -> TransitionBatch:
    return TransitionBatch(*map(np.concatenate, zip(*batches, strict=True)))
