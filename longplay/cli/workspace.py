"""Commands that create a workspace and manage its videos."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from longplay.cli.options import FROM_CONFIG, AsJson, Crop, PoolName, Timestamp, print_result
from longplay.common.errors import LongplayError
from longplay.envs.games import DEFAULT_GAME

Cookies = Annotated[
    Path | None,
    Option(exists=True, dir_okay=False, help="A Netscape cookie file. Default: $LONGPLAY_COOKIES."),
]


def create_workspace(
    directory: Annotated[Path, Argument(metavar="DIR")],
    game: Annotated[str, Option(help="An ale-py game.")] = DEFAULT_GAME,
    profile: Annotated[str, Option(help="tiny, quick, full or paper.")] = FROM_CONFIG,
    empty: Annotated[bool, Option("--empty", help="Omit the sample videos.")] = False,
    as_json: AsJson = False,
) -> None:
    """Create a workspace in which `dvc repro` runs."""
    from longplay.pipeline.operations.init import init_workspace

    has_samples = init_workspace(directory, game, profile, empty)
    first_step = "" if has_samples else "longplay add SOURCE --role follow, then "
    text = f"Created a workspace in {directory}. There, run {first_step}dvc repro"
    print_result({"workspace": str(directory), "samples": has_samples}, text, as_json)


def add_videos(
    sources: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE...",
            help="URLs, video files, trajectories to render, or directories of them or of "
            "numbered PNG frames.",
        ),
    ] = None,
    name: Annotated[
        str | None, Option(help="Numbered for several videos. Default: derived from the source.")
    ] = None,
    role: Annotated[
        str | None, Option(help="follow (the demonstration), train (the default) or test.")
    ] = None,
    start: Timestamp = None,
    end: Timestamp = None,
    crop: Crop = None,
    look: Annotated[int, Option(help="For a trajectory: the seed of its capture style.")] = 0,
    fps: Annotated[
        float | None, Option(help="For a directory of frames: frames per second. Default: 60.")
    ] = None,
    playlist: Annotated[
        bool, Option("--playlist", help="Add each video of a playlist or a channel.")
    ] = False,
    public_url: Annotated[
        bool, Option("--public-url", help="The URL has no credentials: let git store all of it.")
    ] = False,
    paper: Annotated[bool, Option("--paper", help="Add the paper's YouTube videos.")] = False,
    cookies: Cookies = None,
    as_json: AsJson = False,
) -> None:
    """Add videos to the workspace, all or none. A local file is copied in."""
    from longplay.pipeline.config import load_global_config
    from longplay.pipeline.operations import videos

    has_options = any((name, role, start, end, crop, look, fps, playlist, public_url))
    if paper == bool(sources) or (paper and has_options):
        raise LongplayError("give either a SOURCE with its options, or --paper alone")
    if cookies and not playlist:
        raise LongplayError("cookies are never stored; give them to longplay prepare")
    _export_cookies_path(cookies)
    if sources:
        values = {"start": start, "end": end, "crop": crop, "look": look, "public_url": public_url}
        if role:
            values["role"] = role
        named_entries = videos.create_entries(
            sources, values, name=name, is_playlist=playlist, frame_rate=fps
        )
    else:
        named_entries = videos.create_paper_entries(load_global_config().game)
    names, demoted_names = videos.add_videos(named_entries, frame_rate=fps)
    roles = [entry.role for _, entry in named_entries]
    additions = ", ".join(f"{name} to {role}" for name, role in zip(names, roles, strict=True))
    demotions = "".join(f"; {name} now trains" for name in demoted_names)
    result = {"name": names[0], "role": roles[0], "names": names, "now_training": demoted_names}
    print_result(result, f"Added {additions}{demotions}. Next: dvc repro", as_json)


def remove_video(name: str, as_json: AsJson = False) -> None:
    """Remove a video from the list, and delete its private URL. Its file stays."""
    from longplay.pipeline.operations import videos

    videos.remove_video(name)
    print_result({"name": name}, f"Removed {name}.", as_json)


def list_videos(as_json: AsJson = False) -> None:
    """List the workspace's videos."""
    from longplay.pipeline.workspace.video_list import read_video_list

    entries = read_video_list()
    width = max(map(len, entries), default=0)
    lines = [f"{name:{width}}  {entry.role:6}  {entry.source}" for name, entry in entries.items()]
    text = "\n".join(lines) if lines else "No videos yet. Run longplay add SOURCE --role follow"
    result = {"demos": {name: entry.model_dump() for name, entry in entries.items()}}
    print_result(result, text, as_json)


def prepare_videos(
    jobs: Annotated[int | None, Option(min=1, max=1024, help="Default: one per core.")] = None,
    pool: PoolName = None,
    cookies: Cookies = None,
    as_json: AsJson = False,
) -> None:
    """Fetch and align all videos in parallel, continuing after failures. DVC reuses the work."""
    from longplay.pipeline.operations import prepare

    _export_cookies_path(cookies)
    result = prepare.prepare_videos(jobs, pool)
    counts = ", ".join(
        f"{len(names)} {status.replace('_', ' ')}" for status, names in vars(result).items()
    )
    next_step = "" if result.failed else " Next: dvc repro"
    print_result(vars(result), f"{counts}.{next_step}", as_json)
    for name, message in result.failed.items():
        print(f"longplay: {name}: {message}", file=sys.stderr)
    if result.failed:
        raise Exit(1)


def _export_cookies_path(path: Path | None) -> None:
    from longplay.video.cookies import COOKIES_VARIABLE

    if path:
        os.environ[COOKIES_VARIABLE] = str(path)
