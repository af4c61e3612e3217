"""The `explore` command: check its arguments and outputs, then run a guided or unguided search.

It is separate from `explore`, so that the stage's code fingerprint excludes the guided search.
"""

import filecmp
import glob
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

from longplay.common.errors import LongplayError
from longplay.common.files import check_output_path
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.games import get_game_spec
from longplay.envs.trajectory import Trajectory, load_trajectory
from longplay.exploration.go_explore.atari import GUIDED_SETTINGS, make_archive_metadata
from longplay.exploration.go_explore.config import MAX_TRAJECTORY_COUNT
from longplay.exploration.go_explore.serialization import load_archive, read_action_tree
from longplay.pipeline.operations.explore import ExploreRequest, run_unguided_search
from longplay.pipeline.runtime.output_guard import (
    OutputGuard,
    has_longplay_signature,
    read_output_record,
)
from longplay.pipeline.workspace.paths import STALL_FILENAME, TIME_MATCHES_FILENAME

UNGUIDED_FIGURE_FILENAMES = ("rooms.png", "score.png", "best.mp4")
GUIDED_FIGURE_FILENAMES = ("route.png", "beside.mp4", STALL_FILENAME, TIME_MATCHES_FILENAME)
# A trajectory with a prefix of this length in an archive is assumed to come from that archive.
MIN_COMMON_PREFIX_STEPS = 100


def list_trajectory_paths(output_path: Path, trajectory_count: int) -> list[Path]:
    """Return RUN.json, RUN-2.json and so on, for the `output_path` RUN.json."""
    if trajectory_count > MAX_TRAJECTORY_COUNT:
        raise LongplayError(
            f"--runs is {trajectory_count}, but can be at most {MAX_TRAJECTORY_COUNT}"
        )
    check_output_path(output_path, ".json")
    stems = (f"{output_path.stem}-{rank}" for rank in range(2, trajectory_count + 1))
    return [output_path, *map(output_path.with_stem, stems)]


def run_explore(request: ExploreRequest, force: bool = False) -> tuple[dict[str, Any], str]:
    """Return the metrics, and a summary of how well `request.guide` was followed, if it is set."""
    guide = request.guide
    if guide is None and (request.embedder_directory or request.beyond):
        raise LongplayError("--embedder and --beyond need a video to follow; add --guide VIDEO")
    if guide is not None and len(request.trajectory_paths) > 1:
        raise LongplayError("--guide gives one trajectory; for more, repeat it with other seeds")
    if guide is not None and request.target_score and not request.beyond:
        raise LongplayError("--guide stops where the video ends; --until-score needs --beyond")
    guard = ExploreOutputGuard(request, force)
    output_paths = [*request.trajectory_paths, *guard.figure_paths]
    resolved_outputs = [path.resolve() for path in output_paths]
    if request.archive_path and request.archive_path.resolve() in resolved_outputs:
        raise LongplayError(
            f"{request.archive_path} cannot be both the archive and an output; name two files"
        )
    if guide is not None and Path(guide).resolve() in resolved_outputs:
        raise LongplayError(f"the guide {guide} would be overwritten; choose other output paths")
    # These two imports are slow, and a plain search needs neither.
    if request.figure_directory:
        from longplay.video.ffmpeg import find_executable

        find_executable("ffmpeg")
    with guard.protect_paths(output_paths):
        if guide is None:
            return run_unguided_search(request), ""
        from longplay.pipeline.operations.follow_command import run_guided_explore

        return run_guided_explore(request, guide)


