"""Stores URLs with private parts in one ignored file. All other files contain a reference.

A reference is the URL's public parts plus a random ID in the fragment. A hash in its place would
let anyone with the git repository test guesses of a password.
"""

import json
import secrets
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from filelock import BaseFileLock, FileLock

from longplay.common import files
from longplay.common.config import Config
from longplay.common.errors import LongplayError
from longplay.common.urls import REFERENCE_PARAMETER, has_private_parts, is_youtube_url, redact_url
from longplay.pipeline.workspace import dvc_cache, paths


class PrivateUrls(Config):
    version: int = files.FORMAT_VERSION
    urls: dict[str, str]
    """The complete URL of each reference."""


def lock_video_list() -> BaseFileLock:
    """Return the reentrant lock for edits of the video list and of the private URLs."""
    return FileLock(paths.DEMOS_LOCK_FILE.absolute(), is_singleton=True)


def read_private_urls() -> dict[str, str]:
    path = paths.resolve_queued_path(paths.PRIVATE_URLS_FILE)
    return dict(files.read_record(path, PrivateUrls).urls) if path.exists() else {}


def create_references(sources: Iterable[str]) -> dict[str, str]:
    """Map each of `sources` that has private parts to its stored reference, or to a new one."""
    stored = {url: reference for reference, url in read_private_urls().items()}
    references = {}
    for url in filter(has_private_parts, sources):
        public_url = redact_url(url)
        separator = "&" if "#" in public_url else "#"
        new_reference = f"{public_url}{separator}{REFERENCE_PARAMETER}={secrets.token_hex(6)}"
        references[url] = stored.get(url, new_reference)
    return references


def store_references(references: dict[str, str]) -> None:
    """Store the result of `create_references`."""
    if references:
        new_urls = {reference: url for url, reference in references.items()}
        _write_private_urls(read_private_urls() | new_urls)


def delete_reference(reference: str) -> None:
    urls = read_private_urls()
    if urls.pop(reference, None):
        _write_private_urls(urls)


def find_complete_url(source: str) -> str | None:
    """Return the URL to request for `source`, or None for a reference that is not stored here."""
    if url := read_private_urls().get(source):
        return url
    if REFERENCE_PARAMETER not in parse_qs(urlsplit(source).fragment):
        return source
    # The public parts identify a YouTube video. On another site they could give another video.
    return source.partition("#")[0] if is_youtube_url(source) else None


def create_missing_url_error(name: str) -> LongplayError:
    return LongplayError(
        f"the complete URL of {name} is not in {paths.PRIVATE_URLS_FILE}, which git does not "
        f"share; run dvc pull, or put the complete URL in {paths.DEMOS_FILE} as its source"
    )


def _write_private_urls(urls: dict[str, str]) -> None:
    path = paths.resolve_queued_path(paths.PRIVATE_URLS_FILE)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # The directory ignores itself, whatever the workspace's own ignore files say.
    for ignore_file in (".gitignore", ".dvcignore"):
        files.write_text(path.parent / ignore_file, "*\n")
    files.remove_orphaned_temporary_files(path.parent)
    with files.write_atomically(path) as temporary_path:
        temporary_path.touch(mode=0o600)
        temporary_path.write_text(PrivateUrls(urls=urls).model_dump_json(indent=2), "utf-8")


def migrate_stored_urls(public_urls: Collection[str]) -> None:
    """Replace each private URL outside `public_urls` by its reference, or by its public parts.

    Releases up to 0.8.0 stored them. dvc.lock gets the new hashes, so that no video is fetched
    again. The workspace's files are written last, so that an interrupted migration is repeated.
    """
    record_paths = [
        *paths.FINGERPRINTS_DIR.glob("sources/[!.]*"),
        *paths.SHARDS_DIR.glob(f"*/{paths.PROVENANCE_FILENAME}"),
        *paths.DOWNLOADS_DIR.glob("*/source.json"),
    ]
    urls = {path: _read_url(path) for path in record_paths}
    urls = {path: url for path, url in urls.items() if has_private_parts(url)}
    urls = {path: url for path, url in urls.items() if url not in public_urls}
    if not urls:
        return
    with lock_video_list():
        replacements = {url: redact_url(url) for url in urls.values()}
        replacements |= {url: reference for reference, url in read_private_urls().items()}
        new_contents = {path: _replace_url(path, replacements) for path in urls}
        new_hashes = {
            dvc_cache.compute_md5(path.read_bytes()): dvc_cache.compute_md5(content)
            for path, content in new_contents.items()
        }
        cache_directory = dvc_cache.find_cache_directory()
        new_object_hashes = _copy_cache_objects(cache_directory, replacements)
        if paths.DVC_LOCK_FILE.is_file():
            lock_text = paths.DVC_LOCK_FILE.read_text("utf-8")
            for old_hash, new_hash in (new_hashes | new_object_hashes).items():
                lock_text = lock_text.replace(old_hash, new_hash)
            files.write_text(paths.DVC_LOCK_FILE, lock_text)
        for old_hash in new_object_hashes:
            dvc_cache.get_object_path(cache_directory, old_hash).unlink(missing_ok=True)
        for path, content in new_contents.items():
            files.write_bytes(path, content)


def _read_url(path: Path) -> str:
    """Return the source in a JSON record, or "" if the file is missing or corrupt."""
    with suppress(OSError, ValueError, AttributeError):
        record = json.loads(path.read_bytes())
        return str(record.get("source", record.get("url", "")))
    return ""


def _replace_url(path: Path, replacements: dict[str, str]) -> bytes:
    old_url = _read_url(path)
    old_text = json.dumps(old_url, ensure_ascii=False)
    new_text = json.dumps(replacements.get(old_url, old_url), ensure_ascii=False)
    return path.read_bytes().replace(old_text.encode(), new_text.encode())


def _copy_cache_objects(cache_directory: Path, replacements: dict[str, str]) -> dict[str, str]:
    """Store redacted copies of the objects with a URL in `replacements`, and of their directories.

    Return the new hash for each old one. A cache that is shared keeps other workspaces' objects.
    """
    new_hashes = {}
    suffix = dvc_cache.DIRECTORY_SUFFIX
    for directory_object in list(cache_directory.glob(f"*/*{suffix}")):
        old_hash = dvc_cache.read_directory_object(directory_object).get(paths.PROVENANCE_FILENAME)
        if old_hash is None:
            continue
        record_object = dvc_cache.get_object_path(cache_directory, old_hash)
        if _read_url(record_object) not in replacements:
            continue
        new_hash = _store_object(cache_directory, _replace_url(record_object, replacements))
        listing = directory_object.read_bytes().replace(old_hash.encode(), new_hash.encode())
        directory_hash = directory_object.parent.name + directory_object.name
        new_hashes[old_hash] = new_hash
        new_hashes[directory_hash] = _store_object(cache_directory, listing, suffix)
    return new_hashes


def _store_object(cache_directory: Path, content: bytes, suffix: str = "") -> str:
    object_hash = dvc_cache.compute_md5(content) + suffix
    files.write_bytes(dvc_cache.get_object_path(cache_directory, object_hash), content)
    return object_hash
