"""Dividing labelled cases into those that teach and those that score, and scoring the latter."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import pandas as pd

from legonet.analysis.metrics import score_case
from legonet.api._mask_sets import numbered_patients
from legonet.api._predictions import CASES_FILE, case_row
from legonet.api._workshop import Workshop
from legonet.core.errors import InputError
from legonet.core.image import Mask, Volume
from legonet.core.progress import progress
from legonet.core.tables import to_csv
from legonet.core.threads import in_threads
from legonet.engine.infer import Prediction
from legonet.engine.model import Model
from legonet.io import write_mask
from legonet.io.cases import Case, Dataset
from legonet.io.dataset import some_of
from legonet.io.folds import Fold, Splits, hold_out, make_folds

ALL_CASES = "all cases"


@dataclass(frozen=True, kw_only=True)
class Division:
    cases: dict[str, Case]  # all of them, by id
    folds: list[Fold]  # those to be trained
    fold_count: int  # of the whole cross-validation
    test: list[Case]
    unscored: list[str]  # seen by an earlier model, or corrected from a prediction

    def named(self, ids: Sequence[str]) -> list[Case]:
        return [self.cases[name] for name in ids]


def _chosen(folds: Sequence[Fold], fold: int | str) -> list[Fold]:
    by_name = {str(number): one for number, one in enumerate(folds)} | {one.name: one for one in folds}
    if str(fold).lower() == "all":
        return list(folds)
    if str(fold) not in by_name:
        raise InputError(
            f"There is no fold {fold}. Give --fold all, none, or {some_of(f.name for f in folds)}."
        )
    return [by_name[str(fold)]]


def divide(
    shop: Workshop,
    dataset: Dataset,
    *,
    folds: int | str,
    fold: int | str,
    splits: Splits | None,
    test_share: float | None,
    test_ids: set[str],
) -> Division:
    cases, seen = dataset.cases, shop.parent and shop.parent.card.seen
    known = {case.patient for case in cases if seen and seen.includes(*shop.identities([case]))}
    unscored = [case.id for case in cases if case.corrected or case.patient in known]
    if test_share is not None:
        test_ids = {case.id for case in hold_out([c for c in cases if c.id not in unscored], test_share)[1]}
    test_patients = {case.patient for case in cases if case.id in test_ids}
    kept = [case for case in cases if case.patient not in test_patients]
    if test_share is None and (
        both := [c.id for c in cases if c.patient in test_patients and c.id not in test_ids]
    ):
        raise InputError(
            f"The patients of {some_of(both)} are in the test set too. Remove them from one side."
        )
    made = []
    if str(fold).lower() != "none":
        # The folds do not depend on --seed, so that runs with different seeds can be compared.
        splits = splits or (dataset.splits if str(folds) == "5" else None)
        listed = cases if splits and test_share else kept  # Supplied folds name the share that is tested too.
        made = make_folds(listed, folds, splits=splits, never_scored=unscored)
    outside = {case.id for case in kept}
    made = [
        Fold(f.name, *(tuple(n for n in side if n in outside) for side in (f.train, f.val))) for f in made
    ]
    chosen = _chosen(made, fold) if made else [Fold(ALL_CASES, tuple(case.id for case in kept), ())]
    if twice := [name for name, times in Counter(n for one in chosen for n in one.val).items() if times > 1]:
        raise InputError(
            f"The splits hold out {some_of(twice)} more than once. Mend them, or train one --fold."
        )
    for one in chosen:
        if not any(shop.examples[name].structures for name in one.train):
            raise InputError(
                f"Fold {one.name} has no labelled case to learn from. Try --fold none, or add masks."
            )
    return Division(
        cases={case.id: case for case in cases},
        folds=chosen,
        fold_count=len(made),
        test=[case for case in cases if case.id in test_ids and case.id not in unscored],
        unscored=unscored,
    )


@dataclass
class Scorer:
    """Predicts held-out cases by the one prediction path, and scores them on their own grids."""

    shop: Workshop
    model: Model
    division: Division
    _predicted: dict[str, Mask] = field(default_factory=dict)

    @cached_property
    def _patients(self) -> dict[str, int]:
        """Numbers, since a table's patient column may hold names."""
        return numbered_patients(self.division.cases)

    def _record(self, prefix: str, job: tuple[Case, str, Prediction]) -> tuple[list[Any], dict[str, Any]]:
        case, fold, prediction = job
        example, mask, card = self.shop.examples[case.id], prediction.mask, self.model.card
        assert example.mask
        self.shop.folder.write(
            f"{prefix}predictions/{case.id}.nii.gz", partial(write_mask, mask, like=example.scan)
        )
        self._predicted[case.id] = replace(mask, data=self.shop.shelf.keep(mask.data))
        scores = [
            {"case": case.id, **row, "patient": self._patients[case.id], "site": case.site, "fold": fold}
            for row in score_case(mask, example.mask, card.labels)
        ]
        row = {"case": case.id, "status": "done", "seen_in_training": False, "fold": fold}
        return scores, row | case_row(card, example.scan, prediction)

    def _score(self, groups: Sequence[tuple[str, slice, Sequence[Case]]], prefix: str) -> pd.DataFrame:
        jobs = (
            (case, fold, predictor.predict(self.shop.examples[case.id].scan))
            for fold, members, cases in groups
            for predictor in [self.model.predictor(self.shop.request.device, members)]
            for case in cases
        )
        scores, rows = [], []
        with progress("Scoring", sum(len(cases) for _, _, cases in groups)) as advance:
            for own, row in in_threads(partial(self._record, prefix), jobs, workers=1):
                scores += own
                rows.append(row)
                advance()
        if rows:
            self.shop.folder.write(f"{prefix}predictions/{CASES_FILE}", to_csv(pd.DataFrame(rows)))
        return pd.DataFrame(scores)

    def validation(self) -> pd.DataFrame:
        """Each fold's held-out cases, by that fold's network alone."""
        folds = enumerate(self.division.folds)
        return self._score([(f.name, slice(n, n + 1), self.division.named(f.val)) for n, f in folds], "")

    def test(self, prefix: str) -> pd.DataFrame:
        """The test cases, by the folds together, as `predict` would."""
        return self._score([("test", slice(None), self.division.test)], prefix)

    def load(self, case: str) -> tuple[Volume | None, Mask, Mask]:
        example = self.shop.examples[case]
        assert example.mask
        return example.scan, example.mask, self._predicted[case]
