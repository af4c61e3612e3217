"""The embedding comparison of Aytar et al. 2018, on any videos."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from longplay.common.devices import select_device
from longplay.common.errors import LongplayError
from longplay.common.executors import LocalPool
from longplay.common.files import check_directory_unused, make_temporary_directory
from longplay.embedder.config import EmbedderConfig
from longplay.embedder.context import embed_video
from longplay.embedder.evaluation.bundle import EmbedderBundle
from longplay.embedder.evaluation.classifiers import compute_cmc_metrics
from longplay.embedder.evaluation.cycle import NeighborMatches, compute_embedding_metrics
from longplay.embedder.evaluation.neighbors import compute_pixel_embeddings
from longplay.embedder.networks import pretrained
from longplay.embedder.serialization import save_embedder
from longplay.embedder.signature import compute_signature, has_shared_content, serialize_signature
from longplay.embedder.training.baselines import BASELINES, make_baseline_config
from longplay.embedder.training.loop import TrainingShards, make_metadata, train_embedder
from longplay.exploration.control_pairs import write_control_pairs
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.config import ExploreConfig
from longplay.pipeline import tables
from longplay.pipeline.arguments import resolve_game
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.operations.cycle import MIN_VIDEOS_FOR_P3
from longplay.pipeline.operations.cycle_command import load_ground_truth
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.video_list import read_video_list
from longplay.pipeline.workspace.video_loading import AlignedVideo, align_videos
from longplay.video.shards import INDEX_FILENAME, compute_shards_digest, has_audio

logger = logging.getLogger(__name__)


class TableRow(NamedTuple):
    """A method's title, and the P and P3 that the paper reports for it."""

    title: str
    paper_p: float | None = None
    paper_p3: float | None = None


