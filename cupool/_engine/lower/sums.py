"""Weighted sums of any dtype, with any border and with missing inputs, as compositions of the plain sums.

From the outside in: complex numbers become pairs of floats; the result is cut into blocks, which are padded where they
must be; missing inputs are masked; and dtypes that no sum takes are converted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from ..._backends import block_size, is_on_cpu
from ..._backends.interface import Conversion, MasksSums, Step
from ..._base.dtypes import (
    AVERAGED,
    COMPLEX,
    FLOATS,
    LARGEST_EXACT_FLOAT32,
    STORAGE,
    decode,
    padded_type,
    peak,
    stored,
    sum_type,
)
from ..._specs.given import GivenSums
from ..._specs.measurements import MaskedSpec
from ..._specs.spec import Role, TableSpecs
from ..._tables.borders import Border, padding_of, padding_taps, refilled, repeat_sum_taps, sorting_taps
from ..._tables.pooling import equally_weighted_taps, scaling_taps
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps
from ..problem import Problem
from .blocks import Box, Reach, Tiling, View, is_selection, is_worth_strips, on_views, shape_of, typical_rows
from .buffers import Buffer, Pass
from .elementwise import conversion_pass
from .linear import geometry_of, linear_passes
from .slabs import within_memory

# The gradient of a shorter axis than this many of its strips is padded whole.
_STRIPS_IN_AXIS = 4

#: From the tables of a block, its inputs and its results.
LowerBlock = Callable[[TableSpecs, Buffer, Buffer], Iterable[Pass]]


def sum_passes(problem: Problem, source: Buffer, target: Buffer, x: Buffer | None = None) -> list[Pass]:
    """`x` is the forward's input, which the derivatives of a masked spec read."""
    sums, spec, tables = _Sums(problem), problem.spec, problem.tables
    if source.dtype in COMPLEX:
        return list(_of_parts(problem, source, target))
    if x is not None:
        return list(sums.masked_derivative(source, target, x))
    if not isinstance(spec, MaskedSpec) and sums.is_plain(source, target) and not any(map(padding_of, tables)):
        return linear_passes(problem, source, target)
    if problem.role is Role.BACKWARD:
        return list(sums.backward(tables, source, target))
    return list(sums.forward(tables, source, target, spec if isinstance(spec, MaskedSpec) else None))


def in_padded_blocks(problem: Problem, source: Buffer, target: Buffer, lower: LowerBlock) -> list[Pass]:
    """The passes of another op than sums, whose `lower` gets tables that need no padding."""
    return list(_Sums(problem).in_blocks(problem.tables, source, target, lower, source.dtype, False))


def _of_parts(problem: Problem, source: Buffer, target: Buffer) -> Iterator[Pass]:
    """The real and imaginary parts are one more axis, innermost. With a fill, which differs, they go in turn."""
    has_fill = any(padding[1].fill != 0 for padding in map(padding_of, problem.tables) if padding)
    for part in range(1 + has_fill):
        views = []
        for whole in (source, target):
            dtype, strides = COMPLEX[whole.dtype], (*(2 * stride for stride in whole.strides), 1)
            buffer = Buffer((*whole.shape, 2 - has_fill), strides, dtype)
            views.append(View(buffer, whole, part * STORAGE[dtype].itemsize))
        tables = refilled(problem.tables, (lambda fill: fill.imag) if part else (lambda fill: fill.real))
        floats = views[0].buffer, views[1].buffer
        widened = replace(problem, order=(*problem.order, len(problem.order)))
        yield on_views(views, sum_passes(_given(widened, (*tables, None), *floats, problem.role), *floats))


def _given(problem: Problem, tables: TableSpecs, source: Buffer, target: Buffer, role: Role) -> Problem:
    """The sums by these tables from one buffer to the other, in the problem's memory order and on its back end."""
    x, y = (target, source) if role is Role.BACKWARD else (source, target)
    spec = GivenSums(tuple(tables), x.dtype, y.dtype)
    shapes: dict[str, Any] = {"in_shape": x.shape, "out_shape": y.shape, "rank": len(x.shape)}
    return replace(problem, spec=spec, role=role, dtype=x.dtype, tables=spec.given, **shapes)


