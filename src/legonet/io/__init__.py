"""Scans and masks in, masks out. A format's library is imported only when that format is met."""

import sys
from importlib.util import find_spec

from legonet.io.labels import LabelMap
from legonet.io.reading import read_mask
from legonet.io.scans import read_scan
from legonet.io.writing import MASK_FORMATS, write_mask, write_scan

__all__ = ["MASK_FORMATS", "LabelMap", "read_mask", "read_scan", "write_mask", "write_scan"]

# pydicom and nibabel import gdcm, which takes any folder called `dl` for a Python 2 module and then fails.
if "dl" not in sys.modules and find_spec("dl"):
    sys.modules["dl"] = None  # type: ignore[assignment]
    try:
        import gdcm  # noqa: F401
    finally:
        del sys.modules["dl"]
