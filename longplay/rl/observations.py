"""Frame-stacking observation builders, which need no demonstration."""

import numpy as np
import torch
from torch import nn
from torch.nn.functional import pixel_unshuffle

from longplay.envs.frames import read_downscaled, read_grayscale
from longplay.rl import networks
from longplay.rl.interfaces import BuilderInputs, EpisodeState, ObservationBuilder
from longplay.rl.networks import FRAME_STACK_SIZE, TILE_SIDE_PX, TILE_SIZE, TILES_PER_SIDE
from longplay.rl.normalization import RunningMeanStd


class FlatObservationBuilder(ObservationBuilder):
    """Concatenates the last `stack_size` frames, newest last, for a normalized MLP."""

    def __init__(self, frame_size: int, stack_size: int) -> None:
        self.frame_size = frame_size
        self.stack_size = stack_size
        self.size = frame_size * stack_size
        self.frame_reader = read_downscaled
        self.column_slices = {"pixels": slice(-frame_size, None)}

    def reset(self, inputs: BuilderInputs) -> EpisodeState:
        return np.tile(inputs.features.frames.reshape(-1, self.frame_size), self.stack_size)

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        frames = inputs.features.frames.reshape(len(state), -1)
        stack = np.hstack([state[:, self.frame_size :], frames])
        return stack, stack

    def make_encoder(self, observation_size: int, hidden_size: int) -> nn.Module:
        mlp = networks.AutocastSequential(networks.make_mlp(observation_size, hidden_size))
        return nn.Sequential(RunningMeanStd(observation_size), mlp)


class PixelObservationBuilder(ObservationBuilder):
    """Stacks four 84x84 grayscale frames (Mnih et al. 2015), in the tiles of `NatureCNN`."""

    def __init__(self) -> None:
        self.size = TILES_PER_SIDE**2 * FRAME_STACK_SIZE * TILE_SIZE
        self.frame_reader = read_grayscale

    def reset(self, inputs: BuilderInputs) -> EpisodeState:
        return np.tile(_split_into_tiles(inputs.features.frames), FRAME_STACK_SIZE)

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        tiles = _split_into_tiles(inputs.features.frames)
        stack = np.concatenate([state[..., TILE_SIZE:], tiles], axis=-1)
        return stack, stack.reshape(len(stack), -1)

    def make_encoder(self, observation_size: int, hidden_size: int) -> nn.Module:
        return networks.NatureCNN(hidden_size)


def _split_into_tiles(frames: np.ndarray) -> np.ndarray:
    tiles = pixel_unshuffle(torch.from_numpy(frames)[:, None], TILE_SIDE_PX)
    return tiles.permute(0, 2, 3, 1).numpy()
