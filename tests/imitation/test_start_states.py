from dataclasses import replace
from itertools import starmap

import numpy as np
import pytest

from longplay.envs.interfaces import StepResult
from longplay.imitation.route.segments import WAYPOINTS_PER_SEGMENT, split_into_segments
from longplay.imitation.route_starts import DemonstrationState, FailureWeightedSampler
from longplay.imitation.start_states import BackwardSampler, RewindSampler
from longplay.imitation.trackers.embedding import EmbeddingTracker
from longplay.imitation.trackers.paper import PaperTracker
from longplay.imitation.trackers.score import MAX_LAG_STEPS, ScoreHistory, ScoreTracker
from longplay.rl.interfaces import EnvSnapshot, Progress, ProgressTracker, Transition
from longplay.rl.ppo import train_ppo
from longplay.rl.rollout import RolloutWorker
from tests.support.corridor import (
    CORRECT_ACTIONS,
    CORRIDOR_PPO,
    GAME_REWARD_ONLY,
    LENGTH,
    ONE_HOT,
    make_corridor_task,
)
from tests.support.routes import make_route

CORRIDOR_HISTORY = ScoreHistory(np.append(np.zeros(LENGTH), 100), np.zeros(LENGTH + 1))
CORRIDOR_TRACKER = ScoreTracker([CORRIDOR_HISTORY])
CORRIDOR_STATES = [
    EnvSnapshot(step, ONE_HOT[step], step, CORRIDOR_TRACKER.make_state(0, step))
    for step in range(LENGTH)
]


def make_result(score_delta=0, life_lost=False):
    return StepResult(None, np.array([score_delta]), np.array([life_lost]), np.array([False]))


def record_indices(sampler, indices, result):
    """Return whether each step along `indices`, from 0, terminates. A snapshot is its index."""
    terminated = []
    for index, index_delta in zip(indices, np.diff([0, *indices]), strict=True):
        progress = Progress(np.array([index]), np.array([index_delta]), None, None)
        transition = Transition(result, progress, None)
        terminated.append(sampler.record_step(transition, [index].__getitem__).terminated[0])
    return terminated


def test_progress_timeout_resets_only_on_new_furthest_index():
    sampler = RewindSampler(1, timeout_steps=3, rewind_probability=0, seed=0)
    # The second visit to 2 is not new progress, and neither is the score.
    actual = record_indices(sampler, [0, 0, 2, 1, 2, 2], make_result(score_delta=100))
    assert actual == [False] * 5 + [True]


def test_final_timeout_applies_once_final_index_was_reached():
    sampler = RewindSampler(1, 2, 0, seed=0, final_index=2, final_timeout_steps=4)
    assert record_indices(sampler, [2, 1, 1, 1, 1], make_result()) == [False] * 4 + [True]


def test_rewind_goes_back_a_few_snapshots_and_never_to_a_death():
    start_states = set()
    for seed in range(100):
        sampler = RewindSampler(1, timeout_steps=3, rewind_probability=0.9, seed=seed)
        record_indices(sampler, range(1, 20), make_result())
        assert record_indices(sampler, [99], make_result(life_lost=True)) == [True]
        start_states.add(sampler.sample_start_state(0, lambda: "game start"))
    assert start_states == {"game start", *range(12, 20)}


