"""The `checkpoints` stage: select the checkpoints of the followed video, and draw them."""

import numpy as np

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import read_record
from longplay.common.timestamps import format_timestamp
from longplay.embedder.serialization import load_embedder
from longplay.imitation.checkpoint_selection import extract_video_checkpoints
from longplay.imitation.checkpoints import save_checkpoints, select_periodic_checkpoints
from longplay.imitation.settings import CheckpointConfig
from longplay.pipeline.config import load_config_section
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.manifests import read_followed_name
from longplay.video.alignment.metadata import AlignmentMetadata, make_mid_game_error
from longplay.video.drawing import write_contact_sheet
from longplay.video.shards import read_frames, read_frames_at

MAX_SHEET_TILES = 360


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    name = read_followed_name()
    shard_directory = paths.SHARDS_DIR / name
    alignment = read_record(shard_directory / paths.ALIGNMENT_FILENAME, AlignmentMetadata)
    if alignment.begins == "mid-game":
        raise make_mid_game_error(name)
    embedder, metadata = load_embedder(paths.EMBEDDER_DIR)
    spacing = load_config_section("checkpoints", CheckpointConfig).spacing
    screens = read_frames(shard_directory)
    if embedder.name == "longplay":
        checkpoints = extract_video_checkpoints(embedder, metadata.game, screens, spacing)
    else:
        checkpoints = select_periodic_checkpoints(embedder.compute_frame_embeddings(screens))
    save_checkpoints(checkpoints, paths.VIDEO_CHECKPOINTS_FILE)
    steps = checkpoints.video_steps
    indices = np.linspace(0, len(steps) - 1, min(len(steps), MAX_SHEET_TILES)).round().astype(int)
    captions = [
        f"{index}: {format_timestamp(alignment.get_step_time(steps[index]))}" for index in indices
    ]
    sheet_path = paths.RESULTS_DIR / "checkpoints.png"
    write_contact_sheet(sheet_path, list(read_frames_at(shard_directory, steps[indices])), captions)
    print(f"{name}: {len(steps)} checkpoints, drawn in {sheet_path}")
