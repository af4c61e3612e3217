"""The commands `add` and `remove`, which edit the workspace's video list."""

import logging
import re
import shutil
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, count, repeat
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

from longplay.common import files
from longplay.common.config import parse_config
from longplay.common.errors import LongplayError
from longplay.common.urls import is_web_url, redact_url, redact_urls
from longplay.envs.trajectory import load_trajectory
from longplay.pipeline.workspace import private_urls, video_list
from longplay.pipeline.workspace.paths import DEMOS_FILE, SOURCE_TRAJECTORIES_DIR, SOURCE_VIDEOS_DIR
from longplay.pipeline.workspace.sources import check_local_source, remove_stale_fingerprints
from longplay.pipeline.workspace.video_list import Role, VideoEntry, read_video_list
from longplay.pipeline.workspace.yaml_edit import edit_yaml

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".gif", ".apng", ".flv"),
    *(".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".vob", ".ogv", ".wmv", ".asf", ".nut"),
)
MAX_FRAME_RATE = 1000

YOUTUBE_URL = "https://www.youtube.com/watch?v="
# The YouTube id and the start of gameplay in seconds for each video that Aytar et al. appear to
# have used, as listed by two reimplementations: dojeon-ai/SimTPR and
# seungjaeryanlee/playing-hard-exploration-games-by-watching-youtube.
PAPER_VIDEOS = {
    "montezuma_revenge": {
        "sYbBgkP9aMo": 0.0,
        "6zXXZvVvTFs": 0.6,
        "SuZVyOlgVek": 0.2,
        "2AYaxTiWKoY": 8.8,
        "pF6xCZA72o0": 24.1,
    },
    "pitfall": {"CkDllyETiBA": 25.6, "aAJzamWAFOE": 8.3, "sH4UpYOeDFA": 8.3, "BPYsqj5N_0I": 1.0},
    "private_eye": {
        "zfdov0gmPRM": 14.5,
        "YvaSsTIbvfc": 7.6,
        "3Rqxqrbi9KE": 2.8,
        "jt0YhI_CYUs": 4.3,
    },
}

type NamedEntry = tuple[str | None, VideoEntry]  # A name of None is generated from the source.

logger = logging.getLogger(__name__)


def create_entries(
    arguments: list[str],
    options: dict[str, Any],
    name: str | None,
    is_playlist: bool,
    frame_rate: float | None,
) -> list[NamedEntry]:
    """Return an entry with `options` for each video in `arguments`."""

    def create_entry(source: str) -> VideoEntry:
        return parse_config(VideoEntry, options | {"source": source}, "add")

    # So that a file name can begin with a dash, an unknown option arrives as an argument.
    for argument in arguments:
        if argument.startswith("--") and not Path(argument).exists():
            raise LongplayError(f"there is no option {redact_urls(argument)}; see longplay add -h")
    requested = [create_entry(argument) for argument in dict.fromkeys(arguments)]
    is_followed = requested[0].role == "follow"
    if is_playlist and (is_followed or not all(entry.is_url for entry in requested)):
        raise LongplayError("--playlist takes a URL, and the role train or test")
    expand = _expand_playlist if is_playlist else _expand_directory
    sources = list(dict.fromkeys(source for entry in requested for source in expand(entry.source)))
    if is_followed and len(sources) > 1:
        raise LongplayError(
            f"--role follow takes one video, but got {len(sources)}; add the others separately"
        )
    if frame_rate is not None:
        _check_frame_rate(frame_rate, sources)
    if name is None or (len(sources) == 1 and not is_playlist):
        return [(name, create_entry(source)) for source in sources]
    listed = read_video_list()
    numbered_names = (f"{name}-{number}" for number in count(1))
    unused_names = (numbered for numbered in numbered_names if numbered not in listed)
    return [(next(unused_names), create_entry(source)) for source in sources]


