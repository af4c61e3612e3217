"""Look up a cell representation by the value of the `cells` param."""

from pathlib import Path

from longplay.common.errors import LongplayError
from longplay.common.files import compute_file_digest
from longplay.common.plugins import load_callable
from longplay.envs.games import GAME_SPECS, get_game_spec
from longplay.exploration.go_explore.cells.base import CellRepresentation
from longplay.exploration.go_explore.cells.custom import FunctionCells, RamCells, parse_ram_cells
from longplay.exploration.go_explore.cells.domain import MontezumaCells, PitfallCells
from longplay.exploration.go_explore.cells.pixels import DynamicCells, PixelCells

DOMAIN_CELLS = {"pyramid": MontezumaCells(), "jungle": PitfallCells()}
"""The keys are the values of `GameSpec.domain_cells`."""


def parse_cell_representation(name: str, game: str) -> CellRepresentation:
    spec = get_game_spec(game)
    match name.strip().rpartition(":"):
        case "", "", "pixels":
            return PixelCells()
        case "", "", "dynamic":
            return DynamicCells()
        case "", "", "domain" if spec.domain_cells:
            return DOMAIN_CELLS[spec.domain_cells]
        case "", "", "domain":
            games = [other.rom_id for other in GAME_SPECS.values() if other.domain_cells]
            supported = " and ".join(games)
            raise LongplayError(f"domain cells are for {supported}, not {game}; try dynamic")
        case "", "", "ram" if spec.ram_cells:
            return parse_ram_cells(spec.ram_cells)
        case "", "", "ram":
            raise LongplayError(f"{game} has no preset addresses; list them as in ram:3,42/8")
        case "ram", _, addresses:
            return parse_ram_cells(addresses)
        case filename, _, function_name if filename.endswith(".py"):
            path = Path(filename).expanduser().resolve(strict=True)
            load_callable(path, function_name)
            return FunctionCells(path, function_name)
    raise LongplayError(
        f"there are no {name!r} cells; "
        "choose pixels, dynamic, domain, ram, ram:ADDRESSES or FILE.py:FUNCTION"
    )


def get_canonical_cell_name(name: str, game: str) -> str:
    """Return a string that is equal for two names only if they give the same cells.

    Archives store it, so its format must not change.
    """
    match parse_cell_representation(name, game):
        case FunctionCells(path, function_name):
            return f"{function_name} of the file {compute_file_digest(path)[:16]}"
        case RamCells(scene_addresses, position_bins):
            binned_addresses = (f"{address}/{bin_width}" for address, bin_width in position_bins)
            return "ram:" + ",".join([*map(str, scene_addresses), *binned_addresses])
    return name.strip()
