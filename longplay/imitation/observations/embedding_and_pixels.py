"""The observations of a curious agent that has a video's embedder."""

import cv2
import numpy as np
from torch import Tensor, nn

from longplay.embedder.networks.keypoint import KeypointEmbedder
from longplay.envs.frames import DOWNSCALED_HEIGHT, DOWNSCALED_WIDTH
from longplay.imitation.observations.embedding import EmbeddingObservationBuilder
from longplay.rl.interfaces import BuilderInputs, EpisodeState
from longplay.rl.networks import make_mlp

PIXEL_COUNT = DOWNSCALED_WIDTH * DOWNSCALED_HEIGHT


class EmbeddingAndPixelBuilder(EmbeddingObservationBuilder):
    """Appends the embedding and the downscaled frame, which only the bonuses read."""

    def __init__(self, embedder: KeypointEmbedder, num_actions: int) -> None:
        super().__init__(embedder, num_actions)
        self.policy_input_size = self.size
        self.size += embedder.embedding_size + PIXEL_COUNT
        self.column_slices = {
            "embedding": slice(self.policy_input_size, -PIXEL_COUNT),
            "pixels": slice(-PIXEL_COUNT, None),
        }

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        state, observations = super().step(state, inputs)
        pixels = np.stack(list(map(_downscale_frame, inputs.features.frames)))
        return state, np.hstack([observations, inputs.features.embeddings, pixels])

    def make_encoder(self, observation_size: int, hidden_size: int) -> nn.Module:
        mlp = make_mlp(self.policy_input_size, hidden_size)
        return nn.Sequential(_LeadingColumns(self.policy_input_size), mlp)


def _downscale_frame(frame: np.ndarray) -> np.ndarray:
    gray_frame = cv2.cvtColor(frame[:-1], cv2.COLOR_RGB2GRAY)
    return cv2.resize(gray_frame, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA).ravel()


class _LeadingColumns(nn.Module):
    def __init__(self, column_count: int) -> None:
        super().__init__()
        self.column_count = column_count

    def forward(self, observations: Tensor) -> Tensor:
        return observations[:, : self.column_count]
