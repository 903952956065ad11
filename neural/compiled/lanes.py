"""A SIMD value for Numba kernels: `WIDTH` numbers that move through arithmetic together.

Numba's own vectoriser gives up on strided views and keeps no accumulators in registers. With this type a kernel
says what is parallel, and LLVM maps it to whichever vector instructions the machine has. The functions here
exist inside kernels only. They check no bounds, and the last axis of an array must be contiguous.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from hjb.kernels import kernel

ROOMY = "+avx512f" in cpu_target.target_context.codegen().magic_tuple()[2]
"""Whether there are 32 registers of 16 float32. Otherwise we count on 16 of 8. Numba keys its cache by the same."""
WIDTH = 32 if ROOMY else 16
"""Two registers, which halves what loops and calls cost for each path."""

lean_kernel = partial(kernel, _nrt=False)
"""A kernel that allocates nothing and so counts no references, which threads would otherwise fight over."""


def padded(count: int) -> int:
    """`count`, rounded up to whole vectors."""
    return -(-count // WIDTH) * WIDTH


def aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), WIDTH))


def as_lanes(context: Any, builder: Any, value: Any, given: Any, wanted: Lanes) -> Any:
    """`value` converted to `wanted`; a scalar is repeated."""
    target = context.get_value_type(wanted)
    if not isinstance(given, Lanes):
        scalar = context.cast(builder, value, given, wanted.dtype)
        first = builder.insert_element(ir.Constant(target, None), scalar, ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None))
    if given == wanted:
        return value
    if isinstance(given.dtype, types.Integer):
        return builder.sitofp(value, target)
    return (builder.fpext if wanted.dtype == types.float64 else builder.fptrunc)(value, target)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    index = [context.cast(builder, args[i], signature.args[i], types.intp) for i in (1, 2)]
    pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
    return builder.bitcast(pointer, context.get_value_type(Lanes(kind.dtype)).as_pointer())


@intrinsic
def load(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """`array[row, column : column + WIDTH]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return Lanes(array.dtype)(array, row, column), emit


@intrinsic
def store(typing: Any, array: Any, row: Any, column: Any, value: Any) -> Any:
    """`array[row, column : column + WIDTH] = value`, converted to the array's precision."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        lanes = as_lanes(context, builder, args[3], value, Lanes(array.dtype))
        builder.store(lanes, _address(context, builder, signature, args), align=4)

    return types.void(array, row, column, value), emit


@intrinsic
def prefetch(typing: Any, array: Any, row: Any, column: Any) -> Any:
    """Start to bring the cache line of `array[row, column]` near."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        pointer = builder.bitcast(_address(context, builder, signature, args), cgutils.voidptr_t)
        options = [ir.IntType(32)(n) for n in (0, 2, 1)]  # to read, into the second level, as data
        kind = ir.FunctionType(ir.VoidType(), [part.type for part in (pointer, *options)])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0"), [pointer, *options]
        )

    return types.void(array, row, column), emit


def _converter(dtype: Any) -> Any:
    def convert(typing: Any, value: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return as_lanes(context, builder, args[0], value, Lanes(dtype))

        return Lanes(dtype)(value), emit

    return intrinsic(convert)


single, double = _converter(types.float32), _converter(types.float64)


@intrinsic
def reinterpret(typing: Any, value: Any) -> Any:
    """The same 32 bits, from float to integer or back."""
    result = Lanes(types.uint32 if value.dtype == types.float32 else types.float32)
    return result(value), lambda context, builder, _, args: builder.bitcast(
        args[0], context.get_value_type(result)
    )


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = f"llvm.sqrt.v{WIDTH}f{value.dtype.bitwidth}"
        kind = ir.FunctionType(args[0].type, [args[0].type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return value(value), emit


def _define(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Teach Numba `function` of two operands. The result has the type of the first that is `Lanes`."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        return lambda a, b: a if isinstance(a, Lanes) else b if isinstance(b, Lanes) else None

    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return emit(builder, *(as_lanes(context, builder, *pair, signature.return_type) for pair in pairs))

    for operands in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *operands)(lowering)


def _instruction(name: str) -> Callable[[Any, Any, Any], Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        if isinstance(a.type.element, ir.IntType):
            return getattr(builder, name)(a, b)
        return getattr(builder, "f" + name)(a, b, flags=("contract",))  # lets a*b + c fuse

    return emit


_INSTRUCTIONS = {"add": "add", "sub": "sub", "mul": "mul", "truediv": "div", "xor": "xor"}
_INSTRUCTIONS |= {"and_": "and_", "or_": "or_", "lshift": "shl", "rshift": "lshr"}
for _operator, _name in _INSTRUCTIONS.items():
    _define(getattr(operator, _operator), _instruction(_name))
    _define(getattr(operator, "i" + _operator.rstrip("_")), _instruction(_name))


def _choice(name: str, choose: Callable[[Any, Any, Any], Any]) -> Any:
    def function(a: Any, b: Any) -> Any:
        raise TypeError(f"{name} exists inside kernels only")

    function.__name__ = function.__qualname__ = name
    _define(function, choose)
    return function


def _comparison(symbol: str) -> Callable[[Any, Any, Any], Any]:
    return lambda builder, a, b: builder.uitofp(builder.fcmp_ordered(symbol, a, b), a.type)


# The smaller and the larger of a value and a bound. A value that is NaN stays so.
at_most = _choice("at_most", lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
at_least = _choice("at_least", lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
# The value, or 0 where the mask is 0.
masked = _choice(
    "masked", lambda builder, a, b: builder.select(builder.fcmp_ordered("==", b, b.type(None)), b, a)
)
# 1 or 0.
below, not_above, equal = (_choice(symbol, _comparison(symbol)) for symbol in ("<", "<=", "=="))


@lean_kernel(forceinline=True)
def where(condition: Any, a: Any, b: Any) -> Any:
    return masked(a, condition) + masked(b, equal(condition, 0.0))
