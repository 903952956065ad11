"""Finds a problem by its catalogue name, its TOML file, or `file.py:name`."""

import inspect
import os
import re
import runpy
import sys
import tomllib
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from hjb.catalogue import CATALOGUE, Definition
from hjb.errors import InputError, suggest, whole_number
from hjb.problem import MAX_DIM, Problem

_KEYS = inspect.signature(Problem).parameters
_SETTABLE = ("dim", "horizon", "start", "steps")


def load_problem(name_or_path: str | os.PathLike[str], /, **parameters: Any) -> Problem:
    """A catalogue problem, a TOML file, or `file.py:name`.

    Keywords set parameters, and also `dim`, `horizon`, `start` and `steps`.
    """
    source = os.fspath(name_or_path)
    definition = load_definition(source, **parameters)
    try:
        return Problem(**definition)
    except InputError as fault:
        raise InputError(f"{source}: {fault}") from fault.__cause__


def load_definition(source: str, /, **changes: Any) -> Definition:
    """The keywords of the problem that `source` names, with `changes` made."""
    if source in CATALOGUE:
        size = [whole_number("dim", changes["dim"], 1, MAX_DIM)] if "dim" in changes else []
        definition: Definition = {"name": source} | CATALOGUE[source](*size)
    elif names_python_object(source):
        problem = load_object(source)
        if not isinstance(problem, Problem):
            raise InputError(f"{source} is a {type(problem).__name__}, but must be an hjb.Problem.")
        unnamed = problem.name == _KEYS["name"].default
        definition = problem.definition | ({"name": source.rpartition(":")[2]} if unnamed else {})
    elif source.endswith(".py"):
        raise InputError(f"{source}: say which object is the problem, as in {source}:problem.")
    elif Path(source).is_file():
        definition = {"name": Path(source).stem} | _read_toml(Path(source))
    else:
        raise InputError(f"{source} is neither a file nor in the catalogue. {suggest(source, CATALOGUE)}")
    parameters = dict(definition.get("parameters") or {})
    for name, value in changes.items():
        if name in parameters and name not in _SETTABLE:
            parameters[name] = _read_array(name, value, Path())
        elif name in _SETTABLE or (
            name in ("temperature", "control_weight") and definition.get(name) is not None
        ):
            definition[name] = value
        else:
            raise InputError(f"{source} has no parameter {name}. {suggest(name, [*parameters, *_SETTABLE])}")
    return definition | {"parameters": parameters}


def names_python_object(source: str) -> bool:
    return source.rpartition(":")[0].endswith(".py")


def load_object(source: str) -> Any:
    """Run the file of `file.py:name` and return its `name`."""
    file, _, name = source.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"{source}: there is no file {file}. Check the path.")
    folder = str(Path(file).resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)  # the file may import its neighbours
    try:
        names = runpy.run_path(file, run_name=f"hjb_user_{Path(file).stem}")
    except Exception as fault:
        raise InputError(f"{file} raised {type(fault).__name__}: {fault}") from fault
    if name not in names:
        raise InputError(f"{file} defines no {name}. {suggest(name, (n for n in names if n[0] != '_'))}")
    return names[name]


def _read_toml(path: Path) -> Definition:
    try:
        definition = tomllib.loads(path.read_text(encoding="utf-8-sig").replace("−", "-"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as fault:
        raise InputError(f"{path} cannot be read: {fault.strerror}.") from None
    except (ValueError, RecursionError) as fault:
        raise InputError(
            f"{path} is not valid TOML: {fault}. Formulas go in straight double quotes, "
            "and numbers take a decimal point, as in 0.5."
        ) from None
    for key in definition:
        if key not in _KEYS:
            raise InputError(f"{path}: {key} is not a key of a problem. {suggest(key, _KEYS)}")
    parameters = definition.get("parameters", {})
    if not isinstance(parameters, dict):
        raise InputError(f"{path}: parameters must be a table. Write [parameters], then one name a line.")
    for name, value in parameters.items():
        if name in _KEYS and name not in ("name", "temperature", *definition):
            raise InputError(f"{path}: {name} stands under [parameters]. Move it above that line.")
        parameters[name] = _read_array(name, value, path.parent)
    formulas = " ".join(
        str(value) for value in [*definition.values(), *parameters.values()] if value is not parameters
    )
    if "temperature" in parameters and not re.search(r"\btemperature\b", formulas):
        raise InputError(
            f"{path}: temperature stands under [parameters], and no formula uses it. Move it above that line."
        )
    if "dim" not in definition:
        raise InputError(f"{path}: dim is missing. Add dim = ...")
    return definition


def _read_array(name: str, value: Any, folder: Path) -> Any:
    """The numbers in the `.npy` or `.csv` file that `value` names; any other value as it is."""
    if not (isinstance(value, str) and value.lower().endswith((".npy", ".csv"))):
        return value
    path = folder / value
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, allow_pickle=False)
        with warnings.catch_warnings(action="error"):
            lines = path.read_text(encoding="utf-8-sig").replace("−", "-").splitlines()
            # Only "# " starts a comment, since a spreadsheet's #N/A must not drop its row.
            rows = [row for line in lines if (row := line.rstrip(", \t")) and not line.startswith("# ")]
            return np.loadtxt(rows, delimiter=",", quotechar='"', comments=None)
    except (OSError, ValueError, EOFError, UserWarning) as fault:
        raise InputError(
            f"parameters.{name}: cannot read {path}: {str(fault).rstrip('.')}. "
            "Give a NumPy array, or UTF-8 numbers with commas between them, decimal points and no header."
        ) from None
