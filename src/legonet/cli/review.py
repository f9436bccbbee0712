from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption


def command(
    predictions: Annotated[Path, typer.Argument(help="The output of predict, or any folder of masks.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Folder for the page and the files to edit.")],
    scans: Annotated[Path | None, typer.Option("--scans", metavar="SCANS", help="The masks' scans.")] = None,
    sample: Annotated[int | None, typer.Option(metavar="N", help="Review only a random sample.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seed of the sample.")] = 0,
    edit: Annotated[
        str, typer.Option(metavar="WHICH", help="Cases to write out for an editor: rejected or all.")
    ] = "rejected",
    label: LabelOption = None,
    series: SeriesOption = None,
) -> None:
    """Accept or reject masks on a page, worst first, and correct them."""
    from legonet.api.review import review

    table = review(
        predictions,
        scans=scans,
        out=out,
        sample=sample,
        seed=seed,
        edit=edit,
        labels=label or (),
        series=series,
    )
    shown = table[table["problem"] == ""]
    verdicts = shown["decision"].where(~shown["corrected"], "correct")
    accepted, rejected, corrected, left = (
        (verdicts == said).sum() for said in ("accept", "reject", "correct", "")
    )
    print(f"{accepted} accepted, {rejected} rejected, {corrected} corrected, {left} to go.")
    if left:
        print(
            f"Open {out / 'report.html'}. Then move the saved decisions.csv into {out}, and run this again."
        )
    if rejected or edit == "all":
        print(
            f"Correct the masks under {out / 'edit'} in 3D Slicer or ITK-SNAP, save them, and run this again."
        )
    if corrected:
        print(f"{out / 'corrected.csv'} lists the corrections, for `legonet train --init`.")
    if left < len(shown):
        print(f"`legonet measure --review {out}` uses these decisions.")
    raise typer.Exit(0 if len(shown) == len(table) else 1)
