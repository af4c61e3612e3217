"""Observations from an embedder. They depend only on the frames and the last action."""

import cv2
import numpy as np
import torch

from longplay.embedder.networks import paper
from longplay.embedder.networks.keypoint import KeypointEmbedder, compute_player_positions
from longplay.envs.frames import HALF_SIZE, make_rgb_reader
from longplay.imitation.checkpoints import center_embeddings
from longplay.imitation.trackers.paper import PaperTracker
from longplay.rl.interfaces import BuilderInputs, EpisodeState, FrameFeatures, ObservationBuilder

CROP_HEIGHT = 12
CROP_WIDTH = 16
CROP_SIZE = CROP_HEIGHT * CROP_WIDTH

# These give the parts of an observation similar norms, so that the policy uses all from the start.
EMBEDDING_SCALE = 10.0
ACTION_SCALE = 2.0
POSITION_SCALE = 0.01

MAX_VELOCITY_PX = 4
MIN_CONTROLLABLE_LOGIT = 1.0  # A false positive in mid-air is worse than a one-step delay.


class EmbedderObservationBuilder(ObservationBuilder):
    """The base of the builders that run an embedder on frames of `frame_size`."""

    def __init__(
        self, embedder: torch.nn.Module, num_actions: int, frame_size: tuple[int, int]
    ) -> None:
        self.embedder = embedder
        self.frame_size = frame_size
        self.frame_reader = make_rgb_reader(frame_size)
        self.device = torch.device("cpu")
        self._action_codes = ACTION_SCALE * np.eye(num_actions, dtype=np.float32)

    def move_to(self, device: torch.device) -> None:
        self.device = device
        self.embedder.to(device)


class EmbeddingObservationBuilder(EmbedderObservationBuilder):
    """The embedding, a grayscale crop around the player, their motion, and the last action.

    The embedding ignores enemies, which the crop shows. The state is the crop and the position.
    """

    def __init__(self, embedder: KeypointEmbedder, num_actions: int) -> None:
        super().__init__(embedder, num_actions, HALF_SIZE)
        self.size = 2 * (CROP_SIZE + 2) + embedder.embedding_size + num_actions

    @torch.inference_mode()
    def encode_frames(self, frames: np.ndarray, state: EpisodeState | None) -> FrameFeatures:
        output = self.embedder(torch.from_numpy(frames).to(self.device))
        heatmaps = output.heatmap_log_probs.cpu()
        return FrameFeatures(
            frames,
            embeddings=output.embedding.numpy(force=True),
            is_controllable=output.controllable_logits.numpy(force=True) > MIN_CONTROLLABLE_LOGIT,
            player_positions=compute_player_positions(heatmaps, heatmaps.argmax(dim=1)),
        )

    def reset(self, inputs: BuilderInputs) -> EpisodeState:
        return _compute_local_state(inputs.features)

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        features, actions, _ = inputs
        next_state = _compute_local_state(features)
        crop_deltas, position_deltas = np.hsplit(next_state - state, [CROP_SIZE])
        velocities = np.clip(position_deltas / POSITION_SCALE, -MAX_VELOCITY_PX, MAX_VELOCITY_PX)
        embeddings = EMBEDDING_SCALE * features.embeddings
        parts = [next_state, crop_deltas, velocities, self._action_codes[actions], embeddings]
        return next_state, np.hstack(parts)


def _compute_local_state(features: FrameFeatures) -> np.ndarray:
    crops = np.stack(list(map(_crop_around, features.frames, features.player_positions)))
    return np.hstack([crops, POSITION_SCALE * features.player_positions])


def _crop_around(frame: np.ndarray, position: np.ndarray) -> np.ndarray:
    """Return the normalized grayscale crop around `position` (y, x), at half the resolution."""
    y, x = position.tolist()
    patch = cv2.getRectSubPix(frame, (2 * CROP_WIDTH, 2 * CROP_HEIGHT), (x - 0.5, y - 0.5))
    gray_patch = cv2.cvtColor(patch, cv2.COLOR_RGB2GRAY)
    crop = cv2.resize(gray_patch, (CROP_WIDTH, CROP_HEIGHT), interpolation=cv2.INTER_AREA)
    return (crop.ravel() - np.float32(40)) / 128


class PaperObservationBuilder(EmbedderObservationBuilder):
    """The similarities to the next checkpoints, the last action, and the centered embedding.

    The state, and the `frames` of its features, is the stack of frames that the embedder reads.
    """

    def __init__(
        self,
        embedder: paper.PaperEmbedder,
        num_actions: int,
        tracker: PaperTracker,
        mean_embedding: np.ndarray,
    ) -> None:
        super().__init__(embedder, num_actions, paper.FRAME_SIZE)
        self.tracker = tracker
        self.mean_embedding = mean_embedding
        self.size = len(mean_embedding) + tracker.window + num_actions

    @torch.inference_mode()
    def encode_frames(self, frames: np.ndarray, state: EpisodeState | None) -> FrameFeatures:
        crops = paper.crop_center(torch.from_numpy(frames))[:, None].numpy()
        if state is None:
            stacks = crops.repeat(len(paper.FRAME_STACK_OFFSETS), axis=1)
        else:
            stacks = np.concatenate([state[:, 1:], crops], axis=1)
        embeddings = self.embedder(torch.from_numpy(stacks).to(self.device)).numpy(force=True)
        return FrameFeatures(stacks, center_embeddings(embeddings, self.mean_embedding))

    def reset(self, inputs: BuilderInputs) -> EpisodeState:
        return inputs.features.frames

    def step(self, state: EpisodeState, inputs: BuilderInputs) -> tuple[EpisodeState, np.ndarray]:
        features, actions, tracker_state = inputs
        similarities = self.tracker.compute_similarities(tracker_state, features.embeddings)
        parts = [similarities, self._action_codes[actions], EMBEDDING_SCALE * features.embeddings]
        return features.frames, np.hstack(parts)
