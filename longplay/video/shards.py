"""WebDataset shards: the only format in which videos and control pairs reach the embedder.

A sample is a sequence of frames stacked into one tall image, with optional per-step arrays.
"""

import hashlib
import io
import struct
import tarfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from tokenize import TokenError
from typing import Any, Literal

import cv2
import numpy as np
from pydantic import NonNegativeInt

from longplay.common.config import Config
from longplay.common.errors import CorruptFileError, LongplayError
from longplay.common.files import check_regular_file, compute_file_digest, read_record, write_record
from longplay.envs.frames import HALF_SIZE, SCREEN_HEIGHT, SCREEN_WIDTH, ImageSize, resize_frames

NUM_MEL_BANDS = 48
AUDIO_SAMPLES_PER_STEP = 1024
MU_LAW_MU = 255  # Companding preserves quiet audio in one byte per sample.
SAMPLES_PER_SHARD = 256
MAX_STEPS_PER_SAMPLE = 2048
INDEX_FILENAME = "shards.json"

ShardSample = dict[str, bytes]
"""The tar members of one sample, by suffix."""

# For each array field of Clip: its stored member name, and the shape of one step.
_ARRAY_MEMBERS = {
    "log_mel": ("sound.npy", (NUM_MEL_BANDS,)),
    "waveform": ("wave.npy", (AUDIO_SAMPLES_PER_STEP,)),
    "controllable": ("footing.npy", ()),
}
_REPAIR_HINT = "delete it and run dvc repro"
_PNG_OPTIONS = [cv2.IMWRITE_PNG_COMPRESSION, 2, cv2.IMWRITE_PNG_FILTER, cv2.IMWRITE_PNG_FILTER_NONE]
_PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_JPEG_SIGNATURE = b"\xff\xd8"
_JPEG_BASELINE_MARKER = 0xFFC0
# The first quality within the size limit is used, so a minute with audio stays under 10 MB.
_JPEG_QUALITIES = (85, 72, 55, 35, 20, 10, 3)
_MAX_JPEG_BYTES_PER_STEP = 9_500


@dataclass(frozen=True)
class Clip:
    frames: np.ndarray
    """[steps, height, width, 3] RGB bytes."""
    log_mel: np.ndarray | None = None
    """[steps, NUM_MEL_BANDS], or None without audio."""
    controllable: np.ndarray | None = None
    """[steps]: whether actions affect the player. Known only for clips from the emulator."""
    waveform: np.ndarray | None = None
    """[steps, AUDIO_SAMPLES_PER_STEP] signed mu-law bytes."""


class ShardIndex(Config):
    shards: NonNegativeInt
    frames: NonNegativeInt
    checksums: tuple[int, ...] | None = None
    """A CRC-32 for each sample, verified as it is read. Earlier releases wrote none."""


def pack_clip(clip: Clip, codec: Literal["png", "jpg"]) -> ShardSample:
    image = cv2.cvtColor(np.concatenate(clip.frames), cv2.COLOR_RGB2BGR)
    step_count = len(clip.frames)
    if codec == "jpg":
        for quality in _JPEG_QUALITIES:
            encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
            if len(encoded) <= step_count * _MAX_JPEG_BYTES_PER_STEP:
                break
    else:
        encoded = cv2.imencode(".png", image, _PNG_OPTIONS)[1]
    arrays = {name: array for name in _ARRAY_MEMBERS if (array := getattr(clip, name)) is not None}
    return {codec: encoded.tobytes(), "steps": b"%d" % step_count} | pack_arrays(**arrays)


def pack_arrays(**arrays: np.ndarray) -> ShardSample:
    """Return the members that store `arrays`, whose keys are field names of Clip."""
    members = {}
    for name, array in arrays.items():
        np.save(buffer := io.BytesIO(), array)
        members[_ARRAY_MEMBERS[name][0]] = buffer.getvalue()
    return members


def unpack_clip(sample: ShardSample) -> Clip:
    encoded = sample.get("png") or sample["jpg"]
    step_count = _get_step_count(sample)
    width, height = read_image_size(encoded)
    if width > SCREEN_WIDTH or height > step_count * SCREEN_HEIGHT:
        raise ValueError(f"the image of {width}x{height} is larger than {step_count} screens")
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB)
    if image is None:
        raise ValueError("the image cannot be decoded")
    return Clip(image.reshape(step_count, -1, *image.shape[1:]), **_unpack_arrays(sample))


