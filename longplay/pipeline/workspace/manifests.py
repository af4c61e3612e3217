"""Shard manifests: the aligned videos that a stage reads, each with a digest of its shards."""

from typing import Literal

from longplay.common.config import Config
from longplay.common.files import read_record, write_record
from longplay.pipeline.workspace.paths import MANIFESTS_DIR

ManifestName = Literal["all", "training", "followed"]


class ShardManifest(Config):
    videos: dict[str, str]
    """The digest of the shards for each video name."""


def write_manifest(name: ManifestName, digests: dict[str, str]) -> None:
    manifest = ShardManifest(videos=dict(sorted(digests.items())))
    write_record(MANIFESTS_DIR / f"{name}.json", manifest)


def read_manifest(name: ManifestName) -> dict[str, str]:
    return read_record(MANIFESTS_DIR / f"{name}.json", ShardManifest).videos


def read_followed_name() -> str:
    [name] = read_manifest("followed")
    return name
