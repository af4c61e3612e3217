"""Cells that the user defines, by RAM addresses or by a Python function."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from longplay.common.errors import LongplayError
from longplay.common.plugins import load_callable
from longplay.envs.emulator import Emulator
from longplay.exploration.go_explore.cells.base import Cell, CellRepresentation

RAM_SIZE = 128
ADDRESS_PATTERN = r"(?:0x(?P<hex>[0-9a-f]{1,2})|(?P<decimal>[0-9]{1,3}))(?:/(?P<bin>[0-9]{1,3}))?"


@dataclass(frozen=True)
class RamCells(CellRepresentation):
    scene_addresses: tuple[int, ...]
    position_bins: tuple[tuple[int, int], ...]
    """Pairs of an address and the bin width by which its value is divided."""

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell:
        ram = env.ale.getRAM().tobytes()
        return (
            bytes([ram[address] for address in self.scene_addresses]),
            bytes([ram[address] // bin_width for address, bin_width in self.position_bins]),
        )


def parse_ram_cells(addresses: str) -> RamCells:
    """Parse a list such as "3,0x41,42/8": bytes 3 and 65, and byte 42 in bins of width 8."""
    scene_addresses = set()
    position_bins = set()
    for token in addresses.replace(",", " ").split() or [""]:
        match = re.fullmatch(ADDRESS_PATTERN, token.lower())
        if not match or not 0 < int(match["bin"] or 1) <= 256:
            raise LongplayError(f"{token!r:.40} is not a RAM address; list them as in ram:3,42/8")
        address = int(match["hex"], 16) if match["hex"] else int(match["decimal"])
        if address >= 2 * RAM_SIZE:
            raise LongplayError(f"there is no RAM address {address}; expected 0 to {RAM_SIZE - 1}")
        address %= RAM_SIZE  # Disassemblies number the same bytes from 0x80.
        if match["bin"]:
            position_bins.add((address, int(match["bin"])))
        else:
            scene_addresses.add(address)
    return RamCells(tuple(sorted(scene_addresses)), tuple(sorted(position_bins)))


@dataclass(frozen=True)
class FunctionCells(CellRepresentation):
    """Calls `function_name(ale)` from the file `path`. A tuple's first item is the scene."""

    path: Path
    function_name: str

    def compute_cell(self, env: Emulator, previous_cell: Cell) -> Cell:
        function = load_callable(self.path, self.function_name)
        try:
            value = function(env.ale)
            if value is None:
                raise TypeError("it returned None")
            if isinstance(value, tuple) and len(value) > 1:
                return _encode_value(value[0]), _encode_value(value[1:])
            return b"", _encode_value(value)
        except Exception as error:
            raise LongplayError(f"{self.function_name} in {self.path} failed: {error!r}") from None


def _convert_to_json_type(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray | bytes):
        return bytes(value.data if isinstance(value, np.ndarray) else value).hex()
    if isinstance(value, set | frozenset):
        return sorted(value)
    raise TypeError(f"expected numbers, strings, bytes or arrays in a cell, got {type(value)}")


_JSON_ENCODER = json.JSONEncoder(default=_convert_to_json_type, sort_keys=True)


def _encode_value(value: object) -> bytes:
    # `hash` and `pickle` can differ between processes for equal values.
    return _JSON_ENCODER.encode(value).encode()
