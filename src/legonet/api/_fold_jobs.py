"""Training folds in other processes or on other machines.

A job leaves the checkpoints of a finished fold. The command then goes through its folds as usual, and finds
nothing left to do for them, so there is no second way of collecting a model.
"""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from legonet.core.durations import Clock
from legonet.core.jobs import Jobs
from legonet.core.progress import progress
from legonet.core.specs import Plan
from legonet.core.threads import in_threads
from legonet.engine.cache import Example, Shelf, make_example, open_shelf
from legonet.engine.device import choose_device, tuned_process
from legonet.engine.folds import TrainingFold
from legonet.engine.model import load_model
from legonet.engine.plan import Workload, make_plan
from legonet.engine.plan.cohort import Cohort
from legonet.engine.plan.request import Request
from legonet.engine.training import Training
from legonet.io.cases import Case, Dataset, load_mask, load_scan
from legonet.io.folds import hold_out

log = logging.getLogger(__name__)
_INNER_SHARE, _FEWEST_FOR_INNER = 0.15, 4


def training_fold(
    name: str, cases: Sequence[Case], examples: Mapping[str, Example], plan: Plan
) -> TrainingFold:
    inner: Sequence[Case] = ()
    if plan.passes[-1].optimiser.patience:
        if len({case.patient for case in cases}) >= _FEWEST_FOR_INNER:
            cases, inner = hold_out(cases, _INNER_SHARE, seed=plan.seed)
        else:
            log.warning("There are too few patients for an inner split, so the last epoch is kept.")
    learnt_from, set_aside = ([examples[case.id] for case in part] for part in (cases, inner))
    return TrainingFold(name=name, examples=learnt_from, inner=set_aside)


@dataclass(frozen=True, kw_only=True)
class Elsewhere:
    """What a worker needs to train any fold of a run. Only paths and specs, so it is cheap to send."""

    dataset: Dataset
    init: Path | None
    first: Path | None
    device: str

    @contextmanager
    def _read(self, cases: Sequence[Case]) -> Iterator[tuple[dict[str, Example], Shelf]]:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
            open_shelf(Path(scratch) / "cache") as shelf,
            tuned_process(),
        ):

            def read(case: Case) -> tuple[str, Example]:
                scan = load_scan(case)
                return case.id, make_example(scan, load_mask(case, self.dataset, scan), shelf)

            examples = dict(in_threads(read, cases))
            try:
                yield examples, shelf
            finally:
                examples.clear()  # Windows cannot delete a file that is still mapped.

    def plan(self, request: Request, cases: Sequence[Case], load: Workload) -> Plan:
        """The network's size and precision must suit a worker, and not the command's own process."""
        with self._read(cases) as (examples, shelf):
            cohort = Cohort(list(examples.values()), self.dataset.labels, self.dataset.modalities)
            return make_plan(replace(request, device=choose_device(self.device)), cohort, load, shelf)

    def train_fold(self, name: str, cases: Sequence[Case], plan: Plan, checkpoints: Path) -> None:
        clock = Clock()
        with self._read(cases) as (examples, shelf):
            Training(
                plan=plan,
                labels=self.dataset.labels,
                parent=load_model(self.init) if self.init else None,
                first=load_model(self.first) if self.first else None,
                checkpoints=checkpoints,
                shelf=shelf,
                device=choose_device(self.device),
                clock=clock,
            ).run([training_fold(name, cases, examples, plan)])

    def train_folds(
        self, jobs: Jobs, folds: Mapping[str, Sequence[Case]], plan: Plan, checkpoints: Path, each_s: float
    ) -> None:
        """Each fold's time, `each_s`, starts when its job does: waiting in a queue is free."""
        own = replace(plan, budget_s=each_s, finishing_s=0) if plan.budget_s else plan
        handles = [
            jobs.submit(self.train_fold, name, cases, own, checkpoints) for name, cases in folds.items()
        ]
        with progress("Training folds", len(handles)) as advance:
            for handle in handles:
                handle.exception()  # One that fails does not stop the others, whose work is kept.
                advance()
        for handle in handles:
            handle.result()
