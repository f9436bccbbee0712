"""The sentences and sections that say how well readers, a model and their measurements agree."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from legonet.report import charts
from legonet.report.figures import Picture, inline
from legonet.report.page import Section, count, interval, number, render_page

_BETWEEN = {
    "intra-reader": "between a reader's own readings",
    "inter-reader": "between readers",
    "model against human": "between model and readers",
}
_VERDICTS = {
    "within": "the model lies within the readers' own spread",
    "outside": "the model agrees with the readers less well than they do themselves",
    "undecided": "these cases cannot tell whether the model lies within the readers' own spread",
}
_MOST_PLOTS = 16
_UNITS = {"ml": "mL", "mm": "mm", "mm2": "mm²", "hu": "HU"}
_HEADINGS = {
    "comparison": "Comparison",
    "sides": "Difference",
    "first": "First",
    "second": "Second",
    "name": "Label",
    "measure": "Measure",
    "cases": "Cases",
    "unmeasured": "Left out",
    "unchanged": "Unchanged",
    "dice": "Dice",
    "hd95_mm": "HD95, mm",
    "one_sided": "Label in one mask only",
    "added_ml": "Added, mL",
    "removed_ml": "Removed, mL",
    "bias": "Bias",
    "limits": "Limits of agreement",
    "icc": "ICC",
}


def _for_reading(table: pd.DataFrame) -> pd.DataFrame:
    """The columns that have a heading, each with its interval in brackets."""
    shown = table[[column for column in _HEADINGS if column in table]].copy()
    for column in shown:
        if f"{column}_low" in table:
            rows = table[[column, f"{column}_low", f"{column}_high"]].itertuples(index=False)
            decimals = 2 if column == "hd95_mm" else None
            shown[column] = [
                number(value, decimals) + ("" if pd.isna(bounds[0]) else _bracketed(bounds, decimals))
                for value, *bounds in rows
            ]
    return shown.rename(columns=_HEADINGS)


def _bracketed(bounds: Sequence[float], decimals: int | None) -> str:
    return " " + f"({interval(bounds, decimals)})".replace(" ", "\N{NO-BREAK SPACE}")


def _overall(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["label"].isna()]


def _without_repeats(table: pd.DataFrame) -> pd.DataFrame:
    """With one label, the row for all labels only repeats it."""
    return table.dropna(subset="label") if table["label"].nunique() == 1 else table


def readers_sentence(table: pd.DataFrame, summary: Mapping[str, Any]) -> str:
    *most, last = (f"{number(row.dice)} {_BETWEEN[row.comparison]}" for row in _overall(table).itertuples())
    means = f"{', '.join(most)} and {last}" if most else last
    verdict = f"; {_VERDICTS[spread['verdict']]}" if (spread := summary["model_against_readers"]) else ""
    return f"On {count(summary['cases'], 'case')}, mean Dice is {means}{verdict}."


def readers_report(
    table: pd.DataFrame,
    pairs: pd.DataFrame,
    scores: pd.DataFrame,
    summary: Mapping[str, Any],
    caveats: Sequence[str],
    extra: Sequence[Section],
) -> str:
    """For each label, `table` has a row for each comparison, and `pairs` for each pair of readings."""
    text = (
        "Intra-reader compares a reader's own readings. Inter-reader compares the readers' first readings. "
        "Model against human is the mean over every reading. Each figure is the mean over labels of the mean "
        "over cases; a label in only one mask of a pair has Dice 0 and no HD95.\n\n"
        f"{summary['conventions']['hd95']} {summary['conventions']['intervals']}"
    )
    sections = [Section("Agreement", text, _for_reading(_without_repeats(table)), [_dots(table, scores)])]
    if spread := summary["model_against_readers"]:
        sections.append(_spread_section(spread))
    sections.append(
        Section("Each pair of readings", table=_for_reading(_overall(pairs).drop(columns="name")))
    )
    context = {
        "sentence": readers_sentence(table, summary),
        "caveats": caveats,
        "sections": [*sections, *extra],
    }
    return render_page("sections.html", title="Agreement between readers", **context)


def _dots(table: pd.DataFrame, scores: pd.DataFrame) -> Picture:
    by_case = scores.groupby(["comparison", "case"])["dice"].mean()
    rows = [
        (row.comparison, by_case[row.comparison], row.dice, [row.dice_low, row.dice_high])
        for row in _overall(table).itertuples()
    ]
    return inline(charts.dot_rows(rows), name="agreement")


def _spread_section(spread: Mapping[str, Any]) -> Section:
    text = (
        f"On the {count(spread['cases'], 'case')} with both comparisons, the model's Dice against readers "
        f"is {number(spread['model_dice'])} and the {spread['yardstick']} Dice is "
        f"{number(spread['reader_dice'])}. The difference is {number(spread['difference'], 3)} (95% interval "
        f"{interval(spread['difference_ci95'], 3)}), so {_VERDICTS[spread['verdict']]}.\n\n"
        f"The model is called within that spread if the whole interval lies above -{spread['margin']:g}. "
        "Failing that, it is called outside if the whole interval lies below 0. The margin is a choice: set "
        "it with --margin before you look at the result."
    )
    return Section("Is the model within the readers' own spread?", text)


def corrections_sentence(table: pd.DataFrame) -> str:
    row = table.iloc[0]
    spread = (
        "" if pd.isna(row["dice_low"]) else f" (95% interval {interval([row['dice_low'], row['dice_high']])})"
    )
    return (
        f"Predictions and their corrections overlap with a mean Dice of {number(row['dice'])}{spread} on "
        f"{count(row['cases'], 'case')}; this is anchored on the prediction, and is not accuracy."
    )


def corrections_report(
    table: pd.DataFrame, summary: Mapping[str, Any], caveats: Sequence[str], extra: Sequence[Section]
) -> str:
    text = (
        "Someone who edits a prediction keeps much that they would have drawn otherwise, so this Dice is "
        "higher than one against an independent reader. It says how much correcting the predictions needed. "
        f"The cases are {summary['sample']}; those accepted as they were count as unchanged. Added and "
        "removed volumes are means per case.\n\n"
        f"{summary['conventions']['hd95']} {summary['conventions']['intervals']}"
    )
    shown = _for_reading(_without_repeats(table).drop(columns="comparison"))
    sections = [Section("Post-correction agreement", text, shown), *extra]
    context = {"sentence": corrections_sentence(table), "caveats": caveats, "sections": sections}
    return render_page("sections.html", title="Agreement of predictions with their corrections", **context)


def _quantity(measure: str) -> str:
    """`fat_volume_ml` is "fat volume, mL"."""
    name, _, unit = measure.rpartition("_")
    return (f"{name}, {_UNITS[unit]}" if unit in _UNITS else measure).replace("_", " ")


def _plot(row: Any, values: pd.DataFrame) -> Picture:
    both = values[(values["label"] == row["label"]) & (values["measure"] == row["measure"])]
    sides, quantity = f"{row['first']} − {row['second']}", _quantity(row["measure"])
    plot = charts.bland_altman(both["first"], both["second"], row, quantity, sides)
    return inline(plot, f"{row['name']}: {quantity}.", f"bland-altman-{row['label']}-{row['measure']}")


def measurements_section(
    protocol: str, table: pd.DataFrame, values: Mapping[tuple[str, str], pd.DataFrame]
) -> Section:
    """`table` has a row for each pair, label and measure; `values` has each pair's `first` and `second`."""
    # The plots of one quantity stay together, so that a long table does not leave the model without any.
    table = table.iloc[table.groupby(["label", "measure"], sort=False).ngroup().argsort(kind="stable")]
    plotted = table[table["lower_limit"].notna()]
    plots = [
        _plot(row, values[row["first"], row["second"]]) for _, row in plotted.head(_MOST_PLOTS).iterrows()
    ]
    text = (
        "The bias is the mean of the differences, and 95% of differences are expected within the limits "
        "of agreement: the plots' solid and dashed lines. ICC is ICC(2,1), for absolute agreement of single "
        "measurements. Brackets hold 95% intervals. A case that only one of the two has a value for, as when "
        "a label was missed, is left out and counted. measurement_agreement.csv has every measure."
    )
    if len(plotted) > _MOST_PLOTS:
        text += f" The first {_MOST_PLOTS} rows are plotted."
    limits = [interval(bounds) for bounds in table[["lower_limit", "upper_limit"]].to_numpy().tolist()]
    sides = (table["first"] + " − " + table["second"]).str.replace(" ", "\N{NO-BREAK SPACE}")
    shown = table.assign(sides=sides, limits=limits, measure=table["measure"].map(_quantity))
    title = f"Agreement of the {protocol} measurements"
    return Section(title, text, _for_reading(shown.drop(columns=["first", "second"])), plots)
