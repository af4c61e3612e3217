"""Loads a video that a user names: a file, a trajectory to render, or a workspace video."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from longplay.common.config import parse_config
from longplay.common.errors import LongplayError
from longplay.common.files import make_temporary_directory, read_json, read_record
from longplay.envs.trajectory import Trajectory, load_trajectory
from longplay.pipeline.config import load_global_config
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.room_cache import load_room_templates
from longplay.pipeline.workspace.sources import has_fetched_file, locate_source
from longplay.pipeline.workspace.video_list import VideoEntry, find_fetched_file, read_video_list
from longplay.video.alignment.align import AlignmentResult, align_video
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.decode import Box, decode_frames
from longplay.video.probe import probe_video
from longplay.video.shards import count_frames, read_frames, unpack_clip, write_shards
from longplay.video.simulate import render_capture, sample_capture_style
from longplay.video.trim import make_trim


@dataclass(frozen=True)
class AlignedVideo:
    name: str
    shard_directory: Path
    alignment: AlignmentMetadata
    trajectory: Trajectory | None
    """The trajectory that the video was rendered from, if any."""
    path: Path | None = None
    """The video file, or None for a workspace video."""

    def read_frames(self) -> Iterator[np.ndarray]:
        return read_frames(self.shard_directory)

    def read_uncropped_frames(self) -> Iterator[np.ndarray]:
        """Yield the same steps as `read_frames`, without cropping them to the game screen."""
        video = probe_video(self.path or find_fetched_file(self.name))
        remaining_count = count_frames(self.shard_directory)
        full_box = Box(0, 0, video.width, video.height)
        for chunk in decode_frames(video, full_box, self.alignment.start_s, self.alignment.end_s):
            if len(frames := chunk[:remaining_count]):
                yield frames
                remaining_count -= len(frames)


def is_workspace_video(name: str) -> bool:
    return not Path(name).is_file() and paths.DEMOS_FILE.exists() and name in read_video_list()


def get_current_shard_directory(name: str) -> Path:
    """Return the shard directory of a workspace video, if the shards match its current entry."""
    shard_directory = paths.SHARDS_DIR / name
    provenance_path = shard_directory / paths.PROVENANCE_FILENAME
    # First, since reading the list migrates a provenance file that contains a private URL.
    expected = read_video_list()[name].provenance
    # Shards from a release that wrote no provenance file count as current.
    is_stale = provenance_path.exists() and read_json(provenance_path) != expected
    if is_stale or not shard_directory.exists():
        raise LongplayError(f"{name} is not aligned as it is listed; run longplay prepare")
    return shard_directory


@contextmanager
def open_aligned_video(
    entry: VideoEntry, game: str, with_audio: bool = True
) -> Iterator[AlignmentResult]:
    """Align a file or a workspace video. The crop and times of `entry` override the listed ones."""
    with ExitStack() as stack:
        path = Path(entry.source)
        if is_workspace_video(entry.source):
            listed_entry = read_video_list()[entry.source]
            path = stack.enter_context(_open_source_video(entry.source, listed_entry))
            overrides = entry.model_dump(exclude={"source"}, exclude_defaults=True)
            entry = listed_entry.model_copy(update=overrides)
        video = probe_video(path)
        if not with_audio:
            video = replace(video, audio_tracks=())
        trim = make_trim(entry.crop, entry.start, entry.end)
        yield stack.enter_context(align_video(video, game, trim, load_room_templates))


@contextmanager
def open_video_frames(entry: VideoEntry, game: str) -> Iterator[tuple[float, Iterator[np.ndarray]]]:
    """Yield the source time of the first frame in seconds, and the aligned frames in chunks."""
    if is_workspace_video(entry.source) and entry == VideoEntry(source=entry.source):
        shard_directory = get_current_shard_directory(entry.source)
        yield _read_alignment(shard_directory).start_s, read_frames(shard_directory)
    else:
        with open_aligned_video(entry, game, with_audio=False) as result:
            chunks = (unpack_clip(sample).frames for sample in result.iterate_samples())
            yield result.metadata.start_s, chunks


def align_videos(
    videos: Sequence[str],
    game: str,
    temporary_directory: Path,
    first_style_seed: int,
    with_audio: bool = True,
) -> list[AlignedVideo]:
    """Return shards for each of `videos`. Trajectory files get consecutive capture style seeds."""
    for name in videos:
        if not is_workspace_video(name) and not Path(name).is_file():
            raise LongplayError(f"{name} is neither a file nor one of the workspace's videos")
    return [
        _load_workspace_video(name, game)
        if is_workspace_video(name)
        else _align_file(name, game, temporary_directory, style_seed, with_audio)
        for style_seed, name in enumerate(videos, first_style_seed)
    ]


def _load_workspace_video(name: str, game: str) -> AlignedVideo:
    if (workspace_game := load_global_config().game) != game:
        raise LongplayError(f"{name} is a video of {workspace_game}, not of {game}; see --game")
    shard_directory = get_current_shard_directory(name)
    entry = read_video_list()[name]
    trajectory = load_trajectory(Path(entry.source)) if entry.is_trajectory else None
    return AlignedVideo(name, shard_directory, _read_alignment(shard_directory), trajectory)


def _align_file(
    name: str, game: str, temporary_directory: Path, style_seed: int, with_audio: bool
) -> AlignedVideo:
    shard_directory = Path(tempfile.mkdtemp(dir=temporary_directory))
    path = Path(name)
    trajectory = None
    if path.suffix.lower() == ".json":
        trajectory = load_trajectory(path)
        if trajectory.game != game:
            raise LongplayError(
                f"{name} is a trajectory of {trajectory.game}, not of {game}; see --game"
            )
        style = sample_capture_style(style_seed)
        path = render_capture(trajectory, style, shard_directory / "capture")
    entry = parse_config(VideoEntry, {"source": str(path)}, "the video's name")
    with open_aligned_video(entry, game, with_audio) as result:
        write_shards(shard_directory, result.iterate_samples())
    return AlignedVideo(name, shard_directory, result.metadata, trajectory, path)


@contextmanager
def _open_source_video(name: str, entry: VideoEntry) -> Iterator[Path]:
    """Yield the video that `entry` describes now, since the fetched copy can be stale."""
    if not entry.is_url and not Path(entry.source).exists() and has_fetched_file(name, entry):
        # A clone has only the copy that `dvc pull` brings.
        yield find_fetched_file(name)
        return
    path, _ = locate_source(name, entry)
    if entry.is_trajectory:
        with make_temporary_directory() as directory:
            style = sample_capture_style(entry.look)
            yield render_capture(load_trajectory(path), style, directory / name)
    else:
        yield path


def _read_alignment(shard_directory: Path) -> AlignmentMetadata:
    return read_record(shard_directory / paths.ALIGNMENT_FILENAME, AlignmentMetadata)
