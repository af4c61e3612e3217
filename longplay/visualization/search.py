"""Figures of a Go-Explore search: a map of its cells, its curves and its best trajectory."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from matplotlib.figure import Figure

from longplay.common.figures import write_figure
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH, STEPS_PER_SECOND
from longplay.envs.games import GameSpec, get_game_spec
from longplay.envs.trajectory import Trajectory, iterate_step_screens
from longplay.exploration.go_explore.archive import ArchiveEntry
from longplay.exploration.go_explore.atari import render_entry
from longplay.exploration.go_explore.search import SearchMetrics, SearchState
from longplay.video.drawing import CONTACT_SHEET_COLUMNS, add_caption, tile_images, write_image
from longplay.video.encode import write_trajectory_video

MAX_DRAWN_SCENES = 72


def write_search_figures(directory: Path, search: SearchState, best_trajectory: Trajectory) -> None:
    """Write rooms.png, score.png and best.mp4. Without a RAM map, scenes replace the rooms."""
    spec = get_game_spec(best_trajectory.game)
    image = _draw_rooms(search, spec) if spec.has_ram_map else _draw_largest_scenes(search)
    write_image(directory / "rooms.png", image)
    write_figure(directory / "score.png", _plot_history(search.history))
    write_trajectory_video(
        directory / "best.mp4",
        best_trajectory,
        frames=iterate_step_screens(best_trajectory),
        frame_rate=STEPS_PER_SECOND,
        vf="scale=320:420:flags=neighbor",
        preset="veryfast",
    )


def _draw_largest_scenes(search: SearchState) -> np.ndarray:
    entries_by_scene = defaultdict(list)
    for entry in search.archive.entries[1:] or search.archive.entries:
        entries_by_scene[entry.cell[0]].append(entry)
    scenes = sorted(entries_by_scene.values(), key=len, reverse=True)[:MAX_DRAWN_SCENES]
    scenes.sort(key=lambda entries: entries[0].node.step_count)
    images = [_render_representative(search, entries) for entries in scenes]
    captions = [
        f"{len(entries)} cells, best {max(entry.score for entry in entries)}" for entries in scenes
    ]
    return tile_images(images, captions, CONTACT_SHEET_COLUMNS)


def _draw_rooms(search: SearchState, spec: GameSpec) -> np.ndarray:
    entries_by_room = defaultdict(list)
    for entry in search.archive.entries:
        entries_by_room[entry.ram_position[0]].append(entry)
    max_score = max(entry.positive_score for entry in search.archive.entries)
    images = {}
    captions = {}
    for room, entries in entries_by_room.items():
        images[room] = _draw_room_cells(search, spec, entries, max_score)
        captions[room] = f"room {room}: {len(entries)} cells"
    if spec.room_grid:
        return _arrange_on_grid(spec.room_grid, images, captions)
    rooms = [room for room in spec.room_order or sorted(images) if room in images]
    return tile_images(
        [images[room] for room in rooms], [captions[room] for room in rooms], CONTACT_SHEET_COLUMNS
    )


def _arrange_on_grid(
    room_grid: Sequence[tuple[int, int]], images: dict[int, np.ndarray], captions: dict[int, str]
) -> np.ndarray:
    placeholder = np.full((SCREEN_HEIGHT, SCREEN_WIDTH, 3), 24, np.uint8)
    height, width, _ = add_caption(placeholder, "").shape
    row_count, column_count = np.max(room_grid, axis=0) + 1
    canvas = np.zeros((row_count, height, column_count, width, 3), np.uint8)
    for room, (row, column) in enumerate(room_grid):
        tile = add_caption(images.get(room, placeholder), captions.get(room, "not found"))
        canvas[row, :, column] = tile
    return canvas.reshape(row_count * height, column_count * width, 3)


def _render_representative(search: SearchState, entries: Sequence[ArchiveEntry]) -> np.ndarray:
    """Render one of `entries` that is far from the doors, where a step may show the next room."""

    def get_sort_key(entry: ArchiveEntry) -> tuple[bool, int]:
        return entry.steps_to_death > 0, abs(entry.ram_position[1] - SCREEN_WIDTH // 3)

    return render_entry(search, min(entries, key=get_sort_key))


def _draw_room_cells(
    search: SearchState, spec: GameSpec, entries: Sequence[ArchiveEntry], max_score: int
) -> np.ndarray:
    """Draw a dot for each of `entries`, from blue for no score to red for `max_score`."""
    image = _render_representative(search, entries) // 2
    bgr_colors = cv2.applyColorMap(np.arange(32, 240, dtype=np.uint8)[None], cv2.COLORMAP_TURBO)[0]
    entries = sorted(entries, key=lambda entry: entry.positive_score)
    score_by_position = {entry.ram_position: entry.positive_score for entry in entries}
    for (_, x, y, _), score in sorted(score_by_position.items(), key=lambda item: item[1]):
        color = bgr_colors[(len(bgr_colors) - 1) * score // max(max_score, 1), ::-1]
        cv2.circle(image, spec.to_screen_position(x, y), 1, color.tolist(), -1)
    return image


def _plot_history(history: Sequence[SearchMetrics]) -> Figure:
    figure = Figure(figsize=(7, 6), layout="constrained")
    million_frames = [metrics.frames / 1e6 for metrics in history]
    all_axes = figure.subplots(3, sharex=True)
    for axes, name in zip(all_axes, ("score", "rooms", "cells"), strict=True):
        axes.step(million_frames, [getattr(metrics, name) for metrics in history], where="post")
        axes.set(ylabel=name, ylim=0, xlim=0)
        axes.grid(alpha=0.3)
    all_axes[-1].set_xlabel("millions of frames")
    return figure
