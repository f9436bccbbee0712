"""Finding labelled cases with their test set, and reading them once."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from legonet.api._workshop import Workshop
from legonet.core.errors import InputError
from legonet.core.files import digest, file_digest
from legonet.io.cases import Dataset, find_data, input_key
from legonet.io.checks import check_data
from legonet.io.folds import Splits

log = logging.getLogger(__name__)


def as_share(test: Any) -> float | None:
    text = str(test).strip() if isinstance(test, str | float | int) else ""
    number = text.removesuffix("%").replace(",", ".")
    if not number.replace(".", "", 1).isdecimal() or Path(text).exists():
        return None
    return float(number) / (100 if text.endswith("%") else 1)


def find_with_test(
    data: Any, test: Any, series: str | None, labels: Sequence[str]
) -> tuple[Dataset, set[str]]:
    """Test cases join the data set, so that they get its checks, its label numbers and its patients."""
    dataset = find_data(data, series=series, labels=labels)
    if test is None:
        return dataset, set()
    extra, taken = (
        find_data(test, series=series, labels=labels),
        {case.id.casefold() for case in dataset.cases},
    )
    if dataset.declared and extra.declared and not extra.declared.items() <= dataset.declared.items():
        raise InputError(
            f"The test set numbers its labels {extra.declared}, and the data {dataset.declared}. "
            "Give both the same numbers and names in dataset.json."
        )
    patients = {case.identity: case.patient for case in dataset.cases if case.identity}
    cases = [
        replace(
            case,
            id=f"test-{case.id}" if case.id.casefold() in taken else case.id,
            patient=patients.get(case.identity or "", f"test-{case.patient}"),
        )
        for case in extra.cases
    ]
    joined = replace(dataset, cases=dataset.cases + cases, problems=dataset.problems + extra.problems)
    return joined, {case.id for case in cases}


def read_checked(shop: Workshop, dataset: Dataset) -> Dataset:
    with shop.reading(dataset.cases) as keep:
        checked = check_data(dataset, visit=keep)
    checked.log()
    checked.raise_errors()
    log.info(checked.dataset.grouping)
    shop.voxel_keys = checked.voxel_keys
    return checked.dataset


def data_settings(dataset: Dataset, splits: Splits | None, labels: Sequence[str]) -> dict[str, Any]:
    """How an output folder remembers its data."""
    in_file = isinstance(splits, str | Path) and Path(splits).is_file()
    return {
        "data": digest([(c.id, c.patient, c.site, c.corrected, input_key(c)) for c in dataset.cases]),
        "--splits": file_digest(Path(str(splits))) if in_file else digest(splits or dataset.splits),
        "--label": list(labels),
    }
