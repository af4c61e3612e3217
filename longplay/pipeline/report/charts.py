"""The report's own charts. Each is a separate small image, so that a phone can stack them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from longplay.common.figures import render_png
from longplay.pipeline.progress_distribution import ProgressDistribution
from longplay.pipeline.report.formatting import format_time
from longplay.pipeline.report.media import make_data_uri

COLORS = ("#1f6fb2", "#d9730d", "#2e8b57", "#8e5bb5", "#6b7280")
FIGURE_SIZE_INCHES = (4.2, 2.7)
DPI = 150
MAX_POINTS_WITH_MARKERS = 7


@dataclass(frozen=True)
class Sparkline:
    points: str
    """The `points` of an SVG polyline in a 100 by 100 box."""
    first_value: float
    last_value: float


def plot_curves(
    columns: Mapping[str, np.ndarray], x_column: str, labels: Mapping[str, str]
) -> str | None:
    """Return a data URI of the columns that `labels` names, or None if they have no values."""
    names = [name for name in labels if name in columns and np.isfinite(columns[name]).any()]
    if not names:
        return None
    figure, axes = _create_figure()
    x = columns[x_column]
    for name, color in zip(names, COLORS, strict=False):
        # A score is missing from each row in which no episode ended.
        is_present = np.isfinite(columns[name])
        marker = "o" if is_present.sum() <= MAX_POINTS_WITH_MARKERS else ""
        y = columns[name][is_present]
        axes.plot(x[is_present], y, color=color, label=labels[name], marker=marker, ms=4)
    has_legend = len(labels) > 1
    if has_legend:
        axes.legend(fontsize=9, frameon=False, ncols=3, loc="upper center", columnspacing=1)
    else:
        axes.set_ylabel(labels[names[0]])
    values = np.concatenate([[0], *(columns[name] for name in names)])
    minimum = np.nanmin(values)
    span = np.nanmax(values) - minimum or 1
    # The margins keep a curve at zero clear of the axis, and every curve clear of the legend.
    y_limits = (minimum - 0.03 * span, minimum + span * (1.3 if has_legend else 1.05))
    axes.set(xlabel=x_column, xlim=(0, 1.02 * max(x[-1], 1)), ylim=y_limits)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    return make_data_uri(render_png(figure, DPI), ".png")


def plot_progress(progress: ProgressDistribution, time_axis_name: str) -> str:
    """Return a data URI of the percentage of episodes that reach each time of the route."""
    figure, axes = _create_figure()
    times_s = progress.times_s
    percentages = 100 * progress.reach_fractions
    axes.step(times_s, percentages, where="pre", color=COLORS[0])
    axes.fill_between(times_s, percentages, step="pre", color=COLORS[0], alpha=0.15, lw=0)
    axes.set(xlabel=f"time in the {time_axis_name}", ylabel="% of episodes", ylim=(-3, 104))
    axes.set_xlim(int(times_s[0]), max(times_s[-1], times_s[0] + 1))
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 1.5, 3, 6, 10]))
    axes.xaxis.set_major_formatter(lambda time_s, _: format_time(max(time_s, 0)))
    return make_data_uri(render_png(figure, DPI), ".png")


def make_sparkline(steps: np.ndarray, values: np.ndarray) -> Sparkline | None:
    """Scale the finite `values` to their own range. Return None if there are none."""
    is_present = np.isfinite(values)
    if not is_present.any():
        return None
    values = values[is_present]
    xs = 100 * steps[is_present] / max(steps[-1], 1)
    span = np.ptp(values)
    ys = 100 * (values.max() - values) / span if span else np.full(len(values), 50)
    points = " ".join(f"{x:.1f},{y:.0f}" for x, y in zip(xs, ys, strict=True))
    return Sparkline(points, first_value=values[0], last_value=values[-1])


def _create_figure() -> tuple[Figure, Axes]:
    figure = Figure(FIGURE_SIZE_INCHES)
    # The margins are fixed, because a layout engine would draw each chart twice.
    axes = figure.add_axes((0.19, 0.18, 0.76, 0.78))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.3)
    return figure, axes
