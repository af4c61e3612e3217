"""Figures of exploration methods: learning curves with confidence bands, and coverage maps."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scipy.stats import t as student_t

from longplay.common.figures import write_figure
from longplay.envs.coverage import CELL_HEIGHT, CELL_WIDTH, RAM_GRID_SHAPE
from longplay.envs.emulator import NOOP, Emulator
from longplay.envs.frames import SCREEN_HEIGHT, SCREEN_WIDTH
from longplay.envs.games import get_game_spec
from longplay.envs.tabular import TabularMDP
from longplay.exploration.env_spec import EnvSpec
from longplay.exploration.train import ExplorationResult

ResultsByMethod = Mapping[str, Sequence[ExplorationResult]]
"""Each method has one result per seed."""

MAX_MAP_SEEDS = 5
MAX_MAP_ROOMS = 4
VISIT_COLORMAP = colormaps["viridis"]
CURVE_LABELS = {"coverage": "cells visited", "return": "return", "regret": "regret"}


def compute_confidence_band(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `values`, [num_seeds, N], and the half-width of its 95% interval."""
    num_seeds = len(values)
    if num_seeds == 1:
        return values[0], np.zeros_like(values[0])
    quantile = student_t.ppf(0.975, num_seeds - 1)
    return values.mean(axis=0), quantile * values.std(axis=0, ddof=1) / num_seeds**0.5


def write_exploration_figures(
    directory: Path, env_spec: EnvSpec, results: ResultsByMethod, map_name: str
) -> None:
    """Write curves.png, and the coverage map `map_name` if the environment has a layout."""
    _write_learning_curves(directory / "curves.png", env_spec, results)
    if env_spec.mdp or get_game_spec(env_spec.name).has_ram_map:
        _write_coverage_maps(directory / map_name, env_spec, results)


