"""One self-contained HTML page from a template. Whatever users wrote is escaped, and stays text."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

import legonet
from legonet.io.dataset import counted
from legonet.report.figures import Picture, inline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BLANK = "–"
MAX_TABLE_ROWS = 1000  # beyond this a page is slow to open, and the CSV is the better tool


@dataclass(frozen=True)
class Section:
    """A part of a page. Blank lines divide `text` into paragraphs."""

    title: str
    text: str = ""
    table: pd.DataFrame | None = None
    figures: Sequence[Figure | Picture] = ()


def number(value: Any, decimals: int | None = None) -> str:
    """A cell as a reader wants it: a dash if it is blank, and by default fewer decimals the larger it is."""
    if isinstance(value, str):
        return value
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if value is None or value is pd.NA or (isinstance(value, Real) and math.isnan(value)):
        return BLANK
    if isinstance(value, Integral) or not isinstance(value, Real):
        return str(value)
    size = abs(float(value))
    if decimals is None:
        if 0 < size < 0.001:
            return f"{float(value):.1e}"
        decimals = 3 - sum(size >= limit for limit in (10, 100, 1000))
    return f"{float(value):z.{decimals}f}"


def interval(bounds: Sequence[float | None] | None, decimals: int | None = None) -> str:
    if bounds is None or pd.isna(bounds[0]):
        return BLANK
    return f"{number(bounds[0], decimals)} to {number(bounds[1], decimals)}"


def count(n: int, noun: str) -> str:
    """As in "2,000 cases"."""
    return counted(n, noun, ",")


def _cells(table: pd.DataFrame, decimals: Mapping[str, int]) -> list[tuple[str, ...]]:
    columns = [[number(cell, decimals.get(name)) for cell in column] for name, column in table.items()]
    return list(zip(*columns, strict=True))


def _text_columns(table: pd.DataFrame) -> list[int]:
    """The columns to set flush left, counted from 1 as CSS does."""
    kinds = enumerate(table.dtypes, start=1)
    return [position for position, kind in kinds if not pd.api.types.is_numeric_dtype(kind)]


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("legonet.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(number=number, interval=interval, counted=count, inline=inline)
    environment.filters.update(cells=_cells, text_columns=_text_columns)
    environment.globals.update(version=legonet.__version__, max_table_rows=MAX_TABLE_ROWS)
    return environment


def render_page(template: str, **context: Any) -> str:
    """Fill a file of `templates/`.

    A page extends `base.html` (blocks `title`, `head` and `body`) and imports the macros of `parts.html`.
    The filters `number`, `interval` and `counted` are this module's `number`, `interval` and `count`.
    """
    return _environment().get_template(template).render(**context)


def problem_sections(failed: Mapping[str, str]) -> list[Section]:
    """A table of what went wrong with which case, if anything did."""
    table = pd.DataFrame(list(failed.items()), columns=["Case", "Problem"])
    return [Section("Cases with a problem", table=table)] if failed else []
