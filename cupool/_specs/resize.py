"""Resizing along any axes of any array."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from .._base.dtypes import AVERAGED, COPIED
from .._base.layout import Shape
from .._tables.filters import NAMED, Filter, guarded
from .._tables.pooling import adaptive_taps
from .._tables.resampling import Grid, Resizing, coverage_taps, filtered_taps, resized_taps, rounded_taps
from .._tables.spec import TableSpec
from .axes import check_axes, integer_for_each, one_for_each, placed
from .spec import Axes, Flag, LinearSpec, Name, OptionalReals, TableSpecs

_NAMES = ("nearest", *NAMED, "area")


def check_filter(op: str, filter: Any) -> None:
    if not isinstance(filter, (str, Filter)):
        raise TypeError(f"{op}: filter {filter!r} must be a name or a cupool.Filter(function, support)")
    if isinstance(filter, str) and filter not in _NAMES:
        raise ValueError(f"{op}: filter {filter!r} is not one of {', '.join(_NAMES)}")


@dataclass(frozen=True)
class Resize(LinearSpec):
    name = "resize"
    has_axes = True

    axes: Axes
    filter: Annotated[str | Filter, "str"]  # a schema has no place for a function, so a `Filter` cannot be traced
    antialias: Flag
    align_corners: Flag
    box: OptionalReals  # the start and the stop of each axis in turn
    in_dtype: Name
    out_dtype: Name

    def input_dtypes(self) -> Sequence[str]:
        if self.filter == "nearest":
            return COPIED
        return AVERAGED if self.out_dtype == "bool" else (*AVERAGED, "bool")

    def conversion(self) -> tuple[str, str]:
        return self.in_dtype, self.out_dtype

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        axes = self.axes
        check_axes(op, in_sizes, out_sizes, axes)
        check_filter(op, self.filter)
        self._check_conversion(op)
        if self.align_corners and (self.box is not None or self.filter in ("nearest", "area")):
            rival = f"filter {self.filter!r}" if self.box is None else "a box"
            raise ValueError(f"{op}: align_corners True has no meaning with {rival}")
        new_sizes = integer_for_each(op, "size", [out_sizes[axis] for axis in axes], len(axes), 1)
        sizes = [(in_sizes[axis], size) for axis, size in zip(axes, new_sizes, strict=True)]
        if self.box is None:
            return placed(axes, [self._table(op, n, m, None) if m != n else None for n, m in sizes])

        box = tuple(zip(self.box[::2], self.box[1::2], strict=False))
        tables = []
        for (n, m), (start, stop) in zip(sizes, one_for_each(op, "box", box, len(axes)), strict=True):
            if not 0 <= start < stop <= n:
                raise ValueError(
                    f"{op}: box {box} must have 0 <= start < stop <= {n}, the axis's size, in {(start, stop)}"
                )
            tables.append(self._table(op, n, m, (start, stop)))
        return placed(axes, tables)

    def _check_conversion(self, op: str) -> None:
        source, target = self.conversion()
        if source != target and target not in AVERAGED:
            raise TypeError(f"{op}: dtype {target} is neither that of x nor one of {', '.join(AVERAGED)}")
        if source != target and source not in (*AVERAGED, "bool"):
            raise TypeError(f"{op}: dtype {target} needs x to be one of bool, {', '.join(AVERAGED)}, not {source}")

    def _table(self, op: str, n: int, m: int, box: tuple[float, float] | None) -> TableSpec:
        start, stop = box or (0, n)
        if start == int(start) and stop == int(stop):
            start, stop = int(start), int(stop)  # integers make the grid exact
        if self.filter == "area" and stop - start == n and n % m == 0:
            return TableSpec(adaptive_taps, n, m)
        if self.filter == "area":
            return TableSpec(coverage_taps, n, m, (start, stop))
        grid = Grid.of_box(start, stop, m)
        if self.filter == "nearest":
            return TableSpec(rounded_taps, n, m, (grid, "half up"))
        filter = NAMED[self.filter] if isinstance(self.filter, str) else guarded(op, self.filter)
        if box:
            return TableSpec(filtered_taps, n, m, (grid, filter, grid.filter_width(self.antialias), False))
        aligned = self.align_corners
        resizing = Resizing(filter, self.antialias, has_corners_ratio=aligned, starts_at_corner=aligned)
        return TableSpec(resized_taps, n, m, (resizing,))
