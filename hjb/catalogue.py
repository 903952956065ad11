"""The catalogue. Each entry maps a dimension to the keywords of a problem, and its docstring describes it."""

from collections.abc import Callable
from typing import Any

import numpy as np

Definition = dict[str, Any]

_WELLS = "-4*kappa*x*(x**2 - 1)"


def _mixed(dim: int) -> Definition:
    """Three high barriers, and low ones in the other coordinates."""
    return {"kappa": [5 if i < 3 else 1 for i in range(dim)], "nu": [3 if i < 3 else 1 for i in range(dim)]}


def _linear_dynamics(dim: int) -> Definition:
    first, second = np.random.default_rng(0).standard_normal((2, dim, dim))
    parameters = {"A": 0.1 * first - np.eye(dim), "B": 0.1 * second + np.eye(dim)}
    return {"dim": dim, "start": 0.0, "drift": "A @ x", "diffusion": "B", "parameters": parameters}


def double_well(dim: int = 1) -> Definition:
    """Cross the barrier of a double well (Nüsken and Richter, Fig. 2)."""
    return double_well_10(dim) | {"parameters": {"kappa": 5, "nu": 3}}


def double_well_10(dim: int = 10) -> Definition:
    """Cross three high and seven low barriers at once (Nüsken and Richter, Fig. 3)."""
    costs = {"terminal_cost": "sum(nu*(x - 1)**2)", "parameters": _mixed(dim)}
    return {"dim": dim, "horizon": 1.0, "start": -1.0, "steps": 200, "drift": _WELLS} | costs


def ou_linear(dim: int = 40) -> Definition:
    """Linear dynamics with a linear terminal cost (Nüsken and Richter, Fig. 1)."""
    return _linear_dynamics(dim) | {"horizon": 1.0, "steps": 100, "terminal_cost": "sum(x)"}


def ou_quadratic(dim: int = 10) -> Definition:
    """Linear dynamics with quadratic costs (Nüsken and Richter)."""
    costs = {"running_cost": "0.5*sum(x**2)", "terminal_cost": "sum(x**2)"}
    return _linear_dynamics(dim) | {"horizon": 0.5, "steps": 50} | costs


def lq_hard(dim: int = 20) -> Definition:
    """Hold an unstable linear system (after Domingo-Enrich et al., arXiv 2312.02027)."""
    costs = {"running_cost": "sum(x**2)", "terminal_cost": "0.5*sum(x**2)"}
    return {"dim": dim, "horizon": 1.0, "start": 0.5, "steps": 50, "drift": "x"} | costs


def double_well_symmetric(dim: int = 10) -> Definition:
    """Fall from the barriers into either well, with 1,024 modes (Domingo-Enrich et al.)."""
    return double_well_10(dim) | {"start": 0.0, "terminal_cost": "sum(nu*(x**2 - 1)**2)"}


def hjb_100(dim: int = 100) -> Definition:
    """The HJB benchmark of the deep BSDE method (Han, Jentzen and E)."""
    costs = {"terminal_cost": "lambda*log((1 + sum(x**2))/2)", "parameters": {"lambda": 1}}
    return {"dim": dim, "horizon": 1.0, "start": 0.0, "steps": 50, "diffusion": "sqrt(2)"} | costs


def many_well_50(dim: int = 50) -> Definition:
    """Sample a density with 32 modes; Z is its normaliser."""
    parameters = {
        "wells": [1 if i < 5 else 0 for i in range(dim)],
        "log_rho": "-sum(where(wells, (x**2 - 2)**2, 0.5*x**2))",
    }
    costs = {"terminal_cost": "-0.5*sum(x**2 + log(2*pi)) - log_rho", "parameters": parameters}
    return {"dim": dim, "horizon": 1.0, "start": 0.0, "steps": 100} | costs


def rotated_well(dim: int = 20) -> Definition:
    """The wells of double-well-10 behind a rotation, so that no coordinate stands alone."""
    rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((dim, dim)))[0]
    return double_well_10(dim) | {
        "start": "-sum(Q, axis=1)",
        "drift": "Q @ (-4*kappa*y*(y**2 - 1))",
        "terminal_cost": "sum(nu*(y - 1)**2)",
        "rotation": "Q",
        "parameters": _mixed(dim) | {"Q": rotation, "y": "Q.T @ x"},
    }


def mueller_brown(dim: int = 2) -> Definition:
    """From one deep minimum of the Müller–Brown potential to the other."""
    parameters = {
        "height": [-200, -100, -170, 15],
        "a": [-1, -1, -6.5, 0.7],
        "b": [0, 0, 11, 0.6],
        "c": [-10, -10, -6.5, 0.7],
        "dx": "x[0] - [1, 0, -0.5, -1]",
        "dy": "x[1] - [0, 0.5, 1.5, 1]",
        "kT": 7.0,
        "target": [0.623, 0.028],
    }
    return {
        "dim": dim,
        "horizon": 0.03,
        "start": [-0.558, 1.442],
        "steps": 300,
        "potential": "sum(height*exp(a*dx**2 + b*dx*dy + c*dy**2))",
        "diffusion": "sqrt(2*kT)",
        "terminal_cost": "10*sum((x - target)**2)",
        "parameters": parameters,
    }


def call_option(dim: int = 1) -> Definition:
    """A call far out of the money; Z is its Black–Scholes price."""
    market = {"diffusion": "volatility*x", "parameters": {"volatility": 0.2, "strike": 200}}
    return {
        "dim": dim,
        "horizon": 1.0,
        "start": 100.0,
        "terminal_cost": "-log(maximum(x - strike, 0))",
    } | market


CATALOGUE: dict[str, Callable[..., Definition]] = {
    entry.__name__.replace("_", "-"): entry
    for entry in (
        double_well,
        double_well_10,
        ou_linear,
        ou_quadratic,
        lq_hard,
        double_well_symmetric,
        hjb_100,
        many_well_50,
        rotated_well,
        mueller_brown,
        call_option,
    )
}
