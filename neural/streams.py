"""Random streams, keyed by what they are for and never by when they are drawn."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from hjb.errors import whole_number
from hjb.neural.compiled import noise
from hjb.neural.compiled.lanes import padded

_CHUNK = 1 << 18


@dataclass(frozen=True)
class Stream:
    """The noise of the paths `first`, `first + 1`, … under `key`. Each step sums `merged` finer ones."""

    key: int
    first: int = 0
    merged: int = 1

    @classmethod
    def of(cls, seed: int, purpose: str, index: int = 0) -> "Stream":
        entropy = [whole_number("seed", seed, 0, 2**63), zlib.crc32(purpose.encode()), index]
        return cls(int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0]))

    def skip(self, paths: int) -> "Stream":
        return replace(self, first=self.first + paths)

    def state(self, paths: int) -> np.ndarray:
        """The generators of the compiled kernels."""
        return noise.seed_streams(np.uint64(self.key), self.first, padded(paths))

    def numpy(self) -> np.random.Generator:
        return np.random.default_rng([self.key, self.first])

    def _generator(self, device: torch.device) -> torch.Generator:
        return torch.Generator(device).manual_seed(int(self.numpy().integers(2**63)))

    def all_normals(self, steps: int, paths: int, size: int, device: torch.device) -> torch.Tensor:
        """(steps, paths, size) On a GPU, in one call where no steps are merged."""
        if device.type == "cpu" or self.merged > 1:
            return torch.stack(list(self.normals(steps, paths, size, device)))
        return torch.randn(steps, paths, size, device=device, generator=self._generator(device))

    def normals(self, steps: int, paths: int, size: int, device: torch.device) -> Iterator[torch.Tensor]:
        """For each step, float32 standard normals (paths, size). On the CPU they are the compiled engine's."""
        if device.type != "cpu":
            generator = self._generator(device)
            for _ in range(steps):
                draws = (
                    torch.randn(paths, size, device=device, generator=generator) for _ in range(self.merged)
                )
                yield sum(draws, next(draws)) * self.merged**-0.5
            return
        state, chunk = self.state(paths), max(1, _CHUNK // (paths * size))
        for done in range(0, steps, chunk):
            out = np.empty((min(chunk, steps - done), size, state.shape[1]), np.float32)
            noise.fill(state, self.merged, out)
            yield from torch.from_numpy(out)[:, :, :paths].transpose(1, 2).contiguous()
