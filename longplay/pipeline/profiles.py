"""The schema of the whole params.yaml, and the profiles that fill it."""

import json
from collections.abc import Iterator
from typing import Any

from longplay.common.config import Config
from longplay.common.errors import LongplayError
from longplay.embedder.config import EmbedderConfig
from longplay.envs.rom_ids import resolve_rom_id
from longplay.exploration.config import CuriousStageConfig
from longplay.exploration.go_explore.config import ExploreConfig
from longplay.exploration.registry import check_method
from longplay.imitation import settings as imitation
from longplay.pipeline.config import GlobalConfig, load_global_config
from longplay.pipeline.workspace.paths import PARAMS_FILE
from longplay.pipeline.workspace.yaml_io import add_line_to_errors, read_config
from longplay.rl.config import EvaluationConfig, PPOConfig

DEFAULT_PROFILE = "quick"
COMMENT_COLUMN = 24


class PipelineConfig(GlobalConfig):
    """Blocks with a default are optional, since an earlier release's workspace lacks them."""

    explore: ExploreConfig
    embedder: EmbedderConfig
    checkpoints: imitation.CheckpointConfig
    follow: imitation.FollowConfig = imitation.FollowConfig()
    robustify: imitation.RobustifyConfig = imitation.RobustifyConfig()
    imitate: imitation.ImitateSettings
    ppo: PPOConfig
    score: EvaluationConfig
    curious: CuriousStageConfig = CuriousStageConfig()


# The values in which each profile overrides the defaults.
PROFILES: dict[str, dict[str, dict[str, Any]]] = {
    "tiny": {
        "explore": {"frames": 4000, "clips": 16},
        "embedder": {"steps": 10, "video_pairs": 4, "control_clips": 4},
        "follow": {"frames": 4000},
        "robustify": {"steps": 1024, "actors": 1},
        "imitate": {"steps": 512, "patience": 10},
        "ppo": {"actors": 1, "games": 4, "width": 32},
        "score": {"games": 2, "stall_frames": 200},
        "curious": {"steps": 2048, "actors": 1},
    },
    "quick": {},
    "full": {
        "follow": {"frames": 14_000_000, "beyond": True},
        "robustify": {"steps": 18_000_000, "steps_per_waypoint": 1500},
        "imitate": {"steps": 5_000_000},
        "curious": {"steps": 2_000_000},
    },
    "paper": {
        # Here only `cycle` uses the search, for reference videos.
        "explore": {"frames": 100_000, "clips": 1, "action_set": "full"},
        "embedder": {
            "network": "paper",
            "steps": 200_000,
            "video_pairs": 32,
            "learning_rate": 0.0001,
            "tdc_weight": 1,
            "cmc_weight": 1,
            "control_weight": 0,
            "scene_weight": 0,
            "footing_weight": 0,
        },
        "imitate": {
            "steps": 5_000_000,
            "threshold": 0.5,
            "window": 2,
            "patience": None,
            "action_set": "full",
        },
        "follow": {"action_set": "full"},
        "robustify": {"action_set": "full"},
        "curious": {"action_set": "full"},
        "score": {"protocol": "noops", "games": 200},
    },
}


def load_pipeline_config() -> PipelineConfig:
    return read_config(PARAMS_FILE, PipelineConfig)


def load_checked_config() -> PipelineConfig:
    """Load params.yaml, and also check that its game and its exploration methods exist."""
    config = load_pipeline_config()
    game = load_global_config().game
    with add_line_to_errors(PARAMS_FILE, "game"):
        resolve_rom_id(game)
    for key in ("methods", "with_video"):
        with add_line_to_errors(PARAMS_FILE, "curious", key):
            for method in getattr(config.curious, key):
                check_method(method, "atari", config.curious, has_video=key == "with_video")
    with add_line_to_errors(PARAMS_FILE, "curious", "with_video"):
        if config.curious.with_video and config.embedder.network == "paper":
            raise LongplayError("curious.with_video needs embedder.network: longplay")
    return config


def format_params(game: str, profile: str) -> str:
    """Return the text of a params.yaml with every param and its description."""
    if profile not in PROFILES:
        raise LongplayError(f"there is no profile {profile!r}; choose from {', '.join(PROFILES)}")
    block_names = PipelineConfig.model_fields.keys() - GlobalConfig.model_fields.keys()
    values: dict[str, Any] = {name: {} for name in block_names} | PROFILES[profile]
    config = PipelineConfig.model_validate(values | {"game": resolve_rom_id(game)})
    return "\n".join([f"# The {profile} profile.", *_format_block(config), ""])


def _format_block(config: Config, indent: str = "") -> Iterator[str]:
    for name, field in type(config).model_fields.items():
        key = field.alias or name
        value = getattr(config, name)
        if isinstance(value, Config):
            if not indent:
                yield ""
            yield indent + _add_comment(f"{key}:", field.description)
            yield from _format_block(value, indent + "  ")
        else:
            value_text = value if isinstance(value, str) else json.dumps(value)
            yield indent + _add_comment(f"{key}: {value_text}", field.description)


def _add_comment(line: str, description: str | None) -> str:
    if not description:
        return line
    return f"{line:{COMMENT_COLUMN}} # {' '.join(description.split())}"
