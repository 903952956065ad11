"""The textbook method in eager PyTorch, and the unit of time B.

One B is one iteration on `double-well-10`: 500 paths, 200 steps, an 11-30-30-10 tanh network evaluated in each
step once for u and once for the detached v, autograd through the loop, the log-variance loss, and Adam.
"""

import statistics
import time
from collections.abc import Callable

import torch


def iteration(device: str = "cpu", paths: int = 500, steps: int = 200) -> Callable[[], float]:
    """A function that does one iteration and returns its loss."""
    kappa = torch.tensor([5.0] * 3 + [1.0] * 7, device=device)
    nu = torch.tensor([3.0] * 3 + [1.0] * 7, device=device)
    linear, tanh = torch.nn.Linear, torch.nn.Tanh
    network = torch.nn.Sequential(linear(11, 30), tanh(), linear(30, 30), tanh(), linear(30, 10)).to(device)
    optimizer = torch.optim.Adam(network.parameters(), lr=1e-3)
    dt = 1 / steps

    def run() -> float:
        x = torch.full((paths, 10), -1.0, device=device)
        y = torch.zeros(paths, device=device)
        for n in range(steps):
            inputs = torch.cat([x, torch.full((paths, 1), n * dt, device=device)], dim=1)
            u, v = network(inputs), network(inputs).detach()
            dw = torch.randn(paths, 10, device=device) * dt**0.5
            y = y + (0.5 * u * u - u * v).sum(1) * dt - (u * dw).sum(1)
            x = x + (v - 4 * kappa * x * (x**2 - 1)) * dt + dw
        loss = (y - (nu * (x - 1) ** 2).sum(1)).var()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.item()

    return run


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
