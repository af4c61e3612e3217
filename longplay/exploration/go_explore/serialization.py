"""The archive file: a search as plain arrays in safetensors, with its settings as metadata."""

import zlib
from dataclasses import replace
from pathlib import Path

import ale_py
import numpy as np

from longplay.common.arrays import (
    Arrays,
    ArraySchema,
    is_in_range,
    load_arrays,
    matches_schema,
    save_arrays,
)
from longplay.common.config import Config
from longplay.common.errors import CorruptFileError
from longplay.common.files import SingleLineText, parse_record
from longplay.envs.emulator import ACTION_COUNT
from longplay.exploration.go_explore.action_tree import ROOT_NODE, index_ancestors
from longplay.exploration.go_explore.archive import (
    FEATURE_SLOT_COUNT,
    NO_FEATURE_SLOT,
    Archive,
    ArchiveEntry,
)
from longplay.exploration.go_explore.cells import pixels
from longplay.exploration.go_explore.search import (
    MAX_ROLLOUT_STEPS,
    PlannedRollout,
    SearchMetrics,
    SearchState,
)

MAX_STATE_BYTES = 2**17
CORRUPT_ARCHIVE_HINT = "move it away to start a new search"

# These map each stored key to the attribute of `Archive`, `RegionTable` or `ArchiveEntry`.
CELL_COLUMNS = {
    "cell.seen": "visit_counts",
    "cell.region": "region_indices",
    "cell.mark": "rarest_feature_slots",
    "cell.gaps": "missing_neighbor_counts",
    "cell.strikes": "consecutive_death_counts",
    "cell.same_deaths": "identical_death_counts",
    "cell.last_death": "last_death_steps",
}
SCENE_COLUMNS = {
    "region.promise": "scene_priorities",
    "region.level": "scene_levels",
    "region.scene_led_on": "scene_has_successor",
}
REGION_COLUMNS = {
    "region.scene": "scene_indices",
    "region.gains": "positive_scores",
    "region.effort": "explored_steps",
    "region.led_on": "has_successor",
}
ENTRY_FIELDS = {
    "entry.gains": "positive_score",
    "entry.score": "score",
    "entry.dies_in": "steps_to_death",
}
# The attributes of `SearchState` in the stored array "progress", in order.
PROGRESS_FIELDS = (
    "frame_count",
    "round_count",
    "next_refit_frame",
    "min_frame_budget",
    "max_level",
)

# A list of byte strings is stored as their concatenation, and their lengths under KEY.lengths.
_BYTE_STRING_COUNTS: dict[str, int | str] = {
    "first_state": 1,
    "scenes": "scenes",
    "route.actions": "nodes",
    **dict.fromkeys(("entry.scene", "entry.place", "entry.state", "entry.spot"), "entries"),
}
_INTEGER_SHAPES: dict[str, tuple[int | str, ...]] = {
    "progress": (len(PROGRESS_FIELDS),),
    "grid": ("grid",),
    "planned": ("pending rollouts", 2),
    "rooms": ("rooms",),
    "curve": ("history", len(SearchMetrics._fields)),
    "route.before": ("nodes",),
    "records": ("scores", 2),
    "rarity": (2, "slots"),
    **dict.fromkeys(("entry.route", *ENTRY_FIELDS), ("entries",)),
    **dict.fromkeys(CELL_COLUMNS, ("cells",)),
    **dict.fromkeys(SCENE_COLUMNS, ("scenes",)),
    **dict.fromkeys(REGION_COLUMNS, ("regions",)),
    **{f"{key}.lengths": (count,) for key, count in _BYTE_STRING_COUNTS.items()},
}
_SCHEMA: ArraySchema = {
    **{key: (np.signedinteger, shape) for key, shape in _INTEGER_SHAPES.items()},
    **{key: (np.uint8, (f"bytes of {key}",)) for key in _BYTE_STRING_COUNTS},
}


class ArchiveMetadata(Config):
    settings: dict[SingleLineText, SingleLineText | int]
    """Every value that determines the search's result, except its budget."""
    rom_sha256: str
    ale_version: SingleLineText


