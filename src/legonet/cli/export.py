from pathlib import Path
from typing import Annotated

import typer

from legonet.cli import _training_options as opt


def command(
    model: Annotated[Path, typer.Argument(help="The --out folder of `legonet train`.")],
    out: Annotated[Path, typer.Argument(help="The file to write, ending in .onnx.")],
    fold: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this fold, not the mean of all.")
    ] = None,
    plugin: opt.Plugins = None,
) -> None:
    """Write a model as ONNX, with its preprocessing in JSON."""
    from legonet.api.export import export

    result = export(model, out, fold=fold, plugins=plugin or ())
    print(f"Wrote {' and '.join(map(str, result.graphs))}; {result.description} says how to use it.")
    print(f"On a trial tile, ONNX Runtime's probabilities are within {result.difference:.0e} of PyTorch's.")
