"""Dense 3x3 convolution by Winograd's F(2x2, 3x3) (Lavin and Gray, 2016), in 16-bit integers.

Each square of 4x4 input pixels gives 2x2 outputs from 16 products a channel, where the direct way takes 36:

    Y = A' ((G g G') * (B' d B)) A

Each square has a scale of its own. A layer's output is off by about 0.2%.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numba import njit
from numpy.typing import NDArray

from orbitrack.ops.quantised import LARGEST, MAX_INPUTS, ROWS, QuantisedKernel, magnitudes, multiply_add
from orbitrack.ops.simd import LANES, load, maximum, store

_G = np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], np.float32) / 2
_BLOCK = 8 * ROWS
"""Squares that are transformed at once: few enough to stay in the cache, and enough to reuse the weights."""


class WinogradKernel(NamedTuple):
    transformed: QuantisedKernel

    @staticmethod
    def suits(inputs: int, outputs: int) -> bool:
        return QuantisedKernel.suits(inputs, outputs) and inputs % LANES == 0 and 2 * inputs <= MAX_INPUTS

    @classmethod
    def of(cls, weights: NDArray[np.float32], bias: NDArray[np.float32]) -> Self:
        """From (outputs, 9, inputs) weights."""
        return cls(QuantisedKernel.of(np.kron(_G, _G) @ weights, bias))

    def __call__(
        self,
        rows: NDArray[np.float32],
        squares: NDArray[np.int32],
        residual: NDArray[np.float32] | None = None,
        relu: bool = False,
    ) -> NDArray[np.float32]:
        """(N, outputs) from (N, inputs) pixels. `squares` are (M, 16) row numbers, and N is no row.

        The middle 2x2 of the squares are their outputs, and must cover every row.
        """
        out = np.empty((len(rows), self.transformed.affine.shape[1]), np.float32)
        added = out[:0] if residual is None else np.ascontiguousarray(residual)
        _convolve(
            np.ascontiguousarray(rows), squares, *self.transformed, added, 0.0 if relu else -np.inf, out
        )
        return out


@njit(forceinline=True)
def _pixel(rows: NDArray[np.float32], row: int, column: int) -> Any:
    return load(rows, row, column) if row < len(rows) else maximum(0, 0)


@njit(forceinline=True)
def _input_line(
    rows: NDArray[np.float32], squares: NDArray[np.int32], at: int, first: int, column: int
) -> Any:
    """A row of d B."""
    a, b = _pixel(rows, squares[at, first], column), _pixel(rows, squares[at, first + 1], column)
    c, d = _pixel(rows, squares[at, first + 2], column), _pixel(rows, squares[at, first + 3], column)
    return a - c, b + c, c - b, b - d


@njit(forceinline=True)
def _output_line(sums: NDArray[np.float32], first: int, column: int) -> Any:
    """A row of M A."""
    a, b = load(sums, first, column), load(sums, first + _BLOCK, column)
    c, d = load(sums, first + 2 * _BLOCK, column), load(sums, first + 3 * _BLOCK, column)
    return a + b + c, b - c - d


@njit(cache=True, nogil=True)
def _convolve(
    rows: NDArray[np.float32],
    squares: NDArray[np.int32],
    weights: NDArray[np.int16],
    affine: NDArray[np.float32],
    residual: NDArray[np.float32],
    least: float,
    out: NDArray[np.float32],
) -> None:
    # Row `tap * _BLOCK + square` of these two belongs to one of a square's 16 products.
    inputs = np.zeros((16 * _BLOCK, rows.shape[1]), np.int16)
    sums = np.empty((16 * _BLOCK, out.shape[1]), np.float32)
    tops, scales = magnitudes(rows), np.zeros(_BLOCK, np.float32)
    pairs = np.repeat(np.arange(_BLOCK), 2).reshape(-1, 2)
    for first in range(0, len(squares), _BLOCK):
        block = min(_BLOCK, len(squares) - first)
        for square in range(block):
            at, top = first + square, np.float32(0)
            for tap in range(16):
                top = max(top, tops[squares[at, tap]]) if squares[at, tap] < len(rows) else top
            # An input is a sum of four pixels. With half the channels, it may be twice LARGEST.
            scales[square] = 4 * top / (2 * LARGEST)
            factor = np.float32(1) / scales[square]
            for column in range(0, rows.shape[1], LANES):
                a, b = _input_line(rows, squares, at, 0, column), _input_line(rows, squares, at, 4, column)
                c, d = _input_line(rows, squares, at, 8, column), _input_line(rows, squares, at, 12, column)
                for x in range(4):
                    store(inputs, x * _BLOCK + square, column, (a[x] - c[x]) * factor)
                    store(inputs, (4 + x) * _BLOCK + square, column, (b[x] + c[x]) * factor)
                    store(inputs, (8 + x) * _BLOCK + square, column, (c[x] - b[x]) * factor)
                    store(inputs, (12 + x) * _BLOCK + square, column, (b[x] - d[x]) * factor)
        for tap in range(16):
            own = slice(tap * _BLOCK, (tap + 1) * _BLOCK)
            sums[own] = 0
            multiply_add(inputs[own], scales, pairs[:block], weights[tap], sums[own])
        for square in range(block):
            for column in range(0, out.shape[1], LANES):
                e, f = _output_line(sums, square, column), _output_line(sums, 4 * _BLOCK + square, column)
                g = _output_line(sums, 8 * _BLOCK + square, column)
                h = _output_line(sums, 12 * _BLOCK + square, column)
                values = e[0] + f[0] + g[0], e[1] + f[1] + g[1], f[0] - g[0] - h[0], f[1] - g[1] - h[1]
                for pixel in range(4):
                    row = squares[first + square, 5 + pixel // 2 * 4 + pixel % 2]
                    if row < len(out):
                        value = values[pixel] * load(affine, 0, column) + load(affine, 1, column)
                        store(out, row, column, maximum(value + _pixel(residual, row, column), least))
