"""Evaluation of a policy on whole episodes from the game's start, with no state restores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import batched, compress
from typing import NamedTuple

import numpy as np
import torch

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.executors import LocalPool
from longplay.common.progress import make_progress_bar
from longplay.common.state import State, StatefulAttributes
from longplay.envs.atari import AtariEnv, read_frames
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.games import DEFAULT_EMULATOR_CONFIG, EmulatorConfig, get_game_spec
from longplay.envs.interfaces import StepResult
from longplay.envs.trajectory import Trajectory, make_trajectory
from longplay.rl import interfaces
from longplay.rl.config import EvaluationConfig
from longplay.rl.interfaces import AgentState, ObservationBuilder, ProgressTracker
from longplay.rl.networks import ActorCritic

EPISODES_PER_BATCH = 10  # Fixed, so that no result depends on the number of cores.

Seeds = Sequence[np.random.SeedSequence]


@dataclass(frozen=True)
class TrainedAgent:
    game: str
    observation_builder: ObservationBuilder
    policy: ActorCritic
    tracker: ProgressTracker | None = None
    """The tracker whose state the observations include, if any."""
    max_frames_between_rewards: int = 0
    """The demonstration's maximum. The no-reward timeout is at least twice this."""
    action_repeat: int = 1
    emulator_config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG


class EpisodeResult(NamedTuple):
    trajectory: Trajectory
    room_count: int
    furthest_index: int
    """The tracker's highest confirmed index."""
    visited_indices: set[int]
    """The indices that the tracker matched at any step."""


