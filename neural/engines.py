"""Chooses the device and the engine."""

import copy
from typing import Any

import torch

from hjb.errors import InputError, suggest
from hjb.neural import ranks
from hjb.neural.batch import Engine
from hjb.neural.compiled.engine import CompiledEngine
from hjb.neural.compiled.traced import TracedControl
from hjb.neural.compiled.trust import trusted_trace
from hjb.neural.controls import Checked, Control
from hjb.neural.gpu import GraphEngine, as_formulas
from hjb.neural.guarded import GuardedEngine
from hjb.neural.network import Network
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
    if type(control) is Network:
        _check_fit(control, problem)
    plain = TorchEngine(control, problem, steps, device=device, **options)
    engine: Engine = plain
    if name != "torch" and device.type == "cpu":
        engine = _compiled(plain, problem, options) or plain
    elif name == "auto" and type(control) is Network and not (pathwise or v):
        formulas = as_formulas(problem)
        engine = (
            GraphEngine(control, formulas, steps, noise_scale=noise_scale, device=device)
            if formulas
            else plain
        )
    if engine is plain and name == "compiled":
        raise InputError(
            "engine: compiled runs on the CPU, with controls that it can trace, and cannot serve this job. Use auto."
        )
    return ranks.SharedEngine(engine) if ranks.count() > 1 else engine


def _check_fit(network: Network, problem: Problem) -> None:
    shape = network.architecture
    if (shape.dim, shape.noise_dim) != (problem.dim, problem.noise_dim):
        raise InputError(
            f"control takes {shape.dim} coordinates and gives {shape.noise_dim}, but {problem.name} has "
            f"{problem.dim} and {problem.noise_dim}. Give a control that was trained on this problem."
        )


def _compiled(plain: TorchEngine, problem: Problem, options: dict[str, Any]) -> Engine | None:
    control: Network | TracedControl | None
    if type(plain.control) is Network:
        control = plain.control if plain.control.weights.dtype == torch.float32 else None
    else:
        control = trusted_trace(plain.checked, problem, plain.steps, pathwise=plain.pathwise)
    if control is None:
        return None
    engine = CompiledEngine(control, problem, plain.steps, **options)
    if plain.pathwise and engine.dynamics.fed:
        return None
    return GuardedEngine(control, engine, plain) if isinstance(control, TracedControl) else engine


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
