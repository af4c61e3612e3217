"""Saving and loading an embedder's directory."""

from collections.abc import Callable
from pathlib import Path

from longplay.common.files import write_record
from longplay.common.weights import load_weights, save_weights
from longplay.embedder.config import NetworkName
from longplay.embedder.metadata import METADATA_FILE, EmbedderMetadata, read_embedder_metadata
from longplay.embedder.networks.heads import ClassifierHeads, KeypointHeads, PaperHeads
from longplay.embedder.networks.keypoint import KeypointEmbedder
from longplay.embedder.networks.paper import PaperEmbedder

AnyEmbedder = KeypointEmbedder | PaperEmbedder
WEIGHTS_FILE = "embedder.safetensors"
HEADS_FILE = "classifiers.safetensors"
EMBEDDER_CLASSES: dict[NetworkName, Callable[[], AnyEmbedder]] = {
    "longplay": KeypointEmbedder,
    "paper": PaperEmbedder,
}
HEADS_CLASSES: dict[NetworkName, type[ClassifierHeads]] = {
    "longplay": KeypointHeads,
    "paper": PaperHeads,
}
# The name of each submodule in the keys of a weights file.
STORED_NAMES = {
    "backbone": "trunk",
    "heatmap_head": "heat",
    "scene_head": "scene",
    "controllable_head": "footing",
    "audio_encoder": "sound",
    "motion_encoder": "action",
}


def save_embedder(
    embedder: AnyEmbedder,
    metadata: EmbedderMetadata,
    directory: Path,
    heads: ClassifierHeads | None = None,
) -> None:
    save_weights(embedder, directory / WEIGHTS_FILE, STORED_NAMES)
    if heads:
        save_weights(heads, directory / HEADS_FILE, STORED_NAMES)
    write_record(directory / METADATA_FILE, metadata)


def load_embedder(directory: Path) -> tuple[AnyEmbedder, EmbedderMetadata]:
    metadata = read_embedder_metadata(directory)
    embedder = EMBEDDER_CLASSES[metadata.network]()
    load_weights(embedder, directory / WEIGHTS_FILE, STORED_NAMES)
    return embedder, metadata


def load_heads(directory: Path, metadata: EmbedderMetadata) -> ClassifierHeads | None:
    """Return None if `directory` has no classifier heads, as is the case for an agent's."""
    if not (directory / HEADS_FILE).exists():
        return None
    heads = HEADS_CLASSES[metadata.network]()
    load_weights(heads, directory / HEADS_FILE, STORED_NAMES)
    return heads


def copy_embedder(source_directory: Path, output_directory: Path) -> None:
    embedder, metadata = load_embedder(source_directory)
    save_embedder(embedder, metadata, output_directory, load_heads(source_directory, metadata))
