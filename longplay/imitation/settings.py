"""The `checkpoints`, `follow`, `imitate` and `robustify` params. Aliases are their keys."""

from typing import Annotated, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from longplay.common.config import Config
from longplay.envs.games import ActionSet
from longplay.exploration.go_explore.config import MAX_BATCH
from longplay.rl.config import PPOLossConfig, merge_with_defaults

MAX_WORKERS = 256

ROUTE_PPO = PPOLossConfig.from_fields(
    num_envs=64,
    rollout_steps=16,
    overlap=True,
    epochs=3,
    learning_rate=0.0006,
    decay_fraction=0.8,
    discount=0.985,
    gae_lambda=0.85,
    uniform_kl_weight=0.002,
)
BACKWARD_PPO = PPOLossConfig.from_fields(
    num_envs=16,
    rollout_steps=32,
    epochs=2,
    learning_rate=0.00025,
    discount=0.99,
    gae_lambda=0.95,
    clip_range=0.1,
    uniform_kl_weight=0,
    max_gradient_norm=0.5,
    hidden_size=512,
    entropy_weight=0.01,
)


class CheckpointConfig(Config):
    spacing: float = Field(default=0.9, gt=0, lt=1)
    """A new checkpoint is set where the cosine similarity to the last one falls below this."""


class FollowConfig(Config):
    frames: int = Field(default=1_500_000, ge=1000)
    """The budget in emulated frames. The search stops sooner if it reaches the video's end."""
    batch: int = Field(default=16, ge=1, le=MAX_BATCH)
    """Rollouts per iteration; at least one per core. Results depend on it, not on the cores."""
    shorten: NonNegativeInt = 0
    """Additional frames to spend on shortening the trajectory."""
    beyond: bool = False
    """Whether to spend the remaining frames on a higher score, using the training videos too."""
    action_set: ActionSet = "reduced"
    """full: all 18 actions. reduced: the game's useful actions, or ALE's minimal set."""


class ImitateSettings(Config):
    steps: PositiveInt = 600_000
    """The training budget, in steps of four frames."""
    video_reward: NonNegativeFloat = 1.0
    """The weight of the checkpoint reward."""
    game_reward: NonNegativeFloat = 0.0
    """The weight of the game's clipped reward."""
    threshold: float = Field(default=0.7, gt=0, lt=1)
    """The cosine similarity at which a checkpoint counts as reached."""
    window: int = Field(default=16, ge=1, le=10_000)
    """The most checkpoints by which one step may advance or regress."""
    progress_timeout_steps: PositiveInt | None = Field(default=40, alias="patience")
    """Progress timeout: steps without a new checkpoint that end an episode. null: whole games."""
    rewind_probability: float = Field(default=0.96, ge=0, lt=1, alias="retry")
    """Rewind probability: that a failed episode restarts a few checkpoints before its end."""
    action_set: ActionSet = "reduced"
    """full: all 18 actions. reduced: the game's useful actions, or ALE's minimal set."""

    @model_validator(mode="after")
    def _check_reward_weights(self) -> Self:
        if not self.video_reward and not self.game_reward:
            raise ValueError("video_reward and game_reward cannot both be 0")
        if not self.video_reward and self.progress_timeout_steps:
            raise ValueError("with video_reward 0, set patience to null: it uses the video too")
        return self


class RobustifyConfig(Config):
    steps: PositiveInt = 400_000
    """The training budget, in steps of four frames. The route method stops when it converges."""
    steps_per_waypoint: PositiveInt | None = None
    """For route: lowers the budget of a short route to this many steps per waypoint."""
    method: Literal["auto", "route", "backward"] = "auto"
    """route: failure-weighted starts. backward: Salimans and Chen 2018. auto: by the game."""
    num_workers: int = Field(default=2, ge=1, le=MAX_WORKERS, alias="actors")
    """Rollout worker processes. Results depend on this number, not on the machine's cores."""
    behavior_cloning: bool = Field(default=True, alias="clone")
    """For route: whether to pretrain by behavior cloning."""
    cloning_epochs: PositiveInt = 8
    """For route: the epochs of behavior cloning."""
    inverse_temperature: PositiveFloat = 2.0
    """For route: multiplies the final policy's logits."""
    window: PositiveInt = 16
    """For backward: the width in steps of the start window, which moves back by a quarter of it."""
    success_threshold: float = Field(default=0.2, gt=0, le=1, alias="success")
    """For backward: the fraction of episodes that must match the score before the window moves."""
    action_set: ActionSet = "reduced"
    """full: all 18 actions. reduced: the game's useful actions, or ALE's minimal set."""
    route_ppo: Annotated[PPOLossConfig, merge_with_defaults(ROUTE_PPO)] = ROUTE_PPO
    """The PPO hyperparameters of the route method."""
    backward_ppo: Annotated[PPOLossConfig, merge_with_defaults(BACKWARD_PPO)] = BACKWARD_PPO
    """The PPO hyperparameters of the backward algorithm."""
