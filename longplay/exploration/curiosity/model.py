"""The base class and the network building blocks of the built-in bonuses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from longplay.common.state import StatefulAttributes
from longplay.embedder.temporal_distance import TemporalDistanceHead
from longplay.rl.interfaces import TransitionBatch
from longplay.rl.networks import AutocastSequential, NatureCNN
from longplay.rl.optimization import sample_minibatches

HIDDEN_SIZE = 256
FEATURE_SIZE = 128
MINIBATCH_SIZE = 256
LEARNING_RATE = 0.001


@dataclass(frozen=True)
class BonusContext:
    observation_size: int
    num_actions: int
    num_envs: int
    rng: np.random.Generator
    """A generator for this bonus alone, so that it does not change other random streams."""
    uses_nature_cnn: bool = False
    """Whether observations are the frame stacks of `NatureCNN`."""
    tdc_head: TemporalDistanceHead | None = None
    """The video embedder's TDC head. With one, some bonuses observe embeddings."""
    generate_expert_observations: Callable[..., np.ndarray] | None = None
    """In a tabular environment, maps (num_steps, num_envs, rng) to [num_steps, num_envs, ...]."""

    def make_encoder(self, output_size: int = FEATURE_SIZE) -> nn.Module:
        """Return an untrained network for normalized observations."""
        if self.uses_nature_cnn:
            return NatureCNN(output_size, input_scale=1)
        return make_two_layer_mlp(self.observation_size, output_size)


class BonusModel(StatefulAttributes):
    """An intrinsic reward. Each batch goes to `compute_rewards`, and later to `update`."""

    is_episodic = False
    """Whether its return ends with each episode. Otherwise it continues across resets."""

    def __init__(self, context: BonusContext) -> None:
        self.context = context

    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        """Return one reward per row, on any scale."""
        raise NotImplementedError

    def update(self, batch: TransitionBatch) -> None:
        """Train the bonus's networks, if it has any."""

    def iterate_minibatches(self, *columns: np.ndarray) -> Iterator[list[Tensor]]:
        """Yield one epoch of shuffled minibatches."""
        for indices in sample_minibatches(len(columns[0]), MINIBATCH_SIZE, self.context.rng):
            yield [torch.from_numpy(column).index_select(0, indices) for column in columns]


def make_two_layer_mlp(input_size: int, output_size: int) -> nn.Module:
    hidden_layer = nn.Linear(input_size, HIDDEN_SIZE)
    output_layer = nn.Linear(HIDDEN_SIZE, output_size)
    return AutocastSequential(hidden_layer, nn.ReLU(inplace=True), output_layer)


def iterate_chunks(*columns: np.ndarray) -> Iterator[tuple[Tensor, ...]]:
    """Yield consecutive chunks of rows that fit in the CPU cache."""
    return zip(*(torch.from_numpy(column).split(MINIBATCH_SIZE) for column in columns), strict=True)
