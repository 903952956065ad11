"""The innermost loops of matrix products, with a tile of the result held in registers.

Each is written out for every size of tile, so that no product is padded. All arrays are C-contiguous.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hjb.neural.compiled.lanes import ROOMY, WIDTH, Lanes, as_lanes

NATIVE = WIDTH // 2
"""The float32 numbers in a register."""
PRODUCT_BYTES = 48 if ROOMY else 24
"""A tile of `product` has rows up to this, over the size of a number."""
PAIR_ROWS, PAIR_COLUMNS = (6, 4) if ROOMY else (4, 3)

_INDEX = ir.IntType(64)


def _at(builder: Any, pointer: Any, offset: Any, kind: Any = None) -> Any:
    pointer = builder.gep(pointer, [_INDEX(offset) if isinstance(offset, int) else offset], inbounds=True)
    return pointer if kind is None else builder.bitcast(pointer, kind.as_pointer())


def _add_product(builder: Any, total: Any, a: Any, b: Any) -> None:
    product = builder.fmul(a, b, flags=("contract",))
    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)


def _for_each_size(builder: Any, size: Any, most: int, emit: Callable[[int], None]) -> None:
    done = builder.append_basic_block()
    switch = builder.switch(size, done)
    for known in range(1, most + 1):
        switch.add_case(_INDEX(known), block := builder.append_basic_block())
        builder.position_at_end(block)
        emit(known)
        builder.branch(done)
    builder.position_at_end(done)


@intrinsic
def product(typing: Any, a: Any, stride: Any, b: Any, c: Any, start: Any, first: Any, rows: Any) -> Any:
    """For `rows` values of i from `first`: c[i] = start[i] + Σₖ a[k·stride + i]·b[k].

    b and c are (rows, WIDTH). An empty `start` stands for c itself.
    """
    lanes = Lanes(c.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, c, start = (
            context.make_array(signature.args[n])(context, builder, args[n]) for n in (0, 2, 3, 4)
        )
        stride, first, vector = args[1], args[5], context.get_value_type(lanes)
        corner = _at(builder, c.data, builder.mul(first, _INDEX(WIDTH)))

        def repeated(pointer: Any, i: int) -> Any:
            return as_lanes(context, builder, builder.load(_at(builder, pointer, i)), lanes.dtype, lanes)

        def tile(rows: int) -> None:
            homes = [_at(builder, corner, i * WIDTH, vector) for i in range(rows)]
            sums = [cgutils.alloca_once(builder, vector) for _ in homes]
            with builder.if_else(builder.icmp_signed(">", start.nitems, _INDEX(0))) as (fresh, continued):
                with fresh:
                    for i, total in enumerate(sums):
                        builder.store(repeated(_at(builder, start.data, first), i), total)
                with continued:
                    for total, home in zip(sums, homes, strict=True):
                        builder.store(builder.load(home, align=4), total)
            with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as loop:
                right = builder.load(
                    _at(builder, b.data, builder.mul(loop.index, _INDEX(WIDTH)), vector), align=4
                )
                left = _at(builder, a.data, builder.add(builder.mul(loop.index, stride), first))
                for i, total in enumerate(sums):
                    _add_product(builder, total, repeated(left, i), right)
            for total, home in zip(sums, homes, strict=True):
                builder.store(builder.load(total), home, align=4)

        _for_each_size(builder, args[6], PRODUCT_BYTES * 8 // lanes.dtype.bitwidth, tile)

    return types.void(a, types.intp, b, c, start, types.intp, types.intp), emit


@intrinsic
def pairs(typing: Any, a: Any, b: Any, c: Any, corner: Any, shape: Any) -> Any:
    """c[at + p·stride + q] += Σₙ a[n, i + p]·b[n, j + q], lane by lane, for p and q below `shape`.

    `corner` is (i, j, at, stride). a and b are (depth, rows, WIDTH) float32. c is (rows, WIDTH), or (rows, NATIVE)
    to take the sum of both halves.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        a, b, c = (context.make_array(signature.args[n])(context, builder, args[n]) for n in range(3))
        i, j, at, stride = cgutils.unpack_tuple(builder, args[3])
        rows, columns = cgutils.unpack_tuple(builder, args[4])
        vector, width = ir.VectorType(ir.FloatType(), NATIVE), builder.extract_value(c.shape, 1)
        apart = builder.icmp_signed("==", width, _INDEX(WIDTH))

        def operands(array: Any, n: Any, row: Any, lane: Any, count: int) -> list[Any]:
            row = builder.add(builder.mul(n, builder.extract_value(array.shape, 1)), row)
            first = _at(builder, array.data, builder.add(builder.mul(row, _INDEX(WIDTH)), lane))
            return [_at(builder, first, k * WIDTH, vector) for k in range(count)]

        def tile(rows: int, columns: int) -> None:
            with cgutils.for_range(builder, _INDEX(WIDTH // NATIVE)) as half:
                lane = builder.mul(half.index, _INDEX(NATIVE))
                base = _at(builder, c.data, builder.select(apart, lane, _INDEX(0)))
                homes = [
                    _at(builder, base, builder.mul(builder.add(line, _INDEX(q)), width), vector)
                    for line in (builder.add(at, builder.mul(stride, _INDEX(p))) for p in range(rows))
                    for q in range(columns)
                ]
                sums = [cgutils.alloca_once_value(builder, ir.Constant(vector, None)) for _ in homes]
                with cgutils.for_range(builder, builder.extract_value(a.shape, 0)) as loop:
                    right = [builder.load(p, align=4) for p in operands(b, loop.index, j, lane, columns)]
                    for p, pointer in enumerate(operands(a, loop.index, i, lane, rows)):
                        left = builder.load(pointer, align=4)
                        for total, factor in zip(sums[p * columns :], right, strict=False):
                            _add_product(builder, total, left, factor)
                for total, home in zip(sums, homes, strict=True):
                    builder.store(
                        builder.fadd(builder.load(total), builder.load(home, align=4)), home, align=4
                    )

        _for_each_size(
            builder,
            rows,
            PAIR_ROWS,
            lambda p: _for_each_size(builder, columns, PAIR_COLUMNS, partial(tile, p)),
        )

    return types.void(a, b, c, types.UniTuple(types.intp, 4), types.UniTuple(types.intp, 2)), emit
