"""Split a problem into blocks of coordinates that do not interact, and check the split."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from hjb.reference.block import Block


def split(whole: Block) -> list[Block]:
    """The finest independent blocks, in the problem's coordinates or else behind its `rotation`."""
    anchor = _anchor(whole) if whole.dim > 1 else None
    if anchor is None:
        return [whole]
    rotation, best = whole.problem.rotation, [whole]
    for frame in [whole] if rotation is None else [whole, whole.part(rotation, rotation)]:
        groups = _groups(frame, (anchor - whole.problem.start) @ frame.dual)
        if len(groups) > len(best):
            shared = replace(frame, anchor=anchor, surplus=1 - 1 / len(groups))
            blocks = [_restricted(shared, group) for group in groups]
            probes = frame.probes(max(64, 16_384 // whole.dim)) @ frame.basis.T
            probes[::2] += anchor - whole.problem.start
            best = blocks if adds_up(whole, blocks, blocks, probes) else best
    return best


def _restricted(frame: Block, group: np.ndarray) -> Block:
    basis, dual = frame.basis[:, group], frame.dual[:, group]
    origin = frame.anchor - basis @ ((frame.anchor - frame.problem.start) @ dual)
    return replace(frame, basis=basis, dual=dual, origin=origin)


def _anchor(whole: Block) -> np.ndarray | None:
    """A state at which all coefficients are finite: the start, else on a diagonal, else anywhere."""
    diagonal = np.outer(np.geomspace(0.1, 100, 64).repeat(2) * np.tile([1, -1], 64), whole.scale)
    for y in (np.zeros((1, whole.dim)), diagonal, whole.probes(2048)):
        finite = np.isfinite(whole.terminal_cost(y) + whole.running_cost(y, 0.0) + whole.drift(y, 0.0).sum(1))
        if finite.any():
            return whole.states(y[finite][:1])[0]
    return None


def _groups(frame: Block, anchor: np.ndarray) -> list[np.ndarray]:
    """The connected components of the graph of coordinates that were seen to interact."""
    dim = frame.dim
    linked, single = np.eye(dim, dtype=bool), np.eye(dim, dtype=bool)
    probes = anchor + frame.probes(32 if dim <= 100 else 8, farthest=10)
    for number, (here, there) in enumerate(zip(probes[::2], probes[::-2], strict=True)):
        t = frame.times[number % len(frame.times)]
        moved = np.r_[here[None], np.where(single, there, here)]
        drift = frame.drift(moved, t)
        linked |= _differ(frame, drift[1:], drift[:1], _size(frame, drift))
        covariance = frame.covariance(moved[:1], t)[0]
        linked |= np.abs(covariance) > 1e-12 * np.sqrt(np.outer(np.diag(covariance), np.diag(covariance)))
        if not frame.additive:
            noise = np.array([np.abs(frame.covariance(y[None], t)[0]).sum(1) for y in moved])
            linked |= _differ(frame, noise[1:], noise[:1], _size(frame, noise))
        for cost in (partial(frame.running_cost, t=t), frame.terminal_cost):
            for i in np.flatnonzero(_mixed(frame, cost, here, there, single, ~single)):
                linked[i] |= _mixed(frame, cost, here, there, single[i], single & ~single[i])
                if linked[i].all():
                    return [np.arange(dim)]
    linked |= linked.T
    labels = np.arange(dim)
    while not np.array_equal(labels, lowest := np.where(linked, labels, dim).min(1)):
        labels = lowest
    return [np.flatnonzero(labels == label) for label in np.unique(labels)]


def _size(block: Block, values: np.ndarray) -> np.ndarray | float:
    """How large the terms behind values (n, k) are. A rotation mixes the rounding of all coordinates."""
    if np.count_nonzero(block.dual) == block.dim:
        return 0.0
    largest = np.nan_to_num(np.abs(values), posinf=0).max(1, keepdims=True)
    return largest + np.median(largest)


def _differ(block: Block, first: np.ndarray, second: np.ndarray, size: np.ndarray | float) -> np.ndarray:
    return ~block.agree(first, second, np.max(size)) & np.isfinite(first - second)


def _mixed(
    block: Block,
    cost: Callable[[np.ndarray], np.ndarray],
    here: np.ndarray,
    there: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
) -> np.ndarray:
    """For each pair of masks, whether moving both sets of coordinates differs from the sum of moving each."""
    both, one, other = (
        cost(np.atleast_2d(np.where(mask, there, here))) for mask in (first | second, first, second)
    )
    return _differ(block, both + cost(here[None]), one + other, np.nan_to_num(np.abs(one), posinf=0))


def adds_up(whole: Block, blocks: list[Block], models: list[Block], y: np.ndarray) -> bool:
    """Whether the `models`, placed at the coordinates of `blocks`, are the whole problem at states y."""
    dual = np.hstack([block.dual for block in blocks])
    frame = replace(whole, basis=np.hstack([block.basis for block in blocks]), dual=dual)
    edges = np.cumsum([0] + [block.dim for block in blocks])
    for t in whole.times:
        drift, *costs = frame.drift(y @ dual, t), whole.running_cost(y, t), whole.terminal_cost(y)
        parts = [model.coefficients(y @ block.dual, t) for block, model in zip(blocks, models, strict=True)]
        drifts, noises, *terms = zip(*parts, strict=True)
        sound = (
            whole.agree(np.hstack(drifts), drift, _size(frame, drift)) | ~np.isfinite(drift).all(1)[:, None]
        )
        for total, each in zip(costs, terms, strict=True):
            size = np.abs(each).sum(0) + abs(whole.terminal_cost(blocks[0].anchor[None] - whole.origin))
            sound &= (whole.agree(np.sum(each, axis=0), total, size) | np.isnan(total))[:, None]
        covariance = frame.covariance(y[:: 1 + y.size * whole.dim // 4_000_000] @ dual, t)
        assembled = np.zeros_like(covariance)
        for noise, low, high in zip(noises, edges[:-1], edges[1:], strict=True):
            assembled[:, low:high, low:high] = noise[:: 1 + y.size * whole.dim // 4_000_000]
        spread = np.sqrt(np.einsum("nii->ni", covariance))
        size = spread[:, :, None] * spread[:, None, :]
        if not (sound.all() and (whole.agree(assembled, covariance, size) | np.isnan(size)).all()):
            return False
    return True


def representatives(blocks: list[Block]) -> list[Block]:
    """For each block, the first one with the same coefficients, so that it is solved once."""
    known: list[tuple[Block, np.ndarray, np.ndarray]] = []

    def signature(block: Block, y: np.ndarray) -> np.ndarray:
        return np.concatenate([value.ravel() for t in block.times for value in block.coefficients(y, t)])

    def representative(block: Block) -> Block:
        probes = block.probes(int(np.clip(65_536 // block.problem.dim, 64, 1024)))
        own = signature(block, probes)
        for other, their_probes, theirs in known:
            if own.shape == theirs.shape and np.allclose(probes, their_probes, rtol=1e-12, atol=0):
                typical = np.median(np.abs(own[np.isfinite(own)]))
                if block.agree(own, theirs, typical).all():
                    return other
        known.append((block, probes, own))
        return block

    return [representative(block) for block in blocks] if len(blocks) > 1 else blocks
