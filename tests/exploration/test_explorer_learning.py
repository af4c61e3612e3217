"""Each exploration method against its control, on a smaller budget than the documented one."""

from dataclasses import replace
from functools import cache, partial
from itertools import islice
from statistics import median

import numpy as np
import pytest
import torch

from longplay.envs.tabular import TabularVectorEnv
from longplay.exploration import goal_conditioned
from longplay.exploration.config import CuriousConfig
from longplay.exploration.curiosity.task import AgentInputs
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.q_learning import compute_double_q_targets
from longplay.exploration.registry import list_built_in_bonuses
from longplay.exploration.train import train_explorer
from longplay.imitation.checkpoints import VideoCheckpoints
from longplay.imitation.curious import add_video_reward
from longplay.imitation.settings import ImitateSettings
from longplay.rl.interfaces import FrameFeatures
from longplay.rl.observations import FlatObservationBuilder

SEEDS = range(3)
QUICK_BONUSES = ("simhash", "icm", "rnd", "reachability")  # One of each kind.
QUICK_STEPS = 40_000


@cache
def train_cached(env_name, method, total_steps, seed, **overrides):
    config = CuriousConfig(steps=total_steps, **overrides)
    return train_explorer(EnvSpec(env_name), method, config, seed)


def get_metrics(env_name, method, total_steps, seed=0, **overrides):
    return train_cached(env_name, method, total_steps, seed, **overrides).metrics


class CoverageReachedError(Exception):
    pass


def reaches_coverage(min_coverage, env_name, method, total_steps, seed=0, inputs=None):
    """Coverage never decreases, so training stops as soon as it reaches `min_coverage`."""

    def stop_if_reached(curve):
        if curve[-1]["coverage"] >= min_coverage:
            raise CoverageReachedError

    config = CuriousConfig(steps=total_steps)
    try:
        train_explorer(
            EnvSpec(env_name), method, config, seed, inputs=inputs, log_curve=stop_if_reached
        )
    except CoverageReachedError:
        return True
    return False


def make_coverage_case(method):
    if method in QUICK_BONUSES:
        return pytest.param(method, QUICK_STEPS)
    # `video` learns slowly, and needs the whole documented budget.
    return pytest.param(method, 150_000 if method == "video" else 80_000, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("method", "total_steps"), list(map(make_coverage_case, list_built_in_bonuses()))
)
def test_bonus_median_coverage_exceeds_control(method, total_steps):
    # A comparator that is frozen after random play gives the smallest gain: 1.6 on the full budget.
    min_ratio = 1.2 if method == "reachability-beforehand" else 1.5
    control = median(get_metrics("maze", "none", total_steps, seed)["coverage"] for seed in SEEDS)
    arguments = min_ratio * control, "maze", method, total_steps
    # The median of three seeds passes if any two do, so the third is trained only when needed.
    passing_seeds = (seed for seed in SEEDS if reaches_coverage(*arguments, seed))
    assert len(list(islice(passing_seeds, 2))) == 2


def test_goal_conditioned_policy_covers_more_than_controls(monkeypatch):
    arguments = "slippery-maze", "goal-return", 40_000, 0
    trained = get_metrics(*arguments)
    control = get_metrics("slippery-maze", "none", 40_000)
    monkeypatch.setattr(goal_conditioned, "update_policy", lambda *arguments: None)
    untrained = train_cached.__wrapped__(*arguments).metrics
    assert trained["coverage"] >= 1.5 * max(control["coverage"], untrained["coverage"])
    assert trained["arrived"] > 2 * untrained["arrived"]


def test_cell_paths_have_no_loops():
    archive = goal_conditioned.CellPathArchive()
    path = ()
    for cell_id in (1, 2, 3, 4, 2, 5, 4):
        path = archive.add_path((*path, cell_id), np.zeros(1), score=0)
    assert path == (1, 2, 3, 4)
    assert archive.paths[5] == (1, 2, 5)


def test_double_q_targets_bootstrap_unless_terminated():
    targets = compute_double_q_targets(
        rewards=torch.ones(2),
        terminated=torch.tensor([False, True]),
        online_q_values=torch.tensor([[[0.0, 1]]] * 2),
        target_q_values=torch.tensor([[[300.0, 100]]] * 2),
    )
    assert targets[:, 0].tolist() == [99, 1]


