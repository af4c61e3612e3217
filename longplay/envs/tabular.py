"""Tabular MDPs, in which a step is a few array lookups, and the deep-exploration chain."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from gymnasium.spaces import Discrete

from longplay.common.state import StatefulAttributes
from longplay.envs.interfaces import StepResult

STATE_COLUMN, STEP_COLUMN, CHANNEL_COLUMN = range(3)
CHAIN_EXTRA_STEPS = 9
DISTRACTOR_REWARD = 0.001


@dataclass(frozen=True)
class Television:
    """A noisy TV in the last rows of the observation. The last action changes its channel."""

    channels: np.ndarray
    """[channels, rows, ...]."""
    is_visible: np.ndarray
    """[states]."""


@dataclass(frozen=True)
class TabularMDP:
    next_state: np.ndarray
    """[states, actions]."""
    rewards: np.ndarray
    """[states, actions]."""
    is_terminal: np.ndarray
    """[states]."""
    observations: np.ndarray
    """[states, ...]."""
    cell_ids: np.ndarray
    """[states]: flat indices into `floor_mask`."""
    floor_mask: np.ndarray
    """[rows, columns]: the cells that the player can occupy."""
    initial_state: int
    max_episode_steps: int
    slip_probability: float = 0.0
    """The probability that a random action replaces the requested one."""
    region_masks: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Masks of the parts of the floor that get their own metrics."""
    television: Television | None = None


class TabularVectorEnv(StatefulAttributes):
    state_attributes = ("env_states", "rng")

    def __init__(self, mdp: TabularMDP, num_envs: int, seed: int) -> None:
        self.mdp = mdp
        self.num_envs = num_envs
        self.rng = np.random.default_rng(seed)
        self.action_space: Discrete = Discrete(mdp.next_state.shape[1])
        self.env_states = np.zeros((num_envs, 3), int)

    def reset(self) -> np.ndarray:
        self.env_states[:] = self.mdp.initial_state, 0, 0
        return self._render_frames()

    def step(self, actions: np.ndarray) -> StepResult:
        mdp = self.mdp
        if mdp.slip_probability:
            random_actions = self.rng.integers(self.action_space.n, size=self.num_envs)
            has_slipped = self.rng.random(self.num_envs) < mdp.slip_probability
            actions = np.where(has_slipped, random_actions, actions)
        if mdp.television:
            changes_channel = actions == self.action_space.n - 1
            self.env_states[changes_channel, CHANNEL_COLUMN] = self.rng.integers(
                len(mdp.television.channels), size=changes_channel.sum()
            )
        rewards = mdp.rewards[self.env_states[:, STATE_COLUMN], actions]
        next_states = mdp.next_state[self.env_states[:, STATE_COLUMN], actions]
        self.env_states[:, STATE_COLUMN] = next_states
        self.env_states[:, STEP_COLUMN] += 1
        return StepResult(
            frames=self._render_frames(),
            score_deltas=rewards,
            life_lost=np.zeros(self.num_envs, bool),
            terminated=mdp.is_terminal[next_states],
            truncated=self.env_states[:, STEP_COLUMN] >= mdp.max_episode_steps,
            coverage_cell_ids=mdp.cell_ids[next_states],
        )

    def clone_state(self, env_index: int) -> np.ndarray:
        return self.env_states[env_index].copy()

    def restore_state(self, env_index: int, state: np.ndarray) -> None:
        self.env_states[env_index] = state

    def _render_frames(self) -> np.ndarray:
        frames = self.mdp.observations[self.env_states[:, STATE_COLUMN]]
        if television := self.mdp.television:
            is_visible = television.is_visible[self.env_states[:, STATE_COLUMN]]
            images = television.channels[self.env_states[is_visible, CHANNEL_COLUMN]]
            frames[is_visible, -images.shape[1] :] = images
        return frames


def make_chain(length: int) -> TabularMDP:
    """Return a chain whose end a random policy reaches once in 2^length attempts.

    The last state is terminal, with reward 1. A wrong action earns DISTRACTOR_REWARD and returns
    to the start. The correct action differs from state to state, because half of all untrained
    networks would otherwise go straight to the reward.
    """
    states = np.arange(length)
    is_correct = np.random.default_rng(length).integers(2, size=(length, 1)) == np.arange(2)
    next_state = np.where(is_correct, np.minimum(states[:, None] + 1, length - 1), 0)
    return TabularMDP(
        next_state=next_state,
        rewards=(next_state == length - 1) + np.where(is_correct, 0, DISTRACTOR_REWARD),
        is_terminal=states == length - 1,
        observations=np.eye(length, dtype=np.float32),
        cell_ids=states,
        floor_mask=np.ones((1, length), bool),
        initial_state=0,
        max_episode_steps=length + CHAIN_EXTRA_STEPS,
    )
