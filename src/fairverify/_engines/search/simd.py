"""Operations on rows of 64 int32 scores, as LLVM vectors, which suit any processor's registers.

A row is named by its index in a flat array. Sums wrap around, so only final totals must fit.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

LANES = 64
_INT32, _INT64 = ir.IntType(32), ir.IntType(64)
_ROW, _FLAGS = ir.VectorType(_INT32, LANES), ir.VectorType(ir.IntType(1), LANES)
_ZEROS = ir.Constant(_ROW, None)
_ROWS = types.int32[::1]


def _operation(signature: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that kernels can call."""

    def declare(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            unpacked = [
                context.make_array(kind)(context, builder, value).data if kind == _ROWS else value
                for kind, value in zip(signature.args, values, strict=True)
            ]
            return emit(builder, *unpacked) or context.get_dummy_value()

        typers: dict[int, Callable[..., Any]] = {
            1: lambda context, a: (signature, generate),
            3: lambda context, a, b, c: (signature, generate),
            4: lambda context, a, b, c, d: (signature, generate),
        }
        return intrinsic(typers[len(signature.args)])

    return declare


def _address(builder: Any, rows: Any, row: Any) -> Any:
    first = builder.gep(rows, [builder.mul(row, _INT64(LANES))])
    return builder.bitcast(first, _ROW.as_pointer())


def _load(builder: Any, rows: Any, row: Any) -> Any:
    return builder.load(_address(builder, rows, row), align=4)


def _store(builder: Any, rows: Any, row: Any, scores: Any) -> None:
    builder.store(scores, _address(builder, rows, row), align=4)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_ZEROS, builder.trunc(value, _INT32), _INT32(0))
    return builder.shuffle_vector(first, _ZEROS, _ZEROS)


@_operation(types.void(_ROWS, types.int64, types.int64))
def copy_row(builder: Any, rows: Any, target: Any, source: Any) -> None:
    _store(builder, rows, target, _load(builder, rows, source))


@_operation(types.void(_ROWS, types.int64, types.int64))
def add_row(builder: Any, rows: Any, target: Any, source: Any) -> None:
    total = builder.add(_load(builder, rows, target), _load(builder, rows, source))
    _store(builder, rows, target, total)


@_operation(types.void(_ROWS, types.int64, types.int64, types.int64))
def fill_lanes(builder: Any, rows: Any, row: Any, lanes: Any, value: Any) -> None:
    """Put `value` in the lanes whose bits are set, and zero in the others."""
    chosen = builder.select(builder.bitcast(lanes, _FLAGS), _repeated(builder, value), _ZEROS)
    _store(builder, rows, row, chosen)


@_operation(types.int64(_ROWS, types.int64, types.int64))
def lanes_above(builder: Any, rows: Any, row: Any, limit: Any) -> Any:
    above = builder.icmp_signed(">", _load(builder, rows, row), _repeated(builder, limit))
    return builder.bitcast(above, _INT64)


@_operation(types.int64(types.int64))
def lowest_bit(builder: Any, bits: Any) -> Any:
    return builder.cttz(bits, ir.IntType(1)(0))


@_operation(types.int64(types.boolean, types.int64, types.int64))
def select(builder: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A choice between two numbers, marked so that it does not become a branch."""
    chosen = builder.select(condition, if_true, if_false)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen
