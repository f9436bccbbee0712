from pathlib import Path
from typing import Annotated

import typer

from legonet.cli import _training_options as opt
from legonet.cli._data_options import LabelOption, SeriesOption, with_value
from legonet.cli._executor_options import (
    ExecutorOption,
    RayAddressOption,
    SlurmOption,
    WorkersOption,
    executor_of,
)
from legonet.core.studies import built_in_studies

Sources = Annotated[
    list[Path],
    typer.Argument(metavar="DATA | RUN RUN...", help="Scans with masks, or the folders of finished runs."),
]
Models = Annotated[
    list[str] | None,
    with_value("NAME[:SETTINGS]", "A method, as unet2d or lego:blocks=se,ux,seed=1. Give two or more."),
]
StudyOption = Annotated[
    str | None, with_value("NAME|FILE", f"A TOML file of methods, or one of {', '.join(built_in_studies())}.")
]


def command(
    sources: Sources,
    out: Annotated[
        Path | None, with_value("DIR", "The folder for the results. The same command again resumes.")
    ] = None,
    model: Models = None,
    study: StudyOption = None,
    budget: Annotated[
        str | None, with_value("TIME", "Time for each method and fold, as 90s, 5m or 2h.  [default: 10m]")
    ] = None,
    steps: opt.Steps = None,
    epochs: opt.Epochs = None,
    recipe: Annotated[
        str | None, with_value("auto|paper", "Plan from the data, or train as each model's paper did.")
    ] = None,
    option: opt.Options = None,
    blocks: opt.Blocks = None,
    folds: Annotated[str | None, with_value("N|site", "How to divide the patients.  [default: 5]")] = None,
    fold: Annotated[str | None, with_value("N|all", "The folds to train.  [default: all]")] = None,
    splits: opt.Splits = None,
    test: Annotated[
        str | None,
        with_value("FRACTION|DATA", "Patients that only the best method is scored on, at the end."),
    ] = None,
    init: opt.Init = None,
    unlabelled: Annotated[
        Path | None, with_value("SCANS", "Scans without masks, for the methods that have pretrain=TASK.")
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option("--data", metavar="DATA", help="For finished runs: their data, for overlays."),
    ] = None,
    label: LabelOption = None,
    series: SeriesOption = None,
    seed: Annotated[int | None, with_value("N", "Seed of the methods that state none.  [default: 0]")] = None,
    device: opt.Device = "auto",
    plugin: opt.Plugins = None,
    executor: ExecutorOption = "auto",
    workers: WorkersOption = None,
    slurm: SlurmOption = None,
    ray_address: RayAddressOption = None,
) -> None:
    """Train methods on the same folds, or take finished runs, and test the differences."""
    from legonet.api.compare import compare
    from legonet.report.comparison_tables import brief

    result = compare(
        *sources,
        out=out,
        models=model or (),
        study=study,
        budget=budget,
        steps=steps,
        epochs=epochs,
        recipe=recipe,
        options=option or (),
        blocks=blocks,
        folds=folds,
        fold=fold,
        splits=splits,
        test=test,
        init=init,
        unlabelled=unlabelled,
        data=data,
        labels=label or (),
        series=series,
        seed=seed,
        device=device,
        plugins=plugin or (),
        executor=executor_of(executor, workers, slurm, ray_address),
    )
    print(brief(result.table), result.verdict, *result.caveats, sep="\n")
    print(f"The report is {out / 'report.html'}." if out else "--out DIR saves the tests and a report.")
    if result.failed:
        raise typer.Exit(1)
