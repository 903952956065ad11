"""`hjb compare`."""

from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common
from hjb.cli.validate import folder_name

Seeds = Annotated[int, typer.Option(help="How many runs of each loss, from --seed on.")]


def compare(
    name: common.ProblemName,
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    losses: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B", help="Names or file.py:name. Default: the five of the poster."),
    ] = None,
    seeds: Seeds = 3,
    seconds: Annotated[float | None, typer.Option(help="The budget of each run. Default: 4.")] = None,
    iterations: Annotated[
        int | None, typer.Option(help="A budget in iterations, which repeats exactly.")
    ] = None,
    lr: Annotated[
        list[str] | None,
        typer.Option(metavar="LOSS=RATE", help="A loss's rate, in place of pilot runs. Repeatable."),
    ] = None,
    optimizer: Annotated[
        str | None,
        typer.Option(help="gauss-newton or adam for all. Default: the best that each loss allows."),
    ] = None,
    batch: Annotated[int | None, typer.Option(help="Paths in an iteration.")] = None,
    steps: Annotated[int | None, typer.Option(help="Euler steps.")] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="The folder for the results. Default: reports/PROBLEM.")
    ] = None,
    settings: common.Settings = None,
    seed: common.Seed = 0,
    threads: common.Threads = None,
    as_json: common.AsJson = False,
) -> None:
    """Train with several losses, each with the same budget and its own rate, and score them alike."""
    with common.working(threads), common.progress() as show:
        problem, rates = common.read_problem(name, settings), common.parse_settings(lr)
        from hjb import validation
        from hjb.validation.experiments.paper import FIVE
        from hjb.validation.files import check_writable

        folder = check_writable(out or Path("reports", folder_name(problem.name)))
        names = listed([*(losses or []), *(more or [])])  # `--losses a b` leaves b among the arguments
        result = validation.compare(
            problem,
            {loss: common.read_loss(loss) for loss in (FIVE if names is None else names)},
            seeds=seeds,
            seed=seed,
            seconds=seconds,
            iterations=iterations,
            rates=rates,
            optimizer=optimizer,
            batch=batch,
            steps=steps,
            progress=show,
        )
        files = result.save(folder)
    common.finish(
        as_json, result.to_dict() | {"files": files}, f"{result}\nWrote {', '.join(map(str, files))}"
    )


def listed(values: list[str] | None) -> list[str] | None:
    """The words of an option that may be repeated, or hold several with commas between."""
    return [word.strip() for value in values for word in value.split(",") if word.strip()] if values else None
