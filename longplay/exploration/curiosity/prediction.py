"""Prediction-error bonuses: RND, and a forward dynamics model in a choice of feature spaces."""

from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, layer_norm, mse_loss, one_hot

from longplay.exploration.curiosity import model
from longplay.exploration.curiosity.comparators import make_tdc_comparator
from longplay.exploration.curiosity.model import FEATURE_SIZE, BonusContext, BonusModel
from longplay.rl.interfaces import TransitionBatch
from longplay.rl.normalization import RunningMeanStd, update_input_statistics
from longplay.rl.optimization import FusedAdam

# Unless the forward model learns much faster than the features, its error measures their drift.
FORWARD_MODEL_LEARNING_RATE = 0.003
FEATURE_LEARNING_RATE = 0.0001
ACTION_INPUT_SCALE = 12.0  # Makes the one-hot action significant among hundreds of inputs.
INVERSE_LOSS_WEIGHT = 4  # Relative to the forward loss: 0.8 to 0.2.


class RNDBonus(BonusModel):
    """Random network distillation (Burda et al. 2018): the error in predicting a frozen network.

    RND normalizes observations with `RunningMeanStd`, and rewards with `combine.RewardNormalizer`.
    """

    state_attributes = ("normalizer", "target", "predictor", "optimizer")

    def __init__(self, context: BonusContext) -> None:
        super().__init__(context)
        self.normalizer = RunningMeanStd(context.observation_size)
        self.target = context.make_encoder().requires_grad_(False)
        self.predictor = context.make_encoder()
        self.optimizer = FusedAdam(self.predictor.parameters(), model.LEARNING_RATE)

    @torch.no_grad()
    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        self.normalizer.update_statistics(torch.from_numpy(batch.next_observations))
        chunks = model.iterate_chunks(batch.next_observations)
        squared_errors = torch.cat([self._compute_squared_errors(*chunk) for chunk in chunks])
        # Without the root, one outlier would outweigh a whole batch.
        return squared_errors.sqrt().numpy()

    def update(self, batch: TransitionBatch) -> None:
        for (observations,) in self.iterate_minibatches(batch.next_observations):
            self.optimizer.apply_gradients(self._compute_squared_errors(observations).mean())

    def _compute_squared_errors(self, observations: Tensor) -> Tensor:
        normalized = self.normalizer(observations)
        return (self.predictor(normalized) - self.target(normalized)).square().mean(dim=1)


class IdentityFeatures(nn.Module):
    """The normalized observation itself."""

    def __init__(self, context: BonusContext) -> None:
        super().__init__()
        self.size = context.observation_size

    def forward(self, observations: Tensor) -> Tensor:
        return observations

    def compute_loss(
        self, observations: Tensor, features: Tensor, actions: Tensor, next_features: Tensor
    ) -> Tensor | int:
        """Return the only loss that trains the features. The forward loss would collapse them."""
        return 0


class EncoderFeatures(IdentityFeatures):
    def __init__(self, context: BonusContext) -> None:
        super().__init__(context)
        self.size = FEATURE_SIZE
        self.encoder = context.make_encoder()

    def forward(self, observations: Tensor) -> Tensor:
        # Layer normalization makes the error independent of the scale of the features.
        return layer_norm(self.encoder(observations), (FEATURE_SIZE,))


class RandomFeatures(EncoderFeatures):
    """The output of a frozen random network (Burda et al. 2019)."""

    def __init__(self, context: BonusContext) -> None:
        super().__init__(context)
        self.requires_grad_(False)


class AutoencoderFeatures(EncoderFeatures):
    """Features that are trained to reconstruct the observation (Stadie et al. 2015)."""

    def __init__(self, context: BonusContext) -> None:
        super().__init__(context)
        self.decoder = model.make_two_layer_mlp(FEATURE_SIZE, context.observation_size)

    def compute_loss(
        self, observations: Tensor, features: Tensor, actions: Tensor, next_features: Tensor
    ) -> Tensor:
        return mse_loss(self.decoder(features), observations)


