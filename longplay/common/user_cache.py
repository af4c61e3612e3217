"""A per-user disk cache of arrays that are slow to compute."""

import hashlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from platformdirs import user_cache_path

from longplay.common import files
from longplay.common.errors import LongplayError

_READ_ERRORS = OSError, BadZipFile, EOFError, KeyError, ValueError, zlib.error
MIN_CACHED_FILE_BYTES = 2**24


def load_or_compute_cached(name: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the cached result of `compute`, or compute it. `name` must identify all its inputs."""
    path = user_cache_path("longplay") / f"{name}.npz"
    # A corrupt entry is recomputed, like a missing one.
    with suppress(*_READ_ERRORS), path.open("rb") as file, np.load(file) as stored:
        return stored["array"]
    try:
        files.check_writable(path)
    except (OSError, LongplayError):
        with _use_temporary_numba_cache():
            return compute()
    array = compute()
    with suppress(OSError), files.write_atomically(path) as temporary_path:
        np.savez_compressed(temporary_path, array=array)
    return array


def get_cached_file_digest(path: Path) -> str:
    """Return the digest of `path`. A large file is read again only if its metadata has changed."""
    stat = path.stat()
    if stat.st_size < MIN_CACHED_FILE_BYTES:
        return files.compute_file_digest(path)
    metadata = path.resolve(), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    key = hashlib.sha256(ascii(metadata).encode()).hexdigest()
    return str(
        load_or_compute_cached(f"digests/{key}", lambda: np.array(files.compute_file_digest(path)))
    )


@contextmanager
def lock_cache_entry(name: str) -> Iterator[None]:
    """Wait for other processes that compute the entry `name`. An unwritable cache has no lock."""
    # Imported here, because it imports asyncio, and most callers of this module take no lock.
    from filelock import FileLock

    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            stack.enter_context(FileLock(user_cache_path("longplay") / f"{name}.lock"))
        yield


@contextmanager
def _use_temporary_numba_cache() -> Iterator[None]:
    """Importing librosa fails if numba can write neither to its package nor to the user cache."""
    with ExitStack() as stack:
        if "NUMBA_CACHE_DIR" not in os.environ:
            os.environ["NUMBA_CACHE_DIR"] = str(
                stack.enter_context(files.make_temporary_directory())
            )
            stack.callback(os.environ.pop, "NUMBA_CACHE_DIR", None)
        yield
