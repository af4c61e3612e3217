"""The embedding and paper trackers with their rewards, on one-hot embeddings."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.envs.interfaces import StepResult
from longplay.imitation.rewards import compute_checkpoint_reward, compute_paper_reward
from longplay.imitation.trackers.embedding import EmbeddingTracker, compute_index_deltas
from longplay.imitation.trackers.paper import PaperTracker
from longplay.rl.interfaces import FrameFeatures, Transition
from longplay.rl.ppo import train_ppo
from tests.support import corridor

ONE_HOT = np.eye(8, dtype=np.float32)


def make_step(position=0, life_lost=False, is_controllable=True):
    features = FrameFeatures(None, ONE_HOT[[position]], np.array([is_controllable]))
    return features, StepResult(None, np.zeros(1), np.array([life_lost]), np.array([False]))


def track_steps(steps, checkpoints=ONE_HOT, window=2):
    """Return the progress after each of `steps`, for a player who first stood at position 0."""
    tracker = EmbeddingTracker(checkpoints, threshold=0.7, window=window)
    state, progresses = tracker.reset(make_step()[0]), []
    for step in [make_step(), make_step(), *steps]:
        state, progress = tracker.step(state, *step)
        progresses.append(progress)
    return progresses[2:]


def compute_rewards(steps, **tracker_arguments):
    """Return the reward for each of `steps` but the last, since each comes one step late."""
    progresses = track_steps(steps, **tracker_arguments)[1:]
    return [compute_checkpoint_reward(Transition(None, item, None))[0] for item in progresses]


def compute_path_rewards(positions):
    return compute_rewards(map(make_step, [*positions, 7]), checkpoints=ONE_HOT[:7])


def test_checkpoint_reward_follows_checkpoint_order():
    # Stay, advance, stay, beyond the window, skip one, off the route, regress, advance.
    assert compute_path_rewards([0, 1, 1, 5, 3, 7, 2, 3]) == [0, 0.5, 0, 0, 1, 0, -0.5, 0.5]


def test_jump_is_rewarded_after_landing_and_death_rolls_back_three_steps():
    steps = [
        make_step(1, is_controllable=False),
        *map(make_step, (2, 2, 3, 4, 5)),
        make_step(6, life_lost=True),
    ]
    assert compute_rewards(steps) == [0, 0, 1, 0.5, 0.5, -1]


@pytest.mark.parametrize(
    ("final_steps", "expected"), [([make_step(5)] * 3, 5), ([make_step(7, life_lost=True)], 2)]
)
def test_confirmed_index_excludes_checkpoints_that_a_death_rolls_back(final_steps, expected):
    progresses = track_steps([*map(make_step, (1, 2, 3, 4, 5)), *final_steps])
    assert max(progress.confirmed_index[0] for progress in progresses) == expected


def test_matched_indices_exclude_skipped_and_distant_checkpoints():
    progresses = track_steps(map(make_step, (0, 0, 7, 1, 3, 3, 3)))
    matched_indices = np.unique([progress.matched_indices for progress in progresses])
    assert matched_indices.tolist() == [-1, 0, 1, 3]


def test_false_controllability_in_mid_air_is_not_rewarded():
    # At take-off, and then for two steps while passing a platform.
    predictions = [True, False, True, True, False, False]
    steps = [make_step(2, is_controllable=prediction) for prediction in predictions]
    assert compute_rewards(steps) == [0] * 5


def test_tracker_skips_intro_before_game_start():
    checkpoints = ONE_HOT[[5, 6, 7, 0, 1, 0]]
    assert compute_rewards([make_step(1)] * 2, checkpoints=checkpoints, window=1) == [0.5]


def test_checkpoint_reward_stops_at_last_checkpoint():
    assert compute_path_rewards([2, 4, 6, 6, 7]) == [1, 1, 1, 0, 0]


@given(st.lists(st.integers(0, 7)))
def test_return_depends_only_on_final_index(positions):
    final_index = track_steps(map(make_step, [*positions, 7]), ONE_HOT[:7])[-1].index[0]
    assert sum(compute_path_rewards(positions)) == 0.5 * final_index


@pytest.mark.parametrize(
    ("similarities", "expected"),
    [
        ([0, 0, 0.9, 0.75, 0], 0),
        ([0, 0, 1, 0, 0.95], 2),
        ([0, 0, 0.75, 0.8, 0.9], 2),
        ([0, 0, 0.1, 0.69, 0], 0),
        ([0, 1, 0.6, 0, 0.8], -1),
        ([0.9, 0.75, 0.6, 0, 0], -2),
    ],
)
def test_index_delta_selects_furthest_of_best_matches(similarities, expected):
    assert compute_index_deltas(np.array([similarities]), 0.7).tolist() == [expected]


def test_paper_reward_is_given_once_per_advancing_step():
    tracker = PaperTracker(ONE_HOT, threshold=0.5, window=2)
    state, rewards = tracker.reset(make_step()[0]), []
    for position in (0, 2, 1, 2, 6, 3):
        state, progress = tracker.step(state, *make_step(position))
        rewards.append(compute_paper_reward(Transition(None, progress, None))[0])
    assert rewards == [0, 0.5, 0, 0, 0, 0.5]
    assert state.tolist() == [3]


def test_paper_reward_solves_corridor_only_with_ordered_checkpoints():
    def train_final_score(checkpoints):
        def make_task(num_envs, seed):
            task = corridor.make_corridor_task(num_envs, seed, rewinds=False)
            rewards = {"video_reward": compute_paper_reward}
            return replace(task, tracker=PaperTracker(checkpoints, 0.5, 1), rewards=rewards)

        result = train_ppo(make_task, {"video_reward": 1}, 20_000, corridor.CORRIDOR_PPO, seed=0)
        return np.mean([point["score"] for point in result.curve[-5:]])

    assert train_final_score(corridor.ONE_HOT) > 40
    assert train_final_score(corridor.ONE_HOT[::-1]) == 0
