"""Options that every command which reads scans or masks shares."""

from typing import Annotated

import typer


def with_value(metavar: str, text: str, *names: str) -> object:
    """An option that takes a value, with its help."""
    return typer.Option(*names, metavar=metavar, help=text)


LabelOption = Annotated[
    list[str] | None,
    typer.Option(
        "--label",
        metavar="NAME=A,B",
        help="Pick, rename and merge structures by name or number, as in rima=Segment_1,RIMA. "
        "Repeat it for each label; where they overlap, the first wins.",
    ),
]
SeriesOption = Annotated[
    str | None,
    typer.Option(
        "--series",
        metavar="TEXT",
        help="Which DICOM series to take from each study: a modality, words of its description, or #NUMBER.",
    ),
]