@dataclass(frozen=True)
class EvaluationResult:
    config: EvaluationConfig
    """Its timeout is the one that was applied."""
    episodes: list[EpisodeResult]
    num_actions: int
    """The size of the policy's action set. In open loop, the trajectory's distinct actions."""

    @property
    def trajectories(self) -> list[Trajectory]:
        return [episode.trajectory for episode in self.episodes]

    @property
    def scores(self) -> list[int]:
        return [episode.trajectory.score for episode in self.episodes]

    @property
    def room_counts(self) -> list[int]:
        return [episode.room_count for episode in self.episodes]

    def get_median_trajectory(self) -> Trajectory:
        by_score = sorted(self.trajectories, key=lambda trajectory: trajectory.score)
        return by_score[len(by_score) // 2]

    def get_metrics(self) -> dict[str, object]:
        metrics = {
            **self.config.model_dump(),
            "actions": self.num_actions,
            "mean": round(float(np.mean(self.scores)), 2),
            "median": float(np.median(self.scores)),
            "games_that_scored": sum(score > 0 for score in self.scores),
        }
        if get_game_spec(self.trajectories[0].game).has_ram_map:
            metrics["games_that_left_the_first_room"] = sum(count > 1 for count in self.room_counts)
        return metrics


def evaluate_policy(
    load_agent: Callable[[], TrainedAgent],
    config: EvaluationConfig,
    seed: int,
    tracker: ProgressTracker | None = None,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> EvaluationResult:
    """Run the episodes on all cores. `tracker` measures an agent that has none of its own.

    `load_agent` and `tracker` are sent to the worker processes, so they must be picklable.
    """
    agent = load_agent()
    game_spec = get_game_spec(agent.game)
    timeout_frames = max(config.no_reward_timeout_frames, 2 * agent.max_frames_between_rewards)
    if game_spec.has_score_penalties:
        # A timeout would omit the penalties of the rest of the episode from the score.
        timeout_frames = config.max_frames
    if not game_spec.supports_state_restore:
        # A resumed episode would add its score so far to that of a new game.
        checkpoint_manager = NO_CHECKPOINTS
    config = config.model_copy(update={"no_reward_timeout_frames": timeout_frames})
    run_batch = partial(_run_policy_batch, load_agent, tracker, config)
    episodes = _run_batches(run_batch, config.num_episodes, seed, checkpoint_manager)
    return EvaluationResult(config, episodes, agent.policy.num_actions)


def evaluate_open_loop(
    trajectory: Trajectory, config: EvaluationConfig, seed: int
) -> EvaluationResult:
    """Replay the actions of `trajectory` under the protocol, as the control for a policy."""
    config = config.model_copy(update={"no_reward_timeout_frames": config.max_frames})
    run_batch = partial(_run_open_loop_batch, trajectory, config)
    episodes = _run_batches(run_batch, config.num_episodes, seed, NO_CHECKPOINTS)
    return EvaluationResult(config, episodes, len({action for action, _ in trajectory.actions}))


def _run_batches(
    run_batch: Callable[[Seeds, CheckpointManager], list[EpisodeResult]],
    num_episodes: int,
    seed: int,
    checkpoint_manager: CheckpointManager,
) -> list[EpisodeResult]:
    seeds = np.random.SeedSequence(seed).spawn(num_episodes)
    seed_batches = list(batched(seeds, EPISODES_PER_BATCH))
    managers = [checkpoint_manager.get_child(f"batch-{n}") for n in range(len(seed_batches))]
    episodes = []
    with (
        LocalPool(needs_torch=True) as pool,
        make_progress_bar("play", num_episodes, "episodes") as progress_bar,
    ):
        for batch in pool.map(run_batch, seed_batches, managers):
            episodes += batch
            progress_bar.update(len(batch))
    return episodes


@dataclass
class _Episode(StatefulAttributes):
    env: AtariEnv
    rng: np.random.Generator
    timeout_frames: int
    max_frames: int
    executed_actions: bytearray = field(default_factory=bytearray)
    rooms: set[int] = field(default_factory=set)
    score: int = 0
    last_reward_frame: int = 0
    furthest_index: int = 0
    visited_indices: set[int] = field(default_factory=set)
    is_running: bool = True

    state_attributes = (
        "env",
        "rng",
        "executed_actions",
        "rooms",
        "score",
        "last_reward_frame",
        "furthest_index",
        "visited_indices",
        "is_running",
    )

    def __post_init__(self) -> None:
        self._record_frames(*self.env.reset(self.rng))

    def step(self, action: int, frame_count: int) -> tuple[int, bool, bool]:
        """Return the score delta, whether a life was lost, and whether the game is over."""
        emulator = self.env.emulator
        previous_lives = emulator.get_lives()
        score_delta, executed_actions = self.env.step(action, self.rng, frame_count)
        self._record_frames(score_delta, executed_actions)
        last_frame = min(self.last_reward_frame + self.timeout_frames, self.max_frames)
        self.is_running = len(self.executed_actions) < last_frame and not emulator.is_game_over()
        return score_delta, emulator.get_lives() < previous_lives, emulator.is_game_over()

    def get_result(self) -> EpisodeResult:
        trajectory = make_trajectory(
            self.env.emulator.game, self.executed_actions, self.score, frames_per_action=1
        )
        visited_indices = self.visited_indices - {-1}
        return EpisodeResult(trajectory, len(self.rooms), self.furthest_index, visited_indices)

    def _record_frames(self, score_delta: int, executed_actions: list[int]) -> None:
        self.executed_actions.extend(executed_actions)
        self.rooms.add(self.env.emulator.read_room())
        self.score += score_delta
        if score_delta > 0:
            self.last_reward_frame = len(self.executed_actions)


def _start_episodes(
    game: str,
    config: EvaluationConfig,
    seeds: Seeds,
    emulator_config: EmulatorConfig = DEFAULT_EMULATOR_CONFIG,
) -> list[_Episode]:
    return [
        _Episode(
            AtariEnv(game, config.protocol, emulator_config),
            np.random.default_rng(seed),
            config.no_reward_timeout_frames,
            config.max_frames,
        )
        for seed in seeds
    ]


def _run_open_loop_batch(
    trajectory: Trajectory, config: EvaluationConfig, seeds: Seeds, _: CheckpointManager
) -> list[EpisodeResult]:
    episodes = _start_episodes(trajectory.game, config, seeds)
    for action, frame_count in trajectory.actions:
        for episode in episodes:
            if frame_count and episode.is_running:
                episode.step(action, frame_count)
    return [episode.get_result() for episode in episodes]


@dataclass
class _PolicyBatch:
    """Episodes that share each forward pass. `agent_state` has a row for each running one."""

    agent: TrainedAgent
    tracker: ProgressTracker
    episodes: list[_Episode]

    def __post_init__(self) -> None:
        self.running_episodes = self.episodes
        builder = self.agent.observation_builder
        self.agent_state = interfaces.reset_agent_state(builder, self.tracker, self._read_frames())

    def step(self) -> None:
        agent = self.agent
        episodes = self.running_episodes
        uniform_samples = np.array([episode.rng.random() for episode in episodes])
        actions, _, _ = agent.policy.sample_actions(self.agent_state.observations, uniform_samples)
        frame_count = agent.action_repeat * FRAMES_PER_STEP
        outcomes = [
            episode.step(episode.env.emulator.action_set[action], frame_count)
            for episode, action in zip(episodes, actions, strict=True)
        ]
        result = StepResult(self._read_frames(), *map(np.array, zip(*outcomes, strict=True)))
        self.agent_state, progress = interfaces.step_agent_state(
            agent.observation_builder, self.tracker, self.agent_state, actions, result
        )
        for episode, index in zip(episodes, progress.confirmed_index.tolist(), strict=True):
            episode.furthest_index = max(episode.furthest_index, index)
        for episode, indices in zip(episodes, progress.matched_indices.tolist(), strict=False):
            episode.visited_indices.update(indices)
        is_running = [episode.is_running for episode in episodes]
        if not all(is_running):
            self.agent_state = self.agent_state.select_rows(is_running)
            self.running_episodes = list(compress(episodes, is_running))

    def state_dict(self) -> State:
        episode_states = [episode.state_dict() for episode in self.episodes]
        return {"episodes": episode_states, "agent_state": self.agent_state}

    def load_state_dict(self, state: State) -> None:
        for episode, episode_state in zip(self.episodes, state["episodes"], strict=True):
            episode.load_state_dict(episode_state)
        self.running_episodes = [episode for episode in self.episodes if episode.is_running]
        self.agent_state = AgentState(*state["agent_state"])

    def _read_frames(self) -> np.ndarray:
        envs = [episode.env for episode in self.running_episodes]
        return read_frames(envs, self.agent.observation_builder.frame_reader)


def _run_policy_batch(
    load_agent: Callable[[], TrainedAgent],
    tracker: ProgressTracker | None,
    config: EvaluationConfig,
    seeds: Seeds,
    checkpoint_manager: CheckpointManager,
) -> list[EpisodeResult]:
    torch.set_num_threads(1)
    agent = load_agent()
    episodes = _start_episodes(agent.game, config, seeds, agent.emulator_config)
    batch = _PolicyBatch(agent, agent.tracker or tracker or ProgressTracker(), episodes)
    checkpoint_manager.load_latest(batch=batch)
    with checkpoint_manager.save_periodically(batch=batch) as save_if_due:
        while batch.running_episodes:
            batch.step()
            save_if_due(force=not batch.running_episodes)
    return [episode.get_result() for episode in episodes]
