import errno
import json
import random
from collections import Counter, defaultdict, deque
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch

from longplay.common.checkpointing import CHECKPOINT_FILE, CheckpointManager
from longplay.common.state import (
    UnsupportedStateError,
    decode_state,
    encode_state,
    get_state,
    load_state,
)
from tests.support.resuming import check_resumes


def test_plain_data_survives_encoding_with_its_types():
    expected = {
        (1, b"key"): deque([Counter("xx"), {3}, None, 2**100], maxlen=5),
        "records": np.ones(2, [("x", "<f2", 3)]),
        "scalars": [np.float32(0.1), bytearray(b"ab"), 0.1, True],
    }
    actual = decode_state(encode_state(expected))
    assert repr(actual) == repr(expected)


def test_tensor_keeps_its_memory_layout():
    expected = torch.rand(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    actual = decode_state(encode_state(expected))
    assert torch.equal(actual, expected)
    assert actual.stride() == expected.stride()


def test_overlapping_and_strided_views_survive_encoding():
    row = torch.arange(6.0)
    for expected in (row.expand(2, 6), row[::2], row.unfold(0, 3, 1), row[:0]):
        assert torch.equal(decode_state(encode_state(expected)), expected)


def test_generators_modules_and_dicts_are_loaded_in_place():
    def build_objects(seed):
        torch.manual_seed(seed)
        layers = [torch.nn.Linear(2, 1)]
        return {"rng": np.random.default_rng(seed), "layers": layers, "lists": defaultdict(list)}

    saved, loaded = build_objects(0), build_objects(1)
    saved["lists"]["a"].append(1)
    rng, (layer,), lists = loaded.values()
    load_state(loaded, decode_state(encode_state(get_state(saved))))
    assert rng.random() == saved["rng"].random()
    assert torch.equal(layer.weight, saved["layers"][0].weight)
    assert (lists["a"], lists["missing"]) == ([1], [])


@pytest.mark.parametrize("node", [["object", "subprocess:Popen", {}], ["array", [0, "'|O'", [0]]]])
def test_decoding_rejects_objects_and_object_arrays(node):
    tree = np.frombuffer(json.dumps(node).encode(), np.uint8)
    with pytest.raises(UnsupportedStateError):
        decode_state(encode_state(None) | {"tree": tree})


def test_unsupported_state_is_reported_without_stopping_the_run(tmp_path, caplog):
    manager = CheckpointManager(tmp_path)
    with manager.save_periodically(rng=random.Random(0)) as save_if_due:
        save_if_due(force=True)
    assert "random.Random cannot be saved" in caplog.text
    assert not manager.has_checkpoints()


def test_full_disk_keeps_previous_checkpoint(tmp_path, monkeypatch):
    def write_partially(path, data):
        with path.open("wb") as file:
            file.write(data[:10])
        raise OSError(errno.ENOSPC, "full")

    manager, counter = CheckpointManager(tmp_path), {"steps": 1}
    with manager.save_periodically(counter=counter) as save_if_due:
        save_if_due(force=True)
        counter["steps"] = 2
        monkeypatch.setattr(Path, "write_bytes", write_partially)
        with pytest.raises(OSError, match="full"):
            save_if_due(force=True)
    assert manager.load_latest(counter=counter)
    assert counter == {"steps": 1}
    assert list(tmp_path.iterdir()) == [tmp_path / CHECKPOINT_FILE]


def test_corrupt_checkpoint_is_named_and_ignored(tmp_path, caplog):
    manager, path = CheckpointManager(tmp_path), tmp_path / CHECKPOINT_FILE
    manager.load_or_compute(lambda: np.arange(3))
    path.write_bytes(path.read_bytes()[:-1] + b"x")
    assert manager.load_or_compute(lambda: "recomputed") == "recomputed"
    assert str(path) in caplog.text


def test_map_resumable_skips_finished_jobs(tmp_path, monkeypatch):
    requests = []

    def compute_results(jobs):
        requests.append(jobs)
        return jobs

    def map_jobs(manager):
        return list(manager.map_resumable(compute_results, range(5)))

    check_resumes(tmp_path, monkeypatch, map_jobs, saved_at=3)
    assert requests == [range(5), range(3, 5)]


def test_named_results_are_computed_once_in_any_order(tmp_path):
    manager, results = CheckpointManager(tmp_path), iter(range(4))
    actual = [manager.get_child(name).load_or_compute(partial(next, results)) for name in "abba"]
    assert actual == [0, 1, 1, 0]
