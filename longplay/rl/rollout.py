"""The rollout worker, which steps a task's environments and restarts their episodes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from longplay.common.state import State, StatefulAttributes
from longplay.envs.interfaces import StepResult
from longplay.rl import interfaces
from longplay.rl.interfaces import AgentState, EnvSnapshot, EpisodeBoundaries, Task, TransitionBatch
from longplay.rl.networks import ActorCritic

CPU = torch.device("cpu")

EpisodeReturns = dict[str, float]
"""The score and the sum of each reward, of an episode that began at the game's start."""


class WorkerStep(NamedTuple):
    """One step of all environments."""

    transitions: TransitionBatch
    result: StepResult
    rewards: np.ndarray
    boundaries: EpisodeBoundaries
    episodes: list[EpisodeReturns]
    episode_lengths: list[int]
    """In steps, of all episodes that ended, wherever they began."""


@dataclass(frozen=True)
class Rollout:
    """Arrays are [rollout_steps, num_envs, ...] unless stated."""

    observations: np.ndarray
    actions: np.ndarray
    is_forced: np.ndarray
    """Where the start state sampler selected the action."""
    log_probs: np.ndarray
    values: np.ndarray
    """[rollout_steps + 1, num_envs, num_value_heads]"""
    rewards: np.ndarray
    terminals: np.ndarray
    """Where the episodic return ends: terminated, truncated or pseudo-terminal."""
    bootstrap_values: np.ndarray
    """The value of the next observation at truncated steps, and 0 at all others."""
    episode_starts: np.ndarray
    next_observations: np.ndarray
    """Only intrinsic rewards need these, so they are empty for a policy with one value head."""
    life_lost: np.ndarray
    coverage_cell_ids: np.ndarray
    reward_names: list[str]
    episodes: list[EpisodeReturns]
    episode_lengths: list[int]
    running_scores: np.ndarray
    """[num_envs]: of the unfinished episodes."""
    sampler_statistics: np.ndarray


