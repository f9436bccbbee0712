"""The steps that `train` and `pretrain` share, from reading the cases to saving the model."""

from __future__ import annotations

import json
import logging
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from math import ceil
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd

import legonet
from legonet.api._fold_jobs import Elsewhere, training_fold
from legonet.api._runs import CURVE_FILE, REPORT_FILE, SUMMARY_FILE, Run, open_run
from legonet.core.durations import Clock
from legonet.core.files import OutputFolder, digest, output_folder, write_atomically
from legonet.core.image import Mask, Volume
from legonet.core.jobs import Executor, Jobs
from legonet.core.specs import CARD_FILE, Card, Plan, Seen, from_json, to_json
from legonet.core.tables import from_csv, to_csv
from legonet.engine import ranks
from legonet.engine.cache import Example, Shelf, make_example, open_shelf
from legonet.engine.device import tuned_process
from legonet.engine.model import Model, load_model
from legonet.engine.plan import Workload, make_plan, too_short
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.request import Request
from legonet.engine.training import Trained, Training
from legonet.io.cases import Case, patient_identity
from legonet.io.sources import PathLike

log = logging.getLogger(__name__)
T = TypeVar("T")
Folds = Mapping[str, Sequence[Case]]  # the training cases of each

PREVIEW_FILE = "preview.npy"
_PACE_KNOWN_S, _PACE_KNOWN_CASES = 3, 12


def once(work: Callable[[], T]) -> T:
    """Under torchrun, the first rank does the work and all get its result."""
    return cast(T, ranks.of_first(None if ranks.own() else work()))