def _check_frame_rate(frame_rate: float, sources: list[str]) -> None:
    if not 1 <= frame_rate <= MAX_FRAME_RATE:
        raise LongplayError(f"--fps is {frame_rate:g}; expected 1 to {MAX_FRAME_RATE}")
    if not any(not is_web_url(source) and Path(source).is_dir() for source in sources):
        raise LongplayError("--fps is only for a directory of PNG frames; leave it out")


def _expand_directory(source: str) -> list[str]:
    """Return the videos and trajectories in the directory `source`, in natural order.

    A directory of numbered frames without any video is one source, as is a file or a URL.
    """
    directory = Path(source)
    if is_web_url(source) or not directory.is_dir():
        return [source]
    # Imported here, since it loads OpenCV.
    from longplay.video.encode import list_frame_files

    paths = [path for path in directory.iterdir() if not path.name.startswith(".")]
    paths.sort(key=_compute_natural_key)
    selected = [path for path in paths if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
    if not selected and list_frame_files(directory):
        return [source]
    selected = [path for path in paths if path in selected or _is_trajectory(path)]
    if not selected:
        raise LongplayError(
            f"{source} has no video, trajectory or numbered PNG frames; "
            "name the files or subdirectories to add"
        )
    if skipped := [path.name for path in paths if path not in selected]:
        logger.warning(
            "Skipped %d other files in %s: %.200s", len(skipped), source, ", ".join(skipped)
        )
    return [str(path) for path in selected]


def _expand_playlist(url: str) -> list[str]:
    """Return the URLs of the available videos of a playlist or channel that are not listed yet."""
    # Imported here, so that adding a file does not wait for yt-dlp to load.
    from longplay.video.playlists import read_playlist

    listed_sources = [entry.source for entry in read_video_list().values() if entry.is_url]
    listed_urls = set(map(private_urls.find_complete_url, listed_sources))
    playlist = read_playlist(url)
    if playlist.skipped_count:
        logger.warning(
            "Skipped %d unavailable entries of %s", playlist.skipped_count, redact_url(url)
        )
    if not (new_urls := [video_url for video_url in playlist.urls if video_url not in listed_urls]):
        raise LongplayError(f"{redact_url(url)} has no video that is not listed yet")
    return new_urls


def _compute_natural_key(path: Path) -> list[str | int]:
    parts = re.split(r"([0-9]+)", path.name.lower())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)]


