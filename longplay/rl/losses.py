"""The losses of PPO (Schulman et al. 2017), and generalized advantage estimation (GAE)."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy


def compute_gae(
    rewards: np.ndarray,
    values: np.ndarray,
    terminals: np.ndarray,
    discount: float,
    gae_lambda: float,
) -> np.ndarray:
    """Return the advantages A[t] = δ[t] + discount·λ·A[t+1] (Schulman et al. 2016).

    `rewards` and `terminals` are [T, ...], and `values` is [T + 1, ...].
    """
    discounts = discount * ~terminals
    advantages = (rewards + discounts * values[1:] - values[:-1]).astype(np.float32)
    for step in reversed(range(len(advantages) - 1)):
        advantages[step] += gae_lambda * discounts[step] * advantages[step + 1]
    return advantages


def compute_clipped_surrogate_loss(
    log_ratios: Tensor, advantages: Tensor, clip_range: float
) -> Tensor:
    """Return PPO's policy loss, for `log_ratios` [N] of the new to the old probabilities."""
    ratios = log_ratios.exp()
    clipped_ratios = ratios.clamp(1 - clip_range, 1 + clip_range)
    return -torch.minimum(ratios * advantages, clipped_ratios * advantages).mean()


def compute_cloning_loss(
    log_probs: Tensor, actions: Tensor, label_smoothing: float = 0.2
) -> Tensor:
    """Return the behavior cloning loss: the cross-entropy of [N, num_actions] to `actions` [N]."""
    return cross_entropy(log_probs, actions, label_smoothing=label_smoothing)


def compute_entropy(log_probs: Tensor) -> Tensor:
    """Return the mean entropy of [N, num_actions], in nats."""
    return -(log_probs.exp() * log_probs).sum(dim=1).mean()


def compute_uniform_kl(log_probs: Tensor) -> Tensor:
    """Return the mean KL(uniform || policy) of [N, num_actions].

    Unlike the entropy's gradient, this one does not vanish for a rare action, so a locally optimal
    policy keeps sampling the alternatives.
    """
    return -log_probs.mean() - math.log(log_probs.shape[1])


def compute_approx_kl(log_ratios: Tensor) -> Tensor:
    """Return the estimate mean(r - 1 - log r) of KL(old policy || new policy)."""
    return (log_ratios.expm1() - log_ratios).mean()


def compute_explained_variance(values: Tensor, returns: Tensor) -> float:
    """Return 1 - Var(returns - values) / Var(returns), or 0 if `returns` is constant."""
    variance = returns.var(correction=0).item()
    return 1 - (returns - values).var(correction=0).item() / variance if variance else 0.0
