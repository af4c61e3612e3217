"""Context embeddings: the keypoint network's outputs and edge features, filtered over time.

One frame cannot show the player's direction, or which rooms adjoin the current one. So a step is
described by its frame and the seconds around it. No feature depends on the time in the video.
The edge features are not learned, so they generalize to rooms that training never saw.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy.ndimage import correlate1d, gaussian_filter1d
from torch.nn.functional import normalize

from longplay.embedder.networks import keypoint
from longplay.embedder.serialization import AnyEmbedder
from longplay.envs.frames import resize_frames
from longplay.envs.games import get_game_spec
from longplay.video import edges

POSITION_FREQUENCIES = 48
PATH_FREQUENCIES = 24
# Feature weights, relative to 1 for the player's position.
LAYOUT_WEIGHT = 2.2
NEARBY_LAYOUT_WEIGHT = 2.0
SCENE_WEIGHT = 0.45
HEADING_WEIGHT = 0.45
PATH_FILTERS = ((0.5, 2), (0.3, 12))  # Pairs of a weight and a time constant in steps.
NEARBY_LAYOUT_STEPS = 15
SMOOTHING_STEPS = 3  # Long enough to average out blinking lasers and passing enemies.
HALF_WEIGHT_SPEED = 0.5  # In half-size pixels per step; the heading has half its weight here.
OUTLINE_SIGMA_PX = 2.5  # Gives a strip as wide as the player.
WINDOW_STEPS = 4096  # Bounds the memory of the temporal filters.
FILTER_RADIUS_STEPS = 4 * NEARBY_LAYOUT_STEPS  # Of the widest filter.
ROOM_CHANGE_STEPS = 3  # The number of steps compared on each side of a room change.


class _StepFeatures(NamedTuple):
    """The inputs of the temporal filters, each of shape [steps, size]."""

    position_encoding: np.ndarray
    coarse_position_encoding: np.ndarray
    position: np.ndarray
    scene: np.ndarray
    layout: np.ndarray
    outline: np.ndarray


def embed_video(embedder: AnyEmbedder, frame_chunks: Iterable[np.ndarray], game: str) -> np.ndarray:
    """Map consecutive chunks of frames to unit embeddings [steps, embedding_size]."""
    # The paper's network has no context but its frame stack.
    if embedder.name == "paper":
        return embedder.compute_frame_embeddings(frame_chunks)
    features = (_extract_features(embedder, resize_frames(chunk)) for chunk in frame_chunks)
    windows = _iterate_windows(features)
    return np.concatenate([_embed_window(window, game)[rows] for window, rows in windows])


def compute_layout_features(frames: np.ndarray) -> np.ndarray:
    """Return the vertical edges of half-size `frames`. Their dot product is a correlation."""
    return _normalize_rows(edges.compute_vertical_edges(frames))


def compute_outline_features(frames: np.ndarray, player_x: np.ndarray) -> np.ndarray:
    """Return the horizontal edges, top to bottom, in each frame's strip around `player_x`."""
    rows = slice(edges.VERTICAL_EDGE_ROWS.start, edges.VERTICAL_EDGE_ROWS.stop + 1)
    gradients = torch.from_numpy(frames[:, rows]).float().diff(dim=1).abs().mean(dim=3)
    offsets = torch.arange(frames.shape[2]) + 0.5 - torch.from_numpy(player_x)[:, None]
    strip = (-offsets.square() / (2 * OUTLINE_SIGMA_PX**2)).softmax(dim=1)
    strengths = gradients / (gradients + edges.VERTICAL_EDGE_HALF_SATURATION)
    return gaussian_filter1d((strengths @ strip[..., None])[..., 0].numpy(), 2, axis=1)[:, ::3]


def count_first_room_steps(layouts: np.ndarray, game: str) -> int:
    """Return the number of steps before the first room change, given each step's layout."""
    min_correlation = 1 - get_game_spec(game).room_change_threshold
    for step in range(ROOM_CHANGE_STEPS + 1, len(layouts) - ROOM_CHANGE_STEPS):
        # A flash does not last, and the frame at a cut may be a blend of both rooms.
        earlier = layouts[: step - 1][-ROOM_CHANGE_STEPS:]
        later = layouts[step:][:ROOM_CHANGE_STEPS]
        if (earlier @ later.T).max() < min_correlation:
            return step
    return len(layouts)


