"""`compare`: methods on the same folds, and whether the differences between them hold up."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from legonet.api._comparison_results import Comparison, Judging
from legonet.api._comparison_runs import Heat, read_runs, require_same_folds
from legonet.core import catalog
from legonet.core.errors import InputError
from legonet.core.files import output_folder
from legonet.core.jobs import Executor
from legonet.core.methods import Options
from legonet.core.specs import model_key
from legonet.core.studies import Round, Settings, Study, load_study, parse_method
from legonet.io.cases import find_data
from legonet.io.folds import Splits
from legonet.io.sources import PathLike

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
    given: dict[str, Any] = {"budget": budget, "steps": steps, "epochs": epochs, "recipe": recipe}
    given |= {"folds": folds, "fold": fold, "splits": splits, "test": test, "init": init, "seed": seed}
    given |= {"unlabelled": unlabelled, "option": options or None, "blocks": blocks or None}
    given = {name: value for name, value in given.items() if value is not None}
    if not (models or study):
        return _compare_runs(sources, list(given), out, data, series, labels)
    if len(sources) != 1 or data is not None or out is None:
        raise InputError(
            "To train methods, give one DATA and --out: compare DATA --model A --model B --out DIR."
        )
    from legonet.api._comparison_study import run_study  # Finished runs are compared without torch.

    return run_study(
        sources[0],
        Path(out).expanduser(),
        _design(models, study),
        given,
        options_win=study is not None,
        labels=labels,
        series=series,
        device=device,
        plugins=plugins,
        executor=executor,
    )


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
    runs = read_runs([Path(one).expanduser() for one in listed])
    require_same_folds(runs)
    terms, caveats = runs[0].length.terms, []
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


def _design(models: Sequence[str | Settings], study: PathLike | None) -> Study:
    if study is not None:
        if models:
            raise InputError("Give --model or --study, not both. A study lists its own methods.")
        return load_study(study)
    if isinstance(models, str) or len(models) < 2:
        raise InputError("Give --model at least twice. `legonet train` trains a single method.")
    return Study(title=_TITLE, rounds=[Round(methods=[parse_method(model) for model in models])])