def save_search(search: SearchState, metadata: ArchiveMetadata, path: Path) -> None:
    archive = search.archive
    cells = search.context.cells
    # A pending rollout's entry may since have been replaced in its cell, so it is stored too.
    entries = archive.entries + [plan.entry for plan in search.pending_rollouts]
    node_indices = index_ancestors(
        [*(entry.node for entry in entries), *archive.nodes_by_score.values()]
    )
    feature_counts = archive.feature_counts.counts if archive.feature_counts else np.zeros(0, int)
    used_slots = np.flatnonzero(feature_counts != 0)
    integers = {
        "progress": [getattr(search, name) for name in PROGRESS_FIELDS],
        "grid": cells.grid if isinstance(cells, pixels.DynamicCells) else (),
        "planned": [
            (plan.step_count, plan.previous_rollout_died) for plan in search.pending_rollouts
        ],
        "rooms": sorted(search.rooms),
        "curve": search.history,
        "route.before": [node_indices[node.parent] for node in node_indices if node.parent],
        "entry.route": [node_indices[entry.node] for entry in entries],
        **{key: [getattr(entry, name) for entry in entries] for key, name in ENTRY_FIELDS.items()},
        "records": [(score, node_indices[node]) for score, node in archive.nodes_by_score.items()],
        "rarity": [used_slots, feature_counts[used_slots]],
        **{key: getattr(archive, name) for key, name in CELL_COLUMNS.items()},
        **{key: getattr(archive.regions, name) for key, name in SCENE_COLUMNS.items()},
        **{key: getattr(archive.regions, name) for key, name in REGION_COLUMNS.items()},
    }
    byte_strings = {
        "first_state": [archive.initial_state],
        "scenes": list(archive.regions.index_by_scene),
        "route.actions": [node.last_actions for node in node_indices if node.parent],
        "entry.scene": [entry.cell[0] for entry in entries],
        "entry.place": [entry.cell[1] for entry in entries],
        "entry.state": [entry.compressed_state for entry in entries],
        "entry.spot": [entry.ram_position for entry in entries],
    }
    arrays = {key: np.array(values, np.int64) for key, values in integers.items()}
    for key, strings in byte_strings.items():
        arrays[key] = np.frombuffer(b"".join(strings), np.uint8)
        arrays[f"{key}.lengths"] = np.fromiter(map(len, strings), np.int32)
    save_arrays(path, arrays, metadata.model_dump())


def load_archive(path: Path) -> tuple[ArchiveMetadata, Arrays]:
    """Read and validate an archive. Its digest detects corruption, but not invalid contents."""
    description, arrays = load_arrays(path, "archive", CORRUPT_ARCHIVE_HINT)
    if description and _is_valid_search(arrays):
        metadata = parse_record(ArchiveMetadata, description, path)
        # The states of another ale-py version are never used: they are rebuilt from the actions.
        if metadata.ale_version != ale_py.__version__ or _can_decompress_states(arrays):
            return metadata, arrays
    raise make_corrupt_archive_error(path)


def make_corrupt_archive_error(path: Path) -> CorruptFileError:
    return CorruptFileError(path, "archive", CORRUPT_ARCHIVE_HINT)


def restore_search(initial_search: SearchState, arrays: Arrays) -> SearchState:
    """Return the search in `arrays`, given a new `initial_search` with the same settings."""
    nodes = [ROOT_NODE]
    for parent_index, last_actions in read_action_tree(arrays):
        nodes.append(nodes[parent_index].extend(last_actions))
    cells = zip(
        _split_bytes(arrays, "entry.scene"), _split_bytes(arrays, "entry.place"), strict=True
    )
    entries = list(
        map(
            ArchiveEntry,
            cells,
            (nodes[index] for index in arrays["entry.route"].tolist()),
            *(arrays[key].tolist() for key in ENTRY_FIELDS),
            _split_bytes(arrays, "entry.state"),
            _split_bytes(arrays, "entry.spot"),
        )
    )
    cell_count = len(arrays["cell.seen"])
    initial_archive = initial_search.archive
    archive = Archive(
        arrays["first_state"].tobytes(), initial_archive.feature_counts, initial_archive.step_cost
    )
    archive.entries = entries[:cell_count]
    archive.index_by_cell = {entry.cell: index for index, entry in enumerate(archive.entries)}
    archive.nodes_by_score = {score: nodes[index] for score, index in arrays["records"].tolist()}
    _restore_counts(archive, arrays)
    context = initial_search.context
    if grid := arrays["grid"].tolist():
        context = replace(context, cells=pixels.DynamicCells(pixels.CellGrid(*grid)))
    plans = zip(entries[cell_count:], arrays["planned"].tolist(), strict=True)
    return replace(
        initial_search,
        context=context,
        archive=archive,
        pending_rollouts=[
            PlannedRollout(entry, step_count, bool(died)) for entry, (step_count, died) in plans
        ],
        rooms=set(arrays["rooms"].tolist()),
        history=[SearchMetrics(*row) for row in arrays["curve"].tolist()],
        **dict(zip(PROGRESS_FIELDS, arrays["progress"].tolist(), strict=True)),
    )


