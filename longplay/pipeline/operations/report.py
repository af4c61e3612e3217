"""The `report` stage: one HTML page with the results of the pipeline and their diagnosis."""

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import write_text
from longplay.pipeline.profiles import load_pipeline_config
from longplay.pipeline.report.diagnosis import summarize_run
from longplay.pipeline.report.metrics import read_run_metrics
from longplay.pipeline.report.page import render_page
from longplay.pipeline.workspace.paths import REPORT_FILE
from longplay.pipeline.workspace.video_list import get_followed_name, read_video_list


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    config = load_pipeline_config()
    entries = read_video_list()
    metrics = read_run_metrics(config, get_followed_name(entries))
    summary = summarize_run(metrics)
    write_text(REPORT_FILE, render_page(config, entries, metrics, summary))
    print(summary.headline, summary.evidence, *(cause.finding for cause in summary.causes[:1]))
    print(f"Open {REPORT_FILE}")
