from pathlib import Path
from typing import Annotated

import typer

from legonet.cli._data_options import LabelOption, SeriesOption, with_value
from legonet.cli._scoring_options import LevelsOption, MaskIsOption, OutOption

_MOST_ROWS_PRINTED = 30


def command(
    masks: Annotated[Path, typer.Argument(help="A mask, a folder or CSV of masks, or data as for train.")],
    scans: Annotated[Path | None, with_value("SCANS", "The scans; rima and radiomics need them.")] = None,
    protocol: Annotated[str, with_value("NAME", "volume, rima, airway or radiomics.")] = "volume",
    mask_is: MaskIsOption = None,
    levels: LevelsOption = None,
    review: Annotated[
        Path | None, with_value("DIR", "Use a review's corrections, levels and rejections.")
    ] = None,
    out: OutOption = None,
    mesh: Annotated[bool, typer.Option("--mesh", help="Write an STL surface of each structure.")] = False,
    training_labels: Annotated[
        bool, typer.Option("--training-labels", help="For rima: write vessel and space as one label.")
    ] = False,
    label: LabelOption = None,
    series: SeriesOption = None,
    channel: Annotated[int | None, with_value("N", "Which of several channels to use, from 0.")] = None,
    resample: Annotated[
        float | None, with_value("MM", "For radiomics: resample to cubes of this side.")
    ] = None,
    value_range: Annotated[
        tuple[float, float] | None,
        with_value("LOW HIGH", "For radiomics: keep only these values.", "--range"),
    ] = None,
    outliers: Annotated[
        float | None, with_value("SD", "For radiomics: drop values this far from the mean.")
    ] = None,
    bins: Annotated[int | None, with_value("N", "For radiomics: the number of bins (default 32).")] = None,
    bin_width: Annotated[
        float | None, with_value("WIDTH", "For radiomics: bins of this width instead.")
    ] = None,
) -> None:
    """Measure volumes, perivascular fat, the airway or radiomics."""
    from legonet.analysis.measure import HEADLINES, RadiomicsSettings
    from legonet.api.measure import measure_cohort

    radiomics = RadiomicsSettings(
        resample_mm=resample, intensity_range=value_range, outlier_sd=outliers, bins=bins, bin_width=bin_width
    )
    cohort = measure_cohort(
        masks,
        scans=scans,
        protocol=protocol,
        mask_is=mask_is,
        levels=levels,
        review=review,
        out=out,
        mesh=mesh,
        training_labels=training_labels,
        labels=label or (),
        series=series,
        channel=channel,
        radiomics=radiomics,
    )
    if out is None:
        shown = cohort.table[["case", "label", *HEADLINES[protocol], "flags"]]
        print(
            shown.to_string(index=False, na_rep="", float_format="{:.5g}".format, max_rows=_MOST_ROWS_PRINTED)
        )
    print(cohort.sentence)
    print(f"The table and report are in {out}." if out else "Add --out DIR for every column and a report.")
    raise typer.Exit(1 if cohort.failed else 0)
