"""What one DICOM file says about itself, read without its pixels.

pydicom splits the header into elements. Turning those into Python values is most of its time, so the few
that we need are taken from their raw bytes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from io import BufferedReader
from math import isfinite
from pathlib import Path
from typing import Any, BinaryIO, Literal

from pydicom import Dataset, dcmread, uid
from pydicom.charset import convert_encodings, decode_bytes
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.filereader import data_element_generator

from legonet.io.privacy import Secrets, remember
from legonet.io.sources import starts_like_dicom

Kind = Literal["image", "mask", "broken", "other", "unknown"]

_MASK_CLASSES = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7", uid.RTStructureSetStorage)
_SLICE_CLASSES = (
    *(uid.CTImageStorage, uid.MRImageStorage, uid.PositronEmissionTomographyImageStorage),
    *(uid.EnhancedCTImageStorage, uid.EnhancedMRImageStorage, uid.EnhancedPETImageStorage),
)
_PIXEL_DATA = b"\xe0\x7f\x10\x00"
_ENDS = {0x7FE00010, 0x52009229}  # of a quick look: the pixels, or an enhanced file's functional groups
_NOTHING = Dataset()
# What tells apart the volumes of one series, in the order in which it is tried.
VARIANTS = {
    "echo": ("EchoNumbers", "EffectiveEchoTime", "EchoTime"),
    "type": ("FrameType", "ImageType"),
    "phase": ("NominalPercentageOfCardiacPhase",),
    "b": ("DiffusionBValue",),
    "time": ("TemporalPositionIndex", "TemporalPositionIdentifier"),
    "acquisition": ("AcquisitionNumber",),
    "trigger": ("NominalCardiacTriggerDelayTime", "TriggerTime"),
}
_VARIANT_TAGS = [[keyword_dict[keyword] for keyword in keywords] for keywords in VARIANTS.values()]


class Tags:
    """A data set's elements by keyword."""

    def __init__(self, dataset: Dataset, inherited: Tags | None = None) -> None:
        self.dataset = dataset
        self.elements: dict[int, Any] = dict(inherited.elements) if inherited else {}
        self.elements.update((int(tag), element) for tag, element in dataset.items())

    def text(self, keyword: str) -> str:
        """The value of an element that holds ASCII: a code, a UID or decimal numbers."""
        return self.text_at(keyword_dict[keyword])

    def text_at(self, tag: int) -> str:
        element = self.elements.get(tag)
        if element is None or element.value is None:
            return ""
        if isinstance(element, RawDataElement):
            return str(element.value.decode("latin-1").strip("\0 "))
        return "\\".join(map(str, element.value)) if element.VM > 1 else str(element.value)

    def words(self, keyword: str) -> str:
        """The value of an element that holds free text, in the file's character set."""
        text = self.text(keyword)
        raw = isinstance(self.elements.get(keyword_dict[keyword]), RawDataElement)
        return _decoded(text, self.text("SpecificCharacterSet")) if raw else text

    def numbers(self, keyword: str) -> tuple[float, ...]:
        text = self.text(keyword).replace(",", ".")
        numbers = tuple(map(float, text.split("\\"))) if text else ()
        if not all(map(isfinite, numbers)):
            raise ValueError(keyword)
        return numbers

    def number(self, keyword: str, default: float = 0) -> float:
        return (self.numbers(keyword) or (default,))[0]

    def short(self, keyword: str) -> int:
        """The value of an element that holds one unsigned binary number; 0 if it is missing."""
        element = self.elements.get(keyword_dict[keyword])
        if isinstance(element, RawDataElement):
            return int.from_bytes(element.value or b"", "little" if element.is_little_endian else "big")
        return int(element.value or 0) if element is not None else 0

    def with_groups(self, groups: Dataset) -> Tags:
        """These elements, overridden by those in a frame's functional groups."""
        tags = Tags(Dataset(), self)
        for group in groups:
            if group.VR == "SQ" and group.value and not group.tag.is_private:
                item = group.value[0]
                for tag in (tag for tags in _VARIANT_TAGS for tag in tags if tag in item):
                    item[tag]  # Some of these are binary, so pydicom must convert them.
                tags.elements.update((int(tag), element) for tag, element in item.items())
        return tags

    def of_frames(self) -> Iterator[Tags]:
        if keyword_dict["PerFrameFunctionalGroupsSequence"] not in self.elements:
            yield self
            return
        shared = self.with_groups((self.dataset.get("SharedFunctionalGroupsSequence") or [Dataset()])[0])
        yield from map(shared.with_groups, self.dataset.PerFrameFunctionalGroupsSequence)


