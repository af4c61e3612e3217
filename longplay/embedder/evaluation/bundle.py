"""A trained embedder with its heads and metadata, which can identify its training videos."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from longplay.embedder.evaluation import classifiers
from longplay.embedder.evaluation.classifiers import ConfusionMatrices, load_test_dataset
from longplay.embedder.metadata import EmbedderMetadata
from longplay.embedder.networks.heads import ClassifierHeads
from longplay.embedder.serialization import AnyEmbedder, load_embedder, load_heads
from longplay.embedder.signature import compute_signature, has_shared_content, serialize_signature
from longplay.video.shards import compute_shards_digest


@dataclass(frozen=True)
class EmbedderBundle:
    embedder: AnyEmbedder
    metadata: EmbedderMetadata
    heads: ClassifierHeads | None
    _seen_by_digest: dict[str, bool | None] = field(default_factory=dict, init=False)

    def has_seen(self, shard_directory: Path) -> bool | None:
        """Return whether `shard_directory` has content of a training video.

        Returns None if it matches no signature and some training video has no signature.
        """
        digest = compute_shards_digest(shard_directory)
        if digest in self.metadata.videos.values():
            return True
        if digest not in self._seen_by_digest:
            self._seen_by_digest[digest] = self._match_signatures(shard_directory)
        return self._seen_by_digest[digest]

    def _match_signatures(self, shard_directory: Path) -> bool | None:
        signature = compute_signature(shard_directory)
        stored_signatures = self.metadata.signatures
        if any(has_shared_content(stored, signature) for stored in stored_signatures.values()):
            return True
        return None if self.metadata.videos.keys() - stored_signatures.keys() else False

    def compute_missing_signatures(self, shard_directories: Iterable[Path]) -> Self:
        """Return a copy with missing signatures computed from shards that match by digest."""
        signatures = dict(self.metadata.signatures)
        if not (missing_names := self.metadata.videos.keys() - signatures.keys()):
            return self
        directories_by_digest = {compute_shards_digest(path): path for path in shard_directories}
        for name in missing_names:
            if directory := directories_by_digest.get(self.metadata.videos[name]):
                signatures[name] = serialize_signature(compute_signature(directory))
        return replace(self, metadata=self.metadata.model_copy(update={"signatures": signatures}))

    def compute_confusions(self, shard_directory: Path) -> ConfusionMatrices | None:
        """Evaluate the classifiers on a video. Return None if the bundle has no heads."""
        if not self.heads:
            return None
        is_identical = compute_shards_digest(shard_directory) in self.metadata.videos.values()
        dataset = load_test_dataset(self.heads, shard_directory, holdout_only=is_identical)
        # A training video's audio holdout can be located only in identical shards.
        tests_cmc = bool(self.metadata.videos_with_sound) and (
            is_identical or not self.has_seen(shard_directory)
        )
        return classifiers.compute_confusion_matrices(self.embedder, self.heads, dataset, tests_cmc)


def load_bundle(directory: Path) -> EmbedderBundle:
    embedder, metadata = load_embedder(directory)
    return EmbedderBundle(embedder, metadata, load_heads(directory, metadata))
