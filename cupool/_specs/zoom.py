"""SciPy's zoom of every axis of an array, after a Gaussian where scikit-image has one."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Annotated

from .._base.dtypes import COMPLEX, FLOATS, sum_type
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._tables.borders import Border, bordered
from .._tables.spec import TableSpec
from .._tables.zoom import BORDERS, Zooming, zoomed_taps
from .axes import one_for_each
from .measurements import AnyDtypeSums, check_conversion, fill_of
from .spec import Flag, LinearSpec, Name, OptionalReals, TableSpecs


@dataclass(frozen=True)
class Zoom(AnyDtypeSums, LinearSpec):
    name = "zoom"
    has_axes = True
    rounds_away = True

    spline_order: Annotated[int, "int"]
    mode: Name
    fill: OptionalReals
    prefilter: Flag
    grid_mode: Flag
    sigmas: OptionalReals  # one for each axis
    in_dtype: Name
    out_dtype: Name

    def tables(self, op: str, in_sizes: Shape, out_sizes: Shape) -> TableSpecs:
        check_order_and_mode(op, self.spline_order, self.mode)
        sigmas = one_for_each(op, "anti_aliasing_sigma", self.sigmas or 0.0, len(in_sizes))
        if not all(0 <= sigma < AXIS_LIMIT for sigma in sigmas):
            raise ValueError(f"{op}: anti_aliasing_sigma {self.sigmas} must be at least 0, and finite")
        check_conversion(op, self.in_dtype, self.out_dtype, only_copies=self.spline_order == 0 and not any(sigmas))
        if min(out_sizes) < 0 or max(*in_sizes, *out_sizes) >= AXIS_LIMIT:
            raise ValueError(f"{op}: sizes {in_sizes} and {out_sizes} must be at least 0 and below 2**31")
        if 0 in out_sizes:
            return [None] * len(in_sizes)
        if 0 in in_sizes:
            raise ValueError(f"{op}: an array of shape {in_sizes} has no elements from which to make {out_sizes}")
        return [self._table(op, *axis) for axis in zip(in_sizes, out_sizes, sigmas, strict=True)]

    def _table(self, op: str, n: int, m: int, sigma: float) -> TableSpec | None:
        is_inexact = self.out_dtype in (*FLOATS, *COMPLEX)
        precision = sum_type(self.in_dtype, self.out_dtype) if is_inexact else "float64"
        zooming = Zooming(self.spline_order, self.mode, self.prefilter, self.grid_mode, sigma, precision)
        if n == m and not zooming.radius and (self.prefilter or self.spline_order < 2):
            return None
        padding, is_copy = zooming.padding, self.spline_order == 0 and not zooming.radius
        if n + 2 * padding >= AXIS_LIMIT:
            raise ValueError(f"{op}: an axis of {n} elements and its filter must span fewer than 2**31")
        if self.mode == "grid-constant" or (self.mode == "constant" and self.grid_mode and m > n):
            border = Border("constant", padding, padding, self._fill(op, is_inexact), is_made=is_copy)
        else:
            mode = BORDERS[self.mode]
            border = Border(mode, padding, padding, is_made=mode == "wrap" and not is_copy)
        return bordered(TableSpec(zoomed_taps, border.padded(n), m, (zooming,)), border)

    def _fill(self, op: str, is_inexact: bool) -> complex:
        """As in SciPy, an integer result takes any finite `cval`, and is clipped."""
        is_clipped = not is_inexact and self.out_dtype != "bool" and all(map(math.isfinite, self.fill or ()))
        return fill_of(op, "cval", self.fill, "float64" if is_clipped else self.out_dtype)


def check_order_and_mode(op: str, order: int, mode: str) -> None:
    if not 0 <= order <= 5:
        raise ValueError(f"{op}: order {order} must be from 0 to 5")
    if not isinstance(mode, str) or mode not in BORDERS:
        raise ValueError(f"{op}: mode {mode!r} is not one of {', '.join(BORDERS)}")
