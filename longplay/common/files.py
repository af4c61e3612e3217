"""Atomic writes, temporary directories, output path checks and versioned JSON records."""

import csv
import fcntl
import hashlib
import json
import os
import re
import shutil
import socket
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from glob import glob
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from longplay.common.config import Config, parse_config
from longplay.common.errors import LongplayError

FORMAT_VERSION = 1
MAX_JSON_BYTES = 100_000_000  # A six-hour trajectory with a new action on every frame has 12 MB.
_TEMPORARY_PREFIX = ".unfinished-"
_TEMPORARY_NAME_PATTERN = re.compile(
    re.escape(_TEMPORARY_PREFIX) + r"(?P<pid>\d{1,9})(@(?P<host_id>[0-9a-f]{6}))?-(?P<name>.+)",
    re.DOTALL,
)
_HOST_ID = hashlib.sha256(os.fsencode(socket.gethostname())).hexdigest()[:6]
_CONTROL_CHARACTERS = r"\x00-\x1f\x7f-\x9f"
SingleLineText = Annotated[str, Field(pattern=f"^[^{_CONTROL_CHARACTERS}]*$")]
"""Stored text that is safe to quote in a message."""

replace_hook: ContextVar[Callable[[Path, Path], None] | None] = ContextVar(
    "replace_hook", default=None
)
"""`write_atomically` calls it with the finished temporary file and the destination. May raise."""


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    remove_sibling_temporary_files(path)
    temporary_path = path.with_name(f"{_TEMPORARY_PREFIX}{os.getpid()}@{_HOST_ID}-{path.name}")
    try:
        yield temporary_path
        if hook := replace_hook.get():
            hook(temporary_path, path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def remove_orphaned_temporary_files(directory: Path) -> None:
    """Remove the temporary files that killed processes left anywhere under `directory`."""
    # Unlike Path.glob, this function skips directories that disappear during the search.
    for name in glob(f"**/{_TEMPORARY_PREFIX}*", root_dir=directory, recursive=True):  # noqa: PTH207
        if match := _TEMPORARY_NAME_PATTERN.fullmatch(Path(name).name):
            _remove_if_orphaned(directory / name, int(match["pid"]))


def remove_sibling_temporary_files(path: Path) -> None:
    """Remove the temporary files that killed processes left in the directory of `path`.

    A PID from another host cannot be checked here, so that host's files are removed only if their
    destination is `path`.
    """
    for temporary_path in path.parent.glob(f"{_TEMPORARY_PREFIX}*"):
        match = _TEMPORARY_NAME_PATTERN.fullmatch(temporary_path.name)
        if match and (match["host_id"] in (None, _HOST_ID) or match["name"] == path.name):
            _remove_if_orphaned(temporary_path, int(match["pid"]))


def _remove_if_orphaned(temporary_path: Path, pid: int) -> None:
    with suppress(OSError):
        try:
            os.kill(pid, 0)
        except ProcessLookupError:
            temporary_path.unlink()


@contextmanager
def make_temporary_directory() -> Iterator[Path]:
    """Yield a new directory in $TMPDIR that is removed when the block ends.

    The process holds a lock on the directory. A directory whose process was killed is unlocked,
    and the next call removes it.
    """
    # Locks on directories are local to a host, and $TMPDIR may be shared between hosts.
    prefix = f"longplay-temporary-{_HOST_ID}-"
    for stale_directory in Path(tempfile.gettempdir()).glob(f"{prefix}*"):
        with suppress(OSError), _lock_directory(stale_directory, fcntl.LOCK_EX | fcntl.LOCK_NB):
            shutil.rmtree(stale_directory)
    with ExitStack() as stack:
        while True:
            directory = Path(tempfile.mkdtemp(prefix=prefix))
            # Another process can remove the directory before it is locked.
            with suppress(FileNotFoundError):
                stack.enter_context(_lock_directory(directory, fcntl.LOCK_EX))
            if directory.exists():
                break
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        yield directory


@contextmanager
def _lock_directory(directory: Path, operation: int) -> Iterator[None]:
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, operation)
        yield
    finally:
        os.close(descriptor)


