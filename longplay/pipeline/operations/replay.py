"""The command `replay`: verify a trajectory's score in the emulator."""

from contextlib import nullcontext
from pathlib import Path

from longplay.common.files import add_path_to_errors
from longplay.envs.trajectory import Trajectory, load_trajectory, verify_trajectory
from longplay.pipeline.runtime.output_guard import OutputGuard
from longplay.video.encode import check_video_path, write_replay


def replay_trajectory(
    source: Path | Trajectory, video_path: Path | None, force: bool = False
) -> Trajectory:
    """Verify and return the trajectory `source`, and render it to `video_path` if there is one."""
    trajectory = load_trajectory(source) if isinstance(source, Path) else source
    if video_path:
        check_video_path(video_path)
    with (
        OutputGuard(["replay", source], force).protect_paths([video_path] if video_path else []),
        add_path_to_errors(source) if isinstance(source, Path) else nullcontext(),
    ):
        if video_path:
            write_replay(video_path, trajectory)
        else:
            verify_trajectory(trajectory)
    return trajectory
