"""`hjb train`."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common


@contextmanager
def _terminated_as_interrupted() -> Iterator[None]:
    """Schedulers and torchrun stop a job with SIGTERM, which should save the run as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def train(
    name: common.ProblemName,
    out: Annotated[Path, typer.Option(metavar="RUN", help="The folder for the run.")],
    loss: Annotated[
        str | None,
        typer.Option(
            help="log-variance (default), relative-entropy, cross-entropy, variance, moment, trust-region, "
            "sticking-the-landing, adjoint-matching, soc-matching, or file.py:name."
        ),
    ] = None,
    optimizer: Annotated[
        str | None, typer.Option(help="gauss-newton (default where the loss allows) or adam.")
    ] = None,
    lr: Annotated[float | None, typer.Option(help="The learning rate before its decay.")] = None,
    iterations: Annotated[int | None, typer.Option(help="Plan for this many iterations.")] = None,
    seconds: Annotated[float | None, typer.Option(help="Plan to finish within this time.")] = None,
    batch: Annotated[int | None, typer.Option(help="Paths in an iteration.")] = None,
    steps: Annotated[int | None, typer.Option(help="Euler steps.")] = None,
    width: Annotated[int | None, typer.Option(help="Units in each hidden layer.")] = None,
    noise_scale: Annotated[
        bool | None, typer.Option(help="Train a noise scale too. The default method does.")
    ] = None,
    explore: Annotated[bool | None, typer.Option(help="Start from an easier problem. On by default.")] = None,
    start_spread: common.StartSpread = None,
    resume: Annotated[bool, typer.Option("--resume", help="Continue the run in --out.")] = False,
    overwrite: common.Overwrite = False,
    seed: Annotated[int | None, typer.Option(help="Seeds every random number. Default 0.")] = None,
    device: common.Device = "auto",
    threads: common.Threads = None,
    settings: common.Settings = None,
    as_json: common.AsJson = False,
) -> None:
    """Train a control and save it. With no limit given, stop when it has converged."""
    with common.working(threads), common.progress() as show:
        problem = common.read_problem(name, settings)
        from hjb import neural

        try:
            with neural.ranks.together(), _terminated_as_interrupted():
                run = neural.train(
                    problem,
                    loss=common.read_loss(loss),
                    optimizer=optimizer,
                    lr=lr,
                    iterations=iterations,
                    seconds=seconds,
                    batch=batch,
                    steps=steps,
                    width=width,
                    seed=seed,
                    explore=explore,
                    noise_scale=noise_scale,
                    start_spread=start_spread,
                    callback=lambda progress: show(str(progress)),
                    device=device,
                    out=out,
                    resume=resume,
                    overwrite=overwrite,
                )
        except KeyboardInterrupt:
            common.stderr().print(f"Interrupted. Whatever was trained is in {out}; add --resume to continue.")
            raise typer.Exit(130) from None
    if run.message:
        common.stderr().print(f"error: {run.message}")
    common.finish(
        as_json, run.summary() | {"out": out}, f"{run}\nsaved in {out}", ok=run.status != "diverged"
    )
