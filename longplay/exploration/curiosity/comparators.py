"""Comparator networks, which estimate whether two observations are a few steps apart."""

import math
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, normalize

from longplay.common.state import StatefulAttributes
from longplay.embedder import temporal_distance
from longplay.embedder.temporal_distance import DISTANCE_CLASSES, TemporalDistanceHead
from longplay.exploration.curiosity import model
from longplay.exploration.curiosity.model import MINIBATCH_SIZE, BonusContext
from longplay.rl.interfaces import TransitionBatch
from longplay.rl.normalization import RunningMeanStd
from longplay.rl.optimization import FusedAdam
from longplay.rl.replay_buffer import ReplayBuffer

MAX_POSITIVE_DISTANCE_STEPS = 5
MIN_NEGATIVE_DISTANCE_STEPS = 26
MAX_NEGATIVE_DISTANCE_STEPS = 100
MARGIN = 2.0
TDC_HEAD_HIDDEN_SIZE = 64
REPLAY_CAPACITY = 100_000
# An online comparator is first used after this many steps of random play and this many updates.
WARMUP_STEPS = 10_000
WARMUP_UPDATES = 100
# The same for a comparator that is then frozen. These steps count towards the budget.
PRETRAIN_STEPS = 20_000
PRETRAIN_UPDATES = 600


class Comparator(StatefulAttributes):
    """In this base class, the observations are already embeddings, and nothing is trained."""

    embedding_size: int
    is_ready = True

    def embed_observations(self, observations: np.ndarray) -> Tensor:
        return torch.from_numpy(observations)

    def compute_similarity(self, first: Tensor, second: Tensor) -> Tensor:
        """Return values from 0 to 1, for embeddings of shape [..., embedding_size]."""
        raise NotImplementedError

    def update(self, batch: TransitionBatch) -> None:
        pass