def write_shards(directory: Path, samples: Iterable[ShardSample]) -> int:
    """Write `samples`, then the index that marks them complete. Return the frame count."""
    directory.mkdir(parents=True, exist_ok=True)
    shard_count = frame_count = 0
    checksums = []
    for _, group in groupby(enumerate(samples), lambda item: item[0] // SAMPLES_PER_SHARD):
        # webdataset's writer imports torch, which takes seconds, and stores timestamps.
        with tarfile.open(_get_shard_path(directory, shard_count), "w") as shard:
            for key, sample in group:
                frame_count += _get_step_count(sample)
                checksums.append(_compute_checksum(sample))
                for suffix, data in sorted(sample.items()):
                    member = tarfile.TarInfo(f"{key:06}.{suffix}")
                    member.size = len(data)
                    shard.addfile(member, io.BytesIO(data))
        shard_count += 1
    index = ShardIndex(shards=shard_count, frames=frame_count, checksums=tuple(checksums))
    write_record(directory / INDEX_FILENAME, index, indent=None)
    return frame_count


def count_frames(directory: Path) -> int:
    return _read_index(directory).frames


def compute_shards_digest(directory: Path) -> str:
    digests = [compute_file_digest(path) for path in sorted(directory.glob("*.tar"))]
    return hashlib.sha256("".join(digests).encode()).hexdigest()


def has_audio(directory: Path) -> bool:
    """Return whether any step has a spectrogram that is not silent."""
    samples = _read_samples(directory, lambda steps: True, _unpack_arrays)
    return any("log_mel" in arrays and arrays["log_mel"].any() for _, arrays in samples)


def read_indexed_clips(
    directory: Path, should_decode: Callable[[range], bool] = lambda steps: True
) -> Iterator[tuple[range, Clip]]:
    """Yield the step range and the clip of each sample whose range passes `should_decode`."""
    return _read_samples(directory, should_decode, unpack_clip)


def read_clips(directory: Path) -> Iterator[Clip]:
    return (clip for _, clip in read_indexed_clips(directory))


def read_frames(directory: Path) -> Iterator[np.ndarray]:
    """Yield the frames at their stored size, in chunks of a few seconds."""
    return (clip.frames for clip in read_clips(directory))


def read_frames_at(directory: Path, steps: np.ndarray, size: ImageSize = HALF_SIZE) -> np.ndarray:
    """Return the frames at `steps`, which may repeat and be in any order."""
    frames = np.empty((len(steps), size[1], size[0], 3), np.uint8)

    def find_indices(span: range) -> np.ndarray:
        return np.flatnonzero((span.start <= steps) & (steps < span.stop))

    for span, clip in read_indexed_clips(directory, lambda span: len(find_indices(span)) > 0):
        indices = find_indices(span)
        frames[indices] = resize_frames(clip.frames[steps[indices] - span.start], size)
    return frames


def read_image_size(data: bytes) -> ImageSize:
    """Return the size in a PNG or baseline JPEG header, since a few bytes can declare gigabytes.

    Other formats are rejected, because OpenCV would detect and decode many by their content.
    """
    try:
        if data.startswith(_PNG_SIGNATURE):
            return struct.unpack_from(">II", data, 16)
        offset = len(_JPEG_SIGNATURE)
        while data.startswith(_JPEG_SIGNATURE):
            marker, length, _, height, width = struct.unpack_from(">HHBHH", data, offset)
            if marker == _JPEG_BASELINE_MARKER:
                return width, height
            offset += 2 + length
    except struct.error:
        pass
    raise ValueError("expected a PNG or baseline JPEG header")


def _read_samples[T](
    directory: Path, should_decode: Callable[[range], bool], decode: Callable[[ShardSample], T]
) -> Iterator[tuple[range, T]]:
    """Yield verified samples through `decode`. webdataset's own decoder would unpickle."""
    from webdataset.tariterators import group_by_keys

    index = _read_index(directory)
    checksums = iter(index.checksums or ())
    has_checksums = index.checksums is not None
    steps = range(0)
    for shard_index in range(index.shards):
        path = _get_shard_path(directory, shard_index)
        try:
            for group in group_by_keys(_iterate_members(path)):
                sample = {suffix: data for suffix, data in group.items() if isinstance(data, bytes)}
                if has_checksums and _compute_checksum(sample) != next(checksums, None):
                    raise ValueError("the checksum differs from the index")
                steps = range(steps.stop, steps.stop + _get_step_count(sample))
                if should_decode(steps):
                    yield steps, decode(sample)
        except (tarfile.TarError, cv2.error, KeyError, ValueError):
            raise CorruptFileError(path, "shard", _REPAIR_HINT) from None
    if steps.stop != index.frames:
        raise LongplayError(
            f"{directory / INDEX_FILENAME} lists {index.frames} frames, and the shards have "
            f"{steps.stop}; {_REPAIR_HINT}"
        )


def _read_index(directory: Path) -> ShardIndex:
    """Read the index. Callers allocate `frames` rows, so that must fit the size of the shards."""
    index = read_record(directory / INDEX_FILENAME, ShardIndex)
    total_bytes = 0
    for shard_index in range(index.shards):
        check_regular_file(path := _get_shard_path(directory, shard_index))
        if not (byte_count := path.stat().st_size):
            raise CorruptFileError(path, "shard", _REPAIR_HINT)
        total_bytes += byte_count
    if index.frames > min(total_bytes, index.shards * SAMPLES_PER_SHARD * MAX_STEPS_PER_SAMPLE):
        raise CorruptFileError(directory / INDEX_FILENAME, "shard index", _REPAIR_HINT)
    return index


def _iterate_members(path: Path) -> Iterator[dict[str, Any]]:
    """Yield members like webdataset's reader, but never expand compressed or sparse files."""
    shard_bytes = path.stat().st_size
    with path.open("rb") as file, tarfile.open(fileobj=file, mode="r|", bufsize=2**16) as shard:
        for member in shard:
            content = shard.extractfile(member) if member.isreg() else None
            if not content or member.issparse() or not 0 <= member.size < shard_bytes:
                raise ValueError(f"{member.name} is not a regular file")
            yield {"fname": member.name, "data": content.read(), "__url__": path.name}
        # tarfile treats truncation or a corrupt header as the end. The end marker is all zeros.
        file.seek(shard.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise ValueError("the end-of-archive marker is missing")


def _unpack_arrays(sample: ShardSample) -> dict[str, np.ndarray]:
    return {
        name: _load_array(sample[member], (_get_step_count(sample), *step_shape))
        for name, (member, step_shape) in _ARRAY_MEMBERS.items()
        if member in sample
    }


def _load_array(data: bytes, expected_shape: tuple[int, ...]) -> np.ndarray:
    """Parse a .npy file of finite numbers. Its header is checked before anything is allocated."""
    file = io.BytesIO(data)
    try:
        version = np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
    except (SyntaxError, TokenError, TypeError, RecursionError):
        raise ValueError("the .npy header is invalid") from None
    if version != (1, 0) or shape != expected_shape or dtype.kind not in "biuf":
        raise ValueError(f"expected numbers of shape {expected_shape}, got {dtype} of {shape}")
    array = np.load(io.BytesIO(data), allow_pickle=False)
    if dtype.kind == "f" and not np.isfinite(array).all():
        raise ValueError("the array has non-finite values")
    return array


def _get_step_count(sample: ShardSample) -> int:
    if not 0 < (step_count := int(sample["steps"])) <= MAX_STEPS_PER_SAMPLE:
        raise ValueError(f"a sample has {step_count} steps; expected 1 to {MAX_STEPS_PER_SAMPLE}")
    return step_count


def _compute_checksum(sample: ShardSample) -> int:
    checksum = 0
    for suffix, data in sorted(sample.items()):
        checksum = zlib.crc32(data, zlib.crc32(suffix.encode(), checksum))
    return checksum


def _get_shard_path(directory: Path, shard_index: int) -> Path:
    return directory / f"{shard_index:05}.tar"
