"""Paths relative to the root of a workspace. dvc.yaml uses the same ones."""

import os
from pathlib import Path

PARAMS_FILE = Path("params.yaml")
DVC_PIPELINE_FILE = Path("dvc.yaml")
DVC_LOCK_FILE = Path("dvc.lock")
DATA_DIR = Path("data")
DEMOS_FILE = DATA_DIR / "demos.yaml"
SOURCE_TRAJECTORIES_DIR = DATA_DIR / "runs"
SOURCE_VIDEOS_DIR = DATA_DIR / "videos"
DOWNLOADS_DIR = Path("downloads")

FINGERPRINTS_DIR = Path(".longplay/fingerprints")
PACKAGE_LINK = Path(".longplay/package")
RESUME_DIR = Path(".longplay/resume")
DEMOS_LOCK_FILE = Path(".longplay/demos.lock")
PRIVATE_URLS_FILE = Path(".longplay/private/urls.json")

VIDEOS_DIR = Path("work/videos")
SHARDS_DIR = Path("work/shards")
MANIFESTS_DIR = Path("work/roles")
ARCHIVE_FILE = Path("work/explore/search.archive")
EXPLORE_TRAJECTORIES_DIR = Path("work/explore/runs")
CONTROL_PAIRS_DIR = Path("work/explore/play")
VIDEO_CHECKPOINTS_FILE = Path("work/checkpoints.safetensors")

MODELS_DIR = Path("models")
EMBEDDER_DIR = MODELS_DIR / "embedder"
IMITATION_AGENT_DIR = MODELS_DIR / "imitation"
ROBUST_AGENT_DIR = MODELS_DIR / "robust"

METRICS_DIR = Path("metrics")
PLOTS_DIR = Path("plots")
RESULTS_DIR = Path("results")
FOLLOW_RESULTS_DIR = RESULTS_DIR / "follow"
RECOVERED_TRAJECTORY_FILE = FOLLOW_RESULTS_DIR / "run.json"
BEYOND_TRAJECTORY_FILE = FOLLOW_RESULTS_DIR / "beyond.json"
ROBUST_RESULTS_DIR = RESULTS_DIR / "robust"
ROBUST_PROGRESS_FILE = ROBUST_RESULTS_DIR / "reach.json"
CYCLE_FIGURES_DIR = RESULTS_DIR / "cycle"
IMITATION_PROGRESS_DIR = RESULTS_DIR / "reached"
IMITATION_PROGRESS_FILE = IMITATION_PROGRESS_DIR / "reach.json"
REPORT_FILE = Path("report/index.html")

# In the shard directory of each video.
ALIGNMENT_FILENAME = "alignment.json"
ALIGNMENT_SHEET_FILENAME = "alignment.jpg"
ALIGNMENT_SUMMARY_FILENAME = "alignment.txt"
PROVENANCE_FILENAME = "made-from.json"

FAILURE_POINT_FILENAME = "spot.png"  # In the directory of a robustified agent.
VERDICT_FILENAME = "verdict.txt"  # In that directory, and beside a recovered trajectory.
STALL_FILENAME = "stall.png"  # Beside a recovered trajectory that does not reach the video's end.
TIME_MATCHES_FILENAME = "moments.csv"  # Times in a recovered trajectory, and in its video.


def resolve_queued_path(path: Path) -> Path:
    """Return `path`, or the original workspace's if a queued DVC experiment lacks it.

    A queued experiment runs in a copy of the workspace without the files that git ignores.
    """
    root = Path(os.environ.get("DVC_ROOT", ".")).resolve()
    is_queued = Path.cwd().is_relative_to(root / ".dvc/tmp")
    return root / path if is_queued and not path.exists() else path
