"""From finished rounds to the tables, the verdict and the files of a comparison."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.analysis.comparison import METRICS, leader, main_effects, pairwise_tests, unbeaten
from legonet.analysis.summary import json_ready
from legonet.api._comparison_runs import Failure, Finished, Heat, require_same_folds
from legonet.api._runs import REPORT_FILE, SUMMARY_FILE
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.core.tables import to_csv
from legonet.io import read_mask
from legonet.io.cases import Dataset, load_mask, load_scan
from legonet.io.dataset import some_of
from legonet.report.accuracy import result_sentence
from legonet.report.comparison import RoundReport, Showcase, comparison_report
from legonet.report.comparison_tables import as_latex, as_markdown
from legonet.report.page import number

log = logging.getLogger(__name__)

COLUMNS = (
    *("method", *(f"{metric}{part}" for metric in METRICS for part in ("", "_sd")), "missed", "invented"),
    *("parameters", "gmacs", "input", "steps", "seconds", "peak_memory_gib", "peak_gpu_gib", "converged"),
    *("status", "problem", "run"),
)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The tables have a column `round`, counted from 1. The verdict and the winner are the last round's."""

    table: pd.DataFrame  # comparison.csv
    tests: pd.DataFrame  # tests.csv
    effects: pd.DataFrame  # effects.csv
    verdict: str
    winner: str | None  # None where no difference is shown
    caveats: Sequence[str]
    failed: Mapping[str, str]  # the reason, by method
    test: Mapping[str, Any] | None  # the summary of the test set, for the method with the highest Dice
    out: Path | None


