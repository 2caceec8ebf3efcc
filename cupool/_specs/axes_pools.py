"""Average and max pooling along any axes of any array."""

from __future__ import annotations

import math
from dataclasses import dataclass

from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.pooling import Window, average_taps, sliding_windows
from .._tables.spec import TableSpec
from .axes import check_axes, one_for_each, placed
from .spec import Axes, Flag, Lengths, LinearSpec, MaxSpec, Spec, TableSpecs


@dataclass(frozen=True)
class _AxesPool(Spec):
    """Each field after `axes` has an entry for each of them."""

    has_axes = True

    axes: Axes
    window: Lengths
    stride: Lengths
    before: Lengths
    after: Lengths
    dilation: Lengths

    def window_tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        check_axes(op, in_sizes, out_sizes, self.axes)
        fields = self.window, self.stride, self.before, self.after, self.dilation
        for name, field, lowest in zip(Window._fields, fields, (1, 1, 0, 0, 1), strict=True):
            if min(one_for_each(op, name, field, len(self.axes))) < lowest:
                raise ValueError(f"{op}: {name} {field} must be at least {lowest}")
        tables: list[TableSpec | None] = []
        for axis, window in zip(self.axes, map(Window, *fields), strict=True):
            count = window.out_size(in_sizes[axis], ceil_mode=False)
            check_fits(op, "window", window, in_sizes[axis], count)
            if count != out_sizes[axis]:
                raise ValueError(f"{op}: size {out_sizes} does not have the {count} windows of axis {axis}")
            is_copy = window[:4] == (1, 1, 0, 0) and (any(tables) or axis != self.axes[-1])  # a max needs one table
            tables.append(None if is_copy else TableSpec(sliding_windows, in_sizes[axis], count, (window,)))
        return placed(self.axes, tables)


@dataclass(frozen=True)
class AxesAvgPool(_AxesPool, LinearSpec):
    name = "axes_avg_pool"

    count_include_pad: Flag

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        return [
            table and table._replace(build=average_taps, options=(*table.options, self.count_include_pad))
            for table in self.window_tables(op, in_sizes, out_sizes)
        ]


@dataclass(frozen=True)
class AxesMaxPool(_AxesPool, MaxSpec):
    name = "axes_max_pool"

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        return self.window_tables(op, in_sizes, out_sizes)

    def most_taps(self, in_sizes: Shape, out_sizes: Shape) -> int:
        return math.prod(self.window)


def check_fits(op: str, name: str, window: Window, in_size: int, out_size: int) -> None:
    """`name` is the argument that gave the window's size."""
    if out_size < 1:
        dilated = f" with dilation {window.dilation}" if window.dilation > 1 else ""
        padded = window.before + in_size + window.after
        raise ValueError(f"{op}: {name} {window.size}{dilated} is larger than its padded axis, {padded}")
    if out_size >= AXIS_LIMIT:
        raise ValueError(f"{op}: padding {window.before, window.after} gives an output size of 2**31 or more")
