"""Testing whether methods differ: the papers' test over folds, and two that hold up better."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import stdtr, stdtrit

LEVEL = 0.05
NO_DIFFERENCE = "no difference shown"
METRICS = ("dice", "precision", "recall", "hd95_mm")
_P_VALUES = ("p_folds", "p_corrected", "p_patients")
TEST_COLUMNS = (
    *("a", "b", "difference", "pairs", "t", "p_folds", "p_folds_holm", "p_corrected", "p_corrected_holm"),
    *("patients", "patient_difference", "ci95_low", "ci95_high", "p_patients", "p_patients_holm", "verdict"),
)
_ROUNDING = 1e-9  # scores.csv keeps ten digits
_SETTLED_FALL, _LEAST_FALL, _FEWEST_STEPS = 0.02, 0.25, 100


@dataclass(frozen=True, kw_only=True)
class PairedTest:
    difference: float
    t: float = np.nan
    p: float = np.nan  # two-sided
    ci95: tuple[float, float] = (np.nan, np.nan)


def paired_t(differences: ArrayLike, *, test_over_train: float = 0) -> PairedTest:
    """Student's test that the mean difference is 0. It needs two differences.

    Args:
        test_over_train: Held-out cases per training case in a fold. Above 0 this is the corrected test of
            Nadeau and Bengio (2003), in which the variance of the mean is s² (1/n + test_over_train).
    """
    values = np.asarray(differences, float).ravel()
    n, mean = len(values), float(values.mean()) if len(values) else np.nan
    if n < 2:
        return PairedTest(difference=mean)
    if np.abs(values).max() < _ROUNDING:
        return PairedTest(difference=0, t=0, p=1, ci95=(0, 0))
    error = values.std(ddof=1) * np.sqrt(1 / n + test_over_train)
    t = mean / error if error else np.copysign(np.inf, mean)
    reach = stdtrit(n - 1, 1 - LEVEL / 2) * error
    return PairedTest(difference=mean, t=t, p=2 * stdtr(n - 1, -abs(t)), ci95=(mean - reach, mean + reach))


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Holm's step-down adjustment. A NaN stays NaN, and is not counted."""
    adjusted = np.array(p_values, float)
    order = np.argsort(adjusted)[: np.count_nonzero(~np.isnan(adjusted))]
    adjusted[order] = np.maximum.accumulate(adjusted[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


@dataclass(frozen=True, kw_only=True, eq=False)
class Contender:
    """A method's held-out scores: a row for each case and label, with `patient` and `fold`."""

    name: str
    scores: pd.DataFrame
    kind: str  # equal for contenders that differ in nothing but the seed
    levels: Mapping[str, str] = field(default_factory=dict)  # on each factor of a grid

    @cached_property
    def by_fold(self) -> pd.DataFrame:
        """For each fold, the mean over labels of the mean over cases."""
        return self.scores.groupby(["fold", "label"])[list(METRICS)].mean().groupby("fold").mean()

    @cached_property
    def by_patient(self) -> pd.Series:
        """Dice, likewise."""
        return self.scores.groupby(["patient", "label"])["dice"].mean().groupby("patient").mean()

    @cached_property
    def dice(self) -> float:
        return float(self.by_fold["dice"].mean())

    def row(self) -> dict[str, Any]:
        """The papers' figures: the mean and sample SD of the fold means."""
        row: dict[str, Any] = {}
        for metric, means in self.by_fold.items():
            row |= {str(metric): means.mean(), f"{metric}_sd": means.std()}
        return row | {kind: int((self.scores["outcome"] == kind).sum()) for kind in ("missed", "invented")}


Pairs = Sequence[tuple[Contender, Contender]]


def _test(pairs: Pairs, test_over_train: float) -> dict[str, Any]:
    """The first of each pair against the second."""
    folds = pd.concat([a.by_fold["dice"] - b.by_fold["dice"] for a, b in pairs], axis=1).dropna()
    patients = pd.concat([a.by_patient - b.by_patient for a, b in pairs], axis=1).dropna()
    # The papers count every fold of every pair. Those are not independent, so the other tests average them.
    plain = paired_t(folds) if len(folds) > 1 else PairedTest(difference=folds.mean(axis=None))
    by_patient = paired_t(patients.mean(axis=1))
    return {
        "difference": plain.difference,
        "pairs": folds.size,
        "t": plain.t,
        "p_folds": plain.p,
        "p_corrected": paired_t(folds.mean(axis=1), test_over_train=test_over_train).p,
        "patients": len(patients),
        "patient_difference": by_patient.difference,
        "ci95_low": by_patient.ci95[0],
        "ci95_high": by_patient.ci95[1],
        "p_patients": by_patient.p,
    }


def _family(groups: Sequence[tuple[str, str, Pairs]], test_over_train: float) -> pd.DataFrame:
    """Test each (name of a, name of b, pairs), and adjust for having tested them all."""
    rows = [{"a": a, "b": b, **_test(pairs, test_over_train)} for a, b, pairs in groups]
    table = pd.DataFrame(rows, columns=TEST_COLUMNS)
    for column in _P_VALUES:
        table[f"{column}_holm"] = holm(table[column])
    # Two seeds give two networks, and one may be the better; that says nothing about the method.
    rivals = np.array([any(a.kind != b.kind for a, b in pairs) for *_, pairs in groups], bool)
    shown = rivals & (table["p_corrected_holm"] < LEVEL) & (table["p_patients_holm"] < LEVEL)
    shown &= table["difference"] * table["patient_difference"] > 0
    better = table["a"].where(table["difference"] > 0, table["b"])
    table["verdict"] = [
        f"{name} is better" if is_shown else NO_DIFFERENCE
        for name, is_shown in zip(better, shown, strict=True)
    ]
    return table


def pairwise_tests(contenders: Sequence[Contender], test_over_train: float) -> pd.DataFrame:
    """A row for each pair, with the differences as a minus b."""
    return _family([(a.name, b.name, [(a, b)]) for a, b in combinations(contenders, 2)], test_over_train)


def main_effects(contenders: Sequence[Contender], test_over_train: float) -> pd.DataFrame:
    """A row for each pair of a factor's levels, from the contenders that differ in that factor alone.

    With a single factor these would be the pairwise tests again, so there are then no rows.
    """
    groups: dict[tuple[str, str, str], list[tuple[Contender, Contender]]] = defaultdict(list)
    for a, b in combinations(contenders, 2):
        differing = [factor for factor, level in a.levels.items() if b.levels.get(factor, level) != level]
        if len(differing) == 1:
            (factor,) = differing
            groups[factor, a.levels[factor], b.levels[factor]].append((a, b))
    varied = {factor for factor, *_ in groups}
    factors = list(dict.fromkeys(factor for one in contenders for factor in one.levels if factor in varied))
    keys = sorted(groups, key=lambda key: factors.index(key[0])) if len(factors) > 1 else []
    table = _family([(a, b, groups[factor, a, b]) for factor, a, b in keys], test_over_train)
    table.insert(0, "factor", [factor for factor, *_ in keys])
    return table


def leader(contenders: Sequence[Contender]) -> Contender:
    """The one with the highest mean Dice, whether or not a test bears it out."""
    return max(contenders, key=lambda one: np.nan_to_num(one.dice, nan=-1))


def unbeaten(contenders: Sequence[Contender], tests: pd.DataFrame) -> list[str]:
    """The rivals that the leading method is not shown to beat under each of its seeds."""
    kind = leader(contenders).kind
    shown = tests[tests["verdict"] != NO_DIFFERENCE]
    wins = {(a, b) if gain > 0 else (b, a) for a, b, gain in shown[["a", "b", "difference"]].to_numpy()}
    own = [one.name for one in contenders if one.kind == kind]
    rivals = sorted((one for one in contenders if one.kind != kind), key=lambda one: -one.dice)
    return [rival.name for rival in rivals if any((name, rival.name) not in wins for name in own)]


def has_converged(curve: pd.DataFrame) -> bool:
    """Whether the last stage's loss fell by at most 2% from the fourth fifth of its steps to the last fifth.

    Args:
        curve: The columns fold, stage, step and loss, of the folds that did not stop early.
    """
    if curve.empty:
        return True
    last = curve[curve["stage"] == curve["stage"].iloc[-1]]
    steps = last.groupby("fold")["step"].transform("max")
    loss, done = last["loss"], last["step"] / steps
    before, after = loss[(done > 0.6) & (done <= 0.8)].mean(), loss[done > 0.8].mean()
    # A loss is flat before learning begins, too.
    start = curve.groupby("fold")["loss"].first().mean()
    has_learnt = steps.min() >= _FEWEST_STEPS and after <= (1 - _LEAST_FALL) * start
    return bool(has_learnt and before - after <= _SETTLED_FALL * abs(before))
