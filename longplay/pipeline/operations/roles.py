"""The stage `roles`: write the shard manifests, since DVC cannot depend on a subset of videos."""

from longplay.common.checkpointing import CheckpointManager
from longplay.embedder.config import EmbedderConfig
from longplay.pipeline.config import load_config_section
from longplay.pipeline.workspace import video_list
from longplay.pipeline.workspace.manifests import write_manifest
from longplay.pipeline.workspace.paths import SHARDS_DIR
from longplay.video.shards import compute_shards_digest


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    entries = video_list.read_video_list()
    digests = {name: compute_shards_digest(SHARDS_DIR / name) for name in entries}
    write_manifest("all", digests)
    network = load_config_section("embedder", EmbedderConfig).network
    training_names = video_list.get_training_names(entries, network)
    write_manifest("training", {name: digests[name] for name in training_names})
    followed_name = video_list.get_followed_name(entries)
    write_manifest("followed", {followed_name: digests[followed_name]})
