"""Where a scan or mask comes from, and how file names say what they hold."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from legonet.core.errors import InputError
from legonet.core.image import MAX_VOXELS, Mask, Volume
from legonet.io.privacy import redact

if TYPE_CHECKING:
    from legonet.io.dicom.headers import Frame, Header

# Longer extensions come before those that they end with.
_FORMATS = {
    ".nii.gz": "nifti",
    ".nii": "nifti",
    ".hdr.gz": "nifti",
    ".hdr": "nifti",
    ".img.gz": "nifti",
    ".img": "nifti",
    ".seg.nrrd": "itk",
    ".nrrd": "itk",
    ".nhdr": "itk",
    ".mha": "itk",
    ".mhd": "itk",
    ".seg.dcm": "dicom",
    ".rtstruct.dcm": "dicom",
    ".dcm": "dicom",
}
_HIDDEN = (".", "__MACOSX")
# Voxels that belong to a header file beside them.
_COMPANIONS = {".hdr": ".img", ".hdr.gz": ".img.gz"}


@dataclass(frozen=True, kw_only=True, repr=False)
class Series:
    """DICOM images that stack into one volume, as found from their headers."""

    frames: tuple[Frame, ...]
    part: str = ""  # which echo, phase or orientation, where one DICOM series holds several
    rule: str = field(default="", compare=False)  # how it was chosen among the series of its study
    broken: tuple[Path, ...] = ()  # files that seem to belong to it, but whose headers cannot be read
    notes: tuple[str, ...] = ()

    @property
    def header(self) -> Header:
        return self.frames[0].header

    @cached_property
    def files(self) -> list[Path]:
        return sorted({frame.header.path for frame in self.frames})

    @cached_property
    def folder(self) -> Path:
        return Path(os.path.commonpath({file.parent for file in self.files}))

    @property
    def description(self) -> str:
        return self.header.secrets.redact(f"{self.header.description} {self.part}".strip())

    def __repr__(self) -> str:
        number = f"#{self.header.number} " if self.header.number else ""
        return f"{number}{self.description!r} ({self.header.modality}, {len(self.frames)} slices)"


@dataclass(frozen=True, kw_only=True, eq=False)
class Study:
    """The series of one examination, none of them chosen yet. Reading it asks the user to choose."""

    folder: Path = field(repr=False)
    series: tuple[Series, ...]
    wanted: str | None = None  # --series
    broken: tuple[Path, ...] = field(default=(), repr=False)  # its files, if none of them can be read


PathLike = str | os.PathLike[str]
ScanSource = Path | Series | Study | Volume
MaskSource = Path | Mask


def dicom_header(source: object) -> Header | None:
    if isinstance(source, Study):
        return source.series[0].header if source.series else None
    return source.header if isinstance(source, Series) else None


def split_name(name: str) -> tuple[str, str]:
    """A file name's stem, and its format's extension in lower case ('' if it has none that we know)."""
    extension = next(filter(name.lower().endswith, _FORMATS), "")
    return name[: len(name) - len(extension)], extension


def format_of(path: Path) -> str | None:
    """'nifti', 'itk' or 'dicom', going by the extension."""
    return _FORMATS.get(split_name(path.name)[1])


def is_volume_file(path: Path) -> bool:
    """Whether the name is that of a whole volume, not of a DICOM slice or the voxel half of a pair."""
    return format_of(path) in ("nifti", "itk") and split_name(path.name)[1] not in _COMPANIONS.values()


def nifti_pair(path: Path) -> tuple[Path, Path]:
    """The files with the header and the voxels, which for `.nii` are the same."""
    stem, extension = split_name(path.name)
    spell = str.upper if path.name[len(stem) :].isupper() else str
    for pair in _COMPANIONS.items():
        if extension in pair:
            return path.with_name(stem + spell(pair[0])), path.with_name(stem + spell(pair[1]))
    return path, path


def visible_entries(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not entry.name.startswith(_HIDDEN))


def files_under(path: Path) -> list[Path]:
    """Every visible file at any depth, in order. Links to folders are followed, each folder once."""
    found: list[Path] = []
    seen = set()
    for folder, inner, names in os.walk(path, followlinks=True, onerror=_unlistable):
        if (real := os.path.realpath(folder)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if not name.startswith(_HIDDEN))
        found += map(Path(folder).joinpath, sorted(name for name in names if not name.startswith(_HIDDEN)))
    return found


def _unlistable(error: OSError) -> None:
    raise InputError(
        f"{describe(error.filename)} cannot be listed ({error.strerror}). Check its permissions."
    )


def looks_like_dicom(path: Path) -> bool:
    """Whether the file starts as DICOM does, with or without the preamble. It needs no DICOM library."""
    if not path.is_file():  # such as a link that leads nowhere
        return False
    with path.open("rb") as file:
        return starts_like_dicom(file.read(132))


def starts_like_dicom(start: bytes) -> bool:
    return start[128:132] == b"DICM" or (start[:2] in (b"\x02\x00", b"\x08\x00") and start[3:4] == b"\x00")


def case_name(path: Path) -> str:
    """Of a file or folder as the user calls it: a link keeps its own name."""
    return split_name(path.name)[0] if path.is_file() else Path(os.path.normpath(path.absolute())).name


def existing(path: PathLike) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{describe(found)} does not exist. Check the path.")
    return found


def describe(source: object) -> str:
    """How messages name a source: never with a patient's name or birth date."""
    if isinstance(source, Series):
        return f"{describe(source.folder)}, series {source}"
    if isinstance(source, Study):
        return describe(source.folder)
    if isinstance(source, Volume | Mask):
        return f"the {'mask' if isinstance(source, Mask) else 'scan'} in memory"
    return redact(str(source))


class NamedError(InputError):
    """An input error whose message already names its file."""


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Put the source's name before any complaint about it, so that readers need only give the cause."""
    try:
        yield
    except NamedError:
        raise
    except InputError as error:
        raise NamedError(f"{describe(source)}: {error}") from None
    except OSError as error:
        cause = error.strerror or redact(str(error))
        raise NamedError(f"{describe(source)}: cannot be read ({cause}). Copy or export it again.") from None


def require_sane_size(shape: tuple[int, ...]) -> None:
    if prod(shape) > MAX_VOXELS:
        raise InputError(
            f"its header claims {' x '.join(map(str, shape))} voxels, more than the limit of "
            f"{MAX_VOXELS / 1e9:g} billion. If the header is right, crop the scan; if not, export it again."
        )


def require_one_volume(count: int) -> None:
    if count != 1:
        raise InputError(
            f"it holds {count} volumes, and nothing says whether they are channels or frames in time. Save "
            "channels as NAME_0000, NAME_0001 and so on, or save the frame that you want on its own."
        )
