"""Lower a very long axis a stretch at a time, so that its table never dwarfs the arrays.

Where the table repeats, one stretch serves the whole middle of the axis, whose repeats become a batch axis. Otherwise
the CPU computes the weights as it goes or, failing that, keeps some stretches and builds the others when it gets there.
Where a single element reaches too many others, `strips` takes over.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from ..._backends import built_in_table, is_on_cpu
from ..._backends.interface import NeedsNoTable, Step
from ..._base.dtypes import AVERAGED, FLOATS, STORAGE
from ..._base.layout import UNIT_AXIS, Axis, Geometry, merged, pixel_size
from ..._specs.labels import LabelSpec
from ..._tables.borders import folded, padding_of, padding_taps, unfolded
from ..._tables.dilated import DilatedTaps
from ..._tables.interior import interior_of
from ..._tables.long_runs import long_runs_of, shifted
from ..._tables.periods import is_steady, period, share_of_whole, with_its_windows
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps
from ..problem import Problem
from .blocks import View, ends_of, on_views, span_of
from .buffers import MOST_KEPT_BYTES, Buffer, Pass, given_table, in_passing
from .elementwise import conversion_pass

# An entry is an output or a weight, and takes about 20 bytes once it is prepared.
_MOST_KEPT_ENTRIES = MOST_KEPT_BYTES // 20
# From this length on, the CPU gains by the repeats even with a smaller table, unless there are many lines to share it.
_SHORTEST_REPEATED_AXIS, _MOST_LINES = 2**15, 16
# With up to so many channels, the CPU has a copy of the table for each, as if the axis were that much longer.
# That counts once they have more taps than the second-level cache holds.
_MOST_CHANNELS, _FEWEST_COPIED_TAPS = 4, 2**19
# A stretch that repeats stays in the cache. One that is built each time must outweigh the Python that builds it.
_REPEATED_ENTRIES, _PASSING_ENTRIES = 2**13, 2**17
# One period and the two ends, each of which may be as long, must be as small as a table that is kept.
_MOST_PERIOD_ENTRIES = _MOST_KEPT_ENTRIES // 4
# A stretch is at least this many times as long as a window, since it shares one window's inputs with its neighbour.
_WINDOWS_IN_STRETCH = 4
# Of the parts of a table that repeats, about so many differ. The others share their steps.
_DIFFERENT_PARTS = 4
# A transposed table has an entry for each input. With this many for each output, a stretch's few outputs have too many.
_FEWEST_SPREAD_INPUTS = 2**16
# Their gradients are then made in pieces that end where runs do, which are long only while an input is in few runs.
_MOST_OVERLAPPING_RUNS = 128

Lower = Callable[[Problem, Buffer, Buffer], list[Pass]]


class _Stretch(NamedTuple):
    """The table between some outputs and some inputs, and how often it repeats at the given steps."""

    outputs: range
    inputs: range
    table: Any
    repeats: int = 1
    output_step: int = 0
    input_step: int = 0


def in_stretches(problem: Problem, source: Buffer, target: Buffer, is_backward: bool, lower: Lower) -> Pass | None:
    """One pass that runs what `lower` makes of each stretch. None where no axis is that long."""
    if max(*source.shape, *target.shape) * _MOST_CHANNELS < _SHORTEST_REPEATED_AXIS:
        return None
    on_cpu, gives_labels = is_on_cpu(problem.backend), isinstance(problem.spec, LabelSpec)
    for number, spec in enumerate(problem.tables):
        pixel = pixel_size(source.shape, problem.order, number)
        copies = pixel if on_cpu and pixel <= _MOST_CHANNELS else 1
        if not spec or max(spec[1:3]) * copies < _SHORTEST_REPEATED_AXIS:
            continue
        # The inputs of a border may move backwards, which only the backward minds. Labels have it folded in.
        if not (is_steady(spec) or spec.build is padding_taps or (gives_labels and padding_of(spec))):
            continue
        if on_cpu and is_backward and is_spread_by_runs(spec) and not spec.table().is_reduction:
            return _spread_by_runs(problem, number, source, target, lower, spec)
        if spec.out_size < 4 or (on_cpu and long_runs_of(unfolded(spec)[0])):  # Those are few, or else go in strips.
            continue
        axis = _LongAxis(problem, spec, is_backward)
        if axis.taps * copies < _FEWEST_COPIED_TAPS:
            copies = 1
        if max(spec[1:3]) * copies < _SHORTEST_REPEATED_AXIS:
            continue
        lowered = partial(_lowered, problem, number, source, target, is_backward, lower)
        share = share_of_whole(spec) if on_cpu else 1  # The other parts of its table are kept too.
        is_large = axis.entries > _MOST_KEPT_ENTRIES * share
        lines = math.prod(source.shape) // source.shape[number]
        entries = _REPEATED_ENTRIES // copies
        is_worth_repeating = is_large or (on_cpu and lines <= _MOST_LINES and axis.entries > 4 * entries)
        if is_worth_repeating and (stretches := axis.repeated(entries)):
            return Pass(_one_after_another(list(map(lowered, stretches))), (source, target))
        if is_large and on_cpu:
            # The more of a table would have to be built at each run, the more lines it takes to repay that.
            has_few_lines = lines * _MOST_KEPT_ENTRIES * share <= _MOST_LINES * axis.entries
            may_do_without = has_few_lines and problem.spec.dropped_axis() is None
            if may_do_without and (steps := _without_table(problem, number, source, target, axis, lowered)):
                return Pass(_one_after_another(steps), (source, target))
            ratio = period(spec)
            if ratio and ratio.denominator < spec.out_size:
                share = max(share, 1 / _DIFFERENT_PARTS)
            return Pass(in_passing(partial(axis.passing, lowered), int(MOST_KEPT_BYTES * share)), (source, target))
    return None


class _LongAxis:
    def __init__(self, problem: Problem, spec: TableSpec, is_backward: bool) -> None:
        self._backend, self._spec, self.is_backward = problem.backend, spec, is_backward
        # Two rows, since an output that lies right on an input has no other tap.
        two = range(spec.out_size // 2, spec.out_size // 2 + 2)
        middle, (first, stop) = self._rows(two), ends_of(with_its_windows(spec).rows(two))
        entries = 1 + (middle.longest if isinstance(middle, Taps) and middle.step else 0)
        # A transposed table has an entry for each input, and so has the order in which a dilation reads them.
        has_inputs = is_backward or isinstance(middle, DilatedTaps)
        self.entries = entries * spec.out_size + has_inputs * spec.in_size
        self._reach = int((stop - first).max(initial=1)) + 2
        self.taps = (self._reach - 2) * spec.out_size
        self._overlap = self._reach * spec.out_size // spec.in_size + 1  # in outputs
        self._fewest_outputs = _WINDOWS_IN_STRETCH * self._overlap
        if not is_backward:  # Sharing a few inputs costs little, however many outputs they make.
            self._fewest_outputs = min(self._fewest_outputs, _WINDOWS_IN_STRETCH * self._reach)
            # Reading inputs twice is better than holding many long runs of weights, or very many windows.
            most_entries = _MOST_PERIOD_ENTRIES if entries > 1 else max(_PASSING_ENTRIES, self._overlap // 2)
            self._fewest_outputs = min(self._fewest_outputs, most_entries // entries + 1)

    def repeated(self, entries: int) -> list[_Stretch] | None:
        """The two ends, and between them a stretch of about so many entries that repeats."""
        _, in_size, out_size, _ = self._spec
        plain, border = padding_of(self._spec) or (self._spec, None)
        ratio = period(plain)
        if ratio is None or (border and max(border.before, border.after) > self._reach):
            return None
        size = self.outputs_for(entries)
        size += -size % ratio.denominator
        is_too_large = is_on_cpu(self._backend) and size > self.outputs_for(_MOST_PERIOD_ENTRIES)
        if 4 * size > out_size or is_too_large:
            return None
        start, step = (out_size - size) // 2, int(size * ratio)
        middle = self.stretch(start, start + size)
        touched = span_of(self._rows(middle.outputs))
        # The repeats stay a window away from the edges, and leave some outputs to each end.
        before = min((touched.start - self._reach) // step, (middle.outputs.start - 1) // size)
        after = min((in_size - touched.stop - self._reach) // step, (out_size - middle.outputs.stop - 1) // size)
        if min(before, after) < 0 or not touched:
            return None
        longest_end = max(start - before * size, out_size - start - (after + 1) * size)
        if is_on_cpu(self._backend) and longest_end > 2 * (size + self._overlap) + self.outputs_for(_PASSING_ENTRIES):
            return None  # as far padding makes it
        middle = self.stretch(start - before * size, start - (before - 1) * size)
        return [
            self.stretch(0, start - before * size),
            middle._replace(repeats=before + 1 + after, output_step=size, input_step=step),
            self.stretch(start + (after + 1) * size, out_size),
        ]

    def passing(self, lowered: Callable[[_Stretch], Step], skipped: int) -> Iterator[Step]:
        size, out_size = self.outputs_for(_PASSING_ENTRIES), self._spec.out_size
        for start in range(skipped * size, out_size, size):
            yield lowered(self.stretch(start, min(start + size, out_size)))

    def outputs_for(self, entries: int) -> int:
        return max(entries * self._spec.out_size // self.entries, self._fewest_outputs)

    def stretch(self, start: int, stop: int) -> _Stretch:
        """Forward, it makes these outputs. Backward, it makes the gradients from output `start`'s first input on."""
        _, in_size, out_size, _ = self._spec
        if not self.is_backward:
            table = self._rows(range(start, stop))
            inputs = span_of(table) or range(1)
            return _Stretch(range(start, stop), inputs, table.cropped(inputs))
        margin = 2 * self._overlap
        while True:
            outputs = range(max(start - margin, 0), min(stop + margin, out_size))
            table = self._rows(outputs)
            first = (table.windows if isinstance(table, DilatedTaps) else table).first
            low = int(first[start - outputs.start]) if start else 0
            high = int(first[stop - outputs.start]) if stop < out_size else in_size
            has_all_before = outputs.start == 0 or first[0] + 2 * self._reach <= low
            if has_all_before and (outputs.stop == out_size or first[-1] - self._reach >= high):
                return _Stretch(outputs, range(low, high), table.cropped(range(low, max(high, low + 1))))
            margin *= 2

    def _rows(self, outputs: range) -> Any:
        plain, border = padding_of(self._spec) or (self._spec, None)
        table = built_in_table(self._backend, plain, outputs) or plain.rows(outputs)
        return folded(table, border, self._spec.in_size) if border else table


