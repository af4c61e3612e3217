"""Named arrays in one safetensors file, with a description, a format version and a digest."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from longplay.common import files
from longplay.common.errors import CorruptFileError

Arrays = dict[str, np.ndarray]
ArraySchema = Mapping[str, tuple[type[np.generic], tuple[int | str, ...]]]
"""Each array's dtype and shape. A named dimension may have any size, equal in all its uses."""

# The whole header is under one key, because safetensors writes several keys in random order.
_HEADER_KEY = "longplay"
_LEGACY_ARCHIVE_KEY = "longplay_archive"


def save_arrays(
    path: Path, arrays: Mapping[str, np.ndarray], description: Mapping[str, Any] | None = None
) -> None:
    """Write `arrays` and a JSON-serializable `description`. Equal arguments give equal bytes."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    # The digest covers the description as it is read back: tuples as lists, and keys as strings.
    description = json.loads(json.dumps(dict(description or {})))
    digest = _compute_digest(arrays, description)
    header = {"version": files.FORMAT_VERSION, "description": description, "digest": digest}
    files.write_bytes(path, save(arrays, {_HEADER_KEY: json.dumps(header)}))


def load_arrays(
    path: Path, kind: str = "array file", hint: str = "restore it"
) -> tuple[dict[str, Any], Arrays]:
    """Return the description and the arrays. `kind` and `hint` go into a CorruptFileError."""
    files.check_regular_file(path)
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            header = json.loads(
                metadata.get(_HEADER_KEY) or metadata.get(_LEGACY_ARCHIVE_KEY, "{}")
            )
            # Legacy video checkpoints and routes have only a version, and legacy weights nothing.
            legacy_version = json.loads(metadata.get("version", "1"))
            files.check_format_version(path, header.pop("version", legacy_version))
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        if _HEADER_KEY in metadata:
            description = header["description"]
            if header["digest"] == _compute_digest(arrays, description):
                return {**description}, arrays
        elif _LEGACY_ARCHIVE_KEY not in metadata or header.pop("digest") == _compute_digest(arrays):
            return header, arrays
    except (SafetensorError, AttributeError, KeyError, TypeError, ValueError, RecursionError):
        pass
    raise CorruptFileError(path, kind, hint)


def matches_schema(arrays: Arrays, schema: ArraySchema) -> bool:
    """Return whether `arrays` has exactly the arrays of `schema`, with only finite values."""
    if arrays.keys() != schema.keys():
        return False
    named_sizes: dict[str, int] = {}
    for name, (dtype, shape) in schema.items():
        array = arrays[name]
        # An array built from an empty list of rows has no further dimensions.
        shape = shape[:1] if array.shape == (0,) else shape
        expected_shape = tuple(
            named_sizes.setdefault(size, actual_size) if isinstance(size, str) else size
            for size, actual_size in zip(shape, array.shape, strict=False)
        )
        if array.ndim != len(shape) or array.shape != expected_shape:
            return False
        if not np.issubdtype(array.dtype, dtype):
            return False
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            return False
    return True


def is_in_range(array: np.ndarray, start: Any, stop: Any) -> bool:
    """Return whether every element is in the half-open interval [start, stop)."""
    return bool(((start <= array) & (array < stop)).all())


def _compute_digest(arrays: Mapping[str, np.ndarray], description: object = None) -> str:
    """Return a SHA-256 digest. Without `description` it covers only values, as in legacy files."""
    digest = hashlib.sha256()
    names = sorted(arrays)
    if description is not None:
        signatures = [(name, arrays[name].dtype.name, arrays[name].shape) for name in names]
        digest.update(json.dumps([description, signatures]).encode())
    for name in names:
        digest.update(arrays[name].ravel().data)
    return digest.hexdigest()
