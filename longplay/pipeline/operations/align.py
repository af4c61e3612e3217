"""The stage `align`: convert one fetched video to shards."""

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import recreate_directory, write_json, write_record, write_text
from longplay.pipeline.config import load_global_config
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.room_cache import load_room_templates
from longplay.pipeline.workspace.video_list import find_fetched_file, read_video_list
from longplay.video.alignment.align import align_video
from longplay.video.alignment.contact_sheet import draw_alignment_sheet
from longplay.video.drawing import write_image
from longplay.video.probe import probe_video
from longplay.video.shards import write_shards
from longplay.video.trim import make_trim


def run_stage(checkpoint_manager: CheckpointManager, name: str) -> None:
    entry = read_video_list()[name]
    game = load_global_config().game
    video = probe_video(find_fetched_file(name))
    with (
        recreate_directory(paths.SHARDS_DIR / name) as shard_directory,
        align_video(
            video,
            game,
            make_trim(entry.crop, entry.start, entry.end),
            explore_rooms=load_room_templates,
            temporary_root=shard_directory,
            checkpoint_manager=checkpoint_manager,
        ) as result,
    ):
        summary = result.format_summary()
        sheet = draw_alignment_sheet(result, game)
        write_record(shard_directory / paths.ALIGNMENT_FILENAME, result.metadata)
        write_json(shard_directory / paths.PROVENANCE_FILENAME, entry.provenance)
        write_image(shard_directory / paths.ALIGNMENT_SHEET_FILENAME, sheet)
        write_text(shard_directory / paths.ALIGNMENT_SUMMARY_FILENAME, f"{summary}\n")
        write_shards(shard_directory, result.iterate_samples())
    print(f"{name}: {summary}", flush=True)
