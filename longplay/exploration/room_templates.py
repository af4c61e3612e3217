"""Templates of the rooms that Go-Explore reaches, for aligning a video that begins mid-game."""

import math
from itertools import chain

from longplay.common.executors import LocalPool
from longplay.exploration.go_explore.atari import explore_game, render_entry
from longplay.exploration.go_explore.config import SearchConfig
from longplay.video.alignment.rooms import RoomTemplates, get_opening_rooms, select_distinct_rooms

# These are not params, so that a video aligns identically under every seed and profile.
SEARCH_FRAMES = 450_000
SEARCH_SEED = 0
MAX_RENDERED_CELLS = 1500


def explore_room_templates(game: str) -> RoomTemplates:
    with LocalPool() as pool:
        search = explore_game(game, SearchConfig(frames=SEARCH_FRAMES), SEARCH_SEED, pool)
    entries = search.archive.entries
    stride = math.ceil(len(entries) / MAX_RENDERED_CELLS)
    screens = (render_entry(search, entry) for entry in entries[::stride])
    return select_distinct_rooms(chain(get_opening_rooms(game).screens, screens))
