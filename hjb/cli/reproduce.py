"""`hjb reproduce`."""

from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common
from hjb.cli.compare import Seeds, listed
from hjb.errors import InputError


def reproduce(
    figure: Annotated[str, typer.Argument(metavar="FIGURE", help="fig1, fig2 or fig3.")],
    quick: Annotated[bool, typer.Option("--quick", help="Far fewer iterations: about a minute.")] = False,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the PNG, CSV and JSON.")] = Path(
        "figures"
    ),
    seeds: Seeds = 1,
    iterations: Annotated[int | None, typer.Option(help="In place of the paper's.")] = None,
    losses: Annotated[
        list[str] | None, typer.Option(metavar="A,B", help="Only these of the five losses; default is ours.")
    ] = None,
    jobs: Annotated[int, typer.Option(help="How many processes share the runs, each on one core.")] = 1,
    tables: Annotated[
        list[Path] | None,
        typer.Option("--from", metavar="CSV", help="Train nothing, and redraw from this table. Repeatable."),
    ] = None,
    seed: common.Seed = 0,
    threads: common.Threads = None,
    settings: Annotated[list[str] | None, typer.Option("--set", hidden=True)] = None,
    as_json: common.AsJson = False,
) -> None:
    """Redraw a figure of the poster with the paper's settings, and say whether its caption holds."""
    if settings:
        raise InputError("--set: a figure's problem is the paper's. To vary a problem, use hjb compare.")
    with common.working(threads), common.progress() as show:
        from hjb import validation

        try:
            result = validation.reproduce(
                figure,
                quick=quick,
                seed=seed,
                seeds=seeds,
                iterations=iterations,
                losses=listed(losses),
                jobs=jobs,
                tables=tables or (),
                out=out,
                progress=show,
            )
        except KeyboardInterrupt:
            common.stderr().print(
                "Interrupted." if quick else "Interrupted. The same command goes on from here."
            )
            raise typer.Exit(130) from None
    text = f"{result}\nWrote {', '.join(map(str, result.files))}"
    common.finish(as_json, result.to_dict() | {"files": result.files}, text)
