"""List the methods that `train` offers."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from legonet.core import catalog
from legonet.engine.catalog_table import describe_method


def models(*, plugins: Iterable[str | Path] = ()) -> pd.DataFrame:
    """Return a row for `auto` and for each method, at its full size with one channel in and one out.

    `gmacs` is the billions of multiply-adds in one forward pass over `input`. It and `parameters` are missing
    where a method's extra is not installed, and `note` then says so. `options` are what `--option` can set.
    """
    catalog.load_plugins(plugins)
    rows = [describe_method(name) for name in ("auto", *catalog.methods())]
    return pd.DataFrame(rows).astype({"parameters": "Int64", "gmacs": "float64"})
