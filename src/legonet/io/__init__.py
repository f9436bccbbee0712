"""Scans and masks in, masks out. A format's library is imported only when that format is met."""

from legonet.io.labels import LabelMap
from legonet.io.reading import read_mask
from legonet.io.scans import read_scan
from legonet.io.writing import MASK_FORMATS, write_mask, write_scan

__all__ = ["MASK_FORMATS", "LabelMap", "read_mask", "read_scan", "write_mask", "write_scan"]
