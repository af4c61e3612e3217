"""Decoded frames and audio on the training device, streamed in partitions if they exceed memory."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat
from pathlib import Path
from typing import Literal, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from longplay.common.errors import LongplayError
from longplay.envs.frames import ImageSize, resize_frames
from longplay.video import shards

AUDIO_WINDOW_STEPS = 9  # The length of an audio encoder's input, centered on a step.
# The end of each video never trains CMC, so that CMC can be evaluated on every video.
AUDIO_HOLDOUT_FRACTION = 0.2
# About a minute, so that few pairs are lost at segment boundaries. It is a multiple of the length
# of a control clip, so that none is split.
SEGMENT_STEPS = 1020
MAX_STEPS_PER_PARTITION = 2000
_AUDIO_FORMATS = {
    "log_mel": (shards.NUM_MEL_BANDS, np.float16),
    "waveform": (shards.AUDIO_SAMPLES_PER_STEP, np.int8),
}


@dataclass(frozen=True)
class InputSpec:
    """The frame size and the field of `Clip` that a network takes."""

    frame_size: ImageSize
    audio_field: Literal["log_mel", "waveform"]

    @property
    def bytes_per_step(self) -> int:
        audio_size, audio_dtype = _AUDIO_FORMATS[self.audio_field]
        return 3 * math.prod(self.frame_size) + audio_size * np.dtype(audio_dtype).itemsize


@dataclass(frozen=True)
class VideoSegment:
    shard_directory: Path
    steps: range


@dataclass(frozen=True)
class FrameIndices:
    """Rows of a dataset, each with the first and last row of its segment."""

    rows: np.ndarray
    first_rows: np.ndarray
    last_rows: np.ndarray

    def add_offsets(self, offsets: ArrayLike) -> np.ndarray:
        """Return [..., len(offsets)] neighboring rows, clamped to each row's segment."""
        neighbor_rows = self.rows[..., None] + np.asarray(offsets)
        return neighbor_rows.clip(self.first_rows[..., None], self.last_rows[..., None])


@dataclass(frozen=True)
class FrameDataset:
    """Video segments, concatenated with one row per step."""

    frames: Tensor
    """uint8 [rows, height, width, 3]."""
    audio: Tensor
    """[rows, audio size]; zeros where there is no audio."""
    controllable: Tensor
    """[rows] labels of the controllability loss."""
    start_rows: np.ndarray
    """The first row of each segment."""
    lengths: np.ndarray
    audio_train_lengths: np.ndarray
    """The number of leading rows of each segment that may train CMC."""
    probabilities: np.ndarray
    """The sampling probability of each segment. All videos are equally likely."""

    def to(self, device: torch.device) -> Self:
        return replace(
            self,
            frames=self.frames.to(device),
            audio=self.audio.to(device),
            controllable=self.controllable.to(device),
        )

    def locate_steps(self, segment_indices: np.ndarray, steps: np.ndarray) -> FrameIndices:
        """Return the rows of `steps`, which count from the start of their segments."""
        first_rows = self.start_rows[segment_indices]
        last_rows = first_rows + self.lengths[segment_indices] - 1
        return FrameIndices(first_rows + steps, first_rows, last_rows)

    def locate_rows(self, rows: np.ndarray) -> FrameIndices:
        segment_indices = np.searchsorted(self.start_rows, rows, side="right") - 1
        return self.locate_steps(segment_indices, rows - self.start_rows[segment_indices])

    def sample_segments(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.probabilities), count, p=self.probabilities)

    def to_tensor(self, array: np.ndarray) -> Tensor:
        # Non-blocking, so that the next batch is sampled while the device processes this one.
        return torch.from_numpy(array).to(self.frames.device, non_blocking=True)

    def gather_frames(self, rows: np.ndarray) -> Tensor:
        return self.frames.index_select(0, self.to_tensor(rows.ravel())).unflatten(0, rows.shape)

    def gather_audio(self, indices: FrameIndices) -> Tensor:
        """Return [..., AUDIO_WINDOW_STEPS, audio size] windows centered on `indices`."""
        offsets = np.arange(AUDIO_WINDOW_STEPS) - AUDIO_WINDOW_STEPS // 2
        return self.audio[self.to_tensor(indices.add_offsets(offsets))]


def make_full_segment(shard_directory: Path) -> VideoSegment:
    return VideoSegment(shard_directory, range(shards.count_frames(shard_directory)))


def split_segment(segment: VideoSegment, max_steps: int) -> list[VideoSegment]:
    starts = range(0, len(segment.steps), max_steps)
    return [replace(segment, steps=segment.steps[start : start + max_steps]) for start in starts]


def get_audio_holdout_start(shard_directory: Path) -> int:
    """Return the first step of the video that never trains CMC."""
    return round(shards.count_frames(shard_directory) * (1 - AUDIO_HOLDOUT_FRACTION))


