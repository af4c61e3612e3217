import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from longplay.common.errors import LongplayError
from longplay.envs.emulator import LEFT, NOOP, Emulator
from longplay.envs.games import JUNGLE_ROOM_ORDER, get_game_spec
from longplay.exploration.go_explore.atari import explore_game
from longplay.exploration.go_explore.cells.custom import RamCells, parse_ram_cells
from longplay.exploration.go_explore.cells.domain import MontezumaCells, count_keys_held
from longplay.exploration.go_explore.cells.pixels import (
    CellGrid,
    DynamicCells,
    compute_background_signature,
    compute_grid_score,
    quantize_frames,
)
from longplay.exploration.go_explore.cells.registry import (
    get_canonical_cell_name,
    parse_cell_representation,
)
from longplay.exploration.go_explore.config import SearchConfig
from tests.support.data import GAME

MONTEZUMA_RAM = get_game_spec(GAME).ram_map
PITFALL_RAM = get_game_spec("pitfall").ram_map


def collect_cells_with_ram(game, frame_budget, pool):
    """Return the domain cells that a search finds, each with the RAM of its state."""
    search = explore_game(game, SearchConfig(cells="domain", frames=frame_budget), 0, pool)

    def read_ram(entry):
        return (
            search.context.return_to_cell(search.get_cell_restore_data(entry)).ale.getRAM().tolist()
        )

    return [(entry.cell, read_ram(entry)) for entry in search.archive.entries]


@pytest.mark.parametrize("frame_budget", [150_000, pytest.param(700_000, marks=pytest.mark.slow)])
def test_montezuma_cells_agree_with_ram(frame_budget, pool):
    samples = collect_cells_with_ram(GAME, frame_budget, pool)
    rooms = set()
    for ((level, room, *_), (x, y)), ram in samples:
        # RAM is one frame ahead of the screen, so the two differ in a doorway.
        if 8 < ram[MONTEZUMA_RAM.x] < 144 and 140 < ram[MONTEZUMA_RAM.y] < 248:
            assert (level, room) == (ram[MONTEZUMA_RAM.level], ram[MONTEZUMA_RAM.room])
            assert abs(8 * x + 4 - ram[MONTEZUMA_RAM.x]) <= 8
            assert abs(16 * y + 8 - (314 - ram[MONTEZUMA_RAM.y])) <= 12
            rooms.add(room)
    assert len(rooms) >= 3
    key_count_matches = [
        keys_held == (ram[MONTEZUMA_RAM.inventory] & MONTEZUMA_RAM.key_mask).bit_count()
        for ((_, _, keys_held, _), _), ram in samples
    ]
    assert np.mean(key_count_matches) > 0.98


@pytest.mark.parametrize("frame_budget", [100_000, pytest.param(400_000, marks=pytest.mark.slow)])
def test_pitfall_cells_agree_with_ram(frame_budget, pool):
    first_room_index = JUNGLE_ROOM_ORDER.index(196)
    tunnel_rooms = set()
    for ((room, is_in_tunnel), (x, y)), ram in collect_cells_with_ram(
        "pitfall", frame_budget, pool
    ):
        if 12 < ram[PITFALL_RAM.x] < 144:
            assert JUNGLE_ROOM_ORDER[(first_room_index + room) % 255] == ram[PITFALL_RAM.room]
            assert abs(8 * x - ram[PITFALL_RAM.x]) <= 10
            assert abs(16 * y + 8 - (ram[PITFALL_RAM.y] + 75)) <= 16
            if is_in_tunnel:
                tunnel_rooms.add(room)
    # A tunnel skips rooms, so the search must have tested that case too.
    assert len(tunnel_rooms) >= 3


def test_key_count_ignores_other_inventory_items():
    emulator = Emulator(GAME)
    for inventory in range(256):
        if inventory.bit_count() <= 5:
            emulator.ale.setRAM(MONTEZUMA_RAM.inventory, inventory)
            emulator.repeat_action(NOOP, 2)
            expected = (inventory & MONTEZUMA_RAM.key_mask).bit_count()
            assert count_keys_held(emulator.ale.getScreen().tobytes()) == expected


