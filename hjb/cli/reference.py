"""`hjb reference`."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common


def reference(
    name: common.ProblemName,
    method: Annotated[str, typer.Option(help="auto, fd, quadrature or exact.")] = "auto",
    steps: Annotated[
        int | None, typer.Option(help="Solve the Euler chain of this many steps, in place of the SDE.")
    ] = None,
    tol: Annotated[
        float | None,
        typer.Option(
            help="The largest error of log Z. Default: 1e-6, 1e-4 or 1e-2 on a grid of 1, 2 or 3 dimensions."
        ),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write reference.npz and reference.png here.")
    ] = None,
    threads: common.Threads = None,
    settings: common.Settings = None,
    as_json: common.AsJson = False,
) -> None:
    """Compute ground truth: log Z with a bound on its error, V and u*."""
    with common.working(threads), common.progress() as show:
        problem = common.read_problem(name, settings)
        from hjb.reference import AccuracyWarning, solve
        from hjb.reference.export import paths_for

        if out:
            paths_for(out)  # a bad folder should not wait for the solver
        with warnings.catch_warnings(action="ignore", category=AccuracyWarning):
            solution = solve(problem, method=method, steps=steps, tol=tol, progress=show)
        files = solution.save(out) if out else ()
    own = problem.in_own_terms(solution.log_z, solution.error)
    lines = [str(solution), *(f"{key} = {value:.10g} ± {error:.1e}" for key, (value, error) in own.items())]
    lines.append(
        f"V errs by about {solution.field_error:.0e} where optimal paths go; {solution.seconds:.2g} s"
    )
    lines += [f"wrote {file}" for file in files]
    data = solution.summary() | {"field_error": solution.field_error, "files": files}
    for key, (value, error) in own.items():
        data |= {key: value, f"{key}_error": error}
    if not solution.converged:
        common.stderr().print(f"warning: {solution.shortfall}")
    common.finish(as_json, data, "\n".join(lines))