@dataclass
class _Sums:
    problem: Problem

    def is_plain(self, source: Buffer, target: Buffer) -> bool:
        """Whether the plain sums take these dtypes, and round as the spec does."""
        if self.problem.spec.rounds_away and target.dtype not in FLOATS:
            return False
        return source.dtype in (*AVERAGED, "bool") and target.dtype in AVERAGED

    def forward(
        self, tables: TableSpecs, source: Buffer, target: Buffer, masked: MaskedSpec | None = None
    ) -> Iterator[Pass]:
        if not any(map(padding_of, tables)) and _only_copies(tables, source, target):
            yield from self._plain(tables, source, target)
            return

        def lower(parts: TableSpecs, values: Buffer, results: Buffer) -> Iterator[Pass]:
            if masked is None or _only_copies(parts, values, results):
                return self._converting(parts, values, results)
            return self._masked(masked, parts, values, results)

        has_temporaries = masked is not None or not self.is_plain(source, target)
        # Beside `nodata` a float stays in its own type, in which the two are compared.
        yield from self.in_blocks(tables, source, target, lower, (source if masked else target).dtype, has_temporaries)

    def in_blocks(
        self, tables: TableSpecs, source: Buffer, target: Buffer, lower: LowerBlock, result: str, has_temporaries: bool
    ) -> Iterator[Pass]:
        """What `lower` makes of each block, once that is padded with a fill that suits the dtype `result`."""
        backend = self.problem.backend
        tiling = Tiling(tables, source.shape, target.shape, self.problem.order, is_on_cpu(backend))

        def lowered(outputs: Box) -> Pass:
            inputs = tiling.inputs(outputs)
            parts = [reach.table(*spans) for reach, *spans in zip(tiling.reaches, outputs, inputs, strict=True)]
            written = View.of_box(target, outputs)
            passes: list[Pass] = []
            if tiling.is_inside(inputs):
                read = View.of_box(source, inputs)
                values = read.buffer
            else:
                read, values, passes = self._padded(tiling, inputs, source, result)
            return on_views([read, written], [*passes, *lower(parts, values, written.buffer)])

        boxes = list(tiling.blocks(block_size(backend), has_temporaries))
        if tiling.long_axes and len(boxes) > 1:
            yield Pass(tiling.in_passing(boxes, source, target, lowered), (source, target))
        else:
            yield from map(lowered, boxes)

    def backward(self, tables: TableSpecs, source: Buffer, target: Buffer) -> Iterator[Pass]:
        """The gradient of the padded input, whose repeats are then added up. That of a constant is left out."""
        plain, borders = list(tables), {}
        for axis, padding in enumerate(map(padding_of, tables)):
            if padding:
                (table, border), size = padding, target.shape[axis]
                if border.mode == "constant":
                    plain[axis] = table.part(range(table.out_size), range(border.before, border.before + size))
                elif is_worth_strips(target.shape) and size >= _STRIPS_IN_AXIS * _strip_width(border):
                    yield from self._backward_in_strips(tables, axis, table, border, source, target)
                    return
                else:
                    plain[axis], borders[axis] = padding
        shape = tuple(table.in_size if table else size for table, size in zip(plain, target.shape, strict=True))
        padded = self._temporary(shape, sum_type(source.dtype, target.dtype)) if borders else target
        yield from self._plain(plain, source, padded, Role.BACKWARD)
        if borders:
            yield from self._unpadded(borders, padded, target)

    def _backward_in_strips(
        self, tables: TableSpecs, axis: int, table: TableSpec, border: Border, source: Buffer, target: Buffer
    ) -> Iterator[Pass]:
        """The middle of an axis has no repeats. Its two ends, side by side, are a short axis with the same border."""
        size, width, reach = target.shape[axis], _strip_width(border), Reach(table, table.in_size)
        work, low, high = sum_type(source.dtype, target.dtype), border.before + width, border.before + size - width

        def strip(whole: Buffer, span: range) -> View:
            return View.of_strip(whole, axis, span)

        def gradient(inputs: range, written: View) -> Pass:
            read = strip(source, outputs := reach.readers(inputs))
            parts = [table.part(outputs, inputs) if at == axis else each for at, each in enumerate(tables)]
            return on_views([read, written], list(self.backward(parts, read.buffer, written.buffer)))

        padded, ends = (
            self._temporary((*target.shape[:axis], length, *target.shape[axis + 1 :]), work)
            for length in (border.padded(2 * width), 2 * width)
        )
        yield gradient(range(low, high), strip(target, range(width, size - width)))
        yield gradient(range(low), strip(padded, range(low)))
        yield gradient(range(high, table.in_size), strip(padded, range(low, padded.shape[axis])))
        yield from self._unpadded({axis: border}, padded, ends)
        for start, place in ((0, 0), (width, size - width)):
            views = strip(ends, range(start, start + width)), strip(target, range(place, place + width))
            yield on_views(views, [conversion_pass(self.problem, views[0].buffer, views[1].buffer, "copy")])

    def _unpadded(self, borders: dict[int, Border], padded: Buffer, target: Buffer) -> Iterator[Pass]:
        """The transpose of padding."""
        sorting: list[TableSpec | None] = [None] * len(target.shape)
        adding = sorting.copy()
        for axis, border in borders.items():
            size, length = target.shape[axis], padded.shape[axis]
            sorting[axis] = TableSpec(sorting_taps, length, length, (size, border))
            adding[axis] = TableSpec(repeat_sum_taps, length, size, (border,))
        in_order = self._temporary(padded.shape, padded.dtype)
        yield from self._plain(sorting, padded, in_order)
        yield from self._plain(adding, in_order, target)

    def masked_derivative(self, source: Buffer, target: Buffer, x: Buffer) -> Iterator[Pass]:
        """The backward, or the forward derivative. Both hold the mask and the sums of its weights fixed."""
        problem, spec, tables = self.problem, self.problem.spec, self.problem.tables
        assert isinstance(spec, MaskedSpec)
        work, missing = sum_type(source.dtype, target.dtype), stored(spec.missing, x.dtype).tobytes()
        mask, terms = self._temporary(x.shape, "uint8"), self._temporary(x.shape, x.dtype)
        weights, sums = (self._temporary(problem.out_shape, work) for _ in range(2))
        yield conversion_pass(problem, x, mask, "differs", constant=spec.missing)
        if spec.renormalises:
            of_mask = refilled(tables, lambda fill: stored(fill.real, x.dtype).tobytes() != missing)
            yield from self.forward(of_mask, mask, weights)
        if problem.role is Role.BACKWARD:
            if spec.renormalises:
                yield conversion_pass(problem, source, sums, "quotient", weights)
            yield from self.backward(tables, sums if spec.renormalises else source, terms)
            yield conversion_pass(problem, terms, target, "copy", mask)
        else:
            yield conversion_pass(problem, source, terms, "copy", mask)
            yield from self.forward(refilled(tables, lambda _: 0), terms, sums if spec.renormalises else target)
            if spec.renormalises:
                yield conversion_pass(problem, sums, target, "quotient", weights)

    def _padded(self, tiling: Tiling, inputs: Box, source: Buffer, result: str) -> tuple[View, Buffer, list[Pass]]:
        """What is read of the source, a temporary with the elements at the `inputs`, and the passes that make it."""
        read, margins = list(inputs), []
        copies: list[TableSpec | None] = [None] * len(inputs)
        for axis, (reach, span) in enumerate(zip(tiling.reaches, inputs, strict=True)):
            if reach.border and not reach.is_inside(span):
                read[axis] = range(reach.size)
                copies[axis] = TableSpec(padding_taps, reach.size, len(span), (span.start, reach.border.mode))
                places = range(len(span))
                if reach.border.mode == "constant":
                    outside = places[: max(-span.start, 0)], places[max(reach.size - span.start, 0) :]
                    margins += [(axis, each, reach.border.fill.real) for each in outside if each]
        view = View.of_box(source, tuple(read))
        padded = self._temporary(shape_of(inputs), source.dtype)
        passes = self._plain(copies, view.buffer, padded)
        if (wide := padded_type(source.dtype, result, [fill for _, _, fill in margins])) != source.dtype:
            narrow, padded = padded, self._temporary(padded.shape, wide)
            passes.append(conversion_pass(self.problem, narrow, padded, "copy"))
        for axis, span, fill in margins:
            margin = View.of_strip(padded, axis, span)
            filling = conversion_pass(self.problem, margin.buffer, margin.buffer, "fill", constant=fill)
            passes.append(on_views([margin], [filling]))
        return view, padded, passes

    def _masked(self, spec: MaskedSpec, tables: TableSpecs, source: Buffer, target: Buffer) -> Iterator[Pass]:
        """The sums of the valid inputs, and of their weights."""
        problem, work = self.problem, sum_type(source.dtype, target.dtype)
        if spec.renormalises:  # Weights that are powers of two keep the sums in range, and those of integers exact.
            tables = _reweighted(tables, lambda taps: 0.5 ** (taps - 1).bit_length())
        if peak(source.dtype) and peak(target.dtype):
            work = _whole_sum_type(tables, source.dtype)
        finish = Conversion(
            (), work, target.dtype, work, "quotient" if spec.renormalises else "copy", spec.missing, False
        )
        if step := self._masked_in_one_pass(tables, source, target, finish):
            yield Pass(step, (source, target))
            return
        mask, terms = self._temporary(source.shape, "uint8"), self._temporary(source.shape, source.dtype)
        weights, sums = (self._temporary(target.shape, work) for _ in range(2))
        yield conversion_pass(problem, source, mask, "differs", constant=spec.missing)
        yield conversion_pass(problem, source, terms, "copy", mask)
        yield from self._converting(tables, mask, weights)
        yield from self._converting(tables, terms, sums)
        yield conversion_pass(problem, sums, target, finish.function, weights, spec.missing)

    def _masked_in_one_pass(
        self, tables: TableSpecs, source: Buffer, target: Buffer, finish: Conversion
    ) -> Step | None:
        backend, order = self.problem.backend, self.problem.order
        built = {axis: typical_rows(table) for axis in order if (table := tables[axis])}
        are_whole = all(isinstance(taps, Taps) and taps.out_size == target.shape[axis] for axis, taps in built.items())
        if not (isinstance(backend, MasksSums) and are_whole and 0 < len(built) <= 3):
            return None
        nodata = float(decode(stored(finish.constant, source.dtype), source.dtype)[0])
        return backend.masked_sums(
            geometry_of(order, list(built), source, target), list(built.values()), nodata, finish
        )

    def _converting(self, tables: TableSpecs, source: Buffer, target: Buffer) -> Iterator[Pass]:
        """Sums between any two real dtypes, by tables that need no padding."""
        if self.is_plain(source, target) or _only_copies(tables, source, target):
            yield from self._plain(tables, source, target)
        elif source.dtype == "int8" or (source.dtype not in (*AVERAGED, "bool") and target.dtype == "float64"):
            values = self._temporary(source.shape, "int16" if source.dtype == "int8" else "float64")
            yield conversion_pass(self.problem, source, values, "copy")
            yield from self._converting(tables, values, target)
        else:
            sums = self._temporary(target.shape, "float64")
            rows = [typical_rows(each) for each in tables if each]
            if peak(source.dtype) and peak(target.dtype) and not any(each.step for each in rows):
                # A mean of integers is their exact sum, scaled afterwards, so that its ties can be told.
                whole = self._temporary(target.shape, _whole_sum_type(tables, source.dtype))
                yield from self._converting(_reweighted(tables, lambda _: 1), source, whole)
                scales = [each and TableSpec(scaling_taps, each.out_size, each.out_size, (each,)) for each in tables]
                if all((each.weights == 1).all() for each in rows):
                    sums = whole
                else:
                    yield from self._plain(scales, whole, sums)
            else:
                yield from self._converting(tables, source, sums)
            yield conversion_pass(self.problem, sums, target, "copy")

    def _plain(self, tables: TableSpecs, source: Buffer, target: Buffer, role: Role = Role.FORWARD) -> list[Pass]:
        return within_memory(_given(self.problem, tables, source, target, role), (source, target), linear_passes)

    def _temporary(self, shape: tuple[int, ...], dtype: str) -> Buffer:
        return Buffer.temporary(shape, self.problem.order, dtype)


def _strip_width(border: Border) -> int:
    """The padding repeats no element that is farther from an end than this."""
    return max(border.before, border.after) + 1


def _only_copies(tables: TableSpecs, source: Buffer, target: Buffer) -> bool:
    return source.dtype == target.dtype and all(map(is_selection, filter(None, tables)))


def _reweighted(tables: TableSpecs, weight: Callable[[int], float]) -> TableSpecs:
    """Each uniform table gets one weight for all its windows, which follows from the taps of the longest."""
    result = list(tables)
    for axis, table in enumerate(tables):
        if table and not (built := typical_rows(table)).step:
            result[axis] = table._replace(build=equally_weighted_taps, options=(table, weight(max(built.longest, 1))))
    return result


def _whole_sum_type(tables: TableSpecs, dtype: str) -> str:
    """float32 if that holds the sum of any output's integers exactly."""
    taps = math.prod(max(typical_rows(table).longest, 1) for table in tables if table)
    return "float32" if taps * peak(dtype) <= LARGEST_EXACT_FLOAT32 else "float64"
