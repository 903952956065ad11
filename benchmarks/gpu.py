"""Training and estimation on a GPU, beside the textbook loop on the same card."""

import time

import numpy as np
import torch

import hjb
from benchmarks import textbook
from hjb import neural


def main() -> None:
    problem, unit = hjb.load_problem("double-well-10"), textbook.unit("cuda")
    print(f"{torch.cuda.get_device_name()}: the textbook iteration takes {1e3 * unit:.1f} ms")
    paper = {"optimizer": "adam", "batch": 500, "width": 30}
    for name, options in {
        "Adam, batch 500": paper,
        "Adam, batch 20,000": paper | {"batch": 20_000},
        "default": {},
    }.items():
        run = neural.train(problem, iterations=200, device="cuda", **options)
        pace = np.median(np.diff(run.history["seconds"]))
        print(
            f"{name}: {1e3 * pace:.1f} ms an iteration, {unit / pace:.1f} times as fast; "
            f"log-variance {run.history[-1].spread:.3g}"
        )
    began = time.perf_counter()
    found = neural.estimate(problem, run.control, steps=200, paths=10**7, search=False, device="cuda")
    print(
        f"10^7 paths in {time.perf_counter() - began:.1f} s: log Z {found.log_z:.5f} ± {found.standard_error:.1g}"
    )


if __name__ == "__main__":
    main()
