"""Robustification: from trajectories that work once to a policy that tolerates stochasticity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.errors import LongplayError
from longplay.envs.frames import FRAMES_PER_SECOND
from longplay.envs.games import EmulatorConfig, get_game_spec
from longplay.envs.trajectory import Trajectory, check_score
from longplay.imitation import demonstration_tasks as tasks
from longplay.imitation.failure_points import (
    FailurePoint,
    find_backward_failure_point,
    find_route_failure_point,
)
from longplay.imitation.route.from_trajectory import extract_trajectory_route
from longplay.imitation.route.trajectory_route import TrajectoryRoute
from longplay.imitation.route.trajectory_steps import TrajectoryStep, replay_steps
from longplay.imitation.settings import RobustifyConfig
from longplay.rl.config import MAX_EPISODE_FRAMES, PPOConfig
from longplay.rl.ppo import Curve, TrainingResult, train_ppo

FRAMES_PER_MINUTE = 60 * FRAMES_PER_SECOND
MAX_TOTAL_MINUTES = 60

# The route method has converged below these expected numbers of failures.
MAX_FAILURES_PER_SEGMENT = 0.02
MAX_FAILURES_PER_ROUTE = 1.5
MAX_FAILURES_PER_ROUTE_WITHOUT_LIVES = 0.5


class CannotRobustifyError(LongplayError):
    """The trajectories are valid, but the method cannot learn from them."""


@dataclass(frozen=True)
class RobustifyResult:
    training: TrainingResult
    failure_point: FailurePoint
    route: TrajectoryRoute | None = None
    """None if the policy observes pixels."""
    max_frames_between_rewards: int = 0
    """In the trajectory of `failure_point`."""


def has_converged(game_has_lives: bool, failure_rates: np.ndarray) -> bool:
    limit = MAX_FAILURES_PER_ROUTE if game_has_lives else MAX_FAILURES_PER_ROUTE_WITHOUT_LIVES
    return bool(failure_rates.mean() < MAX_FAILURES_PER_SEGMENT and failure_rates.sum() < limit)


def robustify_trajectories(
    trajectories: Sequence[Trajectory],
    config: RobustifyConfig,
    seed: int,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
    log_curve: Callable[[Curve], None] = lambda curve: None,
) -> RobustifyResult:
    """Train by `config.method`. The best trajectory, by score and then length, sets the route."""
    _check_trajectories(trajectories)
    trajectories = sorted(trajectories, key=lambda item: (-item.score, item.frames))
    trajectory_steps = [_replay_and_check_score(trajectory) for trajectory in trajectories]
    game = trajectories[0].game
    route = None
    # In other games the score cannot be read, and may not depend on the player's position.
    if config.method == "route" or (config.method == "auto" and get_game_spec(game).has_ram_map):
        route = extract_trajectory_route(trajectories[0], EmulatorConfig(config.action_set))
    train = partial(
        train_ppo,
        total_steps=_compute_budget(config, route),
        config=_make_ppo_config(config, uses_route=route is not None),
        seed=seed,
        checkpoint_manager=checkpoint_manager,
        log_curve=log_curve,
    )

    if route:
        training = train(
            partial(tasks.make_route_task, route, trajectories, config),
            {"route_reward": 1},
            should_stop=partial(has_converged, tasks.has_lives(game)),
        )
        training.policy.apply_inverse_temperature(config.inverse_temperature)
        failure_point = find_route_failure_point(trajectories[0], route, training.sampler_metrics)
    elif config.method == "route":
        raise CannotRobustifyError(
            "the trajectory has no route: it shows no moving player with a unique color; "
            "use the backward method"
        )
    else:
        demonstrations = [
            trajectory
            for trajectory, steps in zip(trajectories, trajectory_steps, strict=True)
            if _has_score_increase(steps)
        ]
        if not demonstrations:
            raise CannotRobustifyError(
                "no trajectory increases the score, which the backward algorithm requires"
            )
        make_task = partial(tasks.make_backward_task, demonstrations, config)
        training = train(make_task, {"game_reward": 1})
        failure_point = find_backward_failure_point(demonstrations[0], training.sampler_metrics)

    steps = trajectory_steps[trajectories.index(failure_point.trajectory)]
    reward_frames = [step.end_frame for step in steps if step.score_delta > 0]
    max_frames_between_rewards = int(np.diff([0, *reward_frames]).max(initial=0))
    return RobustifyResult(training, failure_point, route, max_frames_between_rewards)


def train_without_demonstration(
    trajectory: Trajectory,
    config: RobustifyConfig,
    seed: int,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
    log_curve: Callable[[Curve], None] = lambda curve: None,
) -> RobustifyResult:
    """Run plain PPO with the backward method's network. `trajectory` only gives the game."""
    training = train_ppo(
        make_task=partial(tasks.make_game_reward_task, trajectory.game, config),
        reward_weights={"game_reward": 1},
        total_steps=config.steps,
        config=_make_ppo_config(config, uses_route=False),
        seed=seed,
        checkpoint_manager=checkpoint_manager,
        log_curve=log_curve,
    )
    description = "Every episode began at the game's start."
    return RobustifyResult(training, FailurePoint(trajectory, 0, False, description))


def _compute_budget(config: RobustifyConfig, route: TrajectoryRoute | None) -> int:
    if not route or not config.steps_per_waypoint:
        return config.steps
    return min(config.steps, config.steps_per_waypoint * len(route))


def _make_ppo_config(config: RobustifyConfig, uses_route: bool) -> PPOConfig:
    block = config.route_ppo if uses_route else config.backward_ppo
    return PPOConfig.from_fields(**dict(block), num_workers=config.num_workers)


def _check_trajectories(trajectories: Sequence[Trajectory]) -> None:
    games = sorted({trajectory.game for trajectory in trajectories})
    frame_counts = [trajectory.frames for trajectory in trajectories]
    if len(games) > 1:
        raise LongplayError(
            f"the trajectories are of {' and '.join(games)}; give trajectories of one game"
        )
    if not get_game_spec(games[0]).supports_state_restore:
        raise CannotRobustifyError(
            f"ale-py cannot restore {games[0]}, so no episode can start within a trajectory"
        )
    if min(frame_counts) < FRAMES_PER_SECOND:
        raise CannotRobustifyError(
            f"a trajectory has {min(frame_counts)} frames, which is under a second; "
            "give a longer one"
        )
    if max(frame_counts) > MAX_EPISODE_FRAMES:
        raise CannotRobustifyError(
            f"a trajectory has {max(frame_counts):,} frames, but an episode lasts at most "
            f"{MAX_EPISODE_FRAMES // FRAMES_PER_MINUTE} minutes; give a shorter one"
        )
    if sum(frame_counts) > MAX_TOTAL_MINUTES * FRAMES_PER_MINUTE:
        raise CannotRobustifyError(
            f"the trajectories last over {MAX_TOTAL_MINUTES} minutes together; give fewer"
        )


def _replay_and_check_score(trajectory: Trajectory) -> list[TrajectoryStep]:
    steps = [step for _, step in replay_steps(trajectory)]
    check_score(trajectory, sum(step.score_delta for step in steps))
    return steps


def _has_score_increase(steps: Sequence[TrajectoryStep]) -> bool:
    scores = np.cumsum([step.score_delta for step in steps])
    return bool(scores.max() > scores[0])
