"""Detection of the events in a video: episode starts, pickups and room changes."""

from collections.abc import Iterable
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

from longplay.envs.frames import SCREEN_WIDTH
from longplay.imitation.route.geometry import MIN_WRAP_DY_PX, ExitDirection, detect_exit
from longplay.imitation.route.video_route import RouteExtractionError
from longplay.imitation.route.video_tracking import VideoDetections
from longplay.video.score_ocr import UNKNOWN_SCORE, get_score_font, read_video_scores

MAX_MISREAD_STEPS = 8  # A reading that lasts no longer, and then reverts, is an OCR error.
UNVERIFIED_FINAL_STEPS = 3
# Pitfall!'s logs can reduce the score to its initial value, but only a few points at a time.
MAX_PENALTY_POINTS = 50
MIN_READABLE_FRACTION = 0.5  # Of the steps. Below it, no score reading is trusted.
SCENE_CHANGE_SIMILARITY = 0.7
SCENE_WINDOW_STEPS = 20

# Changed fractions of the playfield. Blinking walls reach the second, so it also needs a wrap.
NEW_ROOM_CHANGED_FRACTION = 0.4
WRAP_CHANGED_FRACTION = 0.2
# Room descriptor similarities below which the room has changed.
WRAP_SIMILARITY = 0.75
MOVING_SIMILARITY = 0.6
STATIONARY_SIMILARITY = 0.94
MAX_STATIONARY_PX = 6
DESCRIPTOR_WINDOW_STEPS = 45
MAX_UNTRACKED_PX = 24  # How far the player may move while undetected at a room change.
DOORWAY_WIDTH_PX = 16


class ScoreReading(NamedTuple):
    step: int
    score: int


class VideoEpisode(NamedTuple):
    steps: range
    pickups: dict[int, int]
    """The score increase at each step that has one."""
    score: int | None
    """The final score minus the initial score; None if it cannot be read."""


def read_video_score(game: str, screens: Iterable[np.ndarray]) -> int | None:
    """Return the score of the video's best episode, or None if it is unknown. Needs no embedder."""
    if not get_score_font(game):
        return None
    scores = np.concatenate([read_video_scores(chunk, game) for chunk in screens])
    try:
        return select_best_episode(scores, game).score
    except RouteExtractionError:
        return None


def select_best_episode(scores: np.ndarray, game: str) -> VideoEpisode:
    """Split per-step `scores` into episodes, and return the first with the most pickup points."""
    if np.mean(scores != UNKNOWN_SCORE) < MIN_READABLE_FRACTION:
        return VideoEpisode(range(len(scores)), {}, None)
    font = get_score_font(game)
    initial_score = font.initial_score if font else 0
    readings = _debounce_scores(scores)
    restarts = [
        index
        for index, (previous, current) in enumerate(pairwise(readings), start=1)
        if current.score == initial_score
        and abs(previous.score - current.score) > MAX_PENALTY_POINTS
    ]
    step_spans = pairwise([0, *(readings[index].step for index in restarts), len(scores)])
    reading_groups = [readings[first:end] for first, end in pairwise([0, *restarts, len(readings)])]
    episodes = [
        VideoEpisode(range(*step_span), _find_pickups(group), group[-1].score - initial_score)
        for step_span, group in zip(step_spans, reading_groups, strict=True)
        if group[0].score <= initial_score
    ]
    if not episodes:
        raise RouteExtractionError(
            f"the video begins with {readings[0].score} points, but a game begins with "
            f"{initial_score}; follow a video that shows a game from its start"
        )
    best = max(episodes, key=lambda episode: (sum(episode.pickups.values()), len(episode.steps)))
    # No later reading can expose an OCR error in the final steps, so the search need not match it.
    for step in range(len(scores))[-UNVERIFIED_FINAL_STEPS:]:
        if best.pickups.pop(step, None):
            best = best._replace(steps=range(best.steps.start, step + 1))
    return best


