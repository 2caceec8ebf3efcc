"""Recompute the results of lp pooling whose powers have left the range of their type.

The native back end uses this too. It runs only after an overflow, so it is plain rather than fast.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from ..._base.dtypes import decode, encode
from ..._base.layout import IndexedGeometry
from ..._tables.dilated import DilatedTaps, inverse
from ..._tables.spec import TableSpec
from ..._tables.taps import Ints, Taps
from ..interface import LpKind, Memory, Step
from .pieces import PIECE, Block, piecewise

# A result this close to the careful one is kept, so that its bits do not depend on what else the array holds.
_AGREEMENT = 2**-6


class _RangeFlag(threading.local):
    """Whether a step that this thread ran has left the range of its type."""

    is_raised = False

    def set(self, *_: object) -> None:
        self.is_raised = True

    def take(self) -> bool:
        is_raised, self.is_raised = self.is_raised, False
        return is_raised


range_flag = _RangeFlag()


def rescue_lp(
    geometry: IndexedGeometry,
    specs: Sequence[TableSpec],
    p: float,
    kind: LpKind,
    has_left_range: Callable[[], bool],
) -> Step:
    axes = range(-1 - len(specs), -1)

    def work(tables: list[Taps], source: Block, target: Block, x: Block | None = None) -> None:
        values = decode(source if x is None else x, geometry.dtype).astype(np.float64)
        # A sum of powers is kept as scale**p * total, where the scale is the magnitude of its largest term's input.
        scales, total = [np.abs(values)], np.ones(values.shape) if kind == "norm" else np.sign(values) ** p
        for axis, taps in zip(axes, tables, strict=True):
            scale, total = _pool(scales[-1], total, axis, taps, p)
            scales.append(scale)
        if x is None:
            careful = scales[-1] * total ** (1 / p)
        else:
            slopes = decode(source, geometry.dtype) * np.where(total == 0, 0, total ** (1 / p - 1))
            for at in reversed(range(len(tables))):
                slopes = _unpool(slopes, scales[at + 1], scales[at], axes[at], tables[at], p)
            careful = np.where(slopes == 0, 0, slopes * np.sign(values) ** (p - 1))
        agrees = np.abs(decode(target, geometry.dtype) - careful) <= _AGREEMENT * np.abs(careful)
        np.copyto(target, encode(careful, geometry.dtype), where=np.isfinite(careful) & ~agrees)

    dtypes, batch_rank = [geometry.dtype] * (3 if kind == "backward" else 2), len(geometry.batch)

    def run(*arguments: Memory) -> None:
        if has_left_range():
            piecewise(partial(work, [spec.table() for spec in specs]), geometry.axes, dtypes, batch_rank)(*arguments)

    return Step(run)


def _runs(taps: Taps, lines: int) -> Iterator[tuple[Ints, Block]]:
    """Some taps of every output at a time: their inputs, as (outputs, taps), and their weights, 0 beyond a run."""
    at_once = max(1, PIECE // (lines * taps.out_size))
    for start in range(0, taps.longest, at_once):
        k = np.arange(start, min(start + at_once, taps.longest))
        weights = taps.weights.take(taps.offset[:, None] + k * taps.step, mode="clip")
        inputs = taps.first[:, None] + np.minimum(k, np.maximum(taps.count[:, None] - 1, 0))
        yield np.minimum(inputs, taps.in_size - 1), np.where(k < taps.count[:, None], weights, 0)


def _ratio(part: Block, whole: Block) -> Block:
    return np.where(part == whole, 1, part / whole)


def _pool(scale: Block, total: Block, axis: int, taps: Taps | DilatedTaps, p: float) -> tuple[Block, Block]:
    if isinstance(taps, DilatedTaps):
        order, runs, outputs = taps.factored()
        scale, total = _pool(scale.take(order, axis), total.take(order, axis), axis, runs, p)
        return scale.take(inverse(outputs), axis), total.take(inverse(outputs), axis)
    scale, total = np.moveaxis(scale, axis, -1), np.moveaxis(total, axis, -1)
    lines, extreme = scale.size // taps.in_size, np.maximum if p > 0 else np.minimum
    pooled = scale.take(taps.first, -1, mode="clip")
    for inputs, _ in _runs(taps, lines):
        pooled = extreme(pooled, extreme.reduce(scale[..., inputs], -1))
    sums = np.zeros(pooled.shape)
    for inputs, weights in _runs(taps, lines):
        terms = total[..., inputs] * _ratio(scale[..., inputs], pooled[..., None]) ** p
        sums += (terms * weights).sum(-1, where=weights != 0)
    return np.moveaxis(pooled, -1, axis), np.moveaxis(sums, -1, axis)


def _unpool(slopes: Block, pooled: Block, scale: Block, axis: int, taps: Taps, p: float) -> Block:
    slopes, pooled, scale = (np.moveaxis(each, axis, -1) for each in (slopes, pooled, scale))
    sums = np.zeros(scale.shape)
    for outputs, weights in _runs(taps.transposed(), scale.size // taps.in_size):
        terms = slopes[..., outputs] * weights
        sums += (terms * _ratio(scale[..., None], pooled[..., outputs]) ** (p - 1)).sum(-1, where=terms != 0)
    return np.moveaxis(sums, -1, axis)
