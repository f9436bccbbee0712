"""A comparison's tables as a reader wants them, for the page, the terminal, Markdown and LaTeX."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from legonet.report.page import BLANK, interval, number

Captioned = tuple[str, pd.DataFrame]

_LEVEL = 0.05
_SCORES = {"dice": "Dice", "precision": "Precision", "recall": "Recall", "hd95_mm": "HD95, mm"}
_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
    "±": r"$\pm$",
    "[": "{[}",  # After the end of a row, these two would be read as its options.
    "*": "{*}",
    BLANK: "--",
}


def _spread(mean: float, sd: float, decimals: int) -> str:
    return number(mean, decimals) + ("" if pd.isna(sd) else f" ± {number(sd, decimals)}")


def _p(value: float) -> str:
    return "<0.0001" if value < 0.0001 else number(value, 4)


def _signed(value: float) -> str:
    return BLANK if pd.isna(value) else f"{value:+z.4f}"


def _numbered(table: pd.DataFrame) -> dict[str, Any]:
    return {"No.": range(1, len(table) + 1), "Method": table["method"].tolist()}


def _remark(row: Any) -> str:
    if row.status == "failed":
        return f"Failed. {row.problem}"
    counts = [f"{n} {kind}" for kind, n in (("missed", row.missed), ("invented", row.invented)) if n]
    return ", ".join(["not converged"] * (not row.converged) + counts)


def scores_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = _numbered(table)
    for metric, heading in _SCORES.items():
        pairs = zip(table[metric], table[f"{metric}_sd"], strict=True)
        columns[heading] = [_spread(mean, sd, 2 if metric == "hd95_mm" else 3) for mean, sd in pairs]
    return pd.DataFrame(columns | {"Remark": [_remark(row) for row in table.itertuples()]})


def costs_table(table: pd.DataFrame) -> pd.DataFrame:
    columns = {
        "Parameters, M": table["parameters"].astype("Float64") / 1e6,
        "GMACs": table["gmacs"],
        "Input": table["input"],
        "Steps": table["steps"],
        "Seconds": table["seconds"],
        "Memory, GiB": table["peak_memory_gib"],
        "GPU memory, GiB": table["peak_gpu_gib"],
    }
    costs = pd.DataFrame(_numbered(table) | {name: column.array for name, column in columns.items()})
    return costs[(table["status"] == "done").to_numpy()].dropna(axis=1, how="all")


def tests_table(tests: pd.DataFrame) -> pd.DataFrame:
    """Of methods, or of the levels of factors."""
    factor = {"Factor": tests["factor"]} if "factor" in tests else {}
    columns = {
        "A": tests["a"],
        "B": tests["b"],
        "Dice, A minus B": tests["difference"].map(_signed),
        "p, papers' test": tests["p_folds"].map(_p),
        "p, corrected": tests["p_corrected_holm"].map(_p),
        "p, by patient": tests["p_patients_holm"].map(_p),
        "95% interval, by patient": [
            interval(ends, 4) for ends in tests[["ci95_low", "ci95_high"]].to_numpy()
        ],
        "Verdict": tests["verdict"],
    }
    return pd.DataFrame(factor | columns)


def matrix_table(table: pd.DataFrame, tests: pd.DataFrame) -> pd.DataFrame:
    """The papers' p above the diagonal, and below it the larger of the two that the verdict rests on."""
    place = {name: n for n, name in enumerate(table["method"])}
    cells = [[""] * len(place) for _ in place]
    for test in tests.itertuples():
        a, b = place[test.a], place[test.b]
        cells[a][b] = _p(test.p_folds) + "*" * bool(test.p_folds < _LEVEL)
        shown = test.verdict.endswith(" is better")
        cells[b][a] = _p(max(test.p_corrected_holm, test.p_patients_holm)) + "*" * shown
    matrix = pd.DataFrame(_numbered(table)).join(pd.DataFrame(cells).rename(columns=lambda n: str(n + 1)))
    failed = [n for n, status in enumerate(table["status"]) if status == "failed"]
    return matrix.drop(index=failed, columns=[str(n + 1) for n in failed])


def brief(table: pd.DataFrame) -> str:
    """The last round, a line for each method."""
    rows = scores_table(table[table["round"] == table["round"].max()])
    width = rows["Method"].str.len().max()
    lines = rows[["Method", "Dice", "Remark"]].to_numpy()
    return "\n".join(f"  {name:{width}}  Dice {dice}  {remark}".rstrip() for name, dice, remark in lines)


def _text_rows(table: pd.DataFrame) -> list[list[str]]:
    return [[number(cell) for cell in row] for row in [table.columns, *table.itertuples(index=False)]]


def _markdown(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", " ".join(text.split()))


def as_markdown(tables: Sequence[Captioned]) -> str:
    parts = []
    for caption, table in tables:
        head, *body = ([_markdown(cell) for cell in row] for row in _text_rows(table))
        rows = [head, ["---"] * len(head), *body]
        parts += [_markdown(caption), "\n".join(f"| {' | '.join(row)} |" for row in rows)]
    return "\n\n".join(parts) + "\n"


def _latex(text: str) -> str:
    return " ".join(text.split()).translate(str.maketrans(_LATEX))


def as_latex(tables: Sequence[Captioned]) -> str:
    lines = [r"% Needs \usepackage{booktabs}."]
    for caption, table in tables:
        head, *body = (" & ".join(map(_latex, row)) + r" \\" for row in _text_rows(table))
        columns = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
        lines += ["", r"\begin{table}", r"\centering\small", rf"\caption{{{_latex(caption)}}}"]
        lines += [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", head, r"\midrule", *body, r"\bottomrule"]
        lines += [r"\end{tabular}", r"\end{table}"]
    return "\n".join(lines) + "\n"
