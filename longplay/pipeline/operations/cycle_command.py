"""The `cycle` command and API function, which align their videos first.

They are separate from the stage, so that its code fingerprint does not include video alignment.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from longplay.common.errors import LongplayError
from longplay.common.files import add_path_to_errors, make_temporary_directory
from longplay.common.timestamps import format_timestamp
from longplay.embedder.context import compute_layout_features, count_first_room_steps
from longplay.embedder.evaluation.alignment import find_unaligned_segments
from longplay.embedder.evaluation.bundle import EmbedderBundle, load_bundle
from longplay.embedder.evaluation.classifiers import compute_cmc_metrics
from longplay.embedder.evaluation.cycle import VideoGroundTruth, compute_embedding_metrics
from longplay.embedder.metadata import (
    METADATA_FILE,
    describe_evaluation_videos,
    select_evaluation_videos,
)
from longplay.envs.frames import FRAMES_PER_SECOND, FRAMES_PER_STEP, STEPS_PER_SECOND, resize_frames
from longplay.envs.rom_ids import resolve_rom_id
from longplay.envs.trajectory import read_ground_truth
from longplay.pipeline import tables
from longplay.pipeline.arguments import resolve_game
from longplay.pipeline.operations.cycle import CycleResult, evaluate_cycles, format_video_row
from longplay.pipeline.runtime.output_guard import OutputGuard
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.video_loading import AlignedVideo, align_videos
from longplay.video.drawing import tile_images
from longplay.video.encode import check_video_path, write_video
from longplay.video.shards import count_frames

FIGURE_FILENAMES = ("paths.png", "similarity.png", "aligned.mp4")
CLASSIFIER_FIGURE_FILENAMES = ("confusion.png", "saliency.png")
MAX_LISTED_SEGMENTS = 8


def load_ground_truth(video: AlignedVideo, game: str) -> VideoGroundTruth:
    states = read_ground_truth(video.trajectory) if video.trajectory else None
    if states is not None:
        first_frame = round(video.alignment.start_s * FRAMES_PER_SECOND)
        frames = first_frame + FRAMES_PER_STEP * np.arange(count_frames(video.shard_directory))
        states = states.take(frames, mode="clip")
    # A video that does not begin at the game's start may show only the end of the first room.
    if video.alignment.begins in ("first room", "mid-game", "unknown"):
        return VideoGroundTruth(0, states)
    if states is not None:
        has_left_room = np.append(states["room"] != states["room"][0], True)
        return VideoGroundTruth(int(has_left_room.argmax()), states)
    layouts = [compute_layout_features(resize_frames(chunk)) for chunk in video.read_frames()]
    return VideoGroundTruth(count_first_room_steps(np.concatenate(layouts), game))


def measure_cycles(
    videos: Sequence[str],
    embedder: str | Path,
    *,
    game: str | None,
    style_seed: int,
    figure_directory: Path | None,
    force: bool = False,
) -> dict[str, Any]:
    """Return the metrics of `videos`. `embedder` is a directory, or the string "pixels"."""
    if len(videos) < 2:
        raise LongplayError(f"a cycle needs at least two videos, got {len(videos)}")
    bundle = None if embedder == "pixels" else load_bundle(Path(embedder))
    if bundle and not game:
        with add_path_to_errors(Path(embedder) / METADATA_FILE):
            game = resolve_rom_id(bundle.metadata.game)
    game = resolve_game(game)
    output_paths = []
    if figure_directory:
        video_path = figure_directory / "aligned.mp4"
        check_video_path(video_path)
        if video_path.resolve() in [Path(video).resolve() for video in videos]:
            raise LongplayError(f"{video_path} would be overwritten; choose another directory")
        filenames = FIGURE_FILENAMES + CLASSIFIER_FIGURE_FILENAMES if bundle else FIGURE_FILENAMES
        output_paths = [figure_directory / filename for filename in filenames]
    guard = OutputGuard(["cycle", Path(embedder), game, style_seed, *map(Path, videos)], force)
    with guard.protect_paths(output_paths), make_temporary_directory() as temporary_directory:
        aligned_videos = align_videos(videos, game, temporary_directory, style_seed)
        directories = [video.shard_directory for video in aligned_videos]
        if bundle:
            bundle = bundle.compute_missing_signatures([*directories, *paths.SHARDS_DIR.glob("*")])
        result = evaluate_cycles(directories, bundle, game)
        metrics = _compute_command_metrics(aligned_videos, result, game)
        if figure_directory:
            figure_paths = _write_figures(figure_directory, aligned_videos, result, bundle)
            metrics["pictures"] = list(map(str, figure_paths))
    return metrics


def _write_figures(
    directory: Path,
    videos: Sequence[AlignedVideo],
    result: CycleResult,
    bundle: EmbedderBundle | None,
) -> list[Path]:
    """Write the paper's figures and a video of the alignment, and return their paths."""
    # Imported here, so that the metrics alone do not load Matplotlib.
    from longplay.visualization import embeddings as figures

    embedded_videos = [
        figures.EmbeddedVideo(Path(video.name).name, embeddings, video.alignment.start_s)
        for video, embeddings in zip(videos, result.matches.embeddings, strict=True)
    ]
    shard_directories = [video.shard_directory for video in videos]
    filenames, alignment_paths = figures.write_cycle_figures(
        directory, embedded_videos, shard_directories, result.confusions, bundle
    )
    names = [video.name for video in embedded_videos]
    warped_videos = zip(*map(_iterate_warped_frames, videos, alignment_paths), strict=True)
    frames = (tile_images(tiles, names, figures.MAX_COLUMNS) for tiles in warped_videos)
    write_video(directory / "aligned.mp4", frames, STEPS_PER_SECOND, preset="veryfast")
    return [directory / filename for filename in (*filenames, "aligned.mp4")]


