"""A contrast chest CT with the right internal mammary artery labelled.

The origin is in the middle of the chest, at the level of the aortic arch.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from legonet.core.image import Grid, Mask, Volume
from legonet.io.phantom.canvas import Canvas, Field, ellipsoid_distance

AIR, LUNG, MUSCLE, CARTILAGE, MARROW, BONE = -1000, -850, 50, 130, 220, 650  # HU
CHEST_LOW_MM, CHEST_SIZE_MM = np.array([-185, -185, -230]), np.array([370, 370, 300])
SLAB_VOXELS = 300_000  # painted at a time: memory stays small, and the work stays in the cache


class _Chest:
    """One patient's build, drawn at random."""

    def __init__(self, random: np.random.Generator) -> None:
        draw = random.uniform
        self.half_width, self.half_depth, self.slope = draw(112, 122), draw(84, 98), draw(0.02, 0.07)
        self.muscle_mm, self.skin_mm = draw(20, 26), draw(31, 41)  # how far out from the lung each ends
        self.rib_pitch, self.rib_phase = draw(24, 29), draw(0, 25)
        self.fat_hu, self.blood_hu, self.noise_hu = draw(-105, -75), draw(330, 450), draw(12, 22)
        self.radius, self.length = draw(1.65, 2.0), draw(128, 142)
        self.offset, self.wavelength = draw(24, 29), draw(70, 110)
        self.phase = {side: draw(0, 2 * np.pi) for side in (1, -1)}

    def front(self, x: Any, z: Any) -> Any:
        """The y at which the lung meets the front of the chest wall."""
        return self.half_depth * (1 - (x / self.half_width) ** 4) ** 0.25 - self.slope * z

    def course(self, side: int, z: Any) -> tuple[Any, Any]:
        """The x and y of the right (+1) or left (-1) artery."""
        angle = 2 * np.pi * z / self.wavelength + self.phase[side]
        x = side * (self.offset + 2.5 * np.sin(angle))
        return x, self.front(x, z) + 6.5 + 0.8 * np.cos(1.3 * angle)


def _paint_wall(canvas: Canvas, chest: _Chest) -> None:
    x, y, z = canvas.points()
    outline = ((x / chest.half_width) ** 4 + (y / chest.half_depth) ** 4) ** 0.25
    outward = (outline - 1) * chest.half_depth + chest.slope * z
    canvas.paint(outward - chest.skin_mm - 2, MUSCLE)
    canvas.paint(outward - chest.skin_mm, chest.fat_hu)
    canvas.paint(outward - chest.muscle_mm, MUSCLE)
    beside_sternum = np.maximum(np.abs(x) - 44, -y)
    canvas.paint(np.maximum(outward - 13, beside_sternum), chest.fat_hu)
    canvas.paint(outward - 1, MUSCLE)
    canvas.paint(outward, LUNG)
    canvas.paint(np.maximum(outward, np.abs(x + 4) - 16), chest.fat_hu)

    # The ribs pass in front of the vessels, and are cartilage near the sternum.
    rib_z = (z - chest.rib_phase - 0.12 * np.abs(x)) % chest.rib_pitch - chest.rib_pitch / 2
    rib = ellipsoid_distance((outward - 16.5, rib_z), (4.5, 6.0))
    canvas.paint(rib, CARTILAGE)
    canvas.paint(np.maximum(rib, -np.maximum(np.abs(x) - 62, -y)), BONE)


def _paint_middle(canvas: Canvas, chest: _Chest) -> None:
    front, blood = chest.half_depth, chest.blood_hu
    box = canvas.box_around((0, front + 15, -70), (16, 22, 112))
    x, y, z = canvas.points(box)
    sternum = ellipsoid_distance((x, y - chest.front(0, z) - 13), (15.0, 7.0))
    sternum = np.maximum(sternum, np.abs(z + 70) - 110)
    canvas.paint(sternum, BONE, box)
    canvas.paint(sternum + 2, MARROW, box)
    for level in range(-220, 71, 26):
        canvas.ellipsoid((0, 12 - front, level), (19, 17, 12), MARROW)
    canvas.ellipsoid((-20, front - 50, -105), (62, 50, 56), chest.fat_hu)
    canvas.ellipsoid((-20, front - 50, -105), (57, 45, 51), 95)
    canvas.ellipsoid((-40, front - 55, -108), (25, 26, 34), blood)
    canvas.ellipsoid((8, front - 40, -105), (20, 22, 32), 0.55 * blood)
    canvas.ellipsoid((4, front - 45, -42), (16, 16, 52), blood)  # the aorta: ascending, arch, descending
    canvas.ellipsoid((-8, 5, 0), (17, front - 35, 14), blood)
    canvas.ellipsoid((-24, 45 - front, -115), (13, 13, 130), blood)


