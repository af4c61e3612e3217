"""Figures of video embeddings: t-SNE, similarity matrices, confusion matrices and saliency."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE
from threadpoolctl import threadpool_limits

from longplay.common.figures import write_figure
from longplay.embedder.evaluation import classifiers
from longplay.embedder.evaluation.alignment import compute_similarity_matrix, find_alignment_path
from longplay.embedder.evaluation.bundle import EmbedderBundle
from longplay.embedder.evaluation.classifiers import ConfusionMatrices
from longplay.embedder.temporal_distance import DISTANCE_LABELS
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH, STEPS_PER_SECOND

# Longer videos are subsampled to these numbers of steps.
MAX_MATRIX_STEPS = 4000
MAX_TSNE_POINTS = 2400
MAX_OVERVIEW_TSNE_POINTS = 800
MAX_COLUMNS = 4
NUM_SALIENCY_FRAMES = 8
# A video's name is plain text, even between dollar signs.
RC_PARAMS: dict[Any, Any] = {"text.parse_math": False, "font.size": 9}


@dataclass(frozen=True)
class EmbeddedVideo:
    name: str
    embeddings: np.ndarray
    start_s: float
    """The time of the first embedding in the source."""


def write_overview_figures(directory: Path, videos: Sequence[EmbeddedVideo]) -> None:
    """Write a small `paths.png`, and the similarity of the first video with each other one."""
    # One thread, since t-SNE's summation order would depend on thread scheduling.
    with rc_context(RC_PARAMS), threadpool_limits(1):
        figure = _plot_tsne(videos, MAX_OVERVIEW_TSNE_POINTS, panel_inches=5)
        write_figure(directory / "paths.png", figure)
        for index in range(1, len(videos)):
            figure, _ = _plot_similarity([videos[0], videos[index]])
            write_figure(directory / f"similarity-{index}.png", figure)


def write_cycle_figures(
    directory: Path,
    videos: Sequence[EmbeddedVideo],
    shard_directories: Sequence[Path],
    confusions: Sequence[ConfusionMatrices | None],
    bundle: EmbedderBundle | None,
) -> tuple[list[str], list[np.ndarray]]:
    """Write the paper's figures. Return their filenames, and each video's alignment path."""
    with rc_context(RC_PARAMS):
        figures = {"paths.png": _plot_tsne(videos, MAX_TSNE_POINTS, panel_inches=7)}
        figures["similarity.png"], alignment_paths = _plot_similarity(videos)
        if bundle and (totals := _sum_confusions(list(filter(None, confusions)), bundle)):
            figures["confusion.png"] = _plot_confusions(totals)
            has_cmc = [matrices is not None and matrices.cmc is not None for matrices in confusions]
            # The first video with audio, or else the first video.
            shard_directory = shard_directories[int(np.argmax(has_cmc))]
            figures["saliency.png"] = _plot_saliency(bundle, shard_directory, any(has_cmc))
        for filename, figure in figures.items():
            write_figure(directory / filename, figure)
    return list(figures), alignment_paths


def _make_grid(
    panel_count: int, max_columns: int, panel_inches: tuple[float, float]
) -> tuple[Figure, list[Axes]]:
    columns = min(max_columns, panel_count)
    rows = math.ceil(panel_count / columns)
    figure = Figure((panel_inches[0] * columns, panel_inches[1] * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(panel_count)]


def _subsample_steps(video: EmbeddedVideo, max_count: int) -> np.ndarray:
    return np.arange(0, len(video.embeddings), math.ceil(len(video.embeddings) / max_count))


def _plot_tsne(videos: Sequence[EmbeddedVideo], max_points: int, panel_inches: float) -> Figure:
    points_per_video = max(max_points // len(videos), 2)
    samples = [video.embeddings[_subsample_steps(video, points_per_video)] for video in videos]
    points = np.concatenate(samples, dtype="f")
    points = PCA(min(50, *points.shape), random_state=0).fit_transform(points)
    points = TSNE(perplexity=min(30, len(points) / 4), random_state=0).fit_transform(points)
    figure, (video_axes, time_axes) = _make_grid(2, 2, (panel_inches, panel_inches))
    paths = np.split(points, np.cumsum(list(map(len, samples)))[:-1])
    for video, path in zip(videos, paths, strict=True):
        x, y = path.T
        (line,) = video_axes.plot(x, y, linewidth=0.3, alpha=0.4)
        # The space keeps a name that starts with an underscore in the legend.
        video_axes.scatter(x, y, s=7, color=line.get_color(), label=f" {video.name}")
        time_scatter = time_axes.scatter(x, y, s=7, c=np.linspace(0, 100, len(path)))
    video_axes.legend()
    figure.colorbar(time_scatter, label="% of its video")
    video_axes.set(title="t-SNE, by video", xticks=[], yticks=[])
    time_axes.set(title="by time", xticks=[], yticks=[])
    return figure


def _plot_similarity(videos: Sequence[EmbeddedVideo]) -> tuple[Figure, list[np.ndarray]]:
    """Plot similarity to `videos[0]`. Each returned path maps its steps to those of one video."""
    query, *references = videos
    figure, panels = _make_grid(len(references), MAX_COLUMNS, (5, 4.5))
    query_steps = _subsample_steps(query, MAX_MATRIX_STEPS)
    query_embeddings = query.embeddings[query_steps]
    query_times = query.start_s + query_steps / STEPS_PER_SECOND
    paths = [np.arange(len(query.embeddings))]
    for reference, axes in zip(references, panels, strict=True):
        steps = _subsample_steps(reference, MAX_MATRIX_STEPS)
        times = reference.start_s + steps / STEPS_PER_SECOND
        matrix = compute_similarity_matrix(query_embeddings, reference.embeddings[steps])
        path = find_alignment_path(matrix)
        paths.append(np.interp(paths[0], query_steps, steps[path]).round().astype(int))
        # To save memory, each panel keeps only bytes, and downsamples before applying the colormap.
        axes.imshow(
            (255 * matrix.clip(0, 1)).astype(np.uint8),
            "magma",
            extent=(times[0], times[-1], query_times[-1], query_times[0]),
            aspect="auto",
            vmin=0,
            vmax=255,
            interpolation_stage="data",
        )
        axes.plot(times[path], query_times, color="cyan", linewidth=0.8)
        axes.set(xlabel=f"{reference.name} (s)", ylabel=f"{query.name} (s)")
    figure.suptitle("Similarity, with the alignment path")
    return figure, paths


def _sum_confusions(
    confusions: list[ConfusionMatrices], bundle: EmbedderBundle
) -> dict[str, np.ndarray]:
    """Return the total matrix, by title, of each classifier that was trained and evaluated."""
    matrices_by_title = {
        "TDC": [video.tdc for video in confusions if "tdc_loss" in bundle.metadata.losses],
        "CMC": [video.cmc for video in confusions if video.cmc is not None],
        "CMC, shuffled": [
            video.shuffled_cmc for video in confusions if video.shuffled_cmc is not None
        ],
    }
    return {title: np.sum(arrays, axis=0) for title, arrays in matrices_by_title.items() if arrays}


def _plot_confusions(matrices_by_title: dict[str, np.ndarray]) -> Figure:
    figure, panels = _make_grid(len(matrices_by_title), MAX_COLUMNS, (4.2, 4.2))
    for (title, counts), axes in zip(matrices_by_title.items(), panels, strict=True):
        percentages = 100 * counts / counts.sum(axis=1, keepdims=True).clip(min=1)
        axes.imshow(percentages, "Blues", vmin=0, vmax=100)
        for (row, column), percentage in np.ndenumerate(percentages):
            color = "white" if percentage > 55 else "black"
            axes.text(column, row, f"{percentage:.0f}", ha="center", va="center", color=color)
        axes.set_xticks(range(len(DISTANCE_LABELS)), DISTANCE_LABELS)
        axes.set_yticks(range(len(DISTANCE_LABELS)), DISTANCE_LABELS)
        axes.set_title(f"{title}: {classifiers.compute_balanced_accuracy(counts)}%")
        axes.set(xlabel="predicted distance (steps)", ylabel="true distance (steps)")
    return figure


def _plot_saliency(bundle: EmbedderBundle, shard_directory: Path, shows_cmc: bool) -> Figure:
    heads = bundle.heads
    assert heads
    dataset = classifiers.load_test_dataset(heads, shard_directory)
    rows = np.linspace(0, len(dataset.frames), NUM_SALIENCY_FRAMES + 2)[1:-1].astype(int)
    tdc_maps, cmc_maps = classifiers.compute_saliency_maps(bundle.embedder, heads, dataset, rows)
    overlays: dict[str, np.ndarray | None] = {"frame": None}
    if "tdc_loss" in bundle.metadata.losses:
        overlays["without sound (TDC)"] = tdc_maps
    if shows_cmc:
        overlays["with sound (CMC)"] = cmc_maps
    figure, panels = _make_grid(len(overlays) * len(rows), len(rows), (1.7, 2.2))
    extent = (0, SCREEN_WIDTH, SCREEN_HEIGHT, 0)
    for (title, column), axes in zip(product(overlays, range(len(rows))), panels, strict=True):
        frame = dataset.frames[rows[column]].numpy()
        if (maps := overlays[title]) is None:
            axes.imshow(frame, extent=extent)
        else:
            axes.imshow(frame.mean(axis=2), "gray", extent=extent, vmin=0, vmax=400)
            axes.imshow(maps[column], "inferno", extent=extent, alpha=0.7, vmin=0, vmax=1)
        axes.set(xticks=[], yticks=[], ylabel=title if column == 0 else "")
    return figure
