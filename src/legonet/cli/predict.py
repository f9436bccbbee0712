from pathlib import Path
from typing import Annotated

import typer

from legonet.cli import _executor_options as jobs
from legonet.cli import _training_options as opt
from legonet.cli._data_options import SeriesOption


def command(
    model: Annotated[Path, typer.Argument(help="The --out folder of `legonet train`.")],
    scans: opt.Scans,
    out: opt.Out,
    format: Annotated[str, typer.Option(metavar="nifti|nrrd|seg|rtstruct", help="Of the masks.")] = "nifti",
    series: SeriesOption = None,
    device: opt.Device = "auto",
    plugin: opt.Plugins = None,
    executor: jobs.ExecutorOption = "auto",
    workers: jobs.WorkersOption = None,
    slurm: jobs.SlurmOption = None,
    ray_address: jobs.RayAddressOption = None,
) -> None:
    """Segment new scans with a trained model."""
    chosen = jobs.executor_of(executor, workers, slurm, ray_address)
    from legonet.api.predict import predict

    result = predict(
        model,
        scans,
        out=out,
        format=format,
        series=series,
        device=device,
        executor=chosen,
        plugins=plugin or (),
    )
    cases, failed = result.cases, len(result.failed)
    done = len(cases) - failed
    flagged = int((cases["flags"].fillna("") != "").sum()) if "flags" in cases else 0
    print(f"{out} holds the masks of {done} of {len(cases)} cases; {flagged} flagged in cases.csv.")
    if failed:
        print(f"{failed} failed. Once the cause is mended, the same command does only what is missing.")
    raise typer.Exit(1 if failed else 0)
