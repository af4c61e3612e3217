"""Detecting the game screen in a video, by fitting a box in a few frames sampled across it."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import cv2
import numpy as np

from longplay.common.errors import LongplayError
from longplay.envs.frames import resize_frame
from longplay.envs.games import BENCHMARK_GAMES
from longplay.video.alignment import box_fitting
from longplay.video.alignment.box_fitting import NO_FIT, BoxFit
from longplay.video.alignment.rooms import RoomTemplates, compute_background, get_opening_rooms
from longplay.video.decode import Box, decode_frame_at
from longplay.video.edges import compute_correlation, compute_edge_map
from longplay.video.probe import VideoInfo

MAX_FRAME_SIDE_PX = 720
NUM_UNIFORM_SAMPLES = 32
# A known room matches above the first, another game below 0.6, and a similar room in between.
CONFIDENT_MATCH_THRESHOLD = 0.78
MIN_MATCH = 0.68
# Below this match, NUM_EXTRA_FRAMES more frames are searched for a closer fit.
EXACT_MATCH_THRESHOLD = 0.87
NUM_EXTRA_FRAMES = 3
SAME_SCENE_CORRELATION = 0.93
# A correct box has a background ratio above this, and one that is 10 pixels off stays below 0.8.
CONFIDENT_BACKGROUND_RATIO = 0.85
# A box that is exactly the whole frame or the crop is unlikely by chance, and has lower thresholds.
MIN_DEFAULT_BOX_RATIO = 0.8
MIN_DEFAULT_BOX_MATCH = 0.5
# A frame is mirrored if its mirror image matches better by this much.
MIRROR_MARGIN = 0.02
# At a fixed box, other games rarely reach this. Unknown rooms do, through the score bar.
MIN_CROP_MATCH = 0.3

RoomExplorer = Callable[[str], RoomTemplates]
"""Returns a game's rooms beyond its opening. That is slow, so it is only a fallback."""


class GameNotFoundError(LongplayError):
    """The video does not show the game."""


@dataclass(frozen=True)
class ScreenDetection:
    box: Box
    match: float
    time_s: float
    """The time of the frame that matched."""
    rooms: RoomTemplates
    room_index: int
    is_confirmed: bool = True
    """False if no room was recognized, and `box` is the user's crop."""


class _FrameCandidate(NamedTuple):
    fit: BoxFit
    """In the pixels of `frame`."""
    time_s: float
    frame: np.ndarray


class _VerifiedFit(NamedTuple):
    fit: BoxFit
    background_ratio: float
    """0 in the benchmark games, whose background is not compared."""
    is_reliable: bool


def detect_screen(
    video: VideoInfo,
    game: str,
    start_s: float,
    end_s: float,
    explore_rooms: RoomExplorer,
    crop: Box | None = None,
) -> ScreenDetection:
    """Find the screen of `game` between `start_s` and `end_s`, inside `crop` if it is given.

    Raises GameNotFoundError if the video shows another game, a mirror image, or no known room.
    """
    detector = _ScreenDetector(video, game, crop, _list_sample_times(start_s, end_s))
    if detection := detector.match_rooms(get_opening_rooms(game), CONFIDENT_MATCH_THRESHOLD):
        return detection
    detector.reject_other_content()
    rooms = explore_rooms(game)
    if detection := detector.match_rooms(rooms, MIN_MATCH):
        return detection
    if crop:
        return detector.accept_crop(rooms, crop)
    raise GameNotFoundError(
        f"{video.path} shows no room of {game} that the emulator has seen; "
        "if it is that game, give the start of the gameplay, and if that fails a crop too"
    )


