"""The problem as it was understood, and the software that judged it, as text."""

import platform
from importlib import metadata
from typing import Any

import numpy as np

import hjb
from hjb.problem import Problem

_SHOWN = 12
_COEFFICIENTS = (
    "drift",
    "potential",
    "diffusion",
    "running_cost",
    "terminal_cost",
    "log_density",
    "temperature",
    "control_weight",
)


def describe(problem: Problem) -> dict[str, str]:
    given, sigma = problem.definition, problem.diffusion
    kind = "diagonal" if sigma.is_diagonal else f"{problem.dim} × {problem.noise_dim}"
    uses = [name for name, used in (("x", sigma.uses_state), ("t", sigma.uses_time)) if used]
    dependence = f"a function of {' and '.join(uses)}" if uses else "constant"
    remarks = {
        "potential": "adds −∇ to the drift",
        "diffusion": f"{kind}, {dependence}",
        "log_density": "g = log p − log ρ, with p the density of X_T without control",
        "temperature": "σ and the costs are rescaled by it",
        "control_weight": "σ is rescaled by it, and the action is problem.action(u)",
    }
    fields = {"name": problem.name, "dim": str(problem.dim), "horizon": f"{problem.horizon:.10g}"}
    fields["start"] = _text(problem.start)
    for name in filter(lambda name: given[name] is not None, _COEFFICIENTS):
        fields[name] = _text(given[name]) + (f"  ({remarks[name]})" if name in remarks else "")
    return fields | {f"parameters.{name}": _text(value) for name, value in problem.parameters.items()}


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
        return (
            f"a {' × '.join(map(str, array.shape))} array that begins "
            f"[{', '.join(map(_text, array.flat[:3]))}, …]"
        )
    texts = [_text(entry) for entry in entries]
    if len(texts) > 3 and len(set(texts)) == 1:
        return f"{texts[0]} in all {len(texts)} entries"
    return f"[{', '.join(texts[:_SHOWN])}{f', … ({len(texts)} entries)' if len(texts) > _SHOWN else ''}]"


def versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("numpy", "scipy", "numba", "torch")}
    return {"hjb": hjb.__version__, "python": platform.python_version()} | libraries
