"""The one fixed kernel that runs a tape on a vector of paths."""

import math
from typing import Any

import numpy as np

from hjb.neural.compiled import tape as ops
from hjb.neural.compiled.algebra import multiply
from hjb.neural.compiled.elementary import exp, sine, softplus, tanh
from hjb.neural.compiled.lanes import (
    WIDTH,
    at_least,
    at_most,
    below,
    equal,
    lean_kernel,
    load,
    masked,
    not_above,
    sqrt,
    store,
    where,
)
from hjb.neural.compiled.tape import Tape, fresh_rows


def played(tape: Tape, step: int, inputs: np.ndarray) -> np.ndarray:
    """All rows, from the first `inputs` (rows, lanes). Inputs and lanes that are left out are 0."""
    rows = fresh_rows(tape)
    rows[: len(inputs), : inputs.shape[1]] = inputs
    play(tape, step, rows)
    return rows


@lean_kernel(forceinline=True)
def play(tape: Tape, step: int, rows: np.ndarray) -> None:
    """Fill `rows` from its inputs and constants."""
    for i in range(tape.timetable.shape[1]):
        store(rows, tape.timetable_at + i, 0, tape.timetable[step, i])
    _play(tape.runs, tape.operands, tape.matrices, rows)


@lean_kernel
def _play(runs: np.ndarray, operands: np.ndarray, matrices: np.ndarray, rows: np.ndarray) -> None:
    for run in range(len(runs)):
        op, first, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        if op == ops.LINEAR:
            begin, end, at = (
                np.int64(operands[first, 0]),
                np.int64(operands[first, 1]),
                np.int64(operands[first, 2]),
            )
            bias = matrices[at + (end - begin) * (stop - first) :]
            multiply(matrices[at:], stop - first, rows[begin:end], rows[first:stop], bias)
        elif op < ops.LINEAR:
            for row in range(first, stop):
                a, b = load(rows, operands[row, 0], 0), load(rows, operands[row, 1], 0)
                if op == ops.MULTIPLY:
                    store(rows, row, 0, a * b)
                elif op <= ops.SUBTRACT:
                    store(rows, row, 0, a + b if op == ops.ADD else a - b)
                else:
                    store(rows, row, 0, a if op == ops.COPY else a / b if op == ops.DIVIDE else sqrt(a))
        elif op < ops.EXP:
            for row in range(first, stop):
                a, b = load(rows, operands[row, 0], 0), load(rows, operands[row, 1], 0)
                store(
                    rows,
                    row,
                    0,
                    where(a, b, load(rows, operands[row, 2], 0)) if op == ops.WHERE else _choice(op, a, b),
                )
        elif op < ops.TANH:
            for row in range(first, stop):
                a = load(rows, operands[row, 0], 0)
                store(
                    rows,
                    row,
                    0,
                    exp(a) if op == ops.EXP else softplus(a) if op == ops.SOFTPLUS else sine(a, op - ops.SIN),
                )
        elif op == ops.TANH and rows.itemsize == 4:
            for row in range(first, stop):
                store(rows, row, 0, tanh(load(rows, operands[row, 0], 0)))
        else:
            for row in range(first, stop):
                i, j = operands[row, 0], operands[row, 1]
                for lane in range(WIDTH):
                    rows[row, lane] = _scalar(op, np.float64(rows[i, lane]), np.float64(rows[j, lane]))


@lean_kernel(forceinline=True)
def _choice(op: int, a: Any, b: Any) -> Any:
    """NaN passes through as it does in NumPy."""
    if op <= ops.MINIMUM:
        return (at_least(a, b) if op == ops.MAXIMUM else at_most(a, b)) + masked(b, 1.0 - equal(b, b))
    if op <= ops.LE:
        return below(a, b) if op == ops.LT else not_above(a, b)
    if op <= ops.NE:
        return equal(a, b) if op == ops.EQ else 1.0 - equal(a, b)
    return (
        at_least(a, 0.0 - a)
        if op == ops.ABS
        else below(0.0, a) - below(a, 0.0) + masked(a, 1.0 - equal(a, a))
    )


@lean_kernel(forceinline=True)
def _scalar(op: int, a: float, b: float) -> float:
    if op <= ops.POW:
        return math.tanh(a) if op == ops.TANH else math.log(a) if op == ops.LOG else math.pow(a, b)
    if op <= ops.COSH:
        return math.tan(a) if op == ops.TAN else math.sinh(a) if op == ops.SINH else math.cosh(a)
    return math.atan(a) if op == ops.ATAN else math.atan2(a, b) if op == ops.ATAN2 else a % b
