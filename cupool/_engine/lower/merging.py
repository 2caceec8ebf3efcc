"""Treat the innermost resampled axes as one where they are small, by the Kronecker product of their tables.

The product has more taps than its factors. But the native passes spend more on starting a short line than on its taps,
and a volume with two axes merged needs one pass and no temporary.
"""

from __future__ import annotations

import math

import numpy as np

from ..._base.dtypes import FLOATS, STORAGE
from ..._base.layout import UNIT_AXIS, Axis, Order, joined, pixel_size
from ..._base.limits import AXIS_LIMIT
from ..._tables.borders import dense_rows
from ..._tables.taps import Taps
from .buffers import Buffer
from .grouping import FEWEST_IN_WIDE_PIXEL, FEWEST_JOINED_ROWS, LONGEST_JOINED_ROW, LONGEST_RUN, lines_along

# A product of more entries than this would leave the cache, and take longer to build than the rest of a plan.
_MOST_ENTRIES = 2**15
# The most elements of a line that is short for a gather, and of one that is too short for any kernel.
_LONGEST_GATHERED_LINE, _LONGEST_TINY_LINE = 32, 4
# A line of more bytes is shuffled as fast by itself, and only once where it repeats.
_MOST_GATHERED_BYTES = 48
# The table of a plane of up to so many bytes is cheap however few planes share it.
_LARGEST_GATHERED_PLANE = 8192
# A table that is the only one left cannot share work between rows. It takes so many planes to repay that.
_FEWEST_PLANES = 16
# The most taps of a product, with the zeros between them, for each of its inputs and outputs: where it spares a pass,
# and where it only makes lines longer. Up to so many inputs along the inner axis, a pass is worth twice as many.
_MOST_TAPS_TO_SPARE_A_PASS, _MOST_TAPS_FOR_LONGER_LINES, _MOST_INPUTS_OF_A_SMALL_AXIS = 2, 1.5, 16
# The same where a row of floats has only a few outputs or so few inputs, which leave most of a vector empty.
_MOST_TAPS_FOR_TINY_ROWS, _MOST_INPUTS_OF_A_TINY_ROW = 7, 6
# Rows of one tap add no taps to a product. It is for rows and planes of up to so many elements.
_LONGEST_SHORT_ROW, _LARGEST_SMALL_PLANE = 31, 1024
# Longer runs of integers that sum exactly leave the fast kernels.
_LONGEST_EXACT_RUN = 256


def with_merged_axes(
    tables: dict[int, Taps], order: Order, source: Buffer, target: Buffer
) -> tuple[dict[int, Taps], Buffer, Buffer] | None:
    """The same sums with the last two tables as one, which the inner axis gets, or None if that is no better."""
    if len(tables) < 2:
        return None
    *others, outer, inner = tables
    along = list(map(Axis, source.shape, target.shape, source.strides, target.strides))
    joint, pixel = joined(along[outer], along[inner]), pixel_size(source.shape, order, inner)
    are_neighbours = pixel_size(source.shape, order, outer) == pixel * source.shape[inner]
    if not are_neighbours or joint is None or joint.source_size >= AXIS_LIMIT or joint.target_size > _MOST_ENTRIES:
        return None
    rows, columns = tables[outer], tables[inner]
    if source.dtype == target.dtype and all(taps.is_selection for taps in tables.values()):
        is_shared = bool(others) or math.prod(target.shape) >= _FEWEST_PLANES * joint.target_size * pixel
        longest = _LONGEST_GATHERED_LINE if is_shared and pixel == 1 else _LONGEST_TINY_LINE
        line = columns.out_size * pixel
        size = line * STORAGE[target.dtype].itemsize
        is_better = size <= _MOST_GATHERED_BYTES and (
            line <= longest or rows.out_size * size <= _LARGEST_GATHERED_PLANE
        )
    else:
        lines = max(lines_along(each.shape, order, inner) for each in (source, target))
        joins_rows = source.dtype in FLOATS and lines >= FEWEST_JOINED_ROWS
        is_better = _sums_gain([tables[axis] for axis in others], rows, columns, pixel, source.dtype, joins_rows)
    if not is_better:
        return None
    along[outer], along[inner] = UNIT_AXIS, joint
    in_shape, out_shape, in_strides, out_strides = zip(*along, strict=True)
    merged = {axis: tables[axis] for axis in others} | {inner: kronecker_product(rows, columns)}
    return merged, Buffer(in_shape, in_strides, source.dtype), Buffer(out_shape, out_strides, target.dtype)


