"""Options of the commands that train."""

from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import with_value

Data = Annotated[Path, typer.Argument(help="Scans with masks: a folder or a CSV.")]
Scans = Annotated[Path, typer.Argument(help="A scan, a DICOM folder, a folder of either, or a CSV.")]
Out = Annotated[
    Path, with_value("DIR", "The folder for the results. The same command again resumes.", "--out")
]
Budget = Annotated[
    str | None,
    with_value("TIME", "Time for the whole command, as 90s, 5m or 2h.  [default: 10m]", "--budget"),
]
Steps = Annotated[
    int | None, with_value("N", "Steps for each fold, in place of a budget. Repeats exactly.", "--steps")
]
Epochs = Annotated[int | None, with_value("N", "Passes over the scans, in place of a budget.", "--epochs")]
Recipe = Annotated[
    str, with_value("auto|paper", "Plan from the data, or train as the model's paper did.", "--recipe")
]
Options = Annotated[
    list[str] | None,
    with_value("NAME=VALUE", "An option of the network or recipe, as width=8. Repeatable.", "--option"),
]
Blocks = Annotated[
    str | None, with_value("A,B,...", "The blocks of --model lego, as swin,se,ux,se.", "--blocks")
]
Folds = Annotated[str, with_value("N|site", "How to divide the patients.", "--folds")]
Splits = Annotated[
    Path | None, with_value("FILE", "Folds in nnU-Net's format, in place of --folds.", "--splits")
]
Test = Annotated[
    str | None, with_value("FRACTION|DATA", "Patients to be scored once, by the finished model.", "--test")
]
Init = Annotated[Path | None, with_value("MODEL", "Start from a trained or pretrained model.", "--init")]
Seed = Annotated[
    int, with_value("N", "Seed of the weights and the samples. The folds do not depend on it.", "--seed")
]
Device = Annotated[str, with_value("auto|cpu|cuda|mps", "Where to compute.", "--device")]
Plugins = Annotated[
    list[Path] | None, with_value("FILE", "A Python file that registers your blocks or networks.", "--plugin")
]
