"""Tables in which one output has so many taps that only a piece of its run is weighed at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Protocol

import numpy as np

from .filters import Filter
from .interior import Interior, interior_of
from .periods import is_steady
from .pillow import FILTERS, Resampling, pillow_reach, pillow_taps, pillow_weights
from .ragged import ONE, in_fixed_point
from .resampling import check_sums, coverage_taps, filtered_taps, resized_taps
from .spec import TableSpec, part_of_table
from .taps import Floats
from .zoom import Zooming, smoothed_weights, zoomed_positions, zoomed_taps

# A stretch of outputs has a dozen runs or more, so from this length on it is too large.
_SHORTEST_RUN = 2**15
# That holds where an input is in up to so many runs. A stretch of the backward grows with any more, as a spline has.
_USUAL_OVERLAP = 6
# So many weights are made at once, which keeps them in the cache.
_WEIGHTS_AT_ONCE = 2**15
# The weights that were made first stay for later runs, up to as many bytes as a table that is kept whole.
_MOST_KEPT_BYTES = 30 * 2**20


class _Rule(Protocol):
    def run(self, output: int) -> range:
        """Its inputs, of which the outer ones may have no weight. Neither end moves back for a later output."""

    def weights(self, output: int, inputs: range) -> Floats:
        """Of some inputs in its run."""


@dataclass
class LongRuns:
    """The part of a general table between some of its outputs and some of its inputs, both counted from 0 here."""

    rule: _Rule
    outputs: range
    inputs: range
    _kept: dict[tuple[int, range], Floats] = field(default_factory=dict)
    _kept_bytes: int = 0

    def run(self, output: int) -> range:
        whole = self.rule.run(self.outputs[output])
        return overlap(shifted(whole, -self.inputs.start), range(len(self.inputs)))

    @property
    def taps(self) -> int:
        """About how many there are."""
        return len(self.outputs) * len(self.run(len(self.outputs) // 2))

    @property
    def nbytes(self) -> int:
        """About the most that it keeps."""
        return min(2 * self.taps * np.dtype(np.float64).itemsize, _MOST_KEPT_BYTES)

    def span(self, outputs: range) -> range:
        return range(self.run(outputs[0]).start, self.run(outputs[-1]).stop)

    def readers(self, inputs: range) -> range:
        outputs = range(len(self.outputs))
        start = bisect_left(outputs, True, key=lambda i: self.run(i).stop > inputs.start)
        return range(start, bisect_left(outputs, True, start, key=lambda i: self.run(i).start >= inputs.stop))

    def pieces(self, outputs: range, inputs: range) -> Iterator[tuple[int, range, Floats]]:
        """The taps of these outputs among these inputs. Each piece is an output, some inputs, and their weights."""
        for output in overlap(self.readers(inputs), outputs):
            for piece in in_pieces(overlap(self.run(output), inputs), _WEIGHTS_AT_ONCE):
                if (weights := self._kept.get((output, piece))) is None:
                    weights = self.rule.weights(self.outputs[output], shifted(piece, self.inputs.start))
                    if self._kept_bytes + weights.nbytes <= self.nbytes:
                        self._kept[output, piece] = weights
                        self._kept_bytes += weights.nbytes
                yield output, piece, weights

    def in_fixed_point(self) -> LongRuns:
        """With each weight rounded as Pillow does for bytes."""
        assert isinstance(self.rule, _Pillows)
        return LongRuns(replace(self.rule, is_fixed_point=True), self.outputs, self.inputs)


def overlap(one: range, other: range) -> range:
    """The part of `one` that lies in `other`, or else an empty range at the nearer end of `other`."""
    start = min(max(one.start, other.start), other.stop)
    return range(start, max(min(one.stop, other.stop), start))


def shifted(span: range, by: int) -> range:
    return range(span.start + by, span.stop + by)


def in_pieces(span: range, length: int) -> Iterator[range]:
    """Cut at the multiples of `length`."""
    for start in range(span.start - span.start % length, span.stop if span else 0, length):
        if piece := range(max(start, span.start), min(start + length, span.stop)):
            yield piece


def long_runs_of(
    spec: TableSpec, faster: Callable[[Filter], Filter] | None = None, is_backward: bool = False
) -> LongRuns | None:
    """The table, if it is a filter's and too large to be built even a few outputs at a time.

    `faster` may give another function for a filter, which only gets distances within the support.
    """
    build, in_size, out_size, options = spec
    if build is part_of_table:
        whole, (outputs, inputs) = long_runs_of(options[0], faster, is_backward), options[1:]
        return whole and LongRuns(
            whole.rule, whole.outputs[outputs.start : outputs.stop], whole.inputs[inputs.start : inputs.stop]
        )
    if in_size < _SHORTEST_RUN:
        return None
    rule: _Rule
    if build is zoomed_taps and 2 * options[0].radius >= _SHORTEST_RUN and is_steady(spec):
        rule = _Smoothed(options[0], in_size, out_size)
    elif build is pillow_taps and options[2] in FILTERS and options[3]:
        rule = _Pillows(in_size, *options[:3])
        if 2 * FILTERS[rule.resample].support * rule.step < _SHORTEST_RUN:
            return None
    elif build in (resized_taps, filtered_taps, coverage_taps) and (interior := interior_of(spec)):
        (start, step, unit), radius = interior.grid, interior.radius
        all_touch_the_axis = -radius < start and start + (out_size - 1) * step < (in_size - 1) * unit + radius
        growth = max(2 * radius / step / _USUAL_OVERLAP, 1) if is_backward and step >= unit else 1
        if 2 * radius * growth < _SHORTEST_RUN * unit or step < 0 or not all_touch_the_axis:
            return None
        if interior.filter and faster:
            interior = interior._replace(filter=faster(interior.filter))
        clamps = options[0].clamps if build is resized_taps else build is filtered_taps and options[3]
        rule = _Filtered(interior, in_size, clamps)
    else:
        return None
    return LongRuns(rule, range(out_size), range(in_size))


@cache
def _ramp(length: int) -> Floats:
    return np.arange(length, dtype=np.float64)


@dataclass
class _Filtered:
    """As `filtered_taps`."""

    interior: Interior
    size: int
    clamps: bool
    _sums: dict[int, tuple[float, float, float]] = field(default_factory=dict)

    def run(self, output: int) -> range:
        return overlap(self._reach(output), range(self.size))

    def weights(self, output: int, inputs: range) -> Floats:
        before, inside, after = self._sums.get(output) or self._sums.setdefault(output, self._sums_of(output))
        weights = self._raw(output, inputs)
        weights[0] += before * (inputs.start == 0)
        weights[-1] += after * (inputs.stop == self.size)
        weights *= 1 / (before + inside + after)
        return weights

    def _centre(self, output: int) -> float:
        return self.interior.grid.start + output * self.interior.grid.step

    def _reach(self, output: int) -> range:
        """As `reach_of`."""
        centre, radius, unit = self._centre(output), self.interior.radius, self.interior.grid.unit
        return range(int((centre - radius) // unit) + 1, -int(-(centre + radius) // unit))

    def _sums_of(self, output: int) -> tuple[float, float, float]:
        """Of its weights before, inside and after the axis."""
        sums, largest, reach = np.zeros(3), np.zeros(1), self._reach(output)
        sides = range(reach.start, 0), self.run(output), range(self.size, reach.stop)
        for side in (0, 1, 2) if self.clamps else (1,):
            for piece in in_pieces(sides[side], _WEIGHTS_AT_ONCE):
                weights = self._raw(output, piece)
                with np.errstate(over="ignore"):
                    sums[side] += weights.sum()
                largest[0] = max(largest[0], weights.max(), -weights.min())
        check_sums(sums.sum(keepdims=True), largest)
        return sums[0], sums[1], sums[2]

    def _raw(self, output: int, inputs: range) -> Floats:
        grid, radius, width, filter, _ = self.interior
        distances = _ramp(_WEIGHTS_AT_ONCE)[: len(inputs)] * grid.unit
        distances += inputs.start * grid.unit - self._centre(output)
        if filter:
            return np.require(filter.function(np.divide(distances, width, out=distances)), np.float64, "W")
        heights: Floats = np.subtract(radius, np.abs(distances, out=distances), out=distances)
        return heights if width >= radius else heights.clip(max=width, out=heights)


@dataclass
class _Smoothed:
    """As `zoomed_taps`, with a Gaussian."""

    zooming: Zooming
    padded_size: int
    out_size: int

    def run(self, output: int) -> range:
        padding = self.zooming.padding
        start, step, unit = self.zooming.grid(self.padded_size - 2 * padding, self.out_size)
        return shifted(range(2 * padding), int((start + output * step) // unit) + 1)

    def weights(self, output: int, inputs: range) -> Floats:
        zooming, size = self.zooming, self.padded_size - 2 * self.zooming.padding
        [positions], [weights] = zoomed_positions(self.padded_size, self.out_size, zooming, range(output, output + 1))
        return smoothed_weights(positions, weights, size, zooming, self._total, shifted(inputs, -zooming.padding))

    @cached_property
    def _total(self) -> float:
        pieces = in_pieces(range(-self.zooming.radius, self.zooming.radius + 1), _WEIGHTS_AT_ONCE)
        return float(sum(self.zooming.bell(piece).sum() for piece in pieces))


@dataclass
class _Pillows:
    """As `pillow_taps`."""

    size: int
    start: float
    step: float
    resample: Resampling
    is_fixed_point: bool = False
    _totals: dict[int, float] = field(default_factory=dict)

    def run(self, output: int) -> range:
        return range(*pillow_reach(self._centre(output), FILTERS[self.resample], self.step, self.size))

    def weights(self, output: int, inputs: range) -> Floats:
        if output not in self._totals:
            total = 0.0
            for piece in in_pieces(self.run(output), _WEIGHTS_AT_ONCE):
                total = np.concatenate([[total], self._raw(output, piece)]).cumsum()[-1]  # which adds in order
            self._totals[output] = total or 1
        weights = self._raw(output, inputs) / self._totals[output]
        return np.trunc(in_fixed_point(weights)) / ONE if self.is_fixed_point else weights

    def _centre(self, output: int) -> Floats:
        return np.asarray(self.start + (output + 0.5) * self.step)

    def _raw(self, output: int, inputs: range) -> Floats:
        positions = np.arange(inputs.start, inputs.stop)
        return pillow_weights(positions, self._centre(output), FILTERS[self.resample], self.step)
