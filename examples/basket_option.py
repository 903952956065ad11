"""Price a call far out of the money on the geometric mean of five correlated assets.

A price is the Z of the terminal cost −log(payoff). About one free path in a million ends in the money.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import hjb
from hjb import neural

RATE, STRIKE, VOLATILITY = 0.03, 220, np.array([0.15, 0.2, 0.2, 0.25, 0.3])
COVARIANCE = np.outer(VOLATILITY, VOLATILITY) * (0.4 + 0.6 * np.eye(5))

problem = hjb.Problem(
    dim=5,
    horizon=1,
    start=100,
    drift="rate*x",
    diffusion="diag(x) @ root",
    running_cost="rate",  # discounts
    terminal_cost="-log(maximum(exp(mean(log(x))) - strike, 0))",
    parameters={"rate": RATE, "strike": STRIKE, "root": np.linalg.cholesky(COVARIANCE)},
)


def main(out: Path, **options) -> neural.Estimate:
    control = neural.train(problem, iterations=150, batch=256).control
    price = neural.estimate(problem, control, **options)
    print(price)

    figure, panel = plt.subplots(figsize=(6, 3.4), layout="constrained")
    for u, colour, label in (control, "C0", "controlled"), (neural.zero_control(problem), "C1", "free"):
        paths = neural.simulate(problem, u, paths=25)
        panel.plot(paths.times, paths.states.log().mean(2).exp(), colour, linewidth=0.5)[0].set_label(label)
    panel.axhline(STRIKE, color="k", linestyle="--", label="strike")
    panel.set(title=f"price {price.z:.2e}", xlabel="t", ylabel="geometric mean")
    panel.legend()
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "basket-option.png", dpi=90)
    return price


if __name__ == "__main__":
    main(Path("reports"))
