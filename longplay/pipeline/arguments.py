"""Limits and defaults of the arguments that the commands and `api` have and params.yaml lacks."""

from longplay.envs.games import DEFAULT_GAME
from longplay.envs.rom_ids import resolve_rom_id
from longplay.pipeline.workspace.paths import DEMOS_FILE

MAX_SEED = 2**63 - 1
MAX_EPISODES = 100_000

DEFAULT_SEED = 0
DEFAULT_STYLE_SEED = 100
DEFAULT_TRAJECTORY_COUNT = 1
DEFAULT_ROBUSTIFY_STEPS = 1_000_000


def resolve_game(game: str | None) -> str:
    """Return the ROM id of `game`, or else of the workspace's game, or else of the default."""
    # Imported here, so that `longplay --help` does not load pydantic.
    from longplay.pipeline.config import load_global_config

    if not game:
        game = load_global_config().game if DEMOS_FILE.exists() else DEFAULT_GAME
    return resolve_rom_id(game)
