"""Policy-based Go-Explore: a goal-conditioned policy returns to cells, so no state is restored.

The policy learns by hindsight relabeling (Andrychowicz et al. 2017): an observation a few steps
later is a goal for which the action was correct. The loss is behavior cloning (Ghosh et al. 2021).
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch

from longplay.common.state import State, StatefulAttributes
from longplay.envs.coverage import compute_frame_cell_ids
from longplay.exploration.run import ExplorationRun
from longplay.rl.interfaces import EnvSnapshot, EpisodeBoundaries, StartStateSampler, Transition
from longplay.rl.losses import compute_cloning_loss
from longplay.rl.networks import ActorCritic
from longplay.rl.normalization import update_input_statistics
from longplay.rl.optimization import FusedAdam
from longplay.rl.replay_buffer import ReplayBuffer
from longplay.rl.rollout import RolloutWorker

NUM_ENVS = 32  # Each step of all environments is followed by one update.
MINIBATCH_SIZE = 256
HIDDEN_SIZE = 128
LEARNING_RATE = 0.002
REPLAY_CAPACITY = 100_000
ONE_STEP_GOAL_PROBABILITY = 0.4  # The distance to a hindsight goal is geometric.
ACTION_REPEAT_PROBABILITY = 0.5  # At each step of random exploration.
WAYPOINT_WINDOW = 10  # Any of this many next waypoints counts, as in Ecoffet et al. 2021.
WAYPOINT_TIMEOUT_STEPS = 20  # After this, the agent explores from its current state.
EXPLORATION_STEPS = 40
CELL_SELECTION_BATCH_SIZE = 16

CellPath = tuple[int, ...]
"""Cell ids in the order of their visits, from the start of an episode."""


class CellPathArchive(StatefulAttributes):
    """Stores the best known path to each cell. All dicts are keyed by cell id."""

    state_attributes = ("paths", "scores", "goal_observations", "visit_counts")

    def __init__(self) -> None:
        self.paths: dict[int, CellPath] = {}
        self.scores: dict[int, float] = {}
        self.goal_observations: dict[int, np.ndarray] = {}
        self.visit_counts: Counter[int] = Counter()
        """How often the cell was entered or selected."""

    def add_path(self, path: CellPath, observation: np.ndarray, score: float) -> CellPath:
        """Return the path to continue from. Reusing a shorter path to its end removes loops."""
        cell_id = path[-1]
        is_new = cell_id not in self.paths
        if is_new:
            self.goal_observations[cell_id] = observation.copy()
        if is_new or (score, -len(path)) > (self.scores[cell_id], -len(self.paths[cell_id])):
            self.paths[cell_id] = path
            self.scores[cell_id] = score
        self.visit_counts[cell_id] += 1
        return min(self.paths[cell_id], path, key=len)

    def select_cells(self, count: int, rng: np.random.Generator) -> list[int]:
        cell_ids = list(self.visit_counts)
        weights = np.array(list(self.visit_counts.values()), float) ** -2
        indices = rng.choice(len(cell_ids), count, p=weights / weights.sum())
        selected_ids = [cell_ids[index] for index in indices]
        self.visit_counts.update(selected_ids)
        return selected_ids


@dataclass
class GoalEpisode:
    waypoints: CellPath = ()
    current_path: CellPath = ()
    waypoint_index: int = 0
    steps_since_waypoint: int = 0
    explored_steps: int = 0
    score: float = 0.0

    @property
    def is_returning(self) -> bool:
        """Whether the next waypoint is the goal. Otherwise this is the exploration phase."""
        has_arrived = self.waypoint_index + 1 >= len(self.waypoints)
        return not has_arrived and self.steps_since_waypoint < WAYPOINT_TIMEOUT_STEPS

    def record_cell(self, cell_id: int) -> None:
        if not self.is_returning:
            self.explored_steps += 1
            return
        self.steps_since_waypoint += 1
        start = self.waypoint_index + 1
        if cell_id in self.waypoints[start : start + WAYPOINT_WINDOW]:
            self.waypoint_index = self.waypoints.index(cell_id, start)
            self.steps_since_waypoint = 0


class GoalScheduler(StartStateSampler):
    """Gives each episode the path to a selected cell, and truncates it after it has explored."""

    state_attributes = ("rng", "archive", "pending_paths", "attempt_count", "arrival_count")

    def __init__(self, num_envs: int, rng: np.random.Generator) -> None:
        super().__init__()
        self.rng = rng
        self.archive = CellPathArchive()
        self.episodes = [GoalEpisode() for _ in range(num_envs)]
        self.pending_paths: list[CellPath] = []
        self.attempt_count = 0
        self.arrival_count = 0

    def record_step(
        self, transition: Transition, clone_snapshot: Callable[[int], EnvSnapshot]
    ) -> EpisodeBoundaries:
        result = transition.result
        cell_ids = compute_frame_cell_ids(result.frames).tolist()
        for env_index, (episode, cell_id) in enumerate(zip(self.episodes, cell_ids, strict=True)):
            episode.score += result.score_deltas[env_index]
            path = episode.current_path
            if not result.terminated[env_index] and (not path or path[-1] != cell_id):
                episode.current_path = self.archive.add_path(
                    (*path, cell_id), transition.observations[env_index], episode.score
                )
            episode.record_cell(cell_id)
        explored_steps = np.array([episode.explored_steps for episode in self.episodes])
        return EpisodeBoundaries(truncated=explored_steps >= EXPLORATION_STEPS)

    def sample_start_state(
        self, env_index: int, sample_game_start: Callable[[], EnvSnapshot]
    ) -> EnvSnapshot:
        episode = self.episodes[env_index]
        self.attempt_count += len(episode.waypoints) > 1
        self.arrival_count += 0 < episode.waypoint_index == len(episode.waypoints) - 1
        if not self.pending_paths and self.archive.paths:
            cell_ids = self.archive.select_cells(CELL_SELECTION_BATCH_SIZE, self.rng)
            self.pending_paths = [self.archive.paths[cell_id] for cell_id in cell_ids]
        waypoints = self.pending_paths.pop() if self.pending_paths else ()
        self.episodes[env_index] = GoalEpisode(waypoints)
        return sample_game_start()

    def state_dict(self) -> State:
        return super().state_dict() | {"episodes": list(map(vars, self.episodes))}

    def load_state_dict(self, state: State) -> None:
        super().load_state_dict(state)
        self.episodes = [GoalEpisode(**fields) for fields in state["episodes"]]


def train_goal_conditioned_policy(run: ExplorationRun) -> None:
    rng = np.random.default_rng(run.seed)
    scheduler = GoalScheduler(NUM_ENVS, rng)
    task = replace(run.env_spec.make_task(NUM_ENVS, run.seed), start_state_sampler=scheduler)
    torch.manual_seed(run.seed)
    num_actions = int(task.env.action_space.n)
    builder = task.observation_builder
    policy = ActorCritic(2 * builder.size, num_actions, HIDDEN_SIZE, builder.make_encoder)
    optimizer = FusedAdam(policy.parameters(), LEARNING_RATE)
    replay = ReplayBuffer(NUM_ENVS, REPLAY_CAPACITY)
    worker = RolloutWorker(task, {"task_reward": 1}, run.seed)
    previous = {"actions": rng.integers(num_actions, size=NUM_ENVS)}
    for _ in run.iterate_updates(
        NUM_ENVS, worker=worker, policy=policy, adam=optimizer, replay=replay, previous=previous
    ):
        repeat_mask = rng.random(NUM_ENVS) < ACTION_REPEAT_PROBABILITY
        random_actions = rng.integers(num_actions, size=NUM_ENVS)
        actions = np.where(repeat_mask, previous["actions"], random_actions)
        goal_observations = scheduler.archive.goal_observations
        goals = {
            env_index: goal_observations[episode.waypoints[episode.waypoint_index + 1]]
            for env_index, episode in enumerate(scheduler.episodes)
            if episode.is_returning
        }
        if goals:
            observations = worker.agent_state.observations[list(goals)]
            inputs = np.hstack([observations, np.stack(list(goals.values()))])
            actions[list(goals)] = policy.sample_actions(inputs, rng.random(len(goals)))[0]
        previous["actions"] = actions
        step = worker.step_envs(actions)
        replay.add(
            step.transitions,
            observations=step.transitions.observations,
            actions=actions,
            next_observations=step.transitions.next_observations,
        )
        update_policy(policy, optimizer, replay, rng)
        arrival_rate = scheduler.arrival_count / max(scheduler.attempt_count, 1)
        run.recorder.method_metrics["arrived"] = arrival_rate
        run.recorder.record_worker_step(worker, step)


def update_policy(
    policy: ActorCritic, optimizer: FusedAdam, replay: ReplayBuffer, rng: np.random.Generator
) -> None:
    """Take one behavior cloning step on transitions that are relabeled with hindsight goals."""
    temporal_distances = rng.geometric(ONE_STEP_GOAL_PROBABILITY, MINIBATCH_SIZE) - 1
    indices, goal_indices, _ = replay.sample_pairs(temporal_distances, rng)
    goals = replay["next_observations"][goal_indices]
    inputs = torch.from_numpy(np.hstack([replay["observations"][indices], goals]))
    update_input_statistics(policy, inputs[:NUM_ENVS])
    actions = torch.from_numpy(replay["actions"][indices])
    optimizer.apply_gradients(compute_cloning_loss(policy(inputs)[0], actions, label_smoothing=0))
