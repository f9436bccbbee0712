"""The steps that `train` and `pretrain` share, from the request to the saved model."""

from __future__ import annotations

import json
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import legonet
from legonet.core import catalog
from legonet.core.durations import Clock, parse_duration
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, digest, output_folder, write_atomically
from legonet.core.image import Mask, Volume
from legonet.core.methods import Options
from legonet.core.specs import CARD_FILE, Card, Plan, Seen, from_json, read_card, to_json
from legonet.core.tables import from_csv, to_csv
from legonet.engine.cache import Example, Shelf, make_example, open_shelf
from legonet.engine.device import choose_device, tuned_process
from legonet.engine.folds import TrainingFold
from legonet.engine.model import Model, load_model, model_key
from legonet.engine.plan import Workload, make_plan, too_short
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.request import Request, method_to_train, parse_options, split_options
from legonet.engine.training import Training
from legonet.io.cases import Case, patient_identity, private_key
from legonet.io.folds import hold_out

log = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]

DEFAULT_BUDGET = "10m"
SUMMARY_FILE, REPORT_FILE, CURVE_FILE = "summary.json", "report.html", "curve.csv"
_INNER_SHARE, _FEWEST_FOR_INNER = 0.15, 4


@dataclass(frozen=True)
class Run:
    """A finished run. It can be passed wherever a model's folder is wanted."""

    out: Path
    card: Card
    summary: dict[str, Any]
    scores: pd.DataFrame  # a row for each held-out case and label; empty if there were none

    def __fspath__(self) -> str:
        return str(self.out)


def read_request(
    *,
    model: str,
    recipe: str,
    options: Options | Sequence[str],
    blocks: str | Sequence[str] | None,
    plugins: Sequence[str | Path],
    budget: str | float | None,
    steps: int | None,
    epochs: int | None,
    seed: int,
    device: str,
    init: PathLike | None,
    task: str | None = None,
) -> tuple[Request, Model | None]:
    """Check everything that can be checked without the data. Returns the model of `init` too."""
    if sum(length is not None for length in (budget, steps, epochs)) > 1:
        raise InputError("Give only one of --budget, --steps and --epochs.")
    for name, count, least in (("steps", steps, 1), ("epochs", epochs, 1), ("seed", seed, 0)):
        if count is not None and not (isinstance(count, int | np.integer) and count >= least):
            raise InputError(f"--{name} must be a whole number from {least}, not {count!r}.")
    if recipe == "auto" and budget is None and not (steps or epochs):
        budget = DEFAULT_BUDGET
    catalog.load_plugins(plugins)
    parent = load_model(Path(init)) if init is not None else None
    method = method_to_train("lego" if blocks and model == "auto" else model, parent and parent.card)
    stated = parse_options(options) | ({"blocks": blocks} if blocks else {})
    network_options, settings = split_options(method, recipe, parse_options(stated))
    catalog.network_builder(method)
    request = Request(
        method=method,
        recipe=recipe,
        options=network_options,
        settings=settings,
        budget_s=None if budget is None else parse_duration(budget),
        steps=steps and int(steps),
        epochs=epochs and int(epochs),
        seed=int(seed),
        device=choose_device(device),
        task=task,
        parent=parent and parent.card,
    )
    return request, parent