def test_treasure_room_leads_to_next_level():
    emulator = Emulator(GAME)
    # Start at the left door of the room to the right of the treasure room.
    emulator.ale.setRAM(MONTEZUMA_RAM.room, 16)
    emulator.ale.setRAM(MONTEZUMA_RAM.x, 6)
    cell = (bytes((0, 16, 0, 4)), bytes((0, 4)))
    pairs = []
    for step in range(150):
        emulator.repeat_action(LEFT if step < 3 else NOOP, 8)
        cell = MontezumaCells().compute_cell(emulator, cell) or cell
        expected = emulator.ale.getRAM()[[MONTEZUMA_RAM.level, MONTEZUMA_RAM.room]].tolist()
        pairs.append((list(cell[0][:2]), expected))
    assert ([0, 15], [0, 15]) in pairs
    assert ([1, 1], [1, 1]) in pairs
    assert sum(actual != expected for actual, expected in pairs) <= 2


def test_sprite_changes_position_but_not_scene():
    background = np.zeros((52, 40), np.uint8)
    background[20:, :26] = 100
    with_sprite = background.copy()
    with_sprite[24:30, 10:12] = 0
    grid = CellGrid(20, 17, 8)
    scene = compute_background_signature(background, b"")
    assert not np.array_equal(quantize_frames(background, grid), quantize_frames(with_sprite, grid))
    assert compute_background_signature(with_sprite, scene) == scene
    assert compute_background_signature(background[::-1], scene) != scene


def test_grid_score_matches_hand_computed_value():
    frames = np.stack([np.full((52, 40), shade, np.float32) for shade in (0, 0, 0, 200)])
    # There are two cells, which is the target, with probabilities 3/4 and 1/4.
    assert compute_grid_score(frames, CellGrid(5, 4, 4)) == pytest.approx(0.811, abs=1e-3)
    assert compute_grid_score(frames[:3], CellGrid(5, 4, 4)) == 0


def test_dynamic_cells_fit_finer_grid_to_smaller_sprite():
    def fit_grid_to_sprite(size_px):
        frames = np.zeros((400, 52, 40), np.uint8)
        for frame, (y, x) in zip(frames, np.ndindex(20, 20), strict=True):
            frame[y : y + size_px, x : x + size_px] = 255
        return DynamicCells().fit_grid(frames).grid

    assert np.prod(fit_grid_to_sprite(2)) > 2 * np.prod(fit_grid_to_sprite(16))


@given(st.sets(st.integers(0, 127), min_size=1), st.sampled_from([",", ", ", " "]))
def test_ram_addresses_parse_in_every_notation(addresses, separator):
    expected = RamCells(tuple(sorted(addresses)), ())
    for template in ("{}", "{:03}", "0x{:x}", "0X{:02X}"):
        assert parse_ram_cells(separator.join(map(template.format, addresses))) == expected
    assert parse_ram_cells(separator.join(hex(address + 0x80) for address in addresses)) == expected


@given(st.text("0123456789x/,- ", max_size=8))
def test_any_address_list_is_valid_or_rejected(text):
    try:
        cells = parse_ram_cells(text)
    except LongplayError:
        return
    assert all(address < 128 for address in cells.scene_addresses)
    assert all(address < 128 and bin_width > 0 for address, bin_width in cells.position_bins)


def test_ram_cells_bin_position_bytes():
    actual = parse_cell_representation("ram:3,42/8", GAME).compute_cell(Emulator(GAME), None)
    assert actual == (bytes([1]), bytes([77 // 8]))


def test_equivalent_ram_cells_have_same_canonical_name():
    expected = get_canonical_cell_name("ram", "pitfall")
    assert get_canonical_cell_name("ram:105/16, 97/8, 0x81", "pitfall") == expected


def test_cell_function_may_return_any_plain_data(tmp_path):
    (tmp_path / "cells.py").write_text(
        "def first(ale): return ale.getRAM()[3], {'b', 'a'}, ale.getScreen()[::50, ::50], b'x'\n"
        "def second(ale): return 1, {'a', 'b'}, ale.getScreen()[::50, ::50].copy(), b'x'\n"
        "def invalid(ale): return object()\n"
    )
    emulator = Emulator(GAME)

    def compute_cell(function_name):
        cells = parse_cell_representation(f"{tmp_path}/cells.py:{function_name}", GAME)
        return cells.compute_cell(emulator, None)

    assert compute_cell("first") == compute_cell("second")
    assert compute_cell("first")[0] == b"1"
    with pytest.raises(LongplayError, match=r"invalid in .* failed"):
        compute_cell("invalid")
