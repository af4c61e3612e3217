"""Count-based exploration with hashed states (Tang et al. 2017)."""

from collections import Counter
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from longplay.exploration.curiosity import model
from longplay.exploration.curiosity.model import FEATURE_SIZE, BonusContext, BonusModel
from longplay.rl.interfaces import TransitionBatch
from longplay.rl.normalization import RunningMeanStd
from longplay.rl.optimization import FusedAdam

HASH_BITS = 16
NORMALIZER_WARMUP_STEPS = 2048  # The statistics are then frozen, so that a state keeps its hash.
CODE_NOISE_AMPLITUDE = 0.3
BINARIZATION_WEIGHT = 0.1
UPDATE_INTERVAL_BATCHES = 3  # Each update changes the hashes of some states, which seem novel.


class SimHashBonus(BonusModel):
    """The reward is 1/sqrt(n), where n counts the visits to sign(A g(s)) for a Gaussian A."""

    state_attributes: ClassVar[tuple[str, ...]] = (
        "normalizer",
        "step_count",
        "projection",
        "visit_counts",
    )

    def __init__(self, context: BonusContext, feature_size: int | None = None) -> None:
        super().__init__(context)
        self.normalizer = RunningMeanStd(context.observation_size)
        self.step_count = 0
        self.projection = torch.randn(feature_size or context.observation_size, HASH_BITS)
        self.visit_counts: Counter[int] = Counter()

    @torch.no_grad()
    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        observations = torch.from_numpy(batch.next_observations)
        if self.step_count < NORMALIZER_WARMUP_STEPS:
            self.normalizer.update_statistics(observations)
        self.step_count += len(observations)
        bits = (self.compute_features(self.normalizer(observations)) @ self.projection > 0).numpy()
        hashes = (bits @ (1 << np.arange(HASH_BITS))).tolist()
        self.visit_counts.update(hashes)
        return np.array([self.visit_counts[state_hash] for state_hash in hashes]) ** -0.5

    def compute_features(self, observations: Tensor) -> Tensor:
        """Return g(s) for normalized `observations`."""
        return observations


class AutoencoderHashBonus(SimHashBonus):
    """SimHash of an autoencoder's latent code, which noise and a penalty make binary."""

    state_attributes = (
        *SimHashBonus.state_attributes,
        *("encoder", "decoder", "optimizer", "batch_count"),
    )

    def __init__(self, context: BonusContext) -> None:
        super().__init__(context, FEATURE_SIZE)
        self.encoder = context.make_encoder()
        self.decoder = model.make_two_layer_mlp(FEATURE_SIZE, context.observation_size)
        parameters = [*self.encoder.parameters(), *self.decoder.parameters()]
        self.optimizer = FusedAdam(parameters, model.LEARNING_RATE)
        self.batch_count = 0

    def compute_features(self, observations: Tensor) -> Tensor:
        return self.encoder(observations).sign()

    def update(self, batch: TransitionBatch) -> None:
        if self.batch_count % UPDATE_INTERVAL_BATCHES == 0:
            for (observations,) in self.iterate_minibatches(batch.next_observations):
                self.optimizer.apply_gradients(self._compute_loss(self.normalizer(observations)))
        self.batch_count += 1

    def _compute_loss(self, observations: Tensor) -> Tensor:
        codes = self.encoder(observations).sigmoid()
        noise = self.context.rng.uniform(-CODE_NOISE_AMPLITUDE, CODE_NOISE_AMPLITUDE, codes.shape)
        binarization_loss = torch.minimum(codes, 1 - codes).square().mean()
        reconstructions = self.decoder(codes + torch.from_numpy(noise).float() - 0.5)
        return mse_loss(reconstructions, observations) + BINARIZATION_WEIGHT * binarization_loss
