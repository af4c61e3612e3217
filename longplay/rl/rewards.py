"""The environment's own (extrinsic) reward."""

import numpy as np

from longplay.rl.interfaces import Transition


def compute_score_reward(transition: Transition) -> np.ndarray:
    return transition.result.score_deltas


def compute_clipped_score_reward(transition: Transition) -> np.ndarray:
    """Return the sign of each score change, which is the usual reward clipping in Atari."""
    return np.sign(transition.result.score_deltas)
