"""The weighted sum of normalized bonuses, for a method such as `rnd+simhash=0.5`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from longplay.common.errors import LongplayError
from longplay.common.plugins import load_callable
from longplay.common.state import State, StatefulAttributes
from longplay.exploration import registry
from longplay.exploration.curiosity import counts, prediction, reachability
from longplay.exploration.curiosity.base import Bonus, Setup, Steps
from longplay.exploration.curiosity.model import BonusContext, BonusModel
from longplay.rl.interfaces import TransitionBatch

# Imported by name, so that the code fingerprints of the stages include them.
BONUS_MODULES = {"counts": counts, "prediction": prediction, "reachability": reachability}
USER_CLASS_NAME = "OwnBonus"
# Older steps lose weight, because most bonuses shrink by a factor of 100 as they learn.
NORMALIZER_WINDOW_STEPS = 20_000
MIN_RELATIVE_STD = 0.01  # As a fraction of the mean return, so a constant bonus is not amplified.


class BonusSpec(NamedTuple):
    name: str
    make_model: Callable[[BonusContext], BonusModel]
    weight: float
    uses_embeddings: bool


def load_bonus_specs(method: str) -> list[BonusSpec]:
    """Return the bonuses in `method`. This imports the user's files."""
    weights = registry.parse_method(method)
    weights.pop(registry.CONTROL_METHOD, None)
    return [_load_bonus_spec(name, weight) for name, weight in weights.items()]


def _load_bonus_spec(name: str, weight: float) -> BonusSpec:
    if registry.is_user_bonus(name):
        bonus_class = load_callable(Path(name).resolve(), USER_CLASS_NAME)
        if not (isinstance(bonus_class, type) and issubclass(bonus_class, Bonus)):
            raise LongplayError(
                f"{USER_CLASS_NAME} in {name} must be a subclass of {Bonus.__module__}.Bonus"
            )
        make_model = partial(UserBonusAdapter, bonus_class)
        return BonusSpec(name, make_model, weight, bonus_class.uses_embeddings)
    if name not in (bonus_names := registry.list_built_in_bonuses()):
        raise LongplayError(f"{name} is not a bonus; choose from {', '.join(bonus_names)}")
    spec = registry.METHODS[name]
    module_name, factory_name = spec.factory_name.split(".")
    make_model = getattr(BONUS_MODULES[module_name], factory_name)
    return BonusSpec(name, make_model, weight, spec.uses_embeddings)


class UserBonusAdapter(BonusModel):
    """Calls a user's `Bonus` on copies, because it may modify arrays that PPO still needs."""

    def __init__(self, bonus_class: type[Bonus], context: BonusContext) -> None:
        super().__init__(context)
        setup = Setup(context.observation_size, context.num_actions, context.num_envs, context.rng)
        self.bonus = bonus_class(setup)
        self.is_episodic = self.bonus.episodic
        # If the bonus is also an nn.Module, that class's state_dict omits plain attributes.
        inherits_module_state = bonus_class.state_dict is torch.nn.Module.state_dict
        self._state_class = Bonus if inherits_module_state else bonus_class

    def compute_rewards(self, batch: TransitionBatch) -> np.ndarray:
        return np.asarray(self.bonus.pay(Steps(*map(np.copy, batch))), float)

    def update(self, batch: TransitionBatch) -> None:
        self.bonus.learn(Steps(*map(np.copy, batch)))

    def state_dict(self) -> State:
        return self._state_class.state_dict(self.bonus)

    def load_state_dict(self, state: State) -> None:
        self._state_class.load_state_dict(self.bonus, state)


