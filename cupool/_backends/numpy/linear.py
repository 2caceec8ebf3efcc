"""Weighted sums and copies."""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._base.dtypes import decode, encode, sum_type
from ..._base.layout import Geometry
from ..._tables.taps import Ints, Taps
from ..interface import Step
from .pieces import PIECE, Block, piecewise

_ROWS, _COLUMNS = -3, -2
# A longer float32 sum would drift beyond the tolerance.
_LONGEST_FLOAT32_RUN = 32
_SHORT_AXIS = 32
# Terms to hold at once: all of a piece's, if it has few taps.
_TERMS = 4 * PIECE


class _Band(NamedTuple):
    """Neighbouring outputs along an axis, the inputs that they read, and their table for those alone."""

    outputs: slice
    inputs: slice
    taps: Taps


def apply_tables(geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    is_long = max(rows.longest, columns.longest) > _LONGEST_FLOAT32_RUN
    work_type = "float64" if is_long else sum_type(geometry.source_dtype)
    axes = [axis for axis, taps in ((_ROWS, rows), (_COLUMNS, columns)) if not taps.is_identity]
    if rows.out_size > rows.in_size:
        axes.reverse()  # picking columns is the slower pass, so it gets the fewer rows
    plane = math.prod(max(taps.in_size, taps.out_size) for taps in (rows, columns)) * geometry.channels.source_size
    row_bands = _bands(rows, plane / PIECE)
    column_bands = _bands(columns, plane / PIECE / rows.out_size)

    def work(source: Block, target: Block) -> None:
        for down, across in product(row_bands, column_bands):
            values = np.ascontiguousarray(decode(source[..., down.inputs, across.inputs, :], geometry.source_dtype))
            for axis in axes:
                values = _weighted_sums(values, axis, (down if axis == _ROWS else across).taps, work_type)
            values = values.astype(work_type, copy=False)
            target[..., down.outputs, across.outputs, :] = encode(values, geometry.target_dtype)

    return _step(geometry, work, rows.nbytes + columns.nbytes)


def gather(geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    at_once = max(1, PIECE // (len(columns) * geometry.channels.source_size))

    def work(source: Block, target: Block) -> None:
        for start in range(0, len(rows), at_once):
            band = slice(start, start + at_once)
            target[..., band, :, :] = source[..., rows[band, None], columns, :]

    return _step(geometry, work, rows.nbytes + columns.nbytes)


def reduce(geometry: Geometry, scale: float) -> Step:
    def work(source: Block, target: Block) -> None:
        parts = np.array_split(source, min(-(-source.size // PIECE), source.shape[_COLUMNS]), _COLUMNS)
        total = sum(decode(part, geometry.source_dtype).sum(_COLUMNS, np.float64, keepdims=True) for part in parts)
        target[...] = encode(np.multiply(total, scale), geometry.target_dtype)

    return _step(geometry, work)


def broadcast(geometry: Geometry, scale: float) -> Step:
    def work(source: Block, target: Block) -> None:
        target[...] = encode(decode(source, geometry.source_dtype) * np.float64(scale), geometry.target_dtype)

    return _step(geometry, work)


def _bands(taps: Taps, count: float) -> list[_Band]:
    """About `count` of them, where there are so many outputs."""
    size = math.ceil(taps.out_size / math.ceil(count))
    bands = []
    for outputs in (slice(start, start + size) for start in range(0, taps.out_size, size)):
        first, counts = taps.first[outputs], taps.count[outputs]
        low = min(int(first.min()), taps.in_size - 1)
        high = max(int((first + counts).max()), low + 1)
        part = Taps(high - low, first - low, counts, taps.offset[outputs], taps.weights, taps.step)
        bands.append(_Band(outputs, slice(low, high), part))
    return bands


def _weighted_sums(values: Block, axis: int, taps: Taps, work_type: str) -> Block:
    """Apply one table. As many taps, of all outputs, are added at once as there is room for."""
    outer, inner = values.shape[:axis], values.shape[axis:][1:]
    lines = values.reshape(-1, taps.in_size, math.prod(inner))
    if lines.shape[-1] < _SHORT_AXIS <= len(lines) and taps.count.sum() > taps.in_size + taps.out_size:
        # With many taps, two transpositions cost less than picking a few elements at a time.
        turned = np.ascontiguousarray(lines.transpose(1, 0, 2), work_type).reshape(taps.in_size, -1)
        sums = _weighted_sums(turned, -2, taps, work_type).reshape(taps.out_size, len(lines), -1)
        return np.ascontiguousarray(sums.transpose(1, 0, 2)).reshape(*outer, taps.out_size, *inner)
    # NumPy is slow along a short last axis, so that is joined to the outputs' and the weights are repeated.
    joined = lines.shape[-1] if lines.shape[-1] < _SHORT_AXIS else 1
    at_once = max(1, _TERMS * taps.in_size // (lines.size * taps.out_size))
    longest = max(taps.longest, 1)

    def sums_from(start: int) -> Block:
        k = np.arange(start, min(start + at_once, longest))[:, None]
        weights = np.where(k < taps.count, taps.weights.take(taps.offset + k * taps.step, mode="clip"), 0)
        terms = lines.take(taps.first + k, 1, mode="clip").astype(work_type, copy=False)
        if values.dtype.kind == "f":
            terms[:, weights == 0] = 0  # zero times inf must not make a NaN
        terms = terms.reshape(len(lines), len(k), taps.out_size * joined, -1)
        sums: Block = np.einsum("nkoi,ko->noi", terms, weights.astype(work_type).repeat(joined, 1))
        return sums

    total = sums_from(0)
    for start in range(at_once, longest, at_once):
        total += sums_from(start)
    return total.reshape(*outer, taps.out_size, *inner)


def _step(geometry: Geometry, work: Callable[[Block, Block], None], table_size: int = 0) -> Step:
    """A step that calls `work` on each piece of the source and that piece of the target."""
    source_shape, target_shape, source_strides, target_strides = zip(*geometry.axes, strict=True)
    views = (geometry.source_dtype, source_shape, source_strides), (geometry.target_dtype, target_shape, target_strides)
    return Step(piecewise(work, views, len(geometry.batch)), table_size)
