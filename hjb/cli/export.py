"""`hjb export`."""

from pathlib import Path
from typing import Annotated

import typer

from hjb.cli import common


def export(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="The folder of a run.")],
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Default: RUN/control.onnx.")] = None,
    overwrite: common.Overwrite = False,
    as_json: common.AsJson = False,
) -> None:
    """Write a run's control as ONNX, with its input scaling."""
    with common.working():
        from hjb import neural

        loaded = neural.load_run(run)
        path = common.writable(out or run / "control.onnx", overwrite)
        found = neural.export(loaded, path)
    text = "wrote {out}: from x (paths, {dim}) and the scalar t to {names}, in {dtype}"
    common.finish(
        as_json, found | {"out": path}, text.format(out=path, names=" and ".join(found["outputs"]), **found)
    )
