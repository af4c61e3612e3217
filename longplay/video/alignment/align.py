"""Aligning a video: extracting the game screen at 15 steps per second, with synchronized audio."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.timestamps import format_timestamp
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.envs.games import get_game_spec
from longplay.video.alignment import audio_offset, gameplay_range
from longplay.video.alignment.box_fitting import evaluate_box, get_visible_region
from longplay.video.alignment.frame_cache import FrameCache
from longplay.video.alignment.metadata import AlignmentMetadata, StartLabel
from longplay.video.alignment.screen_detection import (
    GameNotFoundError,
    RoomExplorer,
    ScreenDetection,
    detect_screen,
)
from longplay.video.decode import SCREEN_BOX, Box
from longplay.video.probe import VideoInfo
from longplay.video.shards import ShardSample, pack_arrays
from longplay.video.trim import Trim, check_min_duration, make_truncated_error, validate_trim

MIN_SEARCHED_TAIL_S = 20
# In console pixels. A crop that is further from the detected screen is reported.
MAX_CROP_OFFSET_PX = 2
START_WARNINGS: dict[StartLabel | None, str] = {
    "first room": "begins in a room like the first but not at the game's start, so an agent "
    "may fail to follow it",
    "mid-game": "begins in mid-game, so it can train but cannot be followed",
    "unknown": "it is unknown whether it begins at the game's start, so an agent may fail to "
    "follow it",
}


@dataclass(frozen=True)
class AlignmentResult:
    video: VideoInfo
    frame_cache: FrameCache
    steps: range
    """The steps of `frame_cache` that are kept."""
    intro_steps: int
    """How many of those seem to precede the game, and are kept by the user's start or crop."""
    detection: ScreenDetection
    metadata: AlignmentMetadata

    @property
    def duration(self) -> float:
        return len(self.steps) / STEPS_PER_SECOND

    def iterate_samples(self) -> Iterator[ShardSample]:
        offset_steps = round((self.metadata.sound_lag_s or 0) * STEPS_PER_SECOND)
        audio = self.frame_cache.audio._asdict() if self.frame_cache.audio else {}
        audio = {
            name: audio_offset.shift_audio(array, offset_steps) for name, array in audio.items()
        }
        for steps, sample in self.frame_cache.iterate_samples(self.steps):
            yield sample | pack_arrays(**{name: array[steps] for name, array in audio.items()})

    def format_summary(self) -> str:
        metadata = self.metadata
        times = metadata.start_s, metadata.start_s + self.duration, self.video.duration
        start, end, total = map(format_timestamp, times)
        clauses = [
            f"screen at {_format_box(metadata.screen)}",
            f"{len(self.steps)} steps, {start} to {end} of {total}",
            self._describe_audio(),
        ]
        if metadata.begins in START_WARNINGS:
            clauses.append(START_WARNINGS[metadata.begins])
        if self.intro_steps > STEPS_PER_SECOND // 2:
            gameplay_start = format_timestamp(self.frame_cache.get_step_time(self.intro_steps))
            clauses.append(f"gameplay seems to begin only at {gameplay_start}")
        if not self.detection.is_confirmed:
            clauses.append("warning: the crop does not match any known room, so check the game")
        elif metadata.screen.measure_offset(self.detection.box) > MAX_CROP_OFFSET_PX:
            detected_box = _format_box(self.detection.box)
            clauses.append(f"warning: the crop differs from the screen found at {detected_box}")
        return "; ".join(clauses)

    def _describe_audio(self) -> str:
        audio = self.frame_cache.audio
        description = "with audio" if audio and audio.log_mel.any() else "silent"
        if (offset_s := self.metadata.sound_lag_s) is None:
            return description
        if offset_s == 0:
            return f"{description}, in sync"
        direction = "late" if offset_s > 0 else "early"
        return f"{description}, corrected for being {abs(offset_s):.2f} s {direction}"


