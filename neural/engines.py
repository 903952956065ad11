"""Chooses the device and the engine."""

import copy
from typing import Any

import torch
from torch import Tensor

from hjb.errors import InputError, suggest
from hjb.neural import ranks
from hjb.neural.batch import Batch, Ends, Engine
from hjb.neural.compiled.engine import CompiledEngine
from hjb.neural.compiled.traced import TracedControl
from hjb.neural.controls import Checked, Control
from hjb.neural.gpu import GraphEngine, as_formulas
from hjb.neural.network import Network
from hjb.neural.streams import Stream
from hjb.neural.torch_engine import TorchEngine
from hjb.problem import Problem

ENGINES = ("auto", "compiled", "torch")


def device_for(name: str | torch.device, control: object = None) -> torch.device:
    """`auto` is where a given module already lives, and else the CPU."""
    if name == "auto":
        return _home(control) or torch.device("cpu")
    if str(name).partition(":")[0] not in ("cpu", "cuda"):
        raise InputError(f"device: there is no device {name!r}. Choose auto, cpu or cuda.")
    if str(name) != "cpu" and not torch.cuda.is_available():
        raise InputError(
            "device: torch sees no CUDA device here. Choose cpu, or install a CUDA build of torch."
        )
    return torch.device(name)


def engine_for(
    control: Control,
    problem: Problem,
    steps: int,
    *,
    name: str = "auto",
    noise_scale: bool = False,
    sampling_control: Control | None = None,
    pathwise: bool = False,
    device: str | torch.device = "cpu",
) -> Engine:
    """On the CPU the compiled engine, wherever it can serve the control, and else plain torch."""
    if name not in ENGINES:
        raise InputError(f"engine: there is no engine {name!r}. {suggest(name, ENGINES)}")
    device = torch.device(device)
    v = sampling_control and Checked(sampling_control, problem, steps, device, "sampling_control")
    options: dict[str, Any] = {"noise_scale": noise_scale, "sampling_control": v, "pathwise": pathwise}
    engine: Engine | None = None
    if type(control) is Network:
        shape = control.architecture
        if (shape.dim, shape.noise_dim) != (problem.dim, problem.noise_dim):
            raise InputError(
                f"control takes {shape.dim} coordinates and gives {shape.noise_dim}, but {problem.name} has "
                f"{problem.dim} and {problem.noise_dim}. Give a control that was trained on this problem."
            )
        if name != "torch" and device.type == "cpu" and control.weights.dtype == torch.float32:
            engine = CompiledEngine(control, problem, steps, **options)
            engine = None if pathwise and engine.dynamics.fed else engine
        elif (
            name == "auto"
            and device.type == "cuda"
            and not (pathwise or v)
            and (formulas := as_formulas(problem))
        ):
            engine = GraphEngine(control, formulas, steps, noise_scale=noise_scale, device=device)
    elif name != "torch" and device.type == "cpu":
        plain = TorchEngine(control, problem, steps, device=device, **options)
        if traced := TracedControl.of(plain.checked, problem, steps, pathwise=pathwise):
            compiled = CompiledEngine(traced, problem, steps, **options)
            engine = None if pathwise and compiled.dynamics.fed else _Guarded(traced, compiled, plain)
    if engine is None and name == "compiled":
        raise InputError(
            "engine: compiled runs on the CPU, with controls that it can trace, and cannot serve this job. Use auto."
        )
    engine = engine or TorchEngine(control, problem, steps, device=device, **options)
    return ranks.SharedEngine(engine) if ranks.count() > 1 else engine


class _Guarded(Engine):
    """The compiled engine for as long as the trace of a user's control holds, and from then on plain torch."""

    def __init__(self, traced: TracedControl, compiled: Engine, plain: Engine) -> None:
        self.traced, self.current, self.plain = traced, compiled, plain
        self.steps, self.paths_at_once = compiled.steps, compiled.paths_at_once

    def _checked(self, stream: Stream) -> Engine:
        if self.current is not self.plain and not self.traced.refresh(stream.key % self.steps):
            self.current = self.plain
        return self.current

    def batch(self, problem: Problem, stream: Stream, count: int, **options: Any) -> Batch:
        return self._checked(stream).batch(problem, stream, count, **options)

    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        return self._checked(stream).ends(problem, stream, count)

    def gram(self, jacobian: Tensor, prior: Tensor) -> Tensor:
        return self.current.gram(jacobian, prior)


def placed(control: Any, device: torch.device) -> Any:
    """`control`, or a copy on `device` if it is a module that lives elsewhere."""
    elsewhere = isinstance(control, torch.nn.Module) and _home(control) not in (
        None,
        torch.empty(0, device=device).device,
    )
    return copy.deepcopy(control).to(device) if elsewhere else control


def _home(control: object) -> torch.device | None:
    first = next(control.parameters(), None) if isinstance(control, torch.nn.Module) else None
    return None if first is None else first.device
