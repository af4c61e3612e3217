"""The public interface of a user's bonus: `--method FILE.py` loads its subclass `OwnBonus`."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from longplay.common.state import State
from longplay.exploration.curiosity.attribute_state import capture_attributes, restore_attributes


@dataclass(frozen=True)
class Setup:
    size: int
    """The observation size."""
    actions: int
    """The number of actions."""
    games: int
    """The number of environments."""
    rng: np.random.Generator
    """A generator for this bonus alone. Training checkpoints include it."""


class Steps(NamedTuple):
    """A batch of transitions in temporal order. No row crosses a reset."""

    before: np.ndarray
    """The observations."""
    actions: np.ndarray
    after: np.ndarray
    """The next observations."""
    first: np.ndarray
    """The episode starts: whether `before` is the first observation of its episode."""
    games: np.ndarray
    """The environment indices."""


class Bonus:
    """An intrinsic reward. Each batch of transitions goes to `pay`, and later to `learn`."""

    episodic = False
    """Whether its return ends with each episode. Otherwise it continues across resets."""
    uses_embeddings = False
    """Whether it observes the video embedder's output instead of pixels, if there is one."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup

    def pay(self, steps: Steps) -> ArrayLike:
        """Compute the intrinsic reward of each row, on any scale."""
        raise NotImplementedError

    def learn(self, steps: Steps) -> None:
        """Update the bonus's models, if it has any."""

    def state_dict(self) -> State:
        """Return the state of all attributes, or raise UnsupportedStateError."""
        return capture_attributes(self)

    def load_state_dict(self, state: State) -> None:
        """Restore a newly constructed bonus exactly, or raise UnsupportedStateError."""
        restore_attributes(self, state, record_types=[Steps])