@pytest.mark.parametrize(
    ("method", "total_steps"),
    [
        ("bootstrap", 50_000),
        ("ensemble", 50_000),
        pytest.param("bayes", 120_000, marks=pytest.mark.slow),
    ],
)
def test_posterior_sampling_solves_chain_that_dqn_does_not(method, total_steps):
    assert get_metrics("chain:20", method, total_steps)["return"] > 0.5
    assert get_metrics("chain:20", "dqn", total_steps)["rewarded"] == 0


@pytest.mark.parametrize("method", ["dqn", "dropout"])
def test_q_learning_beats_random_policy_without_deep_exploration(method):
    random_return = get_metrics("CliffWalking-v1", "dqn", 8000, epsilon=1)["return"]
    assert get_metrics("CliffWalking-v1", method, 8000)["return"] > random_return / 3


@pytest.mark.parametrize("epsilon", [0.01, 0.1])
def test_thompson_sampling_has_less_regret_than_epsilon_greedy(epsilon):
    control = get_metrics("bandit", "epsilon-greedy", 10_000, epsilon=epsilon)
    assert get_metrics("bandit", "thompson", 10_000)["regret"] < control["regret"]


def test_noisy_tv_traps_prediction_error_but_not_reachability():
    prediction = get_metrics("noisy-tv", "random", 80_000)
    reachability = get_metrics("noisy-tv", "reachability", 80_000)
    assert prediction["television_time"] > 2 * reachability["television_time"]
    assert reachability["coverage"] > 1.5 * prediction["coverage"]


def test_channel_action_changes_only_television_pixels():
    mdp = EnvSpec("noisy-tv").mdp
    env = TabularVectorEnv(replace(mdp, initial_state=mdp.television.is_visible.argmax()), 1, 0)
    frame = env.reset()[0]
    next_frame = env.step(np.array([env.action_space.n - 1])).frames[0]
    assert (frame != next_frame).any(axis=(1, 2)).tolist() == [False] * 6 + [True] * 3


def test_go_explore_covers_both_wings_unlike_rnd():
    def get_min_wing_coverage(method):
        metrics = get_metrics("two-wings", method, 80_000)
        return min(metrics["west_covered"], metrics["east_covered"])

    assert get_min_wing_coverage("go-explore") > 0.8 > get_min_wing_coverage("rnd")


@pytest.mark.slow
def test_pretrained_policy_covers_more_of_new_level():
    # One seed's ratio ranges from 0.8 to 2.2, and depends on the processor's rounding.
    config = CuriousConfig(steps=10_000)
    transferred_coverage = scratch_coverage = 0
    for seed in range(4):
        policy = train_cached("maze", "reachability", 80_000, seed).policy
        transferred = train_explorer(
            EnvSpec("maze:2"), "reachability", config, seed, initial_policy=policy
        )
        transferred_coverage += transferred.metrics["coverage"]
        scratch_coverage += get_metrics("maze:2", "reachability", 10_000, seed)["coverage"]
    assert transferred_coverage > 1.15 * scratch_coverage


class OneHotEmbeddingBuilder(FlatObservationBuilder):
    """In a chain, the one-hot observation serves as the embedding."""

    def encode_frames(self, frames, state):
        return FrameFeatures(frames, embeddings=frames, is_controllable=np.ones(len(frames), bool))


def test_curiosity_explores_beyond_end_of_video():
    env_spec = EnvSpec("chain:120")
    checkpoints = VideoCheckpoints(np.eye(30, 120, dtype=np.float32), np.arange(30))
    imitate_config = ImitateSettings(window=2, patience=10, retry=0)
    inputs = AgentInputs(
        OneHotEmbeddingBuilder(120, stack_size=1),
        add_video_reward=partial(add_video_reward, checkpoints, env_spec.name, imitate_config),
    )
    config = CuriousConfig(steps=QUICK_STEPS)
    control = train_explorer(env_spec, "none", config, 0, inputs=inputs).metrics["coverage"]
    assert control > 30
    assert reaches_coverage(control + 6, env_spec.name, "simhash", QUICK_STEPS, inputs=inputs)
