"""DICOM: images, SEG and RTSTRUCT. Its coordinates are LPS; they become RAS at the edge of this package."""

import warnings

# Real exports break the standard in many harmless ways, and pydicom's remarks quote values such as names.
warnings.filterwarnings("ignore", module=r"(pydicom|highdicom)\b")
