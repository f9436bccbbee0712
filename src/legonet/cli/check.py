from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption


def command(
    data: Annotated[Path, typer.Argument(help="Scans with masks: a folder or a CSV.")],
    label: LabelOption = None,
    series: SeriesOption = None,
) -> None:
    """List every problem in the data, before any training."""
    from legonet.api.check import check

    checked = check(data, labels=label or (), series=series)
    checked.raise_errors()
    labels = ", ".join(f"{value} ({name})" for value, name in checked.dataset.labels.items())
    print(f"The data is ready for training. Its labels are {labels}.")
