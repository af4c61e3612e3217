import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.common.executors import InProcessPool, LocalPool
from longplay.exploration.go_explore import search as search_module
from longplay.exploration.go_explore.action_tree import index_ancestors
from longplay.exploration.go_explore.atari import create_game_search, explore_game
from longplay.exploration.go_explore.config import SearchConfig
from longplay.exploration.go_explore.rollout import RolloutContext
from longplay.exploration.go_explore.search import advance_search, create_search
from longplay.exploration.go_explore.selection import (
    compute_frontier_weights,
    compute_paper_weights,
)
from longplay.exploration.go_explore.trajectories import (
    extract_best_trajectories,
    make_verified_trajectory,
    select_distinct_best,
)
from tests.support.data import GAME
from tests.support.many_doors import (
    LARGE_REWARD,
    SMALL_REWARD,
    DoorCells,
    ReplayOnlyDoorsEnv,
    RestorableDoorsEnv,
)


def finish_search(search, frame_budget, target_score=None):
    for _ in advance_search(search, frame_budget, InProcessPool(), target_score):
        pass
    return search


def explore_doors(env, frame_budget, seed=0, counts_keys=True, **options):
    """Search until `frame_budget` or the highest possible score."""
    restores_state = isinstance(env, RestorableDoorsEnv)
    context = RolloutContext(lambda: env, DoorCells(counts_keys), restores_state)
    return finish_search(create_search(context, seed, **options), frame_budget, LARGE_REWARD)


@pytest.mark.parametrize(
    ("compute_weights", "frame_budget"),
    [(compute_frontier_weights, 100_000), (compute_paper_weights, 400_000)],
)
@pytest.mark.parametrize(
    ("counts_keys", "expected_score"), [(True, LARGE_REWARD), (False, SMALL_REWARD)]
)
def test_search_escapes_greedy_reward_only_if_cells_count_keys(
    compute_weights, frame_budget, counts_keys, expected_score
):
    for seed in range(3):
        search = explore_doors(
            RestorableDoorsEnv(), frame_budget, seed, counts_keys, compute_weights=compute_weights
        )
        assert search.get_metrics().score == expected_score


def test_search_solves_env_without_state_restore_by_replay():
    env = ReplayOnlyDoorsEnv()
    ((actions, score),) = select_distinct_best(explore_doors(env, 600_000).archive, 1)
    env.reset()
    assert sum(map(env.repeat_action, actions)) == score == LARGE_REWARD


@given(st.integers(1000, 20_000), st.sampled_from([RestorableDoorsEnv, ReplayOnlyDoorsEnv]))
def test_search_counts_every_frame_and_stays_within_budget(frame_budget, env_class):
    env = env_class()
    context = RolloutContext(lambda: env, DoorCells(), env_class is RestorableDoorsEnv)
    search = finish_search(create_search(context, seed=0), frame_budget)
    assert search.frame_count == 4 * env.step_count
    assert frame_budget - 1000 < search.frame_count <= frame_budget


def test_action_tree_stores_common_prefixes_once():
    nodes = [entry.node for entry in explore_doors(RestorableDoorsEnv(), 60_000).archive.entries]
    stored_action_count = sum(len(node.last_actions) for node in index_ancestors(nodes))
    assert stored_action_count < sum(node.step_count for node in nodes) / 5


def test_search_finds_first_key_only_if_it_returns_to_cells(pool, monkeypatch):
    config = SearchConfig(frames=150_000)
    search = explore_game(GAME, config, 1, pool, target_score=100)
    (best,), _ = extract_best_trajectories(
        GAME, search.archive, count=1, shorten_frames=0, seed=0, pool=pool
    )
    assert best.score >= 100
    assert search.frame_count < config.frames

    def select_initial_cell(archive, weights, count, rng):
        return [0] * count

    monkeypatch.setattr(search_module, "select_cells", select_initial_cell)
    control = explore_game(GAME, config, 1, pool)
    assert control.frame_count == config.frames
    assert control.get_metrics().score == 0


def test_search_result_is_independent_of_worker_count():
    def list_action_sequences(num_workers):
        with LocalPool(num_workers) as pool:
            search = explore_game(GAME, SearchConfig(frames=14_000), 3, pool)
        return [entry.node.get_actions() for entry in search.archive.entries]

    assert list_action_sequences(1) == list_action_sequences(3)


def test_game_without_state_restore_returns_by_replay():
    search = finish_search(create_game_search("qbert", SearchConfig(batch=2), 0), 2400)
    ((actions, score),) = select_distinct_best(search.archive, 1)
    assert not search.context.restores_state
    assert make_verified_trajectory("qbert", actions, score).score > 0
