"""Pooling along any axes of any array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from .._base.dtypes import COPIED, SUMMED
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.borders import Border, bordered
from .._tables.pooling import Window, average_taps, binomial_taps, sliding_windows
from .._tables.spec import TableSpec
from .axes import check_axes, one_for_each, placed
from .measurements import AnyDtypeSums, MaskedSpec, borders_of, check_conversion, fill_of
from .spec import Axes, Flag, Lengths, LinearSpec, MaxSpec, Name, OptionalReals, Spec, TableSpecs

# Beyond this many binomial taps the outer weights are below float64's range.
_MOST_BINOMIAL_TAPS = 1024


def window_count(window: Window, in_size: int, ceil_mode: bool, border: str = "drop") -> int:
    """A last, partial window must start inside the input, of which padding that holds values is a part."""
    whole = window.out_size(in_size, ceil_mode=False)
    if not ceil_mode:
        return whole
    if border == "drop":
        return max(whole, window.out_size(in_size, ceil_mode=True))
    return window.unpadded().out_size(window.before + in_size + window.after, ceil_mode=True)


@dataclass(frozen=True)
class _AxesPool(Spec):
    """Each field from `window` to `dilation` has an entry for each of `axes`. The output's size tells the ceil mode."""

    has_axes = True

    axes: Axes
    window: Lengths
    stride: Lengths
    before: Lengths
    after: Lengths
    dilation: Lengths

    def windows(
        self, op: str, in_sizes: Shape, out_sizes: Shape, border: str = "drop", name: str = "window"
    ) -> list[tuple[int, int, Window, str] | None]:
        """The sizes, the window and the border of each of `axes`, or None where it is copied."""
        check_axes(op, in_sizes, out_sizes, self.axes)
        fields = self.window, self.stride, self.before, self.after, self.dilation
        for field_name, field, lowest in zip(Window._fields, fields, (1, 1, 0, 0, 1), strict=True):
            if min(one_for_each(op, field_name, field, len(self.axes))) < lowest:
                raise ValueError(f"{op}: {field_name} {field} must be at least {lowest}")
        result: list[tuple[int, int, Window, str] | None] = []
        modes = borders_of(op, border, len(self.axes))
        for axis, window, mode in zip(self.axes, map(Window, *fields), modes, strict=True):
            n, m = in_sizes[axis], out_sizes[axis]
            count = window_count(window, n, m == window_count(window, n, True, mode), mode)
            check_fits(op, name, window, n, count)
            if count != m:
                raise ValueError(f"{op}: size {out_sizes} does not have the {count} windows of axis {axis}")
            if mode != "drop" and window.before + n + window.after >= AXIS_LIMIT:
                raise ValueError(f"{op}: with border {mode!r}, a padded axis must have fewer than 2**31 elements")
            is_copy = window[:4] == (1, 1, 0, 0) and (any(result) or axis != self.axes[-1])  # a max needs one table
            result.append(None if is_copy else (n, m, window, mode))
        return result


@dataclass(frozen=True)
class _AxesMean(_AxesPool, AnyDtypeSums):
    divides: ClassVar[bool] = True

    count_include_pad: Flag
    border: Name = "drop"
    fill: OptionalReals = None
    in_dtype: Name = ""
    out_dtype: Name = ""

    def check_dtype(self, op: str, name: str, dtype: str) -> None:
        super().check_dtype(op, name, dtype)
        check_conversion(op, dtype, self.result_dtype(dtype))
        fill_of(op, "fill", self.fill, self.result_dtype(dtype))

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axes = self.windows(op, in_sizes, out_sizes, self.border)
        return placed(self.axes, [axis and self._table(op, *axis) for axis in axes])

    def _table(self, op: str, n: int, m: int, window: Window, mode: str) -> TableSpec:
        is_masked = isinstance(self, MaskedSpec)
        if mode == "drop" and not (is_masked and self.count_include_pad):
            return TableSpec(average_taps, n, m, (window, self.count_include_pad if self.divides else None))
        # The edges are padded in a workspace, so that every window stays a plain run, and a mean stays exact.
        fill = fill_of(op, "fill", self.fill if mode == "constant" else None, "complex128")
        mode = "constant" if mode == "drop" else mode
        border = Border(mode, window.before, window.after, fill, is_made=mode != "constant" or is_masked)
        options = window.unpadded(), False if self.divides else None
        return bordered(TableSpec(average_taps, border.padded(n), m, options), border)


@dataclass(frozen=True)
class AxesAvgPool(_AxesMean, LinearSpec):
    name = "axes_avg_pool"


@dataclass(frozen=True)
class AxesSumPool(_AxesMean, LinearSpec):
    name = "axes_sum_pool"
    divides = False


@dataclass(frozen=True)
class MaskedAvgPool(MaskedSpec, _AxesMean):
    name = "masked_avg_pool"


@dataclass(frozen=True)
class MaskedSumPool(MaskedSpec, _AxesMean):
    name = "masked_sum_pool"
    divides = renormalises = False


@dataclass(frozen=True)
class BlurPool(_AxesPool, LinearSpec):
    name = "blur_pool"

    border: Name

    def input_dtypes(self) -> Sequence[str]:
        return [dtype for dtype in SUMMED if dtype != "bool"]

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axes = self.windows(op, in_sizes, out_sizes, self.border, "taps")
        if max(self.window) > _MOST_BINOMIAL_TAPS or max(self.dilation) > 1:
            raise ValueError(f"{op}: taps {self.window} must be at most {_MOST_BINOMIAL_TAPS}, with no dilation")
        return placed(self.axes, [axis and self._table(*axis) for axis in axes])

    @staticmethod
    def _table(n: int, m: int, window: Window, mode: str) -> TableSpec:
        if mode == "drop":
            return TableSpec(binomial_taps, n, m, (window,))
        border = Border(mode, window.before, window.after, is_made=mode == "wrap")
        return bordered(TableSpec(binomial_taps, border.padded(n), m, (window.unpadded(),)), border)


@dataclass(frozen=True)
class _AxesMax(_AxesPool):
    def input_dtypes(self) -> Sequence[str]:
        return COPIED

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axes = self.windows(op, in_sizes, out_sizes)
        return placed(self.axes, [axis and TableSpec(sliding_windows, axis[0], axis[1], (axis[2],)) for axis in axes])

    def most_taps(self, in_sizes: Shape, out_sizes: Shape) -> int:
        return math.prod(self.window)


@dataclass(frozen=True)
class AxesMaxPool(_AxesMax, MaxSpec):
    name = "axes_max_pool"


@dataclass(frozen=True)
class MaskedMaxPool(MaskedSpec, _AxesMax):
    name = "masked_max_pool"


def check_fits(op: str, name: str, window: Window, in_size: int, out_size: int) -> None:
    """`name` is the argument that gave the window's size."""
    if out_size < 1:
        dilated = f" with dilation {window.dilation}" if window.dilation > 1 else ""
        padded = window.before + in_size + window.after
        raise ValueError(f"{op}: {name} {window.size}{dilated} is larger than its padded axis, {padded}")
    if out_size >= AXIS_LIMIT:
        raise ValueError(f"{op}: padding {window.before, window.after} gives an output size of 2**31 or more")
