"""Posterior distributions over Q-functions. Each episode samples one and acts greedily on it."""

import numpy as np
import torch
from torch import Tensor, nn

HIDDEN_SIZE = 64
ENSEMBLE_SIZE = 10
RANDOM_PRIOR_SCALE = 3.0
DROPOUT_KEEP_PROBABILITY = 0.5
WEIGHT_PRIOR_STD = 1.0
TARGET_NOISE_STD = 0.3


class QNetwork(nn.Module):
    """A point estimate of the Q-function, as in DQN."""

    num_members = 1
    head: nn.Module

    def __init__(self, observation_size: int, num_actions: int) -> None:
        super().__init__()
        self.trunk: nn.Module = nn.Sequential(nn.Linear(observation_size, HIDDEN_SIZE), nn.ReLU())
        self.head = nn.Linear(HIDDEN_SIZE, num_actions)

    def sample_posterior(self, count: int, rng: np.random.Generator) -> Tensor:
        """Return samples of shape [count, ...], each of which identifies one Q-function."""
        return torch.zeros(count)

    def forward(self, observations: Tensor, samples: Tensor) -> Tensor:
        """Return Q-values of shape [N, num_members, num_actions]."""
        return self.head(self.trunk(observations))[:, None]

    def compute_training_values(self, observations: Tensor, samples: Tensor) -> Tensor:
        """Return the Q-values that are regressed onto the TD targets."""
        return self(observations, samples)

    def compute_sampled_values(self, observations: Tensor, samples: Tensor) -> Tensor:
        """Return the values of the sampled Q-functions, of shape [N, num_actions]."""
        return self(observations, samples)[:, 0]

    def update_covariance(self, observations: Tensor, actions: Tensor, weight: float) -> None:
        """Fit the covariance, if any, to rows that each represent `weight` transitions."""


class DropoutQNetwork(QNetwork):
    """A posterior sample is a mask over the hidden units (Gal and Ghahramani 2016)."""

    def sample_posterior(self, count: int, rng: np.random.Generator) -> Tensor:
        mask = rng.random((count, HIDDEN_SIZE)) < DROPOUT_KEEP_PROBABILITY
        return torch.from_numpy(mask) / DROPOUT_KEEP_PROBABILITY

    def forward(self, observations: Tensor, samples: Tensor) -> Tensor:
        return self.head(self.trunk(observations) * samples)[:, None]


class BayesianQNetwork(QNetwork):
    """The last layer has Gaussian weights (Azizzadenesheli et al. 2018).

    Their mean is learned, and their covariance is that of Bayesian linear regression on the hidden
    units. The TD targets use sampled weights too, which propagates uncertainty to earlier states.
    """

    covariance_factors: Tensor

    def __init__(self, observation_size: int, num_actions: int) -> None:
        super().__init__(observation_size, num_actions)
        self.trunk = nn.Sequential(self.trunk, nn.LayerNorm(HIDDEN_SIZE, elementwise_affine=False))
        prior_factors = torch.eye(HIDDEN_SIZE).repeat(num_actions, 1, 1) / HIDDEN_SIZE**0.5
        self.register_buffer("covariance_factors", prior_factors)

    def sample_posterior(self, count: int, rng: np.random.Generator) -> Tensor:
        shape = (count, *self.covariance_factors.shape[:2])
        return torch.from_numpy(rng.standard_normal(shape, np.float32))

    def forward(self, observations: Tensor, samples: Tensor) -> Tensor:
        hidden = self.trunk(observations)
        uncertainty = (hidden @ self.covariance_factors).transpose(0, 1)
        return (self.head(hidden) + (uncertainty * samples).sum(dim=2))[:, None]

    def compute_training_values(self, observations: Tensor, samples: Tensor) -> Tensor:
        return super().forward(observations, samples)

    @torch.no_grad()
    def update_covariance(self, observations: Tensor, actions: Tensor, weight: float) -> None:
        hidden = self.trunk(observations).double()
        prior_precision = torch.eye(HIDDEN_SIZE) * HIDDEN_SIZE / WEIGHT_PRIOR_STD**2
        for action, factor in enumerate(self.covariance_factors):
            features = hidden[actions == action]
            precision = prior_precision + weight * features.T @ features / TARGET_NOISE_STD**2
            factor.copy_(torch.linalg.cholesky(precision).inverse().T)


class EnsembleLinear(nn.Module):
    """One linear layer per member: [members, N, in_features] to [members, N, out_features]."""

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.weight, self.bias = (
            nn.Parameter((2 * torch.rand(ENSEMBLE_SIZE, rows, out_features) - 1) / in_features**0.5)
            for rows in (in_features, 1)
        )

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.baddbmm(self.bias, inputs.expand(ENSEMBLE_SIZE, -1, -1), self.weight)


class BootstrappedQNetwork(QNetwork):
    """Heads on a shared trunk, each trained on its own half of the data (Osband et al. 2016).

    Each head adds a frozen randomized prior function (Osband et al. 2018). Without it, all heads
    soon converge to zero everywhere.
    """

    num_members = ENSEMBLE_SIZE

    def __init__(self, observation_size: int, num_actions: int) -> None:
        super().__init__(observation_size, num_actions)
        self.head = EnsembleLinear(HIDDEN_SIZE, num_actions)
        self.prior = nn.Sequential(
            EnsembleLinear(observation_size, HIDDEN_SIZE),
            nn.ReLU(),
            EnsembleLinear(HIDDEN_SIZE, num_actions),
        ).requires_grad_(False)

    def sample_posterior(self, count: int, rng: np.random.Generator) -> Tensor:
        return torch.from_numpy(rng.integers(ENSEMBLE_SIZE, size=count))

    def forward(self, observations: Tensor, samples: Tensor) -> Tensor:
        values = self.head(self.trunk(observations))
        return (values + RANDOM_PRIOR_SCALE * self.prior(observations)).transpose(0, 1)

    def compute_sampled_values(self, observations: Tensor, samples: Tensor) -> Tensor:
        return self(observations, samples)[torch.arange(len(observations)), samples]


class EnsembleQNetwork(BootstrappedQNetwork):
    """A bootstrapped Q-network in which each member has its own trunk."""

    def __init__(self, observation_size: int, num_actions: int) -> None:
        super().__init__(observation_size, num_actions)
        self.trunk = nn.Sequential(EnsembleLinear(observation_size, HIDDEN_SIZE), nn.ReLU())
