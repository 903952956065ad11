"""Turns a function of torch tensors into a formula, by watching it run on one state.

Compiled kernels and CUDA graphs can then run it without Python. A function that branches on its values, leaves
torch, draws random numbers or uses an operation unknown here is not traced, and is called step by step instead.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from hjb.coefficients import Coefficient
from hjb.formula import Node, graph
from hjb.formula.aten import RULES
from hjb.problem import Problem

MOVES = {
    "cat",
    "stack",
    "index",
    "index_select",
    "index_put",
    "gather",
    "roll",
    "flip",
    "repeat",
    "diag_embed",
}
MOVES |= {"select_backward", "slice_backward", "tril", "triu"}
_BLIND = {"_unsafe_view", "squeeze", "unsqueeze", "t", "zeros_like", "ones_like", "empty_like", "full_like"}
_BLIND |= {"new_zeros", "new_ones", "new_empty", "new_full"}
_EXITS = {"numpy", "__array__", "__dlpack__", "tolist", "data_ptr", "untyped_storage"}
_MOST_OPERATIONS = 5000


class Untraceable(Exception):
    """No formula can stand for the function."""


def formula_of(coefficient: Coefficient, problem: Problem) -> Node | None:
    """The coefficient as a formula in `problem.x` and `problem.t` that has been checked against it, or None."""
    if coefficient.node is not None:
        return coefficient.node
    x, t = torch.tensor(problem.start)[None], torch.tensor(0.0, dtype=torch.float64)
    tracer = Tracer()
    tracer.bind(x, problem.x)
    tracer.bind(t, problem.t)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            with Guard(tracer), tracer:
                values = coefficient.compact(x, t)
            flat = tracer.node_of(values)
            node = graph.gather(flat, np.resize(flat.positions, coefficient.shape))
            return node if _agree(Coefficient.of(node, node.shape), coefficient, problem) else None
    except Exception:  # whatever went wrong, calling the function itself is still right
        return None


def probe_states(problem: Problem, count: int) -> np.ndarray:
    """(count, dim) States near the start and far from it, on which a trace is checked."""
    reach = np.abs(problem.diffusion.entries(problem.start[None], 0.0)).max() * problem.horizon**0.5 or 1.0
    offsets = np.random.default_rng(0).standard_normal((count, problem.dim))
    return problem.start + reach * offsets * np.geomspace(0.1, 5, count)[:, None]


def alike(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether two sets of values for each state agree, to 1e-5 of that state's largest or of a usual one."""
    ours, theirs = ours.reshape(len(ours), -1), theirs.reshape(len(theirs), -1)
    size = np.abs(np.nan_to_num(theirs, posinf=0, neginf=0)).max(1, keepdims=True)
    slack = 1e-5 * np.maximum(size, np.median(size))
    return bool(np.isclose(ours, theirs, rtol=0, atol=slack, equal_nan=True).all())


@np.errstate(all="ignore")
def _agree(first: Coefficient, second: Coefficient, problem: Problem) -> bool:
    states, times = probe_states(problem, 24), (share * problem.horizon for share in (0.0, 0.37, 0.93))
    return all(alike(first(states, t), second(states, t)) for t in times)


class Guard(TorchFunctionMode):
    """Stops traced numbers from leaving torch."""

    def __init__(self, tracer: "Tracer") -> None:
        super().__init__()
        self.tracer = tracer

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(function, "__name__", "") in _EXITS and self.tracer.is_traced(args):
            raise Untraceable
        return function(*args, **kwargs or {})


