"""Selection of video checkpoints by embedding distance, with the milestones that gate them."""

import logging
from collections.abc import Iterable

import numpy as np

from longplay.embedder.networks.keypoint import KeypointEmbedder
from longplay.imitation.checkpoints import Milestones, VideoCheckpoints
from longplay.imitation.route import video_tracking
from longplay.imitation.route.from_video import extract_video_route
from longplay.imitation.route.geometry import ExitDirection
from longplay.imitation.route.video_events import VideoEpisode, select_best_episode
from longplay.imitation.route.video_route import RoomVisit, RouteExtractionError
from longplay.imitation.route.video_tracking import VideoDetections
from longplay.video.score_ocr import UNKNOWN_SCORE

# A detour's similarity to its start falls below the first value, then rises above the second.
DETOUR_EXIT_SIMILARITY = 0.55
DETOUR_RETURN_SIMILARITY = 0.7
SAME_SCENE_SIMILARITY = 0.7
MAX_DETOUR_CHECKPOINTS = 32  # A longer one more likely leads to another, identical room.
ROOM_SIMILARITY_TOLERANCE = 0.25  # Below the median similarity of a visit's frames to its room.
MAX_POSITION_ERROR_PX = 24
MIN_TRACK_STEPS = 3

logger = logging.getLogger(__name__)


def extract_video_checkpoints(
    embedder: KeypointEmbedder, game: str, screens: Iterable[np.ndarray], spacing: float
) -> VideoCheckpoints:
    """Select checkpoints along the route of an aligned video, whose `screens` come in chunks."""
    feature_chunks = []
    output_chunks = []
    for chunk in screens:
        features, output = video_tracking.compute_video_features(embedder, game, chunk)
        feature_chunks.append(features)
        output_chunks.append((output.embedding, output.controllable_logits, output.scene))
    embeddings, logits, scene_embeddings = map(np.concatenate, zip(*output_chunks, strict=True))

    def select_indices(steps: np.ndarray, segment_indices: np.ndarray) -> np.ndarray:
        spaced = select_spaced_steps(embeddings[steps], logits[steps] > 0, spacing, segment_indices)
        steps = steps[spaced]
        return spaced[
            remove_detours(embeddings[steps], scene_embeddings[steps], segment_indices[spaced])
        ]

    try:
        video = video_tracking.detect_player(feature_chunks)
        episode = select_best_episode(video.scores, game)
        visits = extract_video_route(video, episode).visits
    except RouteExtractionError as error:
        logger.warning("The checkpoints get no room or pickup gates: %s.", error)
        steps = select_indices(np.arange(len(embeddings)), np.zeros(len(embeddings), int))
        return VideoCheckpoints(embeddings[steps], steps)

    pickups = _get_all_pickups(episode, video.scores)
    indices_by_visit = [_select_visit_detections(video, visit) for visit in visits]
    detection_indices = np.concatenate(indices_by_visit)
    visit_indices = np.repeat(np.arange(len(visits)), list(map(len, indices_by_visit)))
    steps = video.video_steps[detection_indices]
    # A segment ends at each pickup and at each room change.
    selected = select_indices(steps, visit_indices + np.searchsorted(list(pickups), steps, "right"))
    steps = steps[selected]
    visit_indices = visit_indices[selected]
    directions = [visit.entry_direction for visit in visits]
    is_entry_known = np.array([direction != ExitDirection.OTHER for direction in directions])
    pickup_indices = np.searchsorted(steps, list(pickups))
    precedes_checkpoint = pickup_indices < len(steps)
    milestones = Milestones(
        room_descriptors=video.room_descriptors[detection_indices[selected]],
        visit_indices=np.unique(visit_indices, return_inverse=True)[1],
        room_columns=np.cumsum([direction.dx for direction in directions])[visit_indices],
        is_entry_known=is_entry_known[visit_indices],
        pickup_indices=pickup_indices[precedes_checkpoint],
        pickup_scores=np.array(list(pickups.values()), int)[precedes_checkpoint],
    )
    return VideoCheckpoints(embeddings[steps], steps, milestones=milestones)


