"""Studies: a TOML file of methods and factors, and the entries that it expands to.

An entry is one flat mapping of settings. Those in ENTRY_KEYS say what is trained; the rest are options.
"""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError, require_choice

Settings = Mapping[str, Any]

ENTRY_KEYS = ("model", "name", "recipe", "seed", "init", "pretrain", "pretrain_share")
MOST_ENTRIES = 200  # in a round; every pair of them is tested
METHOD_FACTOR = "method"

_ROUND_KEYS: dict[str, Any] = {"title": str, "model": str, "methods": list, "options": dict, "grid": dict}
_DEFAULT_KEYS: dict[str, Any] = {"recipe": str, "budget": str, "steps": int, "epochs": int}
_DEFAULT_KEYS |= {"folds": int | str, "fold": int | str, "test": float | str}
_KIND_NAMES = {
    str: "text in quotes",
    list: "a list, as [1, 2]",
    dict: "a table under its [heading]",
    int: "a whole number",
    bool: "true or false",
}
_NEED_THEIR_NAME = {"true", "false", "on", "off", "yes", "no", "none"}
# A comma starts a new setting only before `name=`, so that blocks=se,ux stays whole.
_NEXT_SETTING = re.compile(r"[:,;\s]+(?=[\w-]+\s*=)")


@dataclass(frozen=True)
class Entry:
    name: str
    settings: Settings
    levels: Mapping[str, str] = field(default_factory=dict)  # where it lies on each factor of its round


@dataclass(frozen=True, kw_only=True)
class Round:
    """Each method at each cell of the grid. They are tested against one another."""

    title: str = ""
    methods: Sequence[Settings] = ({},)
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    options: Settings = field(default_factory=dict)  # held fixed
    keep_winner: bool = False  # start from the settings of the last round's best entry

    def entries(self, base: Settings, imposed: Callable[[Settings], Settings] = lambda _: {}) -> list[Entry]:
        """Expand the round.

        Args:
            base: Settings that the round's own take precedence over.
            imposed: Gives the settings that replace an entry's own. Names and levels leave those out.
        """
        return [
            self._entry(method, dict(zip(self.grid, cell, strict=True)), base, imposed)
            for method in self.methods
            for cell in product(*self.grid.values())
        ]

    def _entry(
        self, method: Settings, cell: Settings, base: Settings, imposed: Callable[[Settings], Settings]
    ) -> Entry:
        parts = {
            factor: level if isinstance(level, dict) else {factor: level} for factor, level in cell.items()
        }
        settings = {"model": "auto", **base, **self.options, **method}
        for part in parts.values():
            settings |= part
        settings.pop("name", None)
        forced = imposed(settings)
        levels = {factor: _describe(part, forced) for factor, part in parts.items()}
        levels = {factor: level for factor, level in levels.items() if level}
        if len(self.methods) > 1 or not levels:
            model = {} if "model" in cell else {"model": settings["model"]}
            levels = {METHOD_FACTOR: _describe({**model, **method}, forced, " "), **levels}
        return Entry(", ".join(filter(None, levels.values())), {**settings, **forced}, levels)


@dataclass(frozen=True, kw_only=True)
class Study:
    title: str
    about: str = ""
    rounds: Sequence[Round]
    options: Settings = field(default_factory=dict)  # of every round
    defaults: Settings = field(default_factory=dict)  # for the arguments of `compare` that are not given


def _spell(key: str, value: Any) -> str:
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    return Path(text).name if key == "init" else text.lower() if isinstance(value, bool) else text


def held_fixed(entries: Sequence[Entry]) -> str:
    """The settings that all the entries have, as text."""
    first, *others = (
        [f"{key}={_spell(key, value)}" for key, value in one.settings.items()] for one in entries
    )
    return ", ".join(setting for setting in first if all(setting in own for own in others))


def _describe(settings: Settings, leave_out: Settings, between: str = ", ") -> str:
    """A word speaks for itself; a number, a switch or a path needs its name."""
    if "name" in settings:
        return str(settings["name"])
    words = []
    for key, value in settings.items():
        text = _spell(key, value)
        plain = key not in ("init", "recipe") and text[:1].isalpha() and text not in _NEED_THEIR_NAME
        words += [] if key in leave_out else [text if plain else f"{key}={text}"]
    return between.join(words)