class Watcher(TorchDispatchMode):
    """Sees each of torch's elementary operations."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # else torch imports its compiler, which takes seconds


class Tracer(Watcher):
    """Beside each tensor's memory it keeps which entry of which node every number is.

    Views and writes in place thus need no rules of their own. `numbers` stands in for plain numbers among the next
    operation's arguments, by their position.
    """

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.firsts = [0]
        self.shadows: dict[int, tuple[Tensor, np.ndarray]] = {}
        self.numbers: dict[int, Node] = {}

    def _entries(self, tensor: Tensor) -> np.ndarray:
        """A writable view of the numbers' identities, which are −1 for constants."""
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self.shadows:
            self.shadows[storage.data_ptr()] = tensor, np.full(storage.nbytes() // tensor.element_size(), -1)
        shadow = self.shadows[storage.data_ptr()][1][tensor.storage_offset() :]
        return np.lib.stride_tricks.as_strided(shadow, tensor.shape, [8 * step for step in tensor.stride()])

    def is_traced(self, value: Any) -> bool:
        if isinstance(value, list | tuple):
            return any(map(self.is_traced, value))
        known = isinstance(value, Tensor) and value.untyped_storage().data_ptr() in self.shadows
        return known and bool((self._entries(value) >= 0).any())

    def bind(self, tensor: Tensor, node: Node) -> None:
        fits = node.size == tensor.numel()
        positions = (
            node.positions.reshape(tensor.shape) if fits else np.broadcast_to(node.positions, tensor.shape)
        )
        self._entries(tensor)[...] = self.firsts[-1] + positions
        self.nodes.append(node)
        self.firsts.append(self.firsts[-1] + node.size)
        if len(self.nodes) > _MOST_OPERATIONS:
            raise Untraceable

    def constants(self, tensor: Tensor) -> Node:
        """What stands for the entries that are not traced."""
        return graph.constant(tensor.detach().double().numpy().copy())

    def is_blind(self, function: Any) -> bool:
        """Whether an operation computes nothing from its arguments' entries."""
        return function.is_view or function.overloadpacket.__name__.removesuffix("_") in _BLIND

    def node_of(self, tensor: Tensor) -> Node:
        values = self.constants(tensor)
        if not self.is_traced(tensor):
            return values
        entries = self._entries(tensor)
        parts: list[Node] = []
        owners = np.searchsorted(self.firsts, entries, side="right") - 1
        positions = np.zeros(entries.shape, int)
        for owner in np.unique(owners):
            inside = values.positions if owner < 0 else entries - self.firsts[owner]
            positions = np.where(owners == owner, sum(part.size for part in parts) + inside, positions)
            parts.append(values if owner < 0 else self.nodes[owner])
        return graph.gather(graph.join(parts) if len(parts) > 1 else parts[0], positions)

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, function.overloadpacket.__name__.removesuffix("_")
        if torch.Tag.nondeterministic_seeded in function.tags:
            raise Untraceable
        if self.is_blind(function) or not self.is_traced(args):
            return function(*args, **kwargs)
        if name in MOVES and not (name == "index_put" and any(args[3:])):
            node = self._moved(function, args, kwargs)
        else:
            operands = [
                self.node_of(a) if isinstance(a, Tensor) else self.numbers.get(n, a)
                for n, a in enumerate(args)
            ]
            node = RULES[name](
                *operands,
                **{
                    key: kwargs[key] for key in kwargs.keys() - {"dtype", "layout", "device", "memory_format"}
                },
            )
        whole = function(*args, **kwargs)
        result = whole[0] if name == "native_layer_norm" else whole  # the rest serves its backward pass
        if result.dtype == torch.bool:
            node = graph.elementwise("ne", node, 0.0)
        elif not result.is_floating_point() and name == "_to_copy" and args[0].is_floating_point():
            raise Untraceable  # it rounds
        self.bind(result, node)
        return whole

    def _moved(self, function: Callable[..., Tensor], args: Any, kwargs: Any) -> Node:
        """An operation that only moves numbers about does the same to their positions."""
        parts = [graph.constant(0.0)]

        def numbered(value: Any) -> Any:
            if isinstance(value, list | tuple):
                return [numbered(entry) for entry in value]
            if not (isinstance(value, Tensor) and value.is_floating_point()):
                if self.is_traced(value):
                    raise Untraceable
                return value
            first = sum(part.size for part in parts)
            parts.append(self.node_of(value))
            return torch.tensor(first + parts[-1].positions, dtype=torch.float64)

        positions = function(*numbered(args), **kwargs).numpy().astype(int)
        return graph.gather(graph.join(parts), positions)
