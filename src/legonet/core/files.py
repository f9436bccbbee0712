"""Writing that loses nothing: whole files or none, and never over the user's own."""

from __future__ import annotations

import errno
import hashlib
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from legonet.core.errors import InputError

log = logging.getLogger(__name__)

STATE = ".legonet"
RELATIVE = ", from --out"  # ends the name of a setting's twin. It is enough that one of the two is the same.
NO_ROOM = {errno.ENOSPC, errno.EDQUOT, errno.EFBIG}
_PARTIAL = re.compile(r"\.partial-[0-9a-f]{8}-.*")
_EXTENSION = re.compile(r"((\.nii|\.seg|\.rtstruct)?\.[^./]+)?$")
_SYSTEM_FILES = {"Thumbs.db", "desktop.ini", "lost+found"}

Content = str | bytes | Callable[[Path], object]


def digest(value: Any) -> str:
    """A stable hash of anything that JSON can spell."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _unwritten(path: Path, error: OSError) -> OSError:
    """The same error, about the file that the user knows rather than its temporary name."""
    remedy = (
        "Free some space" if error.errno in NO_ROOM else "Check that you may write there and close the file"
    )
    said = OSError(f"{path} could not be written ({error.strerror}). {remedy}, then repeat the command.")
    said.errno = error.errno
    return said


@contextmanager
def _staged(path: Path, content: Content) -> Iterator[Path]:
    """Write beside `path` under a hidden name that keeps its extension, and tidy up on failure."""
    partial = path.with_name(f".partial-{secrets.token_hex(4)}-{path.name[-48:]}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if callable(content):
            content(partial)
        else:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
        # Otherwise a power cut can keep the new name and lose the bytes, and a network disk can fail later.
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        yield partial
    except OSError as error:
        raise _unwritten(path, error) if error.strerror else error from None
    finally:
        with suppress(OSError):
            partial.unlink()


def write_atomically(path: Path, content: Content) -> None:
    """Replace `path` with text, bytes, or whatever a function writes to the path that it is given."""
    with _staged(path, content) as partial:
        partial.replace(path)


def _read_settings(record: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(record.read_bytes()))
    except ValueError:
        raise InputError(f"{record} is damaged. Copy the folder again, or give another --out.") from None


def made_by(path: Path) -> str | None:
    """The command whose output folder holds `path`, if any."""
    for folder in path.resolve().parents:
        if (record := folder / STATE / "settings.json").is_file():
            return str(_read_settings(record)["command"])
    return None


class OutputFolder:
    """A command's results, with a record of what each was made from. Open it with `output_folder`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / STATE  # room for a command's own working files

    def _receipt(self, name: str, file: Path) -> Path:
        """Exists if we wrote these bytes under this name, and holds the key of their inputs.

        Each version has its own, and none is removed, so that neither a kill nor a second writer (a cluster
        job that outlived its command) can make a file of ours look edited.
        """
        return self.state / "written" / digest([name, file_digest(file)])

    def inputs_of(self, name: str) -> str | None:
        """The key that the file was written with; None if it is missing or has been edited."""
        path = self.path / name
        if path.is_file() and (receipt := self._receipt(name, path)).is_file():
            return receipt.read_bytes().decode()
        return None

    def is_edited(self, name: str) -> bool:
        """Whether the file is the user's: it is there, but not as we wrote it."""
        return os.path.lexists(self.path / name) and self.inputs_of(name) is None

    def write(self, name: str, content: Content, *, inputs: str = "") -> Path:
        """Write a result and return its path. If the user has edited the old one, the new goes beside it."""
        with _staged(self.path / name, content) as partial:
            target = name
            # The look at the old file comes last, since the user may save it while ours is being made.
            while True:
                write_atomically(self._receipt(target, partial), inputs)
                if not self.is_edited(target):
                    break
                target = _EXTENSION.sub(r"-new\g<0>", target, count=1)
            partial.replace(self.path / target)
        if target != name:
            log.warning(f"{self.path / name} has been edited, so it is kept. The new result is {target}.")
        return self.path / target


@contextmanager
def output_folder(
    path: str | os.PathLike[str], command: str, settings: Mapping[str, Any]
) -> Iterator[OutputFolder]:
    """Claim a folder for one command with these settings, or reopen it for the same again.

    Raises:
        InputError: The folder holds other work, or another process is using it.
    """
    from filelock import FileLock, Timeout

    folder = OutputFolder(Path(path).expanduser())
    record = folder.state / "settings.json"
    wanted = json.loads(json.dumps({"command": command, **settings}, default=str))
    if folder.path.exists() and not folder.path.is_dir():
        raise InputError(f"{folder.path} is a file. Give a folder as --out.")
    # The files are listed first: if they are a rival command's, its record is there by then.
    if _has_visible_files(folder) and not record.exists():
        raise InputError(f"{folder.path} already holds other files. Give a new or empty folder as --out.")
    lock = FileLock(folder.state / "lock")
    try:
        folder.state.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        raise InputError(f"Another command is writing to {folder.path}. Wait until it has ended.") from None
    except OSError as error:
        raise InputError(
            f"{folder.path} cannot be written to ({error.strerror}). Give another --out."
        ) from None
    try:
        _remove_partial_files(folder.path)
        if record.exists() and _holds_results(folder):
            found = _read_settings(record)
            _require_same(found, wanted, folder.path)
            wanted = found | wanted
        write_atomically(record, json.dumps(wanted, indent=1))
        yield folder
        _remove_partial_files(folder.path)  # of workers that died meanwhile
    finally:
        lock.release()


def _has_visible_files(folder: OutputFolder) -> bool:
    return any(entry.name not in _SYSTEM_FILES for entry in folder.path.glob("[!.]*"))


def _remove_partial_files(path: Path) -> None:
    """What a killed command left. An output folder within this one is passed over: it may be in use."""
    for parent, folders, files in os.walk(path):
        folders[:] = [name for name in folders if not Path(parent, name, STATE).exists()]
        for name in filter(_PARTIAL.fullmatch, files):
            Path(parent, name).unlink(missing_ok=True)


def _holds_results(folder: OutputFolder) -> bool:
    """A command that was refused before it wrote anything does not own the folder."""
    working = (entry for entry in folder.state.glob("[!.]*") if entry.name not in {"settings.json", "lock"})
    return _has_visible_files(folder) or any(entry.is_file() or any(entry.iterdir()) for entry in working)


def _require_same(found: Mapping[str, Any], wanted: Mapping[str, Any], path: Path) -> None:
    if found["command"] != wanted["command"]:
        raise InputError(f"{path} holds the results of `legonet {found['command']}`. Give another --out.")
    same = {key for key in found.keys() & wanted.keys() if found[key] == wanted[key]}
    others = (found.keys() & wanted.keys()) - same
    if changed := sorted(key for key in others if not key.endswith(RELATIVE) and key + RELATIVE not in same):
        raise InputError(
            f"{path} holds results made with a different {' and '.join(changed)}. "
            "Repeat the first command to resume it, or give another --out."
        )
