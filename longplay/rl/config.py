"""The `ppo` and `score` params. A field's alias is its key in params.yaml."""

from typing import Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from longplay.common.config import Config
from longplay.common.timestamps import MAX_HOURS

MAX_EPISODE_FRAMES = 108_000  # Of an evaluation episode, by default: 30 minutes.
MAX_CONFIGURED_FRAMES = MAX_HOURS * 3600 * 59  # Just under the limit of a trajectory.
MAX_ACTION_REPEAT = 15

DIAGNOSTIC_COLUMNS = (
    "entropy",
    "episode_length",
    "policy_loss",
    "value_loss",
    "approx_kl",
    "clip_fraction",
    "explained_variance",
)
"""The columns of a learning curve that describe the optimization."""


class PPOHyperparameters(Config):
    """The hyperparameters that every method's `ppo` block has."""

    num_envs: PositiveInt = Field(default=32, alias="games")
    """Environments per actor."""
    rollout_steps: PositiveInt = Field(default=16, alias="horizon")
    """Rollout steps per environment between updates."""
    epochs: PositiveInt = 4
    """Optimization epochs per update."""
    minibatch_size: PositiveInt = Field(default=256, alias="minibatch")
    """Minibatch size, in steps."""
    learning_rate: PositiveFloat = 0.001
    """Adam's learning rate."""
    decay_fraction: float = Field(default=0.25, ge=0, le=1, alias="fade")
    """The final fraction of training over which the learning rate decays linearly to zero."""
    discount: float = Field(default=0.97, ge=0, le=1)
    """The discount factor per step (gamma)."""
    gae_lambda: float = Field(default=0.9, ge=0, le=1)
    """The lambda of generalized advantage estimation (GAE)."""
    clip_range: PositiveFloat = Field(default=0.2, alias="clip")
    """The clip range of the probability ratio."""
    uniform_kl_weight: NonNegativeFloat = Field(default=0.015, alias="barrier")
    """The coefficient of KL(uniform || policy). It decays with the learning rate."""
    value_weight: NonNegativeFloat = 0.5
    """The coefficient of the value loss."""
    max_gradient_norm: PositiveFloat = Field(default=1.0, alias="max_gradient")
    """The maximum gradient norm."""
    hidden_size: PositiveInt = Field(default=256, alias="width")
    """The hidden size of the policy's dense layers."""
    overlap: bool = False
    """Whether to collect each rollout during the previous update, so that it lags by one."""
    worker_device: Literal["cpu", "cuda"] = "cpu"
    """Where rollout workers run the policy and the embedder. The learner uses any GPU."""


class PPOLossConfig(PPOHyperparameters):
    """The block of a method that has no entropy param of its own."""

    entropy_weight: NonNegativeFloat = Field(default=0.0, alias="entropy")
    """The coefficient of the entropy bonus."""


class PPOConfig(PPOLossConfig):
    """The complete configuration of one PPO run."""

    num_workers: PositiveInt = Field(default=2, alias="actors")
    """Rollout worker processes. Results depend on this number, not on the machine's cores."""

    @property
    def uses_overlap(self) -> bool:
        """A single worker runs in the learner's process, so it cannot collect during an update."""
        return self.overlap and self.num_workers > 1


def merge_with_defaults(defaults: Config) -> BeforeValidator:
    """Return a validator for a nested block whose missing keys take the values in `defaults`."""
    return BeforeValidator(
        lambda block: defaults.model_dump() | block if isinstance(block, dict) else block
    )


class EvaluationConfig(Config):
    protocol: Literal["noops", "sticky"] = "sticky"
    """noops: 1 to 30 no-ops first. sticky: sticky actions, with probability 0.25 per frame."""
    num_episodes: PositiveInt = Field(default=100, alias="games")
    """Evaluation episodes, each from the game's start."""
    no_reward_timeout_frames: PositiveInt = Field(default=3600, alias="stall_frames")
    """Timeout in frames without a reward, only in games whose score cannot decrease."""
    max_frames: int = Field(default=MAX_EPISODE_FRAMES, ge=1, le=MAX_CONFIGURED_FRAMES)
    """The limit on an episode's length. 108,000 frames, or 30 minutes, is the usual one."""
