"""Rows of many cases as one table, and what shows only when they are side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from legonet.analysis.measure.case import HEADLINES, make_row
from legonet.analysis.measure.findings import Findings, Flag

Rows = Sequence[Mapping[str, Any]]
_LAST_COLUMNS = ("review", "flags", "notes", "problem")
_SAME_SPACING = 0.05  # Voxel sides within this share of one another count as one size.


def cohort_table(
    rows: Mapping[str, Rows], failed: Mapping[str, str], protocol: str, names: Mapping[int, str]
) -> pd.DataFrame:
    """A row for every case and every label that any case has. Those without numbers are flagged."""
    # A mask with nothing in it cannot know its label, and calls it 1.
    found = {row["label"]: row["name"] for own in rows.values() for row in own if row["flags"] != Flag.EMPTY}
    labels = dict(sorted((found | dict(names)).items())) or {1: ""}
    complete = []
    for case in sorted([*rows, *failed]):
        own = {row["label"]: row for row in rows.get(case, ())}
        blank = Findings(flags={Flag.FAILED if case in failed else Flag.EMPTY: True})
        for label, name in labels.items():
            row = own.get(label) or make_row(label, name, protocol, blank)
            complete.append({"case": case, **row, "problem": failed.get(case, "")})
    table = pd.DataFrame(complete)
    fullest = max(complete, key=len)
    columns = [name for name in dict.fromkeys([*fullest, *table]) if name not in _LAST_COLUMNS]
    table = table[columns + [name for name in _LAST_COLUMNS if name in table]]
    table = table.fillna({name: "" for name in _LAST_COLUMNS if name in table})
    if "kvp" in table and table["kvp"].nunique() > 1:
        _add_flag(table, table["fat_mean_hu"].notna(), Flag.MIXED_KVP)
    if "voxel_mm" in table:
        sides = table["voxel_mm"].dropna().str.split(" x ", expand=True).astype(float)
        if (sides.max() > (1 + _SAME_SPACING) * sides.min()).any():
            _add_flag(table, table["voxel_mm"].notna(), Flag.MIXED_SPACING)
    return table


def _add_flag(table: pd.DataFrame, where: pd.Series, flag: Flag) -> None:
    table.loc[where, "flags"] = (table.loc[where, "flags"] + f"; {flag}").str.removeprefix("; ")


def flagged_cases(table: pd.DataFrame) -> dict[Flag, list[str]]:
    """The cases with each flag that occurs."""
    cases = {flag: table.loc[table["flags"].str.contains(flag, regex=False), "case"] for flag in Flag}
    return {flag: list(dict.fromkeys(own)) for flag, own in cases.items() if len(own)}


def typical_row(table: pd.DataFrame, protocol: str) -> pd.Series | None:
    """The first label's row whose main number is the median, among unflagged rows if there are any."""
    measured = table[table["volume_ml"].notna()]
    if measured.empty:
        return None
    rows = measured[measured["label"] == measured["label"].min()]
    rows = rows if (rows["flags"] != "").all() else rows[rows["flags"] == ""]
    return rows.sort_values(HEADLINES[protocol][0], kind="stable").iloc[len(rows) // 2]


def plausibility(table: pd.DataFrame) -> pd.Series:
    """By case, from 0 to 1: how like the others its mask is, for masks that come with no quality estimate.

    It is the worst label's share of voxels in one piece, times its volume's likeness to the cohort's median.
    `table` is that of the volume protocol. Labels that most cases lack do not count against a case.
    """
    volume = table["volume_ml"].fillna(0)
    usual = volume.groupby(table["label"]).transform("median")
    likeness = (np.minimum(volume, usual) / np.maximum(volume, usual)).where(usual > 0, 1)
    whole = table["largest_component_share"].fillna(1) if "largest_component_share" in table else 1
    return (likeness * whole).groupby(table["case"]).min() * (volume.groupby(table["case"]).sum() > 0)
