from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption
from legonet.cli._scoring_options import LevelsOption, MaskIsOption, OutOption, ProtocolOption, ScansOption


def command(
    reader: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="One reader's masks. Give a name again for a repeat reading."),
    ] = None,
    model: Annotated[Path | None, typer.Option(metavar="DIR", help="A model's predicted masks.")] = None,
    corrected: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Instead of readers: the edited predictions, or a review's folder."),
    ] = None,
    random_sample: Annotated[
        bool,
        typer.Option("--random-sample", help="The corrected cases were drawn at random from the cohort."),
    ] = False,
    out: OutOption = None,
    scans: ScansOption = None,
    label: LabelOption = None,
    series: SeriesOption = None,
    protocol: ProtocolOption = "volume",
    mask_is: MaskIsOption = None,
    levels: LevelsOption = None,
    margin: Annotated[
        float,
        typer.Option(metavar="DICE", help="How far below the readers' Dice a model counts as within it."),
    ] = 0.02,
    consensus: Annotated[bool, typer.Option(help="Write the readers' STAPLE consensus masks.")] = True,
) -> None:
    """Measure the agreement between readers, and with a model."""
    from legonet.api.agree import agree

    result = agree(
        reader or (),
        model=model,
        corrected=corrected,
        random_sample=random_sample,
        out=out,
        scans=scans,
        labels=label or (),
        series=series,
        protocol=protocol,
        mask_is=mask_is,
        levels=levels,
        margin=margin,
        consensus=consensus,
    )
    print(result.sentence)
    print(f"The report is in {out}." if out else "Add --out DIR for the tables and a report.")
    raise typer.Exit(1 if result.failed else 0)
