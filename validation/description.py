"""The problem as it was understood, and the software that judged it, as text."""

import platform
from importlib import metadata
from typing import Any

import numpy as np

import hjb
from hjb.problem import Problem

_SHOWN = 12


def describe(problem: Problem) -> dict[str, str]:
    given, sigma = problem.definition, problem.diffusion
    kind = "diagonal" if sigma.is_diagonal else f"{problem.dim} × {problem.noise_dim}"
    uses = [name for name, used in (("x", sigma.uses_state), ("t", sigma.uses_time)) if used]
    dependence = f"a function of {' and '.join(uses)}" if uses else "constant"
    fields = {
        "name": problem.name,
        "dim": str(problem.dim),
        "horizon": f"{problem.horizon:.10g}",
        "start": _text(problem.start),
        "drift": _text(given["drift"]),
        "potential": None
        if given["potential"] is None
        else f"{_text(given['potential'])}  (adds −∇ to the drift)",
        "diffusion": f"{_text(given['diffusion'])}  ({kind}, {dependence})",
        "running_cost": _text(given["running_cost"]),
        "terminal_cost": _text(given["terminal_cost"]),
    }
    parameters = {f"parameters.{name}": _text(value) for name, value in problem.parameters.items()}
    return {name: text for name, text in fields.items() if text is not None} | parameters


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    if callable(value):
        return f"the Python function {getattr(value, '__name__', type(value).__name__)}"
    entries = value.tolist() if hasattr(value, "tolist") else value
    if not isinstance(entries, list | tuple):
        return f"{entries:.10g}"
    array = np.array(entries, dtype=object)
    if array.ndim > 1 and array.size > _SHOWN:
        return f"a {' × '.join(map(str, array.shape))} array that begins [{', '.join(map(_text, array.flat[:3]))}, …]"
    texts = [_text(entry) for entry in entries]
    if len(texts) > 3 and len(set(texts)) == 1:
        return f"{texts[0]} in all {len(texts)} entries"
    return f"[{', '.join(texts[:_SHOWN])}{f', … ({len(texts)} entries)' if len(texts) > _SHOWN else ''}]"


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "torch")}
    return {"hjb": hjb.__version__, "python": platform.python_version()} | libraries
