"""The search beyond the video."""

from dataclasses import replace

import numpy as np
import pytest

from longplay.common.executors import InProcessPool
from longplay.envs.emulator import FIRE, LEFT, NOOP, RIGHT, Emulator
from longplay.envs.frames import FRAMES_PER_STEP
from longplay.envs.trajectory import make_trajectory
from longplay.exploration.go_explore.action_tree import ROOT_NODE
from longplay.exploration.go_explore.atari import create_game_search, explore_game
from longplay.exploration.go_explore.cells.domain import MontezumaCells
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.rebuild import rebuild_states
from longplay.exploration.go_explore.rollout import RolloutContext, replay_rollout
from longplay.exploration.go_explore.search import create_search
from longplay.imitation.beyond import search as beyond
from longplay.imitation.beyond.cells import ABSORBING_CELL, RobustMontezumaCells
from longplay.imitation.guided_search.cells import GuidedCells
from longplay.imitation.guided_search.search import GuidedSearchResult
from longplay.imitation.route.player import PlayerColorDetector
from tests.support import many_doors
from tests.support.data import GAME
from tests.support.routes import PLAYER_COLOR


@pytest.fixture(scope="module")
def demonstration(sample_trajectory):
    actions = np.repeat(*np.transpose(sample_trajectory.actions))[::FRAMES_PER_STEP]
    return bytes(actions.tolist()), sample_trajectory.score


def make_strategy(demonstration, config):
    return beyond.make_beyond_strategy(GAME, PLAYER_COLOR, [demonstration], config)


def test_snippets_solve_known_room_from_other_start_and_random_actions_do_not(demonstration):
    config = SearchConfig(frames=24_000, cells="domain")
    strategy = replace(make_strategy(demonstration, config), demonstrations=())

    def compute_score(strategy):
        search = explore_game(GAME, config, 0, InProcessPool(), strategy=strategy, target_score=100)
        return search.get_metrics().score

    assert compute_score(strategy) >= 100
    assert compute_score(replace(strategy, policy=None)) == 0


def test_archive_starts_with_cells_all_along_demonstration(demonstration, monkeypatch):
    config = SearchConfig(cells="domain")
    archive = create_game_search(GAME, config, 0, make_strategy(demonstration, config)).archive
    actions, score = demonstration
    assert all(actions.startswith(entry.node.get_actions()) for entry in archive.entries)
    assert {0, 100, 400, score} <= {entry.score for entry in archive.entries}
    assert beyond.select_best_node(archive)[0] == score
    assert not beyond.has_reached_episode_limit(archive)
    monkeypatch.setattr(beyond, "MAX_EPISODE_STEPS", archive.nodes_by_score[400].step_count - 1)
    assert beyond.select_best_node(archive)[0] == 100
    assert beyond.has_reached_episode_limit(archive)


def test_search_resumes_identically(demonstration, tmp_path):
    def compute_entries(frames, archive_path):
        config = SearchConfig(frames=frames, cells="domain")
        strategy = make_strategy(demonstration, config)
        search = explore_game(GAME, config, 0, InProcessPool(), archive_path, strategy=strategy)
        return [(entry.cell, entry.node.get_actions()) for entry in search.archive.entries]

    compute_entries(12_000, tmp_path / "archive")
    assert compute_entries(18_000, tmp_path / "archive") == compute_entries(18_000, None)


@pytest.mark.parametrize(("step_cost", "keeps_detour"), [(0, True), (0.01, True), (1, False)])
def test_step_cost_keeps_detour_only_if_its_points_exceed_its_cost(step_cost, keeps_detour):
    direct = bytes([many_doors.RIGHT] * 4)
    detour = bytes([many_doors.NOOP] * 9 + [many_doors.UNLOCK]) + direct
    context = RolloutContext(many_doors.RestorableDoorsEnv, many_doors.DoorCells(counts_keys=False))
    search = create_search(context, 0, demonstrations=[direct, detour], step_cost=step_cost)
    entry = search.archive.entries[search.archive.index_by_cell[bytes(2), bytes([1])]]
    assert entry.node.get_actions() == (detour if keeps_detour else direct)


def test_demonstration_with_negative_score_is_returned_unchanged():
    actions = bytes([NOOP] * 3 + [RIGHT] * 70)
    score = sum(map(Emulator("pitfall").repeat_action, actions))
    trajectory = make_trajectory("pitfall", actions, score, FRAMES_PER_STEP)
    recovered = GuidedSearchResult(trajectory, actions, route_match=None, searches=[])
    guides = [GuidedCells(route=None, detector=PlayerColorDetector(74))]

    def run_search(config, strategy):
        return explore_game("pitfall", config, 0, InProcessPool(), strategy=strategy)

    result = beyond.continue_beyond(recovered, guides, [], SearchConfig(frames=2000), run_search)
    assert (result.trajectory, score < 0) == (trajectory, True)


def test_rebuild_keeps_cells_after_lost_life_in_demonstration():
    demonstration = bytes([NOOP] * 4 + [LEFT] * 14 + [NOOP] * 50 + [RIGHT] * 4), 0
    config = SearchConfig(cells="domain")
    search, initial = (
        create_game_search(GAME, config, 0, make_strategy(demonstration, config)) for _ in range(2)
    )
    assert search.archive.entries[-1].node.step_count > 60
    assert rebuild_states(search, initial.archive, InProcessPool())[1] == 0


def test_value_prefers_fewer_action_changes():
    context = RolloutContext(many_doors.RestorableDoorsEnv, many_doors.DoorCells())
    archive = create_search(context, 0, step_cost=2).archive
    constant_node = ROOT_NODE.extend(bytes([RIGHT] * 2)).extend(bytes([RIGHT] * 2))
    changing_node = ROOT_NODE.extend(bytes([RIGHT, FIRE])).extend(bytes([RIGHT, RIGHT]))
    assert [archive.compute_value(10, node) for node in (constant_node, changing_node)] == [2, 0]


def test_first_rooms_key_is_not_taken_twice(demonstration):
    emulator = Emulator(GAME)
    next(step for step, action in enumerate(demonstration[0]) if emulator.repeat_action(action))
    emulator.repeat_action(NOOP)
    _, position = MontezumaCells().compute_cell(emulator, MontezumaCells.initial_cell)
    cells = RobustMontezumaCells()
    first_key = cells.compute_cell(emulator, (bytes((0, 1, 0, 0)), position))
    assert first_key == (bytes((0, 1, 1, 1, 1)), position)
    assert cells.compute_cell(emulator, (bytes((0, 1, 0, 2, 1, 7)), position)) == ABSORBING_CELL
    assert cells.compute_cell(emulator, ABSORBING_CELL) is None


def test_respawn_in_demonstration_is_no_room_change():
    context = RolloutContext(lambda: Emulator(GAME), MontezumaCells())
    rollout = replay_rollout(context, bytes([NOOP] * 4 + [LEFT] * 14 + [NOOP] * 50))
    assert len(rollout.actions) == 68
    assert rollout.final_cell == MontezumaCells.initial_cell
    assert {scene for scene, _ in rollout.visits} == {MontezumaCells.initial_cell[0]}
