"""Writes masks as DICOM SEG and RTSTRUCT, filed under the study of their scan and referring to its slices."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import DSfloat

import legonet
from legonet.core.errors import InputError
from legonet.core.image import LPS_TO_RAS, bounding_box
from legonet.io.dicom.headers import Frame, read_dataset
from legonet.io.dicom.stack import DicomSource
from legonet.io.privacy import redact
from legonet.io.segments import colour_of

# The standard wants these present even where they are blank, but anonymisers remove them.
_FROM_THE_SCAN = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyInstanceUID", "StudyDate"),
    *("StudyTime", "StudyID", "AccessionNumber", "ReferringPhysicianName", "FrameOfReferenceUID"),
    "PositionReferenceIndicator",
)
_SERIES_NUMBER = 900
_DESCRIPTION = "legonet segmentation"
_DETACHED_STUDY = "1.2.840.10008.3.1.2.3.1"


def _header_of(frame: Frame) -> Dataset:
    header = read_dataset(frame.header.path, pixels=False)
    for keyword in _FROM_THE_SCAN:
        setattr(header, keyword, header.get(keyword))
    if not frame.header.sop_uid or not frame.header.series_uid:
        raise InputError("Its scan has no UIDs, so DICOM cannot refer to it. Write NIfTI or NRRD.")
    for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):  # The slices' own UIDs still tie the two.
        if not header.get(keyword):
            setattr(header, keyword, uid.generate_uid(entropy_srcs=[keyword, frame.header.series_uid]))
    # Faults of the scan's header that would make ours invalid too.
    header.StudyID = (header.StudyID or "")[:16]
    header.pop("PatientAge", None)
    if header.get("PatientIdentityRemoved") == "YES" and not header.get("DeidentificationMethod"):
        header.DeidentificationMethod = "not stated"
    return header


def _dicom_text(name: str) -> str:
    """A name as a long string: 64 bytes on one line, without DICOM's separator."""
    return " ".join(name.replace("\\", "/").split()).encode()[:64].decode(errors="ignore")


def _acquired(data: NDArray[Any], source: DicomSource) -> NDArray[Any]:
    """The mask as (slice, row, column), on the slices that were really acquired."""
    return (
        data.T
        if np.array_equal(source.places, range(data.shape[2]))
        else data.T[np.rint(source.places).astype(int)]
    )


def write_seg(
    data: NDArray[Any], labels: Mapping[int, str], source: DicomSource, path: Path, *, automatic: bool
) -> None:
    import highdicom as hd

    planes = _acquired(data, source)
    if planes[0].size < 8:  # highdicom 0.28 packs such frames wrongly
        raise InputError("Slices of fewer than 8 pixels cannot be written as SEG. Choose another format.")
    numbered = np.zeros(planes.shape, np.uint8 if len(labels) < 256 else np.uint16)
    box = bounding_box(planes) or ()
    for number, value in enumerate(labels, 1):
        numbered[box][planes[box] == value] = number
    first = source.frames[0]
    step_mm = source.grid.voxel_mm3 / (first.spacing_mm[0] * first.spacing_mm[1])
    measures = hd.PixelMeasuresSequence(first.spacing_mm, first.thickness_mm or step_mm, step_mm)
    headers, numbered = _as_in_the_files(source.frames, numbered, measures)
    try:
        seg = hd.seg.Segmentation(
            source_images=headers,
            pixel_array=numbered,
            segmentation_type="BINARY",
            segment_descriptions=list(_segment_descriptions(labels, automatic)),
            pixel_measures=measures,
            series_instance_uid=uid.generate_uid(),
            series_number=_SERIES_NUMBER,
            series_description=_DESCRIPTION,
            sop_instance_uid=uid.generate_uid(),
            instance_number=1,
            manufacturer="legonet",
            manufacturer_model_name="legonet",
            software_versions=legonet.__version__,
            device_serial_number="0",
            content_label="LEGONET",
            specific_character_set="ISO_IR 192",
        )
    except (ValueError, AttributeError, TypeError) as error:
        raise InputError(
            f"Its scan's headers allow no SEG ({redact(str(error))}). Write an RTSTRUCT."
        ) from None
    seg.save_as(path)


def _as_in_the_files(
    frames: Sequence[Frame], planes: NDArray[Any], measures: Any
) -> tuple[list[Dataset], NDArray[Any]]:
    """The scan's headers, with the geometry where highdicom looks for it, and the planes in their order."""
    headers = [_header_of(frame) for frame in {f.header: f for f in frames}.values()]
    if "PerFrameFunctionalGroupsSequence" not in headers[0]:
        for header in headers:
            header.SliceThickness = measures[0].SliceThickness
        return headers, planes
    if len(headers) > 1:
        raise InputError("A SEG can refer to only one multi-frame file. Write an RTSTRUCT instead.")
    plane = _item(ImageOrientationPatient=[DSfloat(x, auto_format=True) for x in frames[0].orientation])
    shared = _item(PixelMeasuresSequence=measures, PlaneOrientationSequence=[plane])
    headers[0].SharedFunctionalGroupsSequence = [shared]
    in_file_order = np.zeros((headers[0].NumberOfFrames, *planes.shape[1:]), planes.dtype)
    in_file_order[[frame.index for frame in frames]] = planes
    return headers, in_file_order


