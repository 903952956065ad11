"""A run, in memory and on disk.

A folder holds `run.json` and the one safetensors file that it names. The tensors are written first under a new
name, and the JSON is then replaced in one step, so that a crash at any moment leaves a run that loads.
"""

import hashlib
import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor

import hjb
from hjb.errors import InputError
from hjb.neural.architecture import Architecture
from hjb.neural.exploration import Easing
from hjb.neural.fingerprint import differences
from hjb.neural.history import History
from hjb.neural.network import Network
from hjb.neural.schedule import Schedule
from hjb.neural.settings import Settings
from hjb.neural.trainer import State
from hjb.problem import Problem

FORMAT = 1
INDEX = "run.json"
_TENSOR_FIELDS = ("weights", "good", "memory")

Folder = str | os.PathLike[str]


@dataclass(frozen=True)
class Run:
    """A trained control and how it came about.

    Attributes:
        status: `converged`; `finished` (a limit was reached); `stopped` (by the callback); `diverged`; or, on disk,
            `interrupted` and `running`. After `diverged` the control is the last good one.
        message: Why it diverged.
        problem: A fingerprint of the problem.
        ranks: How many processes shared the work.
    """

    control: torch.nn.Module = field(repr=False)
    history: History = field(repr=False)
    status: str
    message: str
    settings: Settings
    problem: dict[str, Any] = field(repr=False)
    state: State = field(repr=False)
    ranks: int = 1

    @property
    def iterations(self) -> int:
        return self.state.iteration

    @property
    def seconds(self) -> float:
        return self.state.seconds

    @property
    def steps(self) -> int:
        return self.settings.steps

    def summary(self) -> dict[str, Any]:
        """The headline figures. `loss` and `log_z` come from the last batches, and are the chain's."""
        last = self.history[-10:]
        sound = (last["level"] == 1) & ~last["rejected"].astype(bool)
        log_z = last["log_z"][sound]
        return {
            "status": self.status,
            "message": self.message,
            "iterations": self.iterations,
            "seconds": self.seconds,
            "ranks": self.ranks,
            "loss": last["loss"][sound].mean() if sound.any() else None,
            "log_z": np.logaddexp.reduce(log_z) - np.log(len(log_z)) if len(log_z) > 1 else None,
            "log_z_standard_error": log_z.std(ddof=1) / len(log_z) ** 0.5
            if len(log_z) > 1 and np.isfinite(log_z).all()
            else None,
            "settings": asdict(self.settings),
        }

    def __str__(self) -> str:
        found = self.summary()
        lines = [
            f"{self.status} after {self.iterations:,} iterations and {self.seconds:.1f} s. {self.message}".strip()
        ]
        if found["log_z_standard_error"] is not None:
            lines.append(
                f"{self.settings.loss} {found['loss']:.4g}; log Z of the {self.steps}-step chain from the last batches "
                f"{found['log_z']:.4f} ± {found['log_z_standard_error']:.2g} (standard error; not validated)"
            )
        elif self.status != "diverged":
            lines.append("That was too short to get past exploring. Allow more iterations or seconds.")
        return "\n".join(lines)

    def save(self, folder: Folder, *, overwrite: bool = False) -> Path:
        """Write the run to `folder`. A run that is there already stays, unless `overwrite`."""
        folder = prepare(folder, overwrite=overwrite)
        tensors = {f"control.{name}": value for name, value in self.control.state_dict().items()}
        tensors |= {
            f"{part}.{name}": value
            for part in _TENSOR_FIELDS
            for name, value in getattr(self.state, part).items()
        }
        tensors["history"] = torch.from_numpy(self.history.table)
        data = safetensors.torch.save(
            {name: value.detach().cpu().contiguous().clone() for name, value in tensors.items()}
        )
        digest = hashlib.sha256(data).hexdigest()
        state = {
            entry.name: getattr(self.state, entry.name)
            for entry in fields(State)
            if entry.name not in _TENSOR_FIELDS
        }
        index = {
            "format": FORMAT,
            "hjb": hjb.__version__,
            "status": self.status,
            "message": self.message,
            "ranks": self.ranks,
            "sha256": digest,
            "settings": asdict(self.settings),
            "architecture": asdict(self.control.architecture) if type(self.control) is Network else None,
            "state": state | {"easing": asdict(self.state.easing), "schedule": asdict(self.state.schedule)},
            "problem": self.problem,
        }
        _write(_tensor_file(folder, digest), data)
        _write(folder / INDEX, json.dumps(index, indent=1).encode())
        for old in folder.glob(_tensor_file(folder, "?" * 12).name):
            if old != _tensor_file(folder, digest):
                old.unlink()
        return folder


