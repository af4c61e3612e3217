"""Tracking of the player through a video, from the embedder's heatmaps."""

from collections.abc import Iterable
from typing import NamedTuple

import cv2
import numpy as np
import torch
from scipy.special import log_softmax

from longplay.embedder.networks import keypoint
from longplay.embedder.networks.keypoint import EmbedderOutput, KeypointEmbedder
from longplay.envs.emulator import get_shared_emulator, sample_repeated_actions
from longplay.envs.frames import SCREEN_WIDTH, resize_frame, resize_frames
from longplay.imitation.route import geometry
from longplay.imitation.route.geometry import PLAYFIELD_BOTTOM, PLAYFIELD_TOP, WALK_SPEED_PX
from longplay.imitation.route.player import PlayerColorDetector
from longplay.imitation.route.video_route import RouteExtractionError
from longplay.video.score_ocr import read_video_scores

CELL_CENTERS = 2 * keypoint.make_cell_centers().numpy()[:, ::-1]  # Each heatmap cell's x and y.
# Viterbi costs, as negative log-odds.
MAX_EMISSION_COST = 7.0
TYPICAL_TRANSITION_COST = 0.7
MAX_TRANSITION_COST = 12.0
BEAM_WIDTH = 24
MIN_ABSENCE_FRACTION = 0.15  # The player is away from any cell for at least this much of a video.
MAX_BACKGROUND_LOG_ODDS = 5.0

HALF_SIZE_PLAYFIELD_ROWS = slice(22, 94)
BLOCK_GRID_SIZE = 20, 18
MIN_BLOCK_CHANGE = 20  # In any color channel.

CALIBRATION_EPISODES = 4
CALIBRATION_STEPS = 150
CALIBRATION_INTERVAL_STEPS = 3
MAX_CALIBRATION_ERROR_PX = 12  # In x, between a color and the embedder's position.
MAX_COLOR_HEIGHT_PX = 24
MIN_COLOR_AGREEMENT = 0.6

_NO_PLAYER_MESSAGE = "the embedder finds no player in the video; train it on this video"


class VideoFeatures(NamedTuple):
    """One row for each step of a video, or of a chunk of it."""

    heatmap_log_probs: np.ndarray
    scene_embeddings: np.ndarray
    room_descriptors: np.ndarray
    block_colors: np.ndarray
    scores: np.ndarray


class VideoDetections(NamedTuple):
    """Each field before `scores` has one row for each step on which the player is visible."""

    video_steps: np.ndarray
    positions: np.ndarray
    room_descriptors: np.ndarray
    scene_embeddings: np.ndarray
    changed_fractions: np.ndarray
    """The fraction of the playfield that differs from the previous row."""
    lag_2_changed_fractions: np.ndarray
    """The fraction that differs from the row before that one."""
    scores: np.ndarray
    """For every step."""
    speed_px: float

    def select_steps(self, steps: range) -> "VideoDetections":
        rows = slice(*np.searchsorted(self.video_steps, (steps.start, steps.stop)))
        if rows.start == rows.stop:
            raise RouteExtractionError(_NO_PLAYER_MESSAGE)
        return self._replace(**{field: getattr(self, field)[rows] for field in self._fields[:-2]})


def compute_video_features(
    embedder: KeypointEmbedder, game: str, screens: np.ndarray
) -> tuple[VideoFeatures, EmbedderOutput]:
    """Return the features of a chunk of full-size `screens`, and the embedder's whole output."""
    frames = resize_frames(screens)
    blocks = resize_frames(frames[:, HALF_SIZE_PLAYFIELD_ROWS], BLOCK_GRID_SIZE)
    output = embedder.embed_frames(frames)
    features = VideoFeatures(
        heatmap_log_probs=output.heatmap_log_probs.numpy(),
        scene_embeddings=output.scene.numpy(),
        room_descriptors=geometry.compute_room_descriptors(frames),
        block_colors=blocks.reshape(len(frames), -1),
        scores=read_video_scores(screens, game),
    )
    return features, output


