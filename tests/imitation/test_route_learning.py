"""The route method's tracker, observations, reward and start states, on a drawn platform game."""

from dataclasses import replace
from functools import partial

import numpy as np
from gymnasium.spaces import Discrete

from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.envs.interfaces import StepResult
from longplay.imitation.observations.route import RouteObservationBuilder
from longplay.imitation.rewards import RouteReward
from longplay.imitation.route.geometry import PLAYFIELD_TOP
from longplay.imitation.route.segments import split_into_segments
from longplay.imitation.route_starts import DemonstrationState, FailureWeightedSampler
from longplay.imitation.settings import ROUTE_PPO
from longplay.imitation.trackers.route import RouteTracker
from longplay.rl.config import PPOConfig
from longplay.rl.interfaces import Task
from longplay.rl.ppo import train_ppo
from longplay.rl.rewards import compute_clipped_score_reward
from longplay.rl.rollout import RolloutWorker
from tests.support.routes import PLAYER_COLOR, make_route

MOVES = np.array([(4, 0), (0, 4), (0, -4), (-4, 0)])
ROUTE_ACTIONS = np.repeat([0, 1, 0, 2, 0, 1], 5)
WAYPOINTS = np.cumsum([(40, 40), *MOVES[ROUTE_ACTIONS]], axis=0)
GOAL_INDEX = len(WAYPOINTS) - 3  # The route is finished two waypoints before its end.


class NarrowPathEnv:
    """The player is one pixel. Leaving the path ends the game, and only the goal scores."""

    action_space = Discrete(len(MOVES))

    def __init__(self, num_envs):
        self.num_envs = num_envs
        self.indices = np.zeros(num_envs, int)

    def reset(self):
        frames = np.zeros((self.num_envs, SCREEN_HEIGHT, SCREEN_WIDTH), np.uint8)
        x, y = WAYPOINTS[self.indices].T
        frames[np.arange(self.num_envs), PLAYFIELD_TOP + y, x] = PLAYER_COLOR
        return frames

    def step(self, actions):
        has_fallen = actions != ROUTE_ACTIONS[self.indices]
        self.indices += ~has_fallen
        has_won = self.indices == GOAL_INDEX
        return StepResult(self.reset(), 100.0 * has_won, has_fallen, has_fallen | has_won)

    def clone_state(self, env_index):
        return self.indices[env_index]

    def restore_state(self, env_index, state):
        self.indices[env_index] = state


def make_task(num_envs, seed, uses_route):
    route = make_route([WAYPOINTS], actions=np.append(ROUTE_ACTIONS, 0))
    builder = RouteObservationBuilder(route, len(MOVES))
    rewards = {"reward": compute_clipped_score_reward}
    task = Task(NarrowPathEnv(num_envs), builder, rewards, RouteTracker(route))
    if not uses_route:
        return task
    demonstrator = RolloutWorker(replace(task, env=NarrowPathEnv(1)), {"reward": 1}, seed)
    start_states = []
    for index in range(GOAL_INDEX):
        start_states.append(DemonstrationState(index, demonstrator.clone_snapshot(0)))
        demonstrator.step_envs(ROUTE_ACTIONS[[index]])
    sampler = FailureWeightedSampler(num_envs, split_into_segments(route), start_states, seed)
    rewards = {"reward": RouteReward(sampler.get_penalty_scale)}
    return replace(task, rewards=rewards, start_state_sampler=sampler)


def test_route_method_learns_path_that_game_reward_alone_does_not():
    def train_final_score(uses_route):
        overrides = {"games": 16, "horizon": 16, "minibatch": 64, "width": 64, "actors": 1}
        overrides |= {"learning_rate": 0.0015, "barrier": 0.01}
        config = PPOConfig(**ROUTE_PPO.model_dump() | overrides)
        result = train_ppo(
            partial(make_task, uses_route=uses_route), {"reward": 1}, 8000, config, 0
        )
        scores = [point["score"] for point in result.curve if point["score"] is not None]
        return np.mean(scores[-5:])

    assert train_final_score(uses_route=True) > 50
    assert train_final_score(uses_route=False) == 0
