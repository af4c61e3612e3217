"""The stage `fetch`: download, copy or render one video."""

import shutil

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import recreate_directory
from longplay.envs.trajectory import load_trajectory
from longplay.pipeline.workspace.paths import VIDEOS_DIR
from longplay.pipeline.workspace.sources import locate_source
from longplay.pipeline.workspace.video_list import read_video_list
from longplay.video.simulate import render_capture, sample_capture_style


def run_stage(checkpoint_manager: CheckpointManager, name: str) -> None:
    entry = read_video_list()[name]
    source_path, suffix = locate_source(name, entry)
    with recreate_directory(VIDEOS_DIR / name) as output_directory:
        if entry.is_trajectory:
            style = sample_capture_style(entry.look)
            render_capture(load_trajectory(source_path), style, output_directory / name)
        else:
            shutil.copyfile(source_path, output_directory / f"{name}{suffix}")
