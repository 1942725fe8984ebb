"""Convolution in 16-bit integers, which a CPU multiplies twice as fast as float32.

It is an indirect convolution (Dukhan, 2019): a table names the input row that each tap of each output reads.
So one kernel serves sparse and dense layers, copies no patches, and skips the taps that read nothing.

Each input row has a scale of its own, as does each output channel's weights. That needs no calibration, and a
result doesn't depend on the rest of its batch. A layer's output is off by about 0.06%.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from orbitrack.ops.simd import LANES, broadcast, largest, load, maximum, shuffled, store

PANEL = LANES
"""Output channels whose weights are stored together."""
MAX_INPUTS = 512
LARGEST = 2047
"""The largest quantised magnitude. MAX_INPUTS products of two of them fit in 32 bits."""
ROWS = 6
"""Rows multiplied at once. With a panel's weights, their sums just fill AVX2's sixteen registers."""
_BLOCK = 16 * ROWS
"""Rows whose sums stay in the first-level cache while every tap is added to them."""


class QuantisedKernel(NamedTuple):
    weights: NDArray[np.int16]
    """(taps, outputs / PANEL, inputs / 2, PANEL, 2): in the order in which they are read."""
    affine: NDArray[np.float32]
    """(2, outputs): the weights' scale, and the bias."""

    @staticmethod
    def suits(inputs: int, outputs: int) -> bool:
        return inputs % 2 == 0 and LANES <= inputs <= MAX_INPUTS and outputs % (2 * PANEL) == 0

    @classmethod
    def of(cls, weights: NDArray[np.float32], bias: NDArray[np.float32]) -> Self:
        """From (outputs, taps, inputs) weights."""
        outputs, taps, inputs = weights.shape
        scale = np.abs(weights).max((1, 2)).clip(1e-20) / np.float32(LARGEST)
        rounded = np.rint(weights / scale[:, None, None]).astype(np.int16)
        panels = rounded.reshape(outputs // PANEL, PANEL, taps, inputs // 2, 2).transpose(2, 0, 3, 1, 4)
        return cls(panels.copy(), np.array([scale, bias], np.float32))

    def __call__(
        self,
        rows: NDArray[np.float32],
        neighbours: NDArray[np.int32],
        residual: NDArray[np.float32] | None = None,
        relu: bool = False,
    ) -> NDArray[np.float32]:
        """(M, outputs), from (N, inputs) rows and (M, taps) row numbers, of which N stands for no row."""
        out = np.empty((len(neighbours), self.affine.shape[1]), np.float32)
        added = out[:0] if residual is None else np.ascontiguousarray(residual)
        _convolve(np.ascontiguousarray(rows), neighbours, *self, added, 0.0 if relu else -np.inf, out)
        return out


@intrinsic
def _multiply_add(typing: Any, rows: Any, scales: Any, pairs: Any, weights: Any, sums: Any) -> Any:
    """`sums[target] += scales[source] * rows[source] @ weights` for each of the `pairs` of source and target.

    It takes ROWS pairs at a time, so the last group reads past the end of `pairs`, which must be a view.

    Numba's loops don't keep sums in registers, so this is written in LLVM's vector types. They are portable:
    on x86 the products become `vpmaddwd`, or `vpdpwssd` where there is VNNI.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        rows, scales, pairs, weights, sums = (
            context.make_array(kind)(context, builder, value)
            for kind, value in zip(signature.args, values, strict=True)
        )
        # AVX-512 has registers twice as wide, which a second panel fills.
        panels = 2 if "+avx512bw" in context.codegen().magic_tuple()[2] else 1
        int16, int32, index = ir.IntType(16), ir.IntType(32), cgutils.intp_t
        shorts, wide = ir.VectorType(int16, 2 * PANEL), ir.VectorType(int32, 2 * PANEL)
        totals, floats = ir.VectorType(int32, PANEL), ir.VectorType(ir.FloatType(), PANEL)

        def address(array: Any, *position: Any, of: Any) -> Any:
            """Of the value of type `of` that starts at this position along the array's first axes."""
            start = builder.ptrtoint(array.data, index)
            for step, stride in zip(position, cgutils.unpack_tuple(builder, array.strides), strict=False):
                start = builder.add(start, builder.mul(step, stride))
            return builder.inttoptr(start, of.as_pointer())

        def read(array: Any, *position: Any, of: Any) -> Any:
            return builder.load(address(array, *position, of=of), align=2)

        panel_count, depth, *_ = cgutils.unpack_tuple(builder, weights.shape)
        pair_count, _ = cgutils.unpack_tuple(builder, pairs.shape)
        with (
            cgutils.for_range_slice(builder, index(0), panel_count, index(panels)) as (first, _),
            cgutils.for_range_slice(builder, index(0), pair_count, index(ROWS)) as (group, _),
        ):
            members = [builder.add(group, index(row)) for row in range(ROWS)]
            source, target = ([read(pairs, row, index(side), of=index) for row in members] for side in (0, 1))
            own = [builder.add(first, index(panel)) for panel in range(panels)]
            cells = [[cgutils.alloca_once_value(builder, totals(None)) for _ in own] for _ in source]
            with cgutils.for_range(builder, depth) as step:
                columns = [builder.sext(read(weights, panel, step.index, of=shorts), wide) for panel in own]
                for row, of_row in zip(source, cells, strict=True):
                    start = address(rows, row, of=int32)
                    two = broadcast(builder, builder.load(builder.gep(start, [step.index])))
                    for column, cell in zip(columns, of_row, strict=True):
                        products = builder.mul(builder.sext(builder.bitcast(two, shorts), wide), column)
                        even, odd = (shuffled(builder, products, range(i, 2 * PANEL, 2)) for i in (0, 1))
                        builder.store(builder.add(builder.load(cell), builder.add(even, odd)), cell)
            for row, to_row, of_row in zip(source, target, cells, strict=True):
                scale = broadcast(builder, read(scales, row, of=ir.FloatType()))
                for panel, cell in zip(own, of_row, strict=True):
                    total = builder.gep(address(sums, to_row, of=floats), [panel])
                    scaled = builder.fmul(builder.sitofp(builder.load(cell), floats), scale)
                    builder.store(builder.fadd(builder.load(total, align=4), scaled), total, align=4)

    return types.void(rows, scales, pairs, weights, sums), generate


multiply_add: Any = _multiply_add


@njit(cache=True, nogil=True)
def magnitudes(rows: NDArray[np.float32]) -> NDArray[np.float32]:
    """The largest in each row, and above zero."""
    found, last = np.empty(len(rows), np.float32), rows.shape[1] - LANES
    for row in range(len(rows)):
        top = maximum(1e-20, 1e-20)
        for column in range(0, rows.shape[1], LANES):
            values = load(rows, row, min(column, last))
            top = maximum(top, maximum(values, 0 - values))
        found[row] = largest(top)
    return found


@njit(cache=True, nogil=True)
def _quantised(rows: NDArray[np.float32]) -> tuple[NDArray[np.int16], NDArray[np.float32]]:
    rounded, last = np.empty(rows.shape, np.int16), rows.shape[1] - LANES
    scales = magnitudes(rows) / np.float32(LARGEST)
    for row in range(len(rows)):
        factor = np.float32(1) / scales[row]
        for column in range(0, rows.shape[1], LANES):
            store(rounded, row, min(column, last), load(rows, row, min(column, last)) * factor)
    return rounded, scales


@njit(cache=True, nogil=True)
def _convolve(
    inputs: NDArray[np.float32],
    neighbours: NDArray[np.int32],
    weights: NDArray[np.int16],
    affine: NDArray[np.float32],
    residual: NDArray[np.float32],
    least: float,
    out: NDArray[np.float32],
) -> None:
    rows, scales = _quantised(inputs)
    # The last row of sums takes the products that only fill up a group.
    sums, pairs = np.empty((_BLOCK + 1, out.shape[1]), np.float32), np.empty((_BLOCK + ROWS, 2), np.intp)
    for first in range(0, len(out), _BLOCK):
        block = min(_BLOCK, len(out) - first)
        sums[:] = 0
        for tap in range(neighbours.shape[1]):
            count = 0
            for row in range(block):
                pairs[count, 0], pairs[count, 1] = neighbours[first + row, tap], row
                count += pairs[count, 0] < len(rows)
            for row in range(count, count + ROWS):
                pairs[row, 0], pairs[row, 1] = 0, _BLOCK
            multiply_add(rows, scales, pairs[:count], weights[tap], sums)
        for row in range(block):
            for column in range(0, out.shape[1], LANES):
                value = load(sums, row, column) * load(affine, 0, column) + load(affine, 1, column)
                if len(residual):
                    value = value + load(residual, first + row, column)
                store(out, first + row, column, maximum(value, least))
