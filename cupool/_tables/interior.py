"""The rule that a resampling table follows away from the edges, by which a kernel can do without the table."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from . import pooling, resampling, zoom
from .filters import LINEAR, Filter
from .resampling import Grid, Rounding
from .spec import TableSpec, part_of_table
from .splines import smoothed_spline


class Interior(NamedTuple):
    """Each output weighs the inputs that are closer to its centre than `radius`, and normalises the weights.

    Distances are in the grid's units. The weight at distance d is ``filter(d / width)`` or, with no filter, the
    trapezoid ``min(radius - abs(d), width)``. A radius of half an input selects the nearest one, with ties going up.
    """

    grid: Grid
    radius: float
    width: float
    filter: Filter | None = None
    #: Instead, output i selects input ``(i + start) * step``, which is computed in float32 and rounded down.
    rounds_to_float32: bool = False

    def outputs_inside(self, in_size: int, out_size: int) -> range:
        """Those that no border can touch, nor any other output that shares an input with them."""
        start, step, unit = self.grid
        margin = 5 * self.radius + 4 * unit
        first, last = -((start - margin) // step), ((in_size - 1) * unit - margin - start) // step
        return range(max(int(first), 1), min(int(last), out_size - 1))


def interior_of(spec: TableSpec) -> Interior | None:
    """Of a steady table, if it has such a rule."""
    build, in_size, out_size, options = spec
    if build is part_of_table:
        whole, (outputs, inputs) = interior_of(options[0]), options[1:]
        if whole is None or whole.rounds_to_float32:
            return None
        start, step, unit = whole.grid
        return whole._replace(grid=Grid(start + outputs.start * step - inputs.start * unit, step, unit))
    if build is resampling.resized_taps:
        return _filtered(*options[0].sampling(in_size, out_size)[:3])
    if build is resampling.filtered_taps:
        return _filtered(*options[:3])
    if build is zoom.zoomed_taps and options[0].order > 0:
        return _zoomed(in_size, out_size, *options)
    if build is resampling.coverage_taps:
        grid = Grid.of_box(options[0], options[1], out_size)
        return Interior(grid, (grid.step + grid.unit) / 2, min(grid.step, grid.unit))
    if build is pooling.adaptive_taps:  # Every input that an output covers at all has the same weight.
        return Interior(Grid.of_pixel_centres(in_size, out_size), in_size + out_size, 1)
    if build is resampling.rounded_taps:
        return _rounded(*options)
    return _nearest(in_size, out_size, *options) if build is resampling.nearest_taps else None


def _filtered(grid: Grid, filter: Filter, width: float) -> Interior:
    return Interior(grid, filter.support * width, width, None if filter is LINEAR else filter)


def _zoomed(padded_size: int, out_size: int, zooming: zoom.Zooming) -> Interior:
    grid = zooming.grid(padded_size - 2 * zooming.padding, out_size).padded(zooming.padding)
    filter = smoothed_spline(zooming.filter, zooming.order, zooming.gaussian) if zooming.radius else zooming.filter
    return _filtered(grid, filter, grid.unit)


def _rounded(grid: Grid, rounding: Rounding) -> Interior | None:
    start, step, unit = grid
    if not all(float(each).is_integer() for each in grid):
        return None  # Which input a tie gets would depend on the order of the arithmetic.
    shift = {"down": -unit / 2, "up": unit / 2 - 0.25, "half down": -0.25, "half up": 0}[rounding]
    return Interior(Grid(start + shift, step, unit), unit / 2, unit)


def _nearest(in_size: int, out_size: int, scale_factor: float | None, from_centre: bool) -> Interior | None:
    if max(in_size, out_size) < resampling.FLOAT32_AXIS_LIMIT:
        scale = float(np.float32(in_size / out_size if scale_factor is None else 1 / scale_factor))
        return Interior(Grid(from_centre / 2, scale, 1), 0.5, 1, rounds_to_float32=True)
    inputs, outputs = resampling.size_ratio(in_size, out_size, scale_factor, align_corners=False)
    return _rounded(Grid(from_centre * inputs, 2 * inputs, 2 * outputs), "down")
