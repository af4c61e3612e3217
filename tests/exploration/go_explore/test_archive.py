"""The archive's replacement rules, cell selection, and the choice of the best trajectories."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.exploration.go_explore.action_tree import ROOT_NODE
from longplay.exploration.go_explore.archive import (
    Archive,
    ArchiveEntry,
    FeatureCountTable,
    compress_state,
    decompress_state,
)
from longplay.exploration.go_explore.cells.base import CellRepresentation
from longplay.exploration.go_explore.cells.domain import MontezumaCells
from longplay.exploration.go_explore.rollout import SearchRollout
from longplay.exploration.go_explore.selection import (
    compute_frontier_weights,
    compute_paper_weights,
    select_cells,
)
from longplay.exploration.go_explore.trajectories import select_distinct_best

CELL = (b"scene", b"position")
BASE_CELLS = CellRepresentation()


def make_archive(cells=BASE_CELLS):
    archive = Archive(b"", None)
    region_index = archive.regions.get_or_add_region(cells.initial_cell[0], 0, None, cells)
    entry = ArchiveEntry(cells.initial_cell, ROOT_NODE, 0, 0, 0, b"", bytes(4))
    archive.put_entry(entry, region_index, cells)
    return archive


def add_visit(
    archive, step_count, positive_score=0, score=None, steps_to_death=0, cell=CELL, cells=BASE_CELLS
):
    """Add a rollout from the initial cell through `cell`. Return that cell's score and steps."""
    score = positive_score if score is None else score
    rollout = SearchRollout(
        actions=bytes(step_count + steps_to_death),
        visits={cell: (step_count, positive_score, score, b"", bytes(4))},
        scoring_steps=[(step_count, score)],
        died=steps_to_death > 0,
    )
    archive.add_rollout(archive.entries[0], rollout, cells)
    entry = archive.entries[archive.index_by_cell[cell]]
    return entry.score, entry.node.step_count


def test_archive_prefers_higher_score_then_fewer_steps():
    archive = make_archive()
    visits = [(5, 0), (9, 0), (3, 0), (20, 100), (1, 0)]
    actual = [add_visit(archive, step_count, score) for step_count, score in visits]
    assert actual == [(0, 5), (0, 5), (0, 3), (100, 20), (100, 20)]


def test_archive_prefers_positive_rewards_despite_larger_penalties():
    archive = make_archive()
    assert add_visit(archive, 5, positive_score=0, score=-30) == (-30, 5)
    assert add_visit(archive, 9, positive_score=0, score=0) == (0, 9)
    assert add_visit(archive, 30, positive_score=100, score=-200) == (-200, 30)


def test_fatal_rollout_replaces_no_entry_but_records_its_score():
    archive = make_archive()
    add_visit(archive, 9)
    assert add_visit(archive, 3, steps_to_death=20) == (0, 9)
    assert add_visit(archive, 4, positive_score=100, steps_to_death=2) == (0, 9)
    assert archive.nodes_by_score[100].step_count == 4


def test_entry_with_identical_deaths_is_replaced_by_lower_score():
    archive = make_archive()
    add_visit(archive, 3, positive_score=100, steps_to_death=20)
    assert add_visit(archive, 9) == (100, 3)
    fatal_rollout = SearchRollout(bytes(20), {}, [], died=True)
    for _ in range(2):
        archive.add_rollout(archive.entries[1], fatal_rollout, BASE_CELLS)
    assert add_visit(archive, 9) == (0, 9)


def test_paper_weights_match_hand_computed_values():
    cells = MontezumaCells()
    second_level_scene = bytes((1, 1, 0, 0))
    archive = make_archive(cells)
    for x, visit_count in [(4, 3), (5, 8), (6, 15)]:
        for _ in range(visit_count):
            add_visit(archive, 1, cell=(second_level_scene, bytes((x, 0))), cells=cells)
    expected = [(1 + 0.2) / 10, 1 / 2 + 0.1, 1 / 3, 1 / 4 + 0.1]
    assert compute_paper_weights(archive) == pytest.approx(expected)


def test_cell_selection_prefers_rarely_visited_cells():
    archive = make_archive()
    for position in (b"common", b"common", b"common", b"rare"):
        add_visit(archive, 1, cell=(b"scene", position))
    weights = compute_frontier_weights(archive)
    selected_indices = select_cells(archive, weights, 1000, np.random.default_rng(0))
    # The weights are 1/16 and 1/4.
    assert selected_indices.count(2) / selected_indices.count(1) == pytest.approx(4, rel=0.02)


def test_frontier_weight_of_scene_is_independent_of_its_cell_count():
    archive = make_archive()
    add_visit(archive, 1, cell=(b"one cell", b""))
    for position in range(100):
        add_visit(archive, 1, cell=(b"many cells", bytes([position])))
    weights = compute_frontier_weights(archive)
    assert weights[1] == pytest.approx(weights[2:].sum())


def test_new_combination_of_common_features_is_not_rare():
    table = FeatureCountTable()
    for _ in range(50):
        table.count_features(np.array([[0, 10], [1, 11]]), [0, 0])
    slots, is_rare = table.count_features(np.array([[0, 11], [0, 12], [0, 11]]), [0, 0, 1])
    assert table.counts[slots].tolist() == [51, 1, 1]
    assert is_rare == [False, True, True]


@given(st.lists(st.binary(max_size=9), max_size=9), st.integers(1, 99))
def test_action_tree_node_concatenates_its_ancestors(segments, last_count):
    node = ROOT_NODE
    for segment in segments:
        node = node.extend(segment)
    assert node.get_actions() == b"".join(segments)
    assert node.get_actions(last_count) == b"".join(segments)[-last_count:]


@given(st.binary(min_size=1), st.binary())
def test_state_compression_round_trips(state, initial_state):
    assert decompress_state(compress_state(state, initial_state), initial_state) == state


def test_best_trajectories_diverge_from_each_other():
    archive = make_archive()
    archive.nodes_by_score = {
        900: ROOT_NODE.extend(bytes(100)),
        800: ROOT_NODE.extend(bytes(90)),
        700: ROOT_NODE.extend(bytes(90) + b"\1" * 9),
        600: ROOT_NODE.extend(bytes(20) + b"\2" * 70),
        100: ROOT_NODE.extend(b"\3"),
    }
    assert [score for _, score in select_distinct_best(archive, 2)] == [900, 600]
    assert [score for _, score in select_distinct_best(archive, 9)] == [900, 700, 600, 100]
