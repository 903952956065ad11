"""Metastable problems outside the catalogue, on which the defaults are checked."""

import hjb

_WELL = {"dim": 1, "horizon": 1.0, "start": -1.0}

DEFINITIONS = {
    "high-barrier": _WELL | {"potential": "12*(x**2 - 1)**2", "terminal_cost": "8*(x - 1)**2"},
    "tilted": _WELL
    | {"potential": "4*(x**2 - 1)**2 + 1.5*x", "terminal_cost": "6*(x - 1)**2", "horizon": 2.0},
    "cold": _WELL
    | {"potential": "(x**2 - 1)**2", "diffusion": 0.4, "terminal_cost": "10*(x - 1)**2", "horizon": 3.0},
    "long": _WELL | {"potential": "3*(x**2 - 1)**2", "terminal_cost": "4*(x - 1)**2", "horizon": 8.0},
    "far-and-tiny": {
        "dim": 1,
        "horizon": 1e-3,
        "start": 1000 - 1e-3,
        "drift": "-20*y*(y**2 - 1)",
        "diffusion": 1e-3**0.5,
        "terminal_cost": "3*(y - 1)**2 + 1e6",
        "parameters": {"y": "(x - 1000)*1000"},
    },
    "flat-cost": _WELL | {"potential": "4*(x**2 - 1)**2", "terminal_cost": "-14*exp(-8*(x - 1)**2)"},
    "event": _WELL | {"potential": "6*(x**2 - 1)**2", "terminal_cost": "where(x > 0.7, 0, inf)"},
    "two-barriers": _WELL | {"potential": "-1.5*cos(2*pi*x)", "terminal_cost": "10*(x - 1)**2", "steps": 300},
    "underdamped": {
        "dim": 2,
        "horizon": 3.0,
        "start": [-1, 0],
        "drift": ["x[1]", "-8*x[0]*(x[0]**2 - 1) - x[1]"],
        "diffusion": [[0], [0.7]],
        "terminal_cost": "5*(x[0] - 1)**2",
        "steps": 300,
    },
    "mixed-six": {
        "dim": 6,
        "horizon": 1.5,
        "start": [-2, -2, -1, -1, -0.5, -0.5],
        "potential": "sum(height*((x/size)**2 - 1)**2)",
        "terminal_cost": "sum(4*(x/size - 1)**2)",
        "diffusion": [1.2, 1, 1, 0.8, 1, 0.7],
        "parameters": {"size": [2, 2, 1, 1, 0.5, 0.5], "height": [6, 2, 4, 2, 2, 1]},
    },
    "triple": _WELL
    | {
        "horizon": 2.0,
        "start": -1.5,
        "potential": "4*x**2*(x**2 - 2.25)**2/1.7",
        "terminal_cost": "4*(x - 1.5)**2",
        "steps": 600,
    },
    "washboard": _WELL
    | {"horizon": 3.0, "start": 0, "potential": "-2*cos(x*3) + 0.5*x", "terminal_cost": "3*(x - 4.2)**2"},
    "two-targets": _WELL
    | {
        "start": 0,
        "potential": "-2.5*cos(x*4)",
        "terminal_cost": "-log(exp(-12*(x - 1.57)**2) + 0.1*exp(-12*(x + 1.57)**2))",
    },
    "bounded-cost": _WELL | {"potential": "5*(x**2 - 1)**2", "terminal_cost": "12*(1 - tanh(3*x))/2"},
    "escape": _WELL
    | {"start": 0, "potential": "-5*exp(-2*x**2)", "terminal_cost": "where(abs(x) > 1.5, 0, 12)"},
    "varying-noise": _WELL
    | {
        "horizon": 2.0,
        "potential": "3*(x**2 - 1)**2",
        "diffusion": "0.7 + 0.25*tanh(x)",
        "terminal_cost": "5*(x - 1)**2",
    },
    "driven": _WELL
    | {
        "drift": "-16*x*(x**2 - 1) + 3*sin(6*t)",
        "running_cost": "2*(x - 1)**2",
        "terminal_cost": "2*(x - 1)**2",
    },
    "ring": {
        "dim": 2,
        "horizon": 1.5,
        "start": [-1, 0],
        "potential": "4*(sum(x**2) - 1)**2 + 3*x[1]**2 + 0.3*x[1]",
        "diffusion": 0.8,
        "terminal_cost": "4*((x[0] - 1)**2 + x[1]**2)",
    },
    "coupled": {
        "dim": 2,
        "horizon": 1,
        "start": [-1, -1],
        "potential": "sum(3*(x**2 - 1)**2) + (x[0] - x[1])**2",
        "terminal_cost": "3*sum((x - 1)**2)",
    },
    "maier-stein": {
        "dim": 2,
        "horizon": 4,
        "start": [-1, 0],
        "drift": ["x[0] - x[0]**3 - 5*x[0]*x[1]**2", "-(1 + x[0]**2)*x[1]"],
        "diffusion": 0.3,
        "terminal_cost": "8*((x[0] - 1)**2 + x[1]**2)",
    },
    "flat-five": {
        "dim": 5,
        "horizon": 1,
        "start": -1,
        "potential": "sum(4*(x**2 - 1)**2)",
        "terminal_cost": "sum(-9*exp(-4*(x - 1)**2))",
    },
    "steps-four": {
        "dim": 4,
        "horizon": 1,
        "start": -1,
        "potential": "sum(3*(x**2 - 1)**2)",
        "terminal_cost": "sum(8*(1 - tanh(4*x))/2)",
    },
    "periodic-six": {
        "dim": 6,
        "horizon": 1.5,
        "start": 0,
        "potential": "sum(-1.5*cos(4*x))",
        "terminal_cost": "sum(3*(x - 1.57)**2)",
    },
    "flat-valley": {
        "dim": 2,
        "horizon": 1.5,
        "start": [-1, 0],
        "potential": "4*(x[0]**2 - 1)**2 + 3*(x[1] - 0.5*(x[0]**2 - 1))**2",
        "terminal_cost": "-11*exp(-3*((x[0] - 1)**2 + x[1]**2))",
    },
    "three-hole": {
        "dim": 2,
        "horizon": 2,
        "start": [-1, 0],
        "potential": "3*exp(-x[0]**2 - (x[1] - 1/3)**2) - 3*exp(-x[0]**2 - (x[1] - 5/3)**2) "
        "- 5*exp(-(x[0] - 1)**2 - x[1]**2) - 5*exp(-(x[0] + 1)**2 - x[1]**2) + 0.2*x[0]**4 + 0.2*(x[1] - 1/3)**4",
        "diffusion": 0.7,
        "terminal_cost": "6*((x[0] - 1)**2 + x[1]**2)",
    },
    "inertia-flat": {
        "dim": 2,
        "horizon": 4,
        "start": [-1, 0],
        "drift": ["x[1]", "-4*x[0]*(x[0]**2 - 1) - 0.7*x[1]"],
        "diffusion": [[0], [0.45]],
        "terminal_cost": "10*(1 - tanh(3*x[0]))/2",
        "steps": 300,
    },
    "very-high": _WELL | {"potential": "25*(x**2 - 1)**2", "terminal_cost": "14*(x - 1)**2", "steps": 500},
    "tie": _WELL | {"potential": "8*(x**2 - 1)**2", "terminal_cost": "4*(x - 1)**2"},
}


def load(name: str) -> hjb.Problem:
    return hjb.Problem(**DEFINITIONS[name], name=name)
