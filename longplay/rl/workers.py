"""The rollout workers of one PPO run, each in its own process unless it is the only one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from functools import partial
from typing import Any

import numpy as np
import torch

from longplay.common.object_host import LocalObject, ObjectHost, SubprocessObject
from longplay.common.process import reuse_freed_memory
from longplay.common.state import State
from longplay.rl.config import PPOConfig
from longplay.rl.interfaces import DemonstrationBatch, Task
from longplay.rl.networks import ActorCritic
from longplay.rl.rollout import Rollout, RolloutWorker

TaskFactory = Callable[[int, int], Task]
"""Makes a task from `num_envs` and a seed. It is pickled, and called in each worker's process."""


class PolicyWorker:
    """A rollout worker with its own copy of the policy, on `config.worker_device`."""

    def __init__(
        self,
        make_task: TaskFactory,
        reward_weights: Mapping[str, float],
        config: PPOConfig,
        num_value_heads: int,
        policy_seed: int,
        task_seed: int,
        rollout_seed: int,
    ) -> None:
        if config.num_workers > 1:
            torch.set_num_threads(1)
            reuse_freed_memory()
        self.rollout_steps = config.rollout_steps
        self.task = make_task(config.num_envs, task_seed)
        device = torch.device(config.worker_device)
        torch.manual_seed(policy_seed)
        self.policy = ActorCritic(
            observation_size=self.task.observation_builder.size,
            num_actions=int(self.task.env.action_space.n),
            hidden_size=config.hidden_size,
            make_encoder=self.task.observation_builder.make_encoder,
            num_value_heads=num_value_heads,
        ).to(device)
        self.rollout_worker = RolloutWorker(self.task, reward_weights, rollout_seed, device)

    def get_initial_policy(self) -> tuple[ActorCritic, DemonstrationBatch | None]:
        return deepcopy(self.policy).cpu(), self.task.demonstration_batch

    def collect_rollout(
        self, weights: Mapping[str, np.ndarray], sampler_statistics: np.ndarray | None
    ) -> Rollout:
        self.policy.load_state_dict({key: torch.from_numpy(weights[key]) for key in weights})
        if sampler_statistics is not None:
            self.task.start_state_sampler.update_distribution(sampler_statistics)
        return self.rollout_worker.collect_rollout(self.policy, self.rollout_steps)

    def get_sampler_metrics(self) -> np.ndarray:
        return self.task.start_state_sampler.get_metrics().copy()

    def state_dict(self) -> State:
        return self.rollout_worker.state_dict()

    def load_state_dict(self, state: State) -> None:
        self.rollout_worker.load_state_dict(state)


class WorkerGroup:
    """Calls `PolicyWorker`s in parallel. They exchange data with the learner once per rollout."""

    def __init__(self, hosts: Sequence[ObjectHost]) -> None:
        self._hosts = hosts

    def get_initial_policy(self) -> tuple[ActorCritic, DemonstrationBatch | None]:
        # From all workers, so that all of them build their tasks at the same time.
        return self._call_all(PolicyWorker.get_initial_policy)[0]

    def start_rollouts(self, policy: ActorCritic, sampler_statistics: np.ndarray | None) -> None:
        """Start a rollout in each worker. `policy` may change as soon as this returns."""
        weights = {key: tensor.numpy(force=True) for key, tensor in policy.state_dict().items()}
        for host in self._hosts:
            host.send_call(PolicyWorker.collect_rollout, weights, sampler_statistics)

    def receive_rollouts(self) -> list[Rollout]:
        return [host.receive_result() for host in self._hosts]

    def get_sampler_metrics(self) -> np.ndarray:
        self._hosts[0].send_call(PolicyWorker.get_sampler_metrics)
        return self._hosts[0].receive_result()

    def state_dict(self) -> State:
        return {"workers": self._call_all(PolicyWorker.state_dict)}

    def load_state_dict(self, state: State) -> None:
        for host, worker_state in zip(self._hosts, state["workers"], strict=True):
            host.send_call(PolicyWorker.load_state_dict, worker_state)
            host.receive_result()

    def _call_all(self, method: Callable, *arguments: object) -> list[Any]:
        for host in self._hosts:
            host.send_call(method, *arguments)
        return [host.receive_result() for host in self._hosts]


class RolloutSource:
    """Supplies the rollouts of each update, and can collect the next ones during that update."""

    def __init__(self, workers: WorkerGroup) -> None:
        self._workers = workers
        self._prefetched: list[Rollout] = []

    @contextmanager
    def get_rollouts(
        self, policy: ActorCritic, sampler_statistics: np.ndarray | None, prefetches: bool
    ) -> Iterator[list[Rollout]]:
        """Yield the prefetched rollouts, or else new ones of `policy`.

        If it `prefetches`, the workers run the initial `policy` until the block ends.
        """
        rollouts = self._prefetched
        if not rollouts:
            self._workers.start_rollouts(policy, sampler_statistics)
            rollouts = self._workers.receive_rollouts()
        if prefetches:
            self._workers.start_rollouts(policy, sampler_statistics)
        yield rollouts
        self._prefetched = self._workers.receive_rollouts() if prefetches else []

    def state_dict(self) -> State:
        return {"prefetched": list(map(vars, self._prefetched))}

    def load_state_dict(self, state: State) -> None:
        self._prefetched = [Rollout(**fields) for fields in state["prefetched"]]


@contextmanager
def limit_learner_threads(config: PPOConfig) -> Iterator[None]:
    """While workers run beside the learner, its threads would wait for each other on busy cores."""
    thread_count = torch.get_num_threads()
    if config.uses_overlap:
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


@contextmanager
def start_workers(
    make_task: TaskFactory,
    reward_weights: Mapping[str, float],
    config: PPOConfig,
    *,
    num_value_heads: int,
    policy_seed: int,
    rng: np.random.Generator,
) -> Iterator[WorkerGroup]:
    make_worker = partial(
        PolicyWorker, make_task, reward_weights, config, num_value_heads, policy_seed
    )
    host_class = SubprocessObject if config.num_workers > 1 else LocalObject
    with ExitStack() as stack:
        hosts: list[ObjectHost] = []
        for _ in range(config.num_workers):
            host: ObjectHost = host_class(
                partial(make_worker, *rng.integers(2**31, size=2).tolist())
            )
            hosts.append(stack.enter_context(closing(host)))
        yield WorkerGroup(hosts)
