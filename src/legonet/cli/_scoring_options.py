"""Options that `evaluate`, `agree` and `measure` share."""

from pathlib import Path
from typing import Annotated

import typer

OutOption = Annotated[Path | None, typer.Option(metavar="DIR", help="Folder for the tables and the report.")]
ScansOption = Annotated[
    Path | None,
    typer.Option(
        metavar="SCANS", help="The scans: for the pictures, and for contours or protocols that need them."
    ),
]
ProtocolOption = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Compare the measurements of volume, rima, airway or radiomics."),
]
MaskIsOption = Annotated[
    str | None,
    typer.Option(
        metavar="WHAT", help="For rima: whether the masks are of the vessel, or combined with its fat."
    ),
]
LevelsOption = Annotated[
    Path | None, typer.Option(metavar="FILE", help="A CSV of case, upper_mm and lower_mm (patient z).")
]
