"""A comparison that trains its methods: from the call to the verdict."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from legonet.analysis.comparison import leader
from legonet.analysis.summary import summarise
from legonet.api._comparison_ground import Ground, Survey, score_test_set, workshop
from legonet.api._comparison_results import Comparison, Judging
from legonet.api._comparison_runs import Failure, Heat
from legonet.api._comparison_tasks import Programme, Task, with_needs
from legonet.api._comparison_training import Trainer
from legonet.api._held_out import Division
from legonet.api._labelled import as_share, data_settings, find_with_test
from legonet.api._length import Length
from legonet.api._requests import DEFAULT_BUDGET
from legonet.core.durations import parse_duration
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, digest, output_folder
from legonet.core.jobs import Executor
from legonet.core.methods import Options
from legonet.core.specs import model_key
from legonet.core.studies import Entry, Settings, Study
from legonet.core.tables import to_csv
from legonet.engine.plan.request import parse_options
from legonet.engine.workers import open_workers
from legonet.io.cases import Dataset, find_scans, input_key
from legonet.io.dataset import counted, some_of

log = logging.getLogger(__name__)


def run_study(
    data: Any,
    out: Path,
    study: Study,
    given: Settings,
    *,
    options_win: bool,
    labels: Sequence[str],
    series: str | None,
    device: str,
    plugins: Sequence[str | Path],
    executor: str | Executor,
) -> Comparison:
    """`given` has those of the call's training arguments that were stated."""
    blocks = {"blocks": given["blocks"]} if "blocks" in given else {}
    stated = parse_options(given.get("option", ())) | parse_options(blocks)
    lengths = ("budget", "steps", "epochs") if given.keys() & {"budget", "steps", "epochs"} else ()
    chosen = {name: value for name, value in study.defaults.items() if name not in lengths} | dict(given)
    programme, pairs = _programme(study, chosen, stated, options_win=options_win)
    test_share = as_share(chosen.get("test"))
    dataset, test_ids = find_with_test(data, None if test_share else chosen.get("test"), series, labels)
    ground = Ground(
        out=out,
        data=data,
        folds=str(chosen.get("folds", 5)).lower(),
        fold=str(chosen.get("fold", "all")),
        splits=given.get("splits"),
        labels=labels,
        series=series,
        device=device,
        device_here=Executor.of(executor).device_here(device),
        plugins=plugins,
        unlabelled=given.get("unlabelled"),
        scored=dataset.cases if test_ids else data,
    )
    return _train_and_compare(programme, pairs, ground, dataset, test_share, test_ids, executor)


def _length(chosen: Settings) -> Length:
    if len(chosen.keys() & {"budget", "steps", "epochs"}) > 1:
        raise InputError("Give only one of --budget, --steps and --epochs.")
    for name in chosen.keys() & {"steps", "epochs"}:
        if not (isinstance(chosen[name], int) and chosen[name] > 0):
            raise InputError(f"--{name} must be a whole number from 1, not {chosen[name]!r}.")
    budget_s = parse_duration(chosen["budget"]) if "budget" in chosen else None
    return Length(budget_s, chosen.get("steps"), chosen.get("epochs"))


def _programme(
    study: Study, chosen: Settings, options: Options, *, options_win: bool
) -> tuple[Programme, list[tuple[Entry, Task]]]:
    """Check all that can be checked without the data."""
    base = {"recipe": "auto", "seed": 0} | {
        key: chosen[key] for key in ("recipe", "seed", "init") if key in chosen
    }
    programme = Programme(
        study=study, length=_length(chosen), base=base, options=options, options_win=options_win
    )
    pairs = list(programme.foreseen())
    if programme.length == Length() and any(task.recipe == "auto" for _, task in pairs):
        programme = replace(programme, length=Length(parse_duration(DEFAULT_BUDGET)))
        pairs = list(programme.foreseen())
    programme.require_options_used([entry for entry, _ in pairs])
    pretrained = [entry.name for entry, task in pairs if task.pretraining]
    if pretrained and "unlabelled" not in chosen:
        raise InputError(f"{pretrained[0]} is pretrained on scans without masks. Give those as --unlabelled.")
    if "unlabelled" in chosen and not pretrained:
        raise InputError(
            "No method uses --unlabelled. Give one a task, as in --model unet2d:pretrain=masked."
        )
    if merged := sum(len(one.entries(base)) for one in study.rounds) - len(pairs):
        log.warning(f"With these options, {merged} of the study's entries repeat others, and are left out.")
    return programme, pairs


