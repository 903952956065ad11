"""The innermost loop of a matrix product, with a tile of the result held in registers."""

from typing import Any

from llvmlite import binding
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from hjb.neural.compiled.lanes import WIDTH, Lanes, as_lanes

ROOMY = bool(binding.get_host_cpu_features().get("avx512f"))
"""Whether the registers hold 32 vectors of `WIDTH`. With fewer, a tile of six fills them."""


def tile(rows: int, vectors: int) -> Any:
    """`tile(a, b, c, i, j)` adds a @ b to `rows` rows of c from i, and `vectors` vectors from column j.

    Past the last row of c, that row is computed again.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kinds, lanes = signature.args, Lanes(signature.args[2].dtype)
        a, b, c = (context.make_array(kinds[n])(context, builder, args[n]) for n in range(3))
        first, column = (context.cast(builder, args[n], kinds[n], types.intp) for n in (3, 4))
        index, vector = first.type, context.get_value_type(lanes).as_pointer()

        def at(array: Any, kind: Any, *where: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kind, array, list(where))

        last = builder.sub(builder.extract_value(c.shape, 0), index(1))
        wanted = [builder.add(first, index(n)) for n in range(rows)]
        lines = [builder.select(builder.icmp_signed("<", line, last), line, last) for line in wanted]
        columns = [builder.add(column, index(n * WIDTH)) for n in range(vectors)]
        homes = [[builder.bitcast(at(c, kinds[2], i, j), vector) for j in columns] for i in lines]
        sums = [
            [cgutils.alloca_once_value(builder, builder.load(p, align=4)) for p in line] for line in homes
        ]
        with cgutils.for_range(builder, builder.extract_value(b.shape, 0)) as loop:
            right = [
                builder.load(builder.bitcast(at(b, kinds[1], loop.index, j), vector), align=4)
                for j in columns
            ]
            for i, line in zip(lines, sums, strict=True):
                left = as_lanes(
                    context, builder, builder.load(at(a, kinds[0], i, loop.index)), lanes.dtype, lanes
                )
                for total, factor in zip(line, right, strict=True):
                    product = builder.fmul(left, factor, flags=("contract",))
                    builder.store(builder.fadd(builder.load(total), product, flags=("contract",)), total)
        for line, pointers in zip(sums, homes, strict=True):
            for total, pointer in zip(line, pointers, strict=True):
                builder.store(builder.load(total), pointer, align=4)

    return intrinsic(lambda typing, a, b, c, i, j: (types.void(a, b, c, i, j), emit))
