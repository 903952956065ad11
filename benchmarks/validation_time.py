"""The time of a whole report with a control given, in units of B.

    python -m benchmarks.validation_time [NAME ...]

The control is the reference's, which is slower to sample than a trained network.
"""

import sys
import tempfile
import time

from benchmarks.textbook import unit
from benchmarks.validation_problems import problem_named
from hjb import validation

NAMES = "double-well", "double-well-10", "ou-linear", "ou-quadratic", "driven-plane"


def main() -> None:
    print(f"B = {(one := unit()):.3f} s")
    for name in sys.argv[1:] or NAMES:
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            report = validation.validate(problem_named(name), "reference", out=folder)
            seconds = time.perf_counter() - began
        print(f"{name:<16}{seconds:5.1f} s {seconds / one:5.0f} B   {report.counts}", flush=True)


if __name__ == "__main__":
    main()
