"""Matplotlib figures as PNG images."""

import io
from pathlib import Path

from matplotlib.figure import Figure

from longplay.common.files import write_bytes


def render_png(figure: Figure, dpi: int = 110) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png", dpi=dpi)
    return buffer.getvalue()


def write_figure(path: Path, figure: Figure) -> None:
    write_bytes(path, render_png(figure))
