"""What an embedder was trained on, and which videos count as held out. Imports no torch."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ConfigDict, Field

from longplay.common.config import Config
from longplay.common.files import SingleLineText, read_record
from longplay.embedder.config import NetworkName

METADATA_FILE = "embedder.json"
SIGNATURE_ROW_BYTES = 60
# One label per result of `EmbedderBundle.has_seen`, in order of preference for the summary metrics.
TRAINING_LABELS = {False: "held out", None: "unknown", True: "seen in training"}


def _check_signature_length(signature: bytes) -> bytes:
    if not signature or len(signature) % SIGNATURE_ROW_BYTES:
        raise ValueError(
            f"expected a positive multiple of {SIGNATURE_ROW_BYTES} bytes, got {len(signature)}"
        )
    return signature


StoredSignature = Annotated[bytes, AfterValidator(_check_signature_length)]


class EmbedderMetadata(Config):
    """The schema of embedder.json. Field names are its keys."""

    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    network: NetworkName = "longplay"
    game: SingleLineText
    videos: dict[str, str]
    """The digest of each training video's shards, by name."""
    videos_with_sound: list[str]
    """The names of the videos that trained CMC."""
    losses: tuple[str, ...] = ()
    """The names of the losses with a nonzero weight; empty if unknown."""
    signatures: dict[str, StoredSignature] = Field(default_factory=dict, repr=False)
    """Each video's content signature, by name. Embedders from 0.8.0 and earlier have none."""


def read_embedder_metadata(directory: Path) -> EmbedderMetadata:
    return read_record(directory / METADATA_FILE, EmbedderMetadata)


def select_evaluation_videos(seen_in_training: Sequence[bool | None]) -> tuple[list[int], str]:
    """Return the indices of the held-out videos, or else of the next best group, and its label."""
    status = next(status for status in TRAINING_LABELS if status in seen_in_training)
    indices = [index for index, is_seen in enumerate(seen_in_training) if is_seen is status]
    return indices, TRAINING_LABELS[status]


def describe_evaluation_videos(measured_on: str) -> str:
    """Return the phrase that follows a summary metric, for a value of TRAINING_LABELS."""
    return {
        TRAINING_LABELS[False]: "on held-out videos",
        TRAINING_LABELS[None]: "on videos that training may have seen: the embedder stores no "
        "content signatures, so train it again to get a held-out metric",
        TRAINING_LABELS[True]: "on videos seen in training: none is held out",
    }[measured_on]
