"""`train`: from scans with masks to a model, its held-out scores and a report."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from legonet.analysis.summary import summarise
from legonet.api._fold_jobs import Elsewhere
from legonet.api._held_out import Division, Scorer, divide
from legonet.api._labelled import as_share, data_settings, find_with_test, read_checked
from legonet.api._requests import read_request, request_settings
from legonet.api._runs import FOLDS_FILE, REPORT_FILE, Run
from legonet.api._saved import write_private_key
from legonet.api._workshop import Workshop, once, open_workshop
from legonet.core.durations import Clock
from legonet.core.errors import InputError
from legonet.core.jobs import Executor
from legonet.core.methods import Options
from legonet.core.specs import model_home, model_key
from legonet.core.tables import to_csv
from legonet.engine import ranks
from legonet.engine.model import Model, load_model
from legonet.engine.plan.cost import network_size
from legonet.engine.workers import open_workers
from legonet.io.dataset import some_of
from legonet.io.folds import Splits
from legonet.io.sources import PathLike
from legonet.report.accuracy import Section, accuracy_report, result_sentence
from legonet.report.story import Sample, training_story


def train(
    data: Any,
    *,
    out: PathLike,
    budget: str | float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    model: str = "auto",
    recipe: str = "auto",
    options: Options | Sequence[str] = (),
    blocks: str | Sequence[str] | None = None,
    folds: int | str = 5,
    fold: int | str = 0,
    splits: Splits | None = None,
    test: Any = None,
    init: PathLike | None = None,
    first: PathLike | None = None,
    labels: Sequence[str] = (),
    series: str | None = None,
    seed: int = 0,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
    executor: str | Executor = "local",
    clock: Clock | None = None,
) -> Run:
    """Check the data, plan, train, and score the held-out patients. The same call again resumes.

    Args:
        data: A folder or CSV of scans with masks, or (scan, mask) pairs in a list or a dict by id.
        out: A folder for the model, predictions/, scores.csv, summary.json and report.html.
        budget: The time for the whole call, as "5m" or in seconds; 10 minutes unless `steps` or `epochs`, for
            each fold, are given. Those two time nothing, and repeat exactly on the CPU.
        model: A name from `models()`.
        recipe: "auto", or "paper" for the training of the paper that the model comes from.
        options: Of the network or the recipe, as {"width": 8} or ["width=8"].
        blocks: The blocks of the model "lego".
        folds: How many, or "site" to hold out each site in turn.
        fold: Which to train; "all" to cross-validate; "none" to train on everything.
        splits: nnU-Net's list of {"train": [...], "val": [...]}, or its file, in place of `folds`.
        test: A share of the patients, or more data, to be scored once by the finished model.
        init: A trained or pretrained model to start from. Patients that it has seen enter no score.
        first: For a multi-stage method, a finished run of its plain U-Net on the same folds, which then
            stands in for the first stage.
        labels: Like `--label`: which structures to learn, and what the masks call them.
        series: Which DICOM series to take from each study.
        plugins: Python files that register blocks or networks.
        executor: Where the folds train: "local", "processes", "ray" or "slurm".
        clock: One that is already running, where start-up is to count against the budget.
    """
    clock, executor = clock or Clock(), Executor.of(executor)
    request, parent = read_request(
        model=model,
        recipe=recipe,
        options=options,
        blocks=blocks,
        plugins=plugins,
        budget=budget,
        steps=steps,
        epochs=epochs,
        seed=seed,
        device=executor.device_here(device),
        init=init,
    )
    test_share = as_share(test)
    dataset, test_ids = find_with_test(data, None if test_share is not None else test, series, labels)
    settings = request_settings(request, init) | {
        **data_settings(dataset, splits, labels),
        "--folds": str(folds).lower(),
        "--fold": str(fold),
        "--test": test_share or sorted(test_ids),
        "dataset.json": [dataset.declared, dataset.modalities],
        "first stage": None if first is None else model_key(Path(first)),
    }
    with open_workshop(out, "train", settings, request, parent, clock) as shop:
        if run := shop.finished():
            return run
        dataset = read_checked(shop, dataset)
        division = divide(
            shop,
            dataset,
            folds=str(folds).lower(),
            fold=fold,
            splits=splits,
            test_share=test_share,
            test_ids=test_ids,
        )
        held_out = [case for one in division.folds for case in division.named(one.val) + division.test]
        elsewhere = Elsewhere(dataset=dataset, init=_path(init), first=_path(first), device=device)
        with open_workers(
            "local" if ranks.count() > 1 else executor,
            device=device,
            folder=shop.folder,
            most_jobs=len(division.folds),
            plugins=plugins,
        ) as jobs:
            trained, curve = shop.learn(
                {one.name: division.named(one.train) for one in division.folds},
                dataset.labels,
                dataset.modalities,
                to_predict=held_out,
                first=_first_stage(elsewhere.first, division) if elsewhere.first else None,
                spread=None if jobs.name == "local" else (jobs, elsewhere),
            )
        return once(partial(_score_and_report, shop, trained, curve, division))


def _path(given: PathLike | None) -> Path | None:
    return None if given is None else model_home(Path(given)).resolve()


def _first_stage(folder: Path, division: Division) -> Model:
    """A network that was trained on other folds may have seen the patients that are to be scored."""
    model = load_model(folder)
    theirs = {one["name"]: one["train"] for one in json.loads((folder / FOLDS_FILE).read_bytes())}
    if any(theirs.get(one.name) != list(one.train) for one in division.folds):
        raise InputError(f"{folder} was trained on other folds, so it cannot be this run's first stage.")
    return model


def _caveats(division: Division, scored: bool) -> list[str]:
    caveats = []
    if scored and len(division.folds) < division.fold_count:
        caveats.append(
            f"This is a quick look, on one of {division.fold_count} folds. For a figure to publish, repeat "
            f"the command with --fold all and {division.fold_count} times the budget: "
            "legonet train DATA --fold all --budget TIME --out NEW_FOLDER"
        )
    if not scored:
        caveats.append(
            "Every usable case was trained on, so none was left to score the model. A score needs at least "
            "two patients that no earlier model has seen, and a --fold other than none, or --test."
        )
    if division.unscored:
        caveats.append(
            "Left out of every score, because the model of --init had seen the patient or the mask was "
            f"corrected from a prediction: {some_of(division.unscored)}."
        )
    return caveats


def _test_section(summary: dict[str, Any]) -> Section:
    columns = {"name": "Label", "cases": "Cases", "dice": "Dice", "hd95_mm": "HD95, mm"}
    columns |= {"missed": "Missed", "invented": "Invented"}
    text = f"{result_sentence(summary)} These patients were scored once, by the finished model."
    return Section(
        "The test set", text, pd.DataFrame(summary["labels"])[list(columns)].rename(columns=columns)
    )


def _score_and_report(shop: Workshop, model: Model, curve: pd.DataFrame, division: Division) -> Run:
    scorer, folder, extra = Scorer(shop, model, division), shop.folder, []
    write_private_key(folder, division.cases.values())
    folder.write(FOLDS_FILE, json.dumps([asdict(one) for one in division.folds]))
    scores = scorer.validation()
    validated = not scores.empty
    # With nothing held out in a fold, the test set is the result.
    test_scores = scorer.test("test/" if validated else "")
    scores = scores if validated else test_scores
    summary = summarise(scores)
    if not test_scores.empty:
        summary["test"] = summarise(test_scores)
    if validated and not test_scores.empty:
        folder.write("test/scores.csv", to_csv(test_scores))
        extra.append(_test_section(summary["test"]))
    folder.write(
        "scores.csv", to_csv(scores) if not scores.empty else "case,label,dice,precision,recall,hd95_mm\n"
    )
    caveats = _caveats(division, not scores.empty)
    taught = {name for one in division.folds for name in one.train}
    sample = Sample(
        cases=len(taught),
        patients=len({case.patient for case in division.named(sorted(taught))}),
        fold_count=division.fold_count,
        test_cases=len(division.test),
        parent=shop.request.parent,
    )
    story = training_story(model.card, curve, sample, summary)
    page = accuracy_report(
        scores,
        summary,
        scorer.load,
        title="How good is this model?",
        caveats=caveats,
        training=story,
        extra=extra,
    )
    folder.write(REPORT_FILE, page)
    summary["network"] = network_size(model.card.plan.passes[-1], len(model.card.labels))
    return shop.close(model, summary | {"sentence": result_sentence(summary), "caveats": caveats}, scores)
