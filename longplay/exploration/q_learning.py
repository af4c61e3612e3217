"""Double Q-learning from a replay buffer (van Hasselt et al. 2016), with posterior sampling."""

from copy import deepcopy

import numpy as np
import torch
from torch import Tensor

from longplay.common.state import StatefulAttributes
from longplay.exploration import posteriors
from longplay.exploration.registry import METHODS
from longplay.exploration.run import ExplorationRun
from longplay.rl.optimization import FusedAdam
from longplay.rl.replay_buffer import ReplayBuffer
from longplay.rl.rollout import RolloutWorker, WorkerStep

NUM_ENVS = 16  # Each step of all environments is followed by one update.
MINIBATCH_SIZE = 128
LEARNING_RATE = 0.003
DISCOUNT = 0.98
BOOTSTRAP_MASK_PROBABILITY = 0.5
TARGET_SYNC_INTERVAL_UPDATES = 4
COVARIANCE_INTERVAL_UPDATES = 32
COVARIANCE_SAMPLE_SIZE = 8192
REPLAY_CAPACITY = 200_000


def compute_double_q_targets(
    rewards: Tensor, terminated: Tensor, online_q_values: Tensor, target_q_values: Tensor
) -> Tensor:
    """Return r + discount * Q_target(s', argmax Q_online(s')), of shape [N, num_members].

    The Q-values are [N, num_members, num_actions]. A truncated episode bootstraps.
    """
    next_values = target_q_values.gather(2, online_q_values.argmax(dim=2, keepdim=True))[..., 0]
    return rewards[:, None] + DISCOUNT * ~terminated[:, None] * next_values


def scale_observations(observations: Tensor) -> Tensor:
    """Scale pixels by constants, because running statistics would shift the prior functions."""
    return observations / 255 - 0.5 if observations.dtype == torch.uint8 else observations


class QLearner(StatefulAttributes):
    state_attributes = ("network", "target_network", "optimizer", "replay", "update_count", "rng")

    def __init__(self, network: posteriors.QNetwork, rng: np.random.Generator) -> None:
        self.network = network
        self.target_network = deepcopy(network)
        self.optimizer = FusedAdam(network.parameters(), LEARNING_RATE)
        self.replay = ReplayBuffer(NUM_ENVS, REPLAY_CAPACITY)
        self.update_count = 0
        self.rng = rng

    def update(self, step: WorkerStep) -> None:
        """Add `step` to the replay buffer, and take one gradient step."""
        num_members = self.network.num_members
        mask_probability = BOOTSTRAP_MASK_PROBABILITY if num_members > 1 else 1
        self.replay.add(
            step.transitions,
            **step.transitions._asdict(),
            rewards=step.rewards,
            terminated=np.asarray(step.boundaries.terminated),
            masks=self.rng.random((NUM_ENVS, num_members)) < mask_probability,
        )
        self.optimizer.apply_gradients(self._compute_td_loss(self._sample_batch(MINIBATCH_SIZE)))
        self.update_count += 1
        if self.update_count % COVARIANCE_INTERVAL_UPDATES == 0:
            sample_size = min(len(self.replay), COVARIANCE_SAMPLE_SIZE)
            indices = self.replay.sample_indices(sample_size, self.rng)
            self.network.update_covariance(
                scale_observations(torch.from_numpy(self.replay["observations"][indices])),
                torch.from_numpy(self.replay["actions"][indices]),
                weight=len(self.replay) / sample_size,
            )
        if self.update_count % TARGET_SYNC_INTERVAL_UPDATES == 0:
            self.target_network.load_state_dict(self.network.state_dict())

    def _sample_batch(self, size: int) -> dict[str, Tensor]:
        indices = self.replay.sample_indices(size, self.rng)
        names = "observations", "actions", "rewards", "next_observations", "terminated", "masks"
        return {name: torch.from_numpy(self.replay[name][indices]) for name in names}

    def _compute_td_loss(self, batch: dict[str, Tensor]) -> Tensor:
        samples = self.network.sample_posterior(len(batch["actions"]), self.rng)
        with torch.no_grad():
            next_observations = scale_observations(batch["next_observations"])
            targets = compute_double_q_targets(
                rewards=batch["rewards"],
                terminated=batch["terminated"],
                online_q_values=self.network(next_observations, samples),
                target_q_values=self.target_network(next_observations, samples),
            )
        observations = scale_observations(batch["observations"])
        q_values = self.network.compute_training_values(observations, samples)
        action_indices = batch["actions"][:, None, None].expand(*targets.shape, 1)
        td_errors = q_values.gather(2, action_indices)[..., 0] - targets
        return (batch["masks"] * td_errors.square()).mean()


def train_q_network(run: ExplorationRun) -> None:
    task = run.env_spec.make_task(NUM_ENVS, run.seed)
    rng = np.random.default_rng(run.seed)
    torch.manual_seed(run.seed)
    num_actions = int(task.env.action_space.n)
    network_class = getattr(posteriors, METHODS[run.method].factory_name)
    network = network_class(task.observation_builder.size, num_actions)
    worker = RolloutWorker(task, {"task_reward": 1}, run.seed)
    learner = QLearner(network, rng)
    episodes = {"posterior_samples": network.sample_posterior(NUM_ENVS, rng)}
    epsilon = run.config.epsilon if run.method == "dqn" else 0
    for progress in run.iterate_updates(
        NUM_ENVS, worker=worker, learner=learner, episodes=episodes
    ):
        # The best action leads by about 0.01 in value, which a constant rate cannot resolve.
        learner.optimizer.set_learning_rate(LEARNING_RATE * (1 - progress) ** 2)
        samples = episodes["posterior_samples"]
        if start_count := worker.episode_starts.sum():
            samples[worker.episode_starts] = network.sample_posterior(start_count, rng)
        with torch.no_grad():
            observations = scale_observations(torch.from_numpy(worker.agent_state.observations))
            greedy_actions = network.compute_sampled_values(observations, samples).argmax(dim=1)
        random_action_mask = rng.random(NUM_ENVS) < epsilon
        random_actions = rng.integers(num_actions, size=NUM_ENVS)
        step = worker.step_envs(np.where(random_action_mask, random_actions, greedy_actions))
        learner.update(step)
        run.recorder.record_worker_step(worker, step)
