"""Synthetic DICOM, written with pydicom alone so that it owes nothing to our own writers."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

AXIAL = (1, 0, 0, 0, 1, 0)


def item(**elements):
    dataset = Dataset()
    for keyword, value in elements.items():
        setattr(dataset, keyword, value)
    return dataset


def study(patient="P1", **elements):
    """What the series of one examination share."""
    ids = {"StudyInstanceUID": uid.generate_uid(), "FrameOfReferenceUID": uid.generate_uid()}
    return {"PatientID": patient, "PatientName": "", **ids, **elements}


def decimals(numbers):
    return [f"{number:.6f}" for number in numbers]


def slices(pixels, *, z=None, positions=None, orientation=AXIAL, spacing=(1, 1), **elements):
    """CT slices from (slice, row, column), 2 mm apart unless told otherwise."""
    z = 2 * np.arange(len(pixels)) if z is None else z
    shared = {
        **study(),
        "SpecificCharacterSet": "ISO_IR 192",
        "SOPClassUID": uid.CTImageStorage,
        "SeriesInstanceUID": uid.generate_uid(),
        "Modality": "CT",
        "SeriesNumber": 1,
        "ImageType": ["ORIGINAL", "PRIMARY", "AXIAL"],
        "ImageOrientationPatient": decimals(orientation),
        "PixelSpacing": decimals(spacing),
        "SliceThickness": 2,
        "Rows": pixels.shape[1],
        "Columns": pixels.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": 8 * pixels.itemsize,
        "HighBit": 8 * pixels.itemsize - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
        **elements,
    }
    places = [(0, 0, height) for height in z] if positions is None else positions
    return [
        item(
            **shared,
            SOPInstanceUID=uid.generate_uid(),
            InstanceNumber=n + 1,
            ImagePositionPatient=decimals(place),
            PixelData=plane.tobytes(),
        )
        for n, (plane, place) in enumerate(zip(pixels, places, strict=True))
    ]


def slices_on(grid, data=None, **elements):
    """Slices that make up a volume on this grid."""
    lps = np.diag([-1, -1, 1]) @ grid.affine[:3]
    return slices(
        np.zeros(grid.shape[::-1], np.int16) if data is None else data.T,
        positions=[lps @ [0, 0, k, 1] for k in range(grid.shape[2])],
        orientation=(lps[:, :2] / grid.spacing_mm[:2]).T.ravel(),
        spacing=grid.spacing_mm[1::-1],
        SliceThickness=f"{grid.spacing_mm[2]:.4f}",
        **elements,
    )


def enhanced(classic):
    """The same slices as one multi-frame file."""
    dataset = item(
        **{e.keyword: e.value for e in classic[0] if not e.keyword.endswith(("Patient", "Spacing"))}
    )
    dataset.SOPClassUID, dataset.NumberOfFrames = uid.EnhancedCTImageStorage, len(classic)
    dataset.SharedFunctionalGroupsSequence = [_plane_groups(classic[0])]
    dataset.PerFrameFunctionalGroupsSequence = [_position_group(one) for one in classic]
    dataset.PixelData = b"".join(one.PixelData for one in classic)
    return dataset


def _plane_groups(image):
    return item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=image.ImageOrientationPatient)],
        PixelMeasuresSequence=[item(PixelSpacing=image.PixelSpacing, SliceThickness=image.SliceThickness)],
    )


def _position_group(image):
    return item(PlanePositionSequence=[item(ImagePositionPatient=image.ImagePositionPatient)])


def save(path, dataset, syntax=uid.ExplicitVRLittleEndian):
    path.parent.mkdir(parents=True, exist_ok=True)
    if not hasattr(dataset, "file_meta"):
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, datasets, prefix="IM", syntax=uid.ExplicitVRLittleEndian):
    for n, dataset in enumerate(datasets):
        save(folder / f"{prefix}{n}", dataset, syntax)
    return folder


def _about(images, **elements):
    shared = {keyword: images[0].get(keyword) for keyword in ("PatientID", "PatientName", "StudyInstanceUID")}
    ids = {"SOPInstanceUID": uid.generate_uid(), "SeriesInstanceUID": uid.generate_uid()}
    return item(SpecificCharacterSet="ISO_IR 192", **shared, **ids, **elements)


def _referring_to(images):
    return [item(ReferencedSOPInstanceUID=image.SOPInstanceUID) for image in images]


def square(low, high, z):
    """A contour around the pixels from `low` up to `high`, on an axial slice with 1 mm pixels."""
    a, b = low - 0.5, high - 0.5
    return [(a, a, z), (b, a, z), (b, b, z), (a, b, z)]


def rtstruct(images, regions, kind="CLOSED_PLANAR"):
    """`regions` has a list of contours, each a list of LPS points, for each name."""
    series = item(SeriesInstanceUID=images[0].SeriesInstanceUID, ContourImageSequence=_referring_to(images))
    space = item(FrameOfReferenceUID=images[0].FrameOfReferenceUID)
    space.RTReferencedStudySequence = [item(RTReferencedSeriesSequence=[series])]
    return _about(
        images,
        SOPClassUID=uid.RTStructureSetStorage,
        Modality="RTSTRUCT",
        ReferencedFrameOfReferenceSequence=[space],
        StructureSetROISequence=[item(ROINumber=n, ROIName=name) for n, name in enumerate(regions, 1)],
        ROIContourSequence=[
            item(
                ReferencedROINumber=n,
                ContourSequence=[
                    item(
                        ContourGeometricType=kind if len(c) > 1 else "POINT",
                        ContourData=decimals(np.ravel(c)),
                    )
                    for c in contours
                ],
            )
            for n, contours in enumerate(regions.values(), 1)
        ],
    )


def seg(images, names, frames, kind="BINARY"):
    """`frames` are (segment number, the slice that it lies on, pixels)."""
    groups = [_position_group(image) for _, image, _ in frames]
    for group, (number, _, _) in zip(groups, frames, strict=True):
        if kind != "LABELMAP":
            group.SegmentIdentificationSequence = [item(ReferencedSegmentNumber=number)]
    pixels = np.array([plane for _, _, plane in frames], np.uint8)
    bits = 1 if kind == "BINARY" else 8
    return _about(
        images,
        SOPClassUID=uid.SegmentationStorage,
        Modality="SEG",
        FrameOfReferenceUID=images[0].FrameOfReferenceUID,
        ReferencedSeriesSequence=[
            item(
                SeriesInstanceUID=images[0].SeriesInstanceUID,
                ReferencedInstanceSequence=_referring_to(images),
            )
        ],
        SegmentationType=kind,
        SegmentSequence=[item(SegmentNumber=n, SegmentLabel=name) for n, name in names.items()],
        SharedFunctionalGroupsSequence=[_plane_groups(frames[0][1])],
        PerFrameFunctionalGroupsSequence=groups,
        NumberOfFrames=len(frames),
        Rows=pixels.shape[1],
        Columns=pixels.shape[2],
        SamplesPerPixel=1,
        PhotometricInterpretation="MONOCHROME2",
        PixelRepresentation=0,
        BitsAllocated=bits,
        BitsStored=bits,
        HighBit=bits - 1,
        PixelData=(np.packbits(pixels, bitorder="little") if bits == 1 else pixels).tobytes(),
    )


def noise(shape=(4, 8, 8), seed=0):
    return np.random.default_rng(seed).integers(0, 1000, shape).astype(np.int16)
