"""`hjb validate`."""

import json
import re
import shlex
from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common


def validate(
    problem: common.ProblemName,
    control: Annotated[
        str | None,
        typer.Option(
            "--control",
            metavar="CONTROL",
            help="A run's folder, file.py:name, reference or zero. Without it, one is trained.",
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the report. Default: reports/PROBLEM.")
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Euler steps. Default: the run's, or else the problem's.")
    ] = None,
    start_spread: common.StartSpread = None,
    seconds: Annotated[
        float | None, typer.Option(help="Limit any training to this time. Default: until it converges.")
    ] = None,
    settings: common.Settings = None,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    threads: common.Threads = None,
    as_json: common.AsJson = False,
) -> None:
    """Compute the ground truth, train a control unless one is given, check it, and write a report."""
    options = {
        "control": control,
        "steps": steps,
        "start-spread": start_spread,
        "seconds": seconds,
        "seed": seed,
    }
    words = [f"--set={setting}" for setting in settings or []]
    words += [f"--{name}={value}" for name, value in options.items() if value is not None]
    with common.working(threads), common.progress() as show:
        loaded = common.read_problem(problem, settings)
        from hjb import validation

        command = shlex.join(["hjb", "validate", problem, *words])
        folder = out or _default_folder(loaded.name, command)
        report = validation.validate(
            loaded,
            control,
            seed=seed,
            steps=steps,
            start_spread=start_spread,
            seconds=seconds,
            device=device,
            out=folder,
            progress=show,
            command=command,
        )
    page = folder / "report.html"
    text = f"{report}\nThe report is in {page}"
    common.finish(as_json, report.to_dict() | {"report": page}, text, ok=report.verdict == "pass")


def _default_folder(name: str, command: str) -> Path:
    """reports/NAME, unless another command's report is there: then reports/NAME.2, and so on."""
    number, folder = 1, Path("reports", folder_name(name))
    while (earlier := folder / "report.json").is_file():
        if (
            f'"command": {json.dumps(command, ensure_ascii=False)}'.encode(errors="replace")
            in earlier.read_bytes()
        ):
            break
        number += 1
        folder = folder.with_suffix(f".{number}")
    return folder


def folder_name(name: str) -> str:
    """A problem's name is the user's text, and must not steer where files go."""
    return re.sub(r"[^\w-]+", "-", name).strip("-")[:60] or "problem"
