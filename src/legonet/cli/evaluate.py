from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption
from legonet.cli._scoring_options import LevelsOption, MaskIsOption, OutOption, ProtocolOption, ScansOption


def command(
    predictions: Annotated[Path, typer.Argument(help="A mask, or a folder of masks.")],
    references: Annotated[Path, typer.Argument(help="A mask, a folder of masks, or data as for train.")],
    out: OutOption = None,
    scans: ScansOption = None,
    label: LabelOption = None,
    series: SeriesOption = None,
    tolerance: Annotated[float, typer.Option(metavar="MM", help="Tolerance of surface Dice.")] = 1.0,
    protocol: ProtocolOption = None,
    mask_is: MaskIsOption = None,
    levels: LevelsOption = None,
) -> None:
    """Score predicted masks against reference masks."""
    from legonet.api.evaluate import evaluate

    result = evaluate(
        predictions,
        references,
        out=out,
        scans=scans,
        labels=label or (),
        series=series,
        tolerance_mm=tolerance,
        protocol=protocol,
        mask_is=mask_is,
        levels=levels,
    )
    print(result.sentence)
    print(f"The report is in {out}." if out else "Add --out DIR for every case's scores and a report.")
    raise typer.Exit(1 if result.failed else 0)
