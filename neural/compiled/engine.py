"""The compiled engine: the built-in network on the CPU, in blocks of paths on a pool of threads."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from hjb import threads
from hjb.coefficients import Coefficient
from hjb.neural.batch import Batch, Ends, Engine
from hjb.neural.compiled.algebra import add_lower_gram
from hjb.neural.compiled.backward import pull_back
from hjb.neural.compiled.forward import Block, Trace, advance
from hjb.neural.compiled.lanes import WIDTH, padded
from hjb.neural.compiled.packing import Packed, Packer
from hjb.neural.network import Network
from hjb.neural.paths import Paths
from hjb.neural.streams import Stream
from hjb.problem import Problem

_NO_TRACE = Trace(*[np.empty((0, 0, 0, WIDTH), np.float32)] * 4)
_ON_POLICY = np.empty((0, 0))
_BLOCK_NUMBERS = 1 << 15
_SUMMED_AT_ONCE = 2 * WIDTH
_GRAM_PARTS = 4


class CompiledEngine(Engine):
    def __init__(
        self,
        network: Network,
        problem: Problem,
        steps: int,
        *,
        noise_scale: bool = False,
        sampling_control: Callable[[Tensor, float], Tensor] | None = None,
    ) -> None:
        self.network, self.steps, self.sampling_control = network, steps, sampling_control
        self._pack = Packer(network, problem.horizon, steps, noise_scale)
        self._trace = _NO_TRACE

    def batch(
        self, problem: Problem, stream: Stream, count: int, *, gain: float = 1.0, starts: np.ndarray | None = None
    ) -> Batch:
        net, vectors, size = self._pack(gain), padded(count) // WIDTH, problem.noise_dim
        if len(self._trace.inputs) != vectors:  # reused, since fresh pages cost as much as the arithmetic
            sizes = self.network.architecture.sizes["state"], size, size, size * (2 if net.noise_slope else 1)
            self._trace = Trace(*(np.empty((vectors, self.steps, rows, WIDTH), np.float32) for rows in sizes))
        given = None if self.sampling_control is None else torch.empty(self.steps, vectors * WIDTH, size)
        sums, final = self._run(net, problem, stream, count, self._trace, gain, starts, given)
        return _CompiledBatch(net, problem, self._trace, sums, final, given)

    def ends(self, problem: Problem, stream: Stream, count: int) -> Ends:
        (log_ratio, _, work), final = self._run(self._pack(), problem, stream, count, _NO_TRACE, 1.0, None, None)
        return Ends(log_ratio - work, work, final)

    def gram(self, jacobian: Tensor) -> Tensor:
        rows, edges = jacobian.numpy(), np.linspace(0, jacobian.shape[1], _GRAM_PARTS + 1).astype(int)

        def part(index: int) -> np.ndarray:
            gram = np.zeros((len(rows), padded(len(rows)) + WIDTH), np.float32)  # the spare vector skews the cache
            add_lower_gram(rows, edges[index], edges[index + 1], gram)
            return gram

        lower = torch.from_numpy(sum(threads.parallel_map(part, range(_GRAM_PARTS))))[:, : len(rows)].tril()
        return lower + lower.tril(-1).T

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
    ) -> tuple[np.ndarray, np.ndarray]:
        """The log-ratios for u and for v and the work, as (3, K), and the final states."""
        lanes, dt = padded(count), problem.horizon / self.steps
        size = padded(min(-(-lanes // threads.count()), max(64, _BLOCK_NUMBERS // problem.dim)))
        coefficients = problem.drift, problem.diffusion.entries, problem.running_cost
        moving = [i for i, c in enumerate(coefficients) if c.uses_state or c.uses_time]
        first = problem.start[:, None] if starts is None else np.resize(starts, (lanes, problem.dim)).T

        def run_block(first_lane: int) -> tuple[np.ndarray, np.ndarray]:
            span = slice(first_lane, min(first_lane + size, lanes))
            x = np.broadcast_to(first, (problem.dim, lanes))[:, span].copy(order="C")
            streams = stream.skip(first_lane).state(x.shape[1])
            block = Block(x, np.zeros((3, x.shape[1])), streams, first_lane, stream.merged, dt, problem.diffusion.is_diagonal)
            values, v = [_rows(c, x, 0.0) for c in coefficients], _ON_POLICY
            stride = 1 if moving or given is not None else self.steps
            for step in range(0, self.steps, stride):
                for i in moving:
                    values[i] = _rows(coefficients[i], x, step * dt)
                if given is not None and self.sampling_control is not None:
                    with torch.no_grad():
                        given[step, span] = gain * self.sampling_control(torch.from_numpy(x.T.copy()), step * dt)
                    v = np.ascontiguousarray(given[step, span].numpy().T, np.float64)
                advance(net, block, trace, step, step + stride, *values, v)
            with np.errstate(invalid="ignore"):
                block.sums[2] += problem.terminal_cost(x.T)
            return block.sums, x.T

        sums, finals = zip(*threads.parallel_map(run_block, range(0, lanes, size)), strict=True)
        return np.concatenate(sums, 1)[:, :count], np.concatenate(finals)[:count]


def _rows(coefficient: Coefficient, x: np.ndarray, t: float) -> np.ndarray:
    """The values at states x (dim, lanes), as the kernel reads them."""
    return np.ascontiguousarray(coefficient.compact(x.T, t).T)


def _by_step(kept: np.ndarray, count: int) -> Tensor:
    """A `Trace` array as (steps, K, size)."""
    return torch.from_numpy(kept).permute(1, 0, 3, 2).flatten(1, 2)[:, :count]


class _CompiledBatch(Batch):
    def __init__(
        self, net: Packed, problem: Problem, trace: Trace, sums: np.ndarray, final: np.ndarray, given: Tensor | None
    ) -> None:
        self._net, self._trace, count = net, trace, len(final)
        self._parameters = int((net.links[:, 1] * net.links[:, 3]).sum())
        own, sampled, work = torch.from_numpy(sums)

        def states() -> Tensor:
            z = _by_step(trace.inputs, count)[..., : problem.dim]
            before = z / torch.from_numpy(net.inverse_scale) + torch.from_numpy(net.centre)
            return torch.cat([before, torch.from_numpy(final)[None]])

        self.paths = Paths(
            problem,
            trace.inputs.shape[1],
            log_weight=(own - work).requires_grad_(),
            sampling_log_weight=sampled - work,
            work=work,
            final_states=torch.from_numpy(final),
            fetch={
                "states": states,
                "controls": lambda: _by_step(trace.controls, count).clone().requires_grad_(),
                "sampling_controls": lambda: _by_step(trace.controls, count) if given is None else given[:, :count],
                "increments": lambda: _by_step(trace.increments, count),
            },
        )

    def gradient(self, slopes: dict[str, Tensor]) -> Tensor:
        on_log_weight, on_controls = slopes.get("log_weight"), slopes.get("controls")
        total = torch.zeros(self._parameters)
        if on_log_weight is not None:
            total -= self._pull(self._trace.scores, on_log_weight.numpy(), separate=False).sum(0)
        if on_controls is not None:
            steps, count, size = on_controls.shape
            scores = torch.nn.functional.pad(on_controls.float(), (0, 0, 0, padded(count) - count))
            scores = scores.view(steps, -1, WIDTH, size).permute(1, 0, 3, 2).contiguous()
            used = (on_controls != 0).any(2).any(0)
            total += self._pull(scores.numpy(), used.double().numpy(), separate=False).sum(0)
        return total

    def jacobian(self, used: Tensor) -> Tensor:
        return self._pull(self._trace.scores, used.double().numpy(), separate=True)

    def _pull(self, scores: np.ndarray, factors: np.ndarray, *, separate: bool) -> Tensor:
        """A row for each path, or for each block of a fixed size, so that sums do not depend on the threads."""
        size, factors = WIDTH if separate else _SUMMED_AT_ONCE, np.ascontiguousarray(factors)
        starts = range(0, len(factors), size)
        out = torch.empty(len(factors) if separate else len(starts), self._parameters)
        rows = out.numpy()

        def pull(first: int) -> None:
            paths, vectors = slice(first, first + size), slice(first // WIDTH, (first + size) // WIDTH)
            target = rows[paths] if separate else rows[first // size][None]
            pull_back(self._net, self._trace.inputs[vectors], scores[vectors], factors[paths], target)

        threads.parallel_map(pull, starts)
        return out
