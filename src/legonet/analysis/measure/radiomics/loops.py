"""The loops over voxels, compiled by Numba on first use and cached on disk.

The texture loops take a flattened array of grey levels, with 0 outside the region and in a border one voxel
wide. `steps` are the distances in that array to one of each pair of opposite neighbours.
"""

import itertools
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]
DIRECTIONS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if step > (0, 0, 0)])


@njit(cache=True, nogil=True)
def count_pairs_and_runs(grey: Array, voxels: Array, steps: Array, pairs: Array, runs: Array) -> None:
    """Fill pairs[direction, level, neighbour's level] and runs[direction, level, length]."""
    for direction in range(len(steps)):
        step = steps[direction]
        for voxel in voxels:
            level, ahead = grey[voxel], voxel + step
            pairs[direction, level, grey[ahead]] += 1
            if grey[voxel - step] != level:
                length = 1
                while grey[ahead] == level:
                    length, ahead = length + 1, ahead + step
                runs[direction, level, length] += 1


@njit(cache=True, nogil=True)
def count_neighbours(grey: Array, voxels: Array, steps: Array, dependence: Array, tones: Array) -> None:
    """Fill dependence[level, equal neighbours], and tones[level]: voxels, summed distance from the mean."""
    for voxel in voxels:
        level, total, present, equal = grey[voxel], 0, 0, 0
        for step in steps:
            ahead, behind = grey[voxel + step], grey[voxel - step]
            total += ahead + behind
            present += (ahead > 0) + (behind > 0)
            equal += (ahead == level) + (behind == level)
        dependence[level, equal] += 1
        if present:
            tones[level, 0] += 1
            tones[level, 1] += abs(level - total / present)


@njit(cache=True, nogil=True)
def find_zones(grey: Array, voxels: Array, steps: Array, depth: Array, queue: Array, zones: Array) -> int:
    """Give each zone a row of `zones` (level, size, least depth), and count them. Erases `grey`."""
    count = 0
    for start in voxels:
        level = grey[start]
        if level == 0:
            continue
        grey[start], queue[0] = 0, start
        done, size, least = 0, 1, depth[start]
        while done < size:
            voxel = queue[done]
            done, least = done + 1, min(least, depth[voxel])
            for step in steps:
                for neighbour in (voxel + step, voxel - step):
                    if grey[neighbour] == level:
                        grey[neighbour], queue[size] = 0, neighbour
                        size += 1
        zones[count, 0], zones[count, 1], zones[count, 2] = level, size, least
        count += 1
    return count


@njit(cache=True, nogil=True)
def running_sums(values: Array) -> Array:
    """NumPy's cumsum along the last axis, in place and several times quicker on short rows."""
    for i in range(values.shape[0]):
        for j in range(values.shape[1]):
            total = 0.0
            for k in range(values.shape[2]):
                total += values[i, j, k]
                values[i, j, k] = total
    return values


@njit(cache=True, nogil=True)
def sum_in_spheres(running: Array, lines: Array, chords: Array, sums: Array) -> None:
    """Add up a sphere around each voxel of some lines, one chord of the sphere at a time.

    Args:
        running: Flattened running sums along the last axis.
        lines: The flat index of each line's first voxel, and the one after its last.
        chords: Flat offsets of the voxel before each chord, and of its last voxel.
    """
    done = np.uint64(0)  # Unsigned indices need no test for wrapping round, so the loop is vectorised.
    for line in range(len(lines)):
        start, length = lines[line, 0], np.uint64(lines[line, 1] - lines[line, 0])
        for chord in range(len(chords)):
            before, last = np.uint64(start + chords[chord, 0]), np.uint64(start + chords[chord, 1])
            for k in range(length):
                sums[done + k] += running[last + k] - running[before + k]
        done += length


@njit(cache=True, nogil=True)
def keep_line_ends(points: Array, directions: Array, ends: Array) -> int:
    """Move to the front the points that are first or last on their line in every direction, and count them.

    Args:
        points: Whole numbers from 0 to less than a third of the side of `ends`, which is scratch space.
    """
    count, middle = len(points), len(ends) // 3
    for direction in range(len(directions)):
        a = 0 if directions[direction, 0] else 1 if directions[direction, 1] else 2
        b, c, kept = (a + 1) % 3, (a + 2) % 3, 0
        for sweep in range(3):  # clear each line's ends, find them, keep them
            for n in range(count):
                along = points[n, a]
                u = middle + points[n, b] - directions[direction, b] * along
                v = middle + points[n, c] - directions[direction, c] * along
                if sweep == 0:
                    ends[u, v, 0] = ends[u, v, 1] = along
                elif sweep == 1:
                    ends[u, v, 0], ends[u, v, 1] = min(ends[u, v, 0], along), max(ends[u, v, 1], along)
                elif along == ends[u, v, 0] or along == ends[u, v, 1]:
                    points[kept, a], points[kept, b], points[kept, c] = along, points[n, b], points[n, c]
                    kept += 1
        count = kept
    return count


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def sum_over_pairs(x: Array, y: Array, z: Array, value: Array) -> tuple[float, float, float]:
    """Over ordered pairs, with w = 1 / distance: the sums of w, w·a·b and w·(a - b)²."""
    weights = products = differences = np.float64(0)
    for i in range(len(value)):
        weight = product = difference = np.float32(0)
        for j in range(i):
            dx, dy, dz, change = x[i] - x[j], y[i] - y[j], z[i] - z[j], value[i] - value[j]
            w = np.float32(1) / np.sqrt(dx * dx + dy * dy + dz * dz)
            weight, product, difference = weight + w, product + w * value[j], difference + w * change * change
        weights, products, differences = (
            weights + weight,
            products + product * value[i],
            differences + difference,
        )
    return 2 * weights, 2 * products, 2 * differences
