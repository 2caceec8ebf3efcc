"""Resizing along any axes of any array."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated, Any

from .._base.dtypes import sum_type
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.borders import Border, bordered
from .._tables.filters import NAMED, Filter, guarded, negative_weights_error
from .._tables.pooling import adaptive_taps
from .._tables.resampling import Grid, Resizing, coverage_taps, filtered_taps, resized_taps, rounded_taps, size_ratio
from .._tables.spec import TableSpec
from .._tables.splines import ORDERS, cardinal_spline
from .axes import check_axes, integer_for_each, one_for_each, placed
from .measurements import AnyDtypeSums, MaskedSpec, borders_of, check_conversion, fill_of
from .spec import Axes, Flag, LinearSpec, Name, OptionalReals, TableSpecs

_NAMES = ("nearest", *NAMED, *ORDERS, "area")
_NEVER_NEGATIVE = ("nearest", "linear", "area")

#: One filter for all axes, names joined by commas, or a tuple with a `Filter` in it.
Filters = str | Filter | tuple[str | Filter, ...]


def check_filter(op: str, filter: Any) -> None:
    if not isinstance(filter, (str, Filter)):
        raise TypeError(f"{op}: filter {filter!r} must be a name or a cupool.Filter(function, support)")
    if isinstance(filter, str) and filter not in _NAMES:
        raise ValueError(f"{op}: filter {filter!r} is not one of {', '.join(_NAMES)}")


def filter_field(op: str, filter: Any, count: int) -> Filters:
    filters = tuple(one_for_each(op, "filter", filter, count)) if isinstance(filter, (tuple, list)) else (filter,)
    for each in filters:
        check_filter(op, each)
    if all(each == filters[0] for each in filters):
        return filters[0]  # type: ignore[no-any-return]
    return ",".join(filters) if all(isinstance(each, str) for each in filters) else filters


@dataclass(frozen=True)
class _Resize(AnyDtypeSums):
    has_axes = True

    axes: Axes
    filter: Annotated[Filters, "str"]  # a schema has no place for a function, so a `Filter` cannot be traced
    antialias: Flag
    align_corners: Flag
    box: OptionalReals  # the start and the stop of each axis in turn
    in_dtype: Name
    out_dtype: Name
    border: Name = "drop"
    fill: OptionalReals = None

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axes, count = self.axes, len(self.axes)
        check_axes(op, in_sizes, out_sizes, axes)
        given = self.filter.split(",") if isinstance(self.filter, str) and "," in self.filter else self.filter
        filters = one_for_each(op, "filter", given, count)
        for filter in filters:
            check_filter(op, filter)
            if isinstance(self, MaskedSpec) and isinstance(filter, str) and filter not in _NEVER_NEGATIVE:
                raise negative_weights_error(op, filter)
        check_conversion(op, self.in_dtype, self.out_dtype, only_copies=self.filter == "nearest")
        if self.align_corners and (self.box is not None or "area" in filters):
            rival = "filter 'area'" if self.box is None else "a box"
            raise ValueError(f"{op}: align_corners True has no meaning with {rival}")
        new_sizes = integer_for_each(op, "size", [out_sizes[axis] for axis in axes], count, 1)
        boxes = None if self.box is None else tuple(zip(self.box[::2], self.box[1::2], strict=False))
        each_axis = zip(
            [in_sizes[axis] for axis in axes],
            new_sizes,
            one_for_each(op, "box", boxes, count),
            filters,
            borders_of(op, self.border, count),
            strict=True,
        )
        tables = []
        for n, m, box, filter, border in each_axis:
            if box:
                _check_box(op, boxes, box, n, border)
            tables.append(self._table(op, n, m, box, filter, border) if box or m != n else None)
        return placed(axes, tables)

    def _table(
        self, op: str, n: int, m: int, box: tuple[float, float] | None, filter: str | Filter, mode: str
    ) -> TableSpec:
        start, stop = box or (0, n)
        if start == int(start) and stop == int(stop):
            start, stop = int(start), int(stop)  # integers make the grid exact
        if filter == "area":
            if (start, stop) == (0, n) and n % m == 0:
                return TableSpec(adaptive_taps, n, m)
            border = self._border(op, n, mode, max(-math.floor(start), 0), max(math.ceil(stop) - n, 0), filter)
            edges = start + border.before, stop + border.before
            return bordered(TableSpec(coverage_taps, border.padded(n), m, edges), border)

        aligned = self.align_corners
        grid = Grid.of_corners(*size_ratio(n, m, None, True)) if aligned else Grid.of_box(start, stop, m)
        if filter == "nearest":
            border = self._border(op, n, mode, *grid.overhang(n, m, grid.unit if box else 0), filter)
            plain = TableSpec(rounded_taps, border.padded(n), m, (grid.padded(border.before), "half up"))
            return bordered(plain, border)
        function, width = self._function(op, filter), grid.filter_width(self.antialias)
        if not box and mode == "drop":
            resizing = Resizing(function, self.antialias, has_corners_ratio=aligned, starts_at_corner=aligned)
            return TableSpec(resized_taps, n, m, (resizing,))
        border = self._border(op, n, mode, *grid.overhang(n, m, function.support * width), filter)
        plain = TableSpec(filtered_taps, border.padded(n), m, (grid.padded(border.before), function, width, False))
        return bordered(plain, border)

    def _function(self, op: str, filter: str | Filter) -> Filter:
        if isinstance(filter, Filter):
            return guarded(op, filter, has_nodata=isinstance(self, MaskedSpec))
        return (
            cardinal_spline(ORDERS[filter], sum_type(self.in_dtype, self.out_dtype))
            if filter in ORDERS
            else NAMED[filter]
        )

    def _border(self, op: str, n: int, mode: str, before: int, after: int, filter: str | Filter) -> Border:
        if mode == "drop":
            return Border(mode, 0, 0)
        if before + n + after >= AXIS_LIMIT:
            raise ValueError(f"{op}: with border {mode!r}, the box and the filter must span fewer than 2**31 elements")
        # Folded, a wrap would give an output a run as long as the axis, and a constant would turn copies into sums.
        if mode == "wrap":
            return Border(mode, before, after, is_made=filter != "nearest")
        is_made = mode == "constant" and (filter == "nearest" or isinstance(self, MaskedSpec))
        return Border(mode, before, after, fill_of(op, "fill", self.fill, self.out_dtype), is_made)


@dataclass(frozen=True)
class Resize(_Resize, LinearSpec):
    name = "resize"


@dataclass(frozen=True)
class MaskedResize(MaskedSpec, _Resize):
    name = "masked_resize"


def _check_box(op: str, boxes: Any, box: tuple[float, float], n: int, border: str) -> None:
    start, stop = box
    if border == "drop" and not 0 <= start < stop <= n:
        remedy = "; to pass the edge, choose a border such as 'edge'" if start < stop else ""
        raise ValueError(f"{op}: box {boxes} must have 0 <= start < stop <= {n}, the axis's size, in {box}{remedy}")
    if not -AXIS_LIMIT < start < stop < AXIS_LIMIT:
        raise ValueError(f"{op}: box {boxes} must have -2**31 < start < stop < 2**31 in {box}")
