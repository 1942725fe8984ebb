"""Loops over pixels for the usual case on a CPU: footage of about a metre a pixel, read at two.

Each is several times as fast as the general form in OpenCV or torch, and a test holds the two equal.
"""

import math
from typing import Any

import numpy as np
from numba import njit
from numpy import float32, int32, uint16
from numpy.typing import NDArray

from orbitrack.types import Floats

Bytes = NDArray[np.uint8]
Unsigned = NDArray[Any]


@njit(cache=True, nogil=True)
def blur_five(image: Unsigned, weights: Unsigned) -> Unsigned:
    """A symmetric filter of five taps along both axes, mirrored at the edges of an image of 3x3 or more.

    `weights` are the outer, inner and middle ones, in 256ths, in a type twice as wide as the pixels.
    """
    height, width = image.shape
    blurred, line = np.empty_like(image), np.empty(width + 4, image.dtype)
    for y in range(height):
        below, next_below = height - 1 - abs(height - 2 - y), height - 1 - abs(height - 3 - y)
        _weighted(
            image[abs(y - 2)],
            image[abs(y - 1)],
            image[y],
            image[below],
            image[next_below],
            weights,
            line[2:-2],
        )
        line[0], line[1], line[-2], line[-1] = line[4], line[3], line[-4], line[-5]
        _weighted(line, line[1:], line[2:], line[3:], line[4:], weights, blurred[y])
    return blurred


@njit(forceinline=True)
def _weighted(
    a: Unsigned, b: Unsigned, c: Unsigned, d: Unsigned, e: Unsigned, weights: Unsigned, out: Unsigned
) -> None:
    outer, inner, middle, wide = weights[0], weights[1], weights[2], weights.dtype.type
    for x in range(len(out)):
        out[x] = wide(outer * (a[x] + e[x]) + inner * (b[x] + d[x]) + middle * c[x] + wide(128)) >> 8


@njit(cache=True, nogil=True, fastmath=True)
def warp_to_half(image: NDArray[Any], to_image: Floats, gain: float, bias: float, out: Bytes) -> None:
    """Bilinear `gain * pixel + bias`, from 1 to 255, and 0 outside the image. `to_image` is an `index_map`.

    Where the map about doubles, long runs of a row read every second pixel of the same two rows. Those need
    no gathering, and so are vectorised.
    """
    height, width = image.shape
    slide_x, slide_y = to_image[0, 0] - 2, to_image[1, 0]
    for y in range(len(out)):
        x = 0
        while x < out.shape[1]:
            at_x = to_image[0, 0] * x + to_image[0, 1] * y + to_image[0, 2]
            at_y = to_image[1, 0] * x + to_image[1, 1] * y + to_image[1, 2]
            if not (-0.5 <= at_x < width - 0.5 and -0.5 <= at_y < height - 0.5):
                out[y, x], x = 0, x + 1
                continue
            # The outer half of the last pixel has that pixel's value.
            held_x, held_y = min(max(at_x, 0), width - 1.0001), min(max(at_y, 0), height - 1.0001)
            column, row, run, room = int(held_x), int(held_y), 1, 1
            if held_x == at_x and held_y == at_y:
                room = min(out.shape[1] - x, (width - column) // 2)
                run = min(_steps(at_x - column, slide_x), _steps(at_y - row, slide_y), room)
            upper, lower, line = image[row, column:], image[row + 1, column:], out[y, x:]
            # Whole vectors are quicker than a remainder, and the next run overwrites what is spare.
            for i in range(min(run + -run % 32, room)):
                across = float32(held_x - column) + float32(slide_x) * float32(int32(i))
                down = float32(held_y - row) + float32(slide_y) * float32(int32(i))
                a, b = float32(upper[2 * i]), float32(upper[2 * i + 1])
                c, d = float32(lower[2 * i]), float32(lower[2 * i + 1])
                top, bottom = a + (b - a) * across, c + (d - c) * across
                value = np.rint(top + (bottom - top) * down) * float32(gain) + float32(bias)
                line[i] = int32(np.rint(min(max(value, float32(1)), float32(255))))
            x += run


@njit(forceinline=True)
def _steps(start: float, step: float) -> int:
    """How many of `start`, `start + step` and so on lie between 0 and 1, and at least one."""
    return max(math.ceil((1 - start if step > 0 else start) / (abs(step) + 1e-9)), 1)


@njit(cache=True, nogil=True, fastmath=True)
def square_means(images: Bytes, factor: int) -> Bytes:
    """See `resample.shrink`. `factor` is 2, 4, 8 or 16."""
    count, height, width = images.shape
    means = np.empty((count, height // factor, width // factor), np.uint8)
    sums, least = np.empty(width, uint16), np.empty(width, np.uint8)
    for image in range(count):
        for y in range(height // factor):
            sums[:], least[:] = 0, 255
            for row in range(y * factor, (y + 1) * factor):
                pixels = images[image, row]
                for x in range(width):
                    sums[x], least[x] = sums[x] + pixels[x], min(least[x], pixels[x])
            total, lowest = sums, least
            while len(total) > width // factor:
                total, lowest = _halved(total, lowest)
            out = means[image, y]
            for x in range(len(out)):
                out[x] = int32(
                    np.rint(float32(total[x] * min(lowest[x], np.uint8(1))) * float32(1 / factor**2))
                )
    return means


@njit(forceinline=True)
def _halved(sums: NDArray[np.uint16], least: Bytes) -> tuple[NDArray[np.uint16], Bytes]:
    total, lowest = np.empty(len(sums) // 2, uint16), np.empty(len(sums) // 2, np.uint8)
    for x in range(len(total)):
        total[x], lowest[x] = sums[2 * x] + sums[2 * x + 1], min(least[2 * x], least[2 * x + 1])
    return total, lowest


@njit(cache=True, nogil=True)
def order_statistics(samples: Bytes, comparisons: NDArray[np.intp], ranks: NDArray[np.intp]) -> Bytes:
    """(3, H, W): some places of each pixel's sorted samples. `ranks` has a row for each count of zeros.

    A row of every sample is sorted at once by a network of `comparisons`, and stays in the cache meanwhile.
    """
    count, height, width = samples.shape
    found, lines = np.empty((3, height, width), np.uint8), np.empty((count, width), np.uint8)
    zeros = np.empty(width, np.uint8)
    for y in range(height):
        zeros[:] = 0
        for sample in range(count):
            for x in range(width):
                lines[sample, x] = samples[sample, y, x]
                zeros[x] += samples[sample, y, x] == 0
        for step in range(len(comparisons)):
            low, high = lines[comparisons[step, 0]], lines[comparisons[step, 1]]
            for x in range(width):
                low[x], high[x] = min(low[x], high[x]), max(low[x], high[x])
        for place in range(3):
            usual = lines[ranks[0, place]]
            for x in range(width):
                found[place, y, x] = usual[x]
        for x in range(width):
            for place in range(3 if zeros[x] else 0):
                found[place, y, x] = lines[ranks[zeros[x], place], x]
    return found
