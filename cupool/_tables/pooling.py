"""Where pooling windows lie, and what divides their sums."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._base.limits import check_table_fits
from .dilated import DilatedTaps
from .spec import TableSpec, part_of_table
from .taps import Taps, output_indices
from .windows import Windows


class Window(NamedTuple):
    """A window that slides along one padded axis."""

    size: int
    stride: int
    before: int
    after: int
    dilation: int = 1

    def out_size(self, in_size: int, ceil_mode: bool) -> int:
        """How many windows the axis has: below 1 if not even one fits. Without a branch, for symbolic sizes."""
        room = self.before + in_size + self.after - (self.size - 1) * self.dilation - 1
        if not ceil_mode:
            return room // self.stride + 1
        # A last window must start inside the input. Where one over the end would not, the room is cut to exclude it.
        reach = min(self.stride - 1, (self.size - 1) * self.dilation - self.after)
        return (room + reach) // self.stride + 1

    def unpadded(self) -> Window:
        """For an axis of which the padding has become a part."""
        return Window(self.size, self.stride, 0, 0, self.dilation)


def window_of(table: TableSpec) -> Window:
    """Of a table that is built from a window, or of a part of one. There `before` may be negative."""
    if table.build is not part_of_table:
        window: Window = table.options[0]
        return window
    whole, outputs, inputs = table.options
    window = window_of(whole)
    return window._replace(before=window.before + inputs.start - outputs.start * window.stride)


def window_taps(
    in_size: int, out_size: int, window: Window, count_padding: bool, divisor: int | None, outputs: range | None = None
) -> Taps:
    """Average each undilated window, or divide its sum by `divisor`."""
    mean = average_taps(in_size, out_size, window, count_padding, outputs)
    assert isinstance(mean, Taps)
    return mean if divisor is None else replace(mean, weights=np.full(mean.out_size, 1 / divisor))


def window_sum_taps(in_size: int, out_size: int, window: Window, outputs: range | None = None) -> Taps:
    """Sum each window. The sum of one that hangs over the end is scaled up to the full count."""
    mean = window_taps(in_size, out_size, window, True, None, outputs)
    return replace(mean, weights=mean.weights * window.size)


def sliding_windows(in_size: int, out_size: int, window: Window, outputs: range | None = None) -> Windows:
    start = output_indices(out_size, outputs) * window.stride - window.before
    return Windows.inside(in_size, start, window.size, window.dilation)


def average_taps(
    in_size: int, out_size: int, window: Window, count_padding: bool | None, outputs: range | None = None
) -> Taps | DilatedTaps:
    """Average windows with any padding and dilation or, with None for `count_padding`, sum them. An empty one is 0."""
    start = output_indices(out_size, outputs) * window.stride - window.before
    windows = Windows.inside(in_size, start, window.size, window.dilation)
    counted = np.ones_like(start) if count_padding is None else windows.count
    if count_padding:  # what hangs over the padding never counts
        counted = np.minimum(-((start - in_size - window.after) // window.dilation), window.size)
    scale = 1 / np.maximum(counted, 1)
    if window.dilation > 1 and window.size > 1:
        return DilatedTaps(windows, scale)
    return Taps.uniform(start.clip(0, in_size), windows.count, scale, in_size)


def equally_weighted_taps(
    in_size: int, out_size: int, table: TableSpec, weight: float, outputs: range | None = None
) -> Taps | DilatedTaps:
    """The windows of a uniform table, with one weight for them all. A general table stays as it is."""
    taps: Taps | DilatedTaps = table.rows(outputs)
    if isinstance(taps, DilatedTaps):
        return replace(taps, scale=np.full_like(taps.scale, weight))
    return taps if taps.step else replace(taps, weights=np.full_like(taps.weights, weight))


def scaling_taps(in_size: int, out_size: int, table: TableSpec, outputs: range | None = None) -> Taps:
    """Multiply the sum of each window of a uniform table by that window's weight."""
    i = output_indices(out_size, outputs)
    return Taps.uniform(i, np.ones_like(i), table.rows(outputs).weights, in_size)


def binomial_taps(in_size: int, out_size: int, window: Window, outputs: range | None = None) -> Taps:
    """Weigh each undilated window by a row of Pascal's triangle. The padding is left out and the rest renormalised."""
    start = output_indices(out_size, outputs) * window.stride - window.before
    check_table_fits(len(start) * window.size)
    row = np.array([math.comb(window.size - 1, k) / 2 ** (window.size - 1) for k in range(window.size)])
    inputs = start[:, None] + np.arange(window.size)
    weights = np.where((inputs >= 0) & (inputs < in_size), row, 0)
    sums = weights.sum(axis=1, keepdims=True)
    taps = Taps.general(start, weights / np.where(sums > 0, sums, 1), in_size)
    return replace(taps, first=taps.first.clip(0, in_size - 1))


def same_padding(in_size: int, size: int, stride: int, dilation: int) -> tuple[int, ...]:
    """Before and after, for ``ceil(in_size / stride)`` windows. The odd element goes after."""
    total = max((in_size - 1) // stride * stride + (size - 1) * dilation + 1 - in_size, 0)
    return total // 2, total - total // 2


def adaptive_taps(in_size: int, out_size: int, outputs: range | None = None) -> Taps:
    """Average the inputs that each output's share of the axis overlaps."""
    i = output_indices(out_size, outputs)
    first = i * in_size // out_size
    count = -(-(i + 1) * in_size // out_size) - first  # integer ceiling: floats misplace long axes
    return Taps.uniform(first, count, 1 / count, in_size)


def adaptive_windows(in_size: int, out_size: int, outputs: range | None = None) -> Windows:
    taps = adaptive_taps(in_size, out_size, outputs)
    return Windows(in_size, taps.first, taps.count)


def longest_adaptive_window(in_size: int, out_size: int) -> int:
    """Windows start at most ``1 - gcd / out_size`` of an input before their share of the axis does."""
    return -(-(in_size + out_size - math.gcd(in_size, out_size)) // out_size)
