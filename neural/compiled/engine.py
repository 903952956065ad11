"""The compiled engine: the built-in network or a traced control on the CPU, in blocks of paths on a pool of threads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hjb import threads
from hjb.neural.batch import Batch, Ends, Engine
from hjb.neural.compiled.algebra import gram
from hjb.neural.compiled.batch import CompiledBatch
from hjb.neural.compiled.dynamics import Dynamics
from hjb.neural.compiled.forward import Block, Trace, advance, scratch_for
from hjb.neural.compiled.lanes import WIDTH, aligned, padded
from hjb.neural.compiled.packing import Packed, Packer
from hjb.neural.compiled.tape import fresh_rows
from hjb.neural.compiled.traced import TracedControl
from hjb.neural.detours import Detours
from hjb.neural.exploration import factors_of
from hjb.neural.network import Network
from hjb.neural.streams import Stream
from hjb.problem import Problem

_NO_TRACE = Trace(*[np.empty((0, 0, 0, WIDTH), np.float32)] * 4)
_NOTHING = np.empty((0, 0))
_BLOCK_NUMBERS = 1 << 15


class CompiledEngine(Engine):
    def __init__(
        self,
        control: Network | TracedControl,
        problem: Problem,
        steps: int,
        *,
        noise_scale: bool = False,
        sampling_control: Callable[[Tensor, float], Tensor] | None = None,
        pathwise: bool = False,
    ) -> None:
        self.traced = control if isinstance(control, TracedControl) else None
        network = control if isinstance(control, Network) else Network.idle(problem)
        self.steps, self.sampling_control = steps, sampling_control
        self.dynamics, self.pathwise = Dynamics(problem, steps), pathwise
        self.paths_at_once = padded(min(1 << 15, (1 << 21) // problem.dim))
        self._pack = Packer(network, problem.horizon, steps, noise_scale)
        self._trace = _NO_TRACE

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
        net, vectors, size = self._pack(gain), padded(count) // WIDTH, problem.noise_dim
        if len(self._trace.inputs) != vectors:  # reused, since fresh pages cost as much as the arithmetic
            sizes = net.hidden_at, size, size, size * (2 if net.noise_slope else 1)
            self._trace = Trace(*(aligned(vectors, self.steps, rows, WIDTH) for rows in sizes))
        given = None if self.sampling_control is None else torch.empty(self.steps, vectors * WIDTH, size)
        sums, final = self._run(net, problem, stream, count, self._trace, gain, starts, given, detours)
        steering = detours if given is None else given
        return CompiledBatch(
            net, self.traced, problem, self.dynamics, self._trace, sums, final, steering, self.pathwise
        )

    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        (log_ratio, _, work), final = self._run(
            self._pack(), problem, stream, count, _NO_TRACE, 1.0, None, None, None
        )
        return Ends(log_ratio - work, work, final)

    def gram(self, jacobian: Tensor, prior: Tensor) -> Tensor:
        return torch.from_numpy(gram(jacobian.T.contiguous().numpy(), prior.contiguous().numpy()))

    def _run(
        self,
        net: Packed,
        problem: Problem,
        stream: Stream,
        count: int,
        trace: Trace,
        gain: float,
        starts: np.ndarray | None,
        given: Tensor | None,
        detours: Detours | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-ratios for u and for v and the work, as (3, K), and the final states."""
        lanes, dt, dynamics = padded(count), problem.horizon / self.steps, self.dynamics
        first = problem.start[:, None] if starts is None else np.resize(starts, (lanes, problem.dim)).T
        x, sums = np.broadcast_to(first, (problem.dim, lanes)), np.empty((3, lanes))
        final, easing = np.empty((lanes, problem.dim)), factors_of(problem, self.steps)
        aside = Detours.none(lanes if detours else 0, problem.noise_dim)
        for target, part in zip(aside, detours or (), strict=False):
            target[:, :count] = part
        # Python at each step holds the GIL, so it gets few large blocks. Without it, small ones share out better.
        stepwise = bool(dynamics.fed) or given is not None
        shares = (
            (1 if lanes * problem.dim < _BLOCK_NUMBERS else threads.count())
            if stepwise
            else 4 * threads.count()
        )
        size = padded(min(-(-lanes // shares), max(64, _BLOCK_NUMBERS // problem.dim)))

        def run_block(first_lane: int) -> None:
            span = slice(first_lane, min(first_lane + size, lanes))
            states = x[:, span].copy(order="C")
            streams = stream.skip(first_lane).state(states.shape[1])
            block = Block(states, np.zeros((3, states.shape[1])), streams, first_lane, stream.merged, dt)
            scratch = scratch_for(net, dynamics.forward)
            control = self.traced and (self.traced.forward, fresh_rows(self.traced.forward))
            stride, fed, v = 1 if stepwise else self.steps, _NOTHING, _NOTHING
            for step in range(0, self.steps, stride):
                if dynamics.fed:
                    fed = np.ascontiguousarray(np.concatenate(dynamics.feed(states, step * dt)))
                if given is not None and self.sampling_control is not None:
                    with torch.no_grad():
                        given[step, span] = gain * self.sampling_control(
                            torch.from_numpy(states.T.copy()), step * dt
                        )
                    v = np.ascontiguousarray(given[step, span].numpy().T, np.float64)
                advance(
                    net,
                    dynamics.forward,
                    easing,
                    scratch,
                    block,
                    trace,
                    step,
                    step + stride,
                    fed,
                    v,
                    aside,
                    control,
                )
            sums[:, span], final[span] = block.sums, states.T

        threads.parallel_map(run_block, range(0, lanes, size))
        with np.errstate(invalid="ignore"):
            sums[2, :count] += problem.terminal_cost(final[:count])
        return sums[:, :count], final[:count]
