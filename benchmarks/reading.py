"""Reading speed and memory, beside SimpleITK and nibabel.

The series is the chest CT of ../shared/data, repeated to 500 slices, under a real scanner's header. Files
are in the system's cache. Each reader runs in a process of its own, and imports are not timed.
"""

import copy
import json
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import nibabel as nib
import numpy as np
import psutil
import pydicom
import SimpleITK as sitk

import legonet.io.dicom.stack
import legonet.io.dicom.studies
import legonet.io.nifti  # noqa: F401
from legonet.io import read_scan
from legonet.io.cases import find_scans

SHARED = Path(__file__).parents[2] / "shared"
SLICES, TREE_STUDIES, TREE_SLICES = 500, 100, 200


def itk_series(folder):
    return sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(folder))


def itk_index(root):
    return [sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)) for folder in Path(root).iterdir()]


READERS = {
    "series": {"legonet": read_scan, "SimpleITK": itk_series},
    "scan.nii.gz": {
        "legonet": read_scan,
        "SimpleITK": sitk.ReadImage,
        "nibabel": lambda path: np.asarray(nib.load(path).dataobj),
    },
    "tree": {"legonet": find_scans, "SimpleITK": itk_index},
}


def write_series(folder, template, planes):
    folder.mkdir(parents=True)
    image = copy.deepcopy(template)
    image.Rows, image.Columns = planes[0].shape
    image.PatientID = folder.name
    image.StudyInstanceUID, image.SeriesInstanceUID = pydicom.uid.generate_uid(), pydicom.uid.generate_uid()
    for n, plane in enumerate(planes):
        image.SOPInstanceUID, image.InstanceNumber = pydicom.uid.generate_uid(), n + 1
        image.ImagePositionPatient, image.PixelData = [-180, -180, n], plane.tobytes()
        image.save_as(folder / f"IM{n:04}")


def prepare(root):
    template = pydicom.dcmread(next((SHARED / "formats/open/mask-dicom-seg/scan").iterdir()))
    chest = read_scan(next((SHARED / "data/chest_ct").glob("*.nii.gz"))).data[0].T
    stored = (chest - int(template.RescaleIntercept)).astype(np.int16)
    write_series(root / "series", template, [stored[n % len(stored)] for n in range(SLICES)])
    scan = read_scan(root / "series")
    nib.save(nib.Nifti1Image(scan.data[0], scan.grid.affine), root / "scan.nii.gz")
    for n in range(TREE_STUDIES):
        write_series(root / "tree" / f"case{n}", template, [stored[0, :8, :8]] * TREE_SLICES)
    print(f"{len(template)} elements in each header; the volume has {scan.data.nbytes / 2**20:.0f} MiB.")


def measure(name, reader, path):
    """The best of three runs (one for the tree), and the highest memory use above that at the start."""
    process, times, done = psutil.Process(), [], threading.Event()
    peak = start = process.memory_info().rss

    def watch():
        nonlocal peak
        while not done.wait(0.01):
            peak = max(peak, process.memory_info().rss)

    threading.Thread(target=watch).start()
    for _ in range(1 if name == "tree" else 3):
        began = time.perf_counter()
        result = READERS[name][reader](path)
        times.append(time.perf_counter() - began)
        peak = max(peak, process.memory_info().rss)
        del result
    done.set()
    print(json.dumps([min(times), (peak - start) / 2**20]))


def main(root):
    if not (root / "tree").exists():
        prepare(root)
    print("| Input | Reader | Seconds | Extra memory, MiB |\n|---|---|---|---|")
    for name, readers in READERS.items():
        for reader in readers:
            seconds, mib = json.loads(
                subprocess.check_output([sys.executable, __file__, name, reader, root / name])
            )
            print(f"| {name} | {reader} | {seconds:.2f} | {mib:.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 4:
        measure(*sys.argv[1:])
    elif len(sys.argv) == 2:  # a folder that keeps the inputs for the next run
        main(Path(sys.argv[1]))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
