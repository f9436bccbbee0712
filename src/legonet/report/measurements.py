"""The report of `measure`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from legonet.core.image import Mask, Volume
from legonet.io.dataset import some_of
from legonet.io.labels import default_name
from legonet.report import panels
from legonet.report.charts import dot_rows
from legonet.report.figures import GREY, PAGE_MM, PALETTE, Picture, inline, new_figure
from legonet.report.page import count, number, problem_sections, render_page
from legonet.report.sheet import label_key, sheet
from legonet.report.slices import cut

# What a page calls each column, and its unit.
_QUANTITIES = {
    "volume_ml": ("volume", "mL"),
    "length_mm": ("length", "mm"),
    "mean_diameter_mm": ("vessel diameter", "mm"),
    "diameter_mm": ("vessel diameter", "mm"),
    "fat_volume_ml": ("fat volume", "mL"),
    "fat_fraction": ("fat fraction", ""),
    "fat_mean_hu": ("fat attenuation", "HU"),
    "min_area_mm2": ("minimum area", "mm²"),
    "min_area_depth_mm": ("depth of the minimum", "mm"),
    "ap_diameter_at_min_mm": ("AP diameter there", "mm"),
    "lateral_diameter_at_min_mm": ("lateral diameter there", "mm"),
    "constriction": ("constriction", ""),
    "area_mm2": ("axial area", "mm²"),
    "ap_diameter_mm": ("AP diameter", "mm"),
    "lateral_diameter_mm": ("lateral diameter", "mm"),
    "morph_sphericity": ("sphericity", ""),
    "stat_mean": ("mean intensity", ""),
    "stat_var": ("intensity variance", ""),
    "ih_entropy": ("entropy", "bits"),
    "cm_contrast_3D_avg": ("GLCM contrast", ""),
}
_MAIN = {"volume": "volume_ml", "rima": "fat_mean_hu", "airway": "min_area_mm2", "radiomics": "volume_ml"}
_PROFILES = {
    "rima": ("fat_mean_hu", "fat_fraction", "diameter_mm"),
    "airway": ("area_mm2", "ap_diameter_mm", "lateral_diameter_mm"),
}
_MOST_LINES, _MOST_LABELS_IN_SENTENCE, _MOST_LABELS_DRAWN = 40, 3, 24


def _heading(column: str) -> str:
    name, unit = _QUANTITIES[column]
    return name[0].upper() + name[1:] + (f" ({unit})" if unit else "")


def _label_names(table: pd.DataFrame) -> pd.Series:
    return table["name"].where(table["name"] != "", table["label"].map(default_name))


def _values_by_label(table: pd.DataFrame, column: str) -> dict[str, pd.Series]:
    groups = table[column].groupby(_label_names(table), sort=False)
    return {name: values.dropna() for name, values in groups if values.notna().any()}


def result_sentence(table: pd.DataFrame, protocol: str, rejected: int = 0) -> str:
    cases, measured = table["case"].nunique(), table.loc[table["volume_ml"].notna(), "case"].nunique()
    sentence = "Measured " + (f"{measured:,} of " if measured < cases else "") + count(cases, "case")
    sentence += f", leaving out {rejected:,} rejected." if rejected else "."
    by_label, (name, unit) = _values_by_label(table, _MAIN[protocol]), _QUANTITIES[_MAIN[protocol]]
    if not 0 < len(by_label) <= _MOST_LABELS_IN_SENTENCE:
        return sentence
    parts = [
        f"{number(values.median())} {unit}" + (f" for {label}" if table["label"].nunique() > 1 else "")
        for label, values in by_label.items()
    ]
    return f"{sentence} The {'median ' * (measured > 1)}{name} is {', '.join(parts)}."


def _cohort_summary(table: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"Measure": _heading(column), "Label": label, "Cases": len(values)}
        | {"Mean": values.mean(), "SD": values.std(), "Median": values.median()}
        | {"Lower quartile": values.quantile(0.25), "Upper quartile": values.quantile(0.75)}
        for column in columns
        for label, values in _values_by_label(table, column).items()
    )


def _draw_profiles(axes: Any, cases: Sequence[pd.DataFrame], column: str) -> None:
    for case in cases[:_MOST_LINES]:
        style = {"color": GREY, "linewidth": 0.5, "alpha": 0.5} if len(cases) > 1 else {}
        axes.plot(case[column], case["depth_mm"], **style)
    if len(cases) > 1:
        depths = np.linspace(0, max(case["depth_mm"].max() for case in cases), 120)
        lines = pd.DataFrame([np.interp(depths, c["depth_mm"], c[column], np.nan, np.nan) for c in cases])
        lower, median, upper = (
            lines.quantile([0.25, 0.5, 0.75]).where(2 * lines.count() >= len(cases), axis=1).to_numpy()
        )
        axes.fill_betweenx(depths, lower, upper, color=PALETTE[0], alpha=0.25, linewidth=0, zorder=3)
        axes.plot(median, depths, color=PALETTE[0], zorder=4)
    if column != "fat_mean_hu":
        axes.set_xlim(left=0)
    axes.set_xlabel(_heading(column))
    axes.grid()


def profile_figure(profiles: pd.DataFrame, protocol: str) -> Picture:
    """The measures along the artery or airway, from the top down. `profiles` is profiles.csv.

    Of several labels, the lowest is drawn.
    """
    label = profiles["label"].min()
    cases = [rows for _, rows in profiles[profiles["label"] == label].groupby("case")]
    with new_figure(PAGE_MM, 72, fit=False) as figure:
        margins = {"left": 0.08, "right": 0.98, "bottom": 0.16, "top": 0.97, "wspace": 0.12}
        row = figure.subplots(1, 3, sharey=True, gridspec_kw=margins)
        for axes, column in zip(row, _PROFILES[protocol], strict=True):
            _draw_profiles(axes, cases, column)
        row[0].set(ylabel="Distance below the top (mm)", ylim=(row[0].get_ylim()[1], 0))
    caption = "Each axial level" + (f" of label {label}." if profiles["label"].nunique() > 1 else ".")
    if len(cases) > 1:
        lines = "single cases" if len(cases) <= _MOST_LINES else f"the first {_MOST_LINES} cases"
        caption += f" Grey: {lines}. Blue: the median and quartiles, where half of the cases or more reach."
    return inline(figure, caption, "profile")


def _example_figures(scan: Volume | None, regions: Mask) -> list[Picture]:
    figures = []
    if slices := cut(scan, [regions]):
        tiles = [part.labelled(0, list(regions.labels)) for part in slices]
        picture = sheet([tiles], [part.plane.capitalize() for part in slices], label_key(regions.labels))
        figures.append(
            replace(picture, caption="What was measured, in the scan's own planes.", name="example")
        )
    if regions.labels[1] == "vessel":  # The space would hide it.
        regions = Mask(data=regions.data == 1, grid=regions.grid, labels={1: "vessel"})
    return [*figures, panels.solids({"": regions})]


def measurements_report(
    table: pd.DataFrame,
    profiles: pd.DataFrame,
    protocol: str,
    *,
    columns: Sequence[str],
    sentence: str,
    caveats: Sequence[str],
    flags: Sequence[tuple[str, str, Sequence[str]]],
    example: tuple[str, Volume | None, Mask] | None,
    failed: Mapping[str, str],
) -> str:
    """The page for measurements.csv.

    Args:
        columns: Those that are summarised and shown.
        flags: Each flag that occurs, with its meaning and its cases.
        example: A typical case's id, its scan and the regions that were measured.
    """
    figures = [profile_figure(profiles, protocol)] if protocol in _PROFILES and not profiles.empty else []
    by_label = list(_values_by_label(table, _MAIN[protocol]).items())[:_MOST_LABELS_DRAWN]
    if by_label and table["case"].nunique() > 1:
        rows = [(label, values, values.median(), None) for label, values in by_label]
        dots = dot_rows(rows, _heading(_MAIN[protocol]))
        figures.append(inline(dots, "A dot for each case; the diamond is the median.", "distribution"))
    shown = table[["case", "label", *columns, *(["review"] if "review" in table else []), "flags"]]
    headings = {column: _heading(column) if column in columns else column.capitalize() for column in shown}
    recorded = [name for name in ("resampling", "resegmentation", "binning") if name in table]
    return render_page(
        "measurements.html",
        protocol=protocol,
        around_artery="fat_mean_hu" in table,
        settings={name: ", ".join(table[name].dropna().unique()) for name in recorded},
        sentence=sentence,
        caveats=caveats,
        summary=_cohort_summary(table, columns),
        figures=figures,
        example=example and (example[0], _example_figures(*example[1:])),
        flags=pd.DataFrame(
            {"Flag": flag, "Cases": len(cases), "Meaning": meaning, "Which": some_of(cases)}
            for flag, meaning, cases in flags
        ),
        cases=shown.assign(label=_label_names(table)).rename(columns=headings),
        problems=problem_sections(failed),
    )
