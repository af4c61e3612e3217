"""Room templates: emulator screens by which a game is recognized in a video."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from longplay.envs.emulator import FIRE, NOOP, get_shared_emulator, sample_repeated_actions
from longplay.envs.frames import FRAMES_PER_SECOND, resize_frame
from longplay.video import edges

SAME_ROOM_CORRELATION = 0.88
# For the vertical edges alone, which a sparse screen's long horizontal lines would outweigh.
SAME_ROOM_VERTICAL_CORRELATION = 0.7
MAX_ROOMS = 64
OPENING_EPISODES = 4
OPENING_STEPS = 120
SCREEN_INTERVAL_STEPS = 8


@dataclass(frozen=True)
class RoomTemplates:
    screens: np.ndarray
    """[rooms, 210, 160, 3], without duplicates."""

    @cached_property
    def edge_maps(self) -> np.ndarray:
        return np.stack([edges.compute_edge_map(screen) for screen in self.screens])

    @cached_property
    def high_pass_edges(self) -> np.ndarray:
        return np.stack([edges.apply_high_pass(edge_map) for edge_map in self.edge_maps])


class BackgroundTemplate(NamedTuple):
    """The static edges of a game's opening, without sprites and scrolling terrain."""

    high_pass_edges: np.ndarray
    """[210, 160, 2]."""
    typical_match: float
    """The median correlation of the emulator's own screens with these edges, by direction."""


def select_distinct_rooms(screens: Iterable[np.ndarray]) -> RoomTemplates:
    """Return the first screen of each layout, ignoring colors and small sprites."""
    selected: list[np.ndarray] = []
    layouts: list[tuple[np.ndarray, np.ndarray]] = []
    for screen in screens:
        edge_map = resize_frame(edges.compute_edge_map(screen), (40, 52))[None]
        (layout,) = edges.to_unit_vectors(edge_map)
        (vertical,) = edges.to_unit_vectors(edge_map[..., 0])
        is_new = all(
            layout @ other < SAME_ROOM_CORRELATION
            or vertical @ other_vertical < SAME_ROOM_VERTICAL_CORRELATION
            for other, other_vertical in layouts
        )
        if layout.any() and is_new:
            selected.append(screen)
            layouts.append((layout, vertical))
            if len(selected) == MAX_ROOMS:
                break
    return RoomTemplates(np.stack(selected))


@cache
def record_initial_rooms(game: str) -> RoomTemplates:
    """Return the rooms of the first two seconds, since some games draw late or wait for FIRE."""
    emulator = get_shared_emulator(game)
    screens = []
    for action in (NOOP, FIRE):
        emulator.restore_state(emulator.initial_state)
        for _ in range(6):
            emulator.repeat_action(action, FRAMES_PER_SECOND // 3)
            screens.append(emulator.get_rgb_screen())
    return select_distinct_rooms([get_opening_rooms(game).screens[0], *screens])


@cache
def get_opening_rooms(game: str) -> RoomTemplates:
    """Return the rooms of a few seconds of random actions. This takes under a second."""
    return select_distinct_rooms(_record_opening(game))


@cache
def compute_background(game: str) -> BackgroundTemplate:
    edge_maps = np.stack(list(map(edges.compute_high_pass_edges, _record_opening(game))))
    # An edge that is present in a fraction p of the screens gets the weight p squared.
    background = edge_maps.mean(axis=0) ** 3 / (np.square(edge_maps).mean(axis=0) + 1e-6)
    samples = edge_maps[::4]
    matches = [np.mean(edges.correlate_by_direction(sample, background)) for sample in samples]
    return BackgroundTemplate(background, float(np.median(matches)))


@lru_cache(maxsize=4)
def _record_opening(game: str) -> list[np.ndarray]:
    emulator = get_shared_emulator(game)
    rng = np.random.default_rng(0)
    screens = []
    for _ in range(OPENING_EPISODES):
        emulator.restore_state(emulator.initial_state)
        actions = [NOOP, *sample_repeated_actions(emulator.action_set, OPENING_STEPS, rng)]
        for step, action in enumerate(actions):
            emulator.repeat_action(action)
            if step % SCREEN_INTERVAL_STEPS == 0:
                screens.append(emulator.get_rgb_screen())
    return screens
