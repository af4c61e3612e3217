"""The user cache avoids recomputation, and is optional."""

import os
from hashlib import sha256
from unittest.mock import Mock

import numpy as np

from longplay.common import files, user_cache
from longplay.common.user_cache import (
    get_cached_file_digest,
    load_or_compute_cached,
    lock_cache_entry,
)


def test_cached_array_is_recomputed_only_if_its_file_is_truncated(tmp_path, monkeypatch):
    monkeypatch.setattr(user_cache, "user_cache_path", lambda name: tmp_path / name)
    assert load_or_compute_cached("x", lambda: np.arange(3)).tolist() == [0, 1, 2]
    assert load_or_compute_cached("x", lambda: np.arange(9)).tolist() == [0, 1, 2]
    file = tmp_path / "longplay" / "x.npz"
    file.write_bytes(file.read_bytes()[:-1])
    assert load_or_compute_cached("x", lambda: np.arange(2)).tolist() == [0, 1]


def test_array_is_computed_when_cache_is_unwritable(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(user_cache, "user_cache_path", lambda name: tmp_path / "file" / name)
    assert load_or_compute_cached("x", lambda: np.arange(3)).tolist() == [0, 1, 2]


def test_lock_in_unwritable_cache_is_skipped(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(user_cache, "user_cache_path", lambda name: tmp_path / "file" / name)
    with lock_cache_entry("x"):
        assert load_or_compute_cached("x", lambda: np.arange(2)).tolist() == [0, 1]


def test_numba_gets_writable_directory_when_cache_is_unwritable(tmp_path, monkeypatch):
    def is_numba_cache_writable():
        return np.array(os.access(os.environ["NUMBA_CACHE_DIR"], os.W_OK))

    (tmp_path / "file").touch()
    monkeypatch.setattr(user_cache, "user_cache_path", lambda name: tmp_path / "file" / name)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    assert load_or_compute_cached("x", is_numba_cache_writable)
    assert "NUMBA_CACHE_DIR" not in os.environ


def test_large_file_is_read_again_only_after_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(user_cache, "MIN_CACHED_FILE_BYTES", 1)
    monkeypatch.setattr(files, "compute_file_digest", Mock(wraps=files.compute_file_digest))
    path = tmp_path / "video.mp4"
    for content in (b"first", b"second"):
        path.write_bytes(content)
        for _ in range(2):
            assert get_cached_file_digest(path) == sha256(content).hexdigest()
    assert files.compute_file_digest.call_count == 2
