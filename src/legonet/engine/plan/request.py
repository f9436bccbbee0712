"""What the user asked for, checked before any scan is read."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from legonet.core import catalog
from legonet.core.errors import InputError, require_choice
from legonet.core.methods import Method, Options
from legonet.core.specs import Card
from legonet.engine.intensity import NORMALISATIONS
from legonet.nn.network import build_network

TASKS = ("shuffle-inpaint", "shuffle", "mask-inpaint", "reconstruct", "masked")
SWITCHES = ("translate", "rotate", "flip", "noise", "elastic")
_WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False}

Rule = tuple[str, Callable[[Any], bool]]  # what a value must be, and the test of it


def _sides(kind: type | tuple[type, ...]) -> Callable[[Any], bool]:
    def test(value: Any) -> bool:
        sides = value if isinstance(value, list) else [value]
        numbers = all(isinstance(side, kind) for side in sides)
        return numbers and 0 < len(sides) <= 3 and 0 < min(sides) <= max(sides) <= 4096

    return test


def _one_of(*choices: Any) -> Rule:
    return f"one of {', '.join(map(str, choices))}", lambda value: value in choices


_SWITCH: Rule = ("true or false", lambda value: isinstance(value, bool))
_COUNT: Rule = ("a whole number above 0", lambda value: isinstance(value, int) and value > 0)
_SIZE: Rule = ("a side in voxels, or sides such as 32x160x160", _sides(int))
_EITHER_RECIPE = {
    "dims": _one_of(2, 3),
    "batch": _COUNT,
    "normalise": _one_of(*NORMALISATIONS),
    "precision": _one_of("bf16", "float32"),
    "augment": _one_of(0, 1, 2, 3),
    "alpha": ("a number, 0 or more", lambda value: isinstance(value, int | float) and value >= 0),
    "cleanup": _SWITCH,
    **dict.fromkeys(SWITCHES, _SWITCH),
}
RECIPE_OPTIONS: Mapping[str, Mapping[str, Rule]] = {
    "auto": _EITHER_RECIPE
    | {
        "patch": _SIZE,
        "spacing": ("millimetres, such as 1 or 5x1x1", _sides((int, float))),
        "locate": _SWITCH,
        "views": _SWITCH,
        "copies": _one_of(*range(1, 9)),
    },
    "paper": _EITHER_RECIPE | {"size": _SIZE, "patience": _COUNT},
}


@dataclass(frozen=True, kw_only=True)
class Request:
    model: str  # by name, since a request travels to workers
    recipe: str
    options: Options  # of the network, as far as they are stated
    settings: Options  # of the recipe, likewise
    budget_s: float | None
    steps: int | None
    epochs: int | None
    seed: int
    device: torch.device
    task: str | None
    parent: Card | None

    @property
    def method(self) -> Method:
        return catalog.method(self.model)

    @property
    def copies(self) -> int | None:
        """None leaves their number to the planner."""
        return 1 if self.task else self.settings.get("copies")


def _parse_value(text: str) -> Any:
    text = text.strip().lower()
    if "," in text:
        return [_parse_value(part) for part in text.strip("[]()").split(",")]
    if len(sides := text.split("x")) > 1 and all(side.replace(".", "", 1).isdecimal() for side in sides):
        return [_parse_value(side) for side in sides]
    try:
        return json.loads(text)
    except ValueError:
        return _WORDS.get(text, text)


def parse_options(options: Options | Sequence[str]) -> dict[str, Any]:
    """Take a mapping, or the command line's `name=value` strings."""
    if isinstance(options, Mapping):
        return dict(json.loads(json.dumps(dict(options))))
    pairs = [option.partition("=") for option in ([options] if isinstance(options, str) else options)]
    if wrong := [name for name, equals, _ in pairs if not equals]:
        raise InputError(f"--option {wrong[0]} has no value. Write it as name=value, such as width=8.")
    return {name.strip().lower().replace("-", "_"): _parse_value(value) for name, _, value in pairs}


def split_options(method: Method, recipe: str, options: Options) -> tuple[Options, Options]:
    """Part the network's options from the recipe's, and refuse any that is misspelt or out of range."""
    rules = RECIPE_OPTIONS[require_choice("recipe", recipe, RECIPE_OPTIONS)]
    settings = {name: value for name, value in options.items() if name not in method.options}
    if "blocks" in settings:
        raise InputError(f"--blocks is for --model lego, not for {method.name}. Leave one of them out.")
    for name, value in settings.items():
        if name not in rules and (others := [key for key, known in RECIPE_OPTIONS.items() if name in known]):
            raise InputError(f"The option {name} belongs to --recipe {others[0]}. Add that, or leave it out.")
        wanted, test = rules[require_choice(f"{method.name} option", name, [*method.options, *rules])]
        if not test(value):
            raise InputError(f"The option {name} must be {wanted}, not {value!r}.")
    if settings.get("copies", 1) > 1 and not method.takes_copies:
        raise InputError(f"{method.name} has a training of its own. Leave out the option copies.")
    if method.dims and settings.get("dims", method.dims) != method.dims:
        raise InputError(f"{method.name} is a {method.dims}D network. Leave out the option dims.")
    return {name: value for name, value in options.items() if name in method.options}, settings


def require_buildable(method: Method, options: Options, settings: Options) -> None:
    """Let the network refuse its own options now, and not after the scans have been read."""
    catalog.network_builder(method)
    if options and not method.fixed_size:
        with torch.device("meta"):
            dims = settings.get("dims", method.dims or 3)
            build_network(method.name, options, dims=dims, channels=1, classes=1, patch=())


def method_to_train(model: str, parent: Card | None) -> Method:
    if parent is None:
        return catalog.method(model)
    if model != "auto" and catalog.method(model).name != parent.plan.method:
        raise InputError(
            f"--init holds a {parent.plan.method}, which cannot start a {model}. Leave out --model."
        )
    return catalog.method(parent.plan.method)
