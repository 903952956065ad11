"""Neural solutions of stochastic optimal control problems, checked against ground truth.

Importing this package loads neither torch nor numba. `hjb.reference`, `hjb.neural` and `hjb.validation` do.
"""

import importlib
from types import ModuleType

from hjb.errors import Error, InputError, SolveError
from hjb.loading import load_problem
from hjb.problem import Problem

__version__ = "0.2.0"
__all__ = ["Error", "InputError", "Problem", "SolveError", "load_problem"]


def __getattr__(name: str) -> ModuleType:
    if name in ("reference", "neural", "validation"):
        return importlib.import_module(f"hjb.{name}")
    raise AttributeError(f"module 'hjb' has no attribute {name!r}")
