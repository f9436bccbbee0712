"""Methods, blocks and objectives by name. A model's card holds such names, never a path to code."""

from __future__ import annotations

import inspect
import pkgutil
import runpy
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module, metadata, util
from pathlib import Path
from typing import Any, TypeVar

from legonet.core import builtin
from legonet.core.errors import InputError, require_choice
from legonet.core.methods import Method

Builder = TypeVar("Builder", bound=Callable[..., Any])
DEFAULT_METHOD = "quick-unet"


@dataclass
class _Catalog:
    methods: dict[str, Method] = field(default_factory=dict)
    blocks: dict[str, Any] = field(default_factory=dict)
    objectives: dict[str, Any] = field(default_factory=dict)


@cache
def _catalog() -> _Catalog:
    catalog = _Catalog()
    for entry in pkgutil.iter_modules(builtin.__path__):
        module = import_module(f"{builtin.__name__}.{entry.name}")
        catalog.methods |= {method.name: method for method in getattr(module, "METHODS", ())}
        catalog.blocks |= getattr(module, "BLOCKS", {})
        catalog.objectives |= getattr(module, "OBJECTIVES", {})
    return catalog


@cache
def _load_installed_plugins() -> None:
    for entry in metadata.entry_points(group="legonet.plugins"):
        entry.load()


def _resolve(builder: Any) -> Callable[..., Any]:
    return pkgutil.resolve_name(builder) if isinstance(builder, str) else builder


def methods() -> dict[str, Method]:
    _load_installed_plugins()
    return dict(_catalog().methods)


def method(name: str) -> Method:
    known = methods()
    return known[DEFAULT_METHOD if require_choice("model", name, ["auto", *known]) == "auto" else name]


def network_builder(method: Method) -> Callable[..., Any]:
    if method.extra and not util.find_spec(method.extra):
        raise InputError(
            f"The model {method.name} needs {method.extra}. "
            f'Install it with `pip install ".[{method.extra}]"` in the legonet folder.'
        )
    return _resolve(method.build)


def block_names() -> list[str]:
    _load_installed_plugins()
    return list(_catalog().blocks)


def block(name: str) -> Callable[..., Any]:
    return _resolve(_catalog().blocks[require_choice("block", name, block_names())])


def objective(name: str) -> Callable[..., Any]:
    objectives = _catalog().objectives
    return _resolve(objectives[require_choice("objective", name, objectives)])


def _require_free(kind: str, name: str, builder: Any, taken_by: Any) -> None:
    # Running a notebook cell or a plugin again defines the same function anew.
    if taken_by is not None and getattr(taken_by, "__qualname__", None) != builder.__qualname__:
        raise InputError(f"There is already a {kind} named {name!r}. Choose another name.")


def register_block(name: str) -> Callable[[Builder], Builder]:
    """Offer `builder(in_channels, out_channels, dims)` to `--blocks`. Its module keeps the spatial size."""

    def register(builder: Builder) -> Builder:
        _require_free("block", name, builder, _catalog().blocks.get(name))
        _catalog().blocks[name] = builder
        return builder

    return register


def register_network(name: str, *, dims: int, divisor: int = 16) -> Callable[[Builder], Builder]:
    """Offer `builder(in_channels, classes, *, option=default)` to `--model`."""

    def register(builder: Builder) -> Builder:
        taken = _catalog().methods.get(DEFAULT_METHOD if name == "auto" else name)
        _require_free("model", name, builder, taken and taken.build)
        parameters = list(inspect.signature(builder).parameters.values())[2:]
        options = {p.name: p.default for p in parameters if p.default is not p.empty}
        _catalog().methods[name] = Method(
            name=name, source="plugin", build=builder, dims=dims, options=options, divisor=divisor
        )
        return builder

    return register


def load_plugins(files: Iterable[str | Path]) -> None:
    """Run the Python files that the user names, so that they can register their parts."""
    for file in (Path(one).expanduser() for one in files):
        if not file.is_file():
            raise InputError(f"The plugin {file} does not exist. Give the path of a Python file.")
        runpy.run_path(str(file), run_name="legonet_plugin")
