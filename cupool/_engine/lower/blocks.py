"""Cut a result into blocks, each of which reads a view of the source, and pad those that reach beyond its edge."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._backends.interface import Memory, Step
from ..._base.dtypes import STORAGE
from ..._base.layout import Order, Shape
from ..._specs.spec import TableSpecs
from ..._tables.borders import Border, padding_of, unfolded
from ..._tables.dilated import DilatedTaps
from ..._tables.long_runs import in_pieces
from ..._tables.periods import in_whole_periods, is_steady, period, with_its_windows
from ..._tables.resampling import rounded_taps
from ..._tables.spec import TableSpec, part_of_table
from ..._tables.taps import Ints
from .buffers import MOST_KEPT_BYTES, Buffer, Pass, cached_table, in_passing, in_sequence, is_long

#: A range along each axis.
Box = tuple[range, ...]

# Copying this many elements takes less time than the launches for the strips along their edges.
_PADDED_WHOLE = 2**16
# A block is halved only if each half reads at most this share of its inputs, which bounds the work done twice.
_LARGEST_SHARE_OF_A_HALF = 0.65
# The table that pads a block along a long axis takes about 100 bytes for each element while it is built.
_LONGEST_PADDED = 2**18
#: A table with more outputs than this is not built just to be looked at, since it could dwarf the arrays.
LONGEST_BUILT, _TYPICAL_ROWS = 2**16, 64
# Nor is one that has a weight for each of this many inputs, unless its outputs are too few to have a middle.
_MOST_WEIGHED_INPUTS, _FEWEST_OUTPUTS = 2**18, 32


class View(NamedTuple):
    """Elements of another buffer."""

    buffer: Buffer
    whole: Buffer
    offset: int = 0  # in bytes

    @classmethod
    def of_box(cls, whole: Buffer, box: Box) -> View:
        offset = sum(span.start * stride for span, stride in zip(box, whole.strides, strict=True))
        return cls(Buffer(shape_of(box), whole.strides, whole.dtype), whole, offset * STORAGE[whole.dtype].itemsize)

    @classmethod
    def of_strip(cls, whole: Buffer, axis: int, span: range) -> View:
        return cls.of_box(whole, _replaced(tuple(map(range, whole.shape)), axis, span))


def on_views(views: Sequence[View], passes: Sequence[Pass]) -> Pass:
    """Passes between views as one between the whole buffers. Its temporaries become scratch, which passes share."""
    launch, scratch_size = in_sequence([view.buffer for view in views], passes)
    offsets = [view.offset for view in views]

    def run(*arguments: Any) -> None:
        addresses = list(map(advanced, arguments, offsets))
        launch(*addresses, *arguments[-2:])

    step = Step(run, sum(each.step.table_size for each in passes), scratch_size)
    return Pass(step, tuple(view.whole for view in views), sum(each.spared for each in passes))


def advanced(memory: Memory, offset: int) -> Memory:
    """So many bytes further on."""
    return (memory if isinstance(memory, int) else memory.ctypes.data) + offset if offset else memory


def shape_of(box: Box) -> Shape:
    return tuple(map(len, box))


def is_worth_strips(shape: Shape) -> bool:
    return math.prod(shape) > _PADDED_WHOLE


def is_long_and_steady(table: TableSpec) -> bool:
    if table.out_size > LONGEST_BUILT:
        return is_steady(table)
    has_many_inputs = table.in_size > _MOST_WEIGHED_INPUTS and table.out_size >= _FEWEST_OUTPUTS
    return has_many_inputs and is_steady(table) and getattr(_middle_rows(table), "step", 0) > 0


def typical_rows(table: TableSpec) -> Any:
    """The table or, of a long and steady one, a few rows from its middle, which are like all the others."""
    return _middle_rows(table) if is_long_and_steady(table) else cached_table(table)


def is_selection(table: TableSpec) -> bool:
    """Whether every output is a copy of one input. A long table is built a piece at a time, if at all."""
    if (table.options[0] if table.build is part_of_table else table).build is rounded_taps:
        return True
    is_in_pieces = table.out_size > LONGEST_BUILT or is_long_and_steady(table)
    if (is_in_pieces or table.out_size > _TYPICAL_ROWS**2) and not _middle_rows(table).is_selection:
        return False
    if is_in_pieces:
        return all(table.rows(piece).is_selection for piece in in_pieces(range(table.out_size), LONGEST_BUILT))
    return bool(cached_table(table).is_selection)


def _middle_rows(table: TableSpec) -> Any:
    count = min(max(_TYPICAL_ROWS * table.out_size // LONGEST_BUILT, 2), _TYPICAL_ROWS)
    return table.rows(range(table.out_size // 2, table.out_size // 2 + count))


class Reach:
    """Which positions the outputs along one axis read. Those of a padded axis may lie outside it."""

    def __init__(self, table: TableSpec | None, size: int) -> None:
        self.size = size
        self._plain: TableSpec | None
        self.border: Border | None
        self._plain, self.border = padding_of(table) or (table, None)
        self._before = self.border.before if self.border else 0
        if self._plain:
            self._first, self._stop = ends_of(typical_rows(self._plain))

    def inputs(self, outputs: range) -> range:
        if (plain := self._plain) is None:
            return outputs
        if len(self._first) == plain.out_size:
            part = slice(outputs.start, outputs.stop)
            first, stop = int(self._first[part].min()), int(self._stop[part].max())
        else:  # The runs of a steady table go back by less than their own length.
            margin = int((self._stop - self._first).max(initial=0)) + 2
            (first, *_), (stop, *_) = ends_of(plain.rows(outputs[:1]))[0], ends_of(plain.rows(outputs[-1:]))[1]
            first = max(int(first) - margin, 0) if first < plain.in_size else 0
            stop = min(int(stop) + margin, plain.in_size) if stop else plain.in_size
        return range(first - self._before, stop - self._before) if first < stop else range(1)

    def readers(self, inputs: range) -> range:
        """At least one output, and all those that read these positions."""
        outputs = range(self._plain.out_size if self._plain else self.size)
        start = bisect_left(outputs[:-1], True, key=lambda i: self.inputs(outputs[: i + 1]).stop > inputs.start)
        stop = bisect_left(outputs, True, start + 1, key=lambda i: self.inputs(outputs[i:]).start >= inputs.stop)
        return range(start, stop)

    def interior(self, out_size: int) -> range:
        """The outputs that read no padding."""
        if self.border is None:
            return range(out_size)
        start = bisect_left(range(out_size), True, key=lambda i: self.inputs(range(i, out_size)).start >= 0)
        return range(
            start, bisect_left(range(out_size), True, key=lambda i: self.inputs(range(i + 1)).stop > self.size)
        )

    def table(self, outputs: range, inputs: range) -> TableSpec | None:
        """A plain one, from the `inputs` to the `outputs`."""
        return self._plain and self._plain.part(outputs, range(inputs.start + self._before, inputs.stop + self._before))

    def is_inside(self, inputs: range) -> bool:
        return inputs.start >= 0 and inputs.stop <= self.size

    @cached_property
    def period(self) -> Fraction | None:
        return period(self._plain) if self._plain else None

    def contents(self, outputs: range, inputs: range) -> object:
        """Equal for parts of the table that its period makes equal."""
        if self._plain is None:
            return len(outputs)
        if self.period:
            first, stop = ends_of(typical_rows(with_its_windows(self._plain)))
            margin = 2 * int((stop - first).max()) + 2
            if margin <= inputs.start and inputs.stop <= self.size - margin:
                return len(outputs), len(inputs), inputs.start - outputs.start * self.period
        return outputs, inputs


class Tiling:
    """The blocks of a result: an interior and the strips around it, each halved until its temporaries are small."""

    def __init__(self, tables: TableSpecs, in_shape: Shape, out_shape: Shape, order: Order, is_on_cpu: bool) -> None:
        self.reaches = list(map(Reach, tables, in_shape))
        self._whole, self._order = tuple(map(range, out_shape)), order
        #: The axes whose tables must stay small too.
        self.long_axes = [at for at, table in enumerate(tables) if is_on_cpu and table and is_long(unfolded(table)[0])]

    def inputs(self, outputs: Box) -> Box:
        return tuple(reach.inputs(span) for reach, span in zip(self.reaches, outputs, strict=True))

    def is_inside(self, inputs: Box) -> bool:
        return all(reach.is_inside(span) for reach, span in zip(self.reaches, inputs, strict=True))

    def blocks(self, largest: int, has_temporaries: bool) -> Iterator[Box]:
        """Without `has_temporaries`, only a block that is padded has any, and the others stay whole."""
        for block in self._strips():
            if has_temporaries or not self.is_inside(self.inputs(block)):
                yield from self._halves(block, largest)
            else:
                yield block

    def in_passing(self, blocks: list[Box], source: Buffer, target: Buffer, lowered: Callable[[Box], Pass]) -> Step:
        """For long axes, whose blocks' tables cannot all be kept. Blocks that are alike share their passes."""
        kept: dict[object, tuple[Pass, int, int]] = {}

        def steps(skipped: int) -> Iterator[Step]:
            for outputs in blocks[skipped:]:
                inputs = self.inputs(outputs)
                read, written = View.of_box(source, inputs).offset, View.of_box(target, outputs).offset
                contents = tuple(map(Reach.contents, self.reaches, outputs, inputs))
                if contents in kept:
                    first, its_read, its_written = kept[contents]
                    views = View(source, source, read - its_read), View(target, target, written - its_written)
                    yield on_views(views, [first]).step._replace(table_size=0)
                elif skipped:
                    yield lowered(outputs).step
                else:
                    kept[contents] = lowered(outputs), read, written
                    yield kept[contents][0].step

        return in_passing(steps, MOST_KEPT_BYTES)

    def _strips(self) -> Iterator[Box]:
        box = self._whole
        interior = tuple(reach.interior(len(span)) for reach, span in zip(self.reaches, box, strict=True))
        if 2 * _size(interior) >= _size(box) and is_worth_strips(shape_of(self.inputs(box))):
            for axis in self._order:
                inside = interior[axis]
                for strip in filter(None, (range(inside.start), range(inside.stop, len(box[axis])))):
                    yield _replaced(box, axis, strip)
                box = _replaced(box, axis, inside)
        yield box

    def _halves(self, box: Box, largest: int) -> Iterator[Box]:
        inputs = self.inputs(box)
        is_large = max(_size(box), _size(inputs)) > largest
        if is_large or any(self._has_long_copy(axis, inputs[axis]) for axis in self.long_axes):
            for axis in [*self.long_axes, *self._order * is_large]:  # Then all lines share a part of a long table.
                half = len(box[axis]) // 2
                if axis in self.long_axes and (ratio := self.reaches[axis].period):
                    half = in_whole_periods(half, ratio.denominator)
                halves = box[axis][:half], box[axis][half:]
                read: Callable[[range], range] = self.reaches[axis].inputs
                limit = _LARGEST_SHARE_OF_A_HALF * len(inputs[axis]) + 0.5
                is_cheap = len(inputs[axis]) <= _LARGEST_SHARE_OF_A_HALF * len(halves[0])  # to read twice
                if halves[0] and (is_cheap or all(len(read(each)) <= limit for each in halves)):
                    for each in halves:
                        yield from self._halves(_replaced(box, axis, each), largest)
                    return
        yield box

    def _has_long_copy(self, axis: int, inputs: range) -> bool:
        return len(inputs) > _LONGEST_PADDED and not self.reaches[axis].is_inside(inputs)


def _size(box: Box) -> int:
    return math.prod(map(len, box))


def _replaced(box: Box, axis: int, span: range) -> Box:
    return (*box[:axis], span, *box[axis + 1 :])


def ends_of(table: Any) -> tuple[Ints, Ints]:
    """The first input of each output, and one past its last. An output with none has the axis's size, and 0."""
    runs = table.windows if isinstance(table, DilatedTaps) else table
    is_used, dilation = runs.count > 0, getattr(runs, "dilation", 1)
    return np.where(is_used, runs.first, runs.in_size), (runs.first + (runs.count - 1) * dilation + 1) * is_used


def span_of(table: Any) -> range:
    """From the first input that has a tap to the last. It is empty if none has."""
    first, stop = ends_of(table)
    return range(first.min(), stop.max())