def _is_trajectory(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        with suppress(LongplayError):
            load_trajectory(path)
            return True
    return False


def create_paper_entries(game: str) -> list[NamedEntry]:
    """Return the paper's videos of `game`: three to train, one to follow, and any other to test."""
    if game not in PAPER_VIDEOS:
        raise LongplayError(f"the paper has no videos of {game}, only of {', '.join(PAPER_VIDEOS)}")
    roles: chain[Role] = chain(repeat("train", 3), ["follow"], repeat("test"))
    entries = [
        VideoEntry(source=YOUTUBE_URL + video_id, role=role, start=start_s)
        for (video_id, start_s), role in zip(PAPER_VIDEOS[game].items(), roles, strict=False)
    ]
    return [(f"paper-{number}", entry) for number, entry in enumerate(entries, start=1)]


def add_videos(
    named_entries: Sequence[NamedEntry], frame_rate: float | None = None
) -> tuple[list[str], list[str]]:
    """Add all of `named_entries` to the video list, or none. Local files are copied to data/.

    A directory of frames is encoded at `frame_rate`. Return the new names, and the names of the
    videos whose role changed from follow to train.
    """
    sources = [entry.source for _, entry in named_entries if not entry.public_url]
    with (
        _lock_and_read_video_list() as listed,
        files.make_temporary_directory() as encoded_directory,
    ):
        references = private_urls.create_references(sources)
        added: dict[str, VideoEntry] = {}
        copies: dict[Path, Path] = {}
        for name, entry in named_entries:
            source = references.get(entry.source, entry.source)
            entry = entry.model_copy(update={"source": source})
            if name is None:
                name = _generate_name(entry, listed.keys() | added.keys())
            video_list.check_video_name(name)
            if name in listed or name in added:
                raise LongplayError(f"there is already a video called {name}; see longplay list")
            if not entry.is_url:
                entry = _encode_if_directory(entry, encoded_directory / name, frame_rate)
                check_local_source(entry)
                copy_path = _get_copy_path(entry)
                copies[copy_path] = Path(entry.source)
                entry = entry.model_copy(update={"source": copy_path.as_posix()})
            added[name] = entry
        demoted_names = []
        if any(entry.role == "follow" for entry in added.values()):
            demoted_names = [name for name, entry in listed.items() if entry.role == "follow"]
        video_list.check_held_out(listed | added)
        with edit_yaml(DEMOS_FILE) as editor:
            for name in demoted_names:
                editor.set_value(["demos", name], "role", "train")
            yaml_entries = {name: _serialize_entry(entry) for name, entry in added.items()}
            editor.insert_entries(["demos"], yaml_entries)
            files.remove_orphaned_temporary_files(SOURCE_VIDEOS_DIR)
            for copy_path, source_path in copies.items():
                with files.write_atomically(copy_path) as temporary_path:
                    shutil.copyfile(source_path, temporary_path)
            private_urls.store_references(references)
    return list(added), demoted_names


def remove_video(name: str) -> None:
    """Delete a video's entry, fingerprints and private URL. Its copy or download stays."""
    with _lock_and_read_video_list() as listed:
        if name not in listed:
            raise LongplayError(f"there is no video called {redact_urls(name)}; see longplay list")
        with edit_yaml(DEMOS_FILE) as editor:
            editor.delete_entry(["demos"], name)
        source = listed.pop(name).source
        if all(entry.source != source for entry in listed.values()):
            private_urls.delete_reference(source)
        remove_stale_fingerprints(listed)


@contextmanager
def _lock_and_read_video_list() -> Iterator[dict[str, VideoEntry]]:
    # First, so that no lock file is left in a directory that is not a workspace.
    read_video_list()
    with private_urls.lock_video_list():
        yield read_video_list()


def _encode_if_directory(
    entry: VideoEntry, output_stem: Path, frame_rate: float | None
) -> VideoEntry:
    """Return `entry`, with a directory of frames replaced by the video encoded from them."""
    if not Path(entry.source).is_dir():
        return entry
    # Imported here, since it loads OpenCV.
    from longplay.video.encode import encode_frame_files, list_frame_files

    output_path = output_stem.with_suffix(".mp4")
    encode_frame_files(list_frame_files(Path(entry.source)), output_path, frame_rate)
    encoded = entry.model_copy(update={"source": str(output_path)})
    try:
        check_local_source(encoded)
    except LongplayError as error:
        raise LongplayError(str(error).replace(encoded.source, entry.source)) from None
    return encoded


def _serialize_entry(entry: VideoEntry) -> dict[str, Any]:
    required_values = {"source": entry.source, "role": entry.role}
    return required_values | entry.model_dump(mode="json", exclude_defaults=True)


def _generate_name(entry: VideoEntry, used_names: Collection[str]) -> str:
    title = Path(entry.source).stem
    if entry.is_url:
        url = urlsplit(entry.source)
        title = parse_qs(url.query).get("v", [Path(unquote(url.path)).stem])[0]
    ascii_title = unicodedata.normalize("NFKD", title).encode("ascii", "ignore").decode()
    slug = "-".join(re.findall(r"[a-z0-9_]+", ascii_title.lower()))[:48]
    if not slug[:1].isalpha():
        slug = f"video-{slug}".rstrip("-")
    candidates = (slug if number == 1 else f"{slug}-{number}" for number in count(1))
    return next(name for name in candidates if name not in used_names)


def _get_copy_path(entry: VideoEntry) -> Path:
    source = Path(entry.source)
    # Trajectories are small enough for git; videos are not.
    directory = SOURCE_TRAJECTORIES_DIR if entry.is_trajectory else SOURCE_VIDEOS_DIR
    # Named by content, so that no copy ever overwrites another video.
    suffix = source.suffix.lower() if source.suffix[1:].isalnum() else ""
    return directory / f"{files.compute_file_digest(source)[:16]}{suffix}"