def _tensor_file(folder: Path, digest: str) -> Path:
    return folder / f"tensors-{digest[:12]}.safetensors"


def _write(path: Path, data: bytes) -> None:
    draft = path.with_name(f".draft{path.suffix}")
    with draft.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def prepare(folder: Folder, *, overwrite: bool) -> Path:
    """Make sure that a run can be written to `folder`."""
    folder = Path(folder)
    if (folder / INDEX).exists() and not overwrite:
        raise InputError(
            f"out: {folder} already holds a run. Choose another folder, resume it, or ask to overwrite it."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise InputError(f"out: cannot make the folder {folder}: {fault.strerror}. Choose another.") from None
    return folder


def load_run(
    folder: Folder, *, problem: Problem | None = None, control: torch.nn.Module | None = None
) -> Run:
    """The whole run in `folder`. See `load`."""
    folder = Path(folder)
    if not (folder / INDEX).is_file():
        raise InputError(f"{folder} is not a run: it has no {INDEX}. Give the folder that hjb train wrote.")
    try:
        index = json.loads((folder / INDEX).read_bytes())
        if index["format"] > FORMAT:
            raise InputError(
                f"{folder} has format {index['format']}, and this hjb reads up to {FORMAT}. Upgrade hjb."
            )
        data = _tensor_file(folder, index["sha256"]).read_bytes()
        if hashlib.sha256(data).hexdigest() != index["sha256"]:
            raise ValueError("its tensors are cut short or changed")
        run = _assemble(folder, index, safetensors.torch.load(data), control)
        changed = [] if problem is None else differences(run.problem, problem)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as fault:
        raise InputError(
            f"{folder} is damaged, or is not a run of hjb ({fault!r}). Copy it again, or train anew."
        ) from None
    if changed:
        raise InputError(
            f"{folder} was trained on another problem ({run.problem['name']}): they differ in {', '.join(changed)}. "
            "Give the same problem and the same --set values, or train a new control."
        )
    return run


def _assemble(
    folder: Path, index: dict[str, Any], tensors: dict[str, Tensor], control: torch.nn.Module | None
) -> Run:
    def part(prefix: str) -> dict[str, Tensor]:
        return {
            name.partition(".")[2]: value for name, value in tensors.items() if name.startswith(prefix + ".")
        }

    settings = Settings(**index["settings"])
    if control is None:
        if (shape := index["architecture"]) is None:
            raise InputError(
                f"{folder} holds the weights of your own module. Give one to fill: load(folder, control=module)."
            )
        control = Network(Architecture(**shape | {"widths": tuple(shape["widths"])}))
    try:
        control.load_state_dict(part("control"))
    except RuntimeError as fault:
        raise InputError(f"control does not fit the weights in {folder}: {fault}") from None
    if isinstance(control, Network):
        control.trained_steps = settings.steps
    nested = {
        "easing": Easing(**index["state"]["easing"]),
        "schedule": Schedule(**index["state"]["schedule"]),
    }
    state = State(**index["state"] | nested | {name: part(name) for name in _TENSOR_FIELDS})
    history = History(tensors["history"].numpy())
    return Run(
        control, history, index["status"], index["message"], settings, index["problem"], state, index["ranks"]
    )


def load(
    folder: Folder, *, problem: Problem | None = None, control: torch.nn.Module | None = None
) -> torch.nn.Module:
    """The control of the run in `folder`.

    Args:
        problem: If given, a run that was trained on other coefficients is refused.
        control: For a run of your own module, an instance to fill with the saved weights.
    """
    return load_run(folder, problem=problem, control=control).control
