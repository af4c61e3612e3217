"""The actor-critic network and its encoders."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from longplay.common.devices import benefits_from_bf16, make_autocast
from longplay.envs.frames import GRAYSCALE_SIDE

FRAME_STACK_SIZE = 4
TILE_SIDE_PX = 4  # The stride of the Nature CNN's first convolution.
TILE_SIZE = TILE_SIDE_PX**2
TILES_PER_SIDE = GRAYSCALE_SIDE // TILE_SIDE_PX

EncoderFactory = Callable[[int, int], nn.Module]
"""Makes the layers from `observation_size` inputs to `hidden_size` units."""


def make_mlp(input_size: int, hidden_size: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(input_size, hidden_size),
        nn.LayerNorm(hidden_size),
        nn.ReLU(),
        nn.Linear(hidden_size, hidden_size),
        nn.ReLU(),
    )


class AutocastSequential(nn.Sequential):
    """Layers that run in bfloat16 where that is faster, and return float32."""

    def forward(self, inputs: Tensor) -> Tensor:
        with make_autocast(inputs):
            return super().forward(inputs).float()


class NatureCNN(nn.Module):
    """The encoder of Mnih et al. 2015, on frames that are stored as 4x4 tiles.

    Its 8x8 convolution of stride 4 is a 2x2 convolution over tiles, which is faster on a CPU.
    """

    def __init__(self, hidden_size: int, input_scale: float = 1 / 255) -> None:
        super().__init__()
        self.input_scale = input_scale
        self.convolutions = nn.Sequential(
            nn.Conv2d(FRAME_STACK_SIZE * TILE_SIZE, 32, 2),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 64, 4, stride=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(64, 64, 3),
            nn.ReLU(inplace=True),
        )
        self.dense = nn.Linear(7 * 7 * 64, hidden_size)
        for layer in (*self.convolutions[::2], self.dense):
            nn.init.orthogonal_(layer.weight, math.sqrt(2))
            nn.init.zeros_(layer.bias)

    def forward(self, observations: Tensor) -> Tensor:
        dtype = torch.bfloat16 if benefits_from_bf16(observations) else torch.float32
        tiles = observations.to(dtype, copy=True).mul_(self.input_scale)
        tiles = tiles.view(len(tiles), TILES_PER_SIDE, TILES_PER_SIDE, -1).permute(0, 3, 1, 2)
        with make_autocast(observations):
            feature_maps = self.convolutions(tiles)
            return self.dense(feature_maps.permute(0, 2, 3, 1).flatten(1)).relu().float()


class ActorCritic(nn.Module):
    """A second value head is for intrinsic rewards whose return is not episodic."""

    def __init__(
        self,
        observation_size: int,
        num_actions: int,
        hidden_size: int,
        make_encoder: EncoderFactory = make_mlp,
        num_value_heads: int = 1,
    ) -> None:
        super().__init__()
        self.observation_size = observation_size
        self.num_actions = num_actions
        self.hidden_size = hidden_size
        self.num_value_heads = num_value_heads
        self.encoder = make_encoder(observation_size, hidden_size)
        self.actor = nn.Linear(hidden_size, num_actions)
        self.critic = nn.Linear(hidden_size, num_value_heads)
        # The initial policy is uniform.
        nn.init.zeros_(self.actor.weight)
        nn.init.zeros_(self.actor.bias)

    def forward(self, observations: Tensor) -> tuple[Tensor, Tensor]:
        """Return log-probabilities [N, num_actions] and values [N, num_value_heads]."""
        hidden = self.encoder(observations)
        return self.actor(hidden).log_softmax(dim=1), self.critic(hidden)

    @torch.inference_mode()
    def sample_actions(
        self,
        observations: np.ndarray,
        uniform_samples: np.ndarray,
        forced_actions: np.ndarray | None = None,
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return actions, their log-probabilities and values, for `uniform_samples` in [0, 1).

        `forced_actions` replace the sampled ones, except where they are negative.
        """
        outputs = self(torch.from_numpy(observations).to(self.actor.weight.device))
        log_probs, values = (output.numpy(force=True) for output in outputs)
        actions = (np.exp(log_probs[:, :-1]).cumsum(axis=1) < uniform_samples[:, None]).sum(axis=1)
        if forced_actions is not None:
            actions = np.where(forced_actions < 0, actions, forced_actions)
        return actions, log_probs[np.arange(len(actions)), actions], values

    def compute_values(self, observations: np.ndarray) -> np.ndarray:
        return self.sample_actions(observations, np.zeros(len(observations)))[2]

    @torch.no_grad()
    def apply_inverse_temperature(self, inverse_temperature: float) -> None:
        """Scale the logits. Unlike a greedy policy, the result cannot repeat a loop forever."""
        for parameter in self.actor.parameters():
            parameter.mul_(inverse_temperature)
