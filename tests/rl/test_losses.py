import math

import numpy as np
import pytest
import torch

from longplay.rl import losses


def test_gae_matches_worked_example_and_stops_at_terminals():
    rewards = np.array([1.0, 0, 2])
    values = np.array([0.5, 1, 1, 4])
    terminals = np.zeros(3, bool)
    # With discount 1/2 the TD errors are 1, -1/2 and 3. Each carries back by 1/4.
    assert losses.compute_gae(rewards, values, terminals, 0.5, 0.5).tolist() == [1.0625, 0.25, 3]
    terminals[1] = True
    # Now the second TD error is 0 - 1.
    assert losses.compute_gae(rewards, values, terminals, 0.5, 0.5).tolist() == [0.75, -1, 3]


def test_surrogate_loss_clips_only_improvements():
    log_ratios = torch.tensor([1.5, 0.5, 1.5, 0.5]).log()
    # The objectives are 1.2, 0.5, -1.5 and -0.8.
    loss = losses.compute_clipped_surrogate_loss(log_ratios, torch.tensor([1.0, 1, -1, -1]), 0.2)
    assert loss.item() == pytest.approx(0.6 / 4)


def test_entropy_is_in_nats():
    entropy = losses.compute_entropy(torch.tensor([[0.5, 0.25, 0.25]]).log())
    assert entropy.item() == pytest.approx(1.5 * math.log(2))


def test_uniform_kl_matches_worked_example():
    # From (1/2, 1/2) to (1/5, 4/5) it is log(1/2) - log(2/5).
    uniform_kl = losses.compute_uniform_kl(torch.tensor([[0.2, 0.8]]).log())
    assert uniform_kl.item() == pytest.approx(math.log(1.25))


def test_approx_kl_is_exact_when_samples_match_the_old_policy():
    log_ratios = torch.tensor([0.2 / 0.5, 0.8 / 0.5]).log()
    assert losses.compute_approx_kl(log_ratios).item() == pytest.approx(math.log(1.25))


@pytest.mark.parametrize(
    ("values", "returns", "expected"),
    [([1, 3], [0, 4], 0.75), ([5, 5], [0, 4], 0), ([1, 5], [0, 4], 1), ([1, 2], [3, 3], 0)],
)
def test_explained_variance_matches_worked_examples(values, returns, expected):
    assert losses.compute_explained_variance(*torch.tensor([values, returns]).float()) == expected


def test_cloning_loss_smooths_labels():
    # The demonstrated action has a target of 0.9, and the other of 0.1.
    loss = losses.compute_cloning_loss(torch.tensor([[0.75, 0.25]]).log(), torch.tensor([0]), 0.2)
    assert loss.item() == pytest.approx(-0.9 * math.log(0.75) - 0.1 * math.log(0.25))
