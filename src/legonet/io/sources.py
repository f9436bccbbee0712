"""Where a scan or mask comes from, and how file names say what they hold."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import prod
from pathlib import Path

from legonet.core.errors import InputError
from legonet.core.image import MAX_VOXELS, Mask, Volume
from legonet.io.privacy import redact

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
# Voxels that belong to a header file beside them.
_COMPANIONS = {".hdr": ".img", ".hdr.gz": ".img.gz"}


@dataclass(frozen=True, kw_only=True)
class Series:
    """The files of one DICOM image series, as found from their headers."""

    files: tuple[Path, ...] = field(repr=False)
    uid: str
    study_uid: str = ""
    frame_uid: str = ""
    instance_uids: frozenset[str] = field(default=frozenset(), repr=False)
    patient_id: str = field(default="", repr=False)
    description: str = ""
    modality: str = ""
    number: str = ""
    slices: int = 0
    rule: str = ""  # how it was chosen among the series beside it
    broken: tuple[Path, ...] = field(default=(), repr=False)  # files beside it with unreadable headers

    @property
    def folder(self) -> Path:
        return Path(os.path.commonpath({file.parent for file in self.files}))

    def __str__(self) -> str:
        number = f"#{self.number} " if self.number else ""
        return f"{number}{redact(self.description)!r} ({self.modality}, {self.slices} slices)"


ScanSource = Path | Series | Volume
MaskSource = Path | Mask


def split_name(name: str) -> tuple[str, str]:
    """A file name's stem, and its format's extension in lower case ('' if it has none that we know)."""
    extension = next((known for known in _FORMATS if name.lower().endswith(known)), "")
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
    """A folder's entries in order, without hidden ones and what macOS adds to archives."""
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith((".", "__MACOSX"))]  # noqa: PTH208


def existing(path: str | os.PathLike[str]) -> Path:
    found = Path(path).expanduser()
    if not found.exists():
        raise InputError(f"{describe(found)} does not exist. Check the path.")
    return found


def describe(source: object) -> str:
    """How messages name a source: never with a patient's name or birth date."""
    if isinstance(source, Series):
        return f"{describe(source.folder)}, series {source}"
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
