"""What `train` and `pretrain` are asked for."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from legonet.core import catalog
from legonet.core.durations import parse_duration
from legonet.core.errors import InputError
from legonet.core.methods import Options
from legonet.core.specs import model_key
from legonet.engine.device import choose_device
from legonet.engine.model import Model, load_model
from legonet.engine.plan.request import (
    Request,
    method_to_train,
    parse_options,
    require_buildable,
    split_options,
)
from legonet.io.sources import PathLike

DEFAULT_BUDGET = "10m"


def read_request(
    *,
    model: str,
    recipe: str,
    options: Options | Sequence[str],
    blocks: str | Sequence[str] | None,
    plugins: Sequence[str | Path],
    budget: str | float | None,
    steps: int | None,
    epochs: int | None,
    seed: int,
    device: str,
    init: PathLike | None,
    task: str | None = None,
) -> tuple[Request, Model | None]:
    """Check everything that can be checked without the data. Returns the model of `init` too."""
    if sum(length is not None for length in (budget, steps, epochs)) > 1:
        raise InputError("Give only one of --budget, --steps and --epochs.")
    for name, count, least in (("steps", steps, 1), ("epochs", epochs, 1), ("seed", seed, 0)):
        if count is not None and not (isinstance(count, int | np.integer) and count >= least):
            raise InputError(f"--{name} must be a whole number from {least}, not {count!r}.")
    if recipe == "auto" and budget is None and not (steps or epochs):
        budget = DEFAULT_BUDGET
    catalog.load_plugins(plugins)
    parent = load_model(Path(init)) if init is not None else None
    method = method_to_train("lego" if blocks and model == "auto" else model, parent.card if parent else None)
    stated = parse_options(options) | ({"blocks": blocks} if blocks else {})
    network_options, settings = split_options(method, recipe, parse_options(stated))
    require_buildable(method, network_options, settings)
    request = Request(
        model=method.name,
        recipe=recipe,
        options=network_options,
        settings=settings,
        budget_s=None if budget is None else parse_duration(budget),
        steps=steps and int(steps),
        epochs=epochs and int(epochs),
        seed=int(seed),
        device=choose_device(device),
        task=task,
        parent=parent.card if parent else None,
    )
    return request, parent


def request_settings(request: Request, init: PathLike | None) -> dict[str, Any]:
    return {
        "--model": request.method.name,
        "--recipe": request.recipe,
        "--option": {**request.options, **request.settings},
        "--budget": request.budget_s,
        "--steps": request.steps,
        "--epochs": request.epochs,
        "--seed": request.seed,
        "--task": request.task,
        "--init": None if init is None else model_key(Path(init)),
    }
