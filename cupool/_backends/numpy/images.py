"""A ragged batch of 8-bit images through their tables."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from ..._base.dtypes import STORAGE, encode
from ..._tables.long_runs import LongRuns, in_pieces, shifted
from ..._tables.ragged import FRACTION_BITS, ONE
from ..images import MOST_CHANNELS, ROWS_BY_ADDRESS, ImageBatch, Patches, Stack
from ..interface import Memory, Step
from ..strips import Strips, weighed
from .pieces import PIECE, Block, array_at

_ROWS, _COLUMNS = 1, 2


def resample_images(batch: ImageBatch, long_axis: tuple[int, LongRuns] | None = None) -> Step:
    """A `long_axis`, 1 or 2, has these runs in place of its table. Its images may also be float32."""
    source_dtype = batch.target_dtype if batch.taps.weight_dtype == "float64" else "uint8"
    repeats = (batch.patches.repeat, batch.patches.repeat_stride) if batch.patches else (1, 0)
    target_view = (repeats[0], *batch.shape), (repeats[1], *batch.strides)

    def run(sources: Memory | Sequence[Memory], memory: Memory, scratch: None, threads: int) -> None:
        target, done = array_at(memory, batch.target_dtype, *target_view), 0
        if batch.fill is not None:
            target[...] = batch.fill
        for number, stack in enumerate(batch.stacks):
            address = array_at(sources if batch.has_one_source else sources[number], "uint8", (), ()).ctypes.data
            at_once = max(PIECE // max(math.prod(stack.shape[1:]), target[0, 0].size), 1)
            for images in in_pieces(range(stack.shape[0]), at_once):
                read = partial(_pixels, stack, address + stack.offset, source_dtype, images)
                with np.errstate(all="ignore"):  # An inf or a NaN is data here.
                    result = _resampled(batch, number, read, long_axis)
                result = result[:, :, ::-1] if stack.is_flipped else result
                result = _as_patches(result, batch.patches) if batch.patches else result
                (top, left), (count, height, width, _) = stack.corner, result.shape
                target[:, done : done + count, top : top + height, left : left + width] = result
                done += count

    return Step(run, batch.taps.words.nbytes + (long_axis[1].nbytes if long_axis else 0))


def _pixels(stack: Stack, address: int, dtype: str, images: range, rows: range, columns: range) -> Block:
    down, across = slice(rows.start, rows.stop), slice(columns.start, columns.stop)
    if stack.strides[1] != ROWS_BY_ADDRESS:
        return array_at(address, dtype, stack.shape, stack.strides)[images.start : images.stop, down, across]
    # Here a row starts at every element from the lowest address on. Only the real ones are read.
    starts = array_at(address, "int64", stack.shape[1:2], (1,))[down]
    numbers = (starts - starts.min()) // STORAGE[dtype].itemsize
    every = array_at(
        int(starts.min()), dtype, (1, int(numbers.max()) + 1, *stack.shape[2:]), (0, 1, *stack.strides[2:])
    )
    return every[:, numbers, across]


def _as_patches(image: Block, patches: Patches) -> Block:
    (_, height, width, channels), size, merge = image.shape, patches.size, patches.merge
    blocks = image.reshape(height // (merge * size), merge, size, width // (merge * size), merge, size, channels)
    return blocks.transpose(0, 3, 1, 4, 2, 5, 6).reshape(-1, size, size, channels)


def _converted(pixels: Block, channels: int) -> Block:
    """Among L, LA, RGB and RGBA."""
    given = pixels.shape[-1]
    colours = pixels[..., [0, 1, 2] if given > 2 else [0, 0, 0]]
    if channels < 3:
        colours = (colours @ np.array([[19595], [38470], [7471]]) + 0x8000) >> 16
    alpha = np.full_like(pixels[..., -1:], 255) if given % 2 else pixels[..., -1:]
    return np.concatenate([colours, alpha], axis=-1)[..., :channels].astype(np.uint8)


def _resampled(
    batch: ImageBatch, number: int, read: Callable[[range, range], Block], long_axis: tuple[int, LongRuns] | None
) -> Block:
    stack, is_wide = batch.stacks[number], batch.taps.weight_dtype == "float64"
    tables = {_ROWS: batch.taps.table(2 * number), _COLUMNS: batch.taps.table(2 * number + 1)}
    spans = {axis: _span(first, count, stack.shape[axis]) for axis, (first, count, _) in tables.items()}
    axes = [_ROWS, _COLUMNS][:: 1 if stack.vertical_first or batch.affine is not None else -1]

    def prepared(spans: dict[int, range]) -> Block:
        values = read(spans[_ROWS], spans[_COLUMNS])
        if stack.shape[3] != batch.shape[3]:
            values = _converted(values, batch.shape[3])
        if stack.has_alpha:
            values = values.astype(np.int32)
            values[..., :-1] = (values[..., :-1] * values[..., -1:] + 127) // 255
        return values

    def rounded(sums: Block) -> Block:
        if batch.affine is not None:
            return sums
        if is_wide:
            is_float = batch.target_dtype == "float32"
            return encode(sums if is_float else np.trunc(sums + np.copysign(0.5, sums)), batch.target_dtype)
        whole: Block = (sums + ONE // 2) >> FRACTION_BITS
        return whole.clip(0, 255)

    def passed(values: Block, axes: list[int]) -> Block:
        for axis in axes:
            first, _, weights = tables[axis]
            values = rounded(
                _sums(values, axis, first, weights if batch.affine is None else weights.astype(np.float64))
            )
        return values

    if long_axis is None:
        values = passed(prepared(spans), axes)
    else:
        axis, runs = long_axis
        origin, at = spans[axis].start, axes.index(axis)

        def strip(span: range) -> Block:
            values = passed(prepared(spans | {axis: shifted(span, origin)}), axes[:at])
            return np.ascontiguousarray(np.moveaxis(values, axis, -1), np.float64)

        most_lines = len(spans[_ROWS + _COLUMNS - axis]) * MOST_CHANNELS
        strips = weighed(Strips(strip(range(1)).shape[:-1], len(runs.inputs), strip, most_lines), runs)
        sums = np.moveaxis(strips.read(range(strips.size)), -1, axis)  # exact, with weights in fixed point
        is_fixed_point = batch.taps.weight_dtype == "int32"
        values = passed(rounded((sums * ONE).astype(np.int64) if is_fixed_point else sums), axes[at + 1 :])
    if batch.affine is not None:
        return encode(values.astype(np.float32) * batch.affine[0] + batch.affine[1], batch.target_dtype)
    if stack.has_alpha:
        alpha = values[..., -1:]
        values[..., :-1] = np.minimum(values[..., :-1] * 255 // np.where(alpha == 0, 255, alpha), 255)
    return values if batch.levels is None else batch.levels[np.arange(batch.shape[3]), values]


def _span(first: Block, count: Block, size: int) -> range:
    """The inputs that a table reads, and at least one."""
    start = min(int(first[0]), size - 1)
    return range(start, max(int(first[-1] + count[-1]), start + 1))


def _sums(values: Block, axis: int, first: Block, weights: Block) -> Block:
    """Apply a table to its span."""
    values = np.ascontiguousarray(values)  # or `take` would copy all of a view for each tap
    each_output = weights.shape[1:] + (1,) * (values.ndim - 1 - axis)
    at_once = max(PIECE // (values.size // values.shape[axis] * len(first)), 1) if len(weights) > len(first) else 1

    def of_taps(taps: range) -> Block:
        factors = weights[taps.start : taps.stop].reshape(-1, *each_output)
        terms = values.take(first - first[0] + np.array(taps)[:, None], axis, mode="clip") * factors
        if values.dtype.kind == "f" and not np.isfinite(terms).all():
            terms = np.where(factors == 0, 0, terms)
        sums: Block = terms.squeeze(axis) if len(taps) == 1 else terms.sum(axis, terms.dtype)
        return sums

    return reduce(operator.iadd, map(of_taps, in_pieces(range(len(weights)), at_once)))