def detect_player(chunks: Iterable[VideoFeatures]) -> VideoDetections:
    """Track the player through consecutive `chunks`, and keep the steps on which it is visible."""
    features = VideoFeatures(*map(np.concatenate, zip(*chunks, strict=True)))
    log_probs = _suppress_static_peaks(features.heatmap_log_probs)
    speed_px = _estimate_speed(log_probs)
    positions, is_visible = track_player(log_probs, speed_px)
    if not is_visible.any():
        raise RouteExtractionError(_NO_PLAYER_MESSAGE)
    blocks = features.block_colors[is_visible]
    return VideoDetections(
        video_steps=np.flatnonzero(is_visible),
        positions=positions[is_visible],
        room_descriptors=features.room_descriptors[is_visible],
        scene_embeddings=features.scene_embeddings[is_visible],
        changed_fractions=_compute_changed_fractions(blocks, lag=1),
        lag_2_changed_fractions=_compute_changed_fractions(blocks, lag=2),
        scores=features.scores,
        speed_px=speed_px,
    )


def _compute_changed_fractions(blocks: np.ndarray, lag: int) -> np.ndarray:
    earlier_blocks = blocks[(np.arange(len(blocks)) - lag).clip(min=0)]
    has_changed = cv2.absdiff(blocks, earlier_blocks) > MIN_BLOCK_CHANGE
    return has_changed.reshape(len(blocks), -1, 3).any(axis=2).mean(axis=1)


