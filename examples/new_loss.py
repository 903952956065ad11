"""A new loss and a new network: property-tested, compared with the poster's five losses, and validated."""

from pathlib import Path

import torch

import hjb
from hjb import neural, validation
from hjb.validation import testing

problem = hjb.load_problem("double-well", kappa=1, nu=1, steps=25)


def huber(paths: neural.Paths) -> torch.Tensor:
    """Like log-variance near u*, but it grows only linearly in a path whose weight is far out."""
    centred = paths.log_weight - paths.log_weight.mean()
    return 2 * ((1 + centred.square()).sqrt() - 1).mean()


class Bumps(torch.nn.Module):
    """Gaussian bumps in x, whose heights are a polynomial in t."""

    def __init__(self) -> None:
        super().__init__()
        self.centres = torch.linspace(-2, 2, 11)
        self.heights = torch.nn.Parameter(torch.zeros(11, 3))

    def forward(self, x: torch.Tensor, t: float) -> torch.Tensor:
        bumps = torch.exp(-4 * (x - self.centres) ** 2)
        return bumps @ (self.heights @ torch.tensor([[1], [2 * t - 1], [(2 * t - 1) ** 2]]))


def main(out: Path, seeds: int = 3, iterations: int = 100) -> tuple[validation.Comparison, validation.Report]:
    print("It obeys:", ", ".join(testing.check_loss(huber)))

    losses = [huber, "log-variance", "relative-entropy", "cross-entropy", "variance", "moment"]
    comparison = validation.compare(
        problem, losses, network=Bumps, seeds=seeds, iterations=iterations, batch=128
    )
    print(comparison)
    out.mkdir(parents=True, exist_ok=True)
    (out / "new-loss.png").write_bytes(comparison.to_png())

    rate = next(row["rate"] for row in comparison.rows() if row["loss"] == "huber")
    run = neural.train(problem, loss=huber, control=Bumps(), lr=rate, iterations=200, batch=256)
    report = validation.validate(problem, run)
    print(report.summary)
    return comparison, report


if __name__ == "__main__":
    main(Path("reports"))
