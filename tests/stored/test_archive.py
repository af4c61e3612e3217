import shutil
import zlib

import numpy as np
import pytest

from longplay.common.arrays import load_arrays, save_arrays
from longplay.common.executors import InProcessPool
from longplay.exploration.go_explore.atari import create_game_search, explore_game
from longplay.exploration.go_explore.serialization import load_archive, restore_search
from tests.stored.make_samples import GAME, SEARCH_CONFIG
from tests.support.stored import HUGE_VALUE, check_rejected, update_arrays


def test_sample_archive_resumes(sample_directory, tmp_path):
    path = shutil.copy(sample_directory / "search.archive", tmp_path / "search.archive")
    _, arrays = load_archive(path)
    stored = restore_search(create_game_search(GAME, SEARCH_CONFIG, 0), arrays).archive
    config = SEARCH_CONFIG.model_copy(update={"frames": 2000})
    resumed = explore_game(GAME, config, 0, InProcessPool(), path).archive
    assert len(stored.index_by_cell) > 1
    assert stored.index_by_cell.keys() < resumed.index_by_cell.keys()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *((key, HUGE_VALUE) for key in ("route.before", "entry.route", "planned")),
        *((key, HUGE_VALUE) for key in ("cell.region", "cell.gaps", "cell.mark")),
        ("entry.scene.lengths", -1),
        ("route.actions", 200),
        ("entry.state", 0),
        ("first_state", 0),
    ],
)
def test_archive_with_out_of_range_values_is_rejected(copy_sample, key, value):
    path = copy_sample("search.archive")
    update_arrays(path, lambda arrays: {key: np.full_like(arrays[key], value)})
    check_rejected(path)


def test_state_decompression_is_limited_in_size(copy_sample):
    large_state = np.frombuffer(zlib.compress(bytes(10**7)), np.uint8)

    def replace_states(arrays):
        entry_count = len(arrays["entry.route"])
        return {
            "entry.state": np.tile(large_state, entry_count),
            "entry.state.lengths": np.full(entry_count, len(large_state)),
        }

    path = copy_sample("search.archive")
    update_arrays(path, replace_states)
    check_rejected(path)


def test_archive_does_not_execute_its_cell_function(copy_sample, execution_detector):
    path = copy_sample("search.archive")
    description, arrays = load_arrays(path)
    description["settings"]["cells"] = f"{execution_detector.module_path}:cell"
    save_arrays(path, arrays, description)
    assert f"{execution_detector.module_path}:cell, not ram" in check_rejected(path)
    assert not execution_detector.marker_path.exists()
