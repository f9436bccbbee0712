"""Tiny inputs that several test modules use."""

import subprocess
import sys

import nibabel as nib
import numpy as np
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from legonet.core.image import Grid


def run_cli(*arguments, **options):
    """Run the real command in a process of its own."""
    command = [sys.executable, "-m", "legonet", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False, **options)


def grid_of(shape, spacing=(1, 1, 1)):
    return Grid(shape=shape, affine=np.diag([*spacing, 1.0]))


def cube(shape=(8, 8, 8), label=1):
    """64 voxels of one label."""
    mask = np.zeros(shape, np.uint8)
    mask[2:6, 2:6, 2:6] = label
    return mask


def save_nifti(path, data, affine=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(data, np.eye(4) if affine is None else affine), path)
    return path


@st.composite
def grids(draw, *, smallest=2, largest=9, oblique=True):
    """Grids in any axis order and direction, with uneven spacing, and perhaps turned by up to 20 degrees."""
    three = {"min_size": 3, "max_size": 3}
    shape = draw(st.lists(st.integers(smallest, largest), **three))
    spacing = draw(st.lists(st.floats(0.3, 5), **three))
    signs = draw(st.lists(st.sampled_from([-1, 1]), **three))
    angles = draw(st.lists(st.floats(-20, 20), **three)) if oblique else [0, 0, 0]
    directions = Rotation.from_rotvec(angles, degrees=True).as_matrix()[:, draw(st.permutations(range(3)))]
    affine = np.eye(4)
    affine[:3, :3] = directions * np.multiply(spacing, signs)
    affine[:3, 3] = draw(st.lists(st.floats(-300, 300), **three))
    return Grid(shape=shape, affine=affine)