def _sums_gain(others: list[Taps], rows: Taps, columns: Taps, pixel: int, dtype: str, joins_rows: bool) -> bool:
    inputs, outputs = rows.in_size * columns.in_size, rows.out_size * columns.out_size
    is_exact_mean = dtype not in FLOATS and not any(taps.step for taps in (*others, rows, columns))
    if is_exact_mean and not columns.is_reduction:  # It stays exact only while its tables stay uniform.
        return False
    run = rows.longest * columns.in_size
    if joins_rows and rows.longest == 1 and columns.out_size * pixel <= _LONGEST_SHORT_ROW:
        row = max(columns.in_size, columns.out_size) * pixel
        if max(rows.in_size, rows.out_size) * row <= _LARGEST_SMALL_PLANE:
            return True
    longest = LONGEST_RUN if pixel > 1 else _LONGEST_EXACT_RUN if is_exact_mean else _MOST_ENTRIES
    if run > longest or run * outputs > _MOST_ENTRIES:
        return False
    taps = int((rows.count - 1).sum() * columns.in_size * columns.out_size + columns.count.sum() * rows.out_size)
    if len(others) % 2 == 0:
        stays_short = columns.in_size <= _MOST_INPUTS_OF_A_TINY_ROW and columns.out_size <= _LONGEST_SHORT_ROW
        has_tiny_rows = columns.out_size <= _LONGEST_TINY_LINE or stays_short
        can_join = pixel == 1 or (pixel < FEWEST_IN_WIDE_PIXEL and inputs * pixel <= LONGEST_JOINED_ROW)
        if joins_rows and has_tiny_rows and can_join and run <= LONGEST_RUN:
            return taps <= _MOST_TAPS_FOR_TINY_ROWS * (inputs + outputs)
        is_tiny = max(columns.in_size, columns.out_size) <= _LONGEST_TINY_LINE and pixel < FEWEST_IN_WIDE_PIXEL
        return is_tiny and taps <= _MOST_TAPS_FOR_LONGER_LINES * (inputs + outputs)
    if others[-1].out_size > others[-1].in_size and outputs < inputs:  # These are better in a pass each.
        return False
    most = _MOST_TAPS_TO_SPARE_A_PASS * (2 if columns.in_size <= _MOST_INPUTS_OF_A_SMALL_AXIS else 1)
    return taps <= most * (inputs + outputs)


def kronecker_product(outer: Taps, inner: Taps) -> Taps:
    """A run has zeros between the rows of its window. The runs may move backwards unless the table is uniform."""
    size, in_size = inner.in_size, outer.in_size * inner.in_size
    if inner.is_reduction and not outer.step:
        scale = outer.weights[outer.offset] * inner.weights[0]
        return Taps.uniform(outer.first * size, outer.count * size, scale, in_size)
    starts = np.minimum(outer.first, outer.in_size - 1)[:, None] * size
    if outer.is_selection and inner.is_selection:
        return Taps.general((starts + inner.first).ravel(), np.ones((starts.size * inner.out_size, 1)), in_size)
    weights = dense_rows(outer)[1][:, None, :, None] * inner.dense()[:, None]
    return Taps.general(starts.repeat(inner.out_size), weights.reshape(starts.size * inner.out_size, -1), in_size)
