"""The agent format: agent.json, policy.safetensors and the files of the observation builder."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import ConfigDict, Field, PositiveInt

from longplay.common.config import Config
from longplay.common.errors import LongplayError
from longplay.common.files import SingleLineText, read_record, write_record
from longplay.common.weights import load_network, save_weights
from longplay.envs.games import ActionSet, EmulatorConfig, ScreenMode
from longplay.rl.config import MAX_ACTION_REPEAT, MAX_EPISODE_FRAMES
from longplay.rl.interfaces import ObservationBuilder
from longplay.rl.networks import ActorCritic

AGENT_FILE = "agent.json"
POLICY_FILE = "policy.safetensors"
ROUTE_FILE = "route.safetensors"

STORED_WEIGHT_NAMES = {
    "encoder": "body",
    "inverse_std": "gain",
    "dense_projection": "views",
    "shared_embedding": "common",
    "local_embedding": "local",
    "hidden_layers": "rest",
}

ActionRepeat = Annotated[int, Field(ge=1, le=MAX_ACTION_REPEAT)]
FrameCount = Annotated[int, Field(ge=0, le=MAX_EPISODE_FRAMES)]


class AgentMetadata(Config):
    env: SingleLineText
    """Like `method`, it may name a Python module, so it is never imported."""
    method: str
    observation: Literal["embedding", "embedding+pixels", "route", "pixels", "flat"]
    observation_size: PositiveInt | None = None
    num_actions: PositiveInt | None = None
    """None, like `observation_size`, if a migrated record did not have it."""
    hidden_size: PositiveInt
    num_value_heads: int = Field(default=1, ge=1, le=2)
    action_repeat: ActionRepeat = 1
    max_frames_between_rewards: FrameCount = 0
    action_set: ActionSet
    screen_mode: ScreenMode

    @property
    def emulator_config(self) -> EmulatorConfig:
        return EmulatorConfig(self.action_set, self.screen_mode)


def save_agent(
    policy: ActorCritic, directory: Path, emulator_config: EmulatorConfig, **fields: Any
) -> None:
    """Write `policy`, and `fields` of `AgentMetadata`. Write the agent's other files first."""
    save_weights(policy, directory / POLICY_FILE, STORED_WEIGHT_NAMES)
    metadata = AgentMetadata(
        observation_size=policy.observation_size,
        num_actions=policy.num_actions,
        hidden_size=policy.hidden_size,
        num_value_heads=policy.num_value_heads,
        **emulator_config._asdict(),
        **fields,
    )
    # Last, so that a directory with this file is complete.
    write_record(directory / AGENT_FILE, metadata)


def load_policy(
    directory: Path, metadata: AgentMetadata, builder: ObservationBuilder, num_actions: int
) -> ActorCritic:
    """Load the policy in `directory`, for the observations of `builder` and `num_actions`."""
    for name, stored_size, expected_size in (
        ("actions", metadata.num_actions, num_actions),
        ("inputs", metadata.observation_size, builder.size),
    ):
        if stored_size not in (None, expected_size):
            raise LongplayError(
                f"the agent in {directory}, for {metadata.env} with {metadata.observation} "
                f"observations, has {stored_size} {name}, but {expected_size} are expected; "
                "use an agent with the same environment, network and action set"
            )
    build_policy = partial(
        ActorCritic,
        observation_size=builder.size,
        num_actions=num_actions,
        hidden_size=metadata.hidden_size,
        make_encoder=builder.make_encoder,
        num_value_heads=metadata.num_value_heads,
    )
    return load_network(build_policy, directory / POLICY_FILE, STORED_WEIGHT_NAMES)


def load_agent_metadata(directory: Path) -> AgentMetadata:
    """Read agent.json, or migrate one of the three records of format version 1."""
    if (directory / AGENT_FILE).exists():
        return read_record(directory / AGENT_FILE, AgentMetadata)
    for file_name, migrate in (
        ("robust.json", _migrate_robust_record),
        ("curious.json", _migrate_curious_record),
        ("policy.json", _migrate_imitation_record),
    ):
        if (directory / file_name).exists():
            return AgentMetadata(**migrate(directory / file_name))
    raise LongplayError(f"there is no {directory / AGENT_FILE}; give an agent's directory")


class _Version1Record(Config):
    hidden_size: PositiveInt = Field(alias="width")
    action_set: ActionSet = "reduced"
    screen_mode: ScreenMode = "last_frame"


class _RobustRecord(_Version1Record):
    env: SingleLineText = Field(alias="game")
    method: Literal["route", "backward"]
    max_frames_between_rewards: FrameCount = Field(alias="longest_wait")


class _CuriousRecord(_Version1Record):
    env: SingleLineText = Field(alias="world")
    method: str
    network: Literal["dense", "nature"]
    action_repeat: ActionRepeat = Field(alias="hold")
    has_embedder: bool = Field(alias="watches")
    observation_size: PositiveInt = Field(alias="inputs")
    num_actions: PositiveInt = Field(alias="actions")


class _ImitationRecord(_Version1Record):
    num_actions: PositiveInt = Field(alias="actions")


class _EmbedderGame(Config):
    model_config = ConfigDict(extra="ignore")

    game: SingleLineText


def _migrate_robust_record(path: Path) -> dict[str, Any]:
    fields = dict(read_record(path, _RobustRecord))
    return fields | {"observation": "route" if fields["method"] == "route" else "pixels"}


def _migrate_curious_record(path: Path) -> dict[str, Any]:
    fields = dict(read_record(path, _CuriousRecord))
    observation = "flat" if fields.pop("network") == "dense" else "pixels"
    if fields.pop("has_embedder"):
        observation = "embedding+pixels"
    return fields | {"observation": observation, "num_value_heads": 2}


def _migrate_imitation_record(path: Path) -> dict[str, Any]:
    fields = dict(read_record(path, _ImitationRecord))
    game = read_record(path.with_name("embedder.json"), _EmbedderGame).game
    return fields | {"env": game, "method": "imitate", "observation": "embedding"}
