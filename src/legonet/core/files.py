"""Writing that loses nothing: whole files or none, and never over the user's own."""

from __future__ import annotations

import hashlib
import json
import logging
import os
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError

log = logging.getLogger(__name__)

STATE = ".legonet"
_PARTIAL = ".partial-"
_SYSTEM_FILES = {".DS_Store", "Thumbs.db", "desktop.ini"}

Content = str | bytes | Callable[[Path], object]


def digest(value: Any) -> str:
    """A stable hash of anything that JSON can spell."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def _staged(path: Path, content: Content) -> Iterator[Path]:
    """Write beside `path` under a hidden name that keeps its extension, and tidy up on failure."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{_PARTIAL}{secrets.token_hex(4)}-{path.name}")
    try:
        if callable(content):
            content(partial)
        else:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
        yield partial
    finally:
        partial.unlink(missing_ok=True)


def write_atomically(path: Path, content: Content) -> None:
    """Replace `path` with text, bytes, or whatever a function writes to the path that it is given."""
    with _staged(path, content) as partial:
        partial.replace(path)


def made_by(path: Path) -> str | None:
    """The command whose output folder holds `path`, if any."""
    for folder in path.resolve().parents:
        if (record := folder / STATE / "settings.json").is_file():
            return str(json.loads(record.read_bytes())["command"])
    return None


class OutputFolder:
    """A command's results, with a record of what each was made from. Open it with `output_folder`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / STATE  # room for a command's own working files

    def _record_path(self, name: str) -> Path:
        return self.state / "written" / f"{digest(name)}.json"

    def _versions(self, name: str) -> dict[str, str]:
        """For each version of the file that we may have written: its hash, and the key of its inputs."""
        record = self._record_path(name)
        return json.loads(record.read_bytes()) if record.is_file() else {}

    def inputs_of(self, name: str) -> str | None:
        """The key that the file was written with; None if it is missing or has been edited."""
        path = self.path / name
        return self._versions(name).get(file_digest(path)) if path.is_file() else None

    def is_edited(self, name: str) -> bool:
        """Whether the file is the user's: it is there, but not as we wrote it."""
        return (self.path / name).exists() and self.inputs_of(name) is None

    def write(self, name: str, content: Content, *, inputs: str = "") -> Path:
        """Write a result and return its path. If the user has edited the old one, the new goes beside it."""
        if self.is_edited(name):
            path = Path(name)
            stem, dot, extension = path.name.partition(".")
            beside = path.with_name(f"{stem}-new{dot}{extension}").as_posix()
            log.warning(f"{self.path / name} has been edited, so it is kept. The new result is {beside}.")
            return self.write(beside, content, inputs=inputs)
        path = self.path / name
        with _staged(path, content) as partial:
            # The record comes first and still knows the old version, so a kill between the two does no harm.
            old = {file_digest(path): self.inputs_of(name)} if path.is_file() else {}
            write_atomically(self._record_path(name), json.dumps(old | {file_digest(partial): inputs}))
            partial.replace(path)
        return path


@contextmanager
def output_folder(
    path: str | os.PathLike[str], command: str, settings: Mapping[str, Any]
) -> Iterator[OutputFolder]:
    """Claim a folder for one command with these settings, or reopen it for the same again.

    Raises:
        InputError: The folder holds other work, or another process is using it.
    """
    from filelock import FileLock, Timeout

    folder = OutputFolder(Path(path))
    record = folder.state / "settings.json"
    wanted = json.loads(json.dumps({"command": command, **settings}, default=str))
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"{folder.path} is a file. Give a folder as --out.")
    if not record.exists() and any(f.name not in {STATE, *_SYSTEM_FILES} for f in folder.path.glob("*")):
        raise InputError(f"{folder.path} already holds other files. Give a new or empty folder as --out.")
    folder.state.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder.state / "lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing to {folder.path}. Wait until it has ended.") from None
    try:
        if record.exists() and _holds_results(folder):
            _require_same(json.loads(record.read_bytes()), wanted, folder.path)
        write_atomically(record, json.dumps(wanted, indent=1))
        for leftover in folder.path.rglob(f"{_PARTIAL}*"):
            leftover.unlink(missing_ok=True)
        yield folder
    finally:
        lock.release()


def _holds_results(folder: OutputFolder) -> bool:
    """A command that was refused before it wrote anything does not own the folder."""
    bookkeeping = {STATE, "settings.json", "lock", *_SYSTEM_FILES}
    return any(entry.name not in bookkeeping for entry in [*folder.path.iterdir(), *folder.state.iterdir()])


def _require_same(found: Mapping[str, Any], wanted: Mapping[str, Any], path: Path) -> None:
    if found["command"] != wanted["command"]:
        raise InputError(f"{path} holds the results of `legonet {found['command']}`. Give another --out.")
    if changed := sorted(key for key in found.keys() & wanted.keys() if found[key] != wanted[key]):
        raise InputError(
            f"{path} holds results made with a different {' and '.join(changed)}. "
            "Repeat the first command to resume it, or give another --out."
        )
