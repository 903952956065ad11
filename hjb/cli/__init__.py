"""The `hjb` command: parsing, printing and progress only.

Commands import torch and numba inside their bodies, so that `hjb --help` stays quick.
"""

import logging
import sys
from typing import Annotated

import typer

import hjb
from hjb.cli import compare, estimate, export, problems, reference, reproduce, sample, train, validate
from hjb.cli.common import stderr

app = typer.Typer(
    add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    validate.validate,
    reference.reference,
    train.train,
    estimate.estimate,
    sample.sample,
    compare.compare,
    reproduce.reproduce,
    export.export,
    problems.problems,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(hjb.__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Solve stochastic optimal control problems with neural controls, and check the answer.

    Exit status: 0 done or passed; 1 failed, inconclusive, diverged or unreliable; 2 bad input.
    """


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        stderr().print(record.getMessage())


def main(arguments: list[str] | None = None) -> None:
    logger, notes = logging.getLogger("hjb"), _Notes()
    logger.setLevel(logging.INFO)
    logger.addHandler(notes)
    try:
        app(arguments, prog_name="hjb")
    except (hjb.Error, OSError) as fault:
        print(f"error: {fault}", file=sys.stderr)
        sys.exit(1 if isinstance(fault, hjb.SolveError) else 2)
    except MemoryError:
        print("error: out of memory. Take fewer paths or steps.", file=sys.stderr)
        sys.exit(1)
    finally:
        logger.removeHandler(notes)
