"""`review`: a page on which to accept or reject masks, worst first, and the files to correct them in."""

from __future__ import annotations

import json
import random
import secrets
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from legonet.analysis.measure import measure_case
from legonet.analysis.measure.cohort import cohort_table, plausibility
from legonet.api import _mask_sets as sets
from legonet.api._editing import export_for_editing, reader_of, write_corrected_list
from legonet.api._mask_reader import MaskReader
from legonet.api._mask_sets import MaskSet
from legonet.api._saved import remove_outdated, saved_or_made, write_private_key
from legonet.core.errors import InputError, require_choice
from legonet.core.files import OutputFolder, digest, output_folder, write_atomically
from legonet.io.cases import Case
from legonet.io.keys import input_key, source_key
from legonet.io.labels import default_name
from legonet.io.levels import Levels
from legonet.io.reviews import RECORD, Review, mask_key, read_review
from legonet.io.sources import MaskSource, PathLike, describe
from legonet.io.tables import parse_flag, parse_number, read_rows
from legonet.report.review import LIBRARY, library, review_page
from legonet.report.review_data import case_script

_PREDICT_COLUMNS = ("status", "quality", "flags", "seen_in_training")


def review(
    predictions: Any,
    *,
    scans: Any = None,
    out: PathLike,
    sample: int | None = None,
    seed: int = 0,
    edit: str = "rejected",
    labels: Sequence[str] = (),
    series: str | None = None,
) -> pd.DataFrame:
    """Make the review page, and act on the decisions and corrections that `out` holds by now.

    Args:
        predictions: The output of `predict`, or masks from any tool.
        scans: The scans of the same names, unless `predictions` is DATA.
        out: The review's folder. Call again once decisions.csv has been moved into it, and after editing.
        sample: Review only this many cases, drawn at random with `seed`.
        edit: Which cases to write out for 3D Slicer or ITK-SNAP: "rejected" or "all".

    Returns:
        A row for each case, worst first. One that cannot be shown has its reason under `problem`.
    """
    require_choice("--edit", edit, ["rejected", "all"])
    found = MaskSet.find(predictions, series, labels)
    cohort = sets.with_scans(found.cases, scans, series)
    if not any(case.scans for case in cohort.values()):
        raise InputError("A review shows each mask on its scan. Give the scans with --scans.")
    if sample is not None and not 1 <= sample <= len(cohort):
        raise InputError(f"--sample must be from 1 to {len(cohort)}, the number of cases, not {sample}.")
    cases = {name: cohort[name] for name in _drawn(sorted(cohort), sample, seed)}
    drawn_from = None if sample is None else len(cohort)
    settings = sets.remembered({"predictions": predictions, "--scans": () if scans is None else scans}, out)
    options = {"--label": labels, "--series": series, "--sample": sample and sorted(cases)}
    with output_folder(out, "review", settings | options) as folder:
        try:
            return _run(folder, found, cases, labels, drawn_from, edit)
        except InputError:
            if not (folder.path / "viewer").exists():  # Nothing was made, so other options may be tried.
                (folder.path / RECORD).unlink(missing_ok=True)
            raise


def _run(
    folder: OutputFolder,
    found: MaskSet,
    cases: Mapping[str, Case],
    labels: Sequence[str],
    drawn_from: int | None,
    edit: str,
) -> pd.DataFrame:
    sources = found.sources
    estimates = _estimates(found)
    review_id = _record(folder, {name: sources[name] for name in cases}, drawn_from is not None)
    state = read_review(folder.path)
    reader = reader_of(found, state, labels)
    prepare = partial(_prepared, folder=folder, cases=cases, reader=reader, state=state)
    done, failed = sets.for_each_case(prepare, list(cases), "Preparing")
    volumes = cohort_table({name: done[name]["rows"] for name in done}, {}, "volume", reader.names)
    names = {int(label): name or default_name(label) for label, name in volumes[["label", "name"]].to_numpy()}
    table, order = _worst_first(volumes, estimates, state)
    if drawn_from:
        order = f"A random sample of {len(cases):,} from {drawn_from:,}. {order}"
    shown = table.assign(file=table["case"].map(_script_name))
    folder.write(LIBRARY, library())
    remove_outdated(folder, "viewer", {LIBRARY, *shown["file"]})
    folder.write("report.html", review_page(shown, names, review_id=review_id, order=order))

    wanted = (done.keys() if edit == "all" else done.keys() & state.rejected) - state.edited.keys()
    export = partial(export_for_editing, folder=folder, cases=cases, reader=reader, labels=names)
    failed |= sets.for_each_case(export, sorted(wanted), "Exporting")[1]
    write_corrected_list(folder, cases, state.edited)
    write_private_key(folder, cases.values())
    unpredicted = {name for name, row in estimates.items() if row["status"] == "failed"} - sources.keys()
    sets.log_problems(failed, sets.listed(unpredicted, "Not shown, because the prediction failed"))
    if unshown := [name for name in failed if name not in done]:
        blanks = pd.DataFrame({"case": unshown, "flags": "failed", "decision": "", "corrected": False})
        table = pd.concat([table, blanks], ignore_index=True)
    return table.drop(columns="mask_key").assign(problem=[failed.get(name, "") for name in table["case"]])