class RolloutWorker(StatefulAttributes):
    """Runs `task`, with the sum of its rewards weighted by `reward_weights`."""

    state_attributes = (
        "env",
        "sampler",
        "rng",
        "episode_starts",
        "is_from_game_start",
        "episode_returns",
        "episode_lengths",
        "deferred_returns",
    )

    def __init__(
        self, task: Task, reward_weights: Mapping[str, float], seed: int, device: torch.device = CPU
    ) -> None:
        self.task = task
        self.env = task.env
        self.sampler = task.start_state_sampler
        self.reward_weights = reward_weights
        self.device = device
        self.rng = np.random.default_rng(seed)
        task.observation_builder.move_to(device)
        self.agent_state = self._reset_agent_state(self.env.reset())
        num_envs = self.env.num_envs
        self.episode_starts = np.ones(num_envs, bool)
        self.is_from_game_start = np.ones(num_envs, bool)
        self.episode_returns = {name: np.zeros(num_envs) for name in ("score", *task.rewards)}
        self.episode_lengths = np.zeros(num_envs, int)
        self.deferred_returns = np.zeros(num_envs)
        self.game_starts = [
            self.clone_snapshot(env_index)._replace(is_game_start=True)
            for env_index in range(num_envs)
        ]
        if self.sampler.samples_first_episodes:
            for env_index in range(num_envs):
                get_own_start = partial(self._get_game_start, env_index)
                snapshot = self.sampler.sample_start_state(env_index, get_own_start)
                self._restore_snapshot(env_index, snapshot)

    def collect_rollout(self, policy: ActorCritic, rollout_steps: int) -> Rollout:
        num_envs = self.env.num_envs
        next_observation_rows = slice(None if policy.num_value_heads > 1 else 0)
        columns = defaultdict(list)
        episodes = []
        episode_lengths = []
        truncated_observations = []
        for _ in range(rollout_steps):
            forced_actions = self.sampler.pop_forced_actions(num_envs)
            actions, log_probs, values = policy.sample_actions(
                self.agent_state.observations,
                self.rng.random(num_envs),
                forced_actions,
            )
            step = self.step_envs(actions)
            transitions = step.transitions
            boundaries = step.boundaries
            episodes += step.episodes
            episode_lengths += step.episode_lengths
            truncated_observations.append(transitions.next_observations[boundaries.truncated])
            row = {
                "observations": transitions.observations,
                "actions": actions,
                "is_forced": forced_actions >= 0,
                "log_probs": log_probs,
                "values": values,
                "rewards": step.rewards,
                "terminals": self.episode_starts | boundaries.pseudo_terminal,
                "truncated": boundaries.truncated,
                "episode_starts": transitions.episode_starts,
                "next_observations": transitions.next_observations[next_observation_rows],
                "life_lost": step.result.life_lost,
                "coverage_cell_ids": step.result.coverage_cell_ids,
            }
            for name, value in row.items():
                columns[name].append(value)

        final_values = policy.compute_values(
            np.concatenate([self.agent_state.observations, *truncated_observations])
        )
        columns["values"].append(final_values[:num_envs])
        arrays = {name: np.stack(values) for name, values in columns.items()}
        bootstrap_values = np.zeros_like(arrays["rewards"])
        bootstrap_values[arrays.pop("truncated")] = final_values[num_envs:, 0]
        return Rollout(
            **arrays,
            bootstrap_values=bootstrap_values,
            reward_names=list(self.task.rewards),
            episodes=episodes,
            episode_lengths=episode_lengths,
            running_scores=self.episode_returns["score"].copy(),
            sampler_statistics=self.sampler.pop_statistics(),
        )

    def step_envs(self, actions: np.ndarray) -> WorkerStep:
        """Take `actions`, and restart the episodes that end."""
        observations = self.agent_state.observations
        episode_starts = self.episode_starts
        result, rewards, boundaries = self._compute_step(actions)
        self.episode_starts = np.asarray(boundaries.terminated | boundaries.truncated)
        self.episode_lengths += 1
        ended_indices = np.flatnonzero(self.episode_starts)
        next_observations = self.agent_state.observations
        if len(ended_indices):
            next_observations = next_observations.copy()
        episodes = [
            {name: float(returns[env_index]) for name, returns in self.episode_returns.items()}
            for env_index in ended_indices[self.is_from_game_start[ended_indices]]
        ]
        episode_lengths = self.episode_lengths[ended_indices].tolist()
        for env_index in ended_indices.tolist():
            snapshot = self.sampler.sample_start_state(env_index, self._sample_game_start)
            self._restore_snapshot(env_index, snapshot)
        transitions = TransitionBatch(
            observations=observations,
            actions=actions,
            next_observations=next_observations,
            episode_starts=episode_starts,
            env_indices=np.arange(len(actions)),
        )
        return WorkerStep(transitions, result, rewards, boundaries, episodes, episode_lengths)

    def clone_snapshot(self, env_index: int) -> EnvSnapshot:
        return EnvSnapshot(
            self.env.clone_state(env_index),
            *self.agent_state.select_rows(env_index),
            deferred_return=float(self.deferred_returns[env_index]),
        )

    def state_dict(self) -> State:
        return super().state_dict() | {"agent_state": self.agent_state}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.agent_state = AgentState(*state["agent_state"])

    def _compute_step(
        self, actions: np.ndarray
    ) -> tuple[StepResult, np.ndarray, EpisodeBoundaries]:
        task = self.task
        result = self.env.step(actions)
        self.agent_state, progress = interfaces.step_agent_state(
            task.observation_builder, task.tracker, self.agent_state, actions, result
        )
        transition = interfaces.Transition(result, progress, self.agent_state.observations)
        rewards = {name: compute(transition) for name, compute in task.rewards.items()}
        if task.deferred_reward:
            self.deferred_returns += rewards[task.deferred_reward]

        requested = self.sampler.record_step(transition, self.clone_snapshot)
        terminated = result.terminated | requested.terminated
        truncated = ~terminated & (result.truncated | requested.truncated)
        if task.deferred_reward:
            # After the deferred reward, a truncated episode has no value to bootstrap from.
            terminated = terminated | truncated
            truncated = np.zeros_like(terminated)
            rewards[task.deferred_reward] = self.deferred_returns * terminated
        pseudo_terminal = ~(terminated | truncated) & requested.pseudo_terminal

        for name, reward in {"score": result.score_deltas, **rewards}.items():
            self.episode_returns[name] += reward
        weighted_rewards = [self.reward_weights[name] * reward for name, reward in rewards.items()]
        total_rewards = np.sum(weighted_rewards, axis=0).astype(np.float32)
        return result, total_rewards, EpisodeBoundaries(terminated, truncated, pseudo_terminal)

    def _reset_agent_state(self, frames: np.ndarray) -> AgentState:
        task = self.task
        return interfaces.reset_agent_state(task.observation_builder, task.tracker, frames)

    def _sample_game_start(self) -> EnvSnapshot:
        return self._get_game_start(int(self.rng.integers(len(self.game_starts))))

    def _get_game_start(self, env_index: int) -> EnvSnapshot:
        return self.game_starts[env_index]

    def _restore_snapshot(self, env_index: int, snapshot: EnvSnapshot) -> None:
        row = AgentState(snapshot.observation, snapshot.builder_state, snapshot.tracker_state)
        # An environment that cannot be restored starts a new episode, and returns its first frame.
        if (frame := self.env.restore_state(env_index, snapshot.env_state)) is not None:
            row = self._reset_agent_state(frame[None]).select_rows(0)
        self.agent_state.assign_rows(env_index, row)
        self.is_from_game_start[env_index] = snapshot.is_game_start
        self.deferred_returns[env_index] = snapshot.deferred_return
        self.episode_lengths[env_index] = 0
        for returns in self.episode_returns.values():
            returns[env_index] = 0
