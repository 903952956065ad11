"""How far a control is from the truth."""

import numpy as np
import torch

from hjb import neural


def as_control(solution):
    return neural.from_numpy(lambda x, t: solution.control(x, t, outside="nearest"))


@torch.no_grad()
def l2_errors(problem, control, solution, steps, paths=2000, seed=1):
    """E∫|u − u*|²dt along the paths of u, and along those of u*."""
    truth, errors = as_control(solution), []
    for scored, driver in ((truth, control), (control, truth)):
        record = neural.simulate(
            problem, scored, sampling_control=driver, paths=paths, steps=steps, seed=seed
        )
        errors.append(
            float((record.controls - record.sampling_controls).square().sum((0, 2)).mean()) * record.dt
        )
    return np.array(errors)