def _drawn(ids: list[str], sample: int | None, seed: int) -> list[str]:
    return ids if sample is None else sorted(random.Random(seed).sample(ids, sample))


def _estimates(masks: MaskSet) -> dict[str, dict[str, Any]]:
    """What `predict` wrote about each case, in the table beside its masks."""
    estimates = {}
    for table in masks.tables_beside():
        for line, row in read_rows(table, ["case"], _PREDICT_COLUMNS).items():
            where = f"{describe(table)}, line {line}"
            seen = "seen in training" if parse_flag(row["seen_in_training"], where) else ""
            estimates[row["case"]] = {
                "status": row["status"],
                "quality": parse_number(row["quality"], where) if row["quality"] else None,
                "flags": [*row["flags"].split("; "), seen],
            }
    return estimates


def _record(folder: OutputFolder, sources: Mapping[str, MaskSource], random_sample: bool) -> str:
    """Note which masks are under review, and return the review's lasting id."""
    path = folder.path / RECORD
    review_id = json.loads(path.read_bytes())["id"] if path.is_file() else secrets.token_hex(8)
    keys = {name: mask_key(source) for name, source in sources.items()}
    write_atomically(path, json.dumps({"id": review_id, "random_sample": random_sample, "masks": keys}))
    return str(review_id)


def _script_name(case: str) -> str:
    return f"viewer/{digest(case)[:16]}.js"


def _prepared(
    name: str, *, folder: OutputFolder, cases: Mapping[str, Case], reader: MaskReader, state: Review
) -> dict[str, Any]:
    """Write the voxels that the page shows, which are the correction's if there is one, and measure them."""
    case, file = cases[name], _script_name(name)
    source = state.edited.get(name, case.mask)
    if not case.scans or source is None:
        raise InputError("No scan has this case's name. Add it to --scans.")

    def make() -> dict[str, Any]:
        scan, (mask,) = reader.together(case, [source], with_scan=True)
        assert scan is not None
        folder.write(file, case_script(file, scan, mask))
        return {"rows": measure_case(mask, None, "volume").rows, "files": [file]}

    return saved_or_made(folder, name, [input_key(case), source_key(source), reader.names], make)


def _worst_first(
    volumes: pd.DataFrame, estimates: Mapping[str, Mapping[str, Any]], state: Review
) -> tuple[pd.DataFrame, str]:
    """The cases in order, and a sentence on that order. A case without an estimate comes first."""
    estimated = any(estimates.get(name, {}).get("quality") is not None for name in volumes["case"])
    likeness, rows = plausibility(volumes), []
    by_case = volumes.groupby("case")
    total_ml, own_flags = by_case["volume_ml"].sum(), by_case["flags"].agg(list)
    for name in total_ml.index:
        estimate, levels = estimates.get(name, {}), state.levels.get(name, Levels())
        flags = estimate.get("flags", []) + [
            "a label is missing" if flag == "empty mask" and total_ml[name] else flag
            for flag in own_flags[name]
        ]
        rows.append(
            {
                "case": name,
                "quality": estimate.get("quality") if estimated else likeness[name],
                "volume_ml": total_ml[name],
                "flags": "; ".join(filter(None, dict.fromkeys(flags))),
                "decision": state.decisions.get(name, ""),
                "corrected": name in state.edited,
                "upper_mm": levels.upper_mm,
                "lower_mm": levels.lower_mm,
                "mask_key": state.mask_keys[name],
            }
        )
    table = pd.DataFrame(rows).astype({"quality": float, "upper_mm": float, "lower_mm": float})
    order = "the model's quality estimate" if estimated else "how usual each mask's volume and pieces are"
    table = table.sort_values("quality", na_position="first", kind="stable", ignore_index=True)
    return table, f"Worst first, by {order} (0 to 1)."
