"""The PPO update, and behavior cloning before it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from longplay.common.state import StatefulAttributes
from longplay.rl import losses
from longplay.rl.config import PPOConfig
from longplay.rl.interfaces import DemonstrationBatch
from longplay.rl.networks import ActorCritic
from longplay.rl.normalization import update_input_statistics
from longplay.rl.optimization import FusedAdam, sample_minibatches
from longplay.rl.rollout import Rollout

CLONING_MINIBATCH_SIZE = 64


class IntrinsicRewards(NamedTuple):
    rewards: np.ndarray
    """[rollout_steps, num_envs, 2]: for the episodic value head, and for the non-episodic one."""
    terminated: np.ndarray
    """[rollout_steps, num_envs]: where the non-episodic return ends."""


class PPOLearner(StatefulAttributes):
    """Optimizes `policy`, which it moves to `device`."""

    state_attributes = ("policy", "optimizer", "rng")

    def __init__(
        self, policy: ActorCritic, config: PPOConfig, rng: np.random.Generator, device: torch.device
    ) -> None:
        self.policy = policy.to(device)
        self.config = config
        self.rng = rng
        self.device = device
        self.optimizer = FusedAdam(
            policy.parameters(), config.learning_rate, config.max_gradient_norm
        )

    def pretrain_behavior_cloning(self, batch: DemonstrationBatch) -> None:
        observations = torch.from_numpy(batch.observations).to(self.device)
        actions = torch.from_numpy(batch.actions).to(self.device)
        for _ in range(batch.epochs):
            for indices in self._sample_minibatches(len(actions), CLONING_MINIBATCH_SIZE):
                log_probs, _ = self.policy(observations[indices])
                loss = losses.compute_cloning_loss(log_probs, actions[indices])
                self.optimizer.apply_gradients(loss)

    def update_policy(
        self,
        rollouts: Sequence[Rollout],
        intrinsic_rewards: Sequence[IntrinsicRewards | None],
        learning_rate_scale: float,
    ) -> dict[str, float]:
        """Run one PPO update, and return its diagnostics. Losses are means over the last epoch.

        `learning_rate_scale` also scales the KL divergence from the uniform policy.
        """
        config = self.config
        self.optimizer.set_learning_rate(learning_rate_scale * config.learning_rate)
        advantages = self._flatten_rollouts(
            [
                compute_advantages(rollout, intrinsic, config)
                for rollout, intrinsic in zip(rollouts, intrinsic_rewards, strict=True)
            ]
        )
        old_values = self._flatten_rollouts([rollout.values[:-1] for rollout in rollouts])
        returns = advantages + old_values
        advantages = advantages.sum(dim=1)
        advantages = (advantages - advantages.mean()) / (advantages.std(correction=0) + 1e-6)
        # A forced action may be so improbable that its ratio is huge. Only a positive advantage
        # clips it, which makes this self-imitation (Oh et al. 2018).
        is_forced = self._flatten_rollouts([rollout.is_forced for rollout in rollouts])
        advantages = advantages.where(~is_forced, advantages.clamp(min=0))
        observations = self._flatten_rollouts([rollout.observations for rollout in rollouts])
        actions = self._flatten_rollouts([rollout.actions for rollout in rollouts])
        old_log_probs = self._flatten_rollouts([rollout.log_probs for rollout in rollouts])

        for _ in range(config.epochs):
            epoch_losses, epoch_log_ratios = [], []
            for indices in self._sample_minibatches(len(advantages), config.minibatch_size):
                log_probs, values = self.policy(observations.index_select(0, indices))
                action_log_probs = log_probs.gather(1, actions[indices, None])[:, 0]
                log_ratios = action_log_probs - old_log_probs[indices]
                policy_loss = losses.compute_clipped_surrogate_loss(
                    log_ratios, advantages[indices], config.clip_range
                )
                value_loss = (values - returns[indices]).square().sum(dim=1).mean()
                uniform_kl = losses.compute_uniform_kl(log_probs)
                entropy = losses.compute_entropy(log_probs)
                self.optimizer.apply_gradients(
                    policy_loss
                    + config.value_weight * value_loss
                    + learning_rate_scale * config.uniform_kl_weight * uniform_kl
                    - config.entropy_weight * entropy
                )
                epoch_losses.append(torch.stack([entropy, policy_loss, value_loss]).detach())
                epoch_log_ratios.append(log_ratios.detach())
        # After the epochs, because old_log_probs were computed with the previous statistics.
        update_input_statistics(self.policy, observations)

        mean_losses = torch.stack(epoch_losses).mean(dim=0).tolist()
        log_ratios = torch.cat(epoch_log_ratios)
        return dict(zip(("entropy", "policy_loss", "value_loss"), mean_losses, strict=True)) | {
            "approx_kl": losses.compute_approx_kl(log_ratios).item(),
            "clip_fraction": (log_ratios.expm1().abs() > config.clip_range).float().mean().item(),
            "explained_variance": losses.compute_explained_variance(
                old_values.sum(dim=1), returns.sum(dim=1)
            ),
        }

    def _sample_minibatches(self, count: int, size: int) -> tuple[Tensor, ...]:
        return sample_minibatches(count, size, self.rng, self.device)

    def _flatten_rollouts(self, arrays: list[np.ndarray]) -> Tensor:
        tensors = [torch.from_numpy(array).flatten(0, 1) for array in arrays]
        return torch.cat(tensors).to(self.device)


def compute_advantages(
    rollout: Rollout, intrinsic: IntrinsicRewards | None, config: PPOConfig
) -> np.ndarray:
    """Return GAE advantages of shape [rollout_steps, num_envs, num_value_heads]."""
    rewards = (rollout.rewards + config.discount * rollout.bootstrap_values)[..., None]
    terminals = rollout.terminals[..., None]
    if intrinsic is not None:
        rewards = np.dstack([rewards, np.zeros_like(rewards)]) + intrinsic.rewards
        terminals = np.dstack([terminals, intrinsic.terminated])
    return losses.compute_gae(
        rewards, rollout.values, terminals, discount=config.discount, gae_lambda=config.gae_lambda
    )
