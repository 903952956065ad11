"""Traces a torch function that does what it likes with t, such as `math.sin(t)` or `table[int(t*n)]`.

The function runs once at each step of the chain. Whatever changes from step to step without depending on x becomes
an input of the formula, and its values go into a table. The operations, and which of their results feeds which,
must be the same at all steps.
"""

import copy
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from hjb.formula import Node, graph
from hjb.formula.weights import weights
from hjb.problem import Problem
from hjb.tracing import MOVES, Guard, Tracer, Untraceable, Watcher

_MOST_CHANGING = 4096

Function = Callable[[Tensor, float], Tensor]


class Timed(NamedTuple):
    """A formula in `problem.x` and in the keys of `timetable`, each with its values (steps, size)."""

    node: Node
    timetable: dict[Node, np.ndarray]


def timed_formula(
    function: Function, problem: Problem, steps: int, parameters: Sequence[Tensor] = ()
) -> Timed | None:
    """`function` at one state, or None if it cannot be traced. θ is `parameters`, end to end.

    The caller must check it on a batch: one state cannot show that the function mixes paths.
    """
    times = [step * (problem.horizon / steps) for step in range(steps)]
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            # Most that fail do so at once.
            _trace(function, problem, times[:: max(1, steps // 3)], parameters)
            return _trace(function, problem, times, parameters)
    except Exception:  # whatever went wrong, calling the function itself is still right
        return None


def _trace(function: Function, problem: Problem, times: list[float], parameters: Sequence[Tensor]) -> Timed:
    recorder = _Recorder(parameters)
    function(torch.tensor(problem.start)[None], 0.0)  # it may fill a cache
    for t in times:
        recorder.watch(function, torch.tensor(problem.start)[None], t)
    tracer, x, first = _TimedTracer(recorder), torch.tensor(problem.start)[None], 0
    tracer.bind(x, problem.x)
    for parameter in parameters:
        tracer.bind(parameter, weights(first + np.arange(parameter.numel())))
        first += parameter.numel()
    with Guard(tracer), tracer:
        values = function(x, 0.0)
    tracer.read(None, [values])
    node = tracer.node_of(values)
    return Timed(
        node, {part: tracer.timetable[part] for part in graph.in_order(node) if part in tracer.timetable}
    )


def _leaves(args: Sequence[Any]) -> list[Any]:
    return [leaf for arg in args for leaf in (_leaves(arg) if isinstance(arg, list | tuple) else [arg])]


def _operands(args: Any, kwargs: Any) -> list[Any]:
    return _leaves([args, list((kwargs or {}).values())])


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _Operation(NamedTuple):
    """What must be the same at all steps, each operand's first value, and its values at the steps where it differs."""

    form: tuple[Any, ...]
    firsts: list[Any]
    changes: list[dict[int, Any]]


class _Recorder(Watcher):
    """`makers` has each piece of memory that depends on x or θ, with the number of the operation that made it."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        super().__init__()
        self.weights = {_memory(parameter): (-2 - n, parameter) for n, parameter in enumerate(parameters)}
        # It holds each tensor, so that no address is used twice.
        self.makers: dict[int, tuple[int, Tensor]] = {}
        self.operations: list[_Operation] = []
        self.steps = self.position = 0

    def watch(self, function: Function, x: Tensor, t: float) -> None:
        self.makers, self.position = self.weights | {_memory(x): (-1, x)}, 0
        with self:
            values = function(x, t)
        self._note(None, [values])
        self.steps += 1

    def _wire(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return None
        maker = self.makers.get(_memory(leaf))
        return leaf.shape, maker and (maker[0], leaf.storage_offset(), leaf.stride())

    def _value(self, leaf: Any) -> Any:
        if not isinstance(leaf, Tensor):
            return leaf
        return None if _memory(leaf) in self.weights else leaf.detach().numpy()

    def _note(self, function: Any, leaves: list[Any]) -> None:
        form, values = (function, *map(self._wire, leaves)), list(map(self._value, leaves))
        if not self.steps:
            self.operations.append(_Operation(form, list(map(copy.copy, values)), [{} for _ in values]))
        expected, firsts, changes = self.operations[self.position]
        self.position += 1
        if form != expected:
            raise Untraceable
        for value, first, changed in zip(values, firsts, changes, strict=True):
            if not isinstance(value, np.ndarray):
                if value != first:
                    changed[self.steps] = value
            elif value.tobytes() != first.tobytes():
                changed[self.steps] = value.copy() if value.size <= _MOST_CHANGING else None

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._note(function, leaves := _operands(args, kwargs))
        result = function(*args, **kwargs or {})
        if any(isinstance(leaf, Tensor) and _memory(leaf) in self.makers for leaf in leaves):
            for part in _leaves([result]):
                if isinstance(part, Tensor):
                    self.makers.setdefault(_memory(part), (self.position, part))
        return result


class _TimedTracer(Tracer):
    def __init__(self, recorder: _Recorder) -> None:
        super().__init__()
        self.operations, self.steps = iter(recorder.operations), recorder.steps
        self.timetable: dict[Node, np.ndarray] = {}
        self.changing: dict[int, Node] = {}

    def read(self, function: Any, leaves: list[Any]) -> list[Node | None]:
        """Take the next operation off the record. For each operand that changes with the step, its formula."""
        expected, firsts, changes = next(self.operations)
        if function != expected[0]:
            raise Untraceable
        traced = function is None or self.is_traced(leaves)
        nodes = [
            self._input(*pair) if traced and pair[1] else None for pair in zip(firsts, changes, strict=True)
        ]
        self.changing = {id(leaf): node for leaf, node in zip(leaves, nodes, strict=True) if node}
        return nodes

    def _input(self, first: Any, changed: dict[int, Any]) -> Node:
        values = np.array([changed.get(step, first) for step in range(self.steps)])
        if values.dtype.kind not in "fib":
            raise Untraceable
        table = values.reshape(self.steps, -1).astype(np.float64)
        node, moving = graph.constant(table[0]), (table != table[0]).any(0)
        if moving.any():
            column = graph.variable("timetable", (int(moving.sum()),))
            self.timetable[column] = table[:, moving]
            places = np.where(moving, node.size + moving.cumsum() - 1, node.positions)
            node = graph.gather(graph.join([node, column]), places)
        return graph.gather(node, node.positions.reshape(values.shape[1:]))

    def constants(self, tensor: Tensor) -> Node:
        return self.changing.get(id(tensor)) or super().constants(tensor)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        leaves = _operands(args, kwargs)
        nodes, self.numbers = self.read(function, leaves), {}
        moves = function.is_view or function.overloadpacket.__name__.removesuffix("_") in MOVES
        flat = len(_leaves(args)) == len(args)
        for position, (leaf, node) in enumerate(zip(leaves, nodes, strict=True)):
            if node is None or (isinstance(leaf, Tensor) and (leaf.is_floating_point() or not moves)):
                continue
            if isinstance(leaf, Tensor) or moves:  # which entries are taken changes with the step
                raise Untraceable
            if flat and position < len(args):
                self.numbers[position] = node
            elif not self.is_blind(function):
                raise Untraceable
        return super().__torch_dispatch__(function, types, args, kwargs)