def _with_plain_keys(settings: Settings) -> dict[str, Any]:
    return {str(key).strip().lower().replace("-", "_"): value for key, value in settings.items()}


def parse_method(method: str | Settings) -> Settings:
    """The settings in a table, or in text such as "lego:blocks=se,ux,seed=1", whose values stay text."""
    if isinstance(method, Mapping):
        return _with_plain_keys(method)
    if not isinstance(method, str):
        raise InputError(f'A method is a name or a table, not {method!r}. Write it as "unet2d:width=8".')
    model, *pairs = _NEXT_SETTING.split(method.strip())
    if re.search("[:=,]", model):
        raise InputError(
            f"The method {method!r} is not understood. Write one model, as in unet2d:width=8,seed=1."
        )
    values = {key: value.strip() for key, _, value in (pair.partition("=") for pair in pairs)}
    return _with_plain_keys({"model": model, **values})


def built_in_studies() -> dict[str, Any]:
    """The file of each study that comes with legonet, by name."""
    files = sorted(resources.files(__name__).iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): file for file in files if file.name.endswith(".toml")}


def load_study(study: str | os.PathLike[str]) -> Study:
    """Read a built-in study, or a TOML file."""
    file, known = Path(study), built_in_studies()
    if not file.is_file():
        if file.suffix:
            raise InputError(
                f"The study {file} does not exist. Give a TOML file, or one of {', '.join(known)}."
            )
        file = known[require_choice("study", str(study), known)]
    try:
        return _study(tomllib.loads(file.read_text("utf-8-sig")), Path(study).stem)
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(
            f"{study} is not TOML in UTF-8 ({error}). docs/reference/compare.md has an example."
        ) from None
    except InputError as error:
        raise InputError(f"{study}: {error}") from None


def _checked(table: Any, kinds: Mapping[str, Any], where: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError("Start each round with the heading [[round]].")
    table = _with_plain_keys(table)
    for key, value in table.items():
        kind = kinds[require_choice(f"key of {where}:", key, kinds)]
        if not isinstance(value, kind):
            raise InputError(f"{key} must be {_KIND_NAMES.get(kind, 'a number or text')}, not {value!r}.")
    return table


def _own_options(table: Settings) -> Settings:
    model = {"model": table["model"]} if "model" in table else {}
    return model | _with_plain_keys(table.get("options", {}))


def _factors(grid: Settings) -> Iterator[tuple[str, list[Any]]]:
    for factor, levels in _with_plain_keys(grid).items():
        if not isinstance(levels, list) or not levels:
            raise InputError(f"The factor {factor} needs a list of values, as {factor} = [8, 16].")
        yield factor, [_with_plain_keys(level) if isinstance(level, dict) else level for level in levels]


def _round(table: Settings, options: Settings) -> Round:
    methods = [parse_method(method) for method in table.get("methods", ())] or [{}]
    grid = dict(_factors(table.get("grid", {})))
    if (entries := len(methods) * prod(map(len, grid.values()))) > MOST_ENTRIES:
        raise InputError(f"A round has {entries:,} entries, and {MOST_ENTRIES} are the most. Split it.")
    keep_winner = table.get("keep_winner", False)
    return Round(
        title=table.get("title", ""), methods=methods, grid=grid, options=options, keep_winner=keep_winner
    )


def _study(table: Settings, name: str) -> Study:
    table = _checked(table, _ROUND_KEYS | _DEFAULT_KEYS | {"about": str, "round": list}, "a study")
    listed = [_checked(one, _ROUND_KEYS | {"keep_winner": bool}, "a round") for one in table.get("round", ())]
    if listed and table.keys() & {"methods", "grid"}:
        raise InputError(
            "A study with rounds has its methods and grids in them. Move those into a [[round]]."
        )
    if not listed and not table.keys() & {"model", "methods", "grid"}:
        raise InputError("It lists nothing to train. Add model, methods or a [grid].")
    rounds = [_round(one, _own_options(one)) for one in listed] or [_round(table | {"title": ""}, {})]
    if rounds[0].keep_winner:
        raise InputError("The first round has no winner to keep. Remove its keep_winner.")
    return Study(
        title=table.get("title", name),
        about=" ".join(table.get("about", "").split()),
        rounds=rounds,
        options=_own_options(table),
        defaults={key: table[key] for key in _DEFAULT_KEYS if key in table},
    )
