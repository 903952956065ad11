"""`hjb estimate`."""

from typing import Annotated

import typer

from hjb.cli import common


def estimate(
    name: common.ProblemName,
    control: common.ControlName = None,
    paths: Annotated[int | None, typer.Option(help="Draw this many paths, whatever the error.")] = None,
    rtol: Annotated[
        float | None,
        typer.Option(help="Draw until the 95% interval is within this share of Z. Default 0.01."),
    ] = None,
    steps: Annotated[
        int | None, typer.Option(help="Estimate the Z of this Euler chain, not the SDE's.")
    ] = None,
    seconds: Annotated[float, typer.Option(help="Give up on --rtol if sampling would take longer.")] = 600.0,
    search: common.Search = True,
    seed: common.Seed = 0,
    device: common.Device = "auto",
    threads: common.Threads = None,
    settings: common.Settings = None,
    as_json: common.AsJson = False,
) -> None:
    """Estimate Z by importance sampling, with a 95% interval."""
    with common.working(threads), common.progress() as show:
        problem = common.read_problem(name, settings)
        from hjb import neural

        with neural.ranks.together():
            result = neural.estimate(
                problem,
                None if control is None else common.read_control(control, problem),
                paths=paths,
                rtol=rtol,
                steps=steps,
                seconds=seconds,
                search=search,
                seed=seed,
                device=device,
                progress=show,
            )
    common.finish(as_json, result.summary(), result, ok=result.reliable and result.within_tolerance)