@cache
def _decoded(text: str, character_set: str) -> str:
    encodings = convert_encodings(character_set.split("\\") if character_set else None)
    return decode_bytes(text.encode("latin-1"), encodings, {ord("^"), ord("=")})


@dataclass(frozen=True, slots=True)
class Pixels:
    """How a file's pixels are stored."""

    rows: int
    columns: int
    bits_allocated: int
    bits_stored: int
    signed: bool
    offset: int | None  # where they start, if they are plain little-endian integers


@dataclass(slots=True, eq=False, repr=False)
class Header:
    path: Path
    kind: Kind
    sop_class: str = ""
    sop_uid: str = ""
    series_uid: str = ""
    study_uid: str = ""
    frame_uid: str = ""
    patient_id: str = ""
    secrets: Secrets = field(default_factory=Secrets)
    modality: str = ""
    number: str = ""
    description: str = ""
    pixels: Pixels = Pixels(0, 0, 0, 0, False, None)
    frames: tuple[Frame, ...] = ()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Frame:
    """One slice: a classic file, or a frame of an enhanced one."""

    header: Header
    index: int
    position: tuple[float, ...]  # the centre of the first pixel, in LPS millimetres
    orientation: tuple[float, ...]  # the directions in which the column and the row number rise
    spacing_mm: tuple[float, ...]  # between rows, then between columns
    thickness_mm: float
    slope: float
    intercept: float
    variants: tuple[str, ...]  # its value for each of VARIANTS


def read_dataset(file: Path | BinaryIO, *, pixels: bool = True) -> Dataset:
    """Read a file that may lack the preamble and the file meta information, as old exports do."""
    dataset = dcmread(file, force=True, stop_before_pixels=not pixels)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit = dataset.original_encoding[0]
        dataset.file_meta.TransferSyntaxUID = (
            uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        )
    return dataset


def read_header(path: Path) -> Header:
    """Never raises: a file that starts as DICOM but cannot be understood is 'broken'."""
    header = Header(path, "broken")
    with suppress(Exception), path.open("rb") as file:  # pydicom raises a dozen types for damaged files
        start = file.read(132)
        if not starts_like_dicom(start):
            return Header(path, "unknown")
        if start[128:] != b"DICM":
            header.kind = "unknown"
        elif plain := _plain_slice(path, file):
            return plain
        file.seek(0)
        dataset = read_dataset(file, pixels=False)
        header.sop_class = dataset.file_meta.get("MediaStorageSOPClassUID", "")
        _identify(header, tags := Tags(dataset))
        header.kind = _classify(header, tags, dataset.file_meta.TransferSyntaxUID, file)
    return header


def _plain_slice(path: Path, file: BufferedReader) -> Header | None:
    """The usual file, more quickly: a classic slice needs pydicom's elements but none of its data sets."""
    tags, header = Tags(_NOTHING), Header(path, "image")
    with suppress(Exception):  # The thorough way then says what is wrong.
        for element in data_element_generator(file, False, True, lambda tag, *_: tag >> 16 != 2):
            tags.elements[int(element.tag)] = element
        syntax = tags.text("TransferSyntaxUID")
        if syntax in (uid.DeflatedExplicitVRLittleEndian, uid.ExplicitVRBigEndian):
            return None
        implicit = syntax == uid.ImplicitVRLittleEndian
        for element in data_element_generator(file, implicit, True, lambda tag, *_: int(tag) in _ENDS):
            tags.elements[int(element.tag)] = element
        _identify(header, tags)
        at_pixels = file.peek(4).startswith(_PIXEL_DATA)
        if at_pixels and _classify(header, tags, syntax, file) == "image" and header.frames:
            return header
    return None


def _identify(header: Header, tags: Tags) -> None:
    header.patient_id = tags.words("PatientID")
    header.secrets = remember(tags.words("PatientName"), tags.text("PatientBirthDate"), header.patient_id)
    header.sop_class = tags.text("SOPClassUID") or header.sop_class
    header.sop_uid, header.series_uid = tags.text("SOPInstanceUID"), tags.text("SeriesInstanceUID")
    header.study_uid, header.frame_uid = tags.text("StudyInstanceUID"), tags.text("FrameOfReferenceUID")
    header.modality, header.number = tags.text("Modality"), tags.text("SeriesNumber")
    header.description = tags.words("SeriesDescription") or tags.words("ProtocolName")