def make_blank_dataset(input_spec: InputSpec, row_count: int) -> FrameDataset:
    """Return a dataset of one segment whose frames and audio are all zeros."""
    audio_size, audio_dtype = _AUDIO_FORMATS[input_spec.audio_field]
    return FrameDataset(
        frames=torch.from_numpy(np.zeros((row_count, *input_spec.frame_size[::-1], 3), np.uint8)),
        audio=torch.from_numpy(np.zeros((row_count, audio_size), audio_dtype)),
        controllable=torch.zeros(row_count),
        start_rows=np.zeros(1, int),
        lengths=np.full(1, row_count),
        audio_train_lengths=np.zeros(1, int),
        probabilities=np.ones(1),
    )


def load_dataset(segments: Sequence[VideoSegment], input_spec: InputSpec) -> FrameDataset:
    """Decode `segments` into CPU memory."""
    lengths = np.array([len(segment.steps) for segment in segments])
    start_rows = np.cumsum(lengths) - lengths
    dataset = make_blank_dataset(input_spec, int(lengths.sum()))
    directories = np.array([segment.shard_directory for segment in segments])
    weights = np.zeros(len(segments))
    holdout_starts = np.zeros(len(segments), int)
    for directory in dict.fromkeys(directories):
        indices = np.flatnonzero(directories == directory).tolist()
        start_rows_by_steps = {segments[index].steps: start_rows[index] for index in indices}
        _decode_segments(dataset, directory, start_rows_by_steps, input_spec)
        weights[indices] = lengths[indices] / lengths[indices].sum()
        holdout_starts[indices] = get_audio_holdout_start(directory)
    train_lengths = holdout_starts - [segment.steps.start for segment in segments]
    has_audio = np.logical_or.reduceat(dataset.audio.numpy().any(axis=1), start_rows)
    return replace(
        dataset,
        start_rows=start_rows,
        lengths=lengths,
        audio_train_lengths=train_lengths.clip(0, lengths) * has_audio,
        probabilities=weights / weights.sum(),
    )


def _decode_segments(
    dataset: FrameDataset, directory: Path, start_rows: dict[range, int], input_spec: InputSpec
) -> None:
    """Decode each range of steps in `start_rows` into `dataset`, from its start row on."""

    def find_overlaps(clip_steps: range) -> Iterator[tuple[slice, slice]]:
        """Yield each overlap with a segment, as slices of the clip and of the dataset."""
        for steps, start_row in start_rows.items():
            start = max(clip_steps.start, steps.start)
            stop = min(clip_steps.stop, steps.stop)
            if start < stop:
                source = slice(start - clip_steps.start, stop - clip_steps.start)
                yield source, slice(start_row + start - steps.start, start_row + stop - steps.start)

    clips = shards.read_indexed_clips(directory, lambda steps: any(find_overlaps(steps)))
    for clip_steps, clip in clips:
        audio = getattr(clip, input_spec.audio_field)
        if audio is None and clip.log_mel is not None:
            raise LongplayError(
                f"{directory} has no audio waveform; run dvc repro to align it again"
            )
        for source, rows in find_overlaps(clip_steps):
            dataset.frames.numpy()[rows] = resize_frames(clip.frames[source], input_spec.frame_size)
            if audio is not None:
                dataset.audio.numpy()[rows] = audio[source]
            if clip.controllable is not None:
                dataset.controllable.numpy()[rows] = clip.controllable[source]


def plan_partitions(
    shard_directories: Sequence[Path], input_spec: InputSpec, memory_bytes: float
) -> list[list[VideoSegment]]:
    """Split the videos into partitions that fit in `memory_bytes`."""
    max_rows = int(memory_bytes // input_spec.bytes_per_step)
    videos = [make_full_segment(directory) for directory in shard_directories]
    if sum(len(video.steps) for video in videos) <= max_rows:
        return [videos]
    segments = [segment for video in videos for segment in split_segment(video, SEGMENT_STEPS)]
    # One partition is loaded while another is in use. Striding gives each a uniform coverage.
    partition_count = math.ceil(len(segments) / max(max_rows // 2 // SEGMENT_STEPS, 1))
    return [segments[index::partition_count] for index in range(partition_count)]


def stream_partitions(
    shard_directories: Sequence[Path],
    input_spec: InputSpec,
    *,
    memory_bytes: float,
    total_steps: int,
    device: torch.device,
    first_partition: int = 0,
    first_step: int = 0,
) -> Iterator[FrameDataset]:
    """Yield a dataset per training step, endlessly. It changes at fixed steps, for determinism."""
    partitions = plan_partitions(shard_directories, input_spec, memory_bytes)
    steps_per_partition = min(math.ceil(total_steps / len(partitions)), MAX_STEPS_PER_PARTITION)
    finished_count, used_steps = divmod(first_step, steps_per_partition)
    index = (first_partition + finished_count) % len(partitions)
    dataset = load_dataset(partitions[index], input_spec).to(device)
    if len(partitions) == 1:
        yield from repeat(dataset)
    with ThreadPoolExecutor(1) as loader:
        while True:
            index = (index + 1) % len(partitions)
            next_dataset = loader.submit(load_dataset, partitions[index], input_spec)
            yield from repeat(dataset, steps_per_partition - used_steps)
            dataset = next_dataset.result().to(device)
            used_steps = 0