def _paint_vessels(canvas: Canvas, chest: _Chest, labels: Field) -> None:
    # However coarse the pixels, each slice keeps one inside the artery.
    labelled_radius = max(chest.radius, float(np.hypot(*canvas.grid.spacing_mm[1:])) / 2)
    for side in (1, -1):
        centre = (side * chest.offset, chest.half_depth + 12, -chest.length / 2)
        box = canvas.box_around(centre, (14, 16, chest.length / 2 + 2))
        x, y, z = canvas.points(box)
        centre_x, centre_y = chest.course(side, z)
        past_ends = np.abs(z + chest.length / 2) - chest.length / 2
        to_artery = np.hypot(x - centre_x, y - centre_y)
        to_vein = np.hypot(x - centre_x + side * 5.5, y - centre_y + 0.5)
        canvas.paint(np.maximum(to_vein - 1.7, past_ends), 110, box)
        canvas.paint(np.maximum(to_artery - chest.radius, past_ends), chest.blood_hu, box)
        if side == 1:
            labels[box] = (to_artery <= labelled_radius) & (past_ends <= 0)


def _field_of_view(
    chest: _Chest,
    random: np.random.Generator,
    shape: Sequence[int] | None,
    spacing_mm: Sequence[float] | None,
) -> Grid:
    pixel, thickness = random.uniform(1.3, 1.6, 2).round(2)
    spacing = np.array([pixel, pixel, thickness] if spacing_mm is None else spacing_mm, float)
    if shape is None:
        shape = (
            np.ceil(np.array([165, 95, 176]) * random.uniform(0.95, 1.05, 3) / spacing).astype(int).tolist()
        )
    elif spacing_mm is None:
        spacing = np.minimum(spacing, CHEST_SIZE_MM / shape)
    extent = spacing * shape
    # A small view is centred on the artery, a middling one on the sternum, a whole one on the chest.
    middle = np.array([*chest.course(1, -chest.length / 2), -chest.length / 2]) + random.uniform(-1, 1, 3)
    middle[:2] -= np.clip((extent[:2] - 40) / 3, 0, [chest.offset, 10])
    slack = np.maximum(CHEST_SIZE_MM - extent, 0) / 2
    middle = np.clip(middle, *(CHEST_LOW_MM + CHEST_SIZE_MM / 2 + sign * slack for sign in (-1, 1)))
    affine = np.diag([-spacing[0], -spacing[1], spacing[2], 1])  # as scanners store it
    affine[:3, 3] = middle - affine[:3, :3] @ (np.subtract(shape, 1) / 2)
    return Grid(shape=(shape[0], shape[1], shape[2]), affine=affine)


def artery_phantom(
    seed: int, *, shape: Sequence[int] | None = None, spacing_mm: Sequence[float] | None = None
) -> tuple[Volume, Mask]:
    """A synthetic chest CT in HU, and the mask of its right internal mammary artery (the vessel alone).

    The artery is 3.3 to 4 mm wide, starts at z = 0 and runs down for about 135 mm. Its twin on the left and
    the veins beside both are not labelled.

    Args:
        seed: Decides the build, the contrast, the noise, and the spacing and view where they are not given.
        shape: Columns, rows and axial slices. The default shows the front of the chest in about a million
            voxels. A small shape shows a piece of the artery, and (512, 512, 300) the whole chest.
        spacing_mm: Along the same axes. The default is 1.3 to 1.6, or finer if the whole chest then fits.
    """
    random = np.random.default_rng(seed)
    chest = _Chest(random)
    grid = _field_of_view(chest, random, shape, spacing_mm)
    by_slice = Grid(shape=grid.shape[::-1], affine=grid.affine[:, [2, 1, 0, 3]])
    image, labels = np.empty(by_slice.shape, np.int16), np.zeros(by_slice.shape, np.uint8)
    slices = max(1, SLAB_VOXELS // image[0].size)
    for start in range(0, len(image), slices):
        slab = slice(start, start + slices)
        canvas = Canvas(by_slice.cropped((slab, slice(None), slice(None))), AIR)
        _paint_wall(canvas, chest)
        _paint_middle(canvas, chest)
        _paint_vessels(canvas, chest, labels[slab])
        noise = random.standard_normal(canvas.image.shape, np.float32)
        image[slab] = np.rint(canvas.image + chest.noise_hu * noise).clip(min=-1024)
    scan = Volume(data=image.T, grid=grid, modality="CT", details={"scanner": "synthetic", "kvp": 120.0})
    return scan, Mask(data=labels.T, grid=grid, labels={1: "artery"})