def _classify(header: Header, tags: Tags, syntax: str, file: BinaryIO) -> Kind:
    if header.sop_class in _MASK_CLASSES or header.modality in ("SEG", "RTSTRUCT"):
        return "mask"
    kinds = tags.text("ImageType").split("\\")
    if "LOCALIZER" in kinds or header.modality in ("RTDOSE", "RTIMAGE") or tags.short("SamplesPerPixel") > 1:
        return "other"
    is_slice = header.sop_class in _SLICE_CLASSES
    element = file.read(12)
    if not element and syntax != uid.DeflatedExplicitVRLittleEndian:  # The file ends before any pixels.
        known = header.sop_class in uid.UID_dictionary and (header.series_uid or len(header.sop_class) < 24)
        return header.kind if is_slice or not known else "other"
    header.pixels = _pixels(tags, syntax, element, file.tell())
    frames = list(_frames(header, tags))
    placed = all((len(f.position), len(f.orientation), len(f.spacing_mm)) == (3, 6, 2) for f in frames)
    if placed and len(frames) == tags.number("NumberOfFrames", 1) and header.pixels.rows:
        header.frames = tuple(frames)
        return "image"
    return "broken" if is_slice and "DERIVED" not in kinds else "other"


def _pixels(tags: Tags, syntax: str, element: bytes, end: int) -> Pixels:
    allocated, stored = tags.short("BitsAllocated"), tags.short("BitsStored")
    plain = syntax in (uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian) and allocated in (8, 16, 32)
    rows, columns = tags.short("Rows"), tags.short("Columns")
    explicit = element[4:6] in (b"OB", b"OW")
    length = int.from_bytes(element[8:] if explicit else element[4:8], "little")
    needed = rows * columns * int(tags.number("NumberOfFrames", 1)) * allocated // 8
    direct = plain and element.startswith(_PIXEL_DATA) and length in (needed, needed + 1)
    offset = (end if explicit else end - 4) if direct else None
    return Pixels(
        rows, columns, allocated, stored or allocated, bool(tags.short("PixelRepresentation")), offset
    )


def _frames(header: Header, tags: Tags) -> Iterator[Frame]:
    if isinstance(raw := tags.elements.get(b_value := keyword_dict["DiffusionBValue"]), RawDataElement):
        tags.elements[b_value] = convert_raw_data_element(raw)  # a binary number
    for index, own in enumerate(tags.of_frames()):
        yield Frame(
            header,
            index,
            own.numbers("ImagePositionPatient"),
            own.numbers("ImageOrientationPatient"),
            own.numbers("PixelSpacing"),
            own.number("SliceThickness"),
            own.number("RescaleSlope", 1) or 1,
            own.number("RescaleIntercept"),
            tuple(next(filter(None, map(own.text_at, choices)), "") for choices in _VARIANT_TAGS),
        )


def scanner_details(path: Path) -> tuple[Mapping[str, str | float], list[str]]:
    """What cases.csv says about the acquisition, and notes on what the values mean."""
    tags = next(Tags(read_dataset(path, pixels=False)).of_frames())
    details: dict[str, str | float] = {
        "scanner": f"{tags.words('Manufacturer')} {tags.words('ManufacturerModelName')}".strip(),
        "kvp": _stated_number(tags, "KVP"),
        "field_strength_t": _stated_number(tags, "MagneticFieldStrength"),
        "units": {"BQML": "Bq/ml", "GML": "SUV", "CNTS": "counts"}.get(
            tags.text("Units"), tags.text("Units")
        ),
    }
    notes = []
    if details["units"] and details["units"] != "SUV":
        notes.append(f"the values are in {details['units']}, not SUV")
    if tags.text("PhotometricInterpretation") == "MONOCHROME1":
        notes.append("viewers show this scan inverted (MONOCHROME1); its values are kept as they are")
    return {name: value for name, value in details.items() if value}, notes


def _stated_number(tags: Tags, keyword: str) -> float:
    try:
        return tags.number(keyword)
    except ValueError:
        return 0
