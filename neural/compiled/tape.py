"""Formulas as tapes, which one fixed kernel runs on a vector of paths. Nothing is compiled per problem.

Every number of a formula has a row of its own in an array (rows, WIDTH). Indexing and broadcasting only rename
rows, and reductions become trees of pairs, so a tape holds element-wise operations and matrix products alone.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hjb.formula.graph import Node, in_order
from hjb.neural.compiled.algebra import multiply
from hjb.neural.compiled.lanes import WIDTH, aligned, lean_kernel, load, sqrt, store

MOST_ROWS = 200_000

_NAMES = "add subtract multiply divide sqrt copy linear maximum minimum where lt le eq ne abs sign"
_NAMES += " exp log pow sin cos tan tanh sinh cosh atan atan2 softplus remainder"
_CODES = {name: code for code, name in enumerate(_NAMES.split())}
ADD, SUBTRACT, MULTIPLY, DIVIDE, SQRT, COPY, LINEAR, MAXIMUM, MINIMUM, WHERE, LT, LE, EQ, NE, ABS, SIGN = (
    range(16)
)
EXP, LOG, POW, SIN, COS, TAN, TANH, SINH, COSH, ATAN, ATAN2, SOFTPLUS, REMAINDER = range(16, 29)
_PAIRWISE = {"sum": "add", "prod": "multiply", "amax": "maximum"}


class Tape(NamedTuple):
    """The inputs take the first rows, in order.

    Attributes:
        runs: (runs, 3) An operation, and the first and the stop of the rows that it fills.
        operands: (rows, 3) The rows that a row is computed from. For a product: the first and stop of its source,
            and where its matrix starts in `matrices`.
        values: (rows,) The constants.
        results: The rows of the results, end to end.
    """

    runs: np.ndarray
    operands: np.ndarray
    values: np.ndarray
    matrices: np.ndarray
    results: np.ndarray


def rows_needed(node: Node) -> int:
    return sum(part.size for part in in_order(node) if part.op not in ("reshape", "gather", "join"))


class _Writer:
    def __init__(self) -> None:
        self.count = 0
        self.runs: list[tuple[int, int, int]] = []
        self.operands: list[np.ndarray] = []
        self.values: list[np.ndarray] = []
        self.matrices: list[np.ndarray] = []

    def rows(
        self,
        size: int,
        op: str = "",
        sources: Sequence[np.ndarray | int] = (),
        values: np.ndarray | float = 0,
    ) -> np.ndarray:
        operands = np.zeros((size, 3), np.uint32)
        for column, source in enumerate(sources):
            operands[:, column] = np.ravel(source)
        self.operands.append(operands)
        self.values.append(np.broadcast_to(values, size))
        if op:
            self.runs.append((_CODES[op], self.count, self.count + size))
        self.count += size
        return np.arange(self.count - size, self.count)

    def write(self, node: Node, args: list[np.ndarray]) -> np.ndarray:
        match node.op:
            case "constant":
                return self.rows(node.size, values=node.data.ravel())
            case "reshape" | "join":
                return np.concatenate(args)
            case "gather":
                return args[0][node.data]
            case "linear":
                at = sum(map(len, self.matrices))
                self.matrices.append(node.data.ravel())
                sources = (
                    self.rows(len(part), "copy", [part]) for part in args[0].reshape(-1, len(node.data))
                )
                return np.concatenate(
                    [self.rows(node.data.shape[1], "linear", [s[0], s[-1] + 1, at]) for s in sources]
                )
            case "sum" | "prod" | "amax":
                rows = args[0].reshape(-1, node.data)
                while (half := rows.shape[1] // 2) > 0:
                    pairs = self.rows(
                        len(rows) * half, _PAIRWISE[node.op], [rows[:, :half], rows[:, half : 2 * half]]
                    )
                    rows = np.hstack([pairs.reshape(-1, half), rows[:, 2 * half :]])
                return rows.ravel()
        return self.rows(node.size, node.op, args)


def record(inputs: Sequence[Node], results: Sequence[Node]) -> Tape:
    writer = _Writer()
    rows = {node: writer.rows(node.size) for node in inputs}
    for result in results:
        for node in in_order(result):
            if node not in rows:
                rows[node] = writer.write(node, [rows[arg] for arg in node.args])
    return Tape(
        np.array(writer.runs, np.int64).reshape(-1, 3),
        np.concatenate(writer.operands),
        np.concatenate(writer.values).astype(np.float64),
        np.concatenate([np.empty(0), *writer.matrices]),
        np.concatenate([rows[result] for result in results]).astype(np.uint32),
    )


def fresh_rows(tape: Tape) -> np.ndarray:
    rows = aligned(len(tape.values), WIDTH, dtype=np.float64)
    rows[:] = tape.values[:, None]
    return rows


@lean_kernel(forceinline=True)
def _scalar(op: int, a: float, b: float, c: float) -> float:
    if op < EXP:
        if op == MAXIMUM:
            return a if a > b or a != a else b
        if op == MINIMUM:
            return a if a < b or a != a else b
        if op == WHERE:
            return b if a != 0 else c
        if op <= NE:
            return 1.0 * (a < b if op == LT else a <= b if op == LE else a == b if op == EQ else a != b)
        return abs(a) if op == ABS else np.sign(a)
    if op <= POW:
        return math.exp(a) if op == EXP else math.log(a) if op == LOG else math.pow(a, b)
    if op <= TAN:
        return math.sin(a) if op == SIN else math.cos(a) if op == COS else math.tan(a)
    if op <= COSH:
        return math.tanh(a) if op == TANH else math.sinh(a) if op == SINH else math.cosh(a)
    if op <= ATAN2:
        return math.atan(a) if op == ATAN else math.atan2(a, b)
    return max(a, 0.0) + math.log1p(math.exp(-abs(a))) if op == SOFTPLUS else a % b


@lean_kernel
def play(runs: np.ndarray, operands: np.ndarray, matrices: np.ndarray, rows: np.ndarray) -> None:
    """Fill `rows` from its inputs and constants."""
    for run in range(len(runs)):
        op, first, stop = runs[run, 0], runs[run, 1], runs[run, 2]
        if op == LINEAR:
            begin, end, at = (
                np.int64(operands[first, 0]),
                np.int64(operands[first, 1]),
                np.int64(operands[first, 2]),
            )
            for row in range(first, stop):
                store(rows, row, 0, 0.0)
            multiply(matrices[at:], stop - first, rows[begin:end], rows[first:stop], matrices[:0])
        elif op < LINEAR:
            for row in range(first, stop):
                a, b = load(rows, operands[row, 0], 0), load(rows, operands[row, 1], 0)
                if op == MULTIPLY:
                    store(rows, row, 0, a * b)
                elif op <= SUBTRACT:
                    store(rows, row, 0, a + b if op == ADD else a - b)
                else:
                    store(rows, row, 0, a if op == COPY else a / b if op == DIVIDE else sqrt(a))
        else:
            for row in range(first, stop):
                i, j, k = operands[row, 0], operands[row, 1], operands[row, 2]
                for lane in range(WIDTH):
                    rows[row, lane] = _scalar(op, rows[i, lane], rows[j, lane], rows[k, lane])
