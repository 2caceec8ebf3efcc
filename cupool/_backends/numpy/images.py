"""A ragged batch of 8-bit images through their tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._base.dtypes import encode
from ..._tables.ragged import FRACTION_BITS, ONE
from ..images import ImageBatch, Patches
from ..interface import Memory, Step
from .pieces import PIECE, Block, array_at

_ROWS, _COLUMNS = 1, 2


def resample_images(batch: ImageBatch) -> Step:
    source_dtype = batch.target_dtype if batch.taps.weight_dtype == "float64" else "uint8"
    repeats = (batch.patches.repeat, batch.patches.repeat_stride) if batch.patches else (1, 0)
    target_view = (repeats[0], *batch.shape), (repeats[1], *batch.strides)

    def run(sources: Memory | Sequence[Memory], memory: Memory, scratch: None, threads: int) -> None:
        target, done = array_at(memory, batch.target_dtype, *target_view), 0
        if batch.fill is not None:
            target[...] = batch.fill
        for number, stack in enumerate(batch.stacks):
            address = array_at(sources if batch.has_one_source else sources[number], "uint8", (), ()).ctypes.data
            source = array_at(address + stack.offset, source_dtype, stack.shape, stack.strides)
            at_once = max(PIECE // max(source[0].size, target[0, 0].size), 1)
            for start in range(0, len(source), at_once):
                result = _resampled(batch, number, source[start : start + at_once])
                result = result[:, :, ::-1] if stack.is_flipped else result
                result = _as_patches(result, batch.patches) if batch.patches else result
                (top, left), (count, height, width, _) = stack.corner, result.shape
                target[:, done : done + count, top : top + height, left : left + width] = result
                done += count

    return Step(run, batch.taps.words.nbytes)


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


def _resampled(batch: ImageBatch, number: int, values: Block) -> Block:
    stack = batch.stacks[number]
    passes = [(_ROWS, batch.taps.table(2 * number)), (_COLUMNS, batch.taps.table(2 * number + 1))]
    values = values[(slice(None), *(_span(first, count, values.shape[axis]) for axis, (first, count, _) in passes))]
    if stack.shape[3] != batch.shape[3]:
        values = _converted(values, batch.shape[3])
    if batch.affine is not None:
        for axis, (first, _, weights) in passes:
            values = _sums(values, axis, first, weights.astype(np.float64))
        with np.errstate(over="ignore"):
            return encode(values.astype(np.float32) * batch.affine[0] + batch.affine[1], batch.target_dtype)

    if stack.has_alpha:
        values = values.astype(np.int32)
        values[..., :-1] = (values[..., :-1] * values[..., -1:] + 127) // 255
    for axis, (first, _, weights) in passes if stack.vertical_first else reversed(passes):
        sums = _sums(values, axis, first, weights)
        if batch.taps.weight_dtype == "float64":
            values = encode(np.trunc(sums + np.copysign(0.5, sums)), batch.target_dtype)
        else:
            values = ((sums + ONE // 2) >> FRACTION_BITS).clip(0, 255)
    if stack.has_alpha:
        alpha = values[..., -1:]
        values[..., :-1] = np.minimum(values[..., :-1] * 255 // np.where(alpha == 0, 255, alpha), 255)
    return values if batch.levels is None else batch.levels[np.arange(batch.shape[3]), values]


def _span(first: Block, count: Block, size: int) -> slice:
    """The inputs that a table reads, and at least one."""
    start = min(int(first[0]), size - 1)
    return slice(start, max(first[-1] + count[-1], start + 1))


def _sums(values: Block, axis: int, first: Block, weights: Block) -> Block:
    """Apply a table to its span."""
    values = np.ascontiguousarray(values)  # or `take` would copy all of a view for each tap
    each_tap = weights.reshape(weights.shape + (1,) * (values.ndim - 1 - axis))
    total: Block = values.take(first - first[0], axis, mode="clip") * each_tap[0]
    for k in range(1, len(each_tap)):
        total += values.take(first - first[0] + k, axis, mode="clip") * each_tap[k]
    return total
