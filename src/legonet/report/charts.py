"""Charts of scores, of training and of agreement."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from legonet.report.figures import COLUMN_MM, GREY, INK, PAGE_MM, PALETTE, Picture, inline, new_figure
from legonet.report.sheet import shorten

_MOST_VECTOR_DOTS = 2000  # more are drawn as one image at 300 dpi, which keeps the page small
_CURVE_POINTS = 200


def _axes(figure: Any, left_mm: float, right_mm: float = 4) -> Any:
    """Axes with fixed margins: measuring the text to fit them would double the time."""
    width, height = figure.get_size_inches() * 25.4
    return figure.add_axes((left_mm / width, 11 / height, 1 - (left_mm + right_mm) / width, 1 - 14 / height))


def dot_rows(rows: Sequence[tuple[str, Any, float, Sequence[float] | None]], axis: str = "Dice") -> Picture:
    """For each (name, values, mean, interval), a row with a dot for each value."""
    names = [shorten(row[0]) for row in rows]
    values = [np.asarray(row[1], float) for row in rows]
    jitter = np.random.default_rng(0)
    heights = np.concatenate([n + jitter.uniform(-0.28, 0.28, len(v)) for n, v in enumerate(values)])
    with new_figure(PAGE_MM, 16 + len(rows) * (9 if len(rows) <= 8 else 4.5), fit=False) as figure:
        axes = _axes(figure, left_mm=6 + 1.6 * max(map(len, names)))
        many = len(heights) > _MOST_VECTOR_DOTS
        dots = {"color": PALETTE[0], "alpha": 0.45, "markeredgewidth": 0, "markersize": 2 if many else 4}
        axes.plot(np.concatenate(values), heights, "o", rasterized=many, **dots)
        for n, (*_, interval) in enumerate(rows):
            if interval:
                axes.plot(interval, [n, n], color=INK, linewidth=1.5)
        axes.plot([row[2] for row in rows], range(len(rows)), "D", color=INK, markersize=4)
        axes.set_yticks(range(len(rows)), names)
        axes.set(xlabel=axis, ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="x")
    return inline(figure, "A dot for each case; the diamond is the mean, and the bar its 95% interval.")


def learning_curve(curve: pd.DataFrame) -> Picture:
    """The loss against the step, a line for each fold and stage."""
    parts = [column for column in ("fold", "stage") if curve[column].nunique() > 1]
    groups = list(curve.groupby(parts, sort=False)) if parts else [((), curve)]
    with new_figure(PAGE_MM, 55, fit=False) as figure:
        axes = _axes(figure, left_mm=14, right_mm=42 if parts else 4)
        for names, rows in groups:
            points = rows[["step", "loss"]].to_numpy(float)
            runs = np.array_split(points, min(len(points), _CURVE_POINTS))
            label = ", ".join(f"{part} {name}" for part, name in zip(parts, names, strict=True))
            marker = "o" if len(runs) < 10 else ""
            axes.plot(*np.array([run.mean(axis=0) for run in runs]).T, marker=marker, label=shorten(label))
        axes.set(xlabel="Step", ylabel="Training loss")
        axes.grid(axis="y")
        if 1 < len(groups) <= 10:
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1.05), fontsize=7, labelspacing=0.3)
    return inline(figure, "The loss on the training cases as training went on.", "learning-curve")


def bland_altman(first: Any, second: Any, limits: Mapping[str, Any], quantity: str, sides: str) -> Picture:
    """`first` minus `second` against their mean. `limits` has `bias`, `lower_limit` and `upper_limit`."""
    first, second = np.asarray(first, float), np.asarray(second, float)
    with new_figure(COLUMN_MM, 58, fit=False) as figure:
        axes = _axes(figure, left_mm=17, right_mm=12)
        axes.axhline(0, color=GREY, linewidth=0.5)
        many = len(first) > _MOST_VECTOR_DOTS
        axes.plot((first + second) / 2, first - second, "o", alpha=0.6, markeredgewidth=0, rasterized=many)
        for name, line in (("bias", "-"), ("lower_limit", "--"), ("upper_limit", "--")):
            axes.axhline(limits[name], color=INK, linestyle=line, linewidth=0.8)
            place = {"transform": axes.get_yaxis_transform(), "va": "center", "fontsize": 7}
            axes.text(1.02, limits[name], f"{limits[name]:z.3g}", **place)
        axes.set(xlabel=f"Mean {quantity}", ylabel=shorten(sides, 32))
    return inline(figure, "The solid line is the bias; the dashed lines are the 95% limits of agreement.")
