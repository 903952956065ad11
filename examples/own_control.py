"""Bring a control from elsewhere, written in NumPy, and find out whether it is right.

A damped oscillator is to be held at rest by a force. The first try is the textbook's steady LQR gain, which
knows nothing of the horizon. The report says where it is wrong, and the second try mends that.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.integrate import solve_ivp
from scipy.linalg import solve_continuous_are

import hjb
from hjb import validation
from hjb.validation.drawing import png

A, B, HORIZON = np.array([[0.0, 1.0], [-2.0, -0.3]]), np.array([[0.0], [1.0]]), 3.0
problem = hjb.Problem(
    name="oscillator",
    dim=2,
    horizon=HORIZON,
    start=[1, 0],
    steps=150,
    drift="A @ x",
    diffusion=B,
    running_cost="2*sum(x**2)",
    terminal_cost=0,
    parameters={"A": A},
)

STEADY = solve_continuous_are(A, B, 4 * np.eye(2), np.eye(1))


def riccati(t, flat):
    p = flat.reshape(2, 2)
    return -(A.T @ p + p @ A - p @ B @ B.T @ p + 4 * np.eye(2)).ravel()


VARYING = solve_ivp(riccati, (HORIZON, 0), np.zeros(4), dense_output=True, rtol=1e-8).sol


def steady(x, t):
    """States (paths, 2) to controls (paths, 1)."""
    return -x @ STEADY @ B


def varying(x, t):
    return -x @ VARYING(t).reshape(2, 2) @ B


def main(out: Path) -> dict[str, validation.Report]:
    reports = {u.__name__: validation.validate(problem, u) for u in (steady, varying)}
    panels = []
    for name, report in reports.items():
        print(f"{name}: {report.verdict}.", report.summary, *report.diagnosis)
        panels.append(replace(report["control-error"].panels[0], title=f"{name}: {report.verdict}"))
    out.mkdir(parents=True, exist_ok=True)
    (out / "own-control.png").write_bytes(png(panels, "Two NumPy controls against the reference"))
    return reports


if __name__ == "__main__":
    main(Path("reports"))
