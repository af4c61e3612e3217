"""An embedder, and the video checkpoints that are made with it."""

import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.numpy import save_file

from longplay.common.arrays import load_arrays
from longplay.embedder.evaluation.bundle import load_bundle
from longplay.imitation.checkpoints import load_checkpoints
from tests.stored.make_samples import GAME, make_control_clip, make_pattern
from tests.support.stored import BUNDLE_WITHOUT_DIGESTS, check_rejected, update_arrays, update_json


def test_sample_embedder_loads_and_embeds(sample_directory):
    bundle = load_bundle(sample_directory / "embedder")
    assert (bundle.metadata.game, bundle.metadata.videos_with_sound) == (GAME, ["stripes"])
    for parameter in (*bundle.embedder.parameters(), *bundle.heads.parameters()):
        assert np.array_equal(parameter.detach(), make_pattern(*parameter.shape))
    output = bundle.embedder(torch.from_numpy(make_control_clip().frames))
    assert output.embedding.norm(dim=1).tolist() == pytest.approx([1, 1])


def test_weights_of_other_network_are_rejected(copy_sample):
    path = copy_sample("embedder/embedder.json")
    update_json(path, network="paper")
    check_rejected(path, expected_text="embedder.safetensors")


def test_sample_video_checkpoints_load(sample_directory):
    checkpoints = load_checkpoints(sample_directory / "checkpoints.safetensors", "longplay")
    assert checkpoints.video_steps.tolist() == [0, 2, 5]
    assert checkpoints.embeddings.argmax(1).tolist() == [0, 1, 2]


def test_newer_version_of_checkpoints_without_digest_is_reported(copy_sample):
    path = copy_sample("checkpoints.safetensors", BUNDLE_WITHOUT_DIGESTS)
    with safe_open(path, "numpy") as file:
        assert file.metadata() == {"version": "1"}
    save_file(load_arrays(path)[1], path, {"version": "2"})
    assert "format version 2" in check_rejected(path)


def test_checkpoints_with_negative_steps_are_rejected(copy_sample):
    path = copy_sample("checkpoints.safetensors")
    update_arrays(path, lambda arrays: {"steps": np.full_like(arrays["steps"], -1)})
    check_rejected(path)