def test_failure_weighted_starts_concentrate_before_failing_segment():
    waypoint_count = 30 * WAYPOINTS_PER_SEGMENT
    states = [DemonstrationState(index, index) for index in range(waypoint_count)]
    segments = split_into_segments(make_route([np.zeros((waypoint_count, 2), int)]))
    sampler = FailureWeightedSampler(1, segments, states, seed=0)
    statistics = np.zeros_like(sampler.statistics)
    statistics[sampler.PASSES] = 200
    statistics[:, 9] = 100
    sampler.update_distribution(statistics)
    starts = np.array([sampler.sample_start_state(0, None) for _ in range(2000)])
    start_counts = np.bincount(starts // WAYPOINTS_PER_SEGMENT)
    assert sorted(np.argsort(start_counts)[-2:]) == [8, 9]
    assert start_counts.min() > 0
    assert sampler.get_penalty_scale() > 2


def test_state_is_kept_if_policy_passes_its_segment_and_seldom_if_it_fails():
    segments = split_into_segments(make_route([np.zeros((3 * WAYPOINTS_PER_SEGMENT, 2), int)]))
    num_envs = 20
    sampler = FailureWeightedSampler(num_envs, segments, [], seed=0)
    fails = np.arange(num_envs) % 2 == 0
    result = StepResult(None, *np.zeros((3, num_envs), bool))
    for segment, is_off_route in ((1, np.False_), (2, fails)):
        indices = np.full(num_envs, segment * WAYPOINTS_PER_SEGMENT)
        progress = Progress(indices, indices * 0, indices - 1, indices, is_off_route=is_off_route)
        sampler.record_step(Transition(result, progress, None), lambda env_index: env_index)
    is_kept = np.isin(np.arange(num_envs), sampler.policy_states[1])
    assert is_kept[~fails].all()
    assert is_kept[fails].mean() < 0.4


@pytest.mark.parametrize(("failure_count", "expects_forcing"), [(200, True), (0, False)])
def test_demonstrated_actions_are_forced_only_where_attempts_fail(failure_count, expects_forcing):
    segments = split_into_segments(make_route([np.zeros((WAYPOINTS_PER_SEGMENT, 2), int)]))
    sampler = FailureWeightedSampler(1, segments, [DemonstrationState(0, None, [3, 1])], seed=0)
    sampler.update_distribution(np.array([[200], [failure_count]]))
    sequences = set()
    for _ in range(30):
        sampler.sample_start_state(0, None)
        sequences.add(tuple(sampler.pop_forced_actions(1)[0] for _ in range(3)))
    assert (-1, -1, -1) in sequences
    assert ((3, 1, -1) in sequences) == expects_forcing


def make_backward_sampler(num_envs, window, demonstration_count=1, seed=0):
    return BackwardSampler(
        num_envs,
        [CORRIDOR_STATES] * demonstration_count,
        window=window,
        success_threshold=0.2,
        seed=seed,
    )


def test_backward_algorithm_solves_corridor_with_game_reward():
    """The control in tests/rl/test_ppo.py has the same reward and budget, and never scores."""

    def make_task(num_envs, seed):
        sampler = make_backward_sampler(num_envs, window=4, seed=seed)
        task = make_corridor_task(num_envs, seed)
        return replace(task, tracker=CORRIDOR_TRACKER, start_state_sampler=sampler)

    result = train_ppo(make_task, GAME_REWARD_ONLY, 20_000, CORRIDOR_PPO, seed=0)
    reset_points = [metrics[0] for metrics in result.sampler_metrics.values()]
    assert reset_points == sorted(reset_points, reverse=True)
    assert (reset_points[0], reset_points[-1]) == (LENGTH - 1, 0)
    assert np.mean([point["score"] for point in result.curve[-5:]]) > 80


def test_backward_window_moves_only_after_enough_successes():
    sampler = make_backward_sampler(1, window=8, demonstration_count=3)
    sampler.update_distribution(np.array([[2, 1, 5], [10, 10, 5]]))
    assert sampler.get_metrics().tolist() == [17, 19, 19]
    sampler.update_distribution(np.array([[0, 0, 0], [0, 0, 5]]))
    assert sampler.get_metrics().tolist() == [17, 19, 17]
    start_steps = {sampler.sample_start_state(0, None).env_state for _ in range(300)}
    assert start_steps == set(range(10, 20))


@pytest.mark.parametrize(
    ("results", "expected_successes"),
    [
        ([make_result(), make_result(score_delta=100)], 1),
        ([make_result(), make_result(life_lost=True)], 0),
        ([make_result()] * (MAX_LAG_STEPS + 1), 0),
    ],
)
def test_backward_episode_ends_on_final_score_lost_life_or_lag(results, expected_successes):
    sampler = make_backward_sampler(1, window=1)
    state, terminated = sampler.sample_start_state(0, None).tracker_state[None], []
    for result in results:
        state, progress = CORRIDOR_TRACKER.step(state, None, result)
        boundaries = sampler.record_step(Transition(result, progress, None), None)
        terminated.append(boundaries.terminated[0])
    assert terminated == [False] * (len(results) - 1) + [True]
    assert sampler.pop_statistics().tolist() == [[expected_successes], [1]]


def test_score_tracker_index_stops_at_final_step():
    state = CORRIDOR_TRACKER.make_state(0, LENGTH - 1)[None]
    for expected_delta in (1, 0, 0):
        state, progress = CORRIDOR_TRACKER.step(state, None, make_result())
        assert (progress.index[0], progress.index_delta[0]) == (LENGTH, expected_delta)


@pytest.mark.parametrize("sampler_name", ["rewind", "failure_weighted", "backward"])
@pytest.mark.parametrize(
    "tracker",
    [
        ProgressTracker(),
        EmbeddingTracker(ONE_HOT, threshold=0.7, window=2),
        PaperTracker(ONE_HOT, threshold=0.7, window=2),
        CORRIDOR_TRACKER,
    ],
    ids=lambda tracker: type(tracker).__name__,
)
def test_every_sampler_works_with_every_tracker(tracker, sampler_name):
    task = replace(make_corridor_task(1, 0, rewinds=False), tracker=tracker)
    demonstrator = RolloutWorker(task, GAME_REWARD_ONLY, 0)
    snapshots = []
    for action in CORRECT_ACTIONS:
        snapshots.append(demonstrator.clone_snapshot(0))
        demonstrator.step_envs(np.array([action]))
    num_envs = 8
    segments = split_into_segments(make_route([np.zeros((LENGTH + 1, 2), int)]))
    samplers = {
        "rewind": RewindSampler(num_envs, 5, 0.9, seed=0),
        "failure_weighted": FailureWeightedSampler(
            num_envs, segments, starmap(DemonstrationState, enumerate(snapshots)), 0
        ),
        "backward": BackwardSampler(num_envs, [snapshots], window=4, success_threshold=0.2, seed=0),
    }
    sampler = samplers[sampler_name]
    task = replace(make_corridor_task(num_envs, 0), tracker=tracker, start_state_sampler=sampler)
    worker = RolloutWorker(task, GAME_REWARD_ONLY, 0)
    rng = np.random.default_rng(0)
    start_positions = set()
    for _ in range(100):
        actions = (CORRECT_ACTIONS[task.env.positions] + (rng.random(num_envs) < 0.1)) % 4
        worker.step_envs(actions)
        sampler.update_distribution(sampler.pop_statistics())
        start_positions.update(task.env.positions[worker.episode_starts].tolist())
        assert np.array_equal(worker.agent_state.observations, ONE_HOT[task.env.positions])
    # Without progress, there is no snapshot to rewind to.
    expects_later_starts = sampler_name != "rewind" or type(tracker) is not ProgressTracker
    assert (max(start_positions) > 0) == expects_later_starts