class _ScreenDetector:
    """Searches the frames at `times`: all of each frame, or only the inside of `crop`."""

    def __init__(self, video: VideoInfo, game: str, crop: Box | None, times: list[float]) -> None:
        whole_frame = Box(0, 0, video.width, video.height)
        self.path = video.path
        self.game = game
        self.crop = crop
        self.times = times
        self.default_box = crop or whole_frame
        self.region = self.default_box.intersect(whole_frame)
        self.read_frame = cache(
            partial(decode_frame_at, video, longest_side=MAX_FRAME_SIDE_PX, region=self.region)
        )

    def match_rooms(self, rooms: RoomTemplates, min_match: float) -> ScreenDetection | None:
        """Return the best detection of `rooms`, or None if it is not reliable."""
        may_be_sparse = self.game not in BENCHMARK_GAMES
        best = self._search_frames(rooms, self.read_frame, self.times, may_be_sparse)
        if not best:
            return None

        def mirror_box(box: Box) -> Box:
            return box._replace(x=best.frame.shape[1] - box.x - box.width)

        default_box = self._to_frame_box(self.default_box, best.frame)
        direct = self._verify_fit(best.frame, rooms, best.fit, default_box, min_match)
        mirrored_frame = cv2.flip(best.frame, 1)
        mirrored_fit = box_fitting.refine_box(mirrored_frame, rooms, mirror_box(direct.fit.box))
        mirrored = self._verify_fit(
            mirrored_frame, rooms, mirrored_fit, mirror_box(default_box), CONFIDENT_MATCH_THRESHOLD
        )
        mirror_gain = mirrored.fit.match - direct.fit.match
        # Moving objects can favor either side by chance, so a background that is visible decides.
        max_background_ratio = max(direct.background_ratio, mirrored.background_ratio)
        if max_background_ratio > box_fitting.MIN_BACKGROUND_RATIO:
            mirror_gain = mirrored.background_ratio - direct.background_ratio
        is_mirrored = mirror_gain > MIRROR_MARGIN
        if is_mirrored and mirrored.is_reliable:
            raise self._make_mirrored_error()
        if is_mirrored or not direct.is_reliable:
            return None
        box = self._to_video_box(direct.fit.box, best.frame)
        return ScreenDetection(box, direct.fit.match, best.time_s, rooms, direct.fit.room_index)

    def reject_other_content(self) -> None:
        """Raise GameNotFoundError if 3 frames show another benchmark game, or a mirror image."""

        def read_mirrored_frame(time_s: float) -> np.ndarray | None:
            frame = self.read_frame(time_s)
            return None if frame is None else cv2.flip(frame, 1)

        times = sorted(self.times)[:: math.ceil(len(self.times) / 3)]
        for other_game in (game for game in BENCHMARK_GAMES if game != self.game):
            best = self._search_frames(get_opening_rooms(other_game), self.read_frame, times)
            if best and best.fit.match > CONFIDENT_MATCH_THRESHOLD:
                raise GameNotFoundError(
                    f"{self.path} shows {other_game}, not {self.game}; change the game or the video"
                )
        best = self._search_frames(get_opening_rooms(self.game), read_mirrored_frame, times)
        if best and best.fit.match > EXACT_MATCH_THRESHOLD:
            raise self._make_mirrored_error()

    def accept_crop(self, rooms: RoomTemplates, crop: Box) -> ScreenDetection:
        """Return an unconfirmed detection at `crop`, if it reaches MIN_CROP_MATCH with `rooms`."""
        fits = [
            (box_fitting.evaluate_box(frame, rooms, self._to_frame_box(crop, frame)), time_s)
            for time_s in self.times
            if (frame := self.read_frame(time_s)) is not None
        ]
        fit, time_s = max(fits, default=(NO_FIT, 0))
        if fit.match < MIN_CROP_MATCH:
            raise GameNotFoundError(
                f"{self.path} does not show {self.game} in the crop: the match is "
                f"{fit.match:z.2f}, expected at least {MIN_CROP_MATCH}; "
                "change the game, the crop or the video"
            )
        return ScreenDetection(crop, fit.match, time_s, rooms, fit.room_index, is_confirmed=False)

    def _verify_fit(
        self,
        frame: np.ndarray,
        rooms: RoomTemplates,
        fit: BoxFit,
        default_box: Box,
        min_match: float,
    ) -> _VerifiedFit:
        """Decide whether `fit` is reliable. In a benchmark game, it must reach `min_match`.

        Any other game may be sparse or scroll, so its fit is anchored to the game's background, and
        must reach CONFIDENT_MATCH_THRESHOLD unless it agrees with that background.
        """
        if self.game in BENCHMARK_GAMES:
            return _VerifiedFit(fit, background_ratio=0, is_reliable=fit.match >= min_match)
        background = compute_background(self.game)
        fit, ratio = box_fitting.anchor_to_background(frame, rooms, fit, background, default_box)
        min_match = CONFIDENT_MATCH_THRESHOLD
        if fit.box == default_box and ratio > MIN_DEFAULT_BOX_RATIO:
            min_match = MIN_DEFAULT_BOX_MATCH
        elif ratio > CONFIDENT_BACKGROUND_RATIO:
            min_match = MIN_MATCH
        return _VerifiedFit(fit, background_ratio=ratio, is_reliable=fit.match >= min_match)

    def _search_frames(
        self,
        rooms: RoomTemplates,
        read_frame: Callable[[float], np.ndarray | None],
        times: list[float],
        may_be_sparse: bool = False,
    ) -> _FrameCandidate | None:
        """Return the best fit of `rooms` in the distinct frames at `times`, if any is positive."""
        best, best_match = None, 0.0
        searched_edge_maps: list[np.ndarray] = []
        last_index = len(times)
        for index, time_s in enumerate(times):
            if best_match > EXACT_MATCH_THRESHOLD or index > last_index:
                break
            if (frame := read_frame(time_s)) is None:
                continue
            edge_map = compute_edge_map(resize_frame(frame, (192, 144)))
            correlations = (compute_correlation(edge_map, other) for other in searched_edge_maps)
            if any(correlation > SAME_SCENE_CORRELATION for correlation in correlations):
                continue
            searched_edge_maps.append(edge_map)
            fit = self._search_frame(frame, rooms, may_be_sparse)
            if fit.match > best_match:
                best, best_match = _FrameCandidate(fit, time_s, frame), fit.match
            if fit.match > CONFIDENT_MATCH_THRESHOLD:
                last_index = min(last_index, index + NUM_EXTRA_FRAMES)
        return best

    def _search_frame(self, frame: np.ndarray, rooms: RoomTemplates, may_be_sparse: bool) -> BoxFit:
        fit = NO_FIT
        if self.crop:
            fit = box_fitting.refine_box(frame, rooms, self._to_frame_box(self.crop, frame))
        if fit.match < EXACT_MATCH_THRESHOLD:
            fit = max(fit, box_fitting.find_screen(frame, rooms))
        if fit.match < EXACT_MATCH_THRESHOLD and may_be_sparse:
            fit = max(fit, box_fitting.find_framed_screen(frame, rooms))
        return fit

    def _to_frame_box(self, box: Box, frame: np.ndarray) -> Box:
        """Convert `box` from the video's pixels to those of the decoded `frame`."""
        return box.transform(self.region, Box(0, 0, *frame.shape[1::-1]))

    def _to_video_box(self, box: Box, frame: np.ndarray) -> Box:
        """Convert `box` to whole video pixels, so that a 160x210 video is not resampled."""
        x, y, width, height = box.transform(Box(0, 0, *frame.shape[1::-1]), self.region)
        return Box(round(x), round(y), round(x + width) - round(x), round(y + height) - round(y))

    def _make_mirrored_error(self) -> GameNotFoundError:
        message = f"{self.path} is mirrored left to right; flip it with ffmpeg -vf hflip"
        return GameNotFoundError(message)


def _list_sample_times(start_s: float, end_s: float) -> list[float]:
    """Return geometrically spaced times, since gameplay mostly starts early, then uniform ones."""
    duration_s = end_s - start_s
    geometric = np.exp2(np.arange(-1, 15))
    uniform = np.linspace(duration_s - 0.5, 0, NUM_UNIFORM_SAMPLES, endpoint=False)
    offsets: list[float] = []
    for offset in np.concatenate([geometric, geometric * 2**0.5, uniform]).tolist():
        min_gap_s = max(min(0.2 * offset, 0.6 * duration_s / NUM_UNIFORM_SAMPLES), 0.45)
        if offset < duration_s - 0.2 and all(abs(offset - other) > min_gap_s for other in offsets):
            offsets.append(offset)
    return [start_s + offset for offset in offsets]
