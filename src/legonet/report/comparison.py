"""The page that says which method is better, if any is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from legonet.core.image import Mask, Volume
from legonet.report import charts, panels
from legonet.report import comparison_tables as tables
from legonet.report.comparison_tables import Captioned
from legonet.report.figures import Picture, inline
from legonet.report.page import render_page
from legonet.report.sheet import error_key, label_names, sheet
from legonet.report.slices import cut

_METHODS_ACROSS = 4
_CAPTIONS = {
    "scores": "Held-out scores, as the mean ± SD of the folds' means. A missed or invented label has Dice 0 "
    "and no HD95.",
    "costs": "Size and cost. Multiply-adds are for one input of the size shown. Steps and seconds are "
    "for each fold, with pretraining and shared stages. Memory is the peak of the whole process.",
    "effects": "Main effects, from the entries that differ in that factor alone. The corrected and "
    "by-patient p are Holm-adjusted.",
    "matrix": "Pairwise p. Above the diagonal is the papers' t-test over folds, with a star below 0.05. "
    "Below it is the larger of the two adjusted tests, with a star where a difference is shown.",
    "tests": "Each pair of methods. The corrected and by-patient p are Holm-adjusted; the papers' p and the "
    "interval are not.",
}


@dataclass(frozen=True)
class Showcase:
    """A case with every method's prediction."""

    heading: str
    scan: Volume
    reference: Mask
    predictions: Mapping[str, Mask]


@dataclass(frozen=True, kw_only=True, eq=False)
class RoundReport:
    title: str
    kept: str | None  # the entry of the round before that it started from
    held_fixed: str
    verdict: str
    winner: str | None
    leader: str | None  # by mean Dice
    table: pd.DataFrame
    tests: pd.DataFrame
    effects: pd.DataFrame
    patient_dice: Mapping[str, pd.Series]
    labels: Mapping[int, str]
    showcases: Sequence[Showcase]
    pages: Mapping[str, str]  # each method's own report

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """Those that have something to say, by their key in the captions."""
        found = {"scores": tables.scores_table(self.table), "costs": tables.costs_table(self.table)}
        found["effects"] = tables.tests_table(self.effects)
        if len(self.tests) > 1 and self.tests["p_folds"].notna().any():
            found["matrix"] = tables.matrix_table(self.table, self.tests)
        found["tests"] = tables.tests_table(self.tests)
        return {key: table for key, table in found.items() if not table.empty}

    def captioned_tables(self) -> list[Captioned]:
        title = f"{self.title}. " if self.title else ""
        return [(title + _CAPTIONS[key], table) for key, table in self.tables.items()]

    def _numbered(self, name: str) -> str:
        return f"{self.table['method'].tolist().index(name) + 1}. {name}"

    def chart(self) -> Picture:
        rows = [(self._numbered(name), dice, dice.mean(), None) for name, dice in self.patient_dice.items()]
        return inline(charts.dot_rows(rows), "A dot for each patient; the diamond is their mean.", "dice")

    def overlays(self, case: Showcase) -> list[Picture]:
        """All methods on the same slices, four to a picture. Many methods get the fullest plane alone."""
        masks = [
            case.reference,
            *(panels.as_scored(mask, case.reference) for mask in case.predictions.values()),
        ]
        slices, names = cut(case.scan, masks), label_names(masks, self.labels)
        headings = ["Reference", *map(self._numbered, case.predictions)]
        if len(case.predictions) > _METHODS_ACROSS:
            slices = [max(slices, key=lambda one: np.count_nonzero(one.masks[0]))]
        key = error_key(names)
        pictures = []
        for first in range(1, len(masks), _METHODS_ACROSS):
            shown = range(first, min(first + _METHODS_ACROSS, len(masks)))
            rows = [[one.labelled(0, list(names)), *(one.errors(0, n) for n in shown)] for one in slices]
            picture = sheet(rows, [headings[n] for n in (0, *shown)], key, width_mm=34 * (1 + len(shown)))
            caption = f"Each method against the reference: {', '.join(one.plane for one in slices)}."
            pictures.append(replace(picture, caption=caption, name="side-by-side"))
        return pictures

    def panel(self) -> Picture:
        """The airway paper's four columns, for the leader on the first case."""
        case = self.showcases[0]
        return panels.four_columns(
            case.scan, case.reference, case.predictions[str(self.leader)], labels=self.labels
        )


def comparison_report(
    title: str, about: str, rounds: Sequence[RoundReport], caveats: Sequence[str], *, has_scans: bool
) -> str:
    return render_page(
        "comparison.html",
        title=title,
        about=about,
        rounds=rounds,
        caveats=caveats,
        captions=_CAPTIONS,
        has_scans=has_scans,
    )
