"""Tables in which one output has so many taps that only a piece of its run is weighed at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .interior import Interior, interior_of
from .resampling import check_sums, coverage_taps, filtered_taps, reach_of, resized_taps
from .spec import TableSpec, part_of_table
from .taps import Floats, Ints, Taps

# A stretch of outputs has a dozen runs or more, so from this length on it is too large. A smaller table is kept whole.
_SHORTEST_RUN, _FEWEST_TAPS = 2**15, 2**20
#: Pieces end where runs do. So they are long only while an input is in few runs.
MOST_OVERLAPPING_RUNS = 128
# So many weights are summed at once, which keeps them in the cache.
_WEIGHTS_AT_ONCE = 2**14


@dataclass(frozen=True)
class LongRuns:
    """A part of a general table. It has the runs of a `Taps`, which may end in zeros, but no weights."""

    rule: Interior
    size: int  # of the whole axis
    clamps: bool  # whether a tap beyond an edge reads the element at that edge, and is not dropped
    outputs: range
    inputs: range

    step = 1
    is_selection = False

    @property
    def in_size(self) -> int:
        return len(self.inputs)

    @cached_property
    def first(self) -> Ints:
        return (self._reach[0] - self.inputs.start).clip(0, self.in_size)

    @cached_property
    def count(self) -> Ints:
        stop: Ints = (self._reach[1] - self.inputs.start).clip(0, self.in_size)
        return stop - self.first

    @property
    def longest(self) -> int:
        return int(self.count.max())

    def piece(self, outputs: range, inputs: range) -> Taps:
        """The table between these outputs and these inputs, which are in the run of each."""
        rows, whole = slice(outputs.start, outputs.stop), self.inputs[inputs.start : inputs.stop]
        weights, (before, inside, after) = self._weights(self._centres[rows, None], whole), self._sums[rows].T
        weights[:, 0] += before * (whole.start == 0)
        weights[:, -1] += after * (whole.stop == self.size)
        weights *= 1 / (before + inside + after)[:, None]
        return Taps.general(np.zeros(len(outputs), np.int64), weights, len(inputs))

    @cached_property
    def _centres(self) -> Floats:
        return self.rule.grid.start + np.arange(self.outputs.start, self.outputs.stop) * self.rule.grid.step

    @cached_property
    def _reach(self) -> tuple[Ints, Ints]:
        return reach_of(self._centres, self.rule.radius, self.rule.grid.unit)

    @cached_property
    def _sums(self) -> Floats:
        """Of each output's weights before, inside and after the axis."""
        sums, largest = np.zeros((len(self.outputs), 3)), np.zeros(len(self.outputs))
        for i, (centre, first, stop) in enumerate(zip(self._centres, *self._reach, strict=True)):
            sides = range(first, 0), range(max(first, 0), min(stop, self.size)), range(self.size, stop)
            for side in (0, 1, 2) if self.clamps else (1,):
                for start in range(0, len(sides[side]), _WEIGHTS_AT_ONCE):
                    weights = self._weights(centre, sides[side][start : start + _WEIGHTS_AT_ONCE])
                    with np.errstate(over="ignore"):
                        sums[i, side] += weights.sum()
                    largest[i] = max(largest[i], np.abs(weights).max())
        check_sums(sums.sum(axis=1), largest)
        return sums

    def _weights(self, centres: Floats, inputs: range) -> Floats:
        grid, radius, width, filter, _ = self.rule
        distances = np.arange(inputs.start, inputs.stop) * grid.unit - centres
        if filter:
            return np.require(filter.function(distances / width), np.float64, "W")
        heights: Floats = np.minimum(radius - np.abs(distances.astype(np.float64)), width)
        return heights


def long_runs_of(spec: TableSpec) -> LongRuns | None:
    """The table, if it is a filter's and too large to be built even a few outputs at a time."""
    build, in_size, out_size, options = spec
    if in_size < _SHORTEST_RUN:
        return None
    if build is part_of_table:
        whole, (outputs, inputs) = long_runs_of(options[0]), options[1:]
        return whole and replace(
            whole, outputs=whole.outputs[outputs.start : outputs.stop], inputs=whole.inputs[inputs.start : inputs.stop]
        )
    if build not in (resized_taps, filtered_taps, coverage_taps) or not (rule := interior_of(spec)):
        return None
    (start, step, unit), radius = rule.grid, rule.radius
    taps = 2 * radius / unit
    if taps < _SHORTEST_RUN or out_size * min(taps, in_size) < _FEWEST_TAPS:
        return None
    all_touch_the_axis = -radius < start and start + (out_size - 1) * step < (in_size - 1) * unit + radius
    if not all_touch_the_axis or (out_size > MOST_OVERLAPPING_RUNS and 2 * radius > MOST_OVERLAPPING_RUNS * step):
        return None
    clamps = options[0].clamps if build is resized_taps else build is filtered_taps and options[3]
    return LongRuns(rule, in_size, clamps, range(out_size), range(in_size))
