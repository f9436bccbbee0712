"""From a table of scores to the figures that a paper quotes, with intervals over patients."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from legonet.analysis.metrics import COLUMNS, HD95_CONVENTION

RESAMPLES = 2000
METRICS = ("dice", "precision", "recall", "hd95_mm", "mean_surface_mm", "surface_dice", "volume_error_ml")
_COUNTS = ("lesions", "lesions_found", "lesions_false")
CONVENTIONS = {
    "hd95": HD95_CONVENTION,
    "means": (
        "Each figure is the mean over labels of the mean over cases. A label absent from both masks enters "
        "no mean. A missed or invented label has Dice 0 and no surface distance, and is counted."
    ),
    "intervals": f"Intervals are 95% percentile intervals from {RESAMPLES:,} bootstrap samples of patients.",
}


class Bootstrap:
    """Means over the rows of a table with `patient` and `label`, and their spread if patients are redrawn.

    A patient's scans are drawn together, since they are not independent. Every call uses the same draws.
    """

    def __init__(self, table: pd.DataFrame) -> None:
        self._patient, patients = pd.factorize(table["patient"].astype(str), sort=True)
        self._label, labels = pd.factorize(table["label"], sort=True)
        self.labels: list[int] = labels.tolist()
        n = len(patients)
        draws = np.random.default_rng(0).integers(max(n, 1), size=(RESAMPLES, n))
        draws += n * np.arange(RESAMPLES)[:, None]
        times_drawn = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape)
        self._weights = np.vstack([np.ones(n), times_drawn])  # the first row is the sample itself

    def means(self, values: Any) -> list[tuple[float, list[float] | None]]:
        """(mean, 95% interval) for each label, then for the mean over labels. NaN values are left out."""
        values = np.asarray(values, float)
        known = ~np.isnan(values)
        sums, counts = self._totals(np.where(known, values, 0)), self._totals(known)
        with np.errstate(invalid="ignore"):
            by_label = (self._weights @ sums) / (self._weights @ counts)
            overall = np.nansum(by_label, axis=1) / np.isfinite(by_label).sum(axis=1)
        means = np.column_stack([by_label, overall])
        patients = np.count_nonzero(np.column_stack([counts, counts.sum(axis=1)]), axis=0)
        return [
            (float(column[0]), _middle_95(column[1:]) if n > 1 else None)
            for column, n in zip(means.T, patients, strict=True)
        ]

    def _totals(self, values: NDArray[Any]) -> NDArray[np.float64]:
        totals = np.zeros((self._weights.shape[1], len(self.labels)))
        np.add.at(totals, (self._patient, self._label), values)
        return totals


def _middle_95(samples: NDArray[np.float64]) -> list[float]:
    return list(np.percentile(samples[~np.isnan(samples)], [2.5, 97.5]).tolist())


def summarise(scores: pd.DataFrame) -> dict[str, Any]:
    """Summarise rows of `score_case` that also have `case`, and perhaps `patient`, `site` and `fold`.

    The result is ready for JSON, with None for what is undefined. At the top, and in each entry of the lists
    `labels`, `sites` and `folds`, are `cases`, `patients`, `missed`, `invented`, and each of METRICS with
    its `_ci95` (sites and folds have Dice and HD95 only). `fold_dice_sd` is the sample SD of the fold means.
    """
    if scores.empty:
        scores = pd.DataFrame(columns=["case", *COLUMNS])
    scores = scores.assign(patient=scores.get("patient", scores["case"]))
    bootstrap = Bootstrap(scores)
    *by_label, overall = _estimates(scores, bootstrap, METRICS)
    labels = [
        {"label": label, "name": rows["name"].iloc[0], **_counts(rows[rows["dice"].notna()]), **estimates}
        | {"dice_sd": rows["dice"].std(), "dice_median": rows["dice"].dropna().median()}
        | {name: int(rows[name].sum()) for name in _COUNTS}
        for (label, rows), estimates in zip(scores.groupby("label"), by_label, strict=True)
    ]
    folds = _by_group(scores, "fold")
    summary = overall | _counts(scores) | {"labels": labels, "sites": _by_group(scores, "site")}
    summary |= {
        "folds": folds,
        "fold_dice_sd": pd.Series([fold["dice"] for fold in folds], dtype=float).std(),
    }
    summary |= {"tolerance_mm": scores["tolerance_mm"].max(), "conventions": CONVENTIONS}
    return dict(json_ready(summary))


def _estimates(scores: pd.DataFrame, bootstrap: Bootstrap, metrics: tuple[str, ...]) -> list[dict[str, Any]]:
    entries: list[dict[str, Any]] = [{} for _ in range(len(bootstrap.labels) + 1)]
    for metric in metrics:
        for entry, (mean, interval) in zip(entries, bootstrap.means(scores[metric]), strict=True):
            entry |= {metric: mean, f"{metric}_ci95": interval}
    return entries


def _counts(scores: pd.DataFrame) -> dict[str, int]:
    outcomes = scores["outcome"].tolist()
    return {
        "cases": scores["case"].nunique(),
        "patients": scores["patient"].nunique(),
        "missed": outcomes.count("missed"),
        "invented": outcomes.count("invented"),
    }


def _by_group(scores: pd.DataFrame, column: str) -> list[dict[str, Any]]:
    if column not in scores or scores[column].isna().all():
        return []
    return [
        {column: "not given" if pd.isna(name) else str(name), **_counts(rows)}
        | _estimates(rows, Bootstrap(rows), ("dice", "hd95_mm"))[-1]
        for name, rows in scores.groupby(column, dropna=False)
    ]


def json_ready(value: Any) -> Any:
    """The same nest of values in Python's own types, with None for NaN."""
    if isinstance(value, Mapping):
        return {key: json_ready(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_ready(item) for item in value]
    plain = value.item() if isinstance(value, np.generic) else value
    return None if isinstance(plain, float) and not math.isfinite(plain) else plain
