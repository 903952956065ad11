"""A trained control as an ONNX file."""

import importlib.util
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural.engines import placed
from hjb.neural.network import Network
from hjb.neural.runs import Run

_FLOAT32_REACH = 1e3


class _Exported(torch.nn.Module):
    def __init__(self, network: Network, action: list[float] | None) -> None:
        super().__init__()
        factor = None if action is None else torch.tensor(action, dtype=torch.float64)
        self.network, self.factor = network, factor

    def forward(self, x: Tensor, t: Tensor) -> tuple[Tensor, ...]:
        u = self.network(x, t)
        if self.factor is None:
            return (u,)
        factor = self.factor.to(u.dtype)
        return u, u @ factor.T if factor.ndim == 2 else u * factor


def export(run: Run, path: str | os.PathLike[str]) -> dict[str, Any]:
    """Write the run's control, scaling included, and return what the file takes and gives.

    The inputs are `x` (paths, dim) and the scalar `t`. The output is `u` (paths, m), and for a problem with
    `temperature` or `control_weight` also `action`, in its own units. All are float32, or float64 for states so far
    from the origin that float32 would blur them.
    """
    if not isinstance(run, Run):
        raise InputError(
            "export takes a run, as neural.train and neural.load_run give it, and not its control."
        )
    if type(run.control) is not Network:
        raise InputError("export serves the built-in network. For your own module, call torch.onnx.export.")
    if not (importlib.util.find_spec("onnx") and importlib.util.find_spec("onnxscript")):
        raise InputError(
            'export needs an optional extra. In the project\'s folder, run: pip install ".[export]"'
        )
    network, action = run.control, run.problem["action"]
    dtype = torch.float32 if (network.centre / network.scale).abs().max() < _FLOAT32_REACH else torch.float64
    example = network.centre.to("cpu", dtype).repeat(3, 1), torch.zeros((), dtype=dtype)
    outputs = ["u"] if action is None else ["u", "action"]
    logger = logging.getLogger("torch.onnx")  # it lists the optional packages that it misses
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Exported(placed(network, torch.device("cpu")), action).eval(),
                example,
                input_names=["x", "t"],
                output_names=outputs,
                dynamic_shapes=({0: torch.export.Dim("paths")}, None),
                optimize=False,  # its rewrites take small constants for zero
                verbose=False,
            )
    finally:
        logger.setLevel(level)
    assert program is not None
    model = program.model_proto
    for entry in (
        model.graph,
        *model.graph.node,
        *model.graph.value_info,
        *model.graph.input,
        *model.graph.output,
    ):
        del entry.metadata_props[:]  # stack traces, with this machine's paths in them
    Path(path).write_bytes(model.SerializeToString())
    return {
        "inputs": ["x", "t"],
        "outputs": outputs,
        "dim": network.architecture.dim,
        "dtype": str(dtype).removeprefix("torch."),
    }
