"""Weighted sums and copies."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..._dtypes import decode, encode, sum_type
from ..._layout import Geometry
from ..._tables.taps import Ints, Taps
from ..interface import Step
from .pieces import PIECE, Block, piecewise

_ROWS, _COLUMNS = -3, -2
# A longer float32 sum would drift beyond the tolerance.
_LONGEST_FLOAT32_RUN = 32


def apply_tables(geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    is_long = max(rows.longest, columns.longest) > _LONGEST_FLOAT32_RUN
    work_type = "float64" if is_long else sum_type(geometry.source_dtype)
    passes = [(axis, taps) for axis, taps in ((_ROWS, rows), (_COLUMNS, columns)) if not taps.is_identity]
    if rows.out_size > rows.in_size:
        passes.reverse()  # picking columns is the slower pass, so it gets the fewer rows

    def compute(source: Block) -> Block:
        values = np.ascontiguousarray(decode(source, geometry.source_dtype), work_type)
        for axis, taps in passes:
            values = _weighted_sums(values, axis, taps)
        return encode(values, geometry.target_dtype)

    return _step(geometry, compute, rows.nbytes + columns.nbytes)


def gather(geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    def compute(source: Block) -> Block:
        return source[..., rows[:, None], columns, :]

    return _step(geometry, compute, rows.nbytes + columns.nbytes)


def reduce(geometry: Geometry, scale: float) -> Step:
    def compute(source: Block) -> Block:
        total = decode(source, geometry.source_dtype).sum(_COLUMNS, np.float64, keepdims=True)
        return encode(total * scale, geometry.target_dtype)

    return _step(geometry, compute)


def broadcast(geometry: Geometry, scale: float) -> Step:
    def compute(source: Block) -> Block:
        return encode(decode(source, geometry.source_dtype) * np.float64(scale), geometry.target_dtype)

    return _step(geometry, compute)


def _weighted_sums(values: Block, axis: int, taps: Taps) -> Block:
    """Apply one table. Each turn of the loop adds as many taps, of all outputs, as fill a piece."""
    shape = list(values.shape)
    shape[axis] = taps.out_size
    total = np.zeros(shape, values.dtype)
    trailing = (slice(None),) * (-1 - axis)
    at_once = max(1, PIECE // total.size)
    longest = taps.longest
    for start in range(0, longest, at_once):
        k = np.arange(start, min(start + at_once, longest))[:, None]
        weights = np.where(k < taps.count, taps.weights.take(taps.offset + k * taps.step, mode="clip"), 0)
        terms = values.take(taps.first + k, axis, mode="clip")
        terms[(..., weights == 0, *trailing)] = 0  # zero times inf must not make a NaN
        terms *= weights.astype(values.dtype).reshape(weights.shape + (1,) * len(trailing))
        total += terms.sum(axis - 1) if len(k) > 1 else terms.squeeze(axis - 1)
    return total


def _step(geometry: Geometry, compute: Callable[[Block], Block], table_size: int = 0) -> Step:
    """A step that stores `compute` of each piece of the source in that piece of the target."""
    source_shape, target_shape, source_strides, target_strides = zip(*geometry.axes, strict=True)

    def work(source: Block, target: Block) -> None:
        target[...] = compute(source)

    views = (geometry.source_dtype, source_shape, source_strides), (geometry.target_dtype, target_shape, target_strides)
    return Step(piecewise(work, views, len(geometry.batch)), table_size)
