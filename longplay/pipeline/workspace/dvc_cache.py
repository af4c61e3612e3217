"""Reads DVC's local cache, in which the MD5 hash of its content names each object."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from longplay.common.errors import LongplayError
from longplay.pipeline.workspace.paths import DVC_LOCK_FILE

if TYPE_CHECKING:
    from dvc.repo import Repo

DIRECTORY_SUFFIX = ".dir"  # Such an object lists the name and hash of each file of a directory.


def compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()


@contextmanager
def open_repo() -> Iterator["Repo"]:
    """Yield the workspace's DVC repository, and convert its errors to LongplayError."""
    # Imported here, since DVC takes a second to load and few commands need it.
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    try:
        with Repo() as repo:
            yield repo
    except DvcException as error:
        raise LongplayError(f"DVC failed: {' '.join(str(error).split()):.300}") from None


def find_cache_directory() -> Path:
    """Return the directory of the objects, which DVC's `cache.dir` option can move."""
    with open_repo() as repo:
        return Path(repo.cache.local.path)


def get_object_path(cache_directory: Path, object_hash: str) -> Path:
    return cache_directory / object_hash[:2] / object_hash[2:]


def read_directory_object(path: Path) -> dict[str, str]:
    """Return the hash of each file in a directory object, or {} if it is missing or corrupt."""
    try:
        return {entry["relpath"]: entry["md5"] for entry in json.loads(path.read_bytes())}
    except (FileNotFoundError, ValueError, KeyError):
        return {}


def find_fetched_object(fingerprint: bytes) -> tuple[Path, str] | None:
    """Return the cache object and file suffix of the video that was fetched for `fingerprint`.

    dvc.lock says which output belongs to which source. The file in work/videos does not: it can
    be from an earlier source, and DVC deletes it before it reruns the stage.
    """
    fingerprint_hash = compute_md5(fingerprint)
    if not DVC_LOCK_FILE.is_file() or fingerprint_hash not in DVC_LOCK_FILE.read_text("utf-8"):
        return None
    from dvc.utils.serialize import load_yaml

    cache_directory = find_cache_directory()
    for stage_name, stage in load_yaml(DVC_LOCK_FILE)["stages"].items():
        dependency_hashes = [dependency.get("md5") for dependency in stage.get("deps", [])]
        if stage_name.startswith("fetch@") and fingerprint_hash in dependency_hashes:
            directory_object = get_object_path(cache_directory, stage["outs"][0]["md5"])
            for file_name, file_hash in read_directory_object(directory_object).items():
                if (path := get_object_path(cache_directory, file_hash)).is_file():
                    return path, Path(file_name).suffix
    return None
