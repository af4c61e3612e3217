"""The command `init`: create a workspace, a directory in which `dvc repro` runs."""

import subprocess
from pathlib import Path

from longplay.common.errors import LongplayError
from longplay.common.files import write_text
from longplay.envs.games import DEFAULT_GAME
from longplay.pipeline.profiles import DEFAULT_PROFILE, format_params
from longplay.pipeline.workspace import paths
from longplay.pipeline.workspace.dvc_pipeline import TEMPLATE_DIR, TEMPLATE_PIPELINE_FILE

DVC_FILES = {
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/config.local\n/tmp\n/cache\n",
    ".dvcignore": "__pycache__\n/.longplay/private/\n",
}
GITIGNORE_TEXT = """\
/.longplay/package
/.longplay/*.lock
/.longplay/private/
/data/videos/
/downloads/
/explorers/
/dvc_plots/
/inspect-*.png
/metrics/
/models/
/plots/
/report/
/results/
/work/
"""
VIDEO_LIST_HEADER = """\
# The videos to learn from. Edit this file, or use longplay add and longplay remove.
# role: follow (imitated; exactly one), train, or test (never trained on).
"""


def init_workspace(
    directory: Path, game: str = DEFAULT_GAME, profile: str = DEFAULT_PROFILE, empty: bool = False
) -> bool:
    """Create a workspace without overwriting any file. Return whether it has the sample videos."""
    has_samples = not empty and game == DEFAULT_GAME
    video_list = (TEMPLATE_DIR / "samples.yaml").read_text() if has_samples else "demos: {}\n"
    if profile == "paper":
        # Three videos train, and the fourth is both held out and followed.
        video_list = video_list.replace("role: test", "role: train")
    contents = {Path(name): text for name, text in DVC_FILES.items()} | {
        paths.DVC_PIPELINE_FILE: TEMPLATE_PIPELINE_FILE.read_text(),
        paths.PARAMS_FILE: format_params(game, profile),
        paths.DEMOS_FILE: VIDEO_LIST_HEADER + video_list,
    }
    if has_samples:
        for sample_path in (TEMPLATE_DIR / "runs").glob("sample-*.json"):
            contents[paths.SOURCE_TRAJECTORIES_DIR / sample_path.name] = sample_path.read_text()
    for path in contents:
        if (directory / path).exists():
            raise LongplayError(f"{directory / path} already exists; choose a new directory")
    directory.mkdir(parents=True, exist_ok=True)
    subprocess.run(["git", "init", "--quiet"], cwd=directory, check=True)
    for path, text in contents.items():
        write_text(directory / path, text)
    with (directory / ".gitignore").open("a") as ignore_file:
        ignore_file.write(("\n" if ignore_file.tell() else "") + GITIGNORE_TEXT)
    return has_samples