def _debounce_scores(scores: np.ndarray) -> list[ScoreReading]:
    """Return the first step of each score that the video shows, without transient OCR errors."""
    readable_steps = np.flatnonzero(scores != UNKNOWN_SCORE).tolist()
    groups = [(score, list(steps)) for score, steps in groupby(readable_steps, scores.item)]
    values = [score for score, _ in groups]
    # A digit that is misread once is misread identically when the true score is about to change.
    triples = zip(values, values[1:], values[2:], strict=False)
    spikes = {value for previous, value, following in triples if following <= previous < value}
    readings: list[ScoreReading] = []
    for index, (score, steps) in enumerate(groups):
        last_score = readings[-1].score if readings else None
        reverts = values[index + 1 : index + 2] == [last_score]
        is_error = readings and len(steps) <= MAX_MISREAD_STEPS and (reverts or score in spikes)
        if score != last_score and not is_error:
            readings.append(ScoreReading(steps[0], score))
    return readings


def _find_pickups(readings: list[ScoreReading]) -> dict[int, int]:
    history: list[ScoreReading] = []
    index_by_score: dict[int, int] = {}
    for reading in readings:
        # A large drop to an earlier score is a loaded save state, or a cut back to a retake.
        is_repeated = reading.score in index_by_score
        if is_repeated and history[-1].score - reading.score > MAX_PENALTY_POINTS:
            del history[index_by_score[reading.score] + 1 :]
            index_by_score = {score: index for index, (_, score) in enumerate(history)}
        else:
            index_by_score[reading.score] = len(history)
            history.append(reading)
    return {
        current.step: current.score - previous.score
        for previous, current in pairwise(history)
        if current.score > previous.score
    }


