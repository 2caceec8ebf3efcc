"""A vote in windows that are too large for a table, or for a tally of every label that they might hold."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ...._backends import array_at, built_in_runs, is_native
from ...._backends.interface import VOTE_TIE, Memory, Step
from ...._backends.strips import Block
from ...._base.dtypes import STORAGE
from ...._tables.borders import Border, repeated_indices, unfolded
from ...._tables.long_runs import in_pieces, shifted
from ...._tables.periods import is_steady
from ...._tables.spec import TableSpec
from ...._tables.taps import Floats
from ...problem import Problem
from ..buffers import Buffer

# So many taps are counted at once, and so many labels have a total. The others wait for another turn through the taps.
_TAPS_AT_ONCE, _MOST_LABELS = 2**16, 2**18

# The arrays of a piece's totals take as much memory as so many labels.
_LABELS_FOR_A_PIECE = 16
# Adding up runs of one label pays from this length on.
_SHORTEST_MEAN_RUN = 16

_Taps = Iterator[tuple[Block, Floats]]


def votes_in_pieces(problem: Problem, source: Buffer, target: Buffer, fewest_taps: int) -> Step | None:
    """A table with fewer than `fewest_taps` is small, however long its runs are."""
    if not all(is_steady(unfolded(table)[0]) for table in problem.tables if table):
        return None
    axes = [_Axis(problem, axis) for axis in range(len(source.shape))]
    may_hold_many_labels = STORAGE[source.dtype].itemsize > 2 or not is_native(problem.backend)
    has_large_windows = may_hold_many_labels and math.prod(axis.longest for axis in axes) > _MOST_LABELS
    if not has_large_windows and not any(axis.runs and axis.runs.taps >= fewest_taps for axis in axes):
        return None
    room = _TAPS_AT_ONCE
    for axis in sorted(axes, key=lambda each: each.longest):
        axis.at_once = max(min(axis.longest, room), 1)
        room //= axis.at_once

    def taps(labels: Block, output: tuple[int, ...], box: tuple[slice, ...] = (), weights: Any = None) -> _Taps:
        if len(box) == len(axes):
            yield labels[box].ravel(), weights.ravel()
            return
        for inputs, along in axes[len(box)].pieces(output[len(box)]):
            yield from taps(labels, output, (*box, inputs), np.multiply.outer(weights, along) if box else along)

    def run(read: Memory, written: Memory, *_: Any) -> None:
        labels, result = (
            array_at(memory, "uint8" if each.dtype == "bool" else each.dtype, each.shape, each.strides)
            for memory, each in ((read, source), (written, target))
        )
        for output in product(*map(range, result.shape)):
            result[output] = _winner(partial(taps, labels, output))

    return Step(run, sum(axis.runs.nbytes for axis in axes if axis.runs))


class _Axis:
    _plain: TableSpec | None
    _border: Border | None

    def __init__(self, problem: Problem, axis: int) -> None:
        table, self._size = problem.tables[axis], problem.in_shape[axis]
        self._plain, self._border = unfolded(table) if table else (None, None)
        self.runs = self._plain and built_in_runs(problem.backend, self._plain)
        self.longest = self.at_once = 1
        if self._plain:
            middle = self._plain.out_size // 2
            self.longest = (
                len(self.runs.run(middle)) if self.runs else self._plain.rows(range(middle, middle + 1)).longest
            )

    def pieces(self, output: int) -> Iterator[tuple[slice, Floats]]:
        """The inputs of an output, at most `at_once` at a time, and their weights."""
        for positions, weights in self._of_padded_axis(output):
            for start in range(0, len(positions), self.at_once):
                some, theirs = positions[start : start + self.at_once], weights[start : start + self.at_once]
                before = self._border.before if self._border else 0
                if self._border and not before <= some.start < some.stop <= before + self._size:
                    inputs = repeated_indices(np.arange(some.start, some.stop) - before, self._size, self._border.mode)
                    first = int(inputs.min())
                    theirs = np.asarray(np.bincount(inputs - first, theirs), np.float64)
                else:
                    first = some.start - before
                yield slice(first, first + len(theirs)), theirs

    def _of_padded_axis(self, output: int) -> Iterator[tuple[range, Floats]]:
        if self._plain is None:
            yield range(output, output + 1), np.ones(1)
        elif self.runs:
            yield from (piece[1:] for piece in self.runs.pieces(range(output, output + 1), self.runs.run(output)))
        else:
            taps = self._plain.rows(range(output, output + 1))
            first, offset = int(taps.first[0]), int(taps.offset[0])
            for piece in in_pieces(range(taps.longest), _TAPS_AT_ONCE):
                yield shifted(piece, first), taps.weights[offset + np.arange(piece.start, piece.stop) * taps.step]


def _winner(taps: Callable[[], _Taps]) -> Any:
    """The smallest of the labels that tie for the most weight."""
    labels, totals, is_all = _tally(taps(), None)
    turns = [(None, totals.max())]
    while not is_all:
        above = labels[-1]
        labels, totals, is_all = _tally(taps(), above)
        turns.append((above, totals.max()))
    enough = max(most for _, most in turns) - VOTE_TIE
    if (first := next(turn for turn in turns if turn[1] >= enough)) is not turns[-1]:
        labels, totals, _ = _tally(taps(), first[0])
    return labels[(totals >= enough).argmax()]


def _tally(taps: _Taps, above: Any) -> tuple[Block, Floats, bool]:
    """The smallest labels above one, in order, their total weights, and whether there are no more."""
    counted: list[tuple[Block, Floats]] = []
    count, highest = 0, None

    def merged() -> tuple[Block, Floats]:
        nonlocal highest
        labels, totals = _totals(*map(np.concatenate, zip(*counted, strict=True)))
        if len(labels) > _MOST_LABELS:
            highest = labels[_MOST_LABELS - 1]
        return labels[:_MOST_LABELS], totals[:_MOST_LABELS]

    for labels, weights in taps:
        if above is not None or highest is not None:
            is_counted = (above is None or labels > above) & (highest is None or labels <= highest)
            labels, weights = labels[is_counted], weights[is_counted]
        if weights.any():
            counted.append(_totals(labels, weights))
            count += len(counted[-1][0]) + _LABELS_FOR_A_PIECE
        if count > 2 * _MOST_LABELS:
            counted[:] = [merged()]
            count = len(counted[0][0])
    return *merged(), highest is None


def _totals(labels: Block, weights: Floats) -> tuple[Block, Floats]:
    """The labels in order, each with the sum of its weights. Neighbours mostly have one label, and are added first."""
    starts = np.flatnonzero(labels[1:] != labels[:-1])
    if len(starts) * _SHORTEST_MEAN_RUN < len(labels):
        starts = np.concatenate([[0], starts + 1])
        labels, weights = labels[starts], np.add.reduceat(weights, starts)
    lowest, highest = int(labels.min()), int(labels.max())
    if highest - lowest < min(len(labels), np.iinfo(labels.dtype).max):
        present, numbers = np.arange(highest - lowest + 1, dtype=labels.dtype) + lowest, labels - lowest
    else:
        present, numbers = np.unique(labels, return_inverse=True)
    totals = np.asarray(np.bincount(numbers.astype(np.intp), weights), np.float64)
    is_held = totals > 0  # as in a table, which has no taps of weight zero
    return present[is_held], totals[is_held]
