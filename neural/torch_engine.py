"""The plain torch engine: any module, any device, any loss."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hjb.errors import InputError
from hjb.neural import euler
from hjb.neural.batch import LEAVES, Batch, Ends, Engine
from hjb.neural.controls import Checked, Control, trainable
from hjb.neural.detours import Detours
from hjb.neural.network import Network
from hjb.neural.paths import Paths
from hjb.neural.quiet import parameter_count
from hjb.neural.streams import Stream
from hjb.problem import Problem


class TorchEngine(Engine):
    def __init__(
        self,
        control: Control,
        problem: Problem,
        steps: int,
        *,
        noise_scale: bool = False,
        sampling_control: Callable[[Tensor, float], Tensor] | None = None,
        pathwise: bool = False,
        device: torch.device,
    ) -> None:
        self.control, self.steps, self.device = control, steps, device
        self.sampling_control, self.pathwise, self.noise_scale = sampling_control, pathwise, noise_scale
        self.checked = Checked(control, problem, steps, device)
        self.dt = problem.horizon / steps
        self.torch_work = parameter_count(control)
        self.paths_at_once = max(64, min(1 << 13, (1 << 19) // problem.dim)) * (
            1 if device.type == "cpu" else 64
        )

    def proposal(self, gain: float | Tensor = 1.0) -> euler.Proposal:
        network = self.control
        if type(network) is not Network:
            return lambda x, t: (self.checked(x, t) if gain == 1 else gain * self.checked(x, t), None)
        matrices = network.matrices(network.weights)
        time = network.time_features(
            torch.arange(self.steps, dtype=torch.float64, device=self.device) * self.dt
        )

        def propose(x: Tensor, t: float) -> tuple[Tensor, Tensor | None]:
            z = network.inputs(x)
            output = network.layers(z, time[round(t / self.dt)], matrices)
            u, log_scale = network.head(z, output, self.dt if self.noise_scale else None)
            return gain * u, log_scale

        return propose

    def _walk(
        self,
        problem: Problem,
        stream: Stream,
        count: int,
        gain: float,
        starts: np.ndarray | None,
        pathwise: bool,
        detours: Detours | None = None,
    ) -> Iterator[euler.Step]:
        start = torch.tensor(problem.start if starts is None else starts, device=self.device).expand(
            count, -1
        )
        normals = stream.normals(self.steps, count, problem.noise_dim, self.device)
        given = self.sampling_control
        v = given and (lambda x, t: gain * given(x, t))
        return euler.walk(
            problem,
            self.proposal(gain),
            start.contiguous(),
            normals,
            self.steps,
            sampling_control=v,
            detours=detours and detours.to(self.device),
            pathwise=pathwise,
        )

    def batch(
        self,
        problem: Problem,
        stream: Stream,
        count: int,
        *,
        gain: float = 1.0,
        starts: np.ndarray | None = None,
        detours: Detours | None = None,
    ) -> Batch:
        with torch.enable_grad():
            steps = list(self._walk(problem, stream, count, gain, starts, self.pathwise, detours))
            paths = euler.record(problem, steps, self.proposal(gain) if self.pathwise else None)
        return CutBatch(self, paths, gain)

    @torch.no_grad()
    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        log_ratio, work = torch.zeros(2, count, dtype=torch.float64, device=self.device)
        for step in self._walk(problem, stream, count, 1.0, None, pathwise=False):
            log_ratio += euler.step_log_ratio(
                step.control, step.log_scale, step.control, step.increment, self.dt
            )
            if step.running_cost is not None:
                work += step.running_cost * self.dt
        work += problem.terminal_cost(step.next_state)
        return Ends(*(values.cpu().numpy() for values in (log_ratio - work, work, step.next_state)))


class CutBatch(Batch):
    """A record with autograd behind it, cut at the leaves."""

    def __init__(self, engine: TorchEngine, attached: Paths, gain: float) -> None:
        self._engine, self._attached, self._gain = engine, attached, gain
        self._heard = attached.work.new_ones((1, 1), dtype=torch.bool)

        def cut(name: str) -> Any:
            value = getattr(attached, name)
            return None if value is None else value.detach().requires_grad_()

        fetch = {**attached.fetch, "controls": lambda: cut("controls")}
        self.paths = replace(
            attached, fetch=fetch, fetched={}, **{n: cut(n) for n in LEAVES if n != "controls"}
        )

    def mute(self, steps: Tensor) -> None:
        self._heard = ~steps
        self._attached.per_step("log_ratios").register_hook(lambda slope: slope * self._heard)

    def gradient(self, slopes: dict[str, Tensor]) -> Tensor:
        parameters = list(trainable(self._engine.control).values())
        outputs = [getattr(self._attached, name) for name in slopes]
        parts = torch.autograd.grad(outputs, parameters, list(slopes.values()), materialize_grads=True)
        return torch.cat([part.flatten() for part in parts])

    def jacobian(self, used: Tensor) -> Tensor:
        engine, paths = self._engine, self._attached
        with torch.no_grad():
            drawn = paths.increments + (paths.sampling_controls - paths.controls) * paths.dt
        if type(engine.control) is Network:
            rows = network_jacobian(
                engine.control,
                paths.states[:-1],
                drawn,
                paths.dt,
                self._gain,
                engine.noise_scale,
                self._heard,
            )
        else:
            rows = _module_jacobian(engine, paths, self._gain * drawn * self._heard[..., None])
        return torch.where(used[:, None], rows, 0)


def network_jacobian(
    network: Network,
    states: Tensor,
    drawn: Tensor,
    dt: float,
    gain: float | Tensor,
    noise_scale: bool,
    heard: Tensor,
) -> Tensor:
    """(K, P) Each path gets a copy of the weights, so that one backward pass keeps the paths apart.

    `states` is (N, K, dim), and `drawn` (N, K, m) is each step's noise as seen from u. `heard` (N, K)
    marks the steps that count.
    """
    with torch.enable_grad():
        copies = network.weights.detach().expand(drawn.shape[1], -1).requires_grad_()
        u, log_scale = network_outputs(network, copies, states.transpose(0, 1), dt, gain, noise_scale)
        log_ratio = euler.step_log_ratio(u, log_scale, u.detach(), drawn.transpose(0, 1), dt)
        return -torch.autograd.grad((log_ratio * heard.T).sum(), copies)[0]


def network_outputs(
    network: Network, weights: Tensor, states: Tensor, dt: float, gain: float | Tensor, noise_scale: bool
) -> tuple[Tensor, Tensor | None]:
    """u and log s at `states` (K, N, dim), all steps at once. `weights` is (P,), or (K, P) for a set each."""
    z = network.inputs(states)
    time = network.time_features(torch.arange(states.shape[1], dtype=torch.float64, device=z.device) * dt)
    u, log_scale = network.head(
        z, network.layers(z, time, network.matrices(weights)), dt if noise_scale else None
    )
    return gain * u, log_scale


def _module_jacobian(engine: TorchEngine, paths: Paths, scores: Tensor) -> Tensor:
    """(K, P) for a user's module, by `torch.func` over the paths."""
    module: Any = engine.control
    parameters = {name: value.detach() for name, value in trainable(module).items()}

    def pairing(parameters: dict[str, Tensor], x: Tensor, score: Tensor, t: float) -> Tensor:
        return (torch.func.functional_call(module, parameters, (x[None], t)).flatten() * score).sum()

    per_path = torch.func.vmap(torch.func.grad(pairing), in_dims=(None, 0, 0, None))
    totals = {name: value.new_zeros(len(paths), *value.shape) for name, value in parameters.items()}
    for x, score, t in zip(paths.states.to(engine.checked.dtype), scores, paths.times, strict=False):
        try:
            found = per_path(parameters, x, score, t)
        except RuntimeError as fault:
            raise InputError(
                f"optimizer: gauss-newton cannot take this module path by path ({fault}). Use adam."
            ) from None
        for name, rows in found.items():
            totals[name] += rows
    return torch.cat([rows.reshape(len(paths), -1) for rows in totals.values()], 1)
