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
}


def load(name: str) -> hjb.Problem:
    return hjb.Problem(**DEFINITIONS[name], name=name)
