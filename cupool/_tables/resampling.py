"""Where a resized axis puts its outputs, and which inputs a filter reaches from there."""

from __future__ import annotations

from fractions import Fraction
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np

from .._base.limits import check_table_fits
from .filters import Filter
from .taps import Floats, Ints, Taps, output_indices

#: From here on float32 cannot hold i + 0.5.
FLOAT32_AXIS_LIMIT = 2**23
# Small enough that coordinates on the longest axis stay inside int64.
_LARGEST_DENOMINATOR = 2**20
# A sum that is this small beside its largest term is zero but for rounding.
_CANCELLED = 1e-12

Rounding = Literal["down", "up", "half down", "half up"]


class UnusableWeightsError(ValueError):
    """An output's weights cannot be normalised. A front end rewords this in the terms of its own arguments."""


class Grid(NamedTuple):
    """Output i is centred on input ``(start + i * step) / unit``. Integer fields make that exact."""

    start: float
    step: float
    unit: float

    @classmethod
    def of_pixel_centres(cls, inputs: float, outputs: float) -> Grid:
        """The axes share their leading edge, and so many `inputs` are as long as so many `outputs`."""
        return cls(inputs - outputs, 2 * inputs, 2 * outputs)

    @classmethod
    def of_box(cls, start: float, stop: float, outputs: int) -> Grid:
        """So many `outputs` share the stretch between two edges."""
        return cls(2 * outputs * start + (stop - start) - outputs, 2 * (stop - start), 2 * outputs)

    @classmethod
    def of_corners(cls, inputs: float, outputs: float) -> Grid:
        """The axes share their first centre, and so many `inputs` are as long as so many `outputs`."""
        return cls(0, inputs, outputs)

    def padded(self, before: int) -> Grid:
        """The same centres, on an axis that starts so many inputs earlier."""
        return self._replace(start=self.start + before * self.unit)

    def overhang(self, in_size: int, out_size: int, radius: float) -> tuple[int, int]:
        """How many positions before and after the axis are closer to a centre than `radius` of the grid's units."""
        first, last = self.start - radius, self.start + (out_size - 1) * self.step + radius
        return max(-int(first // self.unit) - 1, 0), max(-int(-last // self.unit) - in_size, 0)

    def filter_width(self, antialias: bool) -> float:
        return self.step if antialias and self.step > self.unit else self.unit


def size_ratio(in_size: int, out_size: int, scale_factor: float | None, align_corners: bool) -> tuple[float, float]:
    """(inputs, outputs) of equal length, as integers wherever that is possible."""
    if align_corners:
        return (in_size - 1, out_size - 1) if out_size > 1 else (0, 1)
    return (in_size, out_size) if scale_factor is None else _factors_ratio(scale_factor)


@lru_cache(maxsize=256)
def _factors_ratio(scale_factor: float) -> tuple[float, float]:
    """A factor such as 1/3 or 0.2 stands for its fraction, whose grid meets input centres exactly."""
    fraction = Fraction(scale_factor).limit_denominator(_LARGEST_DENOMINATOR)
    if float(fraction) == scale_factor:
        return fraction.denominator, fraction.numerator
    return 1.0, scale_factor


def nearest_taps(
    in_size: int, out_size: int, scale_factor: float | None, from_centre: bool, outputs: range | None = None
) -> Taps:
    """Copy the input under each output's leading edge, or under its centre.

    The position is rounded to float32, as torch rounds it, so that a trained model keeps its output.
    """
    i = output_indices(out_size, outputs)
    if max(in_size, out_size) >= FLOAT32_AXIS_LIMIT:
        inputs, per_outputs = size_ratio(in_size, out_size, scale_factor, align_corners=False)
        position = (2 * i + from_centre) * inputs // (2 * per_outputs)
    else:
        scale = np.float32(in_size / out_size if scale_factor is None else 1 / scale_factor)
        position = (i.astype(np.float32) + np.float32(from_centre / 2)) * scale
    return Taps.selecting(np.minimum(position.astype(np.int64), in_size - 1), in_size)


def rounded_taps(in_size: int, out_size: int, grid: Grid, rounding: Rounding, outputs: range | None = None) -> Taps:
    """Copy the input to which each output's centre rounds."""
    centre = grid.start + output_indices(out_size, outputs) * grid.step
    below, rest = centre // grid.unit, centre % grid.unit
    is_up = {"down": rest < 0, "up": rest > 0, "half down": 2 * rest > grid.unit, "half up": 2 * rest >= grid.unit}
    return Taps.selecting((below + is_up[rounding]).clip(0, in_size - 1).astype(np.int64), in_size)


def coverage_taps(in_size: int, out_size: int, start: float, stop: float, outputs: range | None = None) -> Taps:
    """Weigh each input by how much of it an output's share of `start` to `stop` covers."""
    i = output_indices(out_size, outputs)
    # In parts of which an input has `out_size`, so that whole numbers stay whole.
    low, high = (start * out_size + edge * (stop - start) for edge in (i, i + 1))
    first = np.minimum(low // out_size, in_size - 1).astype(np.int64)
    inputs = _runs(first, np.maximum(-(-high // out_size), first + 1).astype(np.int64))
    covered = np.minimum(high[:, None], (inputs + 1) * out_size) - np.maximum(low[:, None], inputs * out_size)
    weights = np.where(inputs < in_size, covered.clip(min=0), 0.0)
    weights[~weights.any(axis=1), 0] = 1  # a share too thin for float64 still lies in its input
    return Taps.general(first, _normalised(weights), in_size)


def filtered_taps(
    in_size: int, out_size: int, grid: Grid, filter: Filter, width: float, clamps: bool, outputs: range | None = None
) -> Taps:
    """Weigh by the filter, stretched to `width` of the grid's units, and renormalise.

    A tap beyond an edge is dropped or, with `clamps`, reads the element at that edge.
    """
    centre = grid.start + output_indices(out_size, outputs) * grid.step
    first, stop = reach_of(centre, filter.support * width, grid.unit)
    if not clamps:
        first, stop = np.maximum(first, 0), np.minimum(stop, in_size)
    inputs, weights = _weigh(first, stop, centre, grid.unit, width, filter)
    if clamps:
        first = first.clip(0, in_size - 1)
        row_starts = np.arange(0, weights.size, weights.shape[1]) - first
        slots = row_starts[:, None] + inputs.clip(0, in_size - 1)
        merged = np.bincount(slots.ravel(), weights.ravel(), weights.size)
        weights = np.asarray(merged, np.float64).reshape(weights.shape)
    return Taps.general(first, _normalised(weights), in_size)


def weighed_positions(centre: Ints | Floats, unit: float, width: float, filter: Filter) -> tuple[Ints, Floats]:
    """A row of positions around each centre on an endless axis, and the filter's normalised weights for them."""
    first, stop = reach_of(centre, filter.support * width, unit)
    positions, weights = _weigh(first, stop, centre, unit, width, filter)
    return np.minimum(positions, stop[:, None] - 1), _normalised(weights)


class Resizing(NamedTuple):
    """How a whole axis is filtered, whatever its sizes."""

    filter: Filter
    antialias: bool  # widen the filter to the outputs' spacing
    clamps: bool = False
    scale_factor: float | None = None
    has_corners_ratio: bool = False  # the first and last centres span as much of the outputs as of the inputs
    starts_at_corner: bool = False  # the axes share their first centre, not their leading edge

    def sampling(self, in_size: int, out_size: int) -> tuple[Grid, Filter, float, bool]:
        """The other arguments of `filtered_taps`."""
        filter, antialias, clamps, scale_factor, has_corners_ratio, starts_at_corner = self
        ratio = size_ratio(in_size, out_size, scale_factor, has_corners_ratio)
        grid = Grid.of_corners(*ratio) if starts_at_corner else Grid.of_pixel_centres(*ratio)
        return grid, filter, grid.filter_width(antialias), clamps


def resized_taps(in_size: int, out_size: int, resizing: Resizing, outputs: range | None = None) -> Taps:
    return filtered_taps(in_size, out_size, *resizing.sampling(in_size, out_size), outputs)


def _normalised(weights: Floats) -> Floats:
    with np.errstate(over="ignore"):
        sums = weights.sum(axis=1, keepdims=True)
    check_sums(sums, np.abs(weights).max(axis=1, keepdims=True))
    normalised: Floats = weights / sums
    return normalised


def check_sums(sums: Floats, largest: Floats) -> None:
    """Of each output's weights, beside the largest of their magnitudes."""
    is_usable = (np.abs(sums) > _CANCELLED * largest) & np.isfinite(sums)
    if not is_usable.all():
        raise UnusableWeightsError(
            f"resize: filter gives an output weights whose sum is {sums[~is_usable][0]:.3g}, but each output needs "
            "an input within the support, and a finite sum that is not zero"
        )


def reach_of(centre: Ints | Floats, radius: float, unit: float) -> tuple[Ints, Ints]:
    """First and stop of the inputs that are closer than `radius` to each centre."""
    first = (centre - radius) // unit + 1
    stop = -(-(centre + radius) // unit)
    return first.astype(np.int64), stop.astype(np.int64)


def _runs(first: Ints, stop: Ints) -> Ints:
    """A row of inputs from each `first` on, as long as the longest run."""
    longest = int((stop - first).max(initial=1))
    check_table_fits(len(first) * longest)
    return first[:, None] + np.arange(longest)


def _weigh(
    first: Ints, stop: Ints, centre: Ints | Floats, unit: float, width: float, filter: Filter
) -> tuple[Ints, Floats]:
    """A row of inputs from each `first` on, and the filter's weights for them: zero from `stop` on."""
    inputs = _runs(first, stop)
    weights = filter.function((inputs * unit - centre[:, None]) / width)
    return inputs, np.where(inputs < stop[:, None], weights, 0.0)
