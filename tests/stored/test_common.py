"""What holds for every format: a corrupt file is rejected by name, and no file is executed."""

import os
import pickle

import numpy as np
import pytest
import torch

from longplay.common.arrays import load_arrays, save_arrays
from longplay.common.errors import LongplayError
from tests.support.commands import get_cli_error
from tests.support.stored import (
    BUNDLE_WITH_DIGESTS,
    BUNDLE_WITHOUT_DIGESTS,
    CURRENT_SAMPLES,
    check_rejected,
    update_json,
)

VERSION_1_AGENT_RECORDS = [
    "imitating/policy.json",
    "robust-route/robust.json",
    "curious/curious.json",
]
ARRAY_FILES = [
    "search.archive",
    "checkpoints.safetensors",
    "embedder/embedder.safetensors",
    "imitating/policy.safetensors",
    "robust-route/policy.safetensors",
    "robust-route/route.safetensors",
    "embedder/classifiers.safetensors",
]
OPTIONAL_FILES = ["search.archive", "embedder/classifiers.safetensors"]
JSON_FILES = [
    "run.json",
    "video/shards.json",
    "video/alignment.json",
    "embedder/embedder.json",
    *VERSION_1_AGENT_RECORDS,
]
VERSIONED_FILES = [
    *((name, BUNDLE_WITH_DIGESTS) for name in ARRAY_FILES + JSON_FILES),
    ("robust-route/agent.json", CURRENT_SAMPLES),
]
CHECKED_FILES = [
    *VERSIONED_FILES,
    ("video/00000.tar", BUNDLE_WITH_DIGESTS),
    ("control/00000.tar", BUNDLE_WITH_DIGESTS),
]
FILES_WITHOUT_DIGESTS = [
    (name, BUNDLE_WITHOUT_DIGESTS)
    for name in ("video/00000.tar", "checkpoints.safetensors", "embedder/embedder.safetensors")
]


def test_equal_arrays_are_saved_as_equal_bytes(tmp_path):
    arrays = {"b": np.arange(6).reshape(2, 3).T, "a": np.array(0.5)}
    description = {"version": "custom", "step": 7}
    path = tmp_path / "first"
    save_arrays(path, arrays, description)
    save_arrays(tmp_path / "second", dict(reversed(arrays.items())), description)
    assert path.read_bytes() == (tmp_path / "second").read_bytes()
    np.testing.assert_equal(load_arrays(path), (description, arrays))


def test_array_digest_covers_description(tmp_path):
    path = tmp_path / "arrays"
    save_arrays(path, {"a": np.array(0.5)}, {"step": 7})
    path.write_bytes(path.read_bytes().replace(b": 7", b": 8"))
    with pytest.raises(LongplayError, match="arrays is corrupt"):
        load_arrays(path)


@pytest.mark.parametrize(("name", "bundle"), CHECKED_FILES + FILES_WITHOUT_DIGESTS)
def test_truncated_foreign_or_missing_file_is_rejected(copy_sample, sample_root, name, bundle):
    path = copy_sample(name, bundle)
    data = path.read_bytes()
    foreign_names = [
        "robust-route/robust.json" if name == "run.json" else "run.json",
        "search.archive" if path.name == "route.safetensors" else "robust-route/route.safetensors",
    ]
    for invalid_data in (
        data[: len(data) // 4],
        data[:1024] if len(data) > 1024 else data[:-3],
        b"",
        b"[" * 10**5,
        *((sample_root / bundle / foreign_name).read_bytes() for foreign_name in foreign_names),
    ):
        path.write_bytes(invalid_data)
        check_rejected(path)
    path.unlink()
    if name in VERSION_1_AGENT_RECORDS:
        check_rejected(path, expected_text="agent.json")
    elif name not in OPTIONAL_FILES:
        check_rejected(path)
    os.mkfifo(path)
    check_rejected(path)


@pytest.mark.parametrize(("name", "bundle"), CHECKED_FILES)
def test_flipped_bit_is_detected(copy_sample, name, bundle):
    path = copy_sample(name, bundle)
    data = bytearray(path.read_bytes())
    # The middle of a small tar file is padding.
    data[600 if path.suffix == ".tar" else len(data) // 2] ^= 0x80
    path.write_bytes(data)
    check_rejected(path)


@pytest.mark.parametrize(("name", "bundle"), VERSIONED_FILES)
def test_newer_format_version_is_reported(copy_sample, name, bundle):
    path = copy_sample(name, bundle)
    if path.suffix == ".json":
        update_json(path, version=2, new_key="new value")
    else:
        path.write_bytes(path.read_bytes().replace(b'version\\": 1', b'version\\": 2'))
    message = check_rejected(path)
    assert "format version 2" in message
    assert "upgrade Longplay" in message


@pytest.mark.parametrize("name", ARRAY_FILES)
def test_missing_or_malformed_array_is_rejected(copy_sample, name):
    path = copy_sample(name)
    description, arrays = load_arrays(path)
    for key in (min(arrays), max(arrays)):
        other_arrays = dict(arrays)
        array = other_arrays.pop(key)
        save_arrays(path, other_arrays, description)
        check_rejected(path)
        nan_array = np.full(array.shape, np.nan, np.float32)
        for invalid_array in (array[None], np.append(array, array), nan_array):
            save_arrays(path, other_arrays | {key: invalid_array}, description)
            check_rejected(path)


def test_execution_detector_detects_unpickling_and_import(execution_detector, run_cli):
    pickle.loads(pickle.dumps(execution_detector))
    execution_detector.marker_path.unlink()
    get_cli_error(run_cli, "curious", "--world", f"{execution_detector.module_name}:Env-v0")
    assert execution_detector.marker_path.exists()


@pytest.mark.parametrize("name", ["imitating/policy.safetensors", "search.archive"])
def test_pickle_file_is_not_unpickled(copy_sample, execution_detector, name):
    path = copy_sample(name)
    torch.save(execution_detector, path)
    check_rejected(path)
    assert not execution_detector.marker_path.exists()
