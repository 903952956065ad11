"""What each operation of a formula's graph does, written once for NumPy and torch.

Every value is an array (paths, size), where either length may be 1 and then broadcasts.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}
_COMPARISONS = ("lt", "le", "eq", "ne")


def bind(op: str, data: Any, xp: Any, convert: Callable[[Any], Any]) -> Callable[..., Any]:
    """The function for `op` in the namespace `xp`. `convert` makes a float array of that namespace."""
    if op in _ARITHMETIC:
        return _ARITHMETIC[op]
    if op in _COMPARISONS:
        compare, one = getattr(operator, op), convert(1.0)
        return lambda a, b: compare(a, b) * one
    match op:
        case "reshape":
            return lambda a: a
        case "where":
            return lambda condition, a, b: xp.where(condition != 0, a, b)
        case "softplus":
            zero = convert(0.0)
            return lambda a: xp.logaddexp(a, zero)
        case "gather":
            if np.all(np.diff(data) == 1):
                span = slice(int(data[0]), int(data[-1]) + 1)
                return lambda a: a[:, span]
            index = xp.asarray(data.copy(), device=convert(0.0).device)
            return lambda a: a[:, index]
        case "join":
            return lambda *parts: _join(parts, xp)
        case "linear":
            matrix = convert(data.T)
            # Transposed, so that states stored with the paths along the fast axis stay that way.
            return lambda a: (matrix @ a.reshape(-1, len(data)).T).T.reshape(len(a), -1)
        case "sum" | "prod" | "amax":
            reduction = getattr(xp, op)
            return lambda a: reduction(a.reshape(len(a), -1, data), -1)
    return getattr(xp, op)


def _join(parts: tuple[Any, ...], xp: Any) -> Any:
    paths = max(len(part) for part in parts)
    rows = [
        (part if len(part) == paths else xp.broadcast_to(part, (paths, part.shape[1]))).T for part in parts
    ]
    return xp.concatenate(rows).T
