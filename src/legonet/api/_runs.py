"""What `train` and `pretrain` leave behind. Reading it needs no torch."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.core.specs import Card, read_card
from legonet.core.tables import from_csv

SUMMARY_FILE, REPORT_FILE, CURVE_FILE = "summary.json", "report.html", "curve.csv"
FOLDS_FILE = "splits.json"


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever a model's folder is wanted."""

    out: Path
    card: Card
    summary: dict[str, Any]
    scores: pd.DataFrame  # a row for each held-out case and label; empty if there were none

    def __fspath__(self) -> str:
        return str(self.out)


def open_run(out: Path) -> Run:
    """Read a finished run back from its folder."""
    scores = from_csv(out / "scores.csv") if (out / "scores.csv").is_file() else pd.DataFrame()
    return Run(out, read_card(out), json.loads((out / SUMMARY_FILE).read_bytes()), scores)
