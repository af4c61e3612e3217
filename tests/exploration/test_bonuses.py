"""The inputs and rewards of the bonuses, and how PPO receives them. Values are computed by hand."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from longplay.common.errors import LongplayError
from longplay.exploration.config import CuriousConfig
from longplay.exploration.curiosity.combine import (
    RewardNormalizer,
    WeightedBonusSum,
    load_bonus_specs,
)
from longplay.exploration.curiosity.comparators import Comparator, MarginComparator
from longplay.exploration.curiosity.counts import SimHashBonus
from longplay.exploration.curiosity.model import BonusContext
from longplay.exploration.curiosity.reachability import ReachabilityBonus
from longplay.exploration.curiosity.task import make_ppo_config, merge_rollouts
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.registry import list_built_in_bonuses, parse_method
from longplay.exploration.train import train_explorer
from longplay.rl.config import DIAGNOSTIC_COLUMNS, PPOConfig
from longplay.rl.interfaces import TransitionBatch
from longplay.rl.learner import IntrinsicRewards, compute_advantages
from longplay.rl.networks import ActorCritic
from longplay.rl.normalization import RunningMeanStd
from longplay.rl.replay_buffer import ReplayBuffer
from longplay.rl.rollout import RolloutWorker
from tests.support.data import GAME
from tests.support.resuming import get_weights


class ScriptedChainPolicy(ActorCritic):
    """Always moves forward, or always back. Its episodic value is the state index plus 1."""

    def __init__(self, mdp, moves_forward):
        super().__init__(1, 2, 1, num_value_heads=2)
        self.state_actions = (np.argmax if moves_forward else np.argmin)(mdp.next_state, axis=1)

    def sample_actions(self, observations, uniform_samples, forced_actions=None):
        states = observations.argmax(axis=1)
        values = np.column_stack([states + 1, np.zeros(len(states))]).astype(np.float32)
        return self.state_actions[states], np.zeros(len(states)), values

    def compute_values(self, observations):
        return self.sample_actions(observations, None)[2]


def collect_chain_rollout(rollout_steps, moves_forward=True, num_envs=1, terminal_reward=False):
    """The chain terminates after 2 steps forward, and is truncated after 12 steps."""
    env_spec = EnvSpec("chain:3")
    task = env_spec.make_task(num_envs, seed=0)
    task = replace(task, deferred_reward="task_reward" if terminal_reward else None)
    policy = ScriptedChainPolicy(env_spec.mdp, moves_forward)
    return RolloutWorker(task, {"task_reward": 1}, seed=0).collect_rollout(policy, rollout_steps)


def compute_head_advantages(rollout, final_bonus=0, intrinsic_terminal_step=None):
    """Return [rollout_steps, 2] advantages. Both heads get `final_bonus` at the last step."""
    step_count = len(rollout.actions)
    rewards = np.zeros((step_count, 1, 2))
    rewards[-1] = final_bonus
    terminated = np.arange(step_count)[:, None] == intrinsic_terminal_step
    config = PPOConfig(discount=0.5, gae_lambda=1)
    return compute_advantages(rollout, IntrinsicRewards(rewards, terminated), config)[:, 0]


def make_batch(next_values, env_indices=0, episode_starts=False):
    """Return transitions from the observation 0 to each of `next_values`."""
    next_observations = np.array(next_values, np.float32)[:, None]
    row_count = len(next_observations)
    return TransitionBatch(
        observations=np.zeros_like(next_observations),
        actions=np.zeros(row_count, int),
        next_observations=next_observations,
        episode_starts=np.full(row_count, episode_starts, bool),
        env_indices=np.full(row_count, env_indices),
    )


def make_context(num_envs=1):
    return BonusContext(1, num_actions=2, num_envs=num_envs, rng=np.random.default_rng(0))


def test_merged_transitions_do_not_cross_resets():
    batch = merge_rollouts([collect_chain_rollout(5)])
    assert batch.observations.argmax(axis=1).tolist() == [0, 1, 0, 1, 0]
    assert batch.next_observations.argmax(axis=1).tolist() == [1, 2, 1, 2, 1]
    assert batch.episode_starts.tolist() == [True, False, True, False, True]


def test_merged_rollouts_are_ordered_by_timestep():
    rollouts = [collect_chain_rollout(2, forward, num_envs=2) for forward in (True, False)]
    batch = merge_rollouts(rollouts)
    assert batch.env_indices.tolist() == [0, 1, 2, 3] * 2
    assert batch.next_observations.argmax(axis=1).tolist() == [1, 1, 0, 0, 2, 2, 0, 0]
    assert batch.split_by_timestep() == [slice(0, 4), slice(4, 8)]


def test_termination_does_not_bootstrap():
    # Step 1 has reward 1 and value 2. Step 0 has the discounted return 0.5 and value 1.
    assert compute_head_advantages(collect_chain_rollout(2))[:, 0].tolist() == [-0.5, -1]


def test_truncation_bootstraps():
    rollout = collect_chain_rollout(12, moves_forward=False)
    assert rollout.terminals[:, 0].tolist() == [False] * 11 + [True]
    # The reward is 0.001 and both values are 1: 0.001 + 0.5 - 1.
    assert compute_head_advantages(rollout)[-1, 0] == pytest.approx(-0.499)


def test_only_non_episodic_return_continues_across_episodes():
    rollout = collect_chain_rollout(3)
    bonus_effect = compute_head_advantages(rollout, 8) - compute_head_advantages(rollout)
    assert bonus_effect.T.tolist() == [[0, 0, 8], [2, 4, 8]]
    advantages = compute_head_advantages(rollout, 8, intrinsic_terminal_step=0)
    assert advantages[:, 1].tolist() == [0, 4, 8]


def test_terminal_reward_is_deferred_to_episode_end():
    rollout = collect_chain_rollout(24, moves_forward=False, terminal_reward=True)
    assert rollout.rewards[:, 0] == pytest.approx(([0] * 11 + [0.012]) * 2)


def test_reward_normalizer_sums_returns_per_environment():
    # The returns are 2, 1 in environment 0 and 4, 5 in environment 1. Their variance is 2.5.
    normalizer = RewardNormalizer(2, discount=0.5, warmup_steps=0)
    rewards = np.array([2.0, 4, 0, 3])
    actual = normalizer.normalize_rewards(rewards, make_batch(rewards, env_indices=[0, 1, 0, 1]))
    assert actual == pytest.approx(rewards / 2.5**0.5)
    assert normalizer.returns.tolist() == [1, 5]


@given(st.integers(1, 64), st.floats(1e-6, 1e6))
def test_reward_normalizer_does_not_amplify_constant_reward(num_envs, reward):
    normalizer = RewardNormalizer(num_envs, 0.99)
    batch = make_batch([0] * num_envs, env_indices=range(num_envs))
    rewards = np.full(num_envs, reward)
    assert max(normalizer.normalize_rewards(rewards, batch).max() for _ in range(20)) <= 2


def test_observation_normalizer_merges_batches_and_clips():
    normalizer = RunningMeanStd(1)
    for batch in ([2.0, 4], [4.0, 4, 5, 5, 7, 9]):
        normalizer.update_statistics(torch.tensor(batch)[:, None])
    # The mean is 5 and the standard deviation is 2.
    actual = normalizer(torch.tensor([[3.0], [9], [99]]))[:, 0].tolist()
    assert actual == pytest.approx([-1, 2, 5], rel=1e-3)


def test_simhash_reward_is_inverse_square_root_of_count():
    rewards = SimHashBonus(make_context()).compute_rewards(make_batch([0, 0, 0, 0, 9]))
    assert rewards.tolist() == [0.5, 0.5, 0.5, 0.5, 1]


def test_reachability_memory_is_per_episode():
    class DistanceComparator(Comparator):
        embedding_size = 1

        def compute_similarity(self, first, second):
            return ((first - second).abs()[:, 0] <= 2).float()

    # Environment 0 leaves the start, stays, returns and is reset. Environment 1 has one episode.
    batch = make_batch(
        [5, 1, 6, 5, 0, 5, 5, 9], env_indices=[0, 1] * 4, episode_starts=[1, 1, 0, 0, 0, 0, 1, 0]
    )
    rewards = ReachabilityBonus(make_context(2), DistanceComparator()).compute_rewards(batch)
    assert rewards.tolist() == [1, 0, 0, 1, 0, 0, 1, 1]


def test_margin_loss_matches_hand_computed_value():
    # The positive pair's loss is its distance, 0.5. The negatives' losses are 2 - 0.5 and 0.
    second = torch.tensor([[0.5], [0.5], [3]])
    comparator = MarginComparator(make_context(), is_online=True)
    loss = comparator.compute_loss(torch.zeros(3, 1), second, torch.tensor([5, 26, 26]))
    assert loss.item() == pytest.approx(2 / 3)


@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=60))
def test_replay_pairs_stay_within_one_episode(rows):
    env_indices, episode_starts = np.array(rows).T
    is_same_env = env_indices[:, None] == env_indices
    episode_indices = np.tril(is_same_env * episode_starts).sum(axis=1)
    timesteps = np.tril(is_same_env).sum(axis=1)
    labels = np.column_stack([env_indices, episode_indices, timesteps])
    replay = ReplayBuffer(num_envs=3, capacity=24)
    for start in range(0, len(rows), 5):
        chunk = slice(start, start + 5)
        batch = make_batch(env_indices[chunk], env_indices[chunk], episode_starts[chunk])
        replay.add(batch, labels=labels[chunk])
    earlier, later, distances = replay.sample_pairs(np.arange(100) % 12, np.random.default_rng(0))
    assert len(distances) >= 9
    actual = replay["labels"][later] - replay["labels"][earlier]
    assert actual.tolist() == [[0, 0, distance] for distance in distances]


def test_every_registered_bonus_loads_and_reads_its_columns():
    head = torch.nn.Identity()
    context = BonusContext(5, 2, num_envs=1, rng=np.random.default_rng(0), tdc_head=head)
    column_slices = {"embedding": slice(0, 2), "pixels": slice(2, None)}
    specs = load_bonus_specs("+".join(list_built_in_bonuses()))
    terms = WeightedBonusSum(specs, context, 0.99, column_slices).terms
    actual = {name: term.model.context.observation_size for name, term in terms.items()}
    expected = dict.fromkeys(list_built_in_bonuses(), 3) | {"video": 2, "reachability-video": 2}
    assert actual == expected


def test_zero_bonus_weight_reproduces_control():
    def train_agent(method, **overrides):
        config = CuriousConfig(steps=3072, **overrides)
        result = train_explorer(EnvSpec("chain:6"), method, config, seed=3)
        return result.visit_counts, get_weights(result.policy)

    control = train_agent("none")
    assert train_agent("rnd+icm+simhash", bonus_weight=0) == control
    assert train_agent("deephash=0+reachability=0") == control
    assert train_agent("rnd", rewards="task") == control
    with_bonus = train_agent("rnd")
    assert with_bonus != control
    assert train_agent("rnd", rewards="terminal+curiosity") != with_bonus
    without_task_reward = train_agent("none", rewards="curiosity")
    assert without_task_reward != control
    assert train_agent("none", task_reward=0) == without_task_reward


def test_partial_ppo_block_keeps_other_defaults():
    config = CuriousConfig(actors=3, entropy=0.2, ppo={"games": 10, "nature_width": 64})
    dense_config = make_ppo_config(EnvSpec(GAME), config)
    assert (dense_config.num_workers, dense_config.num_envs) == (3, 4)
    assert (dense_config.rollout_steps, dense_config.hidden_size) == (32, 128)
    assert dense_config.entropy_weight == 0.2
    nature_config = make_ppo_config(EnvSpec(GAME, "nature"), config)
    assert (nature_config.hidden_size, nature_config.learning_rate) == (64, 0.00025)


def test_curve_is_logged_during_training_with_ppo_diagnostics():
    curves = []
    config = CuriousConfig(steps=384, ppo={"games": 4})
    result = train_explorer(EnvSpec("chain:6"), "rnd", config, seed=0, log_curve=curves.append)
    logged_steps = [[row["steps"] for row in curve] for curve in curves]
    assert logged_steps == [[128], [128, 256], [128, 256, 384]]
    assert curves[-1] == result.curve
    for row in result.curve:
        assert list(row) == ["steps", "coverage", "return", "rnd_bonus", *DIAGNOSTIC_COLUMNS]
    assert len({row["value_loss"] for row in result.curve}) == 3
    assert not result.metrics.keys() & DIAGNOSTIC_COLUMNS


@given(
    st.dictionaries(
        st.sampled_from(list_built_in_bonuses()),
        st.integers(0, 999).map(lambda eighths: eighths / 8),
        min_size=1,
    )
)
def test_parse_method_inverts_formatting(weights):
    method = " + ".join(f"{name}={weight}" for name, weight in weights.items())
    assert parse_method(method) == weights


@given(st.text("rnd+=.-1einf ", max_size=9))
def test_parse_method_accepts_or_rejects_any_text(text):
    try:
        weights = parse_method(text)
    except LongplayError:
        return
    assert set(weights) == {"rnd"}
    assert 0 <= weights["rnd"] < np.inf
