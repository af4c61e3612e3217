"""The tasks that start episodes from the states of demonstration trajectories."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from longplay.envs.atari import AtariVectorEnv
from longplay.envs.emulator import Emulator, get_shared_emulator
from longplay.envs.games import EmulatorConfig
from longplay.envs.interfaces import StepResult
from longplay.envs.trajectory import Trajectory
from longplay.imitation.observations.route import RouteObservationBuilder
from longplay.imitation.rewards import RouteReward
from longplay.imitation.route.geometry import MAX_HIDDEN_STEPS
from longplay.imitation.route.segments import split_into_segments
from longplay.imitation.route.trajectory_route import TrajectoryRoute
from longplay.imitation.route.trajectory_steps import UNKNOWN_ACTION, TrajectoryStep, replay_steps
from longplay.imitation.route_starts import (
    MAX_FORCED_STEPS,
    DemonstrationState,
    FailureWeightedSampler,
)
from longplay.imitation.settings import RobustifyConfig
from longplay.imitation.start_states import BackwardSampler
from longplay.imitation.trackers.route import RouteTracker
from longplay.imitation.trackers.score import ScoreHistory, ScoreTracker
from longplay.rl import interfaces
from longplay.rl.interfaces import DemonstrationBatch, EnvSnapshot, Task
from longplay.rl.observations import PixelObservationBuilder
from longplay.rl.rewards import compute_clipped_score_reward

# Beyond this many steps, only some of a demonstration's are start states, to save memory.
DENSE_START_STEPS = 4000
MAX_START_STRIDE = 4


def replay_demonstration(
    trajectory: Trajectory,
    builder: interfaces.ObservationBuilder,
    tracker: interfaces.ProgressTracker,
    emulator_config: EmulatorConfig,
) -> tuple[list[TrajectoryStep], list[EnvSnapshot]]:
    """Return each step of `trajectory`, and the snapshot of an agent that has just taken it."""
    steps, snapshots = [], []
    agent_state = None
    for emulator, step in replay_steps(trajectory, emulator_config):
        frames = builder.frame_reader(emulator)[None]
        if agent_state is None:
            agent_state = interfaces.reset_agent_state(builder, tracker, frames)
        else:
            outcome = step.score_delta, step.life_lost, emulator.is_game_over()
            result = StepResult(frames, *(np.array([value]) for value in outcome))
            actions = np.array([max(step.action_index, 0)])
            agent_state, _ = interfaces.step_agent_state(
                builder, tracker, agent_state, actions, result
            )
        env_state = emulator.clone_state(), step.last_action
        steps.append(step)
        snapshots.append(EnvSnapshot(env_state, *(rows[0] for rows in agent_state)))
    return steps, snapshots


def has_lives(game: str) -> bool:
    return Emulator(game).get_lives() > 0


def make_route_task(
    route: TrajectoryRoute,
    trajectories: Sequence[Trajectory],
    config: RobustifyConfig,
    num_envs: int,
    seed: int,
) -> Task:
    """Return the route method's task. Steps on `route` give start states and cloning data."""
    game = trajectories[0].game
    emulator_config = EmulatorConfig(config.action_set)
    num_actions = len(get_shared_emulator(game, emulator_config).action_set)
    builder = RouteObservationBuilder(route, num_actions)
    tracker = RouteTracker(route)
    start_states, observations, actions = [], [], []
    max_hidden_steps = MAX_HIDDEN_STEPS + 1
    for trajectory in trajectories:
        steps, snapshots = replay_demonstration(trajectory, builder, tracker, emulator_config)
        states = np.array([snapshot.tracker_state for snapshot in snapshots])
        waypoints = states["waypoint_index"]
        hidden_steps = states["hidden_steps"][~route.is_near_penalty[waypoints]]
        max_hidden_steps = max(max_hidden_steps, 2 * hidden_steps.max(initial=0))
        is_on_route = (states["hidden_steps"] == 0) & (states["off_route_room_count"] == 0)
        # `route` was extracted from the first trajectory.
        is_on_route &= (states["missed_pickups"] == 0) | (trajectory is trajectories[0])
        is_on_route &= waypoints < len(route) - 1
        # The steps before a return to the same waypoint were a loop or a wait.
        makes_progress = waypoints[:-1] < np.minimum.accumulate(waypoints[::-1])[::-1][1:]
        action_indices = [step.action_index for step in steps]
        stride = min(len(steps) // DENSE_START_STEPS + 1, MAX_START_STRIDE)
        for step_index in np.flatnonzero(is_on_route[:-1]).tolist():
            snapshot = snapshots[step_index]
            snapshot.tracker_state["furthest_index"] = waypoints[step_index]
            snapshot.tracker_state["steps_since_progress"] = 0
            if step_index % stride == 0:
                next_actions = action_indices[step_index + 1 : step_index + 1 + MAX_FORCED_STEPS]
                start_states.append(
                    DemonstrationState(waypoints[step_index], snapshot, next_actions)
                )
            next_action = action_indices[step_index + 1]
            if makes_progress[step_index] and next_action != UNKNOWN_ACTION:
                observations.append(snapshot.observation)
                actions.append(next_action)

    sampler = FailureWeightedSampler(
        num_envs, split_into_segments(route), start_states, seed=seed + 1, has_lives=has_lives(game)
    )
    batch = None
    if config.behavior_cloning and actions:
        batch = DemonstrationBatch(np.array(observations), np.array(actions), config.cloning_epochs)
    return Task(
        env=AtariVectorEnv(game, num_envs, seed, builder.frame_reader, config=emulator_config),
        observation_builder=builder,
        rewards={"route_reward": RouteReward(sampler.get_penalty_scale)},
        tracker=RouteTracker(route, max_hidden_steps if has_lives(game) else np.inf),
        start_state_sampler=sampler,
        demonstration_batch=batch,
    )


def make_backward_task(
    trajectories: Sequence[Trajectory], config: RobustifyConfig, num_envs: int, seed: int
) -> Task:
    """Return the backward algorithm's task, which has only the game's reward and no cloning."""
    task = make_game_reward_task(trajectories[0].game, config, num_envs, seed)
    histories, start_states = [], []
    for trajectory in trajectories:
        steps, snapshots = replay_demonstration(
            trajectory, task.observation_builder, task.tracker, EmulatorConfig(config.action_set)
        )
        scores = np.cumsum([step.score_delta for step in steps])
        death_counts = np.cumsum([step.life_lost for step in steps])
        final_step = max(int(scores.argmax()), 1)
        histories.append(ScoreHistory(scores[: final_step + 1], death_counts[: final_step + 1]))
        start_states.append(snapshots[:final_step])
    tracker = ScoreTracker(histories)
    for index, snapshots in enumerate(start_states):
        for step_index, snapshot in enumerate(snapshots):
            tracker_state = tracker.make_state(index, step_index)
            snapshots[step_index] = snapshot._replace(tracker_state=tracker_state)
    sampler = BackwardSampler(
        num_envs,
        start_states,
        window=config.window,
        success_threshold=config.success_threshold,
        seed=seed + 1,
    )
    return replace(task, tracker=tracker, start_state_sampler=sampler)


def make_game_reward_task(game: str, config: RobustifyConfig, num_envs: int, seed: int) -> Task:
    """Return plain PPO's task: pixels, the clipped score, and whole games."""
    builder = PixelObservationBuilder()
    emulator_config = EmulatorConfig(config.action_set)
    env = AtariVectorEnv(game, num_envs, seed, builder.frame_reader, config=emulator_config)
    return Task(env, builder, {"game_reward": compute_clipped_score_reward})
