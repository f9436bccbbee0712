"""The page on which a clinician accepts or rejects masks. Plotly draws its slices and surfaces."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files

import pandas as pd

from legonet.report.page import render_page
from legonet.report.sheet import LABEL_COLOURS

LIBRARY = "viewer/plotly.min.js"


def library() -> bytes:
    return (files("plotly") / "package_data" / "plotly.min.js").read_bytes()


def review_page(cases: pd.DataFrame, labels: Mapping[int, str], *, review_id: str, order: str) -> str:
    """The page holds only the list. Each case's voxels are loaded from its `file` when it is shown.

    Args:
        cases: In the order to show them, with the columns that `review` returns, and `file`.
        review_id: Keeps this review's decisions apart from others in the browser's storage.
        order: A sentence on how the cases were chosen and sorted.
    """
    key = {
        value: {"name": name, "colour": LABEL_COLOURS[n % len(LABEL_COLOURS)]}
        for n, (value, name) in enumerate(labels.items())
    }
    rows = cases.astype(object).where(cases.notna(), None).to_dict("records")
    return render_page(
        "review.html", review={"id": review_id, "cases": rows, "labels": key}, order=order, library=LIBRARY
    )