class InverseDynamicsFeatures(EncoderFeatures):
    """Features that predict the action: the intrinsic curiosity module (Pathak et al. 2017)."""

    def __init__(self, context: BonusContext) -> None:
        super().__init__(context)
        self.inverse_model = model.make_two_layer_mlp(2 * FEATURE_SIZE, context.num_actions)

    def compute_loss(
        self, observations: Tensor, features: Tensor, actions: Tensor, next_features: Tensor
    ) -> Tensor:
        logits = self.inverse_model(torch.cat([features, next_features], dim=1))
        return INVERSE_LOSS_WEIGHT * cross_entropy(logits, actions)


class PredictionErrorBonus(BonusModel):
    """The reward is |f(E(s), a) - E(s')|, for a forward model f and the features E."""

    state_attributes = ("normalizer", "encoder", "forward_model", "optimizer")

    def __init__(
        self, context: BonusContext, feature_class: type = IdentityFeatures, normalize: bool = True
    ) -> None:
        super().__init__(context)
        self.normalizer = RunningMeanStd(context.observation_size) if normalize else nn.Identity()
        self.encoder = feature_class(context)
        input_size = self.encoder.size + context.num_actions
        self.forward_model = model.make_two_layer_mlp(input_size, self.encoder.size)
        self.optimizer = FusedAdam(self.forward_model.parameters(), FORWARD_MODEL_LEARNING_RATE)
        self.optimizer.add_param_group(self.encoder.parameters(), FEATURE_LEARNING_RATE)

    @torch.no_grad()
    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        update_input_statistics(self.normalizer, torch.from_numpy(batch.next_observations))
        chunks = model.iterate_chunks(batch.observations, batch.actions, batch.next_observations)
        squared_errors = []
        for observations, actions, next_observations in chunks:
            features = self.encoder(self.normalizer(observations))
            next_features = self.encoder(self.normalizer(next_observations))
            squared_errors.append(self._compute_squared_errors(features, actions, next_features))
        return torch.cat(squared_errors).sqrt().numpy()

    def update(self, batch: TransitionBatch) -> None:
        columns = batch.observations, batch.actions, batch.next_observations
        for observations, actions, next_observations in self.iterate_minibatches(*columns):
            normalized = self.normalizer(observations)
            features = self.encoder(normalized)
            next_features = self.encoder(self.normalizer(next_observations))
            forward_loss = self._compute_squared_errors(
                features.detach(), actions, next_features.detach()
            ).mean()
            feature_loss = self.encoder.compute_loss(normalized, features, actions, next_features)
            self.optimizer.apply_gradients(forward_loss + feature_loss)

    def _compute_squared_errors(
        self, features: Tensor, actions: Tensor, next_features: Tensor
    ) -> Tensor:
        action_inputs = ACTION_INPUT_SCALE * one_hot(actions, self.context.num_actions)
        predictions = self.forward_model(torch.cat([features, action_inputs], dim=1))
        return (predictions - next_features).square().mean(dim=1)


make_random_feature_bonus = partial(PredictionErrorBonus, feature_class=RandomFeatures)
make_autoencoder_bonus = partial(PredictionErrorBonus, feature_class=AutoencoderFeatures)
make_icm_bonus = partial(PredictionErrorBonus, feature_class=InverseDynamicsFeatures)


class EmbeddingPredictionBonus(BonusModel):
    """The reward is a forward model's error on TDC embeddings."""

    state_attributes = ("comparator", "prediction_bonus")

    def __init__(self, context: BonusContext) -> None:
        super().__init__(context)
        self.comparator = make_tdc_comparator(context)
        embedding_context = BonusContext(
            self.comparator.embedding_size, context.num_actions, context.num_envs, context.rng
        )
        # Normalization would amplify the noise in the embeddings of one small region.
        self.prediction_bonus = PredictionErrorBonus(embedding_context, normalize=False)

    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        if not self.comparator.is_ready:
            return np.zeros(len(batch.actions))
        return self.prediction_bonus.compute_rewards(self._embed_batch(batch))

    def update(self, batch: TransitionBatch) -> None:
        if self.comparator.is_ready:
            self.prediction_bonus.update(self._embed_batch(batch))
        self.comparator.update(batch)

    def _embed_batch(self, batch: TransitionBatch) -> TransitionBatch:
        scale = self.comparator.embedding_size**0.5
        embeddings = self.comparator.embed_observations(batch.observations).numpy()
        next_embeddings = self.comparator.embed_observations(batch.next_observations).numpy()
        return batch._replace(
            observations=scale * embeddings, next_observations=scale * next_embeddings
        )