class RewardNormalizer(StatefulAttributes):
    """RND's reward normalization: divides by the running std of the discounted return."""

    state_attributes = ("returns", "count", "mean", "variance")

    def __init__(self, num_envs: int, discount: float, warmup_steps: int = 256) -> None:
        """For the first `warmup_steps` the std is unreliable, so no output exceeds 1."""
        self.discount = discount
        self.warmup_steps = warmup_steps
        self.returns = np.zeros(num_envs)
        self.count = 0
        self.mean = 0.0
        self.variance = 0.0

    def normalize_rewards(self, rewards: np.ndarray, batch: TransitionBatch) -> np.ndarray:
        """Update the statistics with `rewards`, one per row of `batch`, and return them scaled."""
        returns = np.zeros(len(rewards))
        for rows in batch.split_by_timestep():
            env_indices = batch.env_indices[rows]
            returns[rows] = self.discount * self.returns[env_indices] + rewards[rows]
            self.returns[env_indices] = returns[rows]
        self.count = min(self.count, NORMALIZER_WINDOW_STEPS) + len(returns)
        weight = len(returns) / self.count
        mean_delta = returns.mean() - self.mean
        self.variance += weight * (returns.var() + (1 - weight) * mean_delta**2 - self.variance)
        self.mean += weight * mean_delta
        std = max(np.sqrt(self.variance), MIN_RELATIVE_STD * abs(self.mean))
        if self.count < self.warmup_steps:
            std = max(std, np.abs(rewards).max())
        return rewards / std if std else rewards


@dataclass
class _BonusTerm(StatefulAttributes):
    # The generator is restored first, because a user's bonus verifies what its callables hold.
    state_attributes = ("rng", "model", "normalizer")

    rng: np.random.Generator
    model: BonusModel
    normalizer: RewardNormalizer
    weight: float
    columns: slice

    def select_columns(self, batch: TransitionBatch) -> TransitionBatch:
        return batch._replace(
            observations=batch.observations[:, self.columns],
            next_observations=batch.next_observations[:, self.columns],
        )


class WeightedBonusSum(StatefulAttributes):
    state_attributes = ("terms",)

    def __init__(
        self,
        specs: Sequence[BonusSpec],
        context: BonusContext,
        discount: float,
        column_slices: Mapping[str, slice] | None = None,
    ) -> None:
        """`column_slices` is an `ObservationBuilder`'s. By default, bonuses read all columns."""
        column_slices = column_slices or {"pixels": slice(None)}
        self.terms: dict[str, _BonusTerm] = {}
        for spec, rng in zip(specs, context.rng.spawn(len(specs)), strict=True):
            reads_embedding = spec.uses_embeddings and "embedding" in column_slices
            columns = column_slices["embedding" if reads_embedding else "pixels"]
            observation_size = len(range(context.observation_size)[columns])
            with torch.random.fork_rng([]):
                torch.manual_seed(rng.integers(2**31))
                model = spec.make_model(
                    replace(context, observation_size=observation_size, rng=rng)
                )
            normalizer = RewardNormalizer(context.num_envs, discount)
            self.terms[spec.name] = _BonusTerm(rng, model, normalizer, spec.weight, columns)

    def compute_rewards(self, batch: TransitionBatch) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the episodic and non-episodic sums, [rows, 2], and each unnormalized bonus."""
        sums = np.zeros((len(batch.actions), 2), np.float32)
        raw_rewards = {}
        for name, term in self.terms.items():
            rewards = np.asarray(term.model.compute_rewards(term.select_columns(batch)), float)
            non_finite_count = np.count_nonzero(~np.isfinite(rewards))
            if rewards.shape != batch.env_indices.shape or non_finite_count:
                raise LongplayError(
                    f"{name} returned rewards of shape {rewards.shape} with {non_finite_count} "
                    f"non-finite values; expected finite values of shape {batch.env_indices.shape}"
                )
            raw_rewards[name] = rewards
            head_index = 0 if term.model.is_episodic else 1
            sums[:, head_index] += term.weight * term.normalizer.normalize_rewards(rewards, batch)
        return sums, raw_rewards

    def update(self, batch: TransitionBatch) -> None:
        for term in self.terms.values():
            term.model.update(term.select_columns(batch))
