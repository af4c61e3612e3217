"""Commands that align, embed and compare videos, in a workspace or outside one."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from longplay.cli import options
from longplay.pipeline.arguments import DEFAULT_SEED, DEFAULT_STYLE_SEED
from longplay.pipeline.workspace.paths import EMBEDDER_DIR

AnyVideo = Annotated[str, Argument(help="A video file, or the name of a video in the workspace.")]
StyleSeed = Annotated[
    int, Option(min=0, help="The capture style seed of the first rendered trajectory.")
]


def inspect_video(
    context: Context,
    video: AnyVideo,
    game: options.Game = None,
    start: options.Timestamp = None,
    end: options.Timestamp = None,
    crop: options.Crop = None,
    out: Annotated[
        Path | None, Option(metavar="F.png", help="The contact sheet. Default: inspect-VIDEO.png.")
    ] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Detect the screen and the gameplay in a video, and draw a contact sheet."""
    from longplay import api

    sheet_path = out or Path(f"inspect-{Path(video).stem:.50}.png")
    result = api.inspect(**options.get_api_arguments(context, out=sheet_path))
    text = f"{video}: {result.summary}. See {sheet_path}"
    options.print_result(result.figures | {"contact_sheet": str(sheet_path)}, text, as_json)


def embed_video(
    video: AnyVideo,
    out: Annotated[Path, Option(metavar="F.npz", help="Gets the arrays embeddings and times.")],
    embedder: Annotated[Path, Option(help="An embedder's directory.")] = EMBEDDER_DIR,
    start: options.Timestamp = None,
    end: options.Timestamp = None,
    crop: options.Crop = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Embed every step of a video, with its time in the source."""
    from longplay.common.config import parse_config
    from longplay.pipeline.operations.embed import write_video_embeddings
    from longplay.pipeline.workspace.video_list import VideoEntry

    values = {"source": video, "start": start, "end": end, "crop": crop}
    result = write_video_embeddings(parse_config(VideoEntry, values, "embed"), embedder, out, force)
    text = f"Wrote {result['steps']} embeddings of size {result['size']} to {out}"
    options.print_result(result, text, as_json)


def measure_cycles(
    context: Context,
    videos: Annotated[
        list[str], Argument(help="Video files, trajectories to render, or names of aligned videos.")
    ],
    embedder: Annotated[str, Option(help="A model directory, or pixels.")] = str(EMBEDDER_DIR),
    pictures: Annotated[
        Path | None, Option(metavar="DIR", help="Also write figures of the alignment here.")
    ] = None,
    look: StyleSeed = DEFAULT_STYLE_SEED,
    game: options.Game = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Measure the cycle-consistency of two or more videos, and list where they fail to align."""
    from longplay import api
    from longplay.pipeline.operations.cycle_command import format_cycle_metrics

    metrics = api.cycle(**options.get_api_arguments(context)).figures
    figure_list = f"\n\nSee {', '.join(metrics['pictures'])}" if pictures else ""
    options.print_result(metrics, format_cycle_metrics(metrics) + figure_list, as_json)


def compare_embedders(
    videos: Annotated[
        list[str] | None,
        Argument(help="Files, trajectories to render, or aligned videos. Default: by role."),
    ] = None,
    train: Annotated[
        list[str] | None,
        Option(help="A training video; repeat it for each. Default: all but the last video."),
    ] = None,
    rows: Annotated[
        str | None,
        Option(metavar="A,B", help="The methods. Default: all but resnet18; dinov2 if installed."),
    ] = None,
    steps: Annotated[
        int | None,
        Option(min=1, help="Gradient steps of the default embedder. Other rows get equal compute."),
    ] = None,
    seeds: Annotated[int, Option(min=1, max=100, help="The number of seeds for each row.")] = 1,
    seed: options.Seed = DEFAULT_SEED,
    look: StyleSeed = DEFAULT_STYLE_SEED,
    game: options.Game = None,
    out: Annotated[Path | None, Option(help="Save the embedders in this directory.")] = None,
    force: options.Force = False,
    as_json: options.AsJson = False,
) -> None:
    """Reproduce the paper's table: train each embedder, and evaluate it on held-out videos."""
    from longplay.pipeline.operations import compare_embedders as operation

    comparison = operation.compare_embedders(
        videos or [],
        training_names=train or [],
        rows=rows,
        steps=steps,
        seeds=range(seed, seed + seeds),
        style_seed=look,
        game=game,
        output_directory=out,
        force=force,
    )
    options.print_result(comparison, operation.format_comparison(comparison), as_json)
