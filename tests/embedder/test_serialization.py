"""The stored names of an embedder's weights, and which modules its users import."""

import shutil
import sys

import pytest
from safetensors.torch import load_file

from longplay.embedder import serialization
from longplay.embedder.metadata import EmbedderMetadata
from longplay.pipeline.runtime.fingerprint import PACKAGE_DIR, compute_code_fingerprint
from tests.support.commands import run_command
from tests.support.data import GAME, REPOSITORY_ROOT


@pytest.mark.parametrize(
    ("network", "expected_embedder_keys", "expected_head_keys"),
    [
        ("longplay", {"trunk", "heat", "scene", "footing"}, {"sound", "tdc", "cmc", "action"}),
        ("paper", {"trunk", "dense"}, {"sound", "tdc", "cmc"}),
    ],
)
def test_weights_keep_their_released_keys(
    network, expected_embedder_keys, expected_head_keys, tmp_path
):
    embedder = serialization.EMBEDDER_CLASSES[network]()
    metadata = EmbedderMetadata(network=network, game=GAME, videos={}, videos_with_sound=[])
    serialization.save_embedder(
        embedder, metadata, tmp_path, serialization.HEADS_CLASSES[network]()
    )

    def read_key_prefixes(filename):
        return {key.partition(".")[0] for key in load_file(tmp_path / filename)}

    assert read_key_prefixes("embedder.safetensors") == expected_embedder_keys
    assert read_key_prefixes("classifiers.safetensors") == expected_head_keys
    assert serialization.load_embedder(tmp_path)[0].name == network


def test_serialization_imports_no_slow_library():
    script = "import sys, longplay.embedder.serialization; print(*sys.modules)"
    modules = run_command(REPOSITORY_ROOT, sys.executable, "-c", script).stdout.split()
    assert {"torchvision", "torch._dynamo", "scipy"}.isdisjoint(modules)


@pytest.mark.parametrize(
    ("stage", "unrelated_file"),
    [("train_embedder", "embedder/context.py"), ("cycle", "video/encode.py")],
)
def test_stage_fingerprint_excludes_unrelated_code(stage, unrelated_file, tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    package = shutil.copytree(PACKAGE_DIR, tmp_path / "longplay", ignore=ignore)
    module = f"longplay.pipeline.operations.{stage}"
    expected = compute_code_fingerprint(module, package)
    (package / unrelated_file).write_text("")
    assert compute_code_fingerprint(module, package) == expected
