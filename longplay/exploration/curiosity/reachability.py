"""Episodic curiosity through reachability (Savinov et al. 2019)."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from longplay.exploration.curiosity import comparators
from longplay.exploration.curiosity.model import BonusContext, BonusModel
from longplay.rl.interfaces import TransitionBatch

MEMORY_CAPACITY = 200
NOVELTY_THRESHOLD = 0.5


class ReachabilityBonus(BonusModel):
    """Rewards observations that are far from everything in the episodic memory.

    The similarity s is a high quantile of the comparisons, which one error cannot move. If s is
    below NOVELTY_THRESHOLD, the observation enters the memory, and the reward is 1 - s. The paper
    always gives 0.5 - s, which rewards dying where episodes can end. Always giving 1 - s would
    reward staying just outside the memory forever.
    """

    state_attributes = ("comparator", "memory", "memory_sizes")
    is_episodic = True

    def __init__(
        self, context: BonusContext, comparator: comparators.Comparator, quantile: float = 0.9
    ) -> None:
        super().__init__(context)
        self.comparator = comparator
        self.similarity_quantile = quantile
        self.memory = torch.zeros(context.num_envs, MEMORY_CAPACITY, comparator.embedding_size)
        self.memory_sizes = np.zeros(context.num_envs, int)

    @torch.no_grad()
    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        rewards = np.zeros(len(batch.actions))
        if not self.comparator.is_ready:
            return rewards
        embeddings = self.comparator.embed_observations(batch.next_observations)
        for rows in batch.split_by_timestep():
            env_indices = batch.env_indices[rows]
            is_start = batch.episode_starts[rows] | (self.memory_sizes[env_indices] == 0)
            if is_start.any():
                self.memory_sizes[env_indices[is_start]] = 0
                initial = self.comparator.embed_observations(batch.observations[rows][is_start])
                self._add_to_memory(env_indices[is_start], initial)
            similarities = self._compute_memory_similarities(env_indices, embeddings[rows])
            is_novel = similarities < NOVELTY_THRESHOLD
            self._add_to_memory(env_indices[is_novel], embeddings[rows][torch.from_numpy(is_novel)])
            rewards[rows] = (1 - similarities) * is_novel
        return rewards

    def update(self, batch: TransitionBatch) -> None:
        self.comparator.update(batch)

    def _compute_memory_similarities(
        self, env_indices: np.ndarray, embeddings: Tensor
    ) -> np.ndarray:
        sizes = self.memory_sizes[env_indices]
        rows, slots = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
        flat_indices = torch.from_numpy(env_indices[rows] * MEMORY_CAPACITY + slots)
        stored = self.memory.flatten(0, 1).index_select(0, flat_indices)
        queries = embeddings.index_select(0, torch.from_numpy(rows))
        similarities = np.full((len(env_indices), sizes.max()), np.inf, np.float32)
        similarities[rows, slots] = self.comparator.compute_similarity(stored, queries).numpy()
        ranks = np.ceil(self.similarity_quantile * (sizes - 1)).astype(int)
        return np.sort(similarities)[np.arange(len(env_indices)), ranks]

    def _add_to_memory(self, env_indices: np.ndarray, embeddings: Tensor) -> None:
        """Append one embedding per environment. A full memory evicts a random entry."""
        sizes = self.memory_sizes[env_indices]
        random_slots = self.context.rng.integers(MEMORY_CAPACITY, size=len(env_indices))
        slots = np.where(sizes < MEMORY_CAPACITY, sizes, random_slots)
        self.memory[env_indices, slots] = embeddings
        self.memory_sizes[env_indices] = np.minimum(sizes + 1, MEMORY_CAPACITY)


def make_logistic_bonus(context: BonusContext, is_online: bool = True) -> BonusModel:
    return ReachabilityBonus(context, comparators.LogisticComparator(context, is_online))


def make_margin_bonus(context: BonusContext, is_online: bool = True) -> BonusModel:
    return ReachabilityBonus(context, comparators.MarginComparator(context, is_online))


make_frozen_logistic_bonus = partial(make_logistic_bonus, is_online=False)
make_frozen_margin_bonus = partial(make_margin_bonus, is_online=False)


def make_tdc_bonus(context: BonusContext) -> BonusModel:
    # TDC separates so many states that 10% of the memory is never near: a loop would be rewarded.
    return ReachabilityBonus(context, comparators.make_tdc_comparator(context), quantile=1.0)