def detect_scene_changes(scene_embeddings: np.ndarray) -> list[int]:
    """Return the indices at which the `scene_embeddings` of one room visit change permanently.

    These substitute for pickups if the score cannot be read, in rooms that the embedder knows.
    """
    window = SCENE_WINDOW_STEPS
    indices = np.arange(window // 4, len(scene_embeddings) - window // 4)
    prefix_sums = np.vstack([0 * scene_embeddings[:1], scene_embeddings]).cumsum(axis=0)
    past = prefix_sums[indices] - prefix_sums[(indices - window).clip(min=0)]
    future = prefix_sums[(indices + window).clip(max=len(scene_embeddings))] - prefix_sums[indices]
    similarities = (past * future).sum(axis=1) / np.linalg.norm([past, future], axis=2).prod(axis=0)
    is_local_minimum = similarities == minimum_filter1d(similarities, window)
    return indices[(similarities < SCENE_CHANGE_SIMILARITY) & is_local_minimum].tolist()


def detect_room_changes(video: VideoDetections) -> dict[int, ExitDirection]:
    """Map the first detection index of each room but the first to the exit that led there."""
    wraps = _detect_wraps(video)
    window = max(round(MAX_UNTRACKED_PX / video.speed_px), 1)
    changes = dict(wraps)
    is_cut = np.append(video.changed_fractions > NEW_ROOM_CHANGED_FRACTION, False)
    # A flash changes the playfield in two consecutive steps. So does a blank frame between two
    # rooms, but then the playfield stays changed.
    is_isolated = ~np.roll(is_cut, 1) & ~np.roll(is_cut, -1)
    ends_blank = np.roll(is_cut, 1) & ~np.roll(is_cut, 2) & ~np.roll(is_cut, -1)
    ends_blank[:-1] &= video.lag_2_changed_fractions > NEW_ROOM_CHANGED_FRACTION
    is_cut &= is_isolated | (ends_blank & ~np.isin(np.arange(len(is_cut)) - 1, list(wraps)))
    is_cut[0] = False  # The cut from the previous episode.
    for index in np.flatnonzero(is_cut).tolist():
        changes.setdefault(index, _infer_untracked_exit(video, index, window))
    for first, end in pairwise([0, *sorted(changes), len(video.positions)]):
        for index in _detect_descriptor_changes(video, first, end):
            changes[index] = _infer_untracked_exit(video, index, window)
    for index in changes:
        if direction := _infer_doorway_exit(*video.positions[index - 1 : index + 1, 0]):
            changes[index] = direction

    def is_duplicate_of_wrap(index: int) -> bool:
        # The player may be found before or after the playfield changes, but not cross it so soon.
        is_unknown = changes[index] == ExitDirection.OTHER
        radius = window if is_unknown else 3 * window
        neighbors = (other for other in range(index - radius, index + radius + 1) if other in wraps)
        return index not in wraps and any(
            is_unknown or changes[other] == changes[index] for other in neighbors
        )

    return {index: changes[index] for index in sorted(changes) if not is_duplicate_of_wrap(index)}


def _infer_doorway_exit(previous_x: float, x: float) -> ExitDirection | None:
    """Use the `x` on arrival, since a player may respawn in a doorway and leave immediately."""
    if not (doorway := _find_doorway(x)):
        return None
    # If x hardly changed, the track is still at the position of the exit.
    return doorway.opposite if abs(x - previous_x) > MAX_UNTRACKED_PX else doorway


def _find_doorway(x: float) -> ExitDirection | None:
    if x < DOORWAY_WIDTH_PX:
        return ExitDirection.LEFT
    return ExitDirection.RIGHT if x > SCREEN_WIDTH - DOORWAY_WIDTH_PX else None


def _detect_wraps(video: VideoDetections) -> dict[int, ExitDirection]:
    """Return the room changes at which the track jumps to the opposite edge of the screen."""
    wraps = {}
    for index in range(1, len(video.positions)):
        travel_px = video.speed_px * (video.video_steps[index] - video.video_steps[index - 1])
        direction = detect_exit(video.positions[index - 1], video.positions[index], travel_px)
        if direction and (
            video.changed_fractions[index] > WRAP_CHANGED_FRACTION
            or video.room_descriptors[index - 1] @ video.room_descriptors[index] < WRAP_SIMILARITY
            or (direction.dx and _was_walking_out(video, index))
        ):
            wraps[index] = direction
    return wraps


def _was_walking_out(video: VideoDetections, index: int) -> bool:
    """Distinguish an exit into an identical room from a respawn, or from a jump out of a car."""
    xs = video.positions[:index, 0][-3:]
    return bool(np.ptp(xs) > 0.7 * video.speed_px or _find_doorway(xs[-1]))


def _infer_untracked_exit(video: VideoDetections, index: int, window: int) -> ExitDirection:
    """Compare positions within `window` of a room change at which the track was briefly lost."""
    exits = (
        detect_exit(previous, following, video.speed_px)
        for previous in video.positions[:index][-window:][::-1]
        for following in video.positions[index:][:window]
    )
    return next(filter(None, exits), ExitDirection.OTHER)


def _detect_descriptor_changes(video: VideoDetections, first: int, end: int) -> list[int]:
    """Return the indices at which the room descriptor changes permanently, unlike in a blink."""
    descriptors = video.room_descriptors
    indices = []
    for index in range(first + 3, end - 2):
        # In an empty room, the player's own movement changes the descriptor slightly.
        width, height = np.ptp(video.positions[index - 3 : index + 3], axis=0)
        is_wrap = np.ptp(video.positions[index - 2 : index + 2, 1]) > MIN_WRAP_DY_PX
        is_stationary = width < MAX_STATIONARY_PX and (height < MAX_STATIONARY_PX or is_wrap)
        threshold = STATIONARY_SIMILARITY if is_stationary else MOVING_SIMILARITY
        if descriptors[index - 1] @ descriptors[index] < threshold and index - first > 2:
            past = descriptors[first:index][-DESCRIPTOR_WINDOW_STEPS:]
            future = descriptors[index:end][:DESCRIPTOR_WINDOW_STEPS]
            if (past @ future.T).max() < threshold:
                indices.append(index)
                first = index
    return indices