def read_action_tree(arrays: Arrays) -> list[tuple[int, bytes]]:
    """Return the parent index and the last actions of nodes 1, 2 and so on. Node 0 is the root."""
    parent_indices = arrays["route.before"].tolist()
    return list(zip(parent_indices, _split_bytes(arrays, "route.actions"), strict=True))


def _restore_counts(archive: Archive, arrays: Arrays) -> None:
    """Fill the cell columns, the region table and the feature counts of `archive`."""
    regions = archive.regions
    for table, columns in ((archive, CELL_COLUMNS), (regions, SCENE_COLUMNS | REGION_COLUMNS)):
        for key, name in columns.items():
            getattr(table, name).extend(arrays[key].tolist())
    scenes = _split_bytes(arrays, "scenes")
    regions.index_by_scene = {scene: index for index, scene in enumerate(scenes)}
    regions.index_by_key = {
        (scenes[scene_index], regions.positive_scores[index]): index
        for index, scene_index in enumerate(regions.scene_indices)
    }
    if archive.feature_counts:
        slots, counts = arrays["rarity"]
        archive.feature_counts.counts[slots] = counts


def _split_bytes(arrays: Arrays, key: str) -> list[bytes]:
    data = arrays[key].tobytes()
    ends = np.cumsum(arrays[f"{key}.lengths"]).tolist()
    return [data[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _is_valid_search(arrays: Arrays) -> bool:
    if not matches_schema(arrays, _SCHEMA):
        return False
    node_count = 1 + len(arrays["route.before"])
    pending_rollouts = arrays["planned"].reshape(-1, 2)
    int8_keys = ("cell.gaps", "region.led_on", "region.scene_led_on")
    valid_ranges = [
        (arrays["progress"], 0, np.inf),
        (arrays["route.before"], 0, np.arange(1, node_count)),  # A parent precedes its children.
        (arrays["route.actions"], 0, ACTION_COUNT),
        (arrays["entry.route"], 0, node_count),
        (arrays["records"].reshape(-1, 2)[:, 1], 0, node_count),
        (pending_rollouts[:, 0], 0, MAX_ROLLOUT_STEPS + 1),
        (arrays["cell.region"], 0, len(arrays["region.scene"])),
        (arrays["region.scene"], 0, len(arrays["scenes.lengths"])),
        (arrays["cell.mark"], NO_FEATURE_SLOT, FEATURE_SLOT_COUNT),
        (arrays["rarity"][0], 0, FEATURE_SLOT_COUNT),
        *((arrays[key], -128, 128) for key in int8_keys),
        *((arrays[f"{key}.lengths"], 0, np.inf) for key in _BYTE_STRING_COUNTS),
    ]
    return (
        0 < len(arrays["cell.seen"]) == len(arrays["entry.route"]) - len(pending_rollouts)
        and len(arrays["curve"]) > 0
        and tuple(arrays["grid"].tolist()) in ((), pixels.DEFAULT_GRID, *pixels.CANDIDATE_GRIDS)
        and all(is_in_range(array, start, stop) for array, start, stop in valid_ranges)
        and all(arrays[f"{key}.lengths"].sum() == len(arrays[key]) for key in _BYTE_STRING_COUNTS)
    )


def _can_decompress_states(arrays: Arrays) -> bool:
    """Return whether each state is a complete zlib stream of at most MAX_STATE_BYTES."""
    try:
        for compressed_state in filter(None, _split_bytes(arrays, "entry.state")):
            decompressor = zlib.decompressobj()
            decompressor.decompress(compressed_state, MAX_STATE_BYTES)
            if not decompressor.eof:
                return False
    except zlib.error:
        return False
    return True
