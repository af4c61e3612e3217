import errno
import os
import subprocess
import sys
import tempfile

import ffmpeg
import pytest

from longplay.common.files import (
    check_directory_unused,
    make_temporary_directory,
    write_atomically,
    write_text,
)
from longplay.video.ffmpeg import write_with_ffmpeg

KILLED_IN_TEMPORARY_DIRECTORY = """
import os
from longplay.common.files import make_temporary_directory
with make_temporary_directory() as directory:
    (directory / "sound.raw").write_bytes(b"1234")
    os.kill(os.getpid(), 9)
"""
KILLED_WHILE_WRITING = """
import os, sys, pathlib
from longplay.common.files import write_atomically
with write_atomically(pathlib.Path(sys.argv[1])) as temporary_path:
    temporary_path.write_text("partial")
    os.kill(os.getpid(), 9)
"""


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    return tmp_path


def test_temporary_directory_of_killed_process_is_removed_by_next_call(temporary_root):
    subprocess.run([sys.executable, "-c", KILLED_IN_TEMPORARY_DIRECTORY], check=False)
    assert [path.name for path in temporary_root.glob("*/*")] == ["sound.raw"]
    with make_temporary_directory() as directory:
        assert list(temporary_root.iterdir()) == [directory]
    assert list(temporary_root.iterdir()) == []


def test_temporary_directory_preserves_active_and_unrelated_directories(temporary_root):
    unrelated = temporary_root / "longplay-notes"
    unrelated.mkdir()
    with make_temporary_directory() as outer, make_temporary_directory() as inner:
        assert set(temporary_root.iterdir()) == {unrelated, outer, inner}


@pytest.mark.parametrize(
    ("rerun", "expected_names"),
    [
        (lambda directory: write_text(directory / "b.json", "{}"), ["b.json"]),
        (check_directory_unused, []),
    ],
)
def test_unfinished_output_of_killed_process_is_removed_by_rerun(tmp_path, rerun, expected_names):
    subprocess.run([sys.executable, "-c", KILLED_WHILE_WRITING, tmp_path / "a.mp4"], check=False)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["partial"]
    rerun(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == expected_names


def test_unfinished_outputs_of_live_process_and_other_host_are_preserved(tmp_path):
    other_host_file = tmp_path / ".unfinished-999999999@000000-c.json"
    other_host_file.touch()
    with write_atomically(tmp_path / "a.json") as temporary_path:
        temporary_path.write_text("[]")
        write_text(tmp_path / "b.json", "{}")
    assert (tmp_path / "a.json").read_text() == "[]"
    assert other_host_file.exists()


@pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="needs Linux's /dev/full")
@pytest.mark.parametrize("container", ["mp4", "matroska", "avi"])
def test_video_smaller_than_write_buffer_fails_on_full_disk(container):
    source = ffmpeg.input("pipe:", format="rawvideo", pix_fmt="rgb24", s="16x16")
    job = source.output("/dev/full", format=container)
    with pytest.raises(OSError, match="No space") as error_info:
        write_with_ffmpeg(job, "not written", [bytes(16 * 16 * 3)] * 2)
    assert error_info.value.errno == errno.ENOSPC
