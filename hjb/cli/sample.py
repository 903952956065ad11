"""`hjb sample`."""

from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common


def sample(
    name: common.ProblemName,
    out: Annotated[Path, typer.Option(metavar="FILE", help="The .npz file to write.")] = Path("samples.npz"),
    control: common.ControlName = None,
    paths: Annotated[int, typer.Option(help="How many paths to draw.")] = 10_000,
    steps: Annotated[int | None, typer.Option(help="Euler steps.")] = None,
    whole_paths: Annotated[
        bool, typer.Option("--whole-paths", help="Keep every state, not only the last.")
    ] = False,
    search: common.Search = True,
    overwrite: common.Overwrite = False,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    threads: common.Threads = None,
    settings: common.Settings = None,
    as_json: common.AsJson = False,
) -> None:
    """Draw weighted optimal paths, and write their end states, log-weights and resampled draws."""
    with common.working(threads), common.progress() as show:
        problem = common.read_problem(name, settings)
        common.writable(out, overwrite)
        from hjb import neural

        samples = neural.sample(
            problem,
            None if control is None else common.read_control(control, problem),
            paths=paths,
            steps=steps,
            whole_paths=whole_paths,
            search=search,
            seed=seed,
            device=device,
            progress=show,
        )
        samples.save(out, seed)
    common.finish(
        as_json, samples.summary() | {"out": out}, f"{samples}\nsaved in {out}", ok=samples.reliable
    )
