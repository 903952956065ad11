"""Formulas as tapes, which `player.play` runs on a vector of paths. Nothing is compiled per problem.

Every number of a formula has a row of its own in an array (rows, WIDTH). Indexing and broadcasting only rename
rows, and reductions become trees of pairs, so a tape holds element-wise operations and matrix products alone.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hjb.formula.graph import Node, in_order
from hjb.neural.compiled.lanes import WIDTH, aligned

MOST_ROWS = 200_000

_NAMES = "add subtract multiply divide sqrt copy linear maximum minimum where lt le eq ne abs sign"
_NAMES += " exp sin cos softplus tanh log pow tan sinh cosh atan atan2 remainder"
_CODES = {name: code for code, name in enumerate(_NAMES.split())}
ADD, SUBTRACT, MULTIPLY, DIVIDE, SQRT, COPY, LINEAR, MAXIMUM, MINIMUM, WHERE, LT, LE, EQ, NE, ABS, SIGN = (
    range(16)
)
EXP, SIN, COS, SOFTPLUS, TANH, LOG, POW, TAN, SINH, COSH, ATAN, ATAN2, REMAINDER = range(16, 29)
_PAIRWISE = {"sum": "add", "prod": "multiply", "amax": "maximum"}


class Tape(NamedTuple):
    """The inputs take the first rows, in order.

    Attributes:
        runs: (runs, 3) An operation, and the first and the stop of the rows that it fills.
        operands: (rows, 3) The rows that a row is computed from. For a product: the first and stop of its source,
            and where its matrix starts in `matrices`.
        values: (rows,) The constants, in the tape's precision.
        matrices: Each with its bias as a last row, flat.
        places: Where in θ each entry of `matrices` comes from, or −1 for a constant.
        timetable: (steps, size) The values of the inputs that stand from row `timetable_at` on.
        results: The rows of the results, end to end.
    """

    runs: np.ndarray
    operands: np.ndarray
    values: np.ndarray
    matrices: np.ndarray
    places: np.ndarray
    timetable: np.ndarray
    timetable_at: int
    results: np.ndarray


def rows_needed(node: Node) -> int:
    return sum(part.size for part in in_order(node) if part.op not in ("reshape", "gather", "join"))


def scalar_rows(tape: Tape) -> int:
    """How many rows of a float32 tape are worked out lane by lane, which is many times slower."""
    return sum(stop - first for op, first, stop in tape.runs.tolist() if op > TANH)


class _Writer:
    def __init__(self) -> None:
        self.count = 0
        self.runs: list[tuple[int, int, int]] = []
        self.operands: list[np.ndarray] = []
        self.values: list[np.ndarray] = []
        self.matrices: list[np.ndarray] = [np.empty(0)]
        self.places: list[np.ndarray] = [np.empty(0, int)]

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

    def in_a_run(self, rows: np.ndarray) -> np.ndarray:
        """`rows`, or copies if they do not follow one another."""
        return rows if (np.diff(rows) == 1).all() else self.rows(len(rows), "copy", [rows])

    def product(self, source: np.ndarray, matrix: np.ndarray, places: np.ndarray) -> np.ndarray:
        at, (depth, columns) = sum(map(len, self.matrices)), (len(matrix) - 1, matrix.shape[1])
        self.matrices.append(matrix.ravel())
        self.places.append(places.ravel())
        firsts = self.in_a_run(source)[:: max(depth, 1)]
        return np.concatenate([self.rows(columns, "linear", [first, first + depth, at]) for first in firsts])

    def write(self, node: Node, args: list[np.ndarray]) -> np.ndarray:
        match node.op:
            case "constant":
                return self.rows(node.size, values=node.data.ravel())
            case "reshape" | "join":
                return np.concatenate(args)
            case "gather":
                return args[0][node.data]
            case "linear":
                matrix = np.pad(node.data, [(0, 1), (0, 0)])
                return self.product(args[0], matrix, np.full(matrix.shape, -1))
            case "dense":
                return self.product(args[0], np.zeros(node.data.shape), node.data)
            case "sum" | "prod" | "amax":
                rows = args[0].reshape(-1, node.data)
                while (half := rows.shape[1] // 2) > 0:
                    pairs = self.rows(
                        len(rows) * half, _PAIRWISE[node.op], [rows[:, :half], rows[:, half : 2 * half]]
                    )
                    rows = np.hstack([pairs.reshape(-1, half), rows[:, 2 * half :]])
                return rows.ravel()
        return self.rows(node.size, node.op, args)


def record(
    inputs: Sequence[Node],
    results: Sequence[Node],
    timetable: Mapping[Node, np.ndarray],
    dtype: type = np.float64,
    *,
    in_runs: bool = False,
) -> Tape:
    """`timetable` gives more inputs, with their values (steps, size). `in_runs` keeps each result's rows together."""
    writer = _Writer()
    rows = {node: writer.rows(node.size) for node in [*inputs, *timetable]}
    for result in results:
        for node in in_order(result):
            if node not in rows:
                rows[node] = writer.write(node, [rows[arg] for arg in node.args])
    found = [writer.in_a_run(rows[result]) if in_runs else rows[result] for result in results]
    return Tape(
        np.array(writer.runs, np.int64).reshape(-1, 3),
        np.concatenate(writer.operands),
        np.concatenate(writer.values).astype(dtype),
        np.concatenate(writer.matrices).astype(dtype),
        np.concatenate(writer.places),
        np.ascontiguousarray(np.hstack([*timetable.values()] or [np.empty((0, 0))]), dtype),
        sum(node.size for node in inputs),
        np.concatenate(found).astype(np.uint32),
    )


def with_weights(tape: Tape, theta: np.ndarray) -> Tape:
    return (
        tape._replace(matrices=np.where(tape.places < 0, tape.matrices, theta[tape.places]))
        if theta.size
        else tape
    )


def fresh_rows(tape: Tape) -> np.ndarray:
    rows = aligned(len(tape.values), WIDTH, dtype=tape.values.dtype)
    rows[:] = tape.values[:, None]
    return rows