@contextmanager
def align_video(
    video: VideoInfo,
    game: str,
    trim: Trim,
    explore_rooms: RoomExplorer,
    temporary_root: Path | None = None,
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> Iterator[AlignmentResult]:
    """Align `video`. The result's frames are valid until the block ends.

    They are cached in the directory of `checkpoint_manager`, or else in `temporary_root`.
    """

    def run_pass(name: str, detection: ScreenDetection) -> AlignmentResult:
        pass_manager = checkpoint_manager.get_child(name)
        file = open_files.enter_context(pass_manager.open_append_file(temporary_root))
        frame_cache = FrameCache(file, video, trim.crop or detection.box, start_s)
        frame_cache.fill(trim.end_s, pass_manager)
        # ffmpeg exits with 0 even if the rest of a file is corrupt.
        decoded_s = frame_cache.get_step_time(frame_cache.step_count)
        if decoded_s < min(end_s, video.timeline.last_frame_s) - 1 or not frame_cache.step_count:
            raise make_truncated_error(video, decoded_s)
        return _analyze_frames(frame_cache, game, trim, detection, template_future)

    video = replace(video, may_flicker=get_game_spec(game).may_flicker)
    start_s, end_s = validate_trim(video, trim)
    with ExitStack() as open_files:
        # The matrices are small, and idle BLAS threads would spin on the cores that ffmpeg needs.
        with threadpool_limits(1, "blas"), ThreadPoolExecutor(1) as pool:
            template_future = None
            if video.has_audio:
                template_future = pool.submit(audio_offset.compute_correlation_template, game)
            detection = detect_screen(video, game, start_s, end_s, explore_rooms, trim.crop)
            result = run_pass("first-pass", detection)
            # Before most of a video is dropped, check whether the game continues in another layout.
            tail_start_s = result.frame_cache.get_step_time(result.steps.stop)
            if end_s - tail_start_s > max(result.duration, MIN_SEARCHED_TAIL_S):
                with suppress(GameNotFoundError):
                    detection = detect_screen(video, game, tail_start_s, end_s, explore_rooms)
                    second_result = run_pass("second-pass", detection)
                    if second_result.duration > result.duration:
                        result = second_result
        check_min_duration(video, result.duration)
        yield result


def _analyze_frames(
    frame_cache: FrameCache,
    game: str,
    trim: Trim,
    detection: ScreenDetection,
    template_future: Future[np.ndarray] | None,
) -> AlignmentResult:
    video, box = frame_cache.video, frame_cache.box
    steps = range(frame_cache.step_count)
    start_step = 0
    start_label: StartLabel = "unknown"
    if detection.is_confirmed:
        bounds = box.intersect(Box(0, 0, video.width, video.height))
        relative_box = detection.box.transform(bounds, bounds._replace(x=0, y=0))
        region = get_visible_region(relative_box, bounds.width, bounds.height)
        screens = gameplay_range.DetectedScreens(frame_cache, detection, region)
        gameplay = gameplay_range.find_gameplay_range(screens)
        # With a crop, nothing is dropped.
        trims_start = trim.start_s is None and trim.crop is None
        trims_end = trim.end_s is None and trim.crop is None
        start_step, start_label = gameplay_range.detect_game_start(
            screens, gameplay, game, trims_start
        )
        steps = steps[start_step if trims_start else 0 : gameplay.stop if trims_end else None]
    offset_steps = None
    if template_future:
        offset_steps = _synchronize_audio(frame_cache, steps, template_future.result())
    match = detection.match
    if box.measure_offset(detection.box) > MAX_CROP_OFFSET_PX:
        cropped_frame = frame_cache.read_frame(frame_cache.get_step_at(detection.time_s))
        match = evaluate_box(cropped_frame, detection.rooms, SCREEN_BOX).match
    metadata = AlignmentMetadata(
        screen=box,
        start_s=round(frame_cache.get_step_time(steps.start), 3),
        end_s=round(frame_cache.get_step_time(steps.stop), 3),
        match=round(match, 3),
        begins=start_label,
        sound_lag_s=None if offset_steps is None else round(offset_steps / STEPS_PER_SECOND, 3),
    )
    return AlignmentResult(video, frame_cache, steps, start_step - steps.start, detection, metadata)


def _synchronize_audio(frame_cache: FrameCache, steps: range, template: np.ndarray) -> int | None:
    """Select the first audio track that correlates with the motion, and return its offset in steps.

    If no track does, `frame_cache` keeps its first audible track and the result is None.
    """
    motion = frame_cache.motion[steps.start : steps.stop]
    for index, mix in enumerate(frame_cache.audio_mixes):
        audio = frame_cache.read_audio(mix) if index else frame_cache.audio
        assert audio
        offset_steps = audio_offset.estimate_audio_offset(
            motion, audio.log_mel[steps[: len(motion)]], template
        )
        if offset_steps is not None:
            frame_cache.audio = audio
            return offset_steps
    return None


def _format_box(box: Box) -> str:
    return ",".join(f"{value:zg}" for value in box)
