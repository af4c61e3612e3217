"""The default state of a user's bonus is restored exactly, or rejected with an error."""

import random
from collections import Counter, defaultdict, deque
from functools import partial

import numpy as np
import pytest
import torch

from longplay.common.state import UnsupportedStateError, decode_state, encode_state
from longplay.exploration.curiosity.base import Bonus, Setup, Steps
from longplay.exploration.curiosity.combine import UserBonusAdapter
from longplay.exploration.curiosity.model import BonusContext


class Accumulator:
    def __init__(self):
        self.total = 0

    def add(self, value):
        self.total += value


def make_bonus(**attributes):
    bonus = Bonus(Setup(size=2, actions=2, games=1, rng=np.random.default_rng(0)))
    vars(bonus).update(attributes)
    return bonus


def copy_state(source, target):
    target.load_state_dict(decode_state(encode_state(source.state_dict())))
    return target


def make_closure():
    total = 0

    def add(value):
        nonlocal total
        total += value

    return add


@pytest.mark.parametrize(
    "make_callable",
    [
        pytest.param(make_closure, id="closure"),
        pytest.param(lambda: partial(Accumulator.add, Accumulator()), id="partial"),
        pytest.param(lambda: Accumulator().add, id="bound method"),
        pytest.param(lambda: np.zeros(3).fill, id="built-in method"),
    ],
)
def test_restore_rejects_changed_state_behind_callable(make_callable):
    bonus = make_bonus(add=make_callable())
    copy_state(bonus, make_bonus(add=make_callable()))
    bonus.add(5)
    with pytest.raises(UnsupportedStateError, match="the state behind"):
        copy_state(bonus, make_bonus(add=make_callable()))


def test_restore_accepts_callables_that_hold_attributes_or_constants():
    def make_bonus_with_callables():
        accumulator, counts, values, weights = Accumulator(), Counter(), [], np.arange(3)
        return make_bonus(
            add=accumulator.add,
            count=lambda key: counts.update([key]),
            append=values.append,
            project=partial(np.dot, weights),
            sum_values=partial(np.dot, np.ones(3)),
            held=(accumulator, counts, values, weights),
        )

    def call_all(bonus):
        bonus.add(5)
        bonus.count("a")
        bonus.append(1)

    bonus = make_bonus_with_callables()
    call_all(bonus)
    restored = copy_state(bonus, make_bonus_with_callables())
    call_all(restored)
    accumulator, counts, values, _ = restored.held
    assert (accumulator.total, counts, values) == (10, {"a": 2}, [1, 1])


@pytest.mark.parametrize(
    "value", [random.Random(0), random.Random(0).random], ids=["object", "method"]
)
def test_state_dict_rejects_opaque_object(value):
    with pytest.raises(UnsupportedStateError, match="Random"):
        make_bonus(value=value).state_dict()


@pytest.mark.parametrize(
    ("value", "type_name"),
    [(Accumulator(), "Accumulator"), (torch.nn.Linear(1, 1), "Linear"), (defaultdict(int), "dict")],
)
def test_restore_rejects_object_that_constructor_does_not_create(value, type_name):
    with pytest.raises(UnsupportedStateError, match=type_name):
        copy_state(make_bonus(value=value), make_bonus(value=None))


def test_restore_preserves_types_and_shared_references():
    def make_initial_bonus():
        counts = Counter()
        return make_bonus(first=counts, second=counts, groups=defaultdict(list), history=None)

    bonus = make_initial_bonus()
    steps = Steps(*np.arange(10).reshape(5, 2))
    bonus.second = Counter("xx")
    bonus.groups[b"key"].append({(1, "a"), (2, "b")})
    bonus.history = deque([steps, steps._replace(after=torch.ones(2))], maxlen=5)
    bonus.setup.rng.random(3)
    restored = make_initial_bonus()
    rng = restored.setup.rng
    copy_state(bonus, restored)
    assert rng.random() == bonus.setup.rng.random()
    assert (restored.first, restored.second["x"], restored.second["y"]) == ({}, 2, 0)
    assert (restored.groups[b"key"], restored.groups[b"other"]) == ([{(1, "a"), (2, "b")}], [])
    assert restored.history.maxlen == 5
    assert restored.history[0].before is restored.history[1].before
    assert restored.history[1].after.tolist() == [1, 1]


class NetworkBonus(torch.nn.Module, Bonus):
    """Its base classes are in the order in which nn.Module's `state_dict` takes precedence."""

    def __init__(self, setup):
        super().__init__()
        self.rng = setup.rng
        self.network = torch.nn.Linear(setup.size, 1)
        self.optimizer = torch.optim.Adam(self.network.parameters(), lr=0.1)
        self.losses = []

    def train_step(self):
        self.optimizer.zero_grad()
        self.last_loss = self.network(torch.from_numpy(self.rng.random(2, np.float32))).square()
        self.last_loss.backward()
        self.optimizer.step()
        self.losses.append(self.last_loss.item())


def test_restored_network_and_optimizer_continue_identically():
    original, restored = (
        UserBonusAdapter(NetworkBonus, BonusContext(2, 2, 1, np.random.default_rng(0)))
        for _ in range(2)
    )
    original.bonus.train_step()
    copy_state(original, restored)
    for _ in range(2):
        original.bonus.train_step()
        restored.bonus.train_step()
    assert restored.bonus.losses == original.bonus.losses
