"""Training videos are recognized by content, and the headline metric excludes them."""

import json
from itertools import islice

import cv2
import numpy as np
import pytest

from longplay.common.errors import LongplayError
from longplay.embedder.evaluation.bundle import EmbedderBundle
from longplay.embedder.metadata import (
    EmbedderMetadata,
    read_embedder_metadata,
    select_evaluation_videos,
)
from longplay.embedder.networks.keypoint import KeypointEmbedder
from longplay.embedder.serialization import save_embedder
from longplay.embedder.signature import compute_signature, has_shared_content, serialize_signature
from longplay.envs.trajectory import iterate_step_screens, load_trajectory
from longplay.video.shards import Clip, compute_shards_digest, pack_clip, write_shards
from tests.support.data import GAME, TRAJECTORY_DIRECTORY


def distort_screen(screen):
    blurred = cv2.resize(cv2.resize(screen, (120, 130)), (160, 210))
    return np.roll(blurred[..., ::-1] // 3 * 2 + 30, (1, -1), axis=(0, 1))


@pytest.fixture(scope="module")
def shard_directories(sample_screens, tmp_path_factory):
    distorted = [distort_screen(screen) for screen in sample_screens]
    videos = {
        "training": sample_screens[:300],
        "distorted": distorted[:300],
        "trimmed": distorted[101:190],
        "overlapping": distorted[230:400],
        "faster": [distorted[int(step)] for step in np.arange(0, 300, 1.25)],
        "later_part": distorted[310:],
        "other_playthrough": islice(
            iterate_step_screens(load_trajectory(TRAJECTORY_DIRECTORY / "sample-b.json")), 300
        ),
        "still": sample_screens[:1] * 60,
    }
    root = tmp_path_factory.mktemp("shards")
    for name, frames in videos.items():
        clips = map(Clip, np.array_split(np.stack(list(frames)), 5))
        write_shards(root / name, (pack_clip(clip, "jpg") for clip in clips))
    return {name: root / name for name in videos}


@pytest.fixture(scope="module")
def stored_signature(shard_directories):
    return serialize_signature(compute_signature(shard_directories["training"]))


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("distorted", True),
        ("trimmed", True),
        ("overlapping", True),
        ("faster", True),
        ("later_part", False),
        ("other_playthrough", False),
        ("still", False),
    ],
)
def test_signature_matches_only_the_same_recording(
    shard_directories, stored_signature, name, expected
):
    signature = compute_signature(shard_directories[name])
    assert has_shared_content(stored_signature, signature) is expected


def test_signature_is_stored_and_its_length_is_checked(stored_signature, tmp_path):
    signatures = {"a": stored_signature}
    metadata = EmbedderMetadata(
        game=GAME, videos={"a": "0"}, videos_with_sound=[], signatures=signatures
    )
    save_embedder(KeypointEmbedder(), metadata, tmp_path)
    assert read_embedder_metadata(tmp_path).signatures == signatures
    record = json.loads((tmp_path / "embedder.json").read_text())
    record["signatures"]["a"] = "AAAA"
    (tmp_path / "embedder.json").write_text(json.dumps(record))
    with pytest.raises(LongplayError, match="multiple of 60 bytes, got 3"):
        read_embedder_metadata(tmp_path)


def test_embedder_without_signatures_reports_unknown_until_they_are_recovered(shard_directories):
    videos = {"a": compute_shards_digest(shard_directories["training"])}
    bundle = EmbedderBundle(
        KeypointEmbedder(), EmbedderMetadata(game=GAME, videos=videos, videos_with_sound=[]), None
    )
    directories = [shard_directories[name] for name in ("training", "trimmed", "later_part")]
    assert [bundle.has_seen(directory) for directory in directories] == [True, None, None]
    recovered = bundle.compute_missing_signatures(directories)
    assert [recovered.has_seen(directory) for directory in directories] == [True, True, False]


@pytest.mark.parametrize(
    ("seen_in_training", "expected"),
    [
        ([True, False, None, False], ([1, 3], "held out")),
        ([True, None], ([1], "unknown")),
        ([True, True], ([0, 1], "seen in training")),
    ],
)
def test_headline_prefers_held_out_videos(seen_in_training, expected):
    assert select_evaluation_videos(seen_in_training) == expected
