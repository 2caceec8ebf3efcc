"""Borders that must be made: blocks that are padded before their sums, and the transpose of that."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..._backends import block_size, is_on_cpu
from ..._base.dtypes import padded_type, sum_type
from ..._specs.given import GivenSums
from ..._specs.spec import Role, TableSpecs
from ..._tables.borders import Border, padding_of, padding_taps, repeat_sum_taps, sorting_taps
from ..._tables.spec import TableSpec
from ..problem import Problem
from .blocks import Box, Reach, Tiling, View, is_worth_strips, on_views, shape_of
from .buffers import Buffer, Pass
from .elementwise import conversion_pass
from .linear import linear_passes
from .slabs import within_memory

# The gradient of a shorter axis than this many of its strips is padded whole.
_STRIPS_IN_AXIS = 4

#: From the tables of a block, its inputs and its results.
LowerBlock = Callable[[TableSpecs, Buffer, Buffer], Iterable[Pass]]


def given_sums(problem: Problem, tables: TableSpecs, source: Buffer, target: Buffer, role: Role) -> Problem:
    """The sums by these tables from one buffer to the other, in the problem's memory order and on its back end."""
    x, y = (target, source) if role is Role.BACKWARD else (source, target)
    spec = GivenSums(tuple(tables), x.dtype, y.dtype)
    shapes: dict[str, Any] = {"in_shape": x.shape, "out_shape": y.shape, "rank": len(x.shape)}
    return replace(problem, spec=spec, role=role, dtype=x.dtype, tables=spec.given, **shapes)


def plain_sums(
    problem: Problem, tables: TableSpecs, source: Buffer, target: Buffer, role: Role = Role.FORWARD
) -> list[Pass]:
    """By tables that need no padding, between dtypes that the back end takes."""
    return within_memory(given_sums(problem, tables, source, target, role), (source, target), linear_passes)


def in_padded_blocks(
    problem: Problem,
    tables: TableSpecs,
    source: Buffer,
    target: Buffer,
    lower: LowerBlock,
    result: str,
    has_temporaries: bool,
) -> Iterator[Pass]:
    """What `lower` makes of each block, once that is padded with a fill that suits the dtype `result`."""
    backend = problem.backend
    tiling = Tiling(tables, source.shape, target.shape, problem.order, is_on_cpu(backend))

    def lowered(outputs: Box) -> Pass:
        inputs = tiling.inputs(outputs)
        parts = [reach.table(*spans) for reach, *spans in zip(tiling.reaches, outputs, inputs, strict=True)]
        written = View.of_box(target, outputs)
        passes: list[Pass] = []
        if tiling.is_inside(inputs):
            read = View.of_box(source, inputs)
            values = read.buffer
        else:
            read, values, passes = _padded(problem, tiling, inputs, source, result)
        return on_views([read, written], [*passes, *lower(parts, values, written.buffer)])

    boxes = list(tiling.blocks(block_size(backend), has_temporaries))
    if tiling.long_axes and len(boxes) > 1:
        yield Pass(tiling.in_passing(boxes, source, target, lowered), (source, target))
    else:
        yield from map(lowered, boxes)


def padded_backward(problem: Problem, tables: TableSpecs, source: Buffer, target: Buffer) -> Iterator[Pass]:
    """The gradient of the padded input, whose repeats are then added up. That of a constant is left out."""
    plain, borders = list(tables), {}
    for axis, padding in enumerate(map(padding_of, tables)):
        if padding:
            (table, border), size = padding, target.shape[axis]
            if border.mode == "constant":
                plain[axis] = table.part(range(table.out_size), range(border.before, border.before + size))
            elif is_worth_strips(target.shape) and size >= _STRIPS_IN_AXIS * _strip_width(border):
                yield from _backward_in_strips(problem, tables, axis, table, border, source, target)
                return
            else:
                plain[axis], borders[axis] = padding
    shape = tuple(table.in_size if table else size for table, size in zip(plain, target.shape, strict=True))
    padded = Buffer.temporary(shape, problem.order, sum_type(source.dtype, target.dtype)) if borders else target
    yield from plain_sums(problem, plain, source, padded, Role.BACKWARD)
    if borders:
        yield from _unpadded(problem, borders, padded, target)


def _backward_in_strips(
    problem: Problem, tables: TableSpecs, axis: int, table: TableSpec, border: Border, source: Buffer, target: Buffer
) -> Iterator[Pass]:
    """The middle of an axis has no repeats. Its two ends, side by side, are a short axis with the same border."""
    size, width, reach = target.shape[axis], _strip_width(border), Reach(table, table.in_size)
    work, low, high = sum_type(source.dtype, target.dtype), border.before + width, border.before + size - width

    def strip(whole: Buffer, span: range) -> View:
        return View.of_strip(whole, axis, span)

    def gradient(inputs: range, written: View) -> Pass:
        read = strip(source, outputs := reach.readers(inputs))
        parts = [table.part(outputs, inputs) if at == axis else each for at, each in enumerate(tables)]
        return on_views([read, written], list(padded_backward(problem, parts, read.buffer, written.buffer)))

    padded, ends = (
        Buffer.temporary((*target.shape[:axis], length, *target.shape[axis + 1 :]), problem.order, work)
        for length in (border.padded(2 * width), 2 * width)
    )
    yield gradient(range(low, high), strip(target, range(width, size - width)))
    yield gradient(range(low), strip(padded, range(low)))
    yield gradient(range(high, table.in_size), strip(padded, range(low, padded.shape[axis])))
    yield from _unpadded(problem, {axis: border}, padded, ends)
    for start, place in ((0, 0), (width, size - width)):
        views = strip(ends, range(start, start + width)), strip(target, range(place, place + width))
        yield on_views(views, [conversion_pass(problem, views[0].buffer, views[1].buffer, "copy")])


def _unpadded(problem: Problem, borders: dict[int, Border], padded: Buffer, target: Buffer) -> Iterator[Pass]:
    """The transpose of padding."""
    sorting: list[TableSpec | None] = [None] * len(target.shape)
    adding = sorting.copy()
    for axis, border in borders.items():
        size, length = target.shape[axis], padded.shape[axis]
        sorting[axis] = TableSpec(sorting_taps, length, length, (size, border))
        adding[axis] = TableSpec(repeat_sum_taps, length, size, (border,))
    in_order = Buffer.temporary(padded.shape, problem.order, padded.dtype)
    yield from plain_sums(problem, sorting, padded, in_order)
    yield from plain_sums(problem, adding, in_order, target)


def _padded(
    problem: Problem, tiling: Tiling, inputs: Box, source: Buffer, result: str
) -> tuple[View, Buffer, list[Pass]]:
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
    padded = Buffer.temporary(shape_of(inputs), problem.order, source.dtype)
    passes = plain_sums(problem, copies, view.buffer, padded)
    if (wide := padded_type(source.dtype, result, [fill for _, _, fill in margins])) != source.dtype:
        narrow, padded = padded, Buffer.temporary(padded.shape, problem.order, wide)
        passes.append(conversion_pass(problem, narrow, padded, "copy"))
    for axis, span, fill in margins:
        margin = View.of_strip(padded, axis, span)
        filling = conversion_pass(problem, margin.buffer, margin.buffer, "fill", constant=fill)
        passes.append(on_views([margin], [filling]))
    return view, padded, passes


def _strip_width(border: Border) -> int:
    """The padding repeats no element that is farther from an end than this."""
    return max(border.before, border.after) + 1