def select_spaced_steps(
    embeddings: np.ndarray, is_controllable: np.ndarray, spacing: float, segment_indices: np.ndarray
) -> np.ndarray:
    """Select a step wherever the similarity to the last selected one falls below `spacing`.

    Idling and playback speed then have no effect. No step is selected in mid-air, where it could
    be matched from a ladder that the jump only passed. Each segment starts with a selected step,
    so that a pickup is rewarded even if the embedder misses it.
    """
    steps = [0]
    for step in np.flatnonzero(is_controllable).tolist():
        is_new_segment = segment_indices[step] != segment_indices[steps[-1]]
        if is_new_segment or embeddings[step] @ embeddings[steps[-1]] < spacing:
            steps.append(step)
    return np.array(steps)


def remove_detours(
    embeddings: np.ndarray, scene_embeddings: np.ndarray, segment_indices: np.ndarray
) -> list[int]:
    """Return the checkpoint indices outside short loops with no pickup and no room change.

    An agent is credited with a detour's end on reaching its start. If its path then led through
    the detour, it would be penalized for moving back, and would prefer to stay where it is.
    """
    indices = [0]
    while (start := indices[-1]) < len(embeddings) - 1:
        window = slice(start + 1, start + 1 + MAX_DETOUR_CHECKPOINTS)
        similarities = embeddings[window] @ embeddings[start]
        has_left = np.minimum.accumulate(similarities) < DETOUR_EXIT_SIMILARITY
        scene_similarities = scene_embeddings[window] @ scene_embeddings[start]
        is_same_scene = np.minimum.accumulate(scene_similarities) > SAME_SCENE_SIMILARITY
        is_same_scene &= segment_indices[window] == segment_indices[start]
        has_returned = has_left & is_same_scene & (similarities > DETOUR_RETURN_SIMILARITY)
        indices.append(start + 1 + int(np.flatnonzero(has_returned).max(initial=0)))
    return indices


def find_inliers(positions: np.ndarray, steps: np.ndarray, speed_px: float) -> np.ndarray:
    """Return a mask of the [N, 2] `positions` of one visit that excludes short, detached tracks.

    While the player is off the screen, the heatmap may peak on an enemy. A checkpoint there would
    reward the agent at the enemy's position, and then penalize it for following the route.
    """
    distances = np.linalg.norm(np.diff(positions, axis=0), axis=1)
    is_discontinuity = distances > MAX_POSITION_ERROR_PX + 2 * speed_px * np.diff(steps)
    track_indices = np.cumsum([0, *is_discontinuity])
    lengths = np.bincount(track_indices)
    return lengths[track_indices] >= min(MIN_TRACK_STEPS, lengths.max())


def _get_all_pickups(episode: VideoEpisode, scores: np.ndarray) -> dict[int, int]:
    """Add the final reading, which the guided search ignores. Here it gates one checkpoint."""
    last_step = episode.steps[-1]
    if episode.score is not None and UNKNOWN_SCORE < scores[last_step - 1] < scores[last_step]:
        return episode.pickups | {last_step: int(scores[last_step] - scores[last_step - 1])}
    return episode.pickups


def _select_visit_detections(video: VideoDetections, visit: RoomVisit) -> np.ndarray:
    """Return the indices of the detections that show the player in the room of `visit`."""
    first_step = visit.segments[0].video_steps[0]
    last_step = visit.segments[-1].video_steps[-1]
    indices = np.flatnonzero((video.video_steps >= first_step) & (video.video_steps <= last_step))
    # A visit spans the detours that were removed from it, and may include a blank frame.
    similarities = np.median(video.room_descriptors[indices] @ visit.room_descriptors.T, axis=1)
    indices = indices[similarities >= np.median(similarities) - ROOM_SIMILARITY_TOLERANCE]
    steps = video.video_steps[indices]
    return indices[find_inliers(video.positions[indices], steps, video.speed_px)]
