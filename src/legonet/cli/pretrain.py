from pathlib import Path
from typing import Annotated

import typer

from legonet.cli import _training_options as opt
from legonet.cli._data_options import SeriesOption
from legonet.core.durations import Clock


def command(
    scans: opt.Scans,
    task: Annotated[
        str,
        typer.Option(metavar="NAME", help="shuffle-inpaint, shuffle, mask-inpaint, reconstruct or masked."),
    ],
    out: opt.Out,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="A name from `legonet models`.")] = None,
    exclude: Annotated[
        Path | None,
        typer.Option(metavar="DATA", help="Leave out these patients, so that they can be scored later."),
    ] = None,
    budget: opt.Budget = None,
    steps: opt.Steps = None,
    epochs: opt.Epochs = None,
    recipe: opt.Recipe = "auto",
    option: opt.Options = None,
    blocks: opt.Blocks = None,
    init: opt.Init = None,
    series: SeriesOption = None,
    seed: opt.Seed = 0,
    device: opt.Device = "auto",
    plugin: opt.Plugins = None,
) -> None:
    """Learn from scans without masks, as a start for `train --init`."""
    clock = Clock()
    from legonet.api.pretrain import pretrain

    run = pretrain(
        scans,
        task=task,
        out=out,
        model=model,
        exclude=exclude,
        budget=budget,
        steps=steps,
        epochs=epochs,
        recipe=recipe,
        options=option or (),
        blocks=blocks,
        init=init,
        series=series,
        seed=seed,
        device=device,
        plugins=plugin or (),
        clock=clock,
    )
    print(f"{run.summary['sentence']} The report is {out / 'report.html'}.")
