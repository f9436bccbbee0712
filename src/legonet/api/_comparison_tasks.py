"""From a study's entries to the calls of `train` and `pretrain` that they need, each made once."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from legonet.api._length import Length
from legonet.core import catalog
from legonet.core.errors import InputError, require_choice
from legonet.core.files import digest
from legonet.core.methods import Method, Options
from legonet.core.specs import read_card
from legonet.core.studies import ENTRY_KEYS, Entry, Settings, Study
from legonet.engine.plan.request import RECIPE_OPTIONS, TASKS, method_to_train, parse_options, split_options

PRETRAIN_SHARE = 1 / 3
_FIRST_NETWORKS = {"crop2d": "unet2d", "crop3d": "unet3d", "hybrid": "unet2d"}
_FINE_TUNING_ONLY = ("alpha", "cleanup", "copies", "locate", "patience", "views")
_LONGEST_SLUG = 48  # Windows limits a path to 260 characters


@dataclass(frozen=True, kw_only=True)
class Task:
    """One call of `train`, or of `pretrain` if `pretext` names its task."""

    model: str
    recipe: str
    options: Options
    seed: int
    length: Length
    init: str | None = None  # a model of the user's
    pretext: str | None = None
    pretraining: Task | None = None
    first: Task | None = None  # a plain U-Net that stands in for the first stage

    @property
    def folder(self) -> str:
        """Equal tasks have one folder, so the second finds it finished."""
        pretext = self.pretext or (self.pretraining and f"after-{self.pretraining.pretext}")
        words = [
            self.model,
            pretext or "",
            *(f"{name}-{value}" for name, value in sorted(self.options.items())),
        ]
        slug = re.sub(r"[^a-z0-9]+", "-", " ".join(words).lower())[:_LONGEST_SLUG].strip("-")
        return f"{slug}-{digest(asdict(self))[:8]}"

    @property
    def needs(self) -> list[Task]:
        return [task for task in (self.pretraining, self.first) if task]

    @property
    def kind(self) -> str:
        """The same for tasks that differ only in the seed."""
        pretraining = self.pretraining and self.pretraining.kind
        return digest(asdict(replace(self, seed=0, first=None, pretraining=None)) | {"after": pretraining})

    @property
    def first_share(self) -> float:
        """Of the length, for the first stage. The papers give each stage the same number of epochs."""
        stages = catalog.method(self.model).stages
        return 1 / len(stages) if self.recipe == "paper" else stages[0].share


def with_needs(tasks: Iterable[Task]) -> list[Task]:
    """Each task once, after those that it needs."""
    return list({one.folder: one for task in tasks for one in [*task.needs, task]}.values())


def _method(settings: Settings) -> Method:
    parent = read_card(Path(settings["init"])) if settings.get("init") else None
    return method_to_train(str(settings["model"]), parent)


def _typed(settings: Settings) -> dict[str, Any]:
    """Text is read as it is on the command line, except for names and paths."""
    as_is = ("model", "name", "init")
    text = [
        f"{key}={value}" for key, value in settings.items() if isinstance(value, str) and key not in as_is
    ]
    return {**settings, **parse_options(text)}


def _stated_options(method: Method, recipe: str, settings: Settings) -> Options:
    options = {key: value for key, value in settings.items() if key not in ENTRY_KEYS}
    known = [*method.options, *(name for rules in RECIPE_OPTIONS.values() for name in rules), *ENTRY_KEYS]
    for name in options:
        require_choice(f"option for {method.name}:", name, dict.fromkeys(known))
    split_options(method, recipe, options)
    # Stating a default changes nothing, unless it stops the planner from choosing a size.
    defaults = {} if method.sizes or settings.get("init") else method.options
    return {key: value for key, value in options.items() if key not in defaults or defaults[key] != value}


def _task(settings: Settings, length: Length) -> Task:
    settings = _typed(settings)
    method, recipe, seed = _method(settings), str(settings["recipe"]), settings["seed"]
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed must be a whole number from 0, not {seed!r}.")
    task = Task(
        model=method.name,
        recipe=recipe,
        options=_stated_options(method, recipe, settings),
        seed=seed,
        length=length,
        init=os.fspath(settings["init"]) if settings.get("init") else None,
    )
    pretext = require_choice("pretraining task", str(settings.get("pretrain") or "none"), ("none", *TASKS))
    if pretext == "none":
        return task
    share = settings.get("pretrain_share", PRETRAIN_SHARE)
    if not (isinstance(share, float) and 0 < share < 1):
        raise InputError(f"pretrain_share must lie between 0 and 1, as 0.5 does, not {share!r}.")
    before, after = length.split(share)
    options = {key: value for key, value in task.options.items() if key not in _FINE_TUNING_ONLY}
    pretraining = replace(task, options=options, length=before, pretext=pretext)
    return replace(task, length=after, init=None, pretraining=pretraining)


def _first_stage(task: Task) -> Task | None:
    """It runs for the stage's share alone: a U-Net with the whole budget would be time for free."""
    if task.model not in _FIRST_NETWORKS or task.init or task.pretraining:
        return None
    plain = catalog.method(_FIRST_NETWORKS[task.model])
    own = catalog.method(task.model).options.keys() - plain.options.keys() | {"dims"}
    options = {key: value for key, value in task.options.items() if key not in own}
    options |= {"locate": False} if task.recipe == "auto" else {}
    return replace(task, model=plain.name, options=options, length=task.length.split(task.first_share)[0])


