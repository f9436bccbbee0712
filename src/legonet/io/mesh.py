"""The surface of a structure as triangles in patient millimetres, and as an STL file."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from legonet.core.image import Grid

# 3D Slicer reads the SPACE entry. Without it, it takes the points for LPS and turns the surface round.
_STL_HEADER = b"legonet surface in millimetres. SPACE=RAS".ljust(80)
_STL_FACE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("unused", "<u2")])


@dataclass(frozen=True, kw_only=True, eq=False)
class Mesh:
    """A closed surface. Seen from outside, each face's corners run anticlockwise."""

    vertices_mm: NDArray[np.float64]  # (n, 3), RAS+
    faces: NDArray[Any]  # (m, 3) rows of `vertices_mm`

    def _corners_and_normals(self) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Each normal's length is twice its face's area."""
        corners = self.vertices_mm.take(self.faces, axis=0)
        return corners, np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])

    def volume_and_area(self) -> tuple[float, float]:
        """The signed volume in mm³, and the area in mm²."""
        corners, normals = self._corners_and_normals()
        volume = np.einsum("ij,ij", corners[:, 0] - self.vertices_mm[0], normals) / 6
        return float(volume), float(np.sqrt(np.einsum("ij,ij->i", normals, normals)).sum() / 2)

    def to_stl(self) -> bytes:
        records = np.zeros(len(self.faces), _STL_FACE)
        records["corners"], normals = self._corners_and_normals()
        records["normal"] = normals / np.linalg.norm(normals, axis=1, keepdims=True)
        return _STL_HEADER + len(records).to_bytes(4, "little") + records.tobytes()


def surface_mesh(inside: NDArray[np.bool_], grid: Grid) -> Mesh:
    """Marching cubes, halfway between the voxels inside and outside. `inside` must not be empty."""
    from skimage.measure import marching_cubes

    # At exactly 0.5, voxels that meet at an edge are a tie, and neighbouring cubes may settle it differently.
    vertices, faces, _, _ = marching_cubes(np.pad(inside, 1).astype(np.float32), 0.499)
    indices = np.rint(2 * vertices.astype(np.float64)) / 2 - 1
    mirrored = np.linalg.det(grid.affine[:3, :3]) < 0
    return Mesh(vertices_mm=grid.to_world(indices), faces=faces if mirrored else faces[:, ::-1])
