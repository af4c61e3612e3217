"""The interface of vector environments."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

if TYPE_CHECKING:
    from gymnasium.spaces import Discrete


@dataclass(frozen=True)
class StepResult:
    """The result of one step. The first axis of each array is the environment."""

    frames: np.ndarray
    score_deltas: np.ndarray
    life_lost: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray = field(default_factory=lambda: np.zeros(1, bool))
    """Whether a time limit ended the episode. The default broadcasts to every environment."""
    coverage_cell_ids: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    """An id of each player's position, used only for metrics. Empty if coverage is not tracked."""


class VectorEnv(Protocol):
    """A batch of environments without auto-reset: the caller restores each one that finishes."""

    num_envs: int
    action_space: "Discrete"

    def reset(self) -> np.ndarray:
        """Start an episode in every environment, and return the frames."""

    def step(self, actions: np.ndarray) -> StepResult: ...

    def clone_state(self, env_index: int) -> Any:
        """Return the state of one environment as plain data."""

    def restore_state(self, env_index: int, state: Any) -> np.ndarray | None:
        """Restore a cloned `state`. If that is unsupported, reset and return the first frame."""

    def state_dict(self) -> dict[str, Any]:
        """Return the state of all environments and of their RNG, for a training checkpoint."""

    def load_state_dict(self, state: dict[str, Any]) -> None: ...