def _settings(
    programme: Programme, tasks: Sequence[Task], ground: Ground, dataset: Dataset
) -> dict[str, Any]:
    return {
        **data_settings(dataset, ground.splits, ground.labels),
        "length of training": asdict(programme.length),
        "set of methods": digest([(task.kind, task.seed) for task in tasks]),
        "--init": sorted({model_key(Path(task.init)) for task in with_needs(tasks) if task.init}),
        "--folds": ground.folds,
        "--fold": ground.fold,
    }


def _train_and_compare(
    programme: Programme,
    pairs: Sequence[tuple[Entry, Task]],
    ground: Ground,
    dataset: Dataset,
    test_share: float | None,
    test_ids: set[str],
    executor: str | Executor,
) -> Comparison:
    tasks, study = [task for _, task in pairs], programme.study
    unlabelled = [] if ground.unlabelled is None else find_scans(ground.unlabelled, series=ground.series)
    settings = _settings(programme, tasks, ground, dataset) | {
        "--test": test_share or sorted(test_ids),
        "--unlabelled": digest([input_key(case) for case in unlabelled]),
    }
    how: dict[str, Any] = {"folds": ground.folds, "fold": ground.fold, "splits": ground.splits}
    inits = list(dict.fromkeys((task.pretraining or task).init for task in tasks))
    with output_folder(ground.out, "compare", settings) as folder:
        with workshop(folder, tasks[0], ground.device_here) as shop:
            survey = Survey.of(shop, dataset, inits, test_share=test_share, test_ids=test_ids, **how)
            dataset, division = survey.dataset, survey.division
            ground = replace(ground, fold_count=len(division.folds))
            survey.require_plannable(pairs, ground)
            survey.say_how_long(
                tasks, ground, len(unlabelled), keeps=any(r.keep_winner for r in study.rounds)
            )
        if test_share:  # The runs are not told of the test patients, so that none of them is scored on those.
            log.info(f"Every run leaves out the test set: {some_of(case.id for case in division.test)}.")
            ground = replace(ground, fold="all", splits=[asdict(fold) for fold in division.folds])
        most_jobs = len(with_needs(tasks))
        with open_workers(
            executor, device=ground.device, folder=folder, most_jobs=most_jobs, plugins=ground.plugins
        ) as jobs:
            heats = Trainer(programme, ground, jobs).rounds()
        _require_some_result(heats)
        unscored = f"Left out of every score, as seen before or corrected: {some_of(division.unscored)}."
        return Judging(
            title=study.title,
            about=study.about,
            terms=programme.length.terms,
            caveats=[unscored] if division.unscored else [],
            dataset=dataset,
            folder=folder,
            test=_test(heats[-1], folder, tasks[0], ground, dataset, division),
        ).conclude(heats)


def _require_some_result(heats: Sequence[Heat]) -> None:
    if not any(heat.finished for heat in heats):
        failures = [one for one in heats[0].results if isinstance(one, Failure)]
        raise InputError(
            f"None of the {counted(len(failures), 'method')} could be trained. {failures[0].name}: "
            + failures[0].problem
        )


def _test(
    heat: Heat, folder: OutputFolder, task: Task, ground: Ground, dataset: Dataset, division: Division
) -> dict[str, Any] | None:
    if not (division.test and heat.finished):
        return None
    best = heat.named(leader(heat.contenders).name)
    with workshop(folder, task, ground.device_here) as shop:
        scores = score_test_set(shop, dataset, division, best.run.out)
    folder.write("test/scores.csv", to_csv(scores))
    return summarise(scores) | {"method": best.name}
