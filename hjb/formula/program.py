"""Runs a formula's graph on NumPy arrays or torch tensors."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hjb.formula.graph import Node, in_order
from hjb.formula.operations import bind

_Step = tuple[Callable[..., Any], tuple[int, ...], int]


class Program:
    """`program(x, t)` gives the node's values, flat: (paths, size), or (1, size) where x plays no part."""

    def __init__(self, root: Node) -> None:
        self.root = root
        self._plans: dict[Any, Callable[[Any, Any], Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.root,)

    def __call__(self, x: Any, t: Any) -> Any:
        key = (x.dtype, x.device)
        if key not in self._plans:
            self._plans[key] = self._plan(x)
        return self._plans[key](x, t)

    def _plan(self, like: Any) -> Callable[[Any, Any], Any]:
        xp: Any = np if isinstance(like, np.ndarray) else sys.modules["torch"]
        convert = partial(xp.asarray, dtype=like.dtype, device=like.device, copy=True)
        nodes = in_order(self.root)
        last_use = {arg: node for node in nodes for arg in node.args}
        registers: list[Any] = [None, None]  # x and t
        place: dict[Node, int] = {}
        free: list[int] = []
        steps: list[_Step] = []
        with np.errstate(all="ignore"):
            for node in nodes:
                if node.op == "input":
                    place[node] = "xt".index(node.data)
                    continue
                # Reusing a register drops its array, so memory does not grow with a formula's length.
                free += [place[arg] for arg in set(node.args) if arg.args and last_use[arg] is node]
                if not (node.args and free):
                    free.append(len(registers))
                    registers.append(None if node.args else convert(node.data))
                place[node] = free.pop()
                if node.args:
                    sources = tuple(place[arg] for arg in node.args)
                    steps.append((bind(node.op, node.data, xp, convert), sources, place[node]))
        result, uses_time, unit = place[self.root], "t" in self.root.inputs, convert([[1.0]])

        def run(x: Any, t: Any) -> Any:
            values = registers.copy()
            values[0] = x
            if uses_time:
                values[1] = unit * (float(t) if xp is np else t)
            for function, sources, target in steps:
                values[target] = function(*[values[source] for source in sources])
            return values[result]

        return np.errstate(all="ignore")(run) if xp is np else run
