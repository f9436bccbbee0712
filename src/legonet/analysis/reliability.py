"""How well repeated measurements of the same cases agree: Bland-Altman limits and the ICC.

Intervals count each patient once, however many scans they have. That errs on the wide side.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import fdtri, stdtrit

_NORMAL_95 = 1.96


def bland_altman(first: ArrayLike, second: ArrayLike, patients: int | None = None) -> dict[str, float]:
    """The mean of `first - second` and its 95% limits of agreement, each with a 95% interval."""
    differences = np.asarray(first, float) - np.asarray(second, float)
    n = patients or len(differences)
    bias = float(differences.mean()) if n else math.nan
    sd = float(differences.std(ddof=1)) if len(differences) > 1 else math.nan
    bias_error = limit_error = math.nan
    if n > 1:
        t = float(stdtrit(n - 1, 0.975))
        bias_error = t * sd / math.sqrt(n)
        limit_error = t * sd * math.sqrt(1 / n + _NORMAL_95**2 / (2 * (n - 1)))
    estimates = {
        "bias": (bias, bias_error),
        "lower_limit": (bias - _NORMAL_95 * sd, limit_error),
        "upper_limit": (bias + _NORMAL_95 * sd, limit_error),
    }
    return {
        name + suffix: value + sign * error if sign else value
        for name, (value, error) in estimates.items()
        for suffix, sign in (("", 0), ("_low", -1), ("_high", 1))
    }


def icc(ratings: ArrayLike, patients: int | None = None) -> dict[str, float]:
    """ICC(2,1) of a cases x raters table: two-way random effects, absolute agreement, a single rating.

    The 95% interval is McGraw and Wong's, with Satterthwaite's degrees of freedom.
    """
    table = np.asarray(ratings, float)
    cases, k = table.shape
    result = dict.fromkeys(("icc", "icc_low", "icc_high"), math.nan)
    if cases < 3 or not np.ptp(table, axis=0).any():  # Without differences between cases it means nothing.
        return result
    between_cases = k * table.mean(axis=1).var(ddof=1)
    between_raters = cases * table.mean(axis=0).var(ddof=1)
    residuals = table - table.mean(axis=0) - table.mean(axis=1, keepdims=True) + table.mean()
    error = (residuals**2).sum() / ((cases - 1) * (k - 1))
    rater_variance = (between_raters - error) / cases

    def coefficient(f: float) -> float:
        return float((between_cases / f - error) / (between_cases / f + (k - 1) * error + k * rater_variance))

    result["icc"] = value = coefficient(1)
    n = patients or cases
    if math.isclose(value, 1):
        return dict.fromkeys(result, 1.0)
    if n > 2:
        a = k * value / (cases * (1 - value))
        raters, rest = a * between_raters, (1 + a * (cases - 1)) * error
        freedom = (raters + rest) ** 2 / (raters**2 / (k - 1) + rest**2 / ((n - 1) * (k - 1)))
        result["icc_low"] = coefficient(fdtri(n - 1, freedom, 0.975))
        result["icc_high"] = coefficient(fdtri(n - 1, freedom, 0.025))
    return result


def paired_values(measurements: pd.DataFrame, first: str, second: str) -> pd.DataFrame:
    """Two sources' values side by side, as `first` and `second`, for the cases that both have.

    `measurements` has a row for each case, source, label and measure, with `patient`, `name` and `value`.
    """
    one, other = (
        measurements[measurements["source"] == source].drop(columns="source") for source in (first, second)
    )
    paired = one.rename(columns={"value": "first"}).merge(
        other.rename(columns={"value": "second"}), how="outer"
    )
    paired = paired[paired["case"].isin(set(one["case"]) & set(other["case"]))]
    order = {measure: n for n, measure in enumerate(measurements["measure"].unique())}
    return paired.iloc[np.lexsort((paired["measure"].map(order), paired["label"]))]


def measurement_agreement(measurements: pd.DataFrame, pairs: Sequence[tuple[str, str]]) -> pd.DataFrame:
    """Bias, limits and ICC for each pair of sources, label and measure.

    `unmeasured` counts the cases that only one of the two has a value for, as when a label was missed.
    """
    rows: list[dict[str, Any]] = []
    for first, second in pairs:
        paired = paired_values(measurements, first, second)
        for (label, measure), group in paired.groupby(["label", "measure"], sort=False):
            known = group[["first", "second"]].notna().sum(axis=1)
            if not known.any():
                continue
            both = group[known == 2]
            values, patients = both[["first", "second"]].to_numpy(float), both["patient"].nunique()
            rows.append(
                {"first": first, "second": second, "label": label, "name": group["name"].iloc[0]}
                | {"measure": measure, "cases": len(both), "unmeasured": int((known == 1).sum())}
                | bland_altman(values[:, 0], values[:, 1], patients)
                | icc(values, patients)
            )
    return pd.DataFrame(rows)
