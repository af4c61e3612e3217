"""Prevents a command from overwriting a file that it did not write.

The user cache has a record for each output path, with digests of the command and of the content.
A command may replace a file only if both match. A file can lack a record because it is from 0.8.0,
was moved, or the cache was cleared. It is then replaced only by identical bytes.
"""

import filecmp
import hashlib
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from platformdirs import user_cache_path

from longplay.common import files
from longplay.common.config import Config
from longplay.common.errors import LongplayError

RESULT_SUFFIXES = (".csv", ".json", ".png", ".safetensors")
"""In an output directory, other files, such as notes and logs, do not stop a job from resuming."""
SIGNATURE_SEARCH_BYTES = 2**22  # At each end of a file.
# Our encoder settings omit the version that ffmpeg otherwise writes after "Lavc".
VIDEO_ENCODER_TAG = b"Lavc lib"
MATPLOTLIB_TAG = b"Software\0Matplotlib"


class OutputRecord(Config):
    command_digest: str
    budget: tuple[int, ...]
    content_digests: tuple[str, ...]
    """The digests of the new file and of the replaced one, since a kill can leave either."""


class OutputGuard:
    """Decides which existing files one command may replace.

    `command` has the command's name and the arguments that select its result. `budget` has those
    that may grow from one call to the next. With `force`, every file may be replaced.
    """

    def __init__(self, command: Sequence[object], force: bool, budget: Sequence[int] = ()) -> None:
        resolved = [part.resolve() if isinstance(part, Path) else part for part in command]
        self._command_digest = hashlib.sha256(ascii(resolved).encode()).hexdigest()
        self._force = force
        self._budget = tuple(budget)

    @contextmanager
    def protect_paths(self, paths: Iterable[Path]) -> Iterator[None]:
        """Check `paths` now, and again whenever the block replaces one of them."""
        protected = {_resolve_parent(path): path for path in paths}
        for path in protected.values():
            files.check_writable(path)
            self._check_before_work(path)
        with self._check_replacements(lambda location: location in protected):
            yield

    @contextmanager
    def protect_directory(self, directory: Path) -> Iterator[None]:
        """Check the result files in `directory` now, and any file when the block replaces it."""
        for path in sorted(directory.glob("*")):
            if path.suffix in RESULT_SUFFIXES:
                self._check_before_work(path)
        resolved = directory.resolve()
        with self._check_replacements(lambda location: location.parent == resolved):
            yield

    def may_be_own_output(self, path: Path) -> bool:
        """Return whether this command may have written `path`, which has no record."""
        return has_longplay_signature(path)

    def is_safe_replacement(self, path: Path, new_file: Path) -> bool:
        """Return whether `new_file` may replace `path`, which has no record or a larger budget."""
        return filecmp.cmp(path, new_file, shallow=False)

    def _check_before_work(self, path: Path) -> None:
        if self._force or not os.path.lexists(path):
            return
        if not path.is_file():
            raise _make_overwrite_error(path)
        record = read_output_record(path)
        if not (self._matches_record(path, record) if record else self.may_be_own_output(path)):
            raise _make_overwrite_error(path)

    def _matches_record(self, path: Path, record: OutputRecord) -> bool:
        is_same_command = record.command_digest == self._command_digest
        return is_same_command and files.compute_file_digest(path) in record.content_digests

    @contextmanager
    def _check_replacements(self, is_protected: Callable[[Path], bool]) -> Iterator[None]:
        def check_replacement(new_file: Path, path: Path) -> None:
            if is_protected(_resolve_parent(path)):
                self._record_replacement(path, new_file)

        token = files.replace_hook.set(check_replacement)
        try:
            yield
        finally:
            files.replace_hook.reset(token)

    def _record_replacement(self, path: Path, new_file: Path) -> None:
        self._check_before_work(path)
        content_digests = [files.compute_file_digest(new_file)]
        if not self._force and path.exists():
            record = read_output_record(path)
            is_continuation = record and all(map(operator.ge, self._budget, record.budget))
            if not (is_continuation or self.is_safe_replacement(path, new_file)):
                raise _make_overwrite_error(path)
            content_digests.append(files.compute_file_digest(path))
        record = OutputRecord(
            command_digest=self._command_digest,
            budget=self._budget,
            content_digests=tuple(content_digests),
        )
        with suppress(OSError):
            files.write_record(_get_record_path(path), record)


def read_output_record(path: Path) -> OutputRecord | None:
    """Return the record of the output `path`, or None if it is missing or unreadable."""
    with suppress(LongplayError, OSError):
        return files.read_record(_get_record_path(path), OutputRecord)
    return None


def _get_record_path(path: Path) -> Path:
    name = hashlib.sha256(os.fsencode(_resolve_parent(path))).hexdigest()
    return user_cache_path("longplay") / "outputs" / name[:2] / f"{name[2:]}.json"


def _resolve_parent(path: Path) -> Path:
    """Resolve only the directory of `path`, since a symbolic link there is itself replaced."""
    return path.parent.resolve() / path.name


def _make_overwrite_error(path: Path) -> LongplayError:
    return LongplayError(
        f"{path} already exists and is not this command's own output; "
        "choose another path, or add --force to replace it"
    )


def has_longplay_signature(path: Path) -> bool:
    """Return whether the video, image or embeddings file `path` appears to be Longplay's."""
    suffix = path.suffix.lower()
    if suffix == ".npz":
        with suppress(BadZipFile), ZipFile(path) as archive:
            return archive.namelist() == ["embeddings.npy", "times.npy"]
        return False
    with path.open("rb") as file:
        head = file.read(SIGNATURE_SEARCH_BYTES)
        file.seek(max(path.stat().st_size - SIGNATURE_SEARCH_BYTES, 0))
        tail = file.read()
    if suffix == ".png":
        return MATPLOTLIB_TAG in head or _is_contact_sheet(path)
    return VIDEO_ENCODER_TAG in head or VIDEO_ENCODER_TAG in tail


def _is_contact_sheet(path: Path) -> bool:
    # Imported here, so that a search without figures does not load OpenCV.
    import cv2

    from longplay.video.drawing import BORDER_COLOR

    pixels = cv2.imread(str(path))
    if pixels is None:
        return False
    # The background of a caption. A pyramid-shaped room map has no caption in its corner.
    return BORDER_COLOR in (tuple(pixels[0, 0]), tuple(pixels[0, pixels.shape[1] // 2]))
