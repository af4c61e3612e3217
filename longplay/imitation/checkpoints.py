"""The checkpoint sequence of a video (Aytar et al. 2018), and its file format."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from longplay.common.arrays import is_in_range, load_arrays, matches_schema, save_arrays
from longplay.common.errors import CorruptFileError, LongplayError
from longplay.embedder.config import NetworkName
from longplay.embedder.networks import keypoint, paper
from longplay.imitation.route.geometry import ROOM_DESCRIPTOR_SIZE

CHECKPOINT_PERIOD_STEPS = 16


@dataclass(frozen=True)
class Milestones:
    """The room visits and the P pickups along K checkpoints."""

    room_descriptors: np.ndarray
    """[K, ROOM_DESCRIPTOR_SIZE], unit length."""
    visit_indices: np.ndarray
    """[K]: increases by one at each room change."""
    room_columns: np.ndarray
    """[K]: the exits to the right so far, minus the exits to the left."""
    is_entry_known: np.ndarray
    """[K]: whether the video shows the direction of the exit that led to this visit."""
    pickup_indices: np.ndarray
    """[P]: the first checkpoint after each increase of the video's score."""
    pickup_scores: np.ndarray
    """[P]: that increase."""


@dataclass(frozen=True)
class VideoCheckpoints:
    embeddings: np.ndarray
    """[K, D], unit length."""
    video_steps: np.ndarray
    """[K]: the step of each checkpoint in the aligned video."""
    mean_embedding: np.ndarray | None = None
    """[D]: subtracted from each embedding, in the paper's method only."""
    milestones: Milestones | None = None
    """None in the paper's method, and if the video's rooms cannot be detected."""


# The stored key, dtype and shape of each field.
_MILESTONE_FORMAT = {
    "room_descriptors": ("room_features", np.float32, ("K", ROOM_DESCRIPTOR_SIZE)),
    "visit_indices": ("visit_indices", np.integer, ("K",)),
    "room_columns": ("room_columns", np.integer, ("K",)),
    "is_entry_known": ("is_side_known", np.bool_, ("K",)),
    "pickup_indices": ("pickup_indices", np.integer, ("P",)),
    "pickup_scores": ("pickup_points", np.integer, ("P",)),
}
_STORED_MILESTONE_KEYS = {field: key for field, (key, _, _) in _MILESTONE_FORMAT.items()}
_FILE_KIND = "video checkpoint file"
_CORRUPT_FILE_HINT = "the checkpoints stage makes one"


def center_embeddings(embeddings: np.ndarray, mean_embedding: np.ndarray) -> np.ndarray:
    """Subtract `mean_embedding` from each row, and rescale it to unit length."""
    return normalize(torch.from_numpy(embeddings - mean_embedding)).numpy()


def select_periodic_checkpoints(embeddings: np.ndarray) -> VideoCheckpoints:
    """Return the paper's checkpoints: evenly spaced in time, and centered on the video's mean."""
    steps = np.arange(0, len(embeddings), CHECKPOINT_PERIOD_STEPS)
    mean_embedding = embeddings.mean(axis=0)
    centered_embeddings = center_embeddings(embeddings[steps], mean_embedding)
    return VideoCheckpoints(centered_embeddings, steps, mean_embedding)


def save_checkpoints(checkpoints: VideoCheckpoints, path: Path) -> None:
    arrays = {"embeddings": checkpoints.embeddings, "steps": checkpoints.video_steps}
    if checkpoints.mean_embedding is not None:
        arrays["centre"] = checkpoints.mean_embedding
    if milestones := checkpoints.milestones:
        arrays |= {key: getattr(milestones, field) for field, key in _STORED_MILESTONE_KEYS.items()}
    save_arrays(path, arrays)


def load_checkpoints(path: Path, network: NetworkName | None = None) -> VideoCheckpoints:
    """Load and validate video checkpoints. If `network` is given, they must come from it."""
    _, arrays = load_arrays(path, _FILE_KIND, _CORRUPT_FILE_HINT)
    source_network = "paper" if "centre" in arrays else "longplay"
    size = paper.EMBEDDING_SIZE if source_network == "paper" else keypoint.EMBEDDING_SIZE
    schema: dict = {"embeddings": (np.float32, ("K", size)), "steps": (np.integer, ("K",))}
    if source_network == "paper":
        schema["centre"] = np.float32, (size,)
    has_milestones = "visit_indices" in arrays
    if has_milestones:
        schema |= {key: (dtype, shape) for key, dtype, shape in _MILESTONE_FORMAT.values()}
    steps = arrays.get("steps", np.zeros(0))
    if not (matches_schema(arrays, schema) and len(steps) and is_in_range(steps, 0, np.inf)):
        raise CorruptFileError(path, _FILE_KIND, _CORRUPT_FILE_HINT)
    if network and network != source_network:
        raise LongplayError(
            f"{path} is from the {source_network} network, but the embedder is a {network} "
            "network; give the embedder that made it"
        )
    if not has_milestones:
        return VideoCheckpoints(arrays["embeddings"], steps, arrays.get("centre"))
    milestones = Milestones(**{field: arrays[key] for field, key in _STORED_MILESTONE_KEYS.items()})
    return VideoCheckpoints(arrays["embeddings"], steps, milestones=milestones)
