"""Loads one section of params.yaml, so that a stage imports only the config that it uses."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, NonNegativeInt, create_model

from longplay.common.config import Config
from longplay.envs.games import DEFAULT_GAME, normalize_game_name
from longplay.pipeline.workspace.paths import PARAMS_FILE
from longplay.pipeline.workspace.yaml_io import read_config

GameName = Annotated[str, AfterValidator(normalize_game_name)]


class GlobalConfig(Config):
    game: GameName = DEFAULT_GAME
    """Any ROM id of ale-py."""
    seed: NonNegativeInt = 0
    """The random seed. Results are reproducible on one type of processor."""
    pool: Literal["local", "ray"] = "local"
    """local or ray: the workers that prepare videos and run Go-Explore. Results are the same."""


class _PartialConfig(Config):
    model_config = ConfigDict(extra="ignore")


class _RequiredGlobalConfig(GlobalConfig):
    model_config = _PartialConfig.model_config
    game: GameName
    seed: NonNegativeInt


def load_global_config() -> GlobalConfig:
    return read_config(PARAMS_FILE, _RequiredGlobalConfig)


def load_config_section[C: Config](name: str, config_class: type[C]) -> C:
    """Return the top-level block `name` of params.yaml, without validating the other blocks."""
    fields: dict[str, Any] = {name: (config_class, ...)}
    file_class = create_model("Section", __base__=_PartialConfig, **fields)
    return getattr(read_config(PARAMS_FILE, file_class), name)
