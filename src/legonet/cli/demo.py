from pathlib import Path
from typing import Annotated

import typer

from legonet.cli import _training_options as opt


def command(
    out: opt.Out = Path("legonet-demo"),
    anatomy: Annotated[
        str, typer.Option(metavar="artery|airway", help="Chest CT, or MRI of the neck.")
    ] = "artery",
    budget: Annotated[
        str | None, typer.Option(metavar="TIME", help="For the training.  [default: 50s]")
    ] = None,
    steps: opt.Steps = None,
    device: opt.Device = "auto",
) -> None:
    """Train, predict, score and measure on synthetic scans."""
    from legonet.api.demo import demo

    result = demo(out=out, anatomy=anatomy, budget=budget, steps=steps, device=device)
    print(f"On new synthetic scans: {result.evaluation.sentence}")
    print(f"Open {result.report.resolve()} to see the result and its measurements.")
