"""Clinical numbers from one mask. Each protocol has a module; `measure_case` runs one on every label."""

from legonet.analysis.measure.case import HEADLINES, PROTOCOLS, Measurement, check_protocol, measure_case
from legonet.analysis.measure.radiomics.settings import RadiomicsSettings

__all__ = ["HEADLINES", "PROTOCOLS", "Measurement", "RadiomicsSettings", "check_protocol", "measure_case"]
