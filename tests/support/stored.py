"""Load, modify and check the sample of each stored format."""

import json
from pathlib import Path

import pytest

from longplay.common.arrays import load_arrays, save_arrays
from longplay.common.errors import LongplayError
from longplay.common.executors import InProcessPool
from longplay.common.files import read_record
from longplay.embedder.evaluation.bundle import load_bundle
from longplay.envs.trajectory import load_trajectory
from longplay.exploration.go_explore.atari import explore_game
from longplay.imitation.agents import load_agent
from longplay.imitation.checkpoints import load_checkpoints
from longplay.video.alignment.metadata import AlignmentMetadata
from longplay.video.shards import count_frames, read_clips
from tests.stored.make_samples import GAME, SEARCH_CONFIG

BUNDLE_WITHOUT_DIGESTS = "formats-1.tar.xz"
BUNDLE_WITH_DIGESTS = "formats-1-digests.tar.xz"
CURRENT_SAMPLES = "current"  # Written by this version of the code, instead of read from a bundle.
AGENT_NAMES = (
    "imitating",
    "imitating-paper",
    "robust-route",
    "robust-backward",
    "curious",
    "curious-video",
)
HUGE_VALUE = 10**12


def load_shards(directory):
    return count_frames(directory), list(read_clips(directory))


def load_video(directory):
    return load_shards(directory), read_record(directory / "alignment.json", AlignmentMetadata)


LOADERS = {
    "run.json": load_trajectory,
    "search.archive": lambda path: explore_game(GAME, SEARCH_CONFIG, 0, InProcessPool(), path),
    "checkpoints.safetensors": load_checkpoints,
    "video": load_video,
    "control": load_shards,
    "embedder": load_bundle,
    **dict.fromkeys(AGENT_NAMES, load_agent),
}


def load_sample(path):
    """Load the sample that is `path`, or that has the file `path` in its directory."""
    sample_path = path.parent if path.parent.name in LOADERS else path
    return LOADERS[sample_path.name](sample_path)


def check_rejected(path, expected_text=None):
    """Check that loading fails with one line that has `expected_text`, and return that line.

    By default, that is the name of the file.
    """
    with pytest.raises(LongplayError) as error:
        load_sample(path)
    message = str(error.value)
    assert message.isprintable(), message
    assert (expected_text or path.name) in message, message
    assert str(path.parent) in message, message
    return message


def update_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def update_arrays(path, compute_changes):
    """Replace the arrays that `compute_changes(arrays)` returns, and write a valid digest."""
    description, arrays = load_arrays(path)
    save_arrays(path, arrays | compute_changes(arrays), description)


class ExecutionDetector:
    """Creates `marker_path` when it is unpickled, or when the file `module_path` is imported."""

    module_name = "execution_detector"

    def __init__(self, directory):
        self.marker_path = directory / "marker"
        self.module_path = directory / f"{self.module_name}.py"
        self.module_path.write_text(
            f"open({str(self.marker_path)!r}, 'w').close()\ncell = OwnBonus = len\n"
        )

    def __reduce__(self):
        return Path.touch, (self.marker_path,)
