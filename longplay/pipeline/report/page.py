"""Collection of the report's content, and rendering of page.html with it."""

from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from longplay.common.files import read_json, read_record
from longplay.embedder.metadata import TRAINING_LABELS, describe_evaluation_videos
from longplay.envs.games import get_game_spec
from longplay.exploration.config import CuriousStageConfig
from longplay.pipeline import tables
from longplay.pipeline.profiles import PipelineConfig
from longplay.pipeline.report import charts, formatting, media, published
from longplay.pipeline.report.diagnosis import RunSummary, describe_alignment_problem
from longplay.pipeline.report.metrics import RunMetrics, compute_frame_budgets, read_csv_columns
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.video_list import VideoEntry
from longplay.rl.config import DIAGNOSTIC_COLUMNS, MAX_EPISODE_FRAMES
from longplay.video.alignment.metadata import AlignmentMetadata

# These limits apply before base64 adds a third, and keep the page under about 10 MB.
MAX_BYTES = {
    "primary_video": 1_800_000,
    "other_video": 800_000,
    "all_alignment_sheets": 1_400_000,
    "all_explorer_figures": 400_000,
    "sheet": 350_000,
    "figure": 110_000,
    "thumbnail": 7_000,
}


def render_page(
    config: PipelineConfig, entries: dict[str, VideoEntry], metrics: RunMetrics, summary: RunSummary
) -> str:
    explore_metrics = read_json(paths.METRICS_DIR / "explore.json")
    thumbnail_paths = {int(path.stem): path for path in paths.IMITATION_PROGRESS_DIR.glob("*.jpg")}
    template = _create_jinja_environment().get_template("page.html")
    return template.render(
        config=config,
        game=get_game_spec(config.game),
        metrics=metrics,
        summary=summary,
        search=explore_metrics["search"],
        budgets=compute_frame_budgets(config, metrics, explore_metrics),
        published_scores=published.get_published_scores(config.game),
        published_searches=published.SEARCH_RESULTS.get(config.game, []),
        thumbnail_paths=thumbnail_paths,
        ppo_diagnostics=collect_ppo_diagnostics(),
        videos=_collect_video_rows(entries),
        cycle=read_json(paths.METRICS_DIR / "cycle.json"),
        explorers=_collect_explorer_rows(config.curious),
    )


def collect_ppo_diagnostics() -> dict[str, dict[str, charts.Sparkline | None]]:
    """Return, by stage, a sparkline for each of DIAGNOSTIC_COLUMNS. Curves of 0.8.0 lack them."""
    diagnostics = {}
    for stage in ("robustify", "imitate"):
        columns = read_csv_columns(paths.PLOTS_DIR / f"{stage}.csv")
        if columns.keys() >= set(DIAGNOSTIC_COLUMNS) and len(columns["steps"]):
            diagnostics[stage] = {
                name: charts.make_sparkline(columns["steps"], columns[name])
                for name in DIAGNOSTIC_COLUMNS
            }
    return diagnostics


def _create_jinja_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "video_time": formatting.format_time,
        "integer": formatting.format_integer,
        "significant_digits": formatting.format_significant_digits,
        "frame_count": formatting.format_frame_count,
        "inline_code": formatting.format_inline_code,
        "number": tables.format_number,
        "cmc_cells": tables.format_cmc_cells,
        "describe_evaluation_videos": describe_evaluation_videos,
        "encode_image": media.encode_image,
        "encode_video": media.encode_video,
        "read_text": lambda path: path.read_text("utf-8").strip(),
    }
    environment.globals |= {
        "paths": paths,
        "plot_curves": charts.plot_curves,
        "plot_progress": charts.plot_progress,
        "read_csv_columns": read_csv_columns,
        "MAX_BYTES": MAX_BYTES,
        "MAX_EPISODE_FRAMES": MAX_EPISODE_FRAMES,
        "CMC_NOTE": tables.CMC_NOTE,
        "DIAGNOSTIC_COLUMNS": DIAGNOSTIC_COLUMNS,
        "TRAINING_LABELS": TRAINING_LABELS,
    }
    return environment


def _collect_video_rows(entries: dict[str, VideoEntry]) -> list[dict[str, Any]]:
    """Return a row for each video, the followed one first."""
    cycle_metrics = read_json(paths.RESULTS_DIR / "cycle-by-video.json")
    rows = []
    for name, entry in sorted(entries.items(), key=lambda item: item[1].role != "follow"):
        alignment = read_record(
            paths.SHARDS_DIR / name / paths.ALIGNMENT_FILENAME, AlignmentMetadata
        )
        if entry.role != "follow":
            # A training or test video may begin anywhere in the game.
            alignment = alignment.model_copy(update={"begins": None})
        rows.append(
            {
                "name": name,
                "role": entry.role,
                "source": formatting.format_video_source(entry),
                "match": alignment.match,
                "alignment_problem": describe_alignment_problem(alignment),
                "cycle_metrics": cycle_metrics[name],
            }
        )
    return rows


def _collect_explorer_rows(config: CuriousStageConfig) -> list[dict[str, Any]]:
    """Return a row for each method in `config`. Outputs of other methods may be left over."""
    runs = [("curious", method, method) for method in config.methods]
    runs += [("curious-video", method, f"{method}, with the video") for method in config.with_video]
    return [
        {
            "name": name,
            "metrics": read_json(paths.METRICS_DIR / stage / f"{method}.json")["explorer"],
            "directory": paths.MODELS_DIR / stage / method,
        }
        for stage, method, name in runs
    ]
