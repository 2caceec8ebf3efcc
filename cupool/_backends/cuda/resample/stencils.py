"""Recognise the tables that are stencils: windows of one shape that slide evenly, and need no table on the device."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ...._tables.taps import Floats, Ints, Taps
from ...._tables.windows import Windows

MOST_TAPS = 16  # kMostTaps
LONGEST_EDGE = 8  # kLongestEdge
# The kernels are unrolled over the inputs that a window spans or skips.
_LONGEST_REACH = 64
# Weights that differ by less than this share are the same but for rounding.
_SAME_WEIGHT = 1e-12


class Stencil(NamedTuple):
    """Tap k of window w is element ``w * stride - before + k * dilation`` of the unpooled array.

    That array is the source or, in a transposed stencil, the target.
    """

    taps: int = 1
    stride: int = 1
    dilation: int = 1
    before: int = 0
    is_transposed: bool = False

    @property
    def reach(self) -> int:
        return (self.taps - 1) * self.dilation

    def span(self, outputs: int) -> int:
        """The most inputs that so many neighbouring outputs read."""
        if self.is_transposed:
            return (outputs - 1 + self.reach) // self.stride + 1
        return (outputs - 1) * self.stride + self.reach + 1


class WeightedStencil(NamedTuple):
    """An input's weight is that of its tap, times a factor of the input or of the output.

    All factors are `usual`, but for a few at each end, where windows lose taps to the padding.
    """

    stencil: Stencil = Stencil()
    weights: tuple[float, ...] | None = None  # None where all are 1
    usual: float = 1.0
    leading: tuple[float, ...] = ()
    trailing: tuple[float, ...] = ()  # from the last element backwards
    scales_source: bool = False


def fit_windows(table: Windows) -> Stencil | None:
    """None unless the windows slide evenly, and none of them is empty."""
    first, count = table.first, table.count
    full = int(count.argmax())
    taps = int(count[full])
    dilation = table.dilation if taps > 1 else 1
    reach = (taps - 1) * dilation
    # The padding cuts neither the start of the window after a whole one, nor the end of the window before it.
    if full + 1 < len(first):
        stride = int(first[full + 1] - first[full])
    else:
        stride = int(first[full] + reach - first[full - 1] - (count[full - 1] - 1) * dilation) if full else reach + 1
    before = full * stride - int(first[full])
    if not (0 < taps <= MOST_TAPS and 0 < stride <= _LONGEST_REACH and max(reach, abs(before)) <= _LONGEST_REACH):
        return None
    if first[-1] > max((len(first) - 1) * stride - before, dilation):  # most other tables are told by their last window
        return None
    fitted = Windows.inside(table.in_size, np.arange(len(first)) * stride - before, taps, dilation)
    is_same = (fitted.count == count).all() and (fitted.first == first).all() and count.all()
    return Stencil(taps, stride, dilation, before) if is_same else None


def fit_runs(table: Taps) -> Stencil | None:
    """A stencil, transposed or not, with the same taps whatever their weights."""
    stencil = fit_windows(Windows(table.in_size, table.first, table.count))
    return stencil or (_fit_transposed(table) if table.out_size > table.in_size > 1 else None)


def fit_taps(table: Taps) -> WeightedStencil | None:
    stencil = fit_runs(table)
    if stencil is None:
        return None
    if table.step == 0:
        return _with_factors(stencil, None, table.weights[table.offset], scales_source=False)
    if len(table.weights) == table.in_size and (table.offset == table.first).all():  # the transpose of such a table
        return _with_factors(stencil, None, table.weights, scales_source=True)

    outputs, k = np.nonzero(np.arange(table.longest) < table.count[:, None])
    inputs, weights = table.first[outputs] + k, table.weights[table.offset[outputs] + k]
    windows, elements = (inputs, outputs) if stencil.is_transposed else (outputs, inputs)
    taps = elements + stencil.before - windows * stencil.stride
    of_taps, is_middle = np.zeros(stencil.taps), windows == windows[len(windows) // 2]
    of_taps[taps[is_middle]] = weights[is_middle]
    if not (of_taps.all() and weights.all()):
        return None
    ratios = weights / of_taps[taps]
    for owners, size, scales_source in ((outputs, table.out_size, False), (inputs, table.in_size, True)):
        factors = np.ones(size)
        factors[owners] = ratios
        if not _differ(ratios, factors[owners]).any():
            if _differ(of_taps, of_taps[0]).any():
                return _with_factors(stencil, tuple(of_taps.tolist()), factors, scales_source)
            return _with_factors(stencil, None, factors * of_taps[0], scales_source)
    return None


def _fit_transposed(table: Taps) -> Stencil | None:
    first, stop = table.first, table.first + table.count
    middle = (table.in_size - 1) // 2
    own, following = (np.flatnonzero((first <= window) & (window < stop)) for window in (middle, middle + 1))
    if not (0 < len(own) <= MOST_TAPS and len(following)):
        return None
    stride = int(following[0] - own[0])
    stencil = Stencil(len(own), stride, 1, middle * stride - int(own[0]), is_transposed=True)
    if not (1 < stride <= _LONGEST_REACH and abs(stencil.before) <= _LONGEST_REACH):
        return None
    padded: Ints = np.arange(table.out_size) + stencil.before
    fitted = np.maximum((padded - stencil.taps) // stride + 1, 0)
    count = np.maximum(np.minimum(padded // stride + 1, table.in_size) - fitted, 0)
    return stencil if (count == table.count).all() and ((fitted == first) | (count == 0)).all() else None


def _with_factors(
    stencil: Stencil, weights: tuple[float, ...] | None, factors: Floats, scales_source: bool
) -> WeightedStencil | None:
    usual = float(factors[len(factors) // 2])
    others = np.flatnonzero(_differ(factors, usual))
    edge = int(np.minimum(others, len(factors) - 1 - others).max(initial=-1)) + 1
    if edge > LONGEST_EDGE or not factors.all():
        return None
    leading, trailing = (tuple(end[:edge].tolist()) for end in (factors, factors[::-1]))
    return WeightedStencil(stencil, weights, usual, leading, trailing, scales_source and edge > 0)


def _differ(values: Floats, others: Floats | float) -> np.typing.NDArray[np.bool_]:
    return np.abs(values - others) > _SAME_WEIGHT * np.abs(values)
