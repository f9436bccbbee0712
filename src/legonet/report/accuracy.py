"""The page that says how good a set of predictions is: `train`'s report, and `evaluate`'s."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from legonet.core.image import Mask, Volume
from legonet.report import charts, panels
from legonet.report.figures import Picture, inline
from legonet.report.page import Section, count, interval, number, render_page

__all__ = ["Section", "TrainingStory", "accuracy_report", "result_sentence"]

Load = Callable[[str], tuple[Volume | None, Mask, Mask]]

_FEW_PATIENTS = 10
_MOST_LABELS_CHARTED = 20
_MOST_SCORE_ROWS = 600
_CASE_COLUMNS = {
    "case": "Case",
    "site": "Site",
    "fold": "Fold",
    "name": "Label",
    "dice": "Dice",
    "precision": "Precision",
    "recall": "Recall",
    "hd95_mm": "HD95, mm",
    "reference_ml": "Reference, mL",
    "predicted_ml": "Predicted, mL",
    "remark": "Remark",
}


@dataclass(frozen=True)
class TrainingStory:
    """How a model came about. `curve` has the columns fold, stage, step, seconds and loss."""

    plan: Sequence[tuple[str, Any, str]]  # setting, value, reason
    curve: pd.DataFrame
    methods: str


def result_sentence(summary: Mapping[str, Any]) -> str:
    """The result for someone who reads nothing else."""
    if summary.get("dice") is None:
        if summary.get("cases"):
            return "No label is in any reference or prediction, so there is no score."
        return "No case was scored, so the accuracy is unknown."
    spread = f" (95% interval {interval(summary['dice_ci95'])})" if summary["dice_ci95"] else ""
    cases = count(summary["cases"], "case")
    if summary["patients"] != summary["cases"]:
        cases += f" from {count(summary['patients'], 'patient')}"
    failures = "no label missed or invented"
    if summary["missed"] or summary["invented"]:
        drawn = sum(label["cases"] - label["invented"] for label in summary["labels"])
        failures = (
            f"{summary['missed']:,} of {count(drawn, 'label')} missed and {summary['invented']:,} invented"
        )
    return f"Mean Dice is {number(summary['dice'])}{spread} on {cases}, with {failures}."


def accuracy_report(
    scores: pd.DataFrame,
    summary: Mapping[str, Any],
    load: Load,
    *,
    title: str,
    caveats: Sequence[str] = (),
    training: TrainingStory | None = None,
    extra: Sequence[Section] = (),
) -> str:
    """The whole page, as HTML.

    Args:
        scores: What `summarise` was given. It may be empty.
        load: From a case's id to its scan, reference and prediction, on one grid. Three cases are loaded.
        caveats: Shown right under the result.
    """
    scored = summary.get("dice") is not None
    if scored and summary["patients"] < _FEW_PATIENTS:
        few = count(summary["patients"], "patient")
        caveats = [*caveats, f"With only {few}, the true accuracy may lie well outside any interval here."]
    curve = None if training is None or training.curve.empty else charts.learning_curve(training.curve)
    return render_page(
        "accuracy.html",
        title=title,
        sentence=result_sentence(summary),
        caveats=caveats,
        summary=summary,
        results=_results(scores, summary, load) if scored else None,
        training=training,
        plan=training and pd.DataFrame(training.plan, columns=["Setting", "Value", "Reason"], dtype=object),
        curve=curve,
        extra=extra,
    )


def _results(scores: pd.DataFrame, summary: Mapping[str, Any], load: Load) -> dict[str, Any]:
    labels = summary["labels"]
    return {
        "labels": _table(labels, "name", "Label"),
        "details": _details(labels),
        "sites": _table(summary["sites"], "site", "Site"),
        "folds": _table(summary["folds"], "fold", "Fold"),
        "chart": _dice_chart(scores, labels),
        "examples": _examples(scores, {label["label"]: label["name"] for label in labels}, load),
        "cases": _case_table(scores),
        "most_rows": _MOST_SCORE_ROWS,
    }


def _table(entries: Sequence[Mapping[str, Any]], key: str, heading: str) -> pd.DataFrame:
    return pd.DataFrame(
        {
            heading: str(entry[key]),
            "Cases": entry["cases"],
            "Dice": entry["dice"],
            "Dice, 95% interval": interval(entry["dice_ci95"]),
            "HD95, mm": entry["hd95_mm"],
            "HD95, 95% interval": interval(entry["hd95_mm_ci95"], 2),
            "Missed": entry["missed"],
            "Invented": entry["invented"],
        }
        for entry in entries
    )


def _details(labels: Sequence[Mapping[str, Any]]) -> pd.DataFrame:
    headings = {
        "name": "Label",
        "precision": "Precision",
        "recall": "Recall",
        "mean_surface_mm": "Mean surface distance, mm",
        "surface_dice": "Surface Dice",
        "volume_error_ml": "Volume error, mL",
        "missed": "Missed",
        "invented": "Invented",
        "lesions": "Lesions",
        "lesions_found": "Lesions found",
        "lesions_false": "False lesions",
    }
    return pd.DataFrame(labels)[list(headings)].rename(columns=headings)


def _dice_chart(scores: pd.DataFrame, labels: Sequence[Mapping[str, Any]]) -> Picture:
    shown = [label for label in labels if label["dice"] is not None]
    caption = "Dice of every case."
    if len(shown) > _MOST_LABELS_CHARTED:
        shown = sorted(shown, key=lambda label: label["dice"])[:_MOST_LABELS_CHARTED]
        caption = f"Dice of every case, for the {_MOST_LABELS_CHARTED} labels with the lowest means."
    dice, values = scores["dice"].to_numpy(float), scores["label"].to_numpy()
    chart = charts.dot_rows(
        [(e["name"], dice[values == e["label"]], e["dice"], e["dice_ci95"]) for e in shown]
    )
    return inline(chart, f"{caption} {chart.caption}", "dice")


def _examples(scores: pd.DataFrame, names: Mapping[int, str], load: Load) -> list[tuple[str, list[Picture]]]:
    """The worst, median and best cases by their mean Dice. A case with no prediction has nothing to show."""
    if "problem" in scores:
        scores = scores[scores["problem"].fillna("") == ""]
    ranked = scores.groupby("case")["dice"].mean().dropna().sort_values(kind="stable")
    last = len(ranked) - 1
    places = {last // 2: "Median", last: "Best", 0: "Worst" if last else "Only"} if last >= 0 else {}
    examples = []
    for place, rank in sorted(places.items()):
        case = ranked.index[place]
        scan, reference, prediction = load(case)
        prediction = panels.as_scored(prediction, reference)
        pictures = [
            panels.four_columns(scan, reference, prediction, labels=names),
            panels.solids({"Prediction": prediction, "Reference": reference}, labels=names),
        ]
        heading = f"{rank} case: {case}, Dice {number(ranked.iloc[place])}"
        examples.append((heading, [inline(p, name=f"{rank.lower()}-{p.name}") for p in pictures]))
    return examples


def _case_table(scores: pd.DataFrame) -> pd.DataFrame:
    rows = scores[scores["dice"].notna()].sort_values("dice", kind="stable")
    remarks = rows["outcome"].replace("scored", "")
    if "problem" in rows:
        remarks = remarks.mask(rows["problem"].fillna("") != "", "no usable prediction")
    rows = rows.assign(remark=remarks)
    alike = [column for column in ("site", "fold") if column in rows and rows[column].nunique() < 2]
    return rows[[c for c in _CASE_COLUMNS if c in rows and c not in alike]].rename(columns=_CASE_COLUMNS)