def _segment_descriptions(labels: Mapping[int, str], automatic: bool) -> Iterator[Any]:
    import highdicom as hd

    tissue = hd.sr.CodedConcept("85756007", "SCT", "Tissue")
    family = hd.sr.CodedConcept("123110", "DCM", "Artificial Intelligence")
    algorithm = hd.AlgorithmIdentificationSequence("legonet", family, legonet.__version__)
    for number, (value, name) in enumerate(labels.items(), 1):
        description = hd.seg.SegmentDescription(
            number,
            _dicom_text(name),
            tissue,
            tissue,
            "AUTOMATIC" if automatic else "MANUAL",
            algorithm if automatic else None,
            display_color=hd.color.CIELabColor.from_rgb(*_rgb(value)),
        )
        description.SegmentDescription = f"legonet label {value}"
        yield description


def _rgb(value: int) -> list[int]:
    return [round(255 * share) for share in colour_of(value)]


def _item(**elements: Any) -> Dataset:
    item = Dataset()
    for keyword, value in elements.items():
        setattr(item, keyword, value)
    return item


def _image(frame: Frame) -> Dataset:
    item = _item(ReferencedSOPClassUID=frame.header.sop_class, ReferencedSOPInstanceUID=frame.header.sop_uid)
    if len(frame.header.frames) > 1:
        item.ReferencedFrameNumber = frame.index + 1
    return item


def write_rtstruct(
    data: NDArray[Any], labels: Mapping[int, str], source: DicomSource, path: Path, *, automatic: bool
) -> None:
    rt = _structure_set(source.frames)
    planes = _acquired(data, source)
    rt.StructureSetROISequence, rt.ROIContourSequence, rt.RTROIObservationsSequence = [], [], []
    for value, name in labels.items():
        region = _item(ROINumber=value, ROIName=_dicom_text(name))
        region.ReferencedFrameOfReferenceUID = rt.FrameOfReferenceUID
        region.ROIGenerationAlgorithm = "AUTOMATIC" if automatic else None
        rt.StructureSetROISequence.append(region)
        rt.ROIContourSequence.append(_item(ReferencedROINumber=value, ROIDisplayColor=_rgb(value)))
        if contours := list(_contours(planes == value, source)):
            rt.ROIContourSequence[-1].ContourSequence = contours
        rt.RTROIObservationsSequence.append(
            _item(
                ObservationNumber=value,
                ReferencedROINumber=value,
                RTROIInterpretedType=None,
                ROIInterpreter=None,
            )
        )
    rt.file_meta = FileMetaDataset()
    rt.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian  # Explicit VR limits a contour to 64 kB.
    rt.save_as(path, enforce_file_format=True)


def _structure_set(frames: Sequence[Frame]) -> Dataset:
    scan, now = _header_of(frames[0]), datetime.now()
    series = _item(SeriesInstanceUID=scan.SeriesInstanceUID, ContourImageSequence=list(map(_image, frames)))
    study = _item(ReferencedSOPClassUID=_DETACHED_STUDY, ReferencedSOPInstanceUID=scan.StudyInstanceUID)
    study.RTReferencedSeriesSequence = [series]
    return _item(
        SpecificCharacterSet="ISO_IR 192",
        **{keyword: str(scan.get(keyword) or "") for keyword in _FROM_THE_SCAN},
        SOPClassUID=uid.RTStructureSetStorage,
        SOPInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="RTSTRUCT",
        SeriesNumber=_SERIES_NUMBER,
        SeriesDescription=_DESCRIPTION,
        InstanceNumber=1,
        OperatorsName=None,
        Manufacturer="legonet",
        SoftwareVersions=legonet.__version__,
        StructureSetLabel="legonet",
        StructureSetDate=f"{now:%Y%m%d}",
        StructureSetTime=f"{now:%H%M%S}",
        ApprovalStatus="UNAPPROVED",
        ReferencedFrameOfReferenceSequence=[
            _item(FrameOfReferenceUID=scan.FrameOfReferenceUID, RTReferencedStudySequence=[study])
        ],
    )


def _contours(inside: NDArray[np.bool_], source: DicomSource) -> Iterator[Dataset]:
    """Outlines half-way between voxel centres. A hole is a contour inside a contour."""
    from skimage.measure import find_contours

    if (box := bounding_box(inside)) is None:
        return
    for k in range(box[0].start, box[0].stop):
        frame = source.frames[k]
        for outline in find_contours(np.pad(inside[k, box[1], box[2]], 1), 0.5):
            steps = np.diff(outline, axis=0)
            corners = outline[:-1][(steps != np.roll(steps, 1, axis=0)).any(axis=1)]
            pixels = corners[:, ::-1] + [box[2].start - 1, box[1].start - 1]
            points = frame.position + pixels @ source.grid.affine[:3, :2].T * LPS_TO_RAS
            item = _item(ContourGeometricType="CLOSED_PLANAR", NumberOfContourPoints=len(points))
            item.ContourImageSequence = [_image(frame)]
            # As bytes, because pydicom would make an object of every number.
            text = "\\".join(map(repr, points.round(4).ravel().tolist())).encode()
            text += b" " * (len(text) % 2)
            item["ContourData"] = RawDataElement(Tag("ContourData"), "DS", len(text), text, 0, True, True)
            item.set_original_encoding(True, True, item.original_character_set or "iso8859")
            yield item
