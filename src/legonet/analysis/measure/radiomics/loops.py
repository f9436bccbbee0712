"""The loops over voxels, compiled by Numba on first use and cached on disk.

The texture loops take a flattened array of grey levels, with 0 outside the region and in a border one voxel
wide. `steps` are the distances in that array to one of each pair of opposite neighbours.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[Any]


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
def sum_in_spheres(running: Array, lines: Array, chords: Array, sums: Array) -> None:
    """Add up a sphere around each voxel of some lines, one chord of the sphere at a time.

    Args:
        running: Flattened running sums along the last axis.
        lines: The flat index of each line's first voxel, and the one after its last.
        chords: Flat offsets of the voxel before each chord, and of its last voxel.
    """
    done = 0
    for line in range(len(lines)):
        start, length = lines[line, 0], lines[line, 1] - lines[line, 0]
        own = sums[done : done + length]
        for chord in range(len(chords)):
            before, last = running[start + chords[chord, 0] :], running[start + chords[chord, 1] :]
            for k in range(length):
                own[k] += last[k] - before[k]
        done += length


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def sum_over_pairs(x: Array, y: Array, z: Array, value: Array) -> tuple[float, float, float]:
    """Over ordered pairs, with w = 1 / distance: the sums of w, w·a·b and w·(a - b)²."""
    weights = products = differences = 0.0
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
