"""What the two kinds of agreement study take and give."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from legonet.analysis.summary import CONVENTIONS, json_ready
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.core.tables import to_csv
from legonet.io.sources import PathLike


@dataclass(frozen=True)
class Options:
    scans: Any
    labels: Sequence[str]
    series: str | None
    protocol: str | None
    mask_is: str | None
    levels: PathLike | None


@dataclass(frozen=True)
class Agreement:
    table: pd.DataFrame  # a row for each comparison and label
    scores: pd.DataFrame  # a row for each case, pair of masks and label
    summary: dict[str, Any]
    sentence: str
    failed: dict[str, str]  # why, by case
    measurements: pd.DataFrame | None  # bias, limits of agreement and ICC

    def write(self, folder: OutputFolder, report: str) -> None:
        folder.write("agreement.csv", to_csv(self.table))
        folder.write("scores.csv", to_csv(self.scores))
        folder.write("summary.json", json.dumps(self.summary, indent=1))
        folder.write("report.html", report)


def require_scores(scores: pd.DataFrame) -> None:
    if scores.empty or scores["dice"].isna().all():
        raise InputError(
            "No label is in any pair of masks, so nothing can agree. Check the files and --label."
        )


def summary_of(
    table: pd.DataFrame, scores: pd.DataFrame, failed: Mapping[str, str], **more: Any
) -> dict[str, Any]:
    overall = table[table["label"].isna()].drop(columns=["label", "name"]).set_index("comparison")
    counts = {"cases": scores["case"].nunique(), "patients": scores["patient"].nunique()}
    rest = {"failed": sorted(failed), "conventions": CONVENTIONS}
    return dict(json_ready(counts | {"comparisons": overall.to_dict("index")} | more | rest))
