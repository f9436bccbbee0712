"""Reading finished runs for a comparison, and refusing those that cannot be compared."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from legonet.analysis.comparison import METRICS, Contender, has_converged
from legonet.api._length import Length
from legonet.api._runs import CURVE_FILE, FOLDS_FILE, SUMMARY_FILE, Run, open_run
from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.core.files import STATE, digest
from legonet.core.specs import read_card
from legonet.core.tables import from_csv

MEMORY_FILE = "memory.json"
_ASKED_FOR = ("model", "recipe", "option", "budget", "steps", "epochs", "init")
_GIB = 1 << 30
_NEEDED_COLUMNS = {"case", "patient", "fold", "label", "reference_ml", "outcome", *METRICS}


@dataclass(frozen=True)
class Failure:
    name: str
    problem: str


@dataclass(frozen=True, kw_only=True, eq=False)
class Finished:
    run: Run
    contender: Contender
    folds: Mapping[str, tuple[frozenset[str], frozenset[str]]]  # the cases trained on, and those held out
    costs: Mapping[str, Any]  # columns of comparison.csv

    @property
    def name(self) -> str:
        return self.contender.name

    @property
    def test_over_train(self) -> float:
        return sum(len(val) for _, val in self.folds.values()) / sum(
            len(own) for own, _ in self.folds.values()
        )

    @property
    def length(self) -> Length:
        plan = self.run.card.plan
        return Length(plan.budget_s and plan.budget_s / len(self.folds), plan.steps, plan.epochs)


@dataclass(frozen=True)
class Heat:
    """The outcome of a round, in the order of its entries."""

    title: str
    results: Sequence[Finished | Failure]
    kept: str | None = None  # the entry of the round before that it started from
    held_fixed: str = ""  # the settings that all its entries have

    @property
    def finished(self) -> list[Finished]:
        return [result for result in self.results if isinstance(result, Finished)]

    @property
    def contenders(self) -> list[Contender]:
        return [result.contender for result in self.finished]

    def named(self, name: str) -> Finished:
        return next(result for result in self.finished if result.name == name)


def _size(run: Run) -> dict[str, Any]:
    spec, size = run.card.plan.passes[-1], run.summary.get("network")
    if size is None:  # Older runs did not record it.
        from legonet.engine.plan.cost import network_size

        size = network_size(spec, len(run.card.labels))
    return {"input": "x".join(map(str, spec.patch[-spec.dims :])), **size}


def _memory(runs: Sequence[Run]) -> dict[str, float]:
    files = [file for run in runs if (file := run.out / STATE / MEMORY_FILE).is_file()]
    peaks = [json.loads(file.read_bytes()) for file in files]
    columns = {"peak_memory_gib": "process", "peak_gpu_gib": "gpu"}
    return {
        column: max((peak[key] for peak in peaks), default=0) / _GIB or np.nan
        for column, key in columns.items()
    }


def _converged(run: Run) -> bool:
    optimiser, curve = run.card.plan.passes[-1].optimiser, from_csv(run.out / CURVE_FILE)
    stopped_early = [
        member.name
        for member in run.card.members
        if member.best_epoch is not None
        and member.best_epoch + (optimiser.patience or 0) <= (optimiser.epochs or 0)
    ]
    return has_converged(curve[~curve["fold"].isin(stopped_early)])


def _costs(run: Run, charged: Sequence[Run]) -> dict[str, Any]:
    """For each fold, with the runs that it builds on."""
    # Under a budget, `train` has itself put a shared first stage on its clock.
    timed = [run, *(one for one in charged if one.card.plan.task or not run.card.plan.budget_s)]
    return _size(run) | {
        "steps": round(
            sum(np.mean([member.steps for member in one.card.members]) for one in [run, *charged])
        ),
        "seconds": round(sum(one.summary["seconds"] / len(one.card.members) for one in timed), 2),
        **_memory([run, *charged]),
        "converged": _converged(run),
    }


def _kind(run: Run) -> str:
    """What was asked for, but for the seed. Under a budget the plan can differ between equal requests."""
    if (record := run.out / STATE / "settings.json").is_file():
        asked = json.loads(record.read_bytes())
        return digest([asked.get(f"--{key}") for key in _ASKED_FOR])
    return digest(asdict(replace(run.card.plan, seed=0, reasons=(), finishing_s=0)))


def read_finished(
    folder: Path,
    name: str,
    *,
    kind: str | None = None,
    levels: Mapping[str, str] | None = None,
    charged: Sequence[Run] = (),
) -> Finished:
    if read_card(folder).plan.task:
        raise InputError(
            f"{folder} is a pretrained model, which has no scores. Give runs of `legonet train`."
        )
    for file in (SUMMARY_FILE, FOLDS_FILE, CURVE_FILE):
        if not (folder / file).is_file():
            raise InputError(f"{folder} has no {file}. If the run was interrupted, repeat its command first.")
    run = open_run(folder)
    if run.scores.empty:
        raise InputError(f"{folder} scored no held-out case. Train it again, with --fold all.")
    if missing := sorted(_NEEDED_COLUMNS - set(run.scores)):
        raise InputError(f"{folder / 'scores.csv'} has lost the column {missing[0]}. Restore the original.")
    listed = json.loads((folder / FOLDS_FILE).read_bytes())
    return Finished(
        run=run,
        contender=Contender(name=name, scores=run.scores, kind=kind or _kind(run), levels=levels or {}),
        folds={fold["name"]: (frozenset(fold["train"]), frozenset(fold["val"])) for fold in listed},
        costs=_costs(run, charged),
    )


def read_runs(folders: Sequence[Path]) -> list[Finished]:
    """Each is named by its folder, with as many parents as tell them all apart."""
    parts = [folder.resolve().parts for folder in folders]
    if len(set(parts)) < len(parts):
        raise InputError("A run is given twice. Give each once.")
    depth = next(
        n for n in range(1, 1 + max(map(len, parts))) if len({own[-n:] for own in parts}) == len(parts)
    )
    runs = []
    for folder, own in zip(folders, parts, strict=True):
        method = catalog.methods().get(read_card(folder).plan.method)
        remark = " (stand-in)" if method and "stand-in" in method.source else ""
        runs.append(read_finished(folder, "/".join(own[-depth:]) + remark))
    return runs


def require_same_folds(runs: Sequence[Finished]) -> None:
    def references(one: Finished) -> dict[tuple[Any, ...], float]:
        return dict(one.run.scores.set_index(["fold", "case", "label"])["reference_ml"].round(4).items())

    for other in runs[1:]:
        both = f"{runs[0].run.out} and {other.run.out}"
        if other.folds != runs[0].folds:
            raise InputError(
                f"{both} were trained on different folds, so their scores cannot be paired. Train both "
                "with the same data, --folds, --fold and --splits, or let `compare DATA --model ...` do it."
            )
        if references(other) != references(runs[0]):
            raise InputError(
                f"{both} were scored against different masks or labels. Train both on the same data, "
                "with the same --label."
            )