def request_settings(request: Request, init: PathLike | None) -> dict[str, Any]:
    return {
        "--model": request.method.name,
        "--recipe": request.recipe,
        "--option": {**request.options, **request.settings},
        "--budget": request.budget_s,
        "--steps": request.steps,
        "--epochs": request.epochs,
        "--seed": request.seed,
        "--task": request.task,
        "--init": None if init is None else model_key(Path(init)),
    }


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

    def finished(self) -> Run | None:
        if not all((self.folder.path / name).is_file() for name in (CARD_FILE, REPORT_FILE, SUMMARY_FILE)):
            return None
        log.info(f"{self.folder.path} already holds this run, finished.")
        return open_run(self.folder.path)

    @contextmanager
    def reading(self, cases: Sequence[Case]) -> Iterator[Callable[[Case, Volume, Mask | None], None]]:
        """Yield the function that takes in each case that has been read."""
        started_s, before = self.clock.spent_s, len(self.examples)

        def keep(case: Case, scan: Volume, mask: Mask | None) -> None:
            self.examples[case.id] = make_example(scan, mask, self.shelf)
            done, spent_s, budget_s = len(self.examples) - before, self.clock.spent_s, self.request.budget_s
            all_s = (spent_s - started_s) / done * len(cases)
            # Once the pace is known, do not read for minutes only to say that there was no time.
            if budget_s and spent_s - started_s > 3 and started_s + all_s > budget_s:
                raise too_short(budget_s, started_s + 4 * all_s + 10)

        yield keep
        self.reading_s += self.clock.spent_s - started_s

    def identities(self, cases: Sequence[Case]) -> list[str | None]:
        return [key for case in cases for key in (patient_identity(case), self.voxel_keys.get(case.id))]

    def write_private_key(self, cases: Sequence[Case]) -> None:
        if (key := private_key(cases)) is not None:
            self.folder.write("key.csv", to_csv(key))

    def _plan(self, cohort: Cohort, folds: Sequence[Sequence[Case]], to_predict: Sequence[Case]) -> Plan:
        """A resumed run keeps its plan, since another timed trial might choose another."""
        path = self.folder.state / "plan.json"
        if path.is_file():
            return from_json(Plan, path.read_bytes())
        load = Workload(
            folds=len(folds),
            training_share=float(np.mean([len(cases) for cases in folds])) / len(cohort.examples),
            to_predict=[self.examples[case.id] for case in to_predict],
            reading_s=self.reading_s / len(self.examples),
            spent_s=self.clock.spent_s,
        )
        plan = make_plan(self.request, cohort, load, self.shelf)
        write_atomically(path, to_json(plan))
        return plan

    def _training_fold(self, name: str, cases: Sequence[Case], plan: Plan) -> TrainingFold:
        inner: Sequence[Case] = ()
        if plan.passes[-1].optimiser.patience:
            if len({case.patient for case in cases}) >= _FEWEST_FOR_INNER:
                cases, inner = hold_out(cases, _INNER_SHARE, seed=plan.seed)
            else:
                log.warning("There are too few patients for an inner split, so the last epoch is kept.")
        examples, set_aside = ([self.examples[case.id] for case in part] for part in (cases, inner))
        return TrainingFold(name=name, examples=examples, inner=set_aside)

    def learn(
        self,
        folds: Mapping[str, Sequence[Case]],
        labels: Mapping[int, str],
        modalities: Sequence[str | None],
        *,
        to_predict: Sequence[Case] = (),
        first: Model | None = None,
    ) -> tuple[Model, pd.DataFrame]:
        """Plan, train each fold on its cases, and save the model. Returns it with its learning curve."""
        folder, checkpoints = self.folder, self.folder.state / "checkpoints"
        if (folder.path / CARD_FILE).is_file() and (folder.path / CURVE_FILE).is_file():
            curve = from_csv(folder.path / CURVE_FILE)
            self.clock.charge(curve.groupby(["fold", "stage"])["seconds"].max().sum())
            return load_model(folder.path), curve
        cases = list({case.id: case for own in folds.values() for case in own}.values())
        cohort = Cohort([self.examples[case.id] for case in cases], labels, modalities)
        plan = self._plan(cohort, list(folds.values()), to_predict)
        log.info("\n".join(["The plan:", *(f"  {r.setting}: {r.value} ({r.why})" for r in plan.reasons)]))
        training = Training(
            plan=plan,
            labels=labels,
            cleanup=self.request.settings.get("cleanup", plan.recipe == "auto"),
            parent=self.parent,
            first=first,
            checkpoints=checkpoints,
            shelf=self.shelf,
            device=self.request.device,
            clock=self.clock,
        )
        trained = training.run([self._training_fold(name, own, plan) for name, own in folds.items()])
        seen = self.parent.card.seen if self.parent else Seen(salt=digest(sorted(self.voxel_keys.values())))
        card = Card(
            labels=labels,
            modalities=cohort.modalities,
            plan=plan,
            members=tuple(one.member for one in trained),
            seen=seen.adding(self.identities(cases)),
            volume_range_ml=cohort.volume_range_ml,
            spacing_range_mm=cohort.spacing_range_mm,
            versions={"legonet": legonet.__version__} | {name: version(name) for name in ("torch", "numpy")},
        )
        model = Model(card, [one.networks for one in trained])
        curve = pd.DataFrame([point for one in trained for point in one.curve])
        folder.write(CURVE_FILE, to_csv(curve))
        model.save(folder)
        shutil.rmtree(checkpoints)
        return model, curve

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
    with (
        output_folder(out, command, settings) as folder,
        open_shelf(folder.state / "cache") as shelf,
        tuned_process(),
    ):
        shop = Workshop(request, parent, folder, shelf, clock)
        try:
            yield shop
        finally:
            shop.examples.clear()  # Windows cannot delete a file that is still mapped.


def open_run(out: Path) -> Run:
    """Read a finished run back from its folder."""
    scores = from_csv(out / "scores.csv") if (out / "scores.csv").is_file() else pd.DataFrame()
    return Run(out, read_card(out), json.loads((out / SUMMARY_FILE).read_bytes()), scores)
