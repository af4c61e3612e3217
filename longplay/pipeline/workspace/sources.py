"""The source file of a listed video, and the fingerprints that `fetch` and `align` depend on."""

import json
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from longplay.common.errors import LongplayError
from longplay.common.files import read_json, write_json, write_text
from longplay.common.urls import redact_urls
from longplay.common.user_cache import get_cached_file_digest
from longplay.envs.trajectory import load_trajectory
from longplay.pipeline.config import load_global_config
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.dvc_cache import find_fetched_object
from longplay.pipeline.workspace.private_urls import create_missing_url_error, find_complete_url
from longplay.pipeline.workspace.video_list import VideoEntry
from longplay.video.probe import probe_video
from longplay.video.trim import make_trim, validate_trim

_SOURCE_FIELDS = {"source", "look"}  # The fields of an entry that determine the fetched file.


def locate_source(name: str, entry: VideoEntry) -> tuple[Path, str]:
    """Return the path and the file suffix of the source of `entry`.

    The order is: the local file, the fetched copy in DVC's cache, a download. A clone has only
    the second, from `dvc pull`.
    """
    if not entry.is_url and (path := paths.resolve_queued_path(Path(entry.source))).exists():
        return path, path.suffix
    if cached_source := _find_cached_source(name, entry):
        return cached_source
    if not entry.is_url:
        raise _create_missing_source_error(name, entry)
    if (url := find_complete_url(entry.source)) is None:
        raise create_missing_url_error(name)
    # Imported here, so that a local file does not wait for yt-dlp to load.
    from longplay.video.download import download_video

    download_directory = paths.resolve_queued_path(paths.DOWNLOADS_DIR)
    path = download_video(url, download_directory, entry.start, entry.end)
    return path, path.suffix


def has_fetched_file(name: str, entry: VideoEntry) -> bool:
    """Return whether work/videos has a copy of the local file that `entry` names."""
    recorded_source = _read_fingerprint("sources", name).get("source")
    return (paths.VIDEOS_DIR / name).exists() and recorded_source == entry.source


def check_local_source(entry: VideoEntry) -> None:
    """Require a video that contains the entry's trim, or a trajectory of the workspace's game."""
    path = Path(entry.source)
    if not path.is_file():
        source = redact_urls(entry.source)
        raise LongplayError(f"there is no file {source}; name a file, or a URL with https://")
    if not entry.is_trajectory:
        validate_trim(probe_video(path), make_trim(entry.crop, entry.start, entry.end))
    elif (game := load_trajectory(path).game) != (expected_game := load_global_config().game):
        raise LongplayError(f"{entry.source} is a trajectory of {game}, not of {expected_game}")


def write_video_fingerprints(name: str, entry: VideoEntry) -> None:
    """Write the dependencies of `fetch` and `align`, after validating a local source."""
    trim_fingerprint = entry.model_dump(mode="json", include={"start", "end", "crop"})
    source_fingerprint = entry.model_dump(include=_SOURCE_FIELDS)
    if not entry.is_url:
        path = _resolve_tracked_source(name, entry)
        if not path.exists():
            # A clone has no data/videos, but `dvc pull` brings the fetched copy.
            if not (has_fetched_file(name, entry) or _find_cached_source(name, entry)):
                raise _create_missing_source_error(name, entry)
            write_json(paths.FINGERPRINTS_DIR / "trims" / name, trim_fingerprint)
            return
        if path.is_file():
            source_fingerprint["sha256"] = get_cached_file_digest(path)
        # Probing is slow, and a source with recorded fingerprints has passed it.
        recorded = _read_fingerprint("sources", name), _read_fingerprint("trims", name)
        if recorded != (source_fingerprint, trim_fingerprint):
            check_local_source(entry.model_copy(update={"source": str(path)}))
    if entry.is_trajectory:
        source_fingerprint["renderer"] = compute_code_fingerprint("longplay.video.simulate")
    write_json(paths.FINGERPRINTS_DIR / "trims" / name, trim_fingerprint)
    write_text(paths.FINGERPRINTS_DIR / "sources" / name, _format_fingerprint(source_fingerprint))


def remove_stale_fingerprints(names: Collection[str]) -> None:
    """Delete the fingerprints of each video that is not in `names`."""
    for kind in ("sources", "trims"):
        for path in paths.FINGERPRINTS_DIR.glob(f"{kind}/[!.]*"):
            if path.name not in names:
                path.unlink(missing_ok=True)


def _resolve_tracked_source(name: str, entry: VideoEntry) -> Path:
    """Return the path of a local source. It must be in data/, where DVC detects changes."""
    absolute_path = Path(os.path.abspath(entry.source))  # noqa: PTH100
    if not absolute_path.is_relative_to(Path.cwd() / paths.DATA_DIR):
        raise LongplayError(
            f"{paths.DEMOS_FILE}: the source of {name} is neither a URL nor in {paths.DATA_DIR}/; "
            "move it there, or let longplay add copy it"
        )
    return paths.resolve_queued_path(Path(entry.source))


def _find_cached_source(name: str, entry: VideoEntry) -> tuple[Path, str] | None:
    """Return the path and the file suffix of the fetched copy of `entry` in DVC's cache."""
    fingerprint = entry.model_dump(include=_SOURCE_FIELDS)
    if not entry.is_url:
        # The fingerprint of a file includes a hash of the file, which is missing here.
        recorded = _read_fingerprint("sources", name)
        if entry.is_trajectory or not fingerprint.items() <= recorded.items():
            return None
        fingerprint = recorded
    return find_fetched_object(_format_fingerprint(fingerprint).encode())


def _format_fingerprint(fingerprint: dict[str, Any]) -> str:
    """Return the text of a fingerprint file. A change of format reruns every `fetch`."""
    return json.dumps(fingerprint, indent=2, ensure_ascii=False) + "\n"


def _read_fingerprint(kind: str, name: str) -> dict[str, Any]:
    path = paths.FINGERPRINTS_DIR / kind / name
    return read_json(path) if path.exists() else {}


def _create_missing_source_error(name: str, entry: VideoEntry) -> LongplayError:
    return LongplayError(
        f"{entry.source}, the source of {name}, is missing; put it back, or restore the fetched "
        f"copy with dvc checkout fetch@{name} or dvc pull"
    )
