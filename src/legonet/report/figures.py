"""The house style for journal figures, and figures as pictures that a page can hold.

Matplotlib is imported on first use, and pyplot never: it is slow to load and keeps global state.
"""

from __future__ import annotations

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PAGE_MM = 170.0  # two columns of a journal
COLUMN_MM = 85.0
INK, GREY = "#1d2733", "#8a94a0"
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000", "#f0e442")

_STYLE: dict[Any, Any] = {
    "font.size": 8,
    "font.sans-serif": ["Arial", "Helvetica", "Liberation Sans", "DejaVu Sans"],
    "text.parse_math": False,  # A label with dollar signs is no formula. Log axes need a plain formatter.
    "svg.fonttype": "none",  # text that a journal can edit
    "svg.hashsalt": "legonet",  # the same bytes for the same figure
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.titlesize": 9,
    "axes.axisbelow": True,
    "grid.color": "#e4e8ec",
    "grid.linewidth": 0.5,
    "lines.linewidth": 1.2,
    "lines.markersize": 3,
    "legend.frameon": False,
    "xtick.major.width": 0.6,
    "ytick.major.width": 0.6,
    "savefig.dpi": 300,  # for images, and for artists that are marked as rasterized
}


@dataclass(frozen=True)
class Picture:
    """A finished figure. `name` is the file name, without extension, under which it is downloaded."""

    svg: str
    caption: str = ""
    name: str = "figure"

    @property
    def url(self) -> str:
        return "data:image/svg+xml;charset=utf-8," + quote(self.svg, safe=" /:=;,+()")


@contextmanager
def house_style() -> Iterator[None]:
    import matplotlib

    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The reader's browser draws the text.
        yield


@contextmanager
def new_figure(width_mm: float = PAGE_MM, height_mm: float = 60, *, fit: bool = True) -> Iterator[Figure]:
    """An empty figure. Draw inside the `with` block, where the house style holds.

    Args:
        fit: Make room for the labels, which doubles the drawing time. Otherwise place the axes yourself.
    """
    from matplotlib.figure import Figure

    with house_style():
        yield Figure(figsize=(width_mm / 25.4, height_mm / 25.4), layout="constrained" if fit else None)


def inline(figure: Figure | Picture, caption: str = "", name: str = "") -> Picture:
    """The figure as vector graphics, with a caption and a file name if they are given."""
    if not isinstance(figure, Picture):
        text = io.StringIO()
        with house_style():
            figure.savefig(text, format="svg", metadata={"Date": None, "Creator": None})
        figure = Picture(text.getvalue())
    return replace(figure, caption=caption or figure.caption, name=name or figure.name)