def track_player(log_probs: np.ndarray, speed_px: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the [N, 2] positions on the Viterbi path through N heatmaps, and a visibility mask.

    A single heatmap may peak on an enemy, or on the corner of a blank frame; the most likely path
    does not jump there and back. `speed_px` is the typical movement between two heatmaps. The
    player is not visible between rooms, or when hidden or dead.
    """
    # If there is no player, the network selects the score bar or a logo, so those are masked.
    is_playfield = (CELL_CENTERS[:, 1] > PLAYFIELD_TOP) & (CELL_CENTERS[:, 1] < PLAYFIELD_BOTTOM)
    log_probs = np.where(is_playfield, log_probs, -np.inf).clip(min=-4 * MAX_EMISSION_COST)
    distances = np.linalg.norm(CELL_CENTERS[:, None] - CELL_CENTERS, axis=2)
    transition_costs = TYPICAL_TRANSITION_COST * distances / speed_px
    transition_costs = transition_costs.clip(max=MAX_TRANSITION_COST)
    beam = np.arange(len(CELL_CENTERS))
    beam_costs = np.zeros(len(CELL_CENTERS), np.float32)
    history = []
    for emission_costs in np.minimum(-log_probs, MAX_EMISSION_COST):
        path_costs = transition_costs[beam] + beam_costs[:, None]
        total_costs = path_costs.min(axis=0) + emission_costs
        # Prune as if the next heatmap were the same, or every jump would be pruned at once.
        beam = (total_costs + emission_costs).argpartition(BEAM_WIDTH)[:BEAM_WIDTH]
        beam_costs = total_costs[beam] - total_costs.min()
        history.append((beam, path_costs[:, beam].argmin(axis=0)))
    cells = np.zeros(len(log_probs), int)
    slot = beam_costs.argmin()
    for step, (beam, backpointers) in reversed(list(enumerate(history))):
        cells[step] = beam[slot]
        slot = backpointers[slot]
    half_size_yx = keypoint.compute_player_positions(*map(torch.from_numpy, (log_probs, cells)))
    is_visible = log_probs[np.arange(len(log_probs)), cells] > -MAX_EMISSION_COST
    return 2 * half_size_yx[:, ::-1], is_visible


def _suppress_static_peaks(log_probs: np.ndarray) -> np.ndarray:
    """Discount cells that resemble the player throughout a video, such as a streamer's face."""
    log_odds = log_probs - np.median(log_probs, axis=1, keepdims=True)
    baseline = np.quantile(log_odds, MIN_ABSENCE_FRACTION, axis=0).astype(np.float32)
    return log_softmax(log_odds - 2 * (baseline - MAX_BACKGROUND_LOG_ODDS).clip(min=0), axis=1)


def _estimate_speed(log_probs: np.ndarray) -> float:
    """Return the pixels per step of the moving player, which depend on the playback speed."""
    positions, _ = track_player(log_probs, 2 * WALK_SPEED_PX)
    speeds = np.abs(np.diff(positions[:, 0]))
    speeds = speeds[(speeds > WALK_SPEED_PX / 2) & (speeds < 20 * WALK_SPEED_PX)]
    return float(np.quantile(speeds, 0.75)) if len(speeds) else WALK_SPEED_PX


def calibrate_color_detector(embedder: KeypointEmbedder, game: str) -> PlayerColorDetector:
    """Select the color that, in random play, is most often compact and at the heatmap's x."""
    screens, frames = _collect_random_play(game)
    log_probs = embedder.embed_frames(frames).heatmap_log_probs.numpy()
    positions, is_visible = track_player(log_probs, WALK_SPEED_PX * CALIBRATION_INTERVAL_STEPS)
    screens = [screens[index] for index in np.flatnonzero(is_visible)]
    positions = positions[is_visible]
    best_agreement = 0.0
    for color in sorted(set(b"".join(screens[::10]))):
        detected = map(PlayerColorDetector(color).find_position, screens)
        color_positions = np.array([position or (np.nan, np.nan) for position in detected])
        last_pixels = [
            screen.rfind(color, 0, PLAYFIELD_BOTTOM * SCREEN_WIDTH) for screen in screens
        ]
        heights = np.array(last_pixels) // SCREEN_WIDTH - color_positions[:, 1]
        # Only x is compared, since a player's sprite may have two parts.
        is_aligned = np.abs(positions - color_positions)[:, 0] < MAX_CALIBRATION_ERROR_PX
        agreement = float(np.mean(is_aligned & (heights < MAX_COLOR_HEIGHT_PX)))
        if agreement > best_agreement:
            best_agreement = agreement
            best_match = color, color_positions[is_aligned], positions[is_aligned]
    if best_agreement < MIN_COLOR_AGREEMENT:
        raise RouteExtractionError(
            f"the embedder finds no player with a unique color in {game}, so no video can be "
            "followed; train it for longer, or search without a guide"
        )
    return _fit_color_detector(*best_match)


def _fit_color_detector(
    color: int, color_positions: np.ndarray, heatmap_positions: np.ndarray
) -> PlayerColorDetector:
    """Fit the offset for a `y_scale` of 1 and of 0, and return the fit with the lower error."""
    fits = []
    for y_scale in (1.0, 0.0):
        residuals = heatmap_positions - color_positions * (1, y_scale)
        x, y = np.median(residuals, axis=0).tolist()
        error = np.abs(residuals[:, 1] - y).mean()
        fits.append((error, PlayerColorDetector(color, y_scale, (x, y))))
    return min(fits, key=lambda fit: fit[0])[1]


def _collect_random_play(game: str) -> tuple[list[bytes], np.ndarray]:
    """Return palette screens, and the half-size RGB frames of the same steps."""
    emulator = get_shared_emulator(game)
    rng = np.random.default_rng(0)
    screens = []
    frames = []
    for _ in range(CALIBRATION_EPISODES):
        emulator.reset()
        actions = sample_repeated_actions(emulator.action_set, CALIBRATION_STEPS, rng)
        for step, action in enumerate(actions):
            emulator.repeat_action(action)
            if step % CALIBRATION_INTERVAL_STEPS == 0:
                screens.append(emulator.get_palette_screen().tobytes())
                frames.append(resize_frame(emulator.get_rgb_screen()))
    return screens, np.stack(frames)
