"""The textbook method in eager PyTorch, and the unit of time B.

One B is one iteration on `double-well-10`: 500 paths, 200 steps, an 11-30-30-10 tanh network evaluated in each
step once for u and once for the detached v, autograd through the loop, the log-variance loss, and Adam.
"""

import statistics
import time
from collections.abc import Callable

import torch


def network(dim: int) -> torch.nn.Module:
    linear, tanh = torch.nn.Linear, torch.nn.Tanh
    return torch.nn.Sequential(linear(dim + 1, 30), tanh(), linear(30, 30), tanh(), linear(30, dim))


def _simulate(net: torch.nn.Module, paths: int, steps: int, pathwise: bool) -> torch.Tensor:
    """The log-weights of the wells, or if `pathwise` minus the costs."""
    dim, device, dt = net[-1].out_features, net[-1].weight.device, 1 / steps
    high = torch.arange(dim, device=device) < 3
    kappa, nu = 1.0 + 4 * high, 1.0 + 2 * high
    x, y = torch.full((paths, dim), -1.0, device=device), torch.zeros(paths, device=device)
    for n in range(steps):
        inputs = torch.cat([x, torch.full((paths, 1), n * dt, device=device)], dim=1)
        u, dw = net(inputs), torch.randn(paths, dim, device=device) * dt**0.5
        v = net(inputs).detach() if torch.is_grad_enabled() and not pathwise else u
        y = (
            y - 0.5 * (u * u).sum(1) * dt
            if pathwise
            else y + (0.5 * u * u - u * v).sum(1) * dt - (u * dw).sum(1)
        )
        x = x + (v - 4 * kappa * x * (x**2 - 1)) * dt + dw
    return y - (nu * (x - 1) ** 2).sum(1)


def iteration(
    device: str = "cpu", paths: int = 500, steps: int = 200, dim: int = 10, pathwise: bool = False
) -> Callable[[], float]:
    """A function that does one iteration and returns its loss: log-variance, or if `pathwise` relative entropy."""
    net = network(dim).to(device)
    optimizer = torch.optim.Adam(net.parameters(), lr=1e-3)

    def run() -> float:
        values = _simulate(net, paths, steps, pathwise)
        loss = -values.mean() if pathwise else values.var()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


def sampler(dim: int, paths: int) -> Callable[[], torch.Tensor]:
    """A function that draws log-weights without gradients, with one evaluation of the network in each step."""
    net = network(dim)
    return torch.no_grad()(lambda: _simulate(net, paths, 200, pathwise=False))


def median_seconds(function: Callable[[], object], repeats: int = 15) -> float:
    """The median time of a call, after two that warm up."""
    times = []
    for _ in range(repeats + 2):
        begin = time.perf_counter()
        function()
        times.append(time.perf_counter() - begin)
    return statistics.median(times[2:])


def unit(device: str = "cpu") -> float:
    """B in seconds, on this machine, now."""
    return median_seconds(iteration(device))


if __name__ == "__main__":
    print(f"B = {unit():.4f} s on {torch.get_num_threads()} threads")