def _sharing_first_stages(tasks: Sequence[Task], earlier: Iterable[Task]) -> list[Task]:
    """A first stage gets a run of its own where something else can use that run."""
    firsts = [_first_stage(task) for task in tasks]
    uses = Counter(one.folder for one in [*with_needs(earlier), *tasks, *firsts] if one)
    return [
        replace(task, first=first) if first and uses[first.folder] > 1 else task
        for task, first in zip(tasks, firsts, strict=True)
    ]


@dataclass(frozen=True, kw_only=True)
class Programme:
    """A study with what the call adds to it."""

    study: Study
    length: Length
    base: Settings  # recipe, seed and init, for the entries that do not state them
    options: Mapping[str, Any]  # the command line's, for the methods that have them
    options_win: bool  # over an entry's own, which is how a study is shrunk

    def _imposed(self, settings: Settings) -> Settings:
        method = _method(settings)
        has = {*method.options, *RECIPE_OPTIONS[require_choice("recipe", settings["recipe"], RECIPE_OPTIONS)]}
        has -= set() if method.takes_copies else {"copies"}
        has -= {"dims"} if method.dims else set()
        has -= {"blocks"} if method.name.startswith("legonet-") else set()  # They are named for their blocks.
        has -= set() if self.options_win else settings.keys()
        return {name: value for name, value in self.options.items() if name in has}

    def round(
        self, number: int, winner: Entry | None, earlier: Iterable[Task] = ()
    ) -> list[tuple[Entry, Task]]:
        """The entries of a round, counted from 0, given the last one's winner and the tasks so far."""
        own = self.study.rounds[number]
        kept = winner.settings if winner and own.keep_winner else {}
        found: dict[str, tuple[Entry, Task]] = {}
        for entry in own.entries({**self.base, **self.study.options, **kept}, self._imposed):
            try:
                task = _task(entry.settings, self.length)
            except InputError as error:
                raise InputError(f"{entry.name}: {error}") from None
            if "stand-in" in catalog.method(task.model).source:
                entry = replace(entry, name=f"{entry.name} (stand-in)")
            if task.folder in found and not (self.options_win and self.options):
                raise InputError(
                    f"{found[task.folder][0].name} and {entry.name} are the same. To repeat a method, "
                    f"give it another seed, as in {task.model}:seed={task.seed + 1}."
                )
            found.setdefault(task.folder, (entry, task))
        entries, tasks = zip(*found.values(), strict=True)
        name, uses = Counter(entry.name for entry in entries).most_common(1)[0]
        if uses > 1:
            raise InputError(f"Two different entries are called {name}. Give each a name of its own.")
        return list(zip(entries, _sharing_first_stages(tasks, earlier), strict=True))

    def foreseen(self) -> Iterator[tuple[Entry, Task]]:
        """Every round's entries, checked, with each round's first standing in for its winner."""
        winner: Entry | None = None
        tasks: list[Task] = []
        for number in range(len(self.study.rounds)):
            pairs = self.round(number, winner, tasks)
            winner, tasks = pairs[0][0], tasks + [task for _, task in pairs]
            yield from pairs

    def require_options_used(self, entries: Sequence[Entry]) -> None:
        """An option that no method has is misspelt."""
        methods = [_method(entry.settings) for entry in entries]
        known = [name for method in methods for name in method.options]
        known += [name for rules in RECIPE_OPTIONS.values() for name in rules]
        for name, value in self.options.items():
            require_choice("option", name, dict.fromkeys(known))
            if not any(name in entry.settings for entry in entries):
                split_options(methods[0], entries[0].settings["recipe"], {name: value})
                raise InputError(f"The option {name} applies to none of these methods. Leave it out.")
