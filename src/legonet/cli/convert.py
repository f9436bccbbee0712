from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption


def command(
    source: Annotated[Path, typer.Argument(metavar="IN", help="A scan or mask: a file or a folder.")],
    out: Annotated[
        Path,
        typer.Argument(
            help="Ends in .nii.gz, .nii, .nrrd or .mha; a mask also in .seg.nrrd, .seg.dcm or .rtstruct.dcm."
        ),
    ],
    like: Annotated[
        Path | None, typer.Option(metavar="SCAN", help="For a mask: its scan, whose grid it is put on.")
    ] = None,
    label: LabelOption = None,
    series: SeriesOption = None,
) -> None:
    """Convert a scan or mask to the format that OUT's extension names."""
    from legonet.api.convert import convert
    from legonet.io.sources import describe

    result = convert(source, out, like=like, labels=label or (), series=series)
    names = ", ".join(f"{value} ({name})" for value, name in getattr(result, "labels", {}).items())
    shape = " x ".join(map(str, result.grid.shape))
    print(f"Wrote {describe(out)}: {shape} voxels{f', with the labels {names}' if names else ''}.")
