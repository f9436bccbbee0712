"""`pretrain`: learning from scans without masks, for `train --init`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from legonet.api._requests import read_request, request_settings
from legonet.api._runs import REPORT_FILE, Run
from legonet.api._saved import write_private_key
from legonet.api._workshop import PREVIEW_FILE, Workshop, once, open_workshop
from legonet.core.durations import Clock
from legonet.core.errors import InputError, require_choice
from legonet.core.files import digest
from legonet.core.image import Volume
from legonet.core.methods import Options
from legonet.core.progress import progress
from legonet.core.threads import in_threads
from legonet.engine.model import Model
from legonet.engine.plan.request import TASKS
from legonet.io.cases import Case, find_data, find_scans, input_key, load_scan, patient_identity, voxel_key
from legonet.io.dataset import Problem, counted, raise_errors
from legonet.io.sources import PathLike
from legonet.report.pretraining import pretraining_report
from legonet.report.story import Sample, training_story

log = logging.getLogger(__name__)
_DEFAULT_MODELS = {"reconstruct": "unet2d", "masked": "unet2d"}


def pretrain(
    scans: Any,
    *,
    task: str,
    out: PathLike,
    budget: str | float | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    model: str | None = None,
    recipe: str = "auto",
    options: Options | Sequence[str] = (),
    blocks: str | Sequence[str] | None = None,
    exclude: Any = None,
    init: PathLike | None = None,
    series: str | None = None,
    seed: int = 0,
    device: str = "auto",
    plugins: Sequence[str | Path] = (),
    clock: Clock | None = None,
) -> Run:
    """Train a network to restore corrupted scans. The other arguments are those of `train`.

    Args:
        scans: A file, DICOM folder, folder or CSV, a Volume, or a list or dict of these.
        task: shuffle-inpaint, shuffle, mask-inpaint, reconstruct or masked.
        model: By default "auto", or "unet2d" for the last two tasks, which the default network cannot do.
        exclude: Labelled data whose patients are left out, so that they can still be scored afterwards.
    """
    clock = clock or Clock()
    request, parent = read_request(
        model=model or ("auto" if blocks or init else _DEFAULT_MODELS.get(task, "auto")),
        recipe=recipe,
        options=options,
        blocks=blocks,
        plugins=plugins,
        budget=budget,
        steps=steps,
        epochs=epochs,
        seed=seed,
        device=device,
        init=init,
        task=require_choice("task", task, TASKS),
    )
    cases = find_scans(scans, series=series)
    excluded = [] if exclude is None else find_data(exclude, series=series).cases
    settings = request_settings(request, init) | {
        "set of scans": digest([(case.id, input_key(case)) for case in cases]),
        "--exclude": digest([input_key(case) for case in excluded]),
    }
    with open_workshop(out, "pretrain", settings, request, parent, clock) as shop:
        if run := shop.finished():
            return run
        cases = _without(excluded, _read(shop, cases), shop)
        scan = shop.examples[cases[0].id].scan
        trained, curve = shop.learn({"pretraining": cases}, {}, [scan.modality])
        return once(partial(_report, shop, trained, curve, cases))


def _report(shop: Workshop, model: Model, curve: pd.DataFrame, cases: Sequence[Case]) -> Run:
    write_private_key(shop.folder, cases)
    task, patients = model.card.plan.task, len({case.patient for case in cases})
    story = training_story(
        model.card, curve, Sample(cases=len(cases), patients=patients, parent=shop.request.parent), {}
    )
    sentence = f"The network was pretrained by {task} on {counted(len(cases), 'scan')}."
    shop.folder.write(
        REPORT_FILE, pretraining_report(sentence, story, np.load(shop.folder.state / PREVIEW_FILE))
    )
    return shop.close(model, {"task": task, "cases": len(cases), "sentence": sentence}, pd.DataFrame())


def _scan_or_problem(case: Case) -> tuple[Case, Volume | Problem]:
    try:
        return case, load_scan(case)
    except InputError as error:
        return case, Problem("error", case.id, str(error))


def _read(shop: Workshop, cases: Sequence[Case]) -> Sequence[Case]:
    problems = []
    with shop.reading(cases) as keep, progress("Reading", len(cases)) as advance:
        for case, scan in in_threads(_scan_or_problem, cases):
            if isinstance(scan, Problem):
                problems.append(scan)
            else:
                keep(case, scan, None)
                shop.voxel_keys[case.id] = voxel_key(scan)
            advance()
    if len({len(example.samples) for example in shop.examples.values()}) > 1:
        problems.append(
            Problem("error", None, "The scans differ in their number of channels. Give all the same.")
        )
    raise_errors(problems)
    return cases


def _without(excluded: Sequence[Case], cases: Sequence[Case], shop: Workshop) -> list[Case]:
    known = set(in_threads(lambda case: voxel_key(load_scan(case)), excluded))
    known |= {identity for case in excluded if (identity := patient_identity(case))}
    dropped = {case.patient for case in cases if not known.isdisjoint(shop.identities([case]))}
    kept = [case for case in cases if case.patient not in dropped]
    if not kept:
        raise InputError("Every scan belongs to a patient of --exclude. Give scans of other patients.")
    if excluded:
        log.info(f"--exclude leaves out {counted(len(cases) - len(kept), 'scan')}.")
    return kept
