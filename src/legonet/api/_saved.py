"""What an output folder keeps on its cases: their private key, and results that a second run can skip."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any

import legonet
from legonet.core.files import OutputFolder, digest, write_atomically
from legonet.core.tables import to_csv
from legonet.io.cases import Case, private_key


def file_stem(case: str) -> str:
    """A table of masks may give any id, but its files must stay in their folder."""
    return re.sub(r"[/\\]|^\.", lambda match: f"%{ord(match[0]):02X}", case)


def saved_or_made(
    folder: OutputFolder, case: str, inputs: Any, make: Callable[[], dict[str, Any]]
) -> dict[str, Any]:
    """What `make` returned for these inputs, if the files that it lists under "files" are still there."""
    record, key = folder.state / "cases" / f"{digest(case)}.json", digest([legonet.__version__, inputs])
    if record.is_file():
        saved = json.loads(record.read_bytes())
        if saved["key"] == key and all((folder.path / name).is_file() for name in saved["result"]["files"]):
            return dict(saved["result"])
    result = make()
    write_atomically(record, json.dumps({"key": key, "result": result}))
    return result


def write_private_key(folder: OutputFolder, cases: Iterable[Case]) -> None:
    """key.csv, if any case's id was made name-free."""
    if (key := private_key(list(cases))) is not None:
        folder.write("key.csv", to_csv(key))


def remove_outdated(folder: OutputFolder, subfolder: str, current: Collection[str]) -> None:
    """Delete what we once wrote there for cases that no longer have such a result. Edited files stay."""
    for file in (folder.path / subfolder).glob("*"):
        if (name := f"{subfolder}/{file.name}") not in current and not folder.is_edited(name):
            file.unlink()
