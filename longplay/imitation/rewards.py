"""Rewards for progress along a demonstration."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from longplay.imitation.route.geometry import WALK_SPEED_PX
from longplay.rl.interfaces import Transition

CHECKPOINT_REWARD = 0.5

WAYPOINT_REWARD = 0.05
MAX_REWARDED_WAYPOINTS = 24  # Per step.
FINISH_REWARD = 3.0  # About the value of the waypoints of an endless route.
PICKUP_REWARD = 0.5  # Only where the route gives no direction.
SCORE_LOSS_PENALTY = 0.05
FAILURE_PENALTY = 0.6
STALL_PENALTY = 2.0
"""It is delayed. Its discounted value must reach FAILURE_PENALTY, or standing still is optimal."""


def compute_checkpoint_reward(transition: Transition) -> np.ndarray:
    """Return the checkpoint reward times the change of index, so that regressing is penalized."""
    return CHECKPOINT_REWARD * transition.progress.index_delta


def compute_paper_reward(transition: Transition) -> np.ndarray:
    """Return the checkpoint reward of Aytar et al. 2018, once per step that advances."""
    return CHECKPOINT_REWARD * (transition.progress.index_delta > 0)


@dataclass(frozen=True)
class RouteReward:
    """Rewards the change of waypoint index, and penalizes failures."""

    get_penalty_scale: Callable[[], float] = lambda: 1.0
    """Its result multiplies the failure penalties, and divides the other terms."""

    def __call__(self, transition: Transition) -> np.ndarray:
        progress = transition.progress
        rewards_score = progress.is_timed | progress.is_past_end
        progress_rewards = (
            WAYPOINT_REWARD * progress.index_delta.clip(max=MAX_REWARDED_WAYPOINTS)
            + WAYPOINT_REWARD * progress.approach_px / WALK_SPEED_PX
            + PICKUP_REWARD * (rewards_score & (transition.result.score_deltas > 0))
            + FINISH_REWARD * progress.is_finished
            - SCORE_LOSS_PENALTY * (transition.result.score_deltas < 0)
        )
        penalties = np.where(progress.is_stalled, STALL_PENALTY, FAILURE_PENALTY)
        scale = self.get_penalty_scale()
        return np.where(progress.is_failure, -penalties * scale, progress_rewards / scale)