@dataclass
class Workshop:
    """An open output folder, and the cases that have been read for it."""

    request: Request
    parent: Model | None
    folder: OutputFolder
    shelf: Shelf
    clock: Clock
    examples: dict[str, Example] = field(default_factory=dict)
    voxel_keys: dict[str, str] = field(default_factory=dict)
    reading_s: float = 0.0

    def _holds(self, *names: str) -> bool:
        return once(lambda: all((self.folder.path / name).is_file() for name in names))

    def finished(self) -> Run | None:
        if not self._holds(CARD_FILE, REPORT_FILE, SUMMARY_FILE):
            return None
        log.info(f"{self.folder.path} already holds this run, finished.")
        return open_run(self.folder.path)

    @contextmanager
    def reading(self, cases: Sequence[Case]) -> Iterator[Callable[[Case, Volume, Mask | None], None]]:
        """Yield the function that takes in each case that has been read."""
        started_s, budget_s = self.clock.spent_s, self.request.budget_s

        def keep(case: Case, scan: Volume, mask: Mask | None) -> None:
            self.examples[case.id] = make_example(scan, mask, self.shelf)
            so_far_s = self.clock.spent_s - started_s
            all_s = so_far_s / len(self.examples) * len(cases)
            # Do not read for minutes, only to say that there was no time.
            pace_known = so_far_s > _PACE_KNOWN_S and len(self.examples) >= _PACE_KNOWN_CASES
            if budget_s and pace_known and all_s > 1.2 * budget_s:
                raise too_short(budget_s, started_s + 3 * all_s)

        yield keep
        self.reading_s = self.clock.spent_s - started_s

    def identities(self, cases: Sequence[Case]) -> list[str | None]:
        return [key for case in cases for key in (patient_identity(case), self.voxel_keys.get(case.id))]

    def _plan(
        self, cases: Sequence[Case], cohort: Cohort, load: Workload, spread: tuple[Jobs, Elsewhere] | None
    ) -> Plan:
        """A resumed run keeps its plan, since another timed trial might choose another."""
        path = self.folder.state / "plan.json"
        if not path.is_file():
            if spread:
                (jobs, elsewhere), waiting = spread, Clock()
                plan = replace(
                    jobs.submit(elsewhere.plan, self.request, cases, load).result(), side_by_side=1
                )
                self.clock.charge(-waiting.spent_s if Executor(jobs.name).on_cluster else 0)
            else:
                plan = make_plan(self.request, cohort, load, self.shelf)
            write_atomically(path, to_json(plan))
        plan = from_json(Plan, path.read_bytes())
        log.info("\n".join(["The plan:", *(f"  {r.setting}: {r.value} ({r.why})" for r in plan.reasons)]))
        return plan

    def learn(
        self,
        folds: Folds,
        labels: Mapping[int, str],
        modalities: Sequence[str | None],
        *,
        to_predict: Sequence[Case] = (),
        first: Model | None = None,
        spread: tuple[Jobs, Elsewhere] | None = None,
    ) -> tuple[Model, pd.DataFrame]:
        """Plan, train each fold on its cases, and save the model. Returns it with its learning curve."""
        checkpoints, clock = self.folder.state / "checkpoints", self.clock
        if self._holds(CARD_FILE, CURVE_FILE):
            model, curve = load_model(self.folder.path), from_csv(self.folder.path / CURVE_FILE)
            at_once = min(spread[0].workers, len(folds)) if spread else model.card.plan.side_by_side
            clock.charge(curve.groupby(["fold", "stage"])["seconds"].max().sum() / at_once)
            return model, curve
        cases = list({case.id: case for own in folds.values() for case in own}.values())
        cohort = Cohort([self.examples[case.id] for case in cases], labels, modalities)
        load = Workload(
            folds=ceil(len(folds) / (spread[0].workers if spread else 1)),
            training_share=float(np.mean([len(own) for own in folds.values()])) / len(cases),
            to_predict=[self.examples[case.id].scan.grid for case in to_predict],
            reading_s=self.reading_s / len(self.examples),
            spent_s=clock.spent_s,
        )
        plan = once(partial(self._plan, cases, cohort, load, spread))
        if spread:
            (jobs, elsewhere), plan = spread, replace(plan, side_by_side=1)
            each_s = ((plan.budget_s or 0) - plan.finishing_s - clock.spent_s - load.spent_s) / load.folds
            elsewhere.train_folds(jobs, folds, plan, checkpoints.resolve(), max(each_s, 1))
            clock = Clock()  # The folds' time has passed once already.
        trained = Training(
            # After jobs no step is left to take, and this machine may lack the workers' bf16.
            plan=replace(plan, precision="float32") if spread else plan,
            labels=labels,
            parent=self.parent,
            first=first,
            checkpoints=checkpoints,
            shelf=self.shelf,
            device=self.request.device,
            clock=clock,
        ).run([training_fold(name, own, self.examples, plan) for name, own in folds.items()])
        model = Model(self._card(cohort, cases, plan, trained), [one.networks for one in trained])
        curve = pd.DataFrame([point for one in trained for point in one.curve])
        once(partial(self._save, model, curve, trained[0].preview, checkpoints))
        return model, curve

    def _card(self, cohort: Cohort, cases: Sequence[Case], plan: Plan, trained: Sequence[Trained]) -> Card:
        seen = self.parent.card.seen if self.parent else Seen(salt=digest(sorted(self.voxel_keys.values())))
        return Card(
            labels=cohort.labels,
            modalities=cohort.modalities,
            plan=plan,
            members=tuple(one.member for one in trained),
            seen=seen.adding(self.identities(cases)),
            volume_range_ml=cohort.volume_range_ml,
            spacing_range_mm=cohort.spacing_range_mm,
            slice_planes=cohort.slice_planes(plan.passes[-1].grid),
            modalities_guessed=not all(cohort.stated_modalities[: len(cohort.modalities)]),
            versions={"legonet": legonet.__version__} | {name: version(name) for name in ("torch", "numpy")},
        )

    def _save(self, model: Model, curve: pd.DataFrame, preview: Any, checkpoints: Path) -> None:
        self.folder.write(CURVE_FILE, to_csv(curve))
        if preview is not None:
            write_atomically(self.folder.state / PREVIEW_FILE, partial(np.save, arr=preview))
        model.save(self.folder)
        shutil.rmtree(checkpoints)

    def close(self, model: Model, summary: dict[str, Any], scores: pd.DataFrame) -> Run:
        """The summary goes last: it marks the run as finished."""
        summary |= {
            "model": model.card.plan.method,
            "steps": {member.name: member.steps for member in model.card.members},
            "seconds": round(self.clock.spent_s, 2),
        }
        self.folder.write(SUMMARY_FILE, json.dumps(summary, indent=1))
        return Run(self.folder.path, model.card, summary, scores)


@contextmanager
def open_workshop(
    out: PathLike,
    command: str,
    settings: Mapping[str, Any],
    request: Request,
    parent: Model | None,
    clock: Clock,
) -> Iterator[Workshop]:
    with ExitStack() as stack:
        stack.enter_context(ranks.joined(request.device))
        if ranks.own():
            folder, scratch = (
                OutputFolder(Path(out).expanduser()),
                Path(stack.enter_context(tempfile.TemporaryDirectory())),
            )
        else:
            folder = stack.enter_context(output_folder(out, command, settings))
            scratch = folder.state
        shop = Workshop(request, parent, folder, stack.enter_context(open_shelf(scratch / "cache")), clock)
        stack.callback(shop.examples.clear)  # Windows cannot delete a file that is still mapped.
        stack.enter_context(tuned_process())
        yield shop
