"""Training the entries of a comparison, round by round. A method that fails holds up no other."""

from __future__ import annotations

import gc
import json
import logging
import shutil
from collections.abc import Sequence
from concurrent.futures import Future, as_completed
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from legonet.analysis.comparison import leader
from legonet.api._comparison_ground import RUNS, Ground
from legonet.api._comparison_runs import MEMORY_FILE, Failure, Finished, Heat, read_finished
from legonet.api._comparison_tasks import Programme, Task, with_needs
from legonet.api._runs import open_run
from legonet.api.pretrain import pretrain
from legonet.api.train import train
from legonet.core.errors import InputError, TrainingError
from legonet.core.files import STATE, write_atomically
from legonet.core.jobs import Jobs
from legonet.core.studies import Entry, held_fixed
from legonet.engine.rehearsal import watching_memory

log = logging.getLogger(__name__)


def run_task(task: Task, ground: Ground) -> None:
    """Train into the task's folder, and note the peak memory there. Workers call this."""
    folder = ground.folder_of(task)
    resumed = ground.has_finished(task)
    shared: dict[str, Any] = {
        "out": folder,
        "budget": ground.budget_s(task),
        "steps": task.length.steps,
        "epochs": task.length.epochs,
        "model": task.model,
        "recipe": task.recipe,
        "options": task.options,
        "init": ground.folder_of(task.pretraining) if task.pretraining else task.init,
        "series": ground.series,
        "seed": task.seed,
        "device": ground.device,
        "plugins": ground.plugins,
    }
    gc.collect()  # The traceback of a failed method holds its tensors.
    with watching_memory() as peaks:
        if task.pretext:
            pretrain(ground.unlabelled, task=task.pretext, exclude=ground.scored, **shared)
        else:
            folds: dict[str, Any] = {"folds": ground.folds, "fold": ground.fold, "splits": ground.splits}
            first = ground.folder_of(task.first) if task.first else None
            train(ground.data, first=first, labels=ground.labels, **folds, **shared)
    if not resumed:
        write_atomically(folder / STATE / MEMORY_FILE, json.dumps(peaks()))


def _reason(error: BaseException, task: Task, ground: Ground) -> str:
    known = isinstance(error, InputError | TrainingError)
    reason = " ".join((str(error) if known else f"{type(error).__name__}: {error}").split())
    whole_s, own_s = ground.budget_s(task), task.length.budget_s
    if "--budget" in reason and whole_s != own_s:
        reason += f" Those times are for all {ground.fold_count} folds, and compare's --budget is for each."
    return reason


def _remove_if_unused(folder: Path) -> None:
    """A comparison that trained nothing does not own its folder, so the command can be corrected."""
    if {entry.name for entry in folder.glob("*")} == {STATE} and not (folder / STATE / "plan.json").exists():
        shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()


@dataclass
class Trainer:
    programme: Programme
    ground: Ground
    jobs: Jobs
    _problems: dict[str, str | None] = field(default_factory=dict)  # of each task that has been tried

    def _collect(self, handle: Future[Any], task: Task, name: str) -> None:
        error = handle.exception()
        if error and not isinstance(error, Exception):
            raise error
        self._problems[task.folder] = problem = None if error is None else _reason(error, task, self.ground)
        if problem:
            log.warning(f"{name} failed: {problem}")

    def _run(self, tasks: Sequence[Task], names: dict[str, str]) -> None:
        """Tasks that do not depend on one another."""
        waiting = {}
        for task in tasks:
            if task.folder in self._problems:
                continue
            if failed := [one for one in task.needs if self._problems[one.folder]]:
                stage = "pretraining" if failed[0].pretext else "first stage"
                self._problems[task.folder] = f"Its {stage} failed: {self._problems[failed[0].folder]}"
                continue
            stage = f"pretraining by {task.pretext}" if task.pretext else "a shared first stage"
            name = names.get(task.folder, f"{task.model} ({stage})")
            if not self.ground.has_finished(task):
                log.info(f"Training {name} in {RUNS}/{task.folder}.")
            handle = self.jobs.submit(run_task, task, self.ground)
            if handle.done():
                self._collect(handle, task, name)
            else:
                waiting[handle] = task, name
            del handle
        for handle in as_completed(waiting):
            self._collect(handle, *waiting[handle])
        for task in tasks:
            if self._problems[task.folder]:
                _remove_if_unused(self.ground.folder_of(task))

    def _result(self, entry: Entry, task: Task) -> Finished | Failure:
        if problem := self._problems[task.folder]:
            return Failure(entry.name, problem)
        charged = [open_run(self.ground.folder_of(one)) for one in task.needs]
        folder = self.ground.folder_of(task)
        return read_finished(folder, entry.name, kind=task.kind, levels=entry.levels, charged=charged)

    def rounds(self) -> list[Heat]:
        heats: list[Heat] = []
        winner: Entry | None = None
        earlier: list[Task] = []
        for number, own in enumerate(self.programme.study.rounds):
            pairs = self.programme.round(number, winner, earlier)
            kept = winner.name if winner and own.keep_winner else None
            if own.keep_winner and not winner:
                reason = "No entry of the round before finished, so there is no winner to start from."
                heats.append(Heat(own.title, [Failure(entry.name, reason) for entry, _ in pairs]))
                continue
            tasks, names = [task for _, task in pairs], {task.folder: entry.name for entry, task in pairs}
            self._run([task for task in with_needs(tasks) if not task.needs], names)
            self._run(tasks, names)
            results = [self._result(*pair) for pair in pairs]
            heats.append(heat := Heat(own.title, results, kept, held_fixed([entry for entry, _ in pairs])))
            best = leader(heat.contenders).name if heat.finished else None
            winner = next((entry for entry, _ in pairs if entry.name == best), None)
            earlier += tasks
        return heats