ROWS = {
    "raw-pixels": TableRow("pixels, uncropped"),
    "pixels": TableRow("pixels, cropped", 30.5, 8.4),
    "resnet18": TableRow("ResNet-18, frozen"),
    "dinov2": TableRow("DINOv2-small, frozen"),
    "tcn": TableRow("single-view TCN", 32.2, 15.9),
    "l3": TableRow("L3-Net", 27.3, 10.9),
    "tdc": TableRow("TDC", 42.0, 23.0),
    "cmc": TableRow("CMC", 41.7, 23.6),
    "tdc+cmc": TableRow("TDC+CMC", 44.2, 27.5),
    "frame-code": TableRow("default, single frame"),
    "default": TableRow("default, with context"),
}
KEYPOINT_ROWS = {"frame-code", "default"}
EmbedFunction = Callable[[Iterable[np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class ComparisonSetup:
    game: str
    query_videos: Sequence[AlignedVideo]
    """The held-out videos, in which cycles start."""
    reference_videos: Sequence[AlignedVideo]
    """Further videos through which cycles pass."""
    training_videos: Sequence[AlignedVideo]
    control_pair_directory: Path | None
    config: EmbedderConfig


def compare_embedders(
    videos: Sequence[str],
    *,
    training_names: Sequence[str],
    rows: str | None,
    steps: int | None,
    seeds: range,
    style_seed: int,
    game: str | None,
    output_directory: Path | None,
    force: bool,
) -> dict[str, Any]:
    """Train and evaluate the methods in `rows`. Each metric is a median over `seeds`."""
    row_names = parse_row_names(rows)
    if output_directory:
        check_directory_unused(output_directory, force)
    game = resolve_game(game)
    config, uses_params = _load_embedder_config(game)
    needs_training = any(name in KEYPOINT_ROWS or name in BASELINES for name in row_names)
    query_names, training_names = _split_videos(videos, training_names, needs_training)
    with make_temporary_directory() as temporary_directory:
        # Training videos get the first style seeds, so that they do not depend on the query videos.
        names = [*training_names, *query_names]
        aligned_videos = align_videos(names, game, temporary_directory, style_seed)
        training_videos = aligned_videos[: len(training_names)]
        query_videos = aligned_videos[len(training_names) :]
        _check_no_leakage(query_videos, training_videos)
        control_pair_directory = None
        if KEYPOINT_ROWS.intersection(row_names):
            control_pair_directory = _prepare_control_pairs(game, uses_params, temporary_directory)
        setup = ComparisonSetup(
            game=game,
            query_videos=query_videos,
            reference_videos=training_videos if len(query_videos) < MIN_VIDEOS_FOR_P3 else [],
            training_videos=training_videos,
            control_pair_directory=control_pair_directory,
            config=config.model_copy(update={"steps": steps}) if steps else config,
        )
        return run_comparison(setup, row_names, seeds, output_directory)


def parse_row_names(rows: str | None) -> list[str]:
    """Return the keys of ROWS that the option `rows` selects."""
    if rows is None:
        # resnet18 downloads its weights, so it runs only on request.
        omitted_names = {"resnet18"}
        if not pretrained.is_dinov2_installed():
            logger.warning("Leaving out dinov2, for which %s", pretrained.INSTALL_HINT)
            omitted_names.add("dinov2")
        return [name for name in ROWS if name not in omitted_names]
    requested_names = rows.lower().replace(",", " ").split()
    if unknown_names := [name for name in requested_names or [""] if name not in ROWS]:
        raise LongplayError(f"there is no row {unknown_names[0]!r}; choose from {', '.join(ROWS)}")
    if "dinov2" in requested_names and not pretrained.is_dinov2_installed():
        raise LongplayError(f"for dinov2, {pretrained.INSTALL_HINT}")
    return [name for name in ROWS if name in requested_names]


def _load_embedder_config(game: str) -> tuple[EmbedderConfig, bool]:
    """Return the default embedder's config, and whether the workspace's params.yaml applies."""
    if not paths.DEMOS_FILE.exists() or load_global_config().game != game:
        return EmbedderConfig(), False
    config = load_config_section("embedder", EmbedderConfig)
    if config.network == "paper":
        # Neither that profile's budgets nor its single control clip suit the default embedder.
        return EmbedderConfig(memory_gb=config.memory_gb), False
    return config, True


def _split_videos(
    names: Sequence[str], training_names: Sequence[str], needs_training: bool
) -> tuple[Sequence[str], list[str]]:
    """Return the names of the held-out videos and of the distinct training videos."""
    if not names and paths.DEMOS_FILE.exists():
        entries = read_video_list()
        roles = {name: entry.role for name, entry in entries.items() if name not in training_names}
        # Without test videos, the followed video is held out, as in the paper.
        held_out_role = "test" if "test" in roles.values() else "follow"
        names = [name for name, role in roles.items() if role == held_out_role]
        if not training_names:
            training_names = [name for name in roles if name not in names]
    elif needs_training and not training_names:
        training_names = names[:-1]
        names = names[-1:]
    if not names or len(names) + len(training_names) < 2 or (needs_training and not training_names):
        raise LongplayError(
            "a comparison needs two videos or more, one of them to train on; "
            "name them, or run it in a workspace that has them"
        )
    return names, list(dict.fromkeys(training_names))


def _check_no_leakage(
    query_videos: Sequence[AlignedVideo], training_videos: Sequence[AlignedVideo]
) -> None:
    """Raise if one of `query_videos` has content of one of `training_videos`."""
    # A trajectory identifies a recording in any style, even one with too little motion to match.
    identities = {
        video.shard_directory: video.trajectory or compute_shards_digest(video.shard_directory)
        for video in (*query_videos, *training_videos)
    }
    signatures = {directory: compute_signature(directory) for directory in identities}
    for query, training in product(query_videos, training_videos):
        is_identical = identities[query.shard_directory] == identities[training.shard_directory]
        stored_signature = serialize_signature(signatures[training.shard_directory])
        if is_identical or has_shared_content(stored_signature, signatures[query.shard_directory]):
            raise LongplayError(
                f"{query.name} would be both trained and measured on: it shares content with the "
                f"training video {training.name}; leave one of them out"
            )


def _prepare_control_pairs(game: str, uses_params: bool, temporary_directory: Path) -> Path:
    """Return the workspace's control pairs if `explore` has run, or else generate them."""
    if uses_params and (paths.CONTROL_PAIRS_DIR / INDEX_FILENAME).exists():
        return paths.CONTROL_PAIRS_DIR
    config = load_config_section("explore", ExploreConfig) if uses_params else ExploreConfig()
    directory = temporary_directory / "control-pairs"
    with LocalPool() as pool:
        search = explore_game(game, config, seed=0, pool=pool)
        write_control_pairs(directory, search, clip_count=config.clip_count, seed=0, pool=pool)
    return directory


def run_comparison(
    setup: ComparisonSetup, row_names: Sequence[str], seeds: range, output_directory: Path | None
) -> dict[str, Any]:
    videos = [*setup.query_videos, *setup.reference_videos]
    ground_truths = [load_ground_truth(video, setup.game) for video in videos]
    runs_by_row: dict[str, list[dict[str, Any]]] = {name: [] for name in row_names}
    for name, embed, extra_metrics in _iterate_methods(setup, row_names, seeds, output_directory):
        read = (
            AlignedVideo.read_uncropped_frames if name == "raw-pixels" else AlignedVideo.read_frames
        )
        matches = NeighborMatches([embed(read(video)) for video in videos])
        metrics = compute_embedding_metrics(matches, ground_truths, range(len(setup.query_videos)))
        runs_by_row[name].append({**metrics, **extra_metrics})
        logger.warning("%s: P %s", name, metrics["p"])
    audio_videos = [video for video in setup.training_videos if has_audio(video.shard_directory)]
    return {
        "game": setup.game,
        "judged": [video.name for video in setup.query_videos],
        "partners": [video.name for video in setup.reference_videos],
        "trained_on": [video.name for video in setup.training_videos],
        "trained_with_sound": [video.name for video in audio_videos],
        "sound_is_emulated": all(video.trajectory for video in audio_videos),
        "seeds": list(seeds),
        "rows": {
            name: {
                **_compute_medians(runs),
                "runs": runs,
                "paper_p": ROWS[name].paper_p,
                "paper_p3": ROWS[name].paper_p3,
            }
            for name, runs in runs_by_row.items()
            if runs
        },
        "left_out_for_lack_of_sound": [name for name, runs in runs_by_row.items() if not runs],
    }


def _iterate_methods(
    setup: ComparisonSetup, row_names: Sequence[str], seeds: range, output_directory: Path | None
) -> Iterator[tuple[str, EmbedFunction, dict[str, Any]]]:
    """Yield each row's name, embedding function and training metrics; per seed if it trains."""
    # Pretrained models come first, so that a failed download wastes no training.
    for name in pretrained.PRETRAINED_LOADERS:
        if name in row_names:
            yield name, pretrained.load_pretrained(name), {}
    for name in ("raw-pixels", "pixels"):
        if name in row_names:
            yield name, compute_pixel_embeddings, {}
    trained_names = [name for name in row_names if name in BASELINES]
    if not any(has_audio(video.shard_directory) for video in setup.training_videos):
        trained_names = [name for name in trained_names if not BASELINES[name].needs_audio]
    if KEYPOINT_ROWS.intersection(row_names):
        trained_names.append("default")
    for name, seed in product(trained_names, seeds):
        bundle, steps = _train_method(setup, name, seed)
        embedder = bundle.embedder
        if output_directory:
            directory = output_directory / f"{name}-{seed}"
            save_embedder(embedder, bundle.metadata, directory, bundle.heads)
        if "frame-code" in row_names and embedder.name == "longplay":
            yield "frame-code", embedder.compute_frame_embeddings, {"steps": steps}
        if name in row_names:
            metrics = {"steps": steps, "cmc": _evaluate_cmc(setup, bundle)}
            if name in BASELINES:
                embedder.to(select_device())
            yield name, partial(embed_video, embedder, game=setup.game), metrics


def _train_method(setup: ComparisonSetup, name: str, seed: int) -> tuple[EmbedderBundle, int]:
    """Train the row `name`, and return its embedder and its number of gradient steps."""
    directories = {video.name: video.shard_directory for video in setup.training_videos}
    baseline = BASELINES.get(name)
    config = make_baseline_config(baseline, setup.config) if baseline else setup.config
    module, _ = train_embedder(
        TrainingShards(list(directories.values()), setup.control_pair_directory),
        config,
        seed,
        module_class=baseline.module_class if baseline else None,
        description=f"{name}, seed {seed}",
    )
    heads = module.heads if module.loss_weights.keys() & {"tdc_loss", "cmc_loss"} else None
    metadata = make_metadata(module, setup.game, directories)
    return EmbedderBundle(module.embedder, metadata, heads), config.steps


def _evaluate_cmc(setup: ComparisonSetup, bundle: EmbedderBundle) -> dict[str, Any]:
    if not bundle.metadata.videos_with_sound:
        return {}
    return {
        video.name: compute_cmc_metrics(bundle.compute_confusions(video.shard_directory))
        for video in (*setup.query_videos, *setup.training_videos)
        if has_audio(video.shard_directory)
    }


def _compute_medians(runs: Sequence[Any]) -> Any:
    """Return the median over `runs` of a metric, or of each metric in nested dicts."""
    if isinstance(runs[0], dict):
        return {key: _compute_medians([run[key] for run in runs]) for key in runs[0]}
    return None if runs[0] is None else round(float(np.median(runs)), 2)


def format_comparison(result: dict[str, Any]) -> str:
    """Format the result of `compare_embedders` as text."""
    headings = ["embedding", "steps", *tables.CYCLE_HEADINGS, "paper*\nP", "P3"]
    cells = [
        [
            ROWS[name].title,
            tables.format_number(metrics.get("steps"), 0),
            *tables.format_cycle_cells(metrics),
            *map(tables.format_number, (ROWS[name].paper_p, ROWS[name].paper_p3)),
        ]
        for name, metrics in result["rows"].items()
    ]
    references = f", also through {', '.join(result['partners'])}" if result["partners"] else ""
    notes = [
        "* The paper's own results, on other data: its YouTube videos, after far longer training.",
        f"Measured on {', '.join(result['judged'])}{references}.",
    ]
    if any("steps" in metrics for metrics in result["rows"].values()):
        seed_count = len(result["seeds"])
        notes.append(
            f"Trained on {', '.join(result['trained_on'])}, each row with the same FLOPs. "
            f"Medians of {seed_count} {'seeds' if seed_count > 1 else 'seed'}."
        )
    if result["trained_on"]:
        notes.append(_format_audio_note(result))
    sections = [tables.format_table(headings, cells), "\n".join(notes)]
    cmc_by_title = {
        ROWS[name].title: row["cmc"] for name, row in result["rows"].items() if row.get("cmc")
    }
    if cmc_by_title:
        sections += [_format_cmc_table(cmc_by_title), tables.CMC_NOTE]
    return "\n\n".join(sections)


def _format_audio_note(result: dict[str, Any]) -> str:
    if not result["trained_with_sound"]:
        titles = [ROWS[name].title for name in result["left_out_for_lack_of_sound"]]
        omissions = f"; left out: {', '.join(titles)}" if titles else ""
        return f"No training video has audio, so CMC learned nothing{omissions}."
    if result["sound_is_emulated"]:
        return "CMC trained only on the emulator's audio: no other training video has any."
    return f"CMC trained on the audio of {', '.join(result['trained_with_sound'])}."


def _format_cmc_table(cmc_by_title: dict[str, dict[str, Any]]) -> str:
    columns = list(cmc_by_title.values())
    cells = [
        [video, *(cell for column in columns for cell in tables.format_cmc_cells(column[video]))]
        for video in columns[0]
    ]
    headings = [heading for title in cmc_by_title for heading in (f"{title}\nCMC", "shuffled")]
    return tables.format_table(["video", *headings], cells)
