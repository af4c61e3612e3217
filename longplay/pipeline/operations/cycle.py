"""The cycle stage, and the evaluation that it shares with the command and the API."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import batched, permutations
from pathlib import Path
from typing import Any

import numpy as np

from longplay.common.checkpointing import NO_CHECKPOINTS, CheckpointManager
from longplay.common.files import read_record, write_json
from longplay.embedder.context import embed_video
from longplay.embedder.evaluation import cycle
from longplay.embedder.evaluation.bundle import EmbedderBundle, load_bundle
from longplay.embedder.evaluation.classifiers import ConfusionMatrices, compute_cmc_metrics
from longplay.embedder.evaluation.cycle import NeighborMatches, average_consistencies
from longplay.embedder.evaluation.neighbors import compute_pixel_embeddings
from longplay.embedder.metadata import (
    TRAINING_LABELS,
    describe_evaluation_videos,
    select_evaluation_videos,
)
from longplay.envs.trajectory import iterate_step_screens, load_trajectory
from longplay.pipeline import tables
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.manifests import read_followed_name, read_manifest
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.shards import read_frames

MIN_VIDEOS_FOR_P3 = 3
RENDER_CHUNK_STEPS = 64
MAX_OVERVIEW_VIDEOS = 4


@dataclass(frozen=True)
class CycleResult:
    """Each list has one item per video."""

    matches: NeighborMatches
    consistencies: list[cycle.CycleConsistency]
    seen_in_training: list[bool | None]
    confusions: list[ConfusionMatrices | None]


def evaluate_cycles(
    shard_directories: Sequence[Path],
    bundle: EmbedderBundle | None,
    game: str,
    reference_paths: Sequence[Path] = (),
    checkpoint_manager: CheckpointManager = NO_CHECKPOINTS,
) -> CycleResult:
    """Evaluate `bundle`, or raw pixels if it is None, on the videos in `shard_directories`.

    Cycles also pass through the trajectories in `reference_paths`, but do not start in them.
    """
    videos = [*map(read_frames, shard_directories), *map(_render_trajectory, reference_paths)]
    if bundle:
        embeddings = [
            checkpoint_manager.get_child(f"embeddings-{index}").load_or_compute(
                partial(embed_video, bundle.embedder, frame_chunks, game)
            )
            for index, frame_chunks in enumerate(videos)
        ]
    else:
        embeddings = list(map(compute_pixel_embeddings, videos))
    matches = NeighborMatches(embeddings)
    for source, target in permutations(range(len(videos)), 2):
        pair_manager = checkpoint_manager.get_child(f"neighbors-{source}-{target}")
        find_neighbors = partial(matches.get_neighbors, source, target)
        matches.cache[source, target] = pair_manager.load_or_compute(find_neighbors)
    queries = range(len(shard_directories))
    return CycleResult(
        matches=matches,
        consistencies=[cycle.compute_cycle_consistency(matches, query) for query in queries],
        seen_in_training=[bundle.has_seen(path) if bundle else False for path in shard_directories],
        confusions=[
            bundle.compute_confusions(path) if bundle else None for path in shard_directories
        ],
    )


def format_video_row(name: str, video: dict[str, Any], consistencies: list[dict]) -> list[str]:
    """Return the table cells of `video`, with the P and P3 of each of `consistencies`."""
    cells = [tables.format_number(metrics[key]) for metrics in consistencies for key in ("p", "p3")]
    label = TRAINING_LABELS[video["seen_in_training"]]
    return [name, label, *cells, *tables.format_cmc_cells(video["cmc"])]


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    """Evaluate the workspace's embedder, and raw pixels, on all of the workspace's videos."""
    names = list(read_manifest("all"))
    directories = [paths.SHARDS_DIR / name for name in names]
    bundle = load_bundle(paths.EMBEDDER_DIR).compute_missing_signatures(directories)
    reference_count = max(MIN_VIDEOS_FOR_P3 - len(names), 0)
    reference_paths = sorted(paths.EXPLORE_TRAJECTORIES_DIR.glob("*.json"))[:reference_count]
    evaluate = partial(
        evaluate_cycles, directories, game=bundle.metadata.game, reference_paths=reference_paths
    )
    # Pixels first and only their metrics kept, so that their search holds no embeddings in memory.
    pixels = evaluate(None, checkpoint_manager=checkpoint_manager.get_child("pixels")).consistencies
    result = evaluate(bundle, checkpoint_manager=checkpoint_manager.get_child("embedder"))
    _write_overview(result.matches.embeddings, names)

    video_metrics = {
        name: {
            "seen_in_training": result.seen_in_training[index],
            "cmc": compute_cmc_metrics(result.confusions[index]),
            "embedder": vars(result.consistencies[index]),
            "pixels": vars(pixels[index]),
        }
        for index, name in enumerate(names)
    }
    write_json(paths.RESULTS_DIR / "cycle-by-video.json", video_metrics)
    indices, measured_on = select_evaluation_videos(result.seen_in_training)
    is_seen = dict(zip(names, result.seen_in_training, strict=True))
    metrics = {
        "embedder": vars(average_consistencies([result.consistencies[index] for index in indices])),
        "pixels": vars(average_consistencies([pixels[index] for index in indices])),
        "measured_on": measured_on,
        "seen_in_training": " ".join(name for name in names if is_seen[name]),
        "held_out": " ".join(name for name in names if is_seen[name] is False) or "none",
        "emulator_runs_as_partners": len(reference_paths),
    }
    write_json(paths.METRICS_DIR / "cycle.json", metrics)
    _print_stage_summary(metrics, video_metrics)


def _print_stage_summary(metrics: dict[str, Any], video_metrics: dict[str, dict]) -> None:
    p, p3 = map(tables.format_number, metrics["embedder"].values())
    print(f"P {p}  P3 {p3}  ({describe_evaluation_videos(metrics['measured_on'])})")
    headings = ["video", "training", "embedder P", "P3", "pixels P", "P3", "CMC", "shuffled"]
    rows = [
        format_video_row(name, video, [video["embedder"], video["pixels"]])
        for name, video in video_metrics.items()
    ]
    print(tables.format_table(headings, rows, label_column_count=2))
    if any(video["cmc"] for video in video_metrics.values()):
        print(tables.CMC_NOTE)
    if count := metrics["emulator_runs_as_partners"]:
        print(f"With fewer than three videos, {count} of explore's trajectories were references.")


def _write_overview(embeddings: Sequence[np.ndarray], names: list[str]) -> None:
    """Plot the followed video against a few others. `embeddings` ends with the trajectories'."""
    from longplay.visualization.embeddings import EmbeddedVideo, write_overview_figures

    videos = []
    for name, video_embeddings in zip(names, embeddings, strict=False):
        alignment_path = paths.SHARDS_DIR / name / paths.ALIGNMENT_FILENAME
        start_s = read_record(alignment_path, AlignmentMetadata).start_s
        videos.append(EmbeddedVideo(name, video_embeddings, start_s))
    for number, trajectory_embeddings in enumerate(embeddings[len(names) :], start=1):
        videos.append(EmbeddedVideo(f"emulator's run {number}", trajectory_embeddings, 0))
    followed_name = read_followed_name()
    videos.sort(key=lambda video: video.name != followed_name)
    write_overview_figures(paths.CYCLE_FIGURES_DIR, videos[:MAX_OVERVIEW_VIDEOS])


def _render_trajectory(path: Path) -> Iterator[np.ndarray]:
    screens = iterate_step_screens(load_trajectory(path))
    for chunk in batched(screens, RENDER_CHUNK_STEPS):
        yield np.stack(chunk)
