"""What training records at each iteration."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from typing import Any, overload

import numpy as np


@dataclass(frozen=True)
class Iteration:
    """One iteration, measured on its batch, before its step.

    Attributes:
        iteration: Counts from 1.
        seconds: Training time so far, without callbacks.
        paths: Paths drawn so far.
        loss: The loss.
        log_z: The batch's importance sampling estimate of log Z.
        cost: The batch's estimate of J(u), an upper bound on −log Z. With a noise scale, that of the proposal.
        spread: The variance of the log-weights.
        level: Below 1 while training explores. The figures above are then an easier problem's.
        rate: The learning rate.
        rejected: The batch showed that the step before was bad, and that step was taken back.
    """

    iteration: int
    seconds: float
    paths: int
    loss: float
    log_z: float
    cost: float
    spread: float
    level: float
    rate: float
    rejected: bool


COLUMNS = {field.name: field.type for field in fields(Iteration)}


class History(Sequence[Iteration]):
    """The iterations in order. `history[-1].loss` reads a row, and `history["loss"]` a whole column."""

    def __init__(self, table: np.ndarray | None = None) -> None:
        self._table = np.empty((0, len(COLUMNS))) if table is None else table
        self._length = len(self._table)

    @property
    def table(self) -> np.ndarray:
        return self._table[: self._length]

    def append(self, row: Iteration) -> None:
        if self._length == len(self._table):
            self._table = np.resize(self._table, (2 * self._length + 64, len(COLUMNS)))
        self._table[self._length] = astuple(row)[: len(COLUMNS)]
        self._length += 1

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Iteration]:
        return (self[index] for index in range(len(self)))

    @overload
    def __getitem__(self, key: int) -> Iteration: ...
    @overload
    def __getitem__(self, key: slice) -> "History": ...
    @overload
    def __getitem__(self, key: str) -> np.ndarray: ...
    def __getitem__(self, key: int | slice | str) -> Any:
        if isinstance(key, str):
            return self.table[:, {name: index for index, name in enumerate(COLUMNS)}[key]]
        if isinstance(key, slice):
            return History(self.table[key].copy())
        kinds: Any = COLUMNS.values()
        return Iteration(*(kind(value) for kind, value in zip(kinds, self.table[key], strict=True)))

    def __repr__(self) -> str:
        return f"History({len(self)} iterations of {', '.join(COLUMNS)})"
