"""Agreement of readers with themselves, with one another and with a model."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from legonet.analysis.summary import Bootstrap

INTRA, INTER, MODEL = "intra-reader", "inter-reader", "model against human"
ALL_LABELS = "all labels"
MARGIN_DICE = 0.02


class Pair(NamedTuple):
    comparison: str
    first: str
    second: str


def pairs_of(readers: Mapping[str, Sequence[str]], model: str | None = None) -> list[Pair]:
    """Which readings to compare, given each reader's in the order in which they were made.

    Readers are compared by their first readings, so that nobody counts more for having read twice.
    """
    pairs = [Pair(INTRA, *two) for own in readers.values() for two in itertools.combinations(own, 2)]
    pairs += [Pair(INTER, *two) for two in itertools.combinations([own[0] for own in readers.values()], 2)]
    if model:
        pairs += [Pair(MODEL, model, reading) for own in readers.values() for reading in own]
    return pairs


def _by_case(scores: pd.DataFrame) -> pd.DataFrame:
    """One row for each case and label: the mean over the pairs."""
    return scores.groupby(["case", "patient", "label"], as_index=False)[["dice", "hd95_mm"]].mean()


def agreement_table(scores: pd.DataFrame, by: Sequence[str] = ("comparison",)) -> pd.DataFrame:
    """Dice and HD95 with 95% intervals for each group of pairs: first over all labels, then for each.

    `scores` has rows of `score_case` with `case`, `patient` and the fields of Pair. `one_sided` counts how
    often only one mask of a pair had the label; that is Dice 0 and no HD95.
    """
    rows = []
    for keys, group in scores[scores["dice"].notna()].groupby(list(by), sort=False):
        cases = _by_case(group)
        bootstrap = Bootstrap(cases)
        means = {metric: bootstrap.means(cases[metric]) for metric in ("dice", "hd95_mm")}
        for place, label in [(-1, None), *enumerate(bootstrap.labels)]:
            part = group if label is None else group[group["label"] == label]
            row = dict(zip(by, keys, strict=True))
            row |= {"label": label, "name": ALL_LABELS if label is None else part["name"].iloc[0]}
            row["cases"] = part["case"].nunique()
            for metric, estimates in means.items():
                mean, interval = estimates[place]
                low, high = interval or (np.nan, np.nan)
                row |= {metric: mean, f"{metric}_low": low, f"{metric}_high": high}
            rows.append(row | {"one_sided": int((part["outcome"] != "scored").sum())})
    return pd.DataFrame(rows).astype({"label": "Int64"})


def model_against_readers(scores: pd.DataFrame, margin: float = MARGIN_DICE) -> dict[str, Any] | None:
    """Whether the model agrees with the readers as well as they do with one another, on the same cases.

    The verdict rests on the 95% interval of the paired difference in Dice. It is "within" if the interval
    lies above `-margin`; failing that "outside" if it lies below 0; and otherwise "undecided". A difference
    that is merely not significant is therefore never taken for equality.
    """
    for yardstick in (INTER, INTRA):
        model, human = (_by_case(scores[scores["comparison"] == kind]) for kind in (MODEL, yardstick))
        both = model.merge(human, on=["case", "patient", "label"], suffixes=("_model", "_readers"))
        both = both.dropna(subset=["dice_model", "dice_readers"])
        if len(both):
            break
    else:
        return None
    bootstrap = Bootstrap(both)
    difference, interval = bootstrap.means(both["dice_model"] - both["dice_readers"])[-1]
    verdict = "undecided"
    if interval and interval[0] >= -margin:
        verdict = "within"
    elif interval and interval[1] < 0:
        verdict = "outside"
    return {
        "verdict": verdict,
        "yardstick": yardstick,
        "margin": margin,
        "cases": both["case"].nunique(),
        "model_dice": bootstrap.means(both["dice_model"])[-1][0],
        "reader_dice": bootstrap.means(both["dice_readers"])[-1][0],
        "difference": difference,
        "difference_ci95": interval,
    }
