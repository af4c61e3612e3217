import gzip
import io
import pickle
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest

from longplay.common.errors import LongplayError
from longplay.video.shards import pack_arrays, pack_clip, read_clips, write_shards
from tests.stored.make_samples import ALIGNMENT, make_control_clip, make_video_clip
from tests.support.stored import (
    BUNDLE_WITHOUT_DIGESTS,
    HUGE_VALUE,
    check_rejected,
    load_shards,
    load_video,
    update_json,
)


def test_sample_video_shards_load(sample_directory):
    (frame_count, (_, actual)), alignment = load_video(sample_directory / "video")
    expected = make_video_clip()
    assert (frame_count, alignment) == (6, ALIGNMENT)
    assert np.abs(actual.frames.astype(int) - expected.frames).mean() < 1
    assert np.array_equal(actual.log_mel, expected.log_mel)
    assert np.array_equal(actual.waveform, expected.waveform)


def test_sample_control_pair_shards_load(sample_directory):
    _, (clip,) = load_shards(sample_directory / "control")
    assert np.array_equal(clip.frames, make_control_clip().frames)
    assert clip.controllable.tolist() == [True, False]


def test_flipped_bit_is_detected_or_does_not_change_clips(copy_sample):
    path = copy_sample("video/00000.tar")
    data = path.read_bytes()
    expected = [vars(clip) for clip in read_clips(path.parent)]
    outcomes = set()
    for offset in np.random.default_rng(0).integers(len(data), size=150).tolist():
        path.write_bytes(data[:offset] + bytes([data[offset] ^ 1]) + data[offset + 1 :])
        try:
            np.testing.assert_equal([vars(clip) for clip in read_clips(path.parent)], expected)
            outcomes.add("unchanged")
        except LongplayError as error:
            outcomes.add(str(error).partition(" is ")[0])
    assert outcomes == {"unchanged", str(path)}


@pytest.mark.parametrize(
    ("filename", "changes", "expected_text"),
    [
        ("shards.json", {"frames": HUGE_VALUE}, None),
        ("shards.json", {"frames": 5}, None),
        ("shards.json", {"shards": HUGE_VALUE}, "00001.tar"),
        ("shards.json", {"shards": -1}, None),
        ("shards.json", {"checksums": []}, "00000.tar"),
        ("alignment.json", {"start_s": 1e300}, None),
        ("alignment.json", {"screen": [0, 0, 0, 0]}, None),
    ],
)
def test_invalid_video_metadata_is_rejected(copy_sample, filename, changes, expected_text):
    path = copy_sample(f"video/{filename}")
    update_json(path, **changes)
    check_rejected(path, expected_text)


def make_oversized_image_members(codec):
    """Return the members of an image whose header declares 28,672 by 28,672 pixels."""
    image = pack_clip(make_control_clip(), codec)[codec]
    width = (80).to_bytes(2)
    height = (210).to_bytes(2)
    size_field = height + width if codec == "jpg" else width + bytes(2) + height
    false_size_field = b"\x70\x00" + bytes(len(size_field) - 4) + b"\x70\x00"
    return {"png": b"", codec: image.replace(size_field, false_size_field, 1)}


def make_npy_header(shape):
    buffer = io.BytesIO()
    header = {"descr": "|b1", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, header)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "members",
    [
        make_oversized_image_members("png"),
        make_oversized_image_members("jpg"),
        {"png": b"BM: another image format"},
        {"steps": b"4"},
        {"footing.npy": make_npy_header((HUGE_VALUE,))},
        {"footing.npy": make_npy_header((2,))},
        {"footing.npy": make_npy_header((2,)).replace(b"}", b"(")},
        pack_arrays(log_mel=np.zeros((2, 47))),
        pack_arrays(log_mel=np.full((2, 48), np.inf)),
    ],
)
def test_inconsistent_shard_member_is_rejected(tmp_path, members):
    write_shards(tmp_path / "control", [pack_clip(make_control_clip(), "png") | members])
    check_rejected(tmp_path / "control/00000.tar")


def test_compressed_or_sparse_shard_is_rejected(copy_sample):
    path = copy_sample("control/00000.tar", BUNDLE_WITHOUT_DIGESTS)
    data = path.read_bytes()
    path.write_bytes(gzip.compress(data))
    check_rejected(path)
    sparse_member = tarfile.TarInfo("0.png")
    sparse_member.pax_headers = {"GNU.sparse.map": "0,0", "GNU.sparse.size": str(HUGE_VALUE)}
    path.write_bytes(sparse_member.tobuf(tarfile.PAX_FORMAT) + data)
    check_rejected(path)


def test_shard_members_are_neither_unpickled_nor_extracted(execution_detector, tmp_path):
    directory = tmp_path / "control"
    sample = pack_clip(make_control_clip(), "png")
    pickle_bytes = pickle.dumps(execution_detector)
    pickle_members = dict.fromkeys(("pkl", "pyd", "pth"), pickle_bytes)
    write_shards(directory, [sample | pickle_members])
    assert load_shards(directory)[0] == 2
    write_shards(directory, [sample | pickle_members | {"x/../../marker.pkl": pickle_bytes}])
    check_rejected(directory / "00000.tar")
    object_array = np.array([execution_detector] * 2)
    write_shards(directory, [sample | pack_arrays(controllable=object_array)])
    check_rejected(directory / "00000.tar")
    assert not execution_detector.marker_path.exists()


def test_shards_are_opened_by_index_and_never_by_url_or_link(copy_sample, execution_detector):
    directory = shutil.copytree(copy_sample("control"), Path("pipe:touch marker #"))
    assert load_shards(directory)[0] == 2
    for shard_names in (["pipe:touch marker"], ["../00000.tar"]):
        path = copy_sample("control/shards.json")
        update_json(path, shards=shard_names)
        check_rejected(path)
    link = tarfile.TarInfo("0.png")
    link.type = tarfile.SYMTYPE
    link.linkname = str(execution_detector.module_path)
    path = copy_sample("control/00000.tar", BUNDLE_WITHOUT_DIGESTS)
    path.write_bytes(link.tobuf() + path.read_bytes())
    check_rejected(path)
    assert not execution_detector.marker_path.exists()
