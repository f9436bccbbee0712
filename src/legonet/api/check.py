"""List every problem in a data set, before any training."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError
from legonet.core.files import write_atomically
from legonet.core.tables import to_csv
from legonet.io.cases import find_data
from legonet.io.checks import Checked, check_data
from legonet.io.dataset import Dataset, Problem
from legonet.io.sources import PathLike, describe, existing

log = logging.getLogger(__name__)


def check(
    data: Any,
    *,
    labels: Sequence[str] = (),
    series: str | None = None,
    write_cases: PathLike | None = None,
) -> Checked:
    """Read every scan and mask. The result's `problems` lists all that is wrong; they are not raised.

    Args:
        labels: Which structures to take, as in `rima=Segment_1,RIMA`. Where they overlap, the first wins.
        series: Which DICOM series to take from each study.
        write_cases: Instead, pair the series and masks of a DICOM export by their headers, and write that
            as a CSV to edit and then give as the data. The result's `table` is that list.
    """
    if write_cases is not None:
        return _list_cases(data, series, Path(write_cases).expanduser())
    checked = check_data(find_data(data, series=series, labels=labels))
    log.info(checked.dataset.grouping)
    checked.log()
    return checked


def _list_cases(export: Any, series: str | None, out: Path) -> Checked:
    from legonet.io.dicom.listing import list_pairs

    if not isinstance(export, str | os.PathLike):
        raise InputError("--write-cases needs the folder of a DICOM export.")
    problems: list[Problem] = []
    table = list_pairs(existing(export), series, out.parent, problems)
    text = to_csv(table).encode()
    if out.exists() and (out.is_dir() or out.read_bytes() != text):
        raise InputError(f"{describe(out)} already exists, and may hold your edits. Give another name.")
    write_atomically(out, text)
    listed = Checked(Dataset(cases=[], labels={}, modalities=()), problems, {}, table)
    listed.log()
    return listed
