"""The torch engine's step loop, captured as a CUDA graph, for the built-in network.

A step is some thirty small kernels, and launching them from Python takes far longer than running them. The graph
replays the whole loop from one call. Derivatives are then taken over all steps at once.
"""

import copy

import numpy as np
import torch
from torch import Tensor

from hjb.coefficients import Coefficient, Diffusion
from hjb.neural import euler
from hjb.neural.batch import Batch, Ends
from hjb.neural.detours import Detours
from hjb.neural.exploration import Eased, Factors, factors_of
from hjb.neural.network import Network
from hjb.neural.paths import Paths
from hjb.neural.streams import Stream
from hjb.neural.torch_engine import CutBatch, TorchEngine, network_outputs
from hjb.problem import Problem
from hjb.tracing import formula_of


def as_formulas(problem: Problem) -> Problem | None:
    """`problem` with every coefficient a formula, which runs on any device and never waits for the host."""
    given = problem.drift, problem.diffusion.entries, problem.running_cost, problem.terminal_cost
    nodes = [node for coefficient in given if (node := formula_of(coefficient, problem)) is not None]
    if len(nodes) < len(given):
        return None
    traced = copy.copy(problem)
    traced.drift, entries, traced.running_cost, traced.terminal_cost = (
        c if c.node is not None else Coefficient.of(node, node.shape)
        for c, node in zip(given, nodes, strict=True)
    )
    traced.diffusion = Diffusion(entries)
    return traced


class GraphEngine(TorchEngine):
    """`problem` must be formulas. Off the GPU the same loop runs uncaptured, which lets tests reach it."""

    def __init__(
        self, network: Network, problem: Problem, steps: int, *, noise_scale: bool, device: torch.device
    ) -> None:
        super().__init__(network, problem, steps, noise_scale=noise_scale, device=device)
        self.network, self.problem = network, problem
        self._key: tuple[int, bool] | None = None

    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        return super().ends(self.problem, stream, count)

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
        eased = isinstance(problem, Eased)
        if self._key != (count, eased):
            self._prepare(count, eased)
        self._start.copy_(torch.from_numpy(problem.start if starts is None else starts))
        self._normals.copy_(stream.all_normals(self.steps, count, problem.noise_dim, self.device))
        self._gain.fill_(gain)
        for target, part in zip(
            self._detours, detours or Detours.none(count, problem.noise_dim), strict=True
        ):
            target.copy_(torch.from_numpy(part))
        for target, value in zip(
            self._factors, factors_of(problem, self.steps) if eased else (), strict=False
        ):
            target.copy_(torch.as_tensor(value, dtype=torch.float64))
        if self._graph is None:
            self._sample()
        else:
            self._graph.replay()
        states, increments, v, work = self._record
        with torch.enable_grad():
            u, log_scale = network_outputs(
                self.network,
                self.network.weights,
                states[:-1].transpose(0, 1),
                self.dt,
                gain,
                self.noise_scale,
            )
            u, log_scale = u.transpose(0, 1), None if log_scale is None else log_scale.transpose(0, 1)
            ratios = euler.step_log_ratio(u, log_scale, v, increments, self.dt)
            log_weight = ratios.sum(0) - work
        with torch.no_grad():
            sampled = euler.step_log_ratio(v, log_scale, v, increments, self.dt).sum(0) - work
        parts = {"states": states, "controls": u, "sampling_controls": v, "increments": increments}
        fetch = {name: part.contiguous for name, part in parts.items()} | {"log_ratios": lambda: ratios}
        paths = Paths(self._problem, self.steps, log_weight, sampled, work, states[-1], fetch)
        return CutBatch(self, paths, gain)

    def _prepare(self, count: int, eased: bool) -> None:
        def zeros(*shape: int, dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=self.device)

        problem, self._key, self._graph = self.problem, (count, eased), None
        self._start, self._gain = zeros(count, problem.dim), zeros(dtype=torch.float32)
        self._normals = zeros(self.steps, count, problem.noise_dim, dtype=torch.float32)
        self._detours = Detours.none(count, problem.noise_dim).to(self.device)
        self._factors = Factors(zeros(problem.dim), zeros(self.steps, problem.dim), zeros(), zeros())
        self._problem = Eased(problem, self._factors) if eased else problem
        if self.device.type == "cuda":
            # Libraries set themselves up at their first call, which torch asks to be made on a side stream.
            side = torch.cuda.Stream(self.device)
            side.wait_stream(torch.cuda.current_stream(self.device))
            with torch.cuda.stream(side):
                self._sample()
            torch.cuda.current_stream(self.device).wait_stream(side)
            self._graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(self._graph, stream=side):
                self._sample()

    @torch.no_grad()
    def _sample(self) -> None:
        proposal = self.proposal(self._gain)
        steps = list(
            euler.walk(self._problem, proposal, self._start, self._normals, self.steps, detours=self._detours)
        )
        states = torch.stack([step.state for step in steps] + [steps[-1].next_state])
        increments, v = (
            torch.stack([getattr(s, name) for s in steps]) for name in ("increment", "sampling_control")
        )
        self._record = states, increments, v, euler.work_of(self._problem, steps)
