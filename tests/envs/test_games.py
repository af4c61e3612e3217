import gymnasium as gym
import pytest
from ale_py import roms

from longplay.common.errors import LongplayError
from longplay.envs import games
from longplay.envs.games import get_game_spec, normalize_game_name
from longplay.envs.gymnasium_env import make_gymnasium_env
from longplay.envs.rom_ids import resolve_rom_id


@pytest.mark.parametrize(
    ("game", "reward", "expected"),
    [
        ("hero", -999_925, 75),
        ("tutankham", -9_980, 20),
        ("carnival", -999_990, 10),
        ("private_eye", -1000, -1000),
        ("skiing", -9_500, -9_500),
    ],
)
def test_unwrap_reward_keeps_real_penalties(game, reward, expected):
    assert get_game_spec(game).unwrap_reward(reward) == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("ALE/Venture-v5", "venture"),
        ("VentureNoFrameskip-v4", "venture"),
        ("PongDeterministic-v4", "pong"),
        ("ale_py:ALE/Breakout-v5", "breakout"),
        ("MontezumaRevenge", "montezuma_revenge"),
        ("Montezuma's Revenge", "montezuma_revenge"),
        ("Montezuma\N{RIGHT SINGLE QUOTATION MARK}s Revenge ", "montezuma_revenge"),
        ("private-eye", "private_eye"),
        ("H.E.R.O.", "hero"),
        ("Ms. Pac-Man", "ms_pacman"),
        ("River Raid", "riverraid"),
        ("Q*bert", "qbert"),
    ],
)
def test_resolve_rom_id_accepts_titles_and_gymnasium_ids(name, expected):
    assert resolve_rom_id(name) == expected


def test_normalize_game_name_covers_every_rom_and_gymnasium_id():
    rom_ids = roms.get_all_rom_ids()
    assert [normalize_game_name(rom_id) for rom_id in rom_ids] == rom_ids
    assert games._IDS_WITHOUT_PENALTIES.issubset(rom_ids)
    make_gymnasium_env("ALE/Pong-v5").close()
    expected = {
        name: spec.kwargs["game"] for name, spec in gym.registry.items() if "game" in spec.kwargs
    }
    assert len(expected) > 100
    assert {name: normalize_game_name(name) for name in expected} == expected


def test_resolve_rom_id_suggests_nearest_game():
    with pytest.raises(LongplayError, match="such as venture"):
        resolve_rom_id("ALE/Ventur-v5")
