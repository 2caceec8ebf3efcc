"""Weighted sums and copies."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from ..._base.dtypes import LARGEST_EXACT_FLOAT32, decode, encode, peak, sum_type
from ..._base.layout import Geometry
from ..._tables.taps import Floats, Ints, Taps
from ..._tables.windows import Windows
from ..interface import Step
from .pieces import PIECE, Block, step_of
from .scans import Scans, scans_for

_ROWS, _COLUMNS = -3, -2
# A longer float32 sum would drift beyond the tolerance.
_LONGEST_FLOAT32_RUN = 32
# NumPy's loops are slow along a last axis that is shorter than this.
_SHORT_AXIS = 32
# So many products are held at once, which is all of a piece's where there are few taps.
_TERMS = 4 * PIECE
# Sums that have overflowed are made again of terms scaled by this. Only negligible terms underflow.
_HEADROOM = 2.0**-80
# Adding and subtracting this rounds a float64 to a multiple of 2**-30.
_SNAP = 1.5 * 2**22


class _Band(NamedTuple):
    """Neighbouring outputs along an axis, the inputs that they read, and their table for those alone."""

    outputs: slice
    inputs: slice
    taps: Taps
    divisors: Floats  # of an exact mean, whose table then has unit weights
    scans: Scans | None


def apply_tables(geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    source_dtype, target_dtype = geometry.source_dtype, geometry.target_dtype
    is_exact_mean = peak(target_dtype) > 0 and rows.step == columns.step == 0
    is_long = max(rows.longest, columns.longest) > _LONGEST_FLOAT32_RUN
    is_inexact = is_exact_mean and rows.longest * columns.longest * peak(source_dtype) > LARGEST_EXACT_FLOAT32
    work_type = "float64" if is_long or is_inexact or target_dtype == "float64" else sum_type(source_dtype)
    axes = [axis for axis, taps in ((_ROWS, rows), (_COLUMNS, columns)) if not taps.is_identity]
    if rows.out_size > rows.in_size:
        axes.reverse()  # Gathering columns is the slower pass, so it gets the fewer rows.
    plane = math.prod(max(taps.in_size, taps.out_size) for taps in (rows, columns)) * geometry.channels.source_size
    row_bands = _bands(rows, plane / PIECE, is_exact_mean)
    column_bands = _bands(columns, plane / PIECE / len(row_bands), is_exact_mean)

    def sums(values: Block, down: _Band, across: _Band, work_type: str) -> Block:
        for axis in axes:
            values = _weighted_sums(values, axis, down if axis == _ROWS else across, work_type)
        return values.astype(work_type, copy=False)

    def work(source: Block, target: Block) -> None:
        for down, across in product(row_bands, column_bands):
            values = np.ascontiguousarray(decode(source[..., down.inputs, across.inputs, :], source_dtype))
            results = _rescued(partial(sums, down=down, across=across), values, work_type)
            if is_exact_mean:
                results = _means(results, down.divisors[:, None, None] * across.divisors[:, None], source_dtype)
            target[..., down.outputs, across.outputs, :] = encode(results, target_dtype)

    return step_of(geometry, work, rows.nbytes + columns.nbytes)


def gather(geometry: Geometry, rows: Ints, columns: Ints) -> Step:
    at_once = max(1, PIECE // (len(columns) * geometry.channels.source_size))

    def work(source: Block, target: Block) -> None:
        for start in range(0, len(rows), at_once):
            band = slice(start, start + at_once)
            target[..., band, :, :] = source[..., rows[band, None], columns, :]

    return step_of(geometry, work, rows.nbytes + columns.nbytes)


def reduce(geometry: Geometry, scale: float) -> Step:
    is_exact_mean = peak(geometry.target_dtype) > 0

    def total(source: Block, factor: float) -> Block:
        sums = np.zeros((*source.shape[:_COLUMNS], 1, source.shape[-1]))
        for part in np.array_split(source, min(-(-source.size // PIECE), source.shape[_COLUMNS]), _COLUMNS):
            values = decode(part, geometry.source_dtype)
            sums += (values if factor == 1 else values * np.float64(factor)).sum(_COLUMNS, np.float64, keepdims=True)
        return sums

    def work(source: Block, target: Block) -> None:
        sums = total(source, 1)
        results = _means(sums, np.rint(1 / scale), geometry.source_dtype) if is_exact_mean else sums * scale
        if geometry.source_dtype == "float64" and not np.isfinite(sums).all():
            results = _mended(results, total(source, _HEADROOM) * scale, np.dtype(np.float64))
        target[...] = encode(results, geometry.target_dtype)

    return step_of(geometry, work)


def broadcast(geometry: Geometry, scale: float) -> Step:
    def work(source: Block, target: Block) -> None:
        target[...] = encode(decode(source, geometry.source_dtype) * np.float64(scale), geometry.target_dtype)

    return step_of(geometry, work)


def _means(sums: Block, divisors: Block, source_dtype: str) -> Block:
    """Quotients that round to the exact means. A float64 source may be a little off, which must not break a tie."""
    means: Block = sums / divisors
    return means + _SNAP - _SNAP if source_dtype == "float64" else means


def _rescued(sums: Callable[..., Block], values: Block, work_type: str) -> Block:
    """The sums of `values`, made again with headroom where they may have overflowed."""
    results = sums(values, work_type=work_type)
    if values.dtype.kind != "f" or values.itemsize < 4:
        return results
    largest = np.finfo(values.dtype).max
    if -largest <= results.min() and results.max() <= largest:  # A NaN fails too.
        return results
    if np.abs(values).max(where=np.isfinite(values), initial=0) < math.sqrt(largest):
        return results
    return _mended(results, sums(values * np.float64(_HEADROOM), work_type="float64"), values.dtype)


def _mended(results: Block, scaled: Block, dtype: np.dtype[np.floating]) -> Block:
    """Replace the results that are out of range. One that is so by no more than the tolerance becomes the limit."""
    largest = float(np.finfo(dtype).max)
    limit = largest * _HEADROOM
    is_near = np.abs(scaled) <= limit * (1 + (1e-10 if dtype == np.float64 else 2e-6))
    careful = np.where(is_near, scaled.clip(-limit, limit), scaled) / _HEADROOM
    return np.where(np.abs(results) <= largest, results, careful)


def _bands(taps: Taps, count: float, is_exact_mean: bool) -> list[_Band]:
    """Cut the outputs into about `count` bands. Those of long windows are made longer, so that they overlap little."""
    size = math.ceil(taps.out_size / math.ceil(count))
    is_sliding = taps.is_long_sliding
    if is_sliding:
        size = max(size, 2 * taps.longest * taps.out_size // taps.in_size)
    weights = np.ones_like(taps.weights) if is_exact_mean else taps.weights
    bands = []
    for outputs in (slice(start, start + size) for start in range(0, taps.out_size, size)):
        first, counts = taps.first[outputs], taps.count[outputs]
        low = min(int(first.min()), taps.in_size - 1)
        high = max(int((first + counts).max()), low + 1)
        part = Taps(high - low, first - low, counts, taps.offset[outputs], weights, taps.step)
        divisors = np.rint(1 / taps.weights[part.offset if is_exact_mean else slice(0)])
        scans = scans_for(Windows(part.in_size, part.first, counts)) if is_sliding else None
        bands.append(_Band(outputs, slice(low, high), part, divisors, scans))
    return bands


def _weighted_sums(values: Block, axis: int, band: _Band, work_type: str) -> Block:
    """Apply one table. As many taps, of all outputs, are added at once as there is room for."""
    taps = band.taps
    outer, inner = values.shape[:axis], values.shape[axis:][1:]
    lines = values.reshape(-1, taps.in_size, math.prod(inner))
    if band.scans:
        sums = band.scans.sums(lines, taps.weights[band.inputs] if taps.step else None)
        return (sums if taps.step else sums * taps.weights[taps.offset, None]).reshape(*outer, taps.out_size, *inner)
    if lines.shape[-1] < _SHORT_AXIS <= len(lines) and taps.count.sum() > taps.in_size + taps.out_size:
        # With many taps, two transpositions cost less than picking a few elements at a time.
        turned = np.ascontiguousarray(lines.transpose(1, 0, 2), work_type).reshape(taps.in_size, -1)
        sums = _weighted_sums(turned, -2, band, work_type).reshape(taps.out_size, len(lines), -1)
        return np.ascontiguousarray(sums.transpose(1, 0, 2)).reshape(*outer, taps.out_size, *inner)
    # A short last axis is joined to the outputs' and the weights are repeated.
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
