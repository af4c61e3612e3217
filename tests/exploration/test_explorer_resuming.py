"""Each exploration method resumes from a training checkpoint to the uninterrupted result."""

import json
from pathlib import Path

import pytest

from longplay.common.checkpointing import CHECKPOINT_FILE, SaveIntervalTimer
from longplay.exploration.config import CuriousConfig
from longplay.exploration.curiosity import comparators
from longplay.exploration.env_spec import parse_env_spec
from longplay.exploration.train import train_explorer
from tests.support.data import CUSTOM_BONUS_SOURCE
from tests.support.resuming import check_resumes, get_weights

LEARNING_BONUS_SOURCE = """
import numpy as np
import torch
from longplay.exploration.curiosity.base import Bonus

class OwnBonus(Bonus):
    episodic = True

    def __init__(self, setup):
        self.rng = setup.rng
        self.network = torch.nn.Linear(setup.size, 1)
        self.optimizer = torch.optim.SGD(self.network.parameters(), lr=0.1, momentum=0.9)
        self.episode_counts = np.ones(setup.games)
        self.history = []

    def compute_errors(self, observations):
        return (self.network(torch.from_numpy(observations).float())[:, 0] - 1).square()

    def pay(self, steps):
        self.episode_counts[steps.games[steps.first]] += 1
        return self.compute_errors(steps.after).detach().numpy() / self.episode_counts[steps.games]

    def learn(self, steps):
        self.history.append(steps)
        self.optimizer.zero_grad()
        for batch in self.history:
            self.compute_errors(self.rng.choice(batch.before, 8)).mean().backward()
        self.optimizer.step()
"""


@pytest.mark.parametrize(
    ("env_name", "method", "total_steps", "saved_at"),
    [
        ("noisy-tv", "rnd+icm+deephash+reachability+video+custom.py", 2560, 7),
        ("chain", "custom.py+learning.py", 1024, 2),
        ("chain", "bayes", 1600, 50),
        ("chain", "bootstrap", 800, 25),
        ("slippery-maze", "goal-return", 4000, 80),
    ],
)
def test_explorer_resumes_exactly(tmp_path, monkeypatch, env_name, method, total_steps, saved_at):
    def train_agent(checkpoint_manager):
        config = CuriousConfig(steps=total_steps, ppo={"games": 8})
        env_spec = parse_env_spec(env_name, config)
        result = train_explorer(env_spec, method, config, 0, checkpoint_manager=checkpoint_manager)
        weights = get_weights(result.policy) if result.policy else None
        return result.metrics, result.curve, result.visit_counts, weights

    # The comparators must be in use before the save.
    for prefix in ("WARMUP", "PRETRAIN"):
        monkeypatch.setattr(comparators, f"{prefix}_STEPS", 1000)
        monkeypatch.setattr(comparators, f"{prefix}_UPDATES", 10)
    monkeypatch.chdir(tmp_path)
    Path("custom.py").write_text(CUSTOM_BONUS_SOURCE)
    Path("learning.py").write_text(LEARNING_BONUS_SOURCE)
    check_resumes(tmp_path, monkeypatch, train_agent, saved_at)


def test_interrupted_command_resumes_and_deletes_checkpoints(run_cli, tmp_path, monkeypatch):
    def interrupt_after_first_save(timer):
        if any((tmp_path / ".interrupted.resume").rglob(CHECKPOINT_FILE)):
            raise KeyboardInterrupt
        return True

    def train_agent(directory_name):
        command = ["curious", "--method", "simhash", "--steps", 3072, "--json"]
        return json.loads(run_cli(*command, "--out", tmp_path / directory_name)) | {"seconds": 0}

    monkeypatch.setattr(SaveIntervalTimer, "is_due", interrupt_after_first_save)
    with pytest.raises(SystemExit):
        train_agent("interrupted")
    updates = []
    monkeypatch.setattr(SaveIntervalTimer, "is_due", lambda timer: updates.append(timer))
    assert train_agent("interrupted") == train_agent("uninterrupted")
    assert len(updates) == 2 + 3
    assert sorted(path.name for path in tmp_path.iterdir()) == ["interrupted", "uninterrupted"]
