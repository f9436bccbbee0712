"""Synthetic scans with their masks, for the demo and for tests. They are drawn from simple shapes."""

from legonet.io.phantom.airway import airway_phantom
from legonet.io.phantom.artery import artery_phantom

__all__ = ["airway_phantom", "artery_phantom"]
