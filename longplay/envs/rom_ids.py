"""Checks a game's name against ale-py's ROMs. Importing this module does not import ale-py."""

from difflib import get_close_matches

from longplay.common.errors import LongplayError
from longplay.envs.games import DEFAULT_GAME, normalize_game_name


def resolve_rom_id(game: str) -> str:
    """Return the ROM id of `game`, as `normalize_game_name` does, or fail if ale-py lacks it."""
    from ale_py import roms

    rom_ids = roms.get_all_rom_ids()
    rom_id = normalize_game_name(game)
    if rom_id not in rom_ids:
        suggestion = next(iter(get_close_matches(rom_id, rom_ids, n=1)), DEFAULT_GAME)
        raise LongplayError(f"ale-py has no game {game!r:.60}; use a name such as {suggestion}")
    return rom_id