class SiameseComparator(Comparator):
    """A siamese network that is trained on pairs of observations from the agent's episodes."""

    state_attributes: ClassVar[tuple[str, ...]] = (
        "is_ready",
        "normalizer",
        "encoder",
        "optimizer",
        "replay",
    )
    embedding_size = 32

    def __init__(
        self, context: BonusContext, is_online: bool, head: nn.Module | None = None
    ) -> None:
        self.rng = context.rng
        self.is_online = is_online
        self.is_ready = False
        self.normalizer = RunningMeanStd(context.observation_size)
        self.encoder = context.make_encoder(self.embedding_size)
        parameters = [*self.encoder.parameters(), *(head.parameters() if head else ())]
        self.optimizer = FusedAdam(parameters, model.LEARNING_RATE)
        self.replay = ReplayBuffer(context.num_envs, REPLAY_CAPACITY)

    @torch.no_grad()
    def embed_observations(self, observations: np.ndarray) -> Tensor:
        return self.run_encoder(observations)

    def run_encoder(self, observations: np.ndarray) -> Tensor:
        return self.encoder(self.normalizer(torch.from_numpy(observations)))

    def update(self, batch: TransitionBatch) -> None:
        if self.is_ready and not self.is_online:
            return
        self.replay.add(batch, observations=batch.next_observations)
        self.normalizer.update_statistics(torch.from_numpy(batch.next_observations))
        if self.replay.write_counts.sum() < (WARMUP_STEPS if self.is_online else PRETRAIN_STEPS):
            return
        if self.is_ready:
            num_updates = math.ceil(len(batch.actions) / MINIBATCH_SIZE)
        else:
            num_updates = WARMUP_UPDATES if self.is_online else PRETRAIN_UPDATES
        for _ in range(num_updates):
            self._train_minibatch()
        self.is_ready = True

    def sample_temporal_distances(self) -> np.ndarray:
        positives = self.rng.integers(1, MAX_POSITIVE_DISTANCE_STEPS + 1, MINIBATCH_SIZE // 2)
        negatives = self.rng.integers(
            MIN_NEGATIVE_DISTANCE_STEPS, MAX_NEGATIVE_DISTANCE_STEPS + 1, MINIBATCH_SIZE * 3 // 4
        )
        return np.concatenate([positives, negatives])

    def compute_loss(self, first: Tensor, second: Tensor, temporal_distances: Tensor) -> Tensor:
        raise NotImplementedError

    def _train_minibatch(self) -> None:
        requested_distances = self.sample_temporal_distances()
        indices, later_indices, distances = self.replay.sample_pairs(requested_distances, self.rng)
        if len(distances):
            observations = self.replay["observations"][np.concatenate([indices, later_indices])]
            first, second = self.run_encoder(observations).chunk(2)
            loss = self.compute_loss(first, second, torch.from_numpy(distances))
            self.optimizer.apply_gradients(loss)


class LogisticComparator(SiameseComparator):
    """Classifies pairs as reachable or not (Savinov et al. 2019), by their embedding distance."""

    def compute_similarity(self, first: Tensor, second: Tensor) -> Tensor:
        return self._compute_logits(first, second).sigmoid()

    def compute_loss(self, first: Tensor, second: Tensor, temporal_distances: Tensor) -> Tensor:
        labels = (temporal_distances <= MAX_POSITIVE_DISTANCE_STEPS).float()
        return binary_cross_entropy_with_logits(self._compute_logits(first, second), labels)

    def _compute_logits(self, first: Tensor, second: Tensor) -> Tensor:
        return 2 * (MARGIN - (first - second).norm(dim=-1))


class MarginComparator(SiameseComparator):
    """Minimizes the contrastive loss |E(o) - E(o+)| + max(0, margin - |E(o) - E(o-)|)."""

    def compute_similarity(self, first: Tensor, second: Tensor) -> Tensor:
        return (1 - (first - second).norm(dim=-1) / MARGIN).clamp(min=0)

    def compute_loss(self, first: Tensor, second: Tensor, temporal_distances: Tensor) -> Tensor:
        distances = (first - second).norm(dim=-1)
        is_positive = temporal_distances <= MAX_POSITIVE_DISTANCE_STEPS
        return torch.where(is_positive, distances, (MARGIN - distances).relu()).mean()


class TDCComparator(Comparator):
    """Uses a TDC head's probability that the temporal distance is under five steps."""

    def __init__(self, head: TemporalDistanceHead, embedding_size: int) -> None:
        self.head = head
        self.embedding_size = embedding_size

    def compute_similarity(self, first: Tensor, second: Tensor) -> Tensor:
        probabilities = self.head(first, second).softmax(dim=-1)
        is_near = torch.from_numpy(DISTANCE_CLASSES[:, 1] <= MAX_POSITIVE_DISTANCE_STEPS)
        # Four of the six classes are near. Averaging gives near and far equal prior probability.
        near_probability = probabilities[..., is_near].mean(dim=-1)
        far_probability = probabilities[..., ~is_near].mean(dim=-1)
        return near_probability / (near_probability + far_probability)


class SiameseTDCComparator(SiameseComparator, TDCComparator):
    """Replaces the video embedder: pretrains TDC on expert observations, or else on random play."""

    state_attributes = (*SiameseComparator.state_attributes, "head")
    embedding_size = model.FEATURE_SIZE

    def __init__(self, context: BonusContext) -> None:
        self.head = TemporalDistanceHead(self.embedding_size, TDC_HEAD_HIDDEN_SIZE)
        super().__init__(context, is_online=False, head=self.head)
        if context.generate_expert_observations:
            step_count = math.ceil(PRETRAIN_STEPS / context.num_envs)
            frames = context.generate_expert_observations(step_count, context.num_envs, context.rng)
            observations = frames.reshape(-1, context.observation_size)
            expert_batch = TransitionBatch(
                observations=observations,
                actions=np.zeros(len(observations), int),
                next_observations=observations,
                episode_starts=np.zeros(len(observations), bool),
                env_indices=np.arange(len(observations)) % context.num_envs,
            )
            self.update(expert_batch)

    def run_encoder(self, observations: np.ndarray) -> Tensor:
        return normalize(super().run_encoder(observations))

    def sample_temporal_distances(self) -> np.ndarray:
        min_distances, max_distances = self.rng.choice(DISTANCE_CLASSES, MINIBATCH_SIZE).T
        return self.rng.integers(min_distances, max_distances + 1)

    def compute_loss(self, first: Tensor, second: Tensor, temporal_distances: Tensor) -> Tensor:
        labels = temporal_distance.get_distance_classes(temporal_distances.numpy())
        return cross_entropy(self.head(first, second), torch.from_numpy(labels))


def make_tdc_comparator(context: BonusContext) -> Comparator:
    if context.tdc_head:
        return TDCComparator(context.tdc_head, context.observation_size)
    return SiameseTDCComparator(context)
