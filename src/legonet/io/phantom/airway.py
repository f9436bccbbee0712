"""A sagittal head-and-neck MRI with the pharyngeal airway labelled.

The origin is in the midline of the pharynx, at the level of the hard palate.
"""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.transform import Rotation

from legonet.core.image import Grid, Mask, Volume
from legonet.io.phantom.canvas import Canvas, Field, ellipsoid_distance

SHAPE = (320, 290, 36)  # head to foot, front to back, left to right
VIEW_MM = np.multiply(SHAPE, (0.75, 0.75, 1.3))
AIR, BONE, FLUID, DISC, MUSCLE, BRAIN, MARROW, FAT = 0, 40, 110, 260, 380, 520, 600, 900  # as in T1

# Centre (x, y, z), radii and brightness, from the skin inwards.
HEAD = (
    ((0, -12, -90), (62, 62, 150), FAT),
    ((0, -5, 45), (78, 98, 92), FAT),
    ((0, 32, -25), (58, 58, 58), FAT),
    ((0, 90, 14), (13, 15, 22), MUSCLE),  # nose
    ((0, -12, -90), (56, 55, 146), MUSCLE),
    ((0, 30, -22), (52, 54, 55), MUSCLE),
    ((0, -5, 45), (73, 93, 87), MUSCLE),
    ((0, -8, 72), (68, 84, 52), BONE),
    ((0, -8, 72), (62, 78, 46), BRAIN),
    ((0, -50, -60), (10, 9, 125), FLUID),
    ((0, -50, -60), (6, 4.5, 125), BRAIN),  # spinal cord
    ((0, 44, -27), (24, 29, 21), 480),  # tongue
    ((0, 50, -5), (16, 23, 2.5), AIR),  # mouth
    ((0, 48, 1.5), (20, 28, 2.5), BONE),  # hard palate
    ((0, 74, -52), (20, 7, 13), BONE),  # jaw
    ((0, 74, -52), (17, 4, 10), MARROW),
    ((0, 18, 31), (11, 11, 8), AIR),  # sphenoid sinus
    ((7, 50, 16), (5, 36, 10), AIR),  # nasal passages
    ((-7, 50, 16), (5, 36, 10), AIR),
)


def _field_of_view(
    random: np.random.Generator, shape: Sequence[int] | None, spacing_mm: Sequence[float] | None
) -> Grid:
    if shape is None:
        shape = SHAPE if spacing_mm is None else np.ceil(VIEW_MM / spacing_mm).astype(int).tolist()
    spacing = VIEW_MM / shape if spacing_mm is None else np.array(spacing_mm, float)
    tilt = Rotation.from_rotvec(random.uniform(-1, 1, 3) * (6, 3, 3), degrees=True).as_matrix()
    affine = np.eye(4)
    affine[:3, :3] = tilt @ np.array([[0, 0, 1], [0, -1, 0], [-1, 0, 0]]) * spacing
    middle = np.array([0, 5, -22]) + random.uniform(-1, 1, 3) * (1.5, 4, 6)
    affine[:3, 3] = middle - affine[:3, :3] @ (np.subtract(shape, 1) / 2)
    return Grid(shape=(shape[0], shape[1], shape[2]), affine=affine)


def _paint_airway(canvas: Canvas, random: np.random.Generator) -> Field:
    """Paint the pharynx and the trachea below it, and return where the pharynx is."""
    draw = random.uniform
    length, narrowest, narrowing = draw(64, 78), draw(20, 38), draw(0.3, 0.55)
    half_width, half_depth, bow = draw(11, 14), draw(6.5, 8.5), draw(2, 5)
    canvas.ellipsoid((0, 4, -length - 54), (8, 8, 52), AIR)
    canvas.ellipsoid((0, 6, 7), (11, 13, 7), AIR)
    box = canvas.box_around((0, 0, -length / 2), (16, 16, length / 2 + 1))
    x, y, z = canvas.points(box)
    scale = 1 - narrowing * np.exp(-(((z + narrowest) / 9) ** 2))
    # However coarse the voxels, the narrowest part stays open.
    _, least_depth, least_width = (0.75 * canvas.grid.spacing_mm).tolist()
    radii = np.maximum(half_width * scale, least_width), np.maximum(half_depth * scale, least_depth)
    outside = ellipsoid_distance((x, y - 3 - bow * np.sin(np.pi * z / length)), radii)
    outside = np.maximum(outside, np.abs(z + length / 2) - length / 2)
    canvas.paint(outside, AIR, box)
    labels = np.zeros(canvas.grid.shape, np.uint8)
    labels[box] = outside <= 0
    return labels


def airway_phantom(
    seed: int, *, shape: Sequence[int] | None = None, spacing_mm: Sequence[float] | None = None
) -> tuple[Volume, Mask]:
    """A synthetic, slightly oblique, sagittal T1 MRI of the head and neck, and the mask of its pharynx.

    The airway starts at z = 0, runs down for about 70 mm and narrows on the way. The nose, mouth, sinus,
    trachea and bones are as dark, and are not labelled.

    Args:
        seed: Decides the anatomy, the tilt, the bias field, the brightness and the noise.
        shape: Rows, columns and sagittal slices; (320, 290, 36) by default. Any shape covers the same view.
        spacing_mm: Along the same axes; (0.75, 0.75, 1.3) for the default shape.
    """
    random = np.random.default_rng(seed)
    grid = _field_of_view(random, shape, spacing_mm)
    canvas = Canvas(grid, AIR)
    size = random.uniform(0.94, 1.04)
    for centre, radii, value in HEAD:
        canvas.ellipsoid([size * along for along in centre], [size * along for along in radii], value)
    for level in np.arange(-150 + random.uniform(0, 8), 0, 18).tolist():
        canvas.ellipsoid((0, -27, level + 9), (12, 8, 3), DISC)
        canvas.ellipsoid((0, -27, level), (14, 10, 8), BONE)
        canvas.ellipsoid((0, -27, level), (12, 8.5, 6.5), MARROW)
    labels = _paint_airway(canvas, random)

    _, y, z = canvas.points()
    forward, upward = random.uniform(-0.003, 0.003, 2).tolist()
    gain = random.uniform(0.7, 1.4)
    signal = gain * canvas.image * np.exp(forward * y + upward * z - (z / 190) ** 2)
    # A magnitude image has Rician noise, so air is not black.
    real, imaginary = gain * random.uniform(14, 26) * random.standard_normal((2, *grid.shape), np.float32)
    image = np.rint(np.hypot(signal + real, imaginary)).astype(np.int16)
    scan = Volume(data=image, grid=grid, modality="MR", details={"scanner": "synthetic"})
    return scan, Mask(data=labels, grid=grid, labels={1: "airway"})