def _lowered(
    problem: Problem, axis: int, source: Buffer, target: Buffer, is_backward: bool, lower: Lower, stretch: _Stretch
) -> Step:
    """A step on the whole arrays that makes the stretch's part of the target. The repeats become axis 0."""
    outputs, inputs, table, repeats, output_step, input_step = stretch
    if not inputs:
        return Step(lambda *_: None)
    if is_backward and repeats == 1 and len(inputs) - len(read := span_of(table) or range(1)) > _PASSING_ENTRIES:
        inside = _Stretch(outputs, shifted(read, inputs.start), table.cropped(read))  # A box leaves the others unread.
        unread = filter(None, (inputs[: read.start], inputs[read.stop :]))
        zeros = [_zeros(problem, axis, source, target, each) for each in unread]
        return _one_after_another([_lowered(problem, axis, source, target, True, lower, inside), *zeros])

    def resized(shape: tuple[int, ...], size: int) -> tuple[int, ...]:
        return (repeats, *shape[:axis], size, *shape[axis + 1 :])

    def view(buffer: Buffer, part: range, step: int) -> View:
        stride = buffer.strides[axis]
        viewed = Buffer(resized(buffer.shape, len(part)), (step * stride, *buffer.strides), buffer.dtype)
        return View(viewed, buffer, part.start * stride * STORAGE[buffer.dtype].itemsize)

    order = [number + 1 for number in problem.order]
    order.insert(problem.order.index(axis), 0)
    spec = TableSpec(given_table, len(inputs), len(outputs), (table,))
    part = replace(
        problem,
        in_shape=resized(problem.in_shape, len(inputs)),
        out_shape=resized(problem.out_shape, len(outputs)),
        order=tuple(order),
        tables=(None, *problem.tables[:axis], spec, *problem.tables[axis + 1 :]),
    )
    of_source, of_target = [(inputs, input_step), (outputs, output_step)][:: -1 if is_backward else 1]
    views = view(source, *of_source), view(target, *of_target)
    return on_views(views, lower(part, views[0].buffer, views[1].buffer)).step


