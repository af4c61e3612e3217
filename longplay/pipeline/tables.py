"""Formatting of metrics as plain-text tables."""

from collections.abc import Mapping, Sequence

from tabulate import tabulate

CYCLE_HEADINGS = [
    *("P", "P3", "tau"),
    *("first room\nP", "P3", "tau"),
    *("state\nmatch", "key\nagrees"),
]
CMC_NOTE = (
    "CMC is the accuracy, in percent, of classifying the temporal distance between frames and\n"
    "audio, on held-out segments. Chance is 16.7. A track of music or speech scores as if\n"
    "shuffled, and so does any track if the network had too few training steps."
)


def format_number(value: float | None, decimals: int = 1) -> str:
    return "-" if value is None else f"{value:.{decimals}f}"


def format_cycle_cells(metrics: Mapping[str, float | None]) -> list[str]:
    """Return one table cell for each of `CYCLE_HEADINGS`."""
    keys = [f"{prefix}{key}" for prefix in ("", "first_room_") for key in ("p", "p3", "tau")]
    keys += ["state_match", "key_agreement"]
    return [format_number(metrics[key], 2 if key.endswith("tau") else 1) for key in keys]


def format_cmc_cells(metrics: Mapping[str, float] | None) -> list[str]:
    """Return the table cells of the CMC accuracy and of its shuffled-audio baseline."""
    return [format_number(metrics[key] if metrics else None) for key in ("accuracy", "shuffled")]


def format_table(
    headings: Sequence[str], rows: Sequence[Sequence[str]], label_column_count: int = 1
) -> str:
    """Return a table with `label_column_count` left-aligned columns, then right-aligned ones."""
    alignments = ["left"] * label_column_count + ["right"] * (len(headings) - label_column_count)
    if any("\n" in heading for heading in headings):
        headings = [heading if "\n" in heading else f"\n{heading}" for heading in headings]
    return tabulate(rows, headings, disable_numparse=True, colalign=alignments)
