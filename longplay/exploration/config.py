"""The `curious` params. A field's alias is its key in params.yaml."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from longplay.common.config import Config
from longplay.envs.games import ActionSet
from longplay.rl.config import MAX_ACTION_REPEAT, PPOHyperparameters, merge_with_defaults

DEFAULT_ENV = "maze"
DEFAULT_METHOD = "rnd"
DEFAULT_NUM_SEEDS = 5
MAX_WEIGHT = 1000

Weight = Annotated[float, Field(ge=0, le=MAX_WEIGHT)]
NetworkName = Literal["dense", "nature"]
StageMethod = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_+=./-]*$", max_length=200)]
"""DVC inserts it into a shell command without quoting."""


class CuriousPPOConfig(PPOHyperparameters):
    num_envs: PositiveInt = Field(default=32, alias="games")
    """Environments in total, divided among the actors."""
    nature_learning_rate: PositiveFloat = 0.00025
    """Replaces learning_rate for the nature network."""
    nature_hidden_size: PositiveInt = Field(default=512, alias="nature_width")
    """Replaces width for the nature network."""


DEFAULT_PPO = CuriousPPOConfig.from_fields(
    rollout_steps=32, decay_fraction=0, gae_lambda=0.95, uniform_kl_weight=0.01, hidden_size=128
)


class CuriousConfig(Config):
    steps: PositiveInt = 200_000
    """The training budget, in environment steps."""
    rewards: Literal["task", "task+curiosity", "terminal+curiosity", "curiosity"] = "task+curiosity"
    """task (extrinsic), curiosity (intrinsic), task+curiosity or terminal+curiosity."""
    task_reward_weight: Weight = Field(default=2.0, alias="task_reward")
    """The weight of the extrinsic reward in PPO. Burda et al. 2018 use 2."""
    bonus_weight: Weight = 1.0
    """The weight of the intrinsic reward. It multiplies every bonus."""
    video_reward_weight: Weight = Field(default=1.0, alias="video_reward")
    """The weight of the checkpoint reward, for an agent that has a video."""
    entropy_weight: Weight = Field(default=0.01, alias="entropy")
    """The coefficient of PPO's entropy bonus."""
    epsilon: float = Field(default=0.1, ge=0, le=1)
    """The probability of a random action in dqn and epsilon-greedy."""
    terminal_on_life_loss: bool = Field(default=True, alias="fears_death")
    """Terminal on life loss, for every return. If false, game over ends only episodic returns."""
    action_repeat: int = Field(default=3, ge=1, le=MAX_ACTION_REPEAT, alias="hold")
    """The action repeat in an Atari game, in steps. With a video it is always 1."""
    network: NetworkName = "dense"
    """dense: an MLP on two downscaled frames. nature: the slower CNN of Mnih et al. 2015."""
    num_workers: int = Field(default=2, ge=1, le=64, alias="actors")
    """Rollout worker processes in an Atari game. Results depend on this, not on the cores."""
    action_set: ActionSet = "reduced"
    """full: all 18 actions. reduced: the game's reduced set, or else ALE's minimal set."""
    ppo: Annotated[CuriousPPOConfig, merge_with_defaults(DEFAULT_PPO)] = DEFAULT_PPO
    """The PPO hyperparameters for the bonuses and for none."""


class CuriousStageConfig(CuriousConfig):
    methods: tuple[StageMethod, ...] = (DEFAULT_METHOD,)
    """One stage for each: a method, a combination such as rnd+simhash=0.5, or data/FILE.py."""
    with_video: tuple[StageMethod, ...] = ()
    """Like methods, for agents that observe embeddings and also get the checkpoint reward."""

    @field_validator("methods", "with_video")
    @classmethod
    def _reject_duplicates(cls, methods: tuple[str, ...]) -> tuple[str, ...]:
        if len(set(methods)) < len(methods):
            raise ValueError("a method is listed twice")
        return methods
