"""`compare`: methods on the same folds, and whether the differences between them hold up."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from legonet.analysis.comparison import leader
from legonet.analysis.summary import summarise
from legonet.api._comparison_ground import Ground, Survey, score_test_set, workshop
from legonet.api._comparison_results import Comparison, Judging
from legonet.api._comparison_runs import Failure, Heat, read_runs, require_same_folds
from legonet.api._comparison_tasks import Length, Programme, Task, with_needs
from legonet.api._comparison_training import Trainer
from legonet.api._held_out import Division
from legonet.api._labelled import as_share, data_settings, find_with_test
from legonet.api._runs import DEFAULT_BUDGET
from legonet.core import catalog
from legonet.core.durations import parse_duration
from legonet.core.errors import InputError
from legonet.core.files import OutputFolder, digest, output_folder
from legonet.core.jobs import Executor
from legonet.core.methods import Options
from legonet.core.studies import Entry, Round, Settings, Study, load_study, parse_method
from legonet.core.tables import to_csv
from legonet.engine.model import model_key
from legonet.engine.plan.request import parse_options
from legonet.engine.workers import open_workers
from legonet.io.cases import Dataset, find_data, find_scans, input_key
from legonet.io.dataset import counted, some_of
from legonet.io.folds import Splits
from legonet.io.sources import PathLike

log = logging.getLogger(__name__)
_TITLE = "Which method is better?"


def compare(
    *sources: Any,
    out: PathLike | None = None,
    models: Sequence[str | Settings] = (),
    study: PathLike | None = None,
    budget: str | float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    recipe: str | None = None,
    options: Options | Sequence[str] = (),
    blocks: str | Sequence[str] | None = None,
    folds: int | str | None = None,
    fold: int | str | None = None,
    splits: Splits | None = None,
    test: Any = None,
    init: PathLike | None = None,
    unlabelled: Any = None,
    data: Any = None,
    labels: Sequence[str] = (),
    series: str | None = None,
    seed: int | None = None,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
    executor: str | Executor = "local",
) -> Comparison:
    """Train methods on the same folds, or take finished runs, and test the differences. It resumes.

    The arguments that are not listed here are `train`'s. A study may set those that are left as None.

    Args:
        sources: The data, with `models` or `study`; or else two or more output folders of `train`.
        out: A folder for the tables, the report and runs/. Finished runs can be compared without one.
        models: Each a name, perhaps with settings of its own: "lego:blocks=se,ux,seed=1", or the same as a
            dict with the key "model". Beside options there are seed, recipe, init, pretrain and name.
        study: The name of a built-in study, or a TOML file.
        budget: The time for each method and fold, with its pretraining and shared stages; 10 minutes unless
            `steps` or `epochs` are given, or every method follows its paper.
        options: For the methods that have them. They replace a study's own, but not those within `models`.
        fold: "all" by default.
        test: Patients that only the method with the highest Dice is scored on, at the end.
        unlabelled: Scans for the methods that have `pretrain`. Patients of the data are left out of them.
        data: For finished runs: the data that they were trained on, which the overlays need.
        executor: Where the methods train: "local", "processes", "ray" or "slurm".
    """
    catalog.load_plugins(plugins)
    given: dict[str, Any] = {
        "budget": budget,
        "steps": steps,
        "epochs": epochs,
        "recipe": recipe,
        "folds": folds,
        "fold": fold,
    }
    given |= {"splits": splits, "test": test, "init": init, "unlabelled": unlabelled, "seed": seed}
    given = {name: value for name, value in given.items() if value is not None}
    stated = parse_options(options) | parse_options({"blocks": blocks} if blocks else {})
    if not (models or study):
        return _compare_runs(sources, [*given, *["option"] * bool(stated)], out, data, series, labels)
    if len(sources) != 1 or data is not None or out is None:
        raise InputError(
            "To train methods, give one DATA and --out: compare DATA --model A --model B --out DIR."
        )
    design = _design(models, study)
    lengths = ("budget", "steps", "epochs") if given.keys() & {"budget", "steps", "epochs"} else ()
    chosen = {name: value for name, value in design.defaults.items() if name not in lengths} | given
    programme, pairs = _programme(design, chosen, stated, options_win=study is not None)
    test_share = as_share(chosen.get("test"))
    dataset, test_ids = find_with_test(sources[0], None if test_share else chosen.get("test"), series, labels)
    ground = Ground(
        out=Path(out).expanduser(),
        data=sources[0],
        folds=str(chosen.get("folds", 5)).lower(),
        fold=str(chosen.get("fold", "all")),
        splits=splits,
        labels=labels,
        series=series,
        device=device,
        device_here=Executor.of(executor).device_here(device),
        plugins=plugins,
        unlabelled=unlabelled,
        scored=dataset.cases if test_ids else sources[0],
    )
    return _train_and_compare(programme, pairs, ground, dataset, test_share, test_ids, executor)


def _compare_runs(
    sources: Sequence[Any],
    training_options: Sequence[str],
    out: PathLike | None,
    data: Any,
    series: str | None,
    labels: Sequence[str],
) -> Comparison:
    listed = sources[0] if len(sources) == 1 and isinstance(sources[0], list | tuple) else sources
    if len(listed) < 2 or not all(isinstance(one, str | os.PathLike) for one in listed):
        raise InputError(
            "Say what to compare: DATA with --model A --model B, DATA with --study NAME, or the folders of "
            "two or more finished runs."
        )
    if training_options:
        raise InputError(f"Finished runs are not trained again, so leave out --{training_options[0]}.")
    runs = read_runs([Path(one) for one in listed])
    require_same_folds(runs)
    terms, caveats = _terms(runs[0].length), []
    if len({one.length for one in runs}) > 1:
        terms = "after unequal training"
        each = "; ".join(f"{one.name}, {one.length}" for one in runs)
        caveats.append(
            f"The runs trained for unequal lengths, which may explain any difference. For each fold: {each}."
        )
    elif runs[0].length.budget_s and len({one.run.card.plan.device for one in runs}) > 1:
        caveats.append("The runs had the same time on different hardware, which may explain any difference.")
    dataset = None if data is None else find_data(data, series=series, labels=labels)
    settings = {"set of methods": [model_key(one.run.out) for one in runs]}
    with nullcontext() if out is None else output_folder(out, "compare", settings) as folder:
        judging = Judging(title=_TITLE, terms=terms, caveats=caveats, dataset=dataset, folder=folder)
        return judging.conclude([Heat("", runs)])


def _terms(length: Length) -> str:
    if length == Length():
        return "at the epochs that the papers give each method"
    unit = "time" if length.budget_s else "steps" if length.steps else "epochs"
    return f"at equal {unit} ({length} for each method and fold)"


def _design(models: Sequence[str | Settings], study: PathLike | None) -> Study:
    if study is not None:
        if models:
            raise InputError("Give --model or --study, not both. A study lists its own methods.")
        return load_study(study)
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Give --model at least twice. `legonet train` trains a single method.")
    return Study(title=_TITLE, rounds=[Round(methods=[parse_method(model) for model in models])])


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
            terms=_terms(programme.length),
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
