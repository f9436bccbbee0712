"""Scans and masks in, masks out."""
