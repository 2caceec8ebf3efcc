"""Maxima, and moving elements by their indices."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ..._base.dtypes import FLAT_INDEX, decode, encode
from ..._base.layout import IndexedGeometry
from ..._tables.taps import Ints
from ..._tables.windows import Windows
from ..interface import Step
from .pieces import PIECE, Block, flattened, pieces_of, piecewise
from .scans import scans_for

# Scaled by this, no number of float64 terms can overflow on the way to their sum.
_HEADROOM = 2.0**-64


def window_max(geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
    def work(source: Block, target: Block, indices: Block | None = None) -> None:
        values = decode(source, geometry.dtype)
        values = np.ascontiguousarray(values, np.float32 if values.dtype == np.float16 else None)
        numbers = None if indices is None else np.broadcast_to(np.int64(0), values.shape)
        unit = 1
        # From the last axis to the first: the first maximum is then that of the first row that has one.
        for axis, table in zip(range(-2, -2 - len(windows), -1), reversed(windows), strict=True):
            values, numbers = _axis_max(values, numbers, axis, table, unit, geometry.index_dtype == FLAT_INDEX)
            unit *= table.in_size if geometry.index_dtype == FLAT_INDEX else table.radix

        is_float = values.dtype.kind == "f"
        empty = math.prod(_along_axes([table.count for table in windows])) == 0
        if np.any(empty):
            np.copyto(values, -np.inf if is_float else np.iinfo(values.dtype).min, where=empty)
        target[...] = encode(values, geometry.dtype) if is_float else values
        if indices is not None and numbers is not None:
            indices[...] = np.where(empty, -1 if geometry.index_dtype == FLAT_INDEX else 0, numbers)

    return _step(geometry, work, windows, pooled_is_source=False)


def max_pool_backward(geometry: IndexedGeometry, windows: Sequence[Windows]) -> Step:
    def work(source: Block, target: Block, indices: Block) -> None:
        places = _places(indices, target, len(geometry.spatial), windows)
        terms = decode(source, geometry.dtype).ravel()
        sums = np.bincount(places.ravel(), terms, target.size + 1)
        if geometry.dtype == "float64" and not (is_finite := np.isfinite(sums)).all():
            sums = np.where(is_finite, sums, np.bincount(places.ravel(), terms * _HEADROOM, len(sums)) / _HEADROOM)
        target[...] = encode(sums[:-1], geometry.dtype).reshape(target.shape)

    return _step(geometry, work, windows, pooled_is_source=True)


def take(geometry: IndexedGeometry, windows: Sequence[Windows] | None) -> Step:
    def work(source: Block, target: Block, indices: Block) -> None:
        rank = len(geometry.spatial)
        for taken, named in [(target, indices)] if windows else _parts(target, indices, rank):
            places = _places(named, source, rank, windows)
            taken[...] = np.where(places < source.size, flattened(source)[places.clip(max=source.size - 1)], 0)

    return _step(geometry, work, windows or (), pooled_is_source=False)


def put(geometry: IndexedGeometry) -> Step:
    def work(source: Block, target: Block, indices: Block) -> None:
        target[...], rank = 0, len(geometry.spatial)
        for values, named in _parts(source, indices, rank):
            places = _places(named, target, rank, None).reshape(values.shape)
            is_named = places < target.size
            flattened(target)[places[is_named]] = values[is_named]

    return _step(geometry, work, (), pooled_is_source=True)


def _parts(pooled: Block, indices: Block, rank: int) -> Iterator[Sequence[Block]]:
    """A single plane may be of any size, and is cut in row-major order."""
    return pieces_of([pooled, indices], rank if pooled.ndim == rank + 1 else 0)


def _axis_max(
    values: Block, numbers: Block | None, axis: int, table: Windows, unit: int, is_flat: bool
) -> tuple[Block, Block | None]:
    """The maxima along one axis, and the winners' `numbers` with this axis's digit added in at `unit`."""
    inner = (1,) * (-1 - axis)
    first = table.first.reshape(-1, *inner)
    if scans := scans_for(table):
        lines = values.reshape(math.prod(values.shape[:axis]), table.in_size, -1)
        best, winners = scans.maxima(lines, numbers is not None)
        best = best.reshape(*values.shape[:axis], table.out_size, *values.shape[axis + 1 :])
        winner = None if winners is None else (winners.reshape(best.shape) - first) // table.dilation
    else:
        best, winner = _compare_taps(values, axis, table, numbers is not None)
    if numbers is None or winner is None:
        return best, None
    position = np.minimum(winner, np.maximum(table.count - 1, 0).astype(winner.dtype).reshape(-1, *inner))
    index = position.astype(np.int64) * table.dilation + first
    number = index * unit if is_flat else position * np.int64(unit)
    if any(numbers.strides):  # This does what take_along_axis does, which is several times slower.
        *outer, size = numbers.shape[: axis + 1]
        stride = math.prod(numbers.shape[axis + 1 :])
        index *= stride
        index += np.arange(0, numbers.size, size * stride).reshape(*outer, 1, *inner)
        index += np.arange(stride).reshape(numbers.shape[axis + 1 :])
        number += numbers.take(index)
    return best, number


def _compare_taps(values: Block, axis: int, table: Windows, wants_winners: bool) -> tuple[Block, Block | None]:
    """The maxima along one axis, and which tap has each.

    Each turn of the loop compares as many taps, of all outputs, as fill a piece. A short window repeats its last tap.
    """
    last = np.maximum(table.count - 1, 0)
    best = values.take(table.first, axis)
    winner = np.zeros(best.shape if wants_winners else (), np.min_scalar_type(-table.radix))
    at_once = max(1, PIECE // best.size)
    for start in range(1, table.radix, at_once):
        k = np.minimum(np.arange(start, min(start + at_once, table.radix))[:, None], last)
        taps = values.take(table.first + k * table.dilation, axis)
        rival = taps.max(axis - 1) if len(k) > 1 else taps.squeeze(axis - 1)
        if wants_winners:
            is_nan = rival != rival
            tap = start
            if len(k) > 1:
                last_nan = len(k) - 1 - np.flip(taps != taps, axis - 1).argmax(axis - 1)
                tap = start + np.where(is_nan, last_nan, taps.argmax(axis - 1))
            # A later tap has a higher number, so the maximum takes it wherever it has won.
            np.maximum(winner, ((rival > best) | is_nan) * np.asarray(tap, winner.dtype), out=winner)
        np.maximum(rival, best, out=best)
    return best, winner if wants_winners else None


def _places(indices: Block, unpooled: Block, rank: int, windows: Sequence[Windows] | None) -> Ints:
    """Where in ``unpooled.ravel()`` each index points: at ``unpooled.size``, just past the end, if at no element."""
    *batch, channels = unpooled.shape[: -1 - rank] + unpooled.shape[-1:]
    plane = math.prod(unpooled.shape[-1 - rank : -1])
    flat = indices.astype(np.int64)
    if windows is not None and indices.dtype.kind == "u":
        positions, flat, unit = flat, np.zeros_like(flat), 1
        is_tap = np.ones(flat.shape, bool)
        firsts, counts = _along_axes([table.first for table in windows]), _along_axes([t.count for t in windows])
        for table, first, count in reversed(list(zip(windows, firsts, counts, strict=True))):
            positions, k = np.divmod(positions, table.radix)
            is_tap &= k < count
            flat += (first + k * table.dilation) * unit
            unit *= table.in_size
        flat[~is_tap | (positions != 0)] = -1
    planes = np.arange(math.prod(batch)).reshape(*batch, *(1,) * (rank + 1))
    return np.where(
        (flat >= 0) & (flat < plane), (planes * plane + flat) * channels + np.arange(channels), unpooled.size
    )


def _along_axes(vectors: list[Ints]) -> tuple[Ints, ...]:
    """One vector for each spatial axis, shaped to broadcast along it."""
    return tuple(vector[..., None] for vector in np.ix_(*vectors))


def _step(
    geometry: IndexedGeometry, work: Callable[..., None], windows: Sequence[Windows], pooled_is_source: bool
) -> Step:
    dtypes = geometry.dtype, geometry.dtype, geometry.index_dtype
    run = piecewise(work, geometry.axes, dtypes, len(geometry.batch), aux_is_source_sized=pooled_is_source)
    return Step(run, sum(table.nbytes for table in windows))