class ExploreOutputGuard(OutputGuard):
    """Also lets a search replace trajectories without a record, if they come from its archive.

    Such a trajectory, or one from a larger budget, is never replaced by one with a lower score.
    """

    def __init__(self, request: ExploreRequest, force: bool) -> None:
        guide = request.guide
        config = request.config
        self._request = request
        self._best_path = request.trajectory_paths[0]
        self._expected_settings = make_archive_metadata(request.game, config, request.seed).settings
        if guide is not None:
            self._expected_settings |= GUIDED_SETTINGS
        filenames = UNGUIDED_FIGURE_FILENAMES if guide is None else GUIDED_FIGURE_FILENAMES
        directory = request.figure_directory
        self.figure_paths = [directory / filename for filename in filenames] if directory else []
        self._resumes_unrecorded_output = (
            self._best_path.is_file() and read_output_record(self._best_path) is None
        )
        input_paths = [None if guide is None else Path(guide), request.embedder_directory]
        options = config.model_dump(exclude={"frames", "shorten_frames"}, exclude_defaults=True)
        if request.beyond and request.beyond_cells not in (
            None,
            get_game_spec(request.game).beyond_cells,
        ):
            options["cells"] = request.beyond_cells
        command = ["explore", request.game, request.seed, options, *input_paths]
        target_score = request.target_score or sys.maxsize
        budget = (config.frames, config.shorten_frames, target_score, int(request.beyond))
        super().__init__(command, force, budget)

    def may_be_own_output(self, path: Path) -> bool:
        if path in self.figure_paths:
            return self._has_resumed_figures or super().may_be_own_output(path)
        has_other_archive = path != self._best_path and _list_default_archives(path)
        is_search_output = _may_be_search_trajectory(path, self._request.game)
        return is_search_output and not has_other_archive and self._has_matching_archive

    def is_safe_replacement(self, path: Path, new_file: Path) -> bool:
        if filecmp.cmp(path, new_file, shallow=False):
            return True
        is_recorded = read_output_record(path) is not None
        if path in self.figure_paths:
            return is_recorded or self._has_resumed_figures
        existing = load_trajectory(path)
        new_score = load_trajectory(new_file if path == self._best_path else self._best_path).score
        if existing.score > new_score:
            raise LongplayError(
                f"{path} scores {existing.score}, and this search only {new_score}; "
                "raise --frames, choose another --out, or add --force to replace it"
            )
        # The name of a default archive ties it to the trajectory. Any other name does not.
        archive_path = self._request.archive_path
        return is_recorded or not archive_path or _is_from_archive(existing, archive_path)

    @cached_property
    def _has_resumed_figures(self) -> bool:
        """Whether a complete set of figures accompanies a trajectory that this search resumes."""
        paths = [path for path in self.figure_paths if path.name != STALL_FILENAME or path.exists()]
        signed_paths = [path for path in paths if path.name != TIME_MATCHES_FILENAME]
        return (
            self._resumes_unrecorded_output
            and all(path.is_file() for path in paths)
            and all(map(has_longplay_signature, signed_paths))
        )

    @cached_property
    def _has_matching_archive(self) -> bool:
        archive_path = self._request.archive_path
        candidates = [archive_path] if archive_path else _list_default_archives(self._best_path)
        return any(
            self._expected_settings.items() <= load_archive(path)[0].settings.items()
            for path in candidates
            if path.exists()
        )


def _list_default_archives(trajectory_path: Path) -> list[Path]:
    pattern = f"{glob.escape(trajectory_path.stem)}.{'[0-9a-f]' * 8}*.archive"
    return sorted(trajectory_path.parent.glob(pattern))


def _may_be_search_trajectory(path: Path, game: str) -> bool:
    """Return whether `path` holds a trajectory that a search of `game` could have produced."""
    try:
        trajectory = load_trajectory(path)
    except LongplayError:
        return False
    has_whole_steps = all(frames % FRAMES_PER_STEP == 0 for _, frames in trajectory.actions)
    return trajectory.game == game and has_whole_steps and not trajectory.set_ram


def _is_from_archive(trajectory: Trajectory, archive_path: Path) -> bool:
    """Return whether the archive has the first half or MIN_COMMON_PREFIX_STEPS of `trajectory`."""
    actions = b"".join(
        bytes([action]) * (frames // FRAMES_PER_STEP) for action, frames in trajectory.actions
    )
    _, arrays = load_archive(archive_path)
    prefix_lengths = {0: 0}  # By node index, for the nodes that are a prefix of `actions`.
    for index, (parent_index, last_actions) in enumerate(read_action_tree(arrays), start=1):
        offset = prefix_lengths.get(parent_index)
        if offset is not None and actions.startswith(last_actions, offset):
            prefix_lengths[index] = offset + len(last_actions)
    return max(prefix_lengths.values()) >= min(len(actions) / 2, MIN_COMMON_PREFIX_STEPS)
