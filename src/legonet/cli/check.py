from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption
from legonet.cli._training_options import Data


def command(
    data: Data,
    label: LabelOption = None,
    series: SeriesOption = None,
    write_cases: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Pair the series and masks of a DICOM export, as a CSV to edit."),
    ] = None,
) -> None:
    """List every problem in the data, before any training."""
    from legonet.api.check import check

    checked = check(data, labels=label or (), series=series, write_cases=write_cases)
    if write_cases:
        print(
            f"Wrote {write_cases} with {len(checked.table)} rows, {(checked.table['mask'] != '').sum()} of "
            "them with a mask. Remove the rows that you do not want, then give that file as the data. "
            "It holds the export's paths, so keep it as private as the export."
        )
    checked.raise_errors()
    if not write_cases:
        labels = ", ".join(f"{value} ({name})" for value, name in checked.dataset.labels.items())
        print(f"The data is ready for training. Its labels are {labels}.")
