"""A ragged batch of 8-bit images through their tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ..._base.dtypes import STORAGE, encode
from ..._tables.ragged import FRACTION_BITS, ONE, RaggedTaps
from ..images import ImageBatch
from ..interface import Step
from .pieces import PIECE, Block

_ROWS, _COLUMNS = 1, 2


def resample_images(batch: ImageBatch) -> Step:
    def run(sources: Sequence[Block], target: Block, scratch: None) -> None:
        target, done = target.view(STORAGE[batch.target_dtype]), 0
        for number, source in enumerate(sources):
            for piece in _pieces(source, target[0].size):
                result = _resampled(batch, number, piece)
                target[done : done + len(piece)] = result[:, :, ::-1] if batch.stacks[number].is_flipped else result
                done += len(piece)

    return Step(run)


def _pieces(source: Block, target_size: int) -> Iterator[Block]:
    at_once = max(PIECE // max(source[0].size, target_size), 1)
    return (source[start : start + at_once] for start in range(0, len(source), at_once))


def _resampled(batch: ImageBatch, number: int, values: Block) -> Block:
    stack = batch.stacks[number]
    passes = [(_ROWS, batch.rows), (_COLUMNS, batch.columns)]
    values = values[(slice(None), *(_span(taps, number, values.shape[axis]) for axis, taps in passes))]
    if batch.affine is not None:
        for axis, taps in passes:
            values = _sums(values, axis, taps, number, np.float64)
        with np.errstate(over="ignore"):
            return encode(values.astype(np.float32) * batch.affine[0] + batch.affine[1], batch.target_dtype)

    if stack.has_alpha:
        values = values.astype(np.int32)
        values[..., :-1] = (values[..., :-1] * values[..., -1:] + 127) // 255
    for axis, taps in passes if stack.vertical_first else reversed(passes):
        values = ((_sums(values, axis, taps, number, np.int32) + ONE // 2) >> FRACTION_BITS).clip(0, 255)
    if stack.has_alpha:
        alpha = values[..., -1:]
        values[..., :-1] = np.minimum(values[..., :-1] * 255 // np.where(alpha == 0, 255, alpha), 255)
    return values if batch.levels is None else batch.levels[np.arange(batch.channels), values]


def _span(taps: RaggedTaps, number: int, size: int) -> slice:
    """The inputs that a table reads, and at least one."""
    start = min(int(taps.first[number, 0]), size - 1)
    return slice(start, max(taps.first[number, -1] + taps.count[number, -1], start + 1))


def _sums(values: Block, axis: int, taps: RaggedTaps, number: int, sum_type: type[np.generic]) -> Block:
    """Apply a table to its span."""
    values = np.ascontiguousarray(values)  # or `take` would copy all of a view for each tap
    first = taps.first[number] - taps.first[number, 0]
    weights = taps.weights[taps.offset[number] :][: taps.longest[number] * len(first)].astype(sum_type)
    each_tap = weights.reshape((-1, len(first)) + (1,) * (values.ndim - 1 - axis))
    total: Block = values.take(first, axis, mode="clip") * each_tap[0]
    for k in range(1, len(each_tap)):
        total += values.take(first + k, axis, mode="clip") * each_tap[k]
    return total
