"""The airway paper's multi-stage methods, as networks that contain networks.

In each, `first` is a plain U-Net with the weights' usual names, so a trained one can be loaded into it.
"""
