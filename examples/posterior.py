"""Samples and evidence of a posterior with two modes, given as a Python function.

The data come from a mixture of two unit normals with the weights 0.45 and 0.55. The unknowns are their means.
"""

from pathlib import Path

import matplotlib.pyplot as plt
import torch
from torch.distributions import Normal

import hjb
from hjb import neural

DATA = torch.tensor([-2.6, -2.1, -1.8, -1.2, 0.9, 1.4, 1.6, 1.9, 2.2, 2.5, 3.1])


def log_posterior(means):
    """Prior times likelihood: (paths, 2) to (paths,)."""
    parts = Normal(means[:, None, :], 1).log_prob(DATA[:, None]) + torch.tensor([0.45, 0.55]).log()
    return parts.logsumexp(2).sum(1) + Normal(0, 3).log_prob(means).sum(1)


problem = hjb.Problem(dim=2, log_density=log_posterior, diffusion=2)  # the noise is about the prior's size


def main(out: Path, **options) -> tuple[neural.Estimate, neural.Samples]:
    control = neural.train(problem, iterations=150, batch=256).control
    evidence = neural.estimate(problem, control, **options)
    samples = neural.sample(problem, control, search=False)  # the estimate has searched for modes already
    share = samples.expectation(lambda means: means[:, 0] < means[:, 1])
    print(evidence, f"P(first mean < second) = {share.value:.3f} ± {share.error:.3f}", sep="\n")

    figure, panel = plt.subplots(figsize=(4.4, 4), layout="constrained")
    panel.plot(*samples.resample(2000).T, ".", markersize=2)
    panel.set(title=f"log evidence {evidence.log_z:.2f}", xlabel="first mean", ylabel="second mean")
    out.mkdir(parents=True, exist_ok=True)
    figure.savefig(out / "posterior.png", dpi=90)
    return evidence, samples


if __name__ == "__main__":
    main(Path("reports"))
