"""A step that wraps its arrays as `Strips`, chains operations on those, and writes each strip of the last."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...._backends import array_at
from ...._backends.strips import LONGEST_ROW, Block, Strips, dilated, windowed
from ...._base.dtypes import decode, stored
from ...._specs.given import GivenMax, GivenSums
from ...._specs.measurements import MaskedSpec
from ...._specs.spec import Role, TableSpecs
from ...._tables.borders import padding_of, unfolded
from ...._tables.dilated import DilatedTaps
from ...._tables.long_runs import LongRuns
from ...._tables.pooling import window_of
from ...._tables.spec import TableSpec
from ...._tables.taps import Ints
from ...problem import Problem
from ..blocks import ends_of
from ..buffers import Buffer, Pass, in_sequence

#: From a problem and its buffers.
Lower = Callable[..., list[Pass]]

# A stretch has a dozen windows or more, and so is too large once an element reaches this many others.
_LONGEST_REACH = 2**16
# With its margins and its transposed table, a stretch of the backward is so many times as large as one of the forward.
_BACKWARD_OVER_FORWARD = 4
# More lines than this go in turns, so that a strip stays long.
_MOST_LINES = 256
# So many plans for the strips are kept, of which nearly all have one length.
_KEPT_PLANS = 8


def is_long_reach(elements: int) -> bool:
    return elements >= _LONGEST_REACH


def middle_rows(table: TableSpec) -> Any:
    """Two, since an output that lies right on an input has no other tap."""
    return table.rows(range(table.out_size // 2, min(table.out_size // 2 + 2, table.out_size)))


def longest_reach(rows: Any) -> int:
    """From the first input of an output to its last."""
    first, stop = ends_of(rows)
    return int((stop - first).max(initial=0))


def has_long_windows(table: TableSpec) -> bool:
    """Long enough for `windowed`, and too long for the stretches of a backward if they slide."""
    rows = middle_rows(table)
    return not getattr(rows, "step", 0) and is_long_reach(_BACKWARD_OVER_FORWARD * longest_reach(rows))


def has_gaps(table: TableSpec) -> bool:
    rows = middle_rows(table)
    return getattr(rows.windows if isinstance(rows, DilatedTaps) else rows, "dilation", 1) > 1


class Chain:
    """Its arrays have their axes in memory order, but for the long one, which is last."""

    def __init__(
        self, problem: Problem, buffers: Sequence[Buffer], axis: int, runs: LongRuns | None, lower: Lower
    ) -> None:
        self.axes = [*(each for each in problem.order if each != axis), axis]
        self.problem, self.buffers, self.runs, self._lower = problem, buffers, runs, lower
        self.tables, table = [problem.tables[each] for each in self.axes], problem.tables[axis]
        assert table
        self.plain = unfolded(table)[0]
        self.rows = lru_cache(1)(self.plain.rows)  # The ends and the weights of a strip come of the same rows.
        self.dilated_window = window_of(self.plain) if not runs and has_gaps(self.plain) else None
        self._plan, self._context = lru_cache(_KEPT_PLANS)(_plan), 0

    def make(self, source: Block, target: Block, aux: Block | None = None) -> None:
        raise NotImplementedError

    def run(self, *arguments: Any) -> None:
        arrays = [
            array_at(memory, buffer.dtype, buffer.shape, buffer.strides).transpose(self.axes)
            for memory, buffer in zip(arguments[:-2], self.buffers, strict=True)
        ]
        running = copy.copy(self)  # Other threads may be in here too.
        running._context = arguments[-1]
        with np.errstate(all="ignore"):  # An inf or a NaN is data here.
            for some in self._in_turns(arrays):
                running.make(*some)

    def _in_turns(self, arrays: Sequence[Block]) -> Iterator[Sequence[Block]]:
        lines = max(math.prod(array.shape[:-1]) for array in arrays)
        free = [at for at, table in enumerate(self.tables) if table is None and arrays[0].shape[at] > 1]
        dilation = self.dilated_window.dilation if self.dilated_window else 1
        if lines <= min(_MOST_LINES, LONGEST_ROW // dilation) or not free:
            yield arrays
            return
        for halves in zip(*(np.array_split(array, 2, free[0]) for array in arrays), strict=True):
            yield from self._in_turns(halves)

    def decoded(self, array: Block, number: int = 0) -> Strips:
        """Of the buffer with this number."""
        return Strips.of(array).mapped(partial(decode, dtype=self.buffers[number].dtype))

    def mask(self, x: Strips) -> Strips | None:
        """Where the forward's input is valid."""
        return x.mapped(self.is_valid) if isinstance(self.problem.spec, MaskedSpec) else None

    def is_valid(self, values: Block) -> Block:
        spec = self.problem.spec
        assert isinstance(spec, MaskedSpec)
        missing = decode(stored(spec.missing, self.problem.dtype), self.problem.dtype)
        is_valid: Block = values == values if spec.missing != spec.missing else values != missing
        return is_valid

    def windows(self, x: Strips, combine: np.ufunc, empty: Block) -> Strips:
        """The sums or the maxima of the table's windows, with no weights."""
        if self.dilated_window:
            return dilated(x, self.plain.out_size, self.dilated_window, combine, empty)
        return windowed(x, self.plain.out_size, self.ends, combine, empty)

    def ends(self, outputs: range) -> tuple[Ints, Ints]:
        rows = self.rows(outputs)
        first = np.where((rows.count == 0) & (rows.first == rows.in_size - 1), rows.in_size, rows.first)
        return first, first + rows.count

    def with_others(
        self, x: Strips, tables: TableSpecs, along: Callable[[Strips], Strips], role: Role, is_max: bool = False
    ) -> Strips:
        """The other axes go first, unless they make more lines. A fill of theirs is an input, and cannot wait."""
        others, side = tuple(tables[:-1]), "in_size" if role is Role.BACKWARD else "out_size"
        if not any(others):
            return along(x)
        lines = tuple(getattr(table, side) if table else size for table, size in zip(others, x.lines, strict=True))

        def across(block: Block) -> Block:
            return self.applied((*others, None), role, block, (*lines, block.shape[-1]), is_max)

        has_fill = role is Role.FORWARD and any(each[1].fill for each in map(padding_of, others) if each)
        if has_fill or math.prod(lines) <= math.prod(x.lines):
            return along(x.mapped(across, lines=lines))
        return along(x).mapped(across, lines=lines)

    def applied(
        self, tables: TableSpecs, role: Role, block: Block, shape: Sequence[int], is_max: bool = False
    ) -> Block:
        """The back end's sums or maxima of a block, which give one of this shape."""
        result, dtype, rank = np.empty(shape, block.dtype), block.dtype.name, len(shape)
        spec = GivenMax(tuple(tables)) if is_max else GivenSums(tuple(tables), dtype, dtype)
        x, y = (result, block) if role is Role.BACKWARD else (block, result)
        op, backend = self.problem.op, self.problem.backend
        given = Problem(op, spec, role, x.shape, y.shape, rank, tuple(range(rank)), dtype, "", backend, spec.given)
        self.launch(_lowered, given, [block, result], (self._lower,))
        return result

    def launch(
        self,
        lower: Lower,
        problem: Problem | None,
        blocks: list[Block],
        options: tuple[Any, ...],
        target_dtype: str = "",
    ) -> None:
        """Runs ``lower(problem, buffers, *options)`` on blocks. With no problem, that of the step serves."""
        dtypes = [block.dtype.name for block in blocks]
        dtypes[1] = target_dtype or dtypes[1]
        strides = [tuple(stride // block.itemsize for stride in block.strides) for block in blocks]
        problem = problem or replace(self.problem, order=tuple(map(self.axes.index, self.problem.order)))
        arrays = tuple(zip([block.shape for block in blocks], strides, dtypes, strict=True))
        launch, scratch_size = self._plan(lower, problem, arrays, options)
        scratch = np.empty(scratch_size, np.uint8)
        launch(*[block.ctypes.data for block in blocks], scratch.ctypes.data, self._context)


def _lowered(problem: Problem, buffers: list[Buffer], lower: Lower) -> list[Pass]:
    return lower(problem, *buffers)


def _plan(lower: Lower, problem: Problem, arrays: tuple[Any, ...], options: tuple[Any, ...]) -> tuple[Any, int]:
    buffers = [Buffer(*array) for array in arrays]
    return in_sequence(buffers, lower(problem, buffers, *options))