@contextmanager
def recreate_directory(directory: Path) -> Iterator[Path]:
    """Yield `directory`, emptied. It is removed if the block fails."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    try:
        yield directory
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise


def check_writable(path: Path) -> None:
    """Fail if the file `path` cannot be written, before the work that produces it starts."""
    if path.is_dir():
        raise LongplayError(f"{path} is a directory; name a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise LongplayError(f"{path.parent} is not writable; choose another directory")
    remove_sibling_temporary_files(path)


def check_directory_unused(directory: Path, force: bool = False) -> None:
    """Fail unless `directory` is writable and, without `force`, new or empty."""
    if directory.is_file():
        raise LongplayError(f"{directory} is in use as a file; choose a new or empty directory")
    # No file has this name: the checks apply to its directory.
    placeholder = directory / _TEMPORARY_PREFIX
    remove_sibling_temporary_files(placeholder)
    if not force and any(directory.glob("*")):
        raise LongplayError(
            f"{directory} is in use; choose a new or empty directory, or add --force"
        )
    check_writable(placeholder)


def check_output_path(path: Path, *suffixes: str) -> None:
    """Check that `path` is writable and has one of `suffixes`, so a typo overwrites no input."""
    if path.suffix.lower() not in suffixes:
        raise LongplayError(f"{path} must end in {' or '.join(suffixes)}")
    check_writable(path)


def check_regular_file(path: Path) -> None:
    """Fail unless `path` is a regular file. Reading a pipe or a device might never end."""
    if not path.is_file():
        reason = "Not a file" if path.exists() else "No such file or directory"
        raise LongplayError(f"{path}: {reason}")


def check_format_version(path: Path, version: object) -> None:
    if version not in (FORMAT_VERSION, str(FORMAT_VERSION)):
        raise LongplayError(
            f"{path} has format version {version!r:.20}; upgrade Longplay to read it"
        )


def write_bytes(path: Path, content: bytes) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_json(path: Path, values: Mapping[str, Any], indent: int | None = 2) -> None:
    write_text(path, json.dumps(values, indent=indent, ensure_ascii=False) + "\n")


def write_csv(path: Path, rows: Sequence[Mapping[str, float | None]]) -> None:
    """Write `rows`, rounded to 4 decimals, with the keys of the last row as the columns."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[-1]), lineterminator="\n")
        writer.writeheader()
        for row in rows:
            writer.writerow(
                {name: round(value, 4) if value else value for name, value in row.items()}
            )


def write_record(path: Path, record: Config, indent: int | None = 2) -> None:
    """Write `record` as JSON with the format version. A field's alias is its stored key."""
    write_json(path, {"version": FORMAT_VERSION, **record.model_dump(mode="json")}, indent)


def read_record[C: Config](path: Path, model: type[C]) -> C:
    """Read a file written by `write_record`. A file without a version has version 1."""
    values = read_json(path)
    if isinstance(values, dict):
        check_format_version(path, values.pop("version", 1))
    return parse_record(model, values, path)


def parse_record[C: Config](model: type[C], values: object, path: Path) -> C:
    """Validate `values`, which were read from `path`, as a `model`."""
    try:
        return parse_config(model, values, path)
    except LongplayError as error:
        # The message may quote a key, and a corrupt key may contain any character.
        raise LongplayError(re.sub(f"[{_CONTROL_CHARACTERS}]", "?", str(error))) from None


def read_json(path: Path) -> Any:
    """Parse the file `path`, which is rejected unread if it is larger than MAX_JSON_BYTES."""
    check_regular_file(path)
    if (byte_count := path.stat().st_size) > MAX_JSON_BYTES:
        raise LongplayError(
            f"{path} has {byte_count:,} bytes, but the limit for a trajectory or another JSON "
            f"file is {MAX_JSON_BYTES:,}; check that this is the intended file"
        )
    try:
        return json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise LongplayError(f"{path} is not valid JSON: {error}") from None


@contextmanager
def add_path_to_errors(path: Path) -> Iterator[None]:
    """Prefix `path` to any LongplayError of a block that validates the contents of `path`."""
    try:
        yield
    except LongplayError as error:
        raise LongplayError(f"{path}: {error}") from None


def compute_file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