def _write_learning_curves(path: Path, env_spec: EnvSpec, results: ResultsByMethod) -> None:
    first_results = next(iter(results.values()))
    metric_names = [name for name in CURVE_LABELS if name in first_results[0].metrics]
    figure = Figure(figsize=(4.5 * len(metric_names) + 2, 4.5), layout="constrained")
    palette = colormaps["tab10" if len(results) <= 10 else "tab20"]
    for axes, name in zip(figure.subplots(1, len(metric_names)), metric_names, strict=True):
        for method_index, seed_results in enumerate(results.values()):
            steps = [row["steps"] for row in seed_results[0].curve]
            values = np.array([_interpolate_curve(steps, result, name) for result in seed_results])
            mean, half_width = compute_confidence_band(values)
            color = palette(method_index % palette.N)
            axes.plot(steps, mean, color=color)
            axes.fill_between(
                steps, mean - half_width, mean + half_width, color=color, alpha=0.15, lw=0
            )
        axes.set(xlabel="steps", ylabel=CURVE_LABELS[name], xlim=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.grid(alpha=0.3)
    labels = [
        f"{method} (with restores)" if method == "go-explore" else method for method in results
    ]
    for label in figure.legend(axes.lines, labels, loc="outside right center").get_texts():
        label.set_parse_math(False)
    subtitle = "one seed"
    if len(first_results) > 1:
        subtitle = f"mean of {len(first_results)} seeds, with its 95% interval"
    figure.suptitle(f"{env_spec.name}: {subtitle}", parse_math=False)
    write_figure(path, figure)


def _interpolate_curve(steps: Sequence[float], result: ExplorationResult, name: str) -> np.ndarray:
    return np.interp(steps, *np.array([(row["steps"], row[name]) for row in result.curve]).T)


def _write_coverage_maps(path: Path, env_spec: EnvSpec, results: ResultsByMethod) -> None:
    """Draw one row per method. The columns are seeds, or in Atari the most visited rooms."""
    if mdp := env_spec.mdp:
        column_count = min(len(next(iter(results.values()))), MAX_MAP_SEEDS)
        height, width = mdp.floor_mask.shape
    else:
        method_counts = {
            method: sum((result.visit_counts for result in seed_results), Counter[int]())
            for method, seed_results in results.items()
        }
        room_counts = _split_by_room(sum(method_counts.values(), Counter[int]()))
        rooms = sorted(room_counts, key=lambda room: -room_counts[room].sum())[:MAX_MAP_ROOMS]
        column_count = len(rooms)
        height, width = SCREEN_HEIGHT, SCREEN_WIDTH
    row_height = max(2.6 * height / max(width, height), 0.5) + 0.4
    figure_size = 2.7 * column_count + 1.6, row_height * len(results) + 0.6
    figure = Figure(figsize=figure_size, layout="constrained")
    grid = figure.subplots(len(results), column_count, squeeze=False)
    max_visit_count = max(
        max(result.visit_counts.values(), default=1)
        for seed_results in results.values()
        for result in seed_results
    )
    norm = LogNorm(1, max_visit_count + 1)
    for row, (method, seed_results) in zip(grid, results.items(), strict=True):
        for column, axes in enumerate(row):
            if mdp:
                caption = _draw_tabular_map(axes, mdp, seed_results[column].visit_counts, norm)
            else:
                visit_counts = method_counts[method]
                caption = _draw_room_map(axes, env_spec.name, rooms[column], visit_counts, norm)
            axes.set_title(f"{method}: {caption}", fontsize=9, parse_math=False)
            axes.set(xticks=[], yticks=[])
    color_scale = ScalarMappable(norm, VISIT_COLORMAP)
    figure.colorbar(color_scale, ax=grid, label="steps spent", shrink=min(1, 3 / len(results)))
    write_figure(path, figure)


def _draw_tabular_map(
    axes: Axes, mdp: TabularMDP, visit_counts: Counter[int], norm: LogNorm
) -> str:
    """Draw the map and return its caption."""
    counts = _to_count_grid(visit_counts, mdp.floor_mask.shape)
    aspect: Literal["equal", "auto"] = "equal" if len(counts) > 1 else "auto"
    axes.imshow(mdp.floor_mask, cmap="gray", vmin=-0.3, vmax=1.1, aspect=aspect)
    axes.imshow(np.ma.masked_equal(counts, 0), VISIT_COLORMAP, norm, aspect=axes.get_aspect())
    for state, marker in ((mdp.initial_state, "o"), (mdp.is_terminal.argmax(), "*")):
        row, column = divmod(mdp.cell_ids[state], mdp.floor_mask.shape[1])
        axes.plot(column, row, marker, color="red", markersize=5)
    return f"{len(visit_counts)} of {mdp.floor_mask.sum()}"


def _draw_room_map(
    axes: Axes, game: str, room: int, visit_counts: Counter[int], norm: LogNorm
) -> str:
    """Draw the map and return its caption."""
    emulator = Emulator(game)
    emulator.repeat_action(NOOP)
    # Only the first room's screen is available, so the others have a black background.
    axes.imshow(emulator.get_rgb_screen() // 2 * (emulator.read_room() == room))
    counts = _split_by_room(visit_counts).get(room, np.zeros(RAM_GRID_SHAPE[1:]))
    _, row_count, column_count = RAM_GRID_SHAPE
    spec = emulator.spec
    left, top = spec.to_screen_position(0, 0)
    right, bottom = spec.to_screen_position(column_count * CELL_WIDTH, row_count * CELL_HEIGHT)
    extent = left, right, bottom, top
    axes.imshow(np.ma.masked_equal(counts, 0), VISIT_COLORMAP, norm, alpha=0.75, extent=extent)
    axes.set(xlim=(0, SCREEN_WIDTH), ylim=(SCREEN_HEIGHT, 0))
    return f"{np.count_nonzero(counts)} in room {room}"


def _split_by_room(visit_counts: Counter[int]) -> dict[int, np.ndarray]:
    grids = _to_count_grid(visit_counts, RAM_GRID_SHAPE)
    return {room: counts for room, counts in enumerate(grids) if counts.any()}


def _to_count_grid(visit_counts: Counter[int], shape: tuple[int, ...]) -> np.ndarray:
    cell_ids, counts = list(visit_counts), list(visit_counts.values())
    return np.bincount(cell_ids, counts, minlength=int(np.prod(shape))).reshape(shape)
