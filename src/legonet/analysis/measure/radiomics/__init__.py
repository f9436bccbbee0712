"""Radiomic features as the Image Biomarker Standardisation Initiative (IBSI) defines and tags them."""