def _iterate_warped_frames(video: AlignedVideo, path: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the frame at each step in `path`, at double width."""
    frames = chain.from_iterable(video.read_frames())
    # The path is non-decreasing, so each frame's repetitions are consecutive.
    for frame, repeat_count in zip(frames, np.bincount(path), strict=False):
        yield from [frame.repeat(2, axis=1)] * repeat_count


def _compute_command_metrics(
    videos: Sequence[AlignedVideo], result: CycleResult, game: str
) -> dict[str, Any]:
    def to_source_times(video: AlignedVideo, segment: range) -> list[float]:
        bounds = segment.start, segment.stop
        return [round(video.alignment.start_s + step / STEPS_PER_SECOND, 1) for step in bounds]

    video_metrics = [
        {
            "video": video.name,
            "seen_in_training": result.seen_in_training[index],
            **vars(result.consistencies[index]),
            "cmc": compute_cmc_metrics(result.confusions[index]),
            "fails_to_align": [
                to_source_times(video, segment)
                for segment in find_unaligned_segments(result.matches, index)
            ],
        }
        for index, video in enumerate(videos)
    ]
    evaluation_indices, measured_on = select_evaluation_videos(result.seen_in_training)
    ground_truths = [load_ground_truth(video, game) for video in videos]
    metrics = compute_embedding_metrics(result.matches, ground_truths, evaluation_indices)
    return {**metrics, "measured_on": measured_on, "videos": video_metrics}


def format_cycle_metrics(metrics: dict[str, Any]) -> str:
    """Format the result of `measure_cycles` as text."""
    videos = metrics["videos"]
    p3 = "needs a third video" if metrics["p3"] is None else f"{metrics['p3']:.1f}"
    rows = [format_video_row(video["video"], video, [video]) for video in videos]
    sections = [
        f"P {metrics['p']:.1f}  P3 {p3}  ({describe_evaluation_videos(metrics['measured_on'])})",
        tables.format_table(tables.CYCLE_HEADINGS, [tables.format_cycle_cells(metrics)], 0),
        tables.format_table(["video", "training", "P", "P3", "CMC", "shuffled"], rows, 2),
    ]
    if any(video["cmc"] for video in videos):
        sections.append(tables.CMC_NOTE)
    if failures := [_format_failures(video) for video in videos if video["fails_to_align"]]:
        return "\n\n".join([*sections, "\n".join(failures)])
    return "\n\n".join([*sections, "No segment of two seconds or more clearly fails to align."])


def _format_failures(video: dict[str, Any]) -> str:
    segments = [" to ".join(map(format_timestamp, times)) for times in video["fails_to_align"]]
    if (omitted_count := len(segments) - MAX_LISTED_SEGMENTS) > 0:
        segments[MAX_LISTED_SEGMENTS:] = [f"and {omitted_count} more (see --json)"]
    return f"{video['video']} fails to align from {', '.join(segments)}."
