"""A disk cache of a video's screen, so that finding its gameplay range needs one decoding pass."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from os import SEEK_END
from typing import IO, NamedTuple

import numpy as np

from longplay.common.checkpointing import CheckpointManager
from longplay.common.progress import make_progress_bar
from longplay.common.state import StatefulAttributes
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.video import audio, shards
from longplay.video.alignment.audio_offset import compute_motion
from longplay.video.decode import CHUNK_STEPS, Box, decode_frames
from longplay.video.probe import VideoInfo

# Enough to estimate the audio offset, even after a long intro.
MAX_MOTION_STEPS = 15 * 60 * STEPS_PER_SECOND


class AudioArrays(NamedTuple):
    """The audio fields of a Clip."""

    log_mel: np.ndarray
    waveform: np.ndarray


class FrameCache(StatefulAttributes):
    """The frames of `box` by step, stored in `file` as the JPEG images that shards hold."""

    state_attributes = ("step_count", "_chunk_offsets", "_motion_chunks")

    def __init__(self, file: IO[bytes], video: VideoInfo, box: Box, start_s: float) -> None:
        self.video = video
        self.box = box
        self.start_s = start_s
        self.audio_mixes: list[audio.AudioMix] = []
        """One for each audible track."""
        self.audio: AudioArrays | None = None
        """By default from the first of `audio_mixes`. None if the video has no audio track."""
        self._file = file
        self._decoded_chunk: tuple[int, np.ndarray] | None = None
        self._reset()

    def fill(self, end_s: float | None, checkpoint_manager: CheckpointManager) -> None:
        """Decode the video up to `end_s`, after the chunks that a checkpoint has in the file."""
        duration_s = min(end_s or np.inf, self.video.duration) - self.start_s
        total_steps = round(duration_s * STEPS_PER_SECOND)
        # ffmpeg blocks while its pipe is full, so all other work is in threads.
        with (
            ThreadPoolExecutor(2) as pool,
            checkpoint_manager.save_periodically(frame_cache=self) as save_if_due,
        ):
            audio_future = append_future = None
            if self.video.has_audio:
                audio_future = pool.submit(self._decode_default_audio, end_s)
            chunks, previous_frame = self._resume_decoding(end_s, checkpoint_manager)
            with make_progress_bar("align", total_steps, "steps", initial=self.step_count) as bar:
                for frames in chunks:
                    if append_future:
                        append_future.result()
                        save_if_due()
                    previous_frame = frames[0] if previous_frame is None else previous_frame
                    append_future = pool.submit(self._append_chunk, frames, previous_frame)
                    previous_frame = frames[-1]
                    bar.update(len(frames))
            if append_future:
                append_future.result()
            if audio_future:
                self.audio_mixes, audio_chunks = audio_future.result()
                self.audio = self._concatenate_audio(audio_chunks)

    @property
    def motion(self) -> np.ndarray:
        """[steps, 4] for the first MAX_MOTION_STEPS, if the video has audio."""
        return np.concatenate(self._motion_chunks)

    def get_step_time(self, step: int) -> float:
        return self.start_s + step / STEPS_PER_SECOND

    def get_step_at(self, time_s: float) -> int:
        return min(round((time_s - self.start_s) * STEPS_PER_SECOND), self.step_count - 1)

    def read_frame(self, step: int) -> np.ndarray:
        chunk_index, offset = divmod(step, CHUNK_STEPS)
        if self._decoded_chunk is None or self._decoded_chunk[0] != chunk_index:
            clip = shards.unpack_clip(self._read_sample(chunk_index))
            self._decoded_chunk = chunk_index, clip.frames
        return self._decoded_chunk[1][offset]

    def read_audio(self, mix: audio.AudioMix) -> AudioArrays:
        """Return what `audio` would be with `mix`."""
        return self._concatenate_audio(self._decode_audio(mix, self.get_step_time(self.step_count)))

    def iterate_samples(self, steps: range) -> Iterator[tuple[range, shards.ShardSample]]:
        """Yield `steps` by chunk, with the packed frames. Only partial chunks are re-encoded."""
        for chunk_index in range(steps.start // CHUNK_STEPS, (steps.stop - 1) // CHUNK_STEPS + 1):
            chunk_steps = self._get_chunk_steps(chunk_index)
            overlap = range(max(chunk_steps.start, steps.start), min(chunk_steps.stop, steps.stop))
            if overlap == chunk_steps:
                yield overlap, self._read_sample(chunk_index)
            else:
                frames = np.stack([self.read_frame(step) for step in overlap])
                yield overlap, shards.pack_clip(shards.Clip(frames), "jpg")

    def _reset(self) -> None:
        self.step_count = 0
        self._chunk_offsets = [0]
        self._motion_chunks: list[np.ndarray] = []

    def _resume_decoding(
        self, end_s: float | None, checkpoint_manager: CheckpointManager
    ) -> tuple[Iterator[np.ndarray], np.ndarray | None]:
        """Return the chunks that are not cached yet, and the frame before them."""
        decode = partial(decode_frames, self.video, self.box, self.start_s, end_s)
        has_checkpoint = checkpoint_manager.load_latest(frame_cache=self)
        if has_checkpoint and self._file.seek(0, SEEK_END) >= self._chunk_offsets[-1]:
            last_index = len(self._chunk_offsets) - 2
            chunks = decode(skip_steps=last_index * CHUNK_STEPS)
            # Some files decode differently after a seek, so the last chunk must be reproduced.
            for frames in islice(chunks, 1):
                if shards.pack_clip(shards.Clip(frames), "jpg") == self._read_sample(last_index):
                    self._file.truncate(self._chunk_offsets[-1])
                    return chunks, frames[-1]
        self._reset()
        self._file.seek(self._file.truncate(0))
        return decode(), None

    def _append_chunk(self, frames: np.ndarray, previous_frame: np.ndarray) -> None:
        self._file.write(shards.pack_clip(shards.Clip(frames), "jpg")["jpg"])
        self._file.flush()
        self._chunk_offsets.append(self._file.tell())
        self.step_count += len(frames)
        if self.video.has_audio and self.step_count <= MAX_MOTION_STEPS:
            self._motion_chunks.append(compute_motion(frames, previous_frame))

    def _get_chunk_steps(self, chunk_index: int) -> range:
        return range(self.step_count)[chunk_index * CHUNK_STEPS : (chunk_index + 1) * CHUNK_STEPS]

    def _read_sample(self, chunk_index: int) -> shards.ShardSample:
        start, stop = self._chunk_offsets[chunk_index : chunk_index + 2]
        self._file.seek(start)
        step_count = len(self._get_chunk_steps(chunk_index))
        return {"jpg": self._file.read(stop - start), "steps": b"%d" % step_count}

    def _decode_default_audio(
        self, end_s: float | None
    ) -> tuple[list[audio.AudioMix], list[AudioArrays]]:
        """Return the mixes of all audible tracks, and the chunks of the first."""
        mixes = audio.find_audio_mixes(self.video, self.start_s, end_s)
        return mixes, self._decode_audio(mixes[0], end_s) if mixes else []

    def _decode_audio(self, mix: audio.AudioMix, end_s: float | None) -> list[AudioArrays]:
        return [
            AudioArrays(audio.compute_log_mel(chunk), audio.encode_mu_law(chunk))
            for chunk in audio.decode_mono(self.video, mix, self.start_s, end_s)
        ]

    def _concatenate_audio(self, chunks: list[AudioArrays]) -> AudioArrays:
        """Concatenate `chunks`, and truncate or pad them with silence to `step_count`."""
        missing_steps = max(self.step_count - sum(len(chunk.log_mel) for chunk in chunks), 0)
        silence = AudioArrays(
            log_mel=np.zeros((missing_steps, shards.NUM_MEL_BANDS), np.float16),
            waveform=np.zeros((missing_steps, shards.AUDIO_SAMPLES_PER_STEP), np.int8),
        )
        fields = zip(*chunks, silence, strict=True)
        return AudioArrays(*(np.concatenate(arrays)[: self.step_count] for arrays in fields))
