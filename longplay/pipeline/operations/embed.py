"""Embedding a video file or a workspace video."""

from pathlib import Path

import numpy as np

from longplay.common.files import add_path_to_errors, check_output_path, write_atomically
from longplay.embedder.context import embed_video
from longplay.embedder.metadata import METADATA_FILE
from longplay.embedder.serialization import load_embedder
from longplay.envs.frames import STEPS_PER_SECOND
from longplay.envs.rom_ids import resolve_rom_id
from longplay.pipeline.runtime.output_guard import OutputGuard
from longplay.pipeline.workspace.video_list import VideoEntry
from longplay.pipeline.workspace.video_loading import open_video_frames


def compute_video_embeddings(
    entry: VideoEntry, embedder_directory: Path
) -> tuple[np.ndarray, np.ndarray]:
    """Return each step's embedding, and its time in the source in seconds."""
    embedder, metadata = load_embedder(embedder_directory)
    with add_path_to_errors(embedder_directory / METADATA_FILE):
        game = resolve_rom_id(metadata.game)
    with open_video_frames(entry, game) as (start_s, frame_chunks):
        embeddings = embed_video(embedder, frame_chunks, game)
    return embeddings, start_s + np.arange(len(embeddings)) / STEPS_PER_SECOND


def write_video_embeddings(
    entry: VideoEntry, embedder_directory: Path, output_path: Path, force: bool = False
) -> dict[str, float]:
    """Write the arrays `embeddings` and `times` to `output_path`, and return their summary."""
    check_output_path(output_path, ".npz")
    command = ["embed", Path(entry.source), embedder_directory, entry.start, entry.end, entry.crop]
    with OutputGuard(command, force).protect_paths([output_path]):
        embeddings, times_s = compute_video_embeddings(entry, embedder_directory)
        with write_atomically(output_path) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, embeddings=embeddings, times=times_s)
    step_count, embedding_size = embeddings.shape
    return {"steps": step_count, "size": embedding_size, "start_s": float(times_s[0])}