def _extract_features(embedder: keypoint.KeypointEmbedder, frames: np.ndarray) -> _StepFeatures:
    output = embedder.embed_frames(frames)
    heatmap = output.heatmap_log_probs.exp()
    attention = keypoint.sharpen_heatmap(output.heatmap_log_probs)
    position = (attention @ keypoint.make_cell_centers()).numpy()
    position_encoding = heatmap @ keypoint.make_fourier_features(POSITION_FREQUENCIES)
    coarse_position_encoding = heatmap @ keypoint.make_fourier_features(PATH_FREQUENCIES)
    return _StepFeatures(
        position_encoding=normalize(position_encoding).numpy(),
        coarse_position_encoding=normalize(coarse_position_encoding).numpy(),
        position=position,
        scene=output.scene.numpy(),
        layout=compute_layout_features(frames),
        outline=compute_outline_features(frames, position[:, 1]),
    )


def _iterate_windows(chunks: Iterable[_StepFeatures]) -> Iterator[tuple[_StepFeatures, slice]]:
    """Yield overlapping windows, each with the rows for which it contains the full context."""
    buffered_chunks = []
    first_row = 0
    for chunk in chunks:
        buffered_chunks.append(chunk)
        if sum(len(features.position) for features in buffered_chunks) >= WINDOW_STEPS:
            window = _concatenate_features(buffered_chunks)
            yield window, slice(first_row, -FILTER_RADIUS_STEPS)
            overlap = _StepFeatures(*(field[-2 * FILTER_RADIUS_STEPS :] for field in window))
            buffered_chunks = [overlap]
            first_row = FILTER_RADIUS_STEPS
    yield _concatenate_features(buffered_chunks), slice(first_row, None)


def _concatenate_features(chunks: list[_StepFeatures]) -> _StepFeatures:
    return _StepFeatures(*map(np.concatenate, zip(*chunks, strict=True)))


def _embed_window(features: _StepFeatures, game: str) -> np.ndarray:
    velocity = _apply_gaussian_filter(features.position, 1.5, order=1)
    speed = np.linalg.norm(velocity, axis=1, keepdims=True)
    future_and_past_paths = [
        sum(
            weight * _apply_exponential_filter(features.coarse_position_encoding, steps, direction)
            for weight, steps in PATH_FILTERS
        )
        for direction in (1, -1)
    ]
    parts = [
        _normalize_rows(_apply_gaussian_filter(features.position_encoding, 0.6)),
        *future_and_past_paths,
        HEADING_WEIGHT * velocity / (speed + HALF_WEIGHT_SPEED),
        SCENE_WEIGHT * _apply_gaussian_filter(features.scene, SMOOTHING_STEPS),
    ]
    # The heatmap marks one point, so an outline helps where the player has two parts, such as a
    # car and its driver. In other games it only adds noise from enemies.
    if outline_weight := get_game_spec(game).outline_weight:
        parts.append(outline_weight * features.outline)
    # Symmetric in time, since a room has the same neighbors in either direction of travel.
    future_layout = _apply_exponential_filter(features.layout, NEARBY_LAYOUT_STEPS, 1)
    past_layout = _apply_exponential_filter(features.layout, NEARBY_LAYOUT_STEPS, -1)
    layouts = [
        LAYOUT_WEIGHT * _normalize_rows(_apply_gaussian_filter(features.layout, SMOOTHING_STEPS)),
        NEARBY_LAYOUT_WEIGHT * ((future_layout + past_layout) / 2),
    ]
    remaining_size = keypoint.EMBEDDING_SIZE - np.hstack(parts).shape[1]
    return _normalize_rows(np.hstack([*parts, _apply_random_projection(layouts, remaining_size)]))


def _apply_gaussian_filter(rows: np.ndarray, sigma_steps: float, order: int = 0) -> np.ndarray:
    return gaussian_filter1d(rows, sigma_steps, axis=0, order=order, mode="nearest")


def _apply_exponential_filter(rows: np.ndarray, decay_steps: float, direction: int) -> np.ndarray:
    """Return the exponential moving average of the later (`direction` 1) or earlier (-1) rows."""
    weights = np.exp(-np.arange(4 * decay_steps) / decay_steps)
    kernel = np.pad(weights / weights.sum(), (len(weights) + 1, 0))[::direction]
    return correlate1d(rows, kernel, axis=0, mode="nearest")


def _apply_random_projection(parts: list[np.ndarray], size: int) -> np.ndarray:
    """Project the concatenation of `parts` to `size` dimensions, about preserving distances."""
    # RandomState, because NumPy guarantees that its stream never changes.
    matrix = np.random.RandomState(0).standard_normal((len(parts) * parts[0].shape[1], size))
    blocks = np.split((matrix / size**0.5).astype(np.float32), len(parts))
    return np.sum([part @ block for part, block in zip(parts, blocks, strict=True)], axis=0)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return normalize(torch.from_numpy(rows)).numpy()
