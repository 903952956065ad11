"""The arguments, the output and the progress display that the commands share."""

import json
import math
import os
import sys
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import hjb
from hjb import threads
from hjb.loading import load_object, names_python_object
from hjb.plain import plain

if TYPE_CHECKING:
    from rich.console import Console

ProblemName = Annotated[
    str,
    typer.Argument(
        metavar="PROBLEM", help="A catalogue name (see hjb problems), a TOML file, or file.py:name."
    ),
]
ControlName = Annotated[
    str | None,
    typer.Option(
        "--control", metavar="CONTROL", help="A run's folder or file.py:name. Without it, one is trained."
    ),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set", metavar="NAME=VALUE", help="Set a parameter, or dim, horizon, start or steps. Repeatable."
    ),
]
AsJson = Annotated[
    bool, typer.Option("--json", help="Print one JSON object on stdout and nothing else there.")
]
Seed = Annotated[int, typer.Option(help="Seeds every random number.")]
Threads = Annotated[
    int | None, typer.Option("--threads", help="How many threads to use. Default: all cores.")
]
Device = Annotated[str, typer.Option(help="auto, cpu or cuda.")]
StartSpread = Annotated[
    float | None,
    typer.Option(help="Draw starts from a normal around the start, with this standard deviation."),
]
Search = Annotated[bool, typer.Option(help="Search for modes that the control misses.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace what is in --out.")]

_LINE_EVERY = 2.0


@cache
def stderr() -> "Console":
    """Where notes and progress go. Users' text is never read as markup."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def parse_settings(settings: list[str] | None) -> dict[str, Any]:
    """Each value is TOML where it can be, and else a formula or a file's name."""
    parsed = {}
    for setting in settings or []:
        name, equals, value = setting.replace("−", "-").partition("=")
        if not equals or not name.strip():
            raise hjb.InputError(f"--set {setting}: write NAME=VALUE, as in --set kappa=7.")
        for read in (int, float, lambda text: tomllib.loads(f"value = {text}")["value"], str.strip):
            try:
                parsed[name.strip()] = read(value)
                break
            except (ValueError, RecursionError):
                continue
    return parsed


def read_problem(name: str, settings: list[str] | None) -> hjb.Problem:
    return hjb.load_problem(name, **parse_settings(settings))


def read_control(name: str, problem: hjb.Problem) -> Any:
    """The control in a run's folder or at `file.py:name`."""
    if names_python_object(name):
        return load_object(name)
    if name.endswith(".py"):
        raise hjb.InputError(f"--control {name}: say which object is the control, as in {name}:control.")
    from hjb import neural

    return neural.load(Path(name), problem=problem)


def read_loss(name: str | None) -> Any:
    """A loss's name as it is, or the function at `file.py:name`."""
    return load_object(name) if name and names_python_object(name) else name


def writable(path: Path, overwrite: bool) -> Path:
    """Make sure, before any work, that the file `path` can be written without loss."""
    if path.is_dir():
        raise hjb.InputError(f"--out {path} is a folder. Name a file.")
    if path.exists() and not overwrite:
        raise hjb.InputError(f"--out {path} exists. Name another file, or add --overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(path.parent, os.W_OK):
        raise hjb.InputError(f"--out {path}: the folder is read-only. Choose another.")
    return path


def _speaks() -> bool:
    """Under torchrun, only the first rank does."""
    return os.environ.get("RANK", "0") == "0" or "WORLD_SIZE" not in os.environ


@contextmanager
def working(thread_count: int | None = None) -> Iterator[None]:
    """Wraps a command's work: honours --threads, and keeps what users' code prints off stdout."""
    with threads.limit(thread_count), redirect_stdout(sys.stderr):
        yield


@contextmanager
def progress() -> Iterator[Callable[[str], None]]:
    """Gives a function that shows one line on stderr: in place on a terminal, else every few seconds."""
    if stderr().is_terminal and _speaks():
        from rich.text import Text

        with stderr().status("") as status:
            yield lambda line: status.update(Text(line))
        return
    last = -math.inf

    def show(line: str) -> None:
        nonlocal last
        if time.monotonic() - last > _LINE_EVERY and _speaks():
            last = time.monotonic()
            print(line, file=sys.stderr, flush=True)

    yield show


def finish(as_json: bool, data: Mapping[str, Any], text: object, *, ok: bool = True) -> None:
    """Print the result, and exit with status 1 unless `ok`."""
    if _speaks():
        print(json.dumps(plain(data), allow_nan=False) if as_json else text)
    if not ok:
        raise typer.Exit(1)
