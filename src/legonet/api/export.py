"""`export`: a model as ONNX, for programs that have no legonet."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from legonet.api._export_description import describe_export
from legonet.api._trained import load_trained
from legonet.core import catalog
from legonet.core.errors import InputError, require_choice
from legonet.core.files import write_atomically
from legonet.core.specs import model_key
from legonet.engine.export import export_pass


@dataclass(frozen=True)
class Exported:
    graphs: list[Path]  # one for each pass; `out` is the last
    description: Path
    difference: float  # the largest, between the probabilities of ONNX Runtime and PyTorch


def _taken(path: Path) -> InputError:
    return InputError(f"{path} already exists, and is not this export. Move it, or choose another name.")


def _write_new(files: Mapping[Path, bytes]) -> None:
    """Exports repeat to the byte, so a file that is there is either right already or someone else's."""
    for path, content in files.items():
        if path.exists() and not (path.is_file() and path.read_bytes() == content):
            raise _taken(path)
    for path, content in files.items():
        if not path.exists():
            write_atomically(path, content)


def export(
    model: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    fold: int | str | None = None,
    plugins: Sequence[str | Path] = (),
) -> Exported:
    """Write a model as NAME.onnx, and what to do before and after it as NAME.onnx.json.

    A model that first locates its structure also gives NAME.locate.onnx. Nothing is written unless ONNX
    Runtime agrees with PyTorch.

    Args:
        fold: Only this one, where by default the graph averages them all.
        plugins: Python files that register the model's own blocks or network.
    """
    out = Path(out).expanduser()
    if out.suffix.lower() != ".onnx":
        raise InputError(f"{out}: the name must end in .onnx.")
    description = out.with_name(f"{out.name}.json")
    if out.exists() and not description.exists():
        raise _taken(out)
    catalog.load_plugins(plugins)
    loaded = load_trained(Path(model))
    card, names = loaded.card, [member.name for member in loaded.card.members]
    chosen = range(len(names)) if fold is None else [names.index(require_choice("fold", str(fold), names))]
    members, graphs = [card.members[n] for n in chosen], {}
    for index, spec in enumerate(card.plan.passes):
        path = out.with_suffix(".locate.onnx") if spec.locates else out
        graphs[path] = export_pass(spec, members, [loaded.networks[n][index] for n in chosen])
    by_name = {path.name: graph for path, graph in graphs.items()}
    text = json.dumps(describe_export(card, members, model_key(Path(model)), by_name), indent=1)
    _write_new({description: text.encode()} | {path: graph.onnx for path, graph in graphs.items()})
    return Exported(list(graphs), description, max(graph.difference for graph in graphs.values()))
