"""The train-embedder stage. It reads only shards, and needs no ffmpeg, emulator, DVC or yt-dlp."""

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import write_csv
from longplay.embedder.config import EmbedderConfig
from longplay.embedder.serialization import save_embedder
from longplay.embedder.training.distributed import init_distributed
from longplay.embedder.training.loop import TrainingShards, make_metadata, train_embedder
from longplay.embedder.training.modules import CONTROLLABILITY_LOSS
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.manifests import read_manifest

# dvc.yaml plots these columns, so they must exist. Those of untrained losses stay empty.
CURVE_COLUMNS = [
    *("step", "tdc_loss", "tdc_accuracy", "cmc_loss", "cmc_accuracy"),
    *("control_loss", CONTROLLABILITY_LOSS, "scene_loss"),
]


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    global_config = load_global_config()
    config = load_config_section("embedder", EmbedderConfig)
    directories = {name: paths.SHARDS_DIR / name for name in read_manifest("training")}
    shards = TrainingShards(list(directories.values()), paths.CONTROL_PAIRS_DIR)
    with init_distributed() as context:
        module, curve = train_embedder(
            shards,
            config,
            global_config.seed,
            context=context,
            checkpoint_manager=checkpoint_manager,
        )
    if context.rank == 0:
        metadata = make_metadata(module, global_config.game, directories)
        save_embedder(module.embedder, metadata, paths.EMBEDDER_DIR, module.heads)
        rows = [dict.fromkeys(CURVE_COLUMNS) | row for row in curve]
        write_csv(paths.PLOTS_DIR / "embedder.csv", rows)
