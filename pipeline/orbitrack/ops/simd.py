"""Vectors of float32 for Numba's kernels, which take `+`, `-` and `*` with each other and with numbers.

Numba vectorises only long, simple loops, and a network's rows are short. These are LLVM's own vectors, so
they become whatever registers the processor has.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 16
_FLOATS, _INTEGERS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(32), LANES)


class _VectorType(types.Type):
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _FLOATS))


def shuffled(builder: Any, vector: Any, lanes: Any) -> Any:
    """LLVM code that picks these lanes of a vector."""
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(lanes))(list(lanes)))


def broadcast(builder: Any, value: Any) -> Any:
    """LLVM code that puts a number in every lane."""
    lone = builder.insert_element(ir.VectorType(value.type, 1)(None), value, ir.IntType(32)(0))
    return shuffled(builder, lone, [0] * LANES)


def _called(builder: Any, name: str, result: Any, *values: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)


def _pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    kind, array = signature.args[0], context.make_array(signature.args[0])(context, builder, values[0])
    row, column = (context.cast(builder, values[i], signature.args[i], types.intp) for i in (1, 2))
    first = cgutils.get_item_pointer(context, builder, kind, array, [row, column])
    return builder.bitcast(first, ir.VectorType(context.get_data_type(kind.dtype), LANES).as_pointer())


@intrinsic
def _load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        loaded = builder.load(_pointer(context, builder, signature, values), align=1)
        return loaded if array.dtype == types.float32 else builder.uitofp(loaded, _FLOATS)

    return _VECTOR(array, row, column), generate


@intrinsic
def _store(typing: Any, array: Any, row: Any, column: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, stored = _pointer(context, builder, signature, values), values[3]
        if array.dtype != types.float32:
            rounded = _called(builder, f"llvm.rint.v{LANES}f32", _FLOATS, stored)
            stored = builder.trunc(builder.fptosi(rounded, _INTEGERS), pointer.type.pointee)
        builder.store(stored, pointer, align=1)

    return types.void(array, row, column, vector), generate


@intrinsic
def _largest(typing: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        folded, half = values[0], LANES
        while half := half // 2:
            halves = (shuffled(builder, folded, range(start, start + half)) for start in (0, half))
            folded = _larger(builder, *halves)
        return builder.extract_element(folded, ir.IntType(32)(0))

    return types.float32(vector), generate


def _larger(builder: Any, one: Any, other: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", one, other), one, other)


def _lane_by_lane(emit: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typing: Any, one: Any, other: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            vectors = [
                own
                if kind == _VECTOR
                else broadcast(builder, context.cast(builder, own, kind, types.float32))
                for kind, own in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *vectors)

        return _VECTOR(one, other), generate

    return operation


def _overload(python: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    operation = _lane_by_lane(emit)
    overload(python, strict=False)(
        lambda one, other: (lambda one, other: operation(one, other)) if _VECTOR in (one, other) else None
    )


_overload(operator.add, ir.IRBuilder.fadd)
_overload(operator.sub, ir.IRBuilder.fsub)
_overload(operator.mul, ir.IRBuilder.fmul)

load: Any = _load
"""`load(array, row, column)`: LANES values of a contiguous 2D array of float32 or unsigned integers."""
store: Any = _store
"""`store(array, row, column, vector)`. Integers are rounded, and must fit. Neither checks its bounds."""
maximum: Any = _lane_by_lane(_larger)
"""`maximum(one, other)`, lane by lane. Either may be a number."""
largest: Any = _largest
"""`largest(vector)`: the highest of its lanes."""
