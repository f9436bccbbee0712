"""What the methods of a comparison share: the data, read and divided once before anything trains."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.api._comparison_tasks import Task, with_needs
from legonet.api._held_out import Division, Scorer, divide
from legonet.api._labelled import read_checked
from legonet.api._runs import SUMMARY_FILE
from legonet.api._saved import write_private_key
from legonet.api._workshop import Workshop
from legonet.core import catalog
from legonet.core.durations import Clock, spell_duration
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder
from legonet.core.progress import progress
from legonet.core.specs import read_card
from legonet.core.studies import Entry
from legonet.engine.cache import open_shelf
from legonet.engine.device import choose_device, tuned_process
from legonet.engine.model import load_model
from legonet.engine.plan import Workload, computing_seconds
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.request import Request, split_options
from legonet.engine.rehearsal import require_plannable
from legonet.io.cases import Case, Dataset, load_mask, load_scan
from legonet.io.dataset import counted
from legonet.io.folds import Splits
from legonet.io.sources import PathLike

log = logging.getLogger(__name__)
RUNS = "runs"
_READS_PER_RUN, _REPORT_S = 4, 2  # reading, resampling and scoring, in units of the first; and the page


@dataclass(frozen=True, kw_only=True)
class Ground:
    """The arguments that every task has in common. It is sent to the workers."""

    out: Path
    data: Any
    folds: int | str
    fold: int | str
    splits: Splits | None
    labels: Sequence[str]
    series: str | None
    device: str
    device_here: str  # for the command's own share of the work
    plugins: Sequence[str | Path]
    unlabelled: Any
    scored: Any  # DATA with its test set, whose patients stay out of pretraining
    fold_count: int = 0  # of those that are trained

    def folder_of(self, task: Task) -> Path:
        return self.out / RUNS / task.folder

    def has_finished(self, task: Task) -> bool:
        return (self.folder_of(task) / SUMMARY_FILE).is_file()

    def budget_s(self, task: Task) -> float | None:
        """For the whole call. One pretraining serves all folds, and each of them is charged for it."""
        return task.length.budget_s and task.length.budget_s * (1 if task.pretext else self.fold_count)


def request_of(task: Task, device: str) -> Request:
    """What `train` will make of the task, but for a budget and any pretraining that is yet to run."""
    method = catalog.method(task.model)
    options, settings = split_options(method, task.recipe, task.options)
    return Request(
        model=method.name,
        recipe=task.recipe,
        options=options,
        settings=settings,
        budget_s=None,
        steps=task.length.steps,
        epochs=task.length.epochs,
        seed=task.seed,
        device=choose_device(device),
        task=task.pretext,
        parent=read_card(Path(task.init)) if task.init else None,
    )


@contextmanager
def workshop(folder: OutputFolder, task: Task, device: str) -> Iterator[Workshop]:
    with open_shelf(folder.state / "cache") as shelf, tuned_process():
        shop = Workshop(request_of(task, device), None, folder, shelf, Clock())
        try:
            yield shop
        finally:
            shop.examples.clear()  # Windows cannot delete a file that is still mapped.


@dataclass(frozen=True)
class Survey:
    """The data while it is in memory."""

    shop: Workshop
    dataset: Dataset
    division: Division

    @classmethod
    def of(
        cls, shop: Workshop, dataset: Dataset, inits: Sequence[PathLike | None], **how_to_divide: Any
    ) -> Survey:
        """Read and check every case, and make the folds, which must not depend on the starting model."""
        dataset = read_checked(shop, dataset)
        parents = (load_model(Path(init)) if init else None for init in inits)
        division, *others = (divide(replace(shop, parent=one), dataset, **how_to_divide) for one in parents)
        if any((other.folds, other.test) != (division.folds, division.test) for other in others):
            raise InputError(
                "A model given as init has seen patients of this data, so its method would get other "
                "folds than the rest. Make that model without them, as `pretrain --exclude DATA` does."
            )
        if not all(fold.val for fold in division.folds):
            raise InputError(
                "No patient can be held out, so there is nothing to compare the methods on. That needs "
                "at least two patients that no earlier model has seen, and a --fold other than none."
            )
        return cls(shop, dataset, division)

    def _cohort(self, task: Task) -> Cohort:
        taught = dict.fromkeys(name for fold in self.division.folds for name in fold.train)
        examples = [self.shop.examples[name] for name in taught]
        return Cohort(examples, {} if task.pretext else self.dataset.labels, self.dataset.modalities)

    def require_plannable(self, pairs: Sequence[tuple[Entry, Task]], ground: Ground) -> None:
        """Refuse a wrong value now, and not hours into a study."""
        for entry, task in pairs:
            request = request_of(task, ground.device_here)
            try:
                catalog.network_builder(request.method)
            except InputError as missing_extra:
                log.warning(f"{entry.name} is going to fail. {missing_extra}")
                continue
            try:
                if not ground.has_finished(task):
                    require_plannable(request, self._cohort(task))
            except InputError as error:
                raise InputError(f"{entry.name}: {error}") from None
            except Exception:  # A fault in a network fails its own row, with the reason.
                continue

    def _seconds(self, task: Task, ground: Ground, unlabelled: int) -> float:
        own_share = 1 - task.first_share if task.first else 1
        if budget_s := ground.budget_s(task):
            return budget_s * own_share
        cohort, shop = self._cohort(task), self.shop
        folds = [] if task.pretext else self.division.folds
        taught = sum(len(fold.train) for fold in folds) / len(folds) if folds else unlabelled
        load = Workload(
            folds=len(folds) or 1,
            training_share=taught / len(cohort.examples),
            to_predict=[shop.examples[name].scan.grid for fold in folds for name in fold.val],
            reading_s=shop.reading_s / len(shop.examples),
            spent_s=0,
        )
        with suppress(Exception):  # What fails here fails at once in its turn, and takes no time.
            computing_s = computing_seconds(request_of(task, ground.device_here), cohort, load, shop.shelf)
            return computing_s * own_share + _READS_PER_RUN * shop.reading_s + _REPORT_S
        return 0

    def say_how_long(self, tasks: Sequence[Task], ground: Ground, unlabelled: int, *, keeps: bool) -> None:
        """`keeps` says that some round starts from a winner, which is not known yet."""
        to_do = [task for task in with_needs(tasks) if not ground.has_finished(task)]
        seconds = 0.0
        with progress("Timing", len(to_do)) as advance:
            for task in to_do:
                seconds += self._seconds(task, ground, unlabelled)
                advance()
        if to_do:
            remark = " It may be more, if a costlier entry wins a round." * (
                keeps and not tasks[0].length.budget_s
            )
            log.info(
                f"This will take about {spell_duration(seconds)}, for {counted(len(to_do), 'run')} on "
                f"{counted(ground.fold_count, 'fold')}.{remark} The same command resumes it."
            )


def score_test_set(shop: Workshop, dataset: Dataset, division: Division, run: Path) -> pd.DataFrame:
    """Only the chosen method ever sees the test set."""
    cases: Sequence[Case] = division.test
    with shop.reading(cases) as keep:
        for case in cases:
            scan = load_scan(case)
            keep(case, scan, load_mask(case, dataset, scan))
    write_private_key(shop.folder, cases)
    return Scorer(shop, load_model(run), division).test("test/")
