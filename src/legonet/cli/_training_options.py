"""Options of the commands that train."""

from pathlib import Path
from typing import Annotated

import typer


def _option(name: str, metavar: str, text: str) -> object:
    return typer.Option(f"--{name}", metavar=metavar, help=text)


Data = Annotated[Path, typer.Argument(help="Scans with masks: a folder or a CSV.")]
Scans = Annotated[Path, typer.Argument(help="A scan, a DICOM folder, a folder of either, or a CSV.")]
Out = Annotated[Path, _option("out", "DIR", "The folder for the results. The same command again resumes.")]
Budget = Annotated[
    str | None, _option("budget", "TIME", "Time for the whole command, as 90s, 5m or 2h.  [default: 10m]")
]
Steps = Annotated[
    int | None, _option("steps", "N", "Steps for each fold, in place of a budget. Repeats exactly.")
]
Epochs = Annotated[int | None, _option("epochs", "N", "Passes over the scans, in place of a budget.")]
Recipe = Annotated[
    str, _option("recipe", "auto|paper", "Plan from the data, or train as the model's paper did.")
]
Options = Annotated[
    list[str] | None,
    _option("option", "NAME=VALUE", "An option of the network or recipe, as width=8. Repeatable."),
]
Blocks = Annotated[str | None, _option("blocks", "A,B,...", "The blocks of --model lego, as swin,se,ux,se.")]
Folds = Annotated[str, _option("folds", "N|site", "How to divide the patients.")]
Splits = Annotated[Path | None, _option("splits", "FILE", "Folds in nnU-Net's format, in place of --folds.")]
Test = Annotated[
    str | None, _option("test", "FRACTION|DATA", "Patients to be scored once, by the finished model.")
]
Init = Annotated[Path | None, _option("init", "MODEL", "Start from a trained or pretrained model.")]
Seed = Annotated[
    int, _option("seed", "N", "Seed of the weights and the samples. The folds do not depend on it.")
]
Device = Annotated[str, _option("device", "auto|cpu|cuda|mps", "Where to compute.")]
Plugins = Annotated[
    list[Path] | None, _option("plugin", "FILE", "A Python file that registers your blocks or networks.")
]
