"""`agree`: how well readers agree with themselves, with one another and with a model."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from legonet.analysis.agreement import MARGIN_DICE
from legonet.api import _corrections, _observers
from legonet.api._mask_sets import MaskSet, Readings, remembered
from legonet.api._study import Agreement, Options
from legonet.core.errors import InputError
from legonet.core.files import output_folder
from legonet.io.sources import PathLike


def agree(
    readers: Mapping[str, Any] | Sequence[Any] = (),
    *,
    model: Any = None,
    corrected: Any = None,
    random_sample: bool = False,
    out: PathLike | None = None,
    scans: Any = None,
    labels: Sequence[str] = (),
    series: str | None = None,
    protocol: str | None = "volume",
    mask_is: str | None = None,
    levels: PathLike | None = None,
    margin: float = MARGIN_DICE,
    consensus: bool = True,
) -> Agreement:
    """Compare readers' masks of the same cases, or a model's predictions with their corrections.

    Args:
        readers: `{"senior": [first, second], "junior": masks}`, or a list of "NAME=DIR" or (name, masks).
            Masks are a folder, a CSV, DATA, or a dict of Masks by case.
        model: Predicted masks.
        corrected: Instead of readers: the edited predictions, or the output folder of `review`.
        random_sample: The folder of corrections holds a random sample of the cohort, and not all of it.
        out: A folder for agreement.csv, report.html, the other tables and the consensus masks.
        protocol: Which of `measure`'s numbers to compare, with its options `mask_is` and `levels`.
        margin: How far below the readers' own Dice the model may lie and count as within their spread.
    """
    readings = _readings(readers)
    _require_a_comparison(readings, model, corrected)
    if not 0 <= margin < 1:
        raise InputError(f"--margin is {margin}. Give a difference in Dice, such as {MARGIN_DICE}.")
    options = Options(scans, labels, series, protocol, mask_is, levels)
    predicted = None if model is None else MaskSet.find(model, series, labels)
    if predicted and corrected is not None:
        run = partial(_corrections.run, predicted, corrected, random_sample, options)
    else:
        found = {
            name: [MaskSet.find(masks, series, labels) for masks in own] for name, own in readings.items()
        }
        run = partial(_observers.run, found, predicted, margin, consensus, options)

    inputs = {"--reader": Readings(readings), "--model": model, "--corrected": corrected, "--levels": levels}
    chosen = {"--label": labels, "--protocol": protocol, "--mask-is": mask_is, "--margin": margin}
    settings = remembered(inputs, out) | chosen | {"--series": series}
    with nullcontext() if out is None else output_folder(out, "agree", settings) as folder:
        return run(folder)


def _readings(readers: Mapping[str, Any] | Sequence[Any]) -> dict[str, list[Any]]:
    if isinstance(readers, Mapping):
        return {name: list(own) if isinstance(own, list | tuple) else [own] for name, own in readers.items()}
    readings = defaultdict(list)
    for item in [readers] if isinstance(readers, str) else readers:
        name, masks = _name_and_folder(item) if isinstance(item, str) else item
        readings[name].append(masks)
    return readings


def _name_and_folder(option: str) -> tuple[str, Path]:
    name, _, folder = option.partition("=")
    if not name.strip() or not folder:
        raise InputError(f"--reader {option!r} needs a name and a folder, as in --reader senior=masks_a.")
    return name.strip(), Path(folder)


def _require_a_comparison(readings: Mapping[str, Sequence[Any]], model: Any, corrected: Any) -> None:
    if corrected is not None and (readings or model is None):
        raise InputError(
            "--corrected goes with --model and without --reader: a correction is not an independent reading."
        )
    if corrected is None and sum(map(len, readings.values())) + (model is not None) < 2:
        raise InputError(
            "There is nothing to compare. Give --reader NAME=DIR twice or more, or --model DIR with --reader "
            "or --corrected."
        )