@dataclass(frozen=True, kw_only=True)
class Judging:
    """Makes the results of rounds that have been run."""

    title: str
    about: str = ""
    terms: str  # on which the methods met, as "at equal time (2m for each method and fold)"
    caveats: Sequence[str] = ()
    dataset: Dataset | None  # for the pictures
    folder: OutputFolder | None
    test: Mapping[str, Any] | None = None

    def _inside(self, run: Finished) -> str | None:
        out = self.folder and self.folder.path
        return run.run.out.relative_to(out).as_posix() if out and run.run.out.is_relative_to(out) else None

    def _row(self, result: Finished | Failure) -> dict[str, Any]:
        if isinstance(result, Failure):
            return {"method": result.name, "status": "failed", "problem": result.problem}
        about = {"method": result.name, "status": "done", "run": self._inside(result) or result.name}
        return {**about, **result.contender.row(), **result.costs}

    def _verdict(self, heat: Heat, tests: pd.DataFrame) -> tuple[str, str | None]:
        if not heat.finished:
            return "No method finished.", None
        best = leader(heat.contenders)
        if len(heat.finished) == 1:
            return f"“{best.name}” has a mean Dice of {number(best.dice)} on the held-out patients.", None
        if all(one.kind == best.kind for one in heat.contenders):
            return f"No difference shown {self.terms}. These are one method under different seeds.", None
        lead = f"“{best.name}” has the highest Dice, {number(best.dice)}"
        if len(best.by_fold) < 2:
            return f"No difference shown {self.terms}. {lead}, but one fold cannot name a winner.", None
        if level := unbeaten(heat.contenders, tests):
            some = "any" if len(level) == len(heat.finished) - 1 else len(level)
            rivals = f"“{level[0]}”" if len(level) == 1 else f"{some} of the others"
            return f"No difference shown {self.terms}. {lead}, but is not shown to beat {rivals}.", None
        return f"The winner {self.terms} is “{best.name}”, with a Dice of {number(best.dice)}.", best.name

    def _showcase(self, heat: Heat, case_id: str, why: str) -> Showcase:
        assert self.dataset
        case = next((case for case in self.dataset.cases if case.id == case_id), None)
        if case is None:
            raise InputError(f"the data has no case called {case_id}.")
        scan = load_scan(case)
        predictions = {
            one.name: read_mask(one.run.out / "predictions" / f"{case_id}.nii.gz", like=scan)
            for one in heat.finished
        }
        return Showcase(f"{why}: {case_id}", scan, load_mask(case, self.dataset, scan), predictions)

    def _showcases(self, heat: Heat) -> list[Showcase]:
        """Chosen by all methods together, so that none is flattered."""
        if not (self.dataset and self.folder and heat.finished):
            return []
        dice = pd.concat(
            [one.scores.groupby("case")["dice"].mean() for one in heat.contenders], axis=1
        ).dropna()
        if dice.empty:
            return []
        ranked, spread = dice.mean(axis=1).sort_values(kind="stable").index, dice.std(axis=1)
        chosen = {ranked[(len(ranked) - 1) // 2]: "The median case"}
        if len(heat.finished) > 1:
            chosen.setdefault(spread.idxmax(), "The case on which the methods differ most")
        try:
            return [self._showcase(heat, case, why) for case, why in chosen.items()]
        except InputError as error:
            log.warning(f"The report has no overlays: {error}")
            return []

    def _round(self, heat: Heat) -> RoundReport:
        require_same_folds(heat.finished)
        ratio = heat.finished[0].test_over_train if heat.finished else 0
        tests = pairwise_tests(heat.contenders, ratio)
        verdict, winner = self._verdict(heat, tests)
        table = pd.DataFrame([self._row(result) for result in heat.results], columns=COLUMNS)
        return RoundReport(
            title=heat.title,
            kept=heat.kept,
            held_fixed=heat.held_fixed,
            verdict=verdict,
            winner=winner,
            leader=leader(heat.contenders).name if heat.finished else None,
            table=table.astype(dict.fromkeys(("missed", "invented", "parameters", "steps"), "Int64")),
            tests=tests,
            effects=main_effects(heat.contenders, ratio),
            patient_dice={one.name: one.by_patient.dropna() for one in heat.contenders},
            labels=heat.finished[0].run.card.labels if heat.finished else {},
            showcases=self._showcases(heat),
            pages={one.name: f"{path}/{REPORT_FILE}" for one in heat.finished if (path := self._inside(one))},
        )

    def _caveats(self, heats: Sequence[Heat], failed: Mapping[str, str]) -> list[str]:
        finished, caveats = [one for heat in heats for one in heat.finished], list(self.caveats)
        if self.test:
            caveats.append(
                f"After every choice, the test set was scored by “{self.test['method']}” alone. "
                + result_sentence(self.test)
            )
        if failed:
            caveats.append(f"Failed, and left out of the tests: {'; '.join(failed)}.")
        if finished and len(finished[0].folds) == 1 and not (self.test and len(finished) == 1):
            caveats.append(
                "This is a quick look, on one fold, where the tests over folds are impossible. For a "
                "result to publish, train with --fold all."
            )
        if len(finished) > 1:
            remedy = (
                "Quote the test set's." if self.test else "--test 0.2 sets patients aside for a fair one."
            )
            caveats.append(
                "The best Dice is optimistic, since that method was picked and scored on the same folds. "
                + remedy
            )
        if learning := [f"“{one.name}”" for one in finished if not one.costs["converged"]]:
            who = "every method" if len(learning) == len(finished) > 1 else some_of(learning)
            caveats.append(f"Not converged: {who}. Longer training may change the result.")
        return caveats

    def conclude(self, heats: Sequence[Heat]) -> Comparison:
        rounds = [self._round(heat) for heat in heats]
        failed = {
            (f"{one.name} in round {n}" if len(heats) > 1 else one.name): one.problem
            for n, heat in enumerate(heats, 1)
            for one in heat.results
            if isinstance(one, Failure)
        }
        comparison = Comparison(
            table=_stacked([one.table for one in rounds]),
            tests=_stacked([one.tests for one in rounds]),
            effects=_stacked([one.effects for one in rounds]),
            verdict=rounds[-1].verdict,
            winner=rounds[-1].winner,
            caveats=self._caveats(heats, failed),
            failed=failed,
            test=self.test,
            out=self.folder.path if self.folder else None,
        )
        if self.folder:
            self._write(self.folder, comparison, rounds)
        return comparison

    def _write(self, folder: OutputFolder, comparison: Comparison, rounds: Sequence[RoundReport]) -> None:
        folder.write("comparison.csv", to_csv(comparison.table))
        folder.write("tests.csv", to_csv(comparison.tests))
        if not comparison.effects.empty:
            folder.write("effects.csv", to_csv(comparison.effects))
        tables = [table for one in rounds for table in one.captioned_tables()]
        folder.write("tables.md", as_markdown(tables))
        folder.write("tables.tex", as_latex(tables))
        page = comparison_report(
            self.title, self.about, rounds, comparison.caveats, has_scans=bool(self.dataset)
        )
        folder.write(REPORT_FILE, page)
        summary = {
            "verdict": comparison.verdict,
            "winner": comparison.winner,
            "caveats": comparison.caveats,
            "rounds": [
                {key: getattr(one, key) for key in ("title", "verdict", "winner", "leader")} for one in rounds
            ],
            "test": self.test,
        }
        folder.write(SUMMARY_FILE, json.dumps(json_ready(summary), indent=1))


def _stacked(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    rows = [{"round": n, **row} for n, table in enumerate(tables, 1) for row in table.to_dict("records")]
    counts = {name: kind for name, kind in tables[0].dtypes.items() if kind == "Int64"}
    return pd.DataFrame(rows, columns=["round", *tables[0].columns]).astype(counts)
