from typing import Annotated

import typer

from legonet.cli import _training_options as opt
from legonet.cli._data_options import LabelOption, SeriesOption
from legonet.cli._executor_options import (
    ExecutorOption,
    RayAddressOption,
    SlurmOption,
    WorkersOption,
    executor_of,
)
from legonet.core.durations import Clock


def command(
    data: opt.Data,
    out: opt.Out,
    budget: opt.Budget = None,
    steps: opt.Steps = None,
    epochs: opt.Epochs = None,
    model: Annotated[str, typer.Option(metavar="NAME", help="A name from `legonet models`.")] = "auto",
    recipe: opt.Recipe = "auto",
    option: opt.Options = None,
    blocks: opt.Blocks = None,
    folds: opt.Folds = "5",
    fold: Annotated[
        str, typer.Option(metavar="N|all|none", help="The fold to hold out; all cross-validates.")
    ] = "0",
    splits: opt.Splits = None,
    test: opt.Test = None,
    init: opt.Init = None,
    label: LabelOption = None,
    series: SeriesOption = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    plugin: opt.Plugins = None,
    executor: ExecutorOption = "auto",
    workers: WorkersOption = None,
    slurm: SlurmOption = None,
    ray_address: RayAddressOption = None,
) -> None:
    """Train a model on scans with masks, and report how good it is."""
    clock = Clock()  # before the imports, which count against the budget
    from legonet.api.train import train

    run = train(
        data,
        out=out,
        budget=budget,
        steps=steps,
        epochs=epochs,
        model=model,
        recipe=recipe,
        options=option or (),
        blocks=blocks,
        folds=folds,
        fold=fold,
        splits=splits,
        test=test,
        init=init,
        labels=label or (),
        series=series,
        seed=seed,
        device=device,
        plugins=plugin or (),
        executor=executor_of(executor, workers, slurm, ray_address),
        clock=clock,
    )
    print(run.summary["sentence"], *run.summary["caveats"], sep="\n")
    if test_set := run.summary.get("test"):
        from legonet.report.accuracy import result_sentence

        print(f"On the test set: {result_sentence(test_set)}")
    print(f"The report is {out / 'report.html'}.")