def _zeros(problem: Problem, axis: int, source: Buffer, target: Buffer, inputs: range) -> Step:
    """The gradients of inputs that no output reads."""
    view = View.of_strip(target, axis, inputs)
    fill = conversion_pass(problem, view.buffer, view.buffer, "fill", constant=0)
    return on_views([View(source, source), view], [fill]).step


def _one_after_another(steps: list[Step]) -> Step:
    def run(*arguments: Any) -> None:
        for step in steps:
            step.run(*arguments)

    return Step(run, sum(step.table_size for step in steps), max(step.scratch_size for step in steps))


def _without_table(
    problem: Problem, number: int, source: Buffer, target: Buffer, axis: _LongAxis, lowered: Callable[[_Stretch], Step]
) -> list[Step] | None:
    """The middle by its rule, and the two ends by tables."""
    spec, *others = filter(None, problem.tables)
    has_kernel = source.dtype == target.dtype or (source.dtype in AVERAGED and target.dtype in FLOATS)
    plain, border = padding_of(spec) or (spec, None)
    rule = interior_of(
        plain.part(range(spec.out_size), shifted(range(spec.in_size), border.before)) if border else spec
    )
    if others or not has_kernel or not isinstance(problem.backend, NeedsNoTable) or not rule:
        return None
    middle = rule.outputs_inside(spec.in_size, spec.out_size)
    if spec.out_size - len(middle) > min(spec.out_size // 2, axis.outputs_for(2 * _MOST_PERIOD_ENTRIES)):
        return None
    ends = axis.stretch(0, middle.start), axis.stretch(middle.stop, spec.out_size)
    made = range(ends[0].inputs.stop, ends[1].inputs.start) if axis.is_backward else middle
    axes = list(map(Axis, source.shape, target.shape, source.strides, target.strides))
    batch = merged([axes[each] for each in problem.order if each != number])
    geometry = Geometry(tuple(batch), UNIT_AXIS, axes[number], UNIT_AXIS, source.dtype, target.dtype)
    votes = isinstance(problem.spec, LabelSpec) and 2 * rule.radius > rule.grid.unit  # A single tap is a copy.
    step = problem.backend.resample_without_table(geometry, rule, axis.is_backward, made, votes) if made else None
    return step and [step, *map(lowered, ends)]


def is_spread_by_runs(spec: TableSpec) -> bool:
    """Whether a few outputs, whose runs overlap little, each have too many inputs for a transposed table."""
    if spec.in_size <= max(_MOST_KEPT_ENTRIES, _FEWEST_SPREAD_INPUTS * spec.out_size):
        return False
    table = spec.table()
    return isinstance(table, Taps) and int(table.count.sum()) <= _MOST_OVERLAPPING_RUNS * spec.in_size


def _pieces(table: Taps) -> list[tuple[range, range]]:
    """The outputs and the inputs of each. Together they have every input, and none has the end of a run inside."""
    first, stop = ends_of(table)
    first, stop = np.minimum.accumulate(first[::-1])[::-1], np.maximum.accumulate(stop)
    pieces = []
    for low, high in pairwise(sorted({0, table.in_size, *first.tolist(), *stop.tolist()})):
        outputs = range(np.searchsorted(stop, low, "right"), np.searchsorted(first, high))
        needs_table = len(outputs) > 1 or (outputs and table.step)
        count = -(-(high - low) * len(outputs) // _PASSING_ENTRIES) if needs_table else 1
        cuts = dict.fromkeys(low + (high - low) * number // count for number in range(count + 1))
        pieces += [(outputs, range(*ends)) for ends in pairwise(cuts)]
    return pieces


def _spread_by_runs(problem: Problem, axis: int, source: Buffer, target: Buffer, lower: Lower, spec: TableSpec) -> Pass:
    """A backward in which each piece makes the gradients of its inputs. Most are a broadcast or a fill."""
    pieces = _pieces(spec.table())

    def gradients(skipped: int) -> Iterator[Step]:
        for outputs, inputs in pieces[skipped:]:
            if outputs:
                stretch = _Stretch(outputs, inputs, spec.part(outputs, inputs).table())
                yield _lowered(problem, axis, source, target, True, lower, stretch)
            else:
                yield _zeros(problem, axis, source, target, inputs)

    return Pass(in_passing(gradients, MOST_KEPT_BYTES), (source, target))
