"""Arrays that exist only a strip at a time, and the sums and maxima along them."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._base.layout import Shape
from .._tables.borders import Border, repeated_indices
from .._tables.long_runs import LongRuns, in_pieces, overlap, shifted
from .._tables.pooling import Window
from .._tables.taps import Ints

Block = NDArray[Any]
#: For some windows, the first input of each and one past its last. Neither decreases from one window to the next.
Ends = Callable[[range], tuple[Ints, Ints]]

# A strip has about this many elements. A few of them fit the last cache, and Python's own time does not show.
_STRIP_ELEMENTS = 2**16
#: A strip is folded into rows of up to this many elements, of all its lines together.
LONGEST_ROW = _STRIP_ELEMENTS // 2
# Of the totals of whole strips, which only very long rows make this large.
_MOST_KEPT_BYTES = 2**24
# Each group of windows that share an input takes some Python, which shorter windows than this do not repay.
_MOST_TAPS_IN_TURN = 32


class Strips(NamedTuple):
    """The long axis is the last. ``read(span)`` gives the elements in a span of it, which nobody may change."""

    lines: tuple[int, ...]  # the sizes of the other axes
    size: int
    read: Callable[[range], Block]
    #: The most lines that it takes to make a strip, where that is more than it has.
    most_lines: int = 1

    @classmethod
    def of(cls, array: Block) -> Strips:
        return cls(array.shape[:-1], array.shape[-1], lambda span: array[..., span.start : span.stop])

    @property
    def strip_length(self) -> int:
        return max(_STRIP_ELEMENTS // max(math.prod(self.lines), self.most_lines), 1)

    def spans(self, within: range | None = None) -> Iterator[range]:
        return in_pieces(range(self.size) if within is None else within, self.strip_length)

    def mapped(self, function: Callable[..., Block], *others: Strips, lines: tuple[int, ...] | None = None) -> Strips:
        """A function of the same strips of this array and the others, which may give other `lines`."""
        arrays = self, *others
        return Strips(
            self.lines if lines is None else lines,
            self.size,
            lambda span: function(*(each.read(span) for each in arrays)),
            max(max(math.prod(each.lines), each.most_lines) for each in arrays),
        )


def part(block: Block, span: range, of: range) -> Block:
    """Of a block that holds a longer span."""
    return block[..., span.start - of.start : span.stop - of.start]


def padded(x: Strips, border: Border) -> Strips:
    inside = range(x.size)

    def read(span: range) -> Block:
        span = shifted(span, -border.before)
        if overlap(span, inside) == span:
            return x.read(span)
        positions, result = np.arange(span.start, span.stop), None
        originals = repeated_indices(positions, x.size, border.mode)
        for piece in x.spans(range(originals.min(), originals.max() + 1)):
            if len(places := np.flatnonzero((originals >= piece.start) & (originals < piece.stop))):
                values = x.read(piece).take(originals[places] - piece.start, -1)
                result = np.empty((*x.lines, len(span)), values.dtype) if result is None else result
                result[..., places] = values
        assert result is not None
        if border.mode == "constant":
            result[..., positions != originals] = border.fill if result.dtype.kind == "c" else border.fill.real
        return result

    return x._replace(size=border.padded(x.size), read=read)


def unpadded(x: Strips, border: Border) -> Strips:
    """The transpose of `padded`, less any fill."""
    size, mode = x.size - border.before - border.after, border.mode
    sides = range(-border.before, 0), range(size, size + border.after)
    period = {"wrap": size, "symmetric": 2 * size, "reflect": max(2 * size - 2, 1)}.get(mode, 0)

    def repeats(span: range) -> Iterator[range]:
        """Spans that hold all positions at which the padding repeats these elements, and that do not overlap."""
        if mode == "edge" or (period and len(span) == size):
            yield from (side for side, end in zip(sides, (0, size - 1), strict=True) if end in span)
        elif period:
            mirrored = shifted(range(-span.stop, -span.start), mode == "reflect")
            mirrored = overlap(mirrored, range(size - period, 0))  # In a reflection the edges have no second image.
            for start in range(-border.before // period * period, size + border.after + period, period):
                yield from (overlap(shifted(each, start), side) for each in (span, mirrored) for side in sides)

    def read(span: range) -> Block:
        result = x.read(shifted(span, border.before)).copy()
        for piece in (each for repeat in repeats(span) for each in x.spans(shifted(repeat, border.before))):
            originals = repeated_indices(np.arange(piece.start, piece.stop) - border.before, size, mode) - span.start
            values = x.read(piece)
            for line in np.ndindex(x.lines):
                np.add.at(result[line], originals, values[line])
        return result

    return x._replace(size=size, read=read)


def weighed(x: Strips, runs: LongRuns) -> Strips:
    def read(outputs: range) -> Block:
        result = None
        for span in x.spans(runs.span(outputs) or range(1)):
            values = x.read(span)
            if result is None:
                result = np.zeros((*x.lines, len(outputs)), np.result_type(values, np.float64))
            for output, inputs, weights in runs.pieces(outputs, span):
                terms = part(values, inputs, span)
                sums = np.einsum("...k,k", terms, weights)
                if np.isnan(sums).any():  # A tap with weight zero must not spread an inf or a NaN.
                    sums = np.einsum("...k,k", np.where(weights == 0, 0, terms), weights)
                result[..., output - outputs.start] += sums
        assert result is not None
        return result

    return x._replace(size=len(runs.outputs), read=read)


def spread(y: Strips, runs: LongRuns) -> Strips:
    """The transpose of `weighed`."""
    # They are few beside the inputs, and each is needed for many strips.
    gradients = np.concatenate([y.read(span) for span in y.spans()], axis=-1)

    def read(span: range) -> Block:
        result = np.zeros((*y.lines, len(span)), gradients.dtype)
        for output, inputs, weights in runs.pieces(range(y.size), span):
            gradient = gradients[..., output, None]
            terms = gradient * weights
            part(result, inputs, span)[...] += terms if np.isfinite(gradient).all() else np.where(weights, terms, 0)
        return result

    return y._replace(size=len(runs.inputs), read=read)


def windowed(x: Strips, size: int, ends: Ends, combine: np.ufunc, empty: Block) -> Strips:
    """The sums or the maxima of long windows. `empty` is that of no element, in their type.

    Windows that share an input are each a suffix of the inputs before it and a prefix of the others, so nothing is
    subtracted. The strips in their middle, which many share, are read once.
    """
    totals: dict[range, Block] = {}

    def between(points: Ints) -> Block:
        """From each point to the next."""
        if len(points) > 1 and points[-1] - points[0] == len(points) - 1 and (points[1:] > points[:-1]).all():
            return x.read(range(points[0], points[-1]))
        result = np.full((*x.lines, len(points) - 1), empty)
        for span in x.spans(range(points[0], points[-1])):
            low, high = np.searchsorted(points, span.start, "right") - 1, np.searchsorted(points, span.stop)
            if high - low > 1:
                starts, values = np.maximum(points[low:high] - span.start, 0), x.read(span)
                is_used = points[low:high] < points[low + 1 : high + 1]
                values = np.where(is_used, combine.reduceat(values, starts, -1), empty)
            elif span in totals:
                values = totals[span]
            else:
                values = combine.reduce(x.read(span), -1, keepdims=True)
                if len(span) == x.strip_length and len(totals) * values.nbytes < _MOST_KEPT_BYTES:
                    totals[span] = values
            combine(result[..., low:high], values, out=result[..., low:high])
        return result

    def read(span: range) -> Block:
        (first, stop), result, done = ends(span), np.empty((*x.lines, len(span)), empty.dtype), 0
        while done < len(span):
            sharing = slice(done, int(np.searchsorted(first, stop[done], "right")))
            windows = result[..., sharing]
            windows[...] = between(np.array([first[sharing.stop - 1], stop[done]]))
            for side, points, way in ((windows[..., :-1], first, -1), (windows[..., 1:], stop, 1)):
                if points[done] < points[sharing.stop - 1]:
                    combine(side, combine.accumulate(between(points[sharing])[..., ::way], -1)[..., ::way], out=side)
            done = sharing.stop
        return result

    return x._replace(size=size, read=read)


def transposed(ends: Ends, count: int) -> Ends:
    """For each input, the windows that hold it. Of the `count` windows, no two start or stop at one inner input."""

    def passed(side: int, inputs: range) -> Ints:
        """How many windows have started, or stopped, at each input."""
        before = bisect_left(range(count), True, key=lambda i: ends(range(i, i + 1))[side][0] > inputs.start)
        edges = ends(range(min(before, count - 1), min(before + len(inputs), count)))[side]
        inside = edges[(edges > inputs.start) & (edges < inputs.stop)]
        return np.asarray(before + np.bincount(inside - inputs.start, minlength=len(inputs)).cumsum(), np.int64)

    stopped, started = partial(passed, 1), partial(passed, 0)
    return lambda inputs: (stopped(inputs), started(inputs))


def dilated(x: Strips, size: int, window: Window, combine: np.ufunc, empty: Block) -> Strips:
    """As `windowed`, for so many windows with gaps."""
    every = _from_every_start(x, window, combine, empty)

    def read(span: range) -> Block:
        result = np.empty((*x.lines, len(span)), empty.dtype)
        for outputs in in_pieces(span, max(x.strip_length // window.stride, 1)):
            starts = range(outputs.start * window.stride, outputs[-1] * window.stride + 1)
            part(result, outputs, span)[...] = every(shifted(starts, -window.before))[..., :: window.stride]
        return result

    return x._replace(size=size, read=read)


def dilated_spread(y: Strips, size: int, window: Window, zero: Block) -> Strips:
    """The transpose of such sums, to so many inputs. Each output lies at its window's start, with zeros between."""

    def at_starts(span: range) -> Block:
        result = np.full((*y.lines, len(span)), zero)
        if outputs := range(-(-span.start // window.stride), -(-span.stop // window.stride)):
            result[..., outputs.start * window.stride - span.start :: window.stride] = y.read(outputs)
        return result

    every = _from_every_start(y._replace(size=(y.size - 1) * window.stride + 1, read=at_starts), window, np.add, zero)
    shift = window.before - (window.size - 1) * window.dilation
    return y._replace(size=size, read=lambda span: every(shifted(span, shift)))


def _from_every_start(x: Strips, window: Window, combine: np.ufunc, empty: Block) -> Callable[[range], Block]:
    """The windows that start at each position of a span, which may lie anywhere."""
    taps, dilation = window.size, window.dilation

    def anywhere(span: range) -> Block:
        result, inside = np.full((*x.lines, len(span)), empty), overlap(span, range(x.size))
        if inside:
            part(result, inside, span)[...] = x.read(inside)
        return result

    if taps <= _MOST_TAPS_IN_TURN or dilation > LONGEST_ROW:  # The latter has few taps beside the axis.
        return lambda span: reduce(combine, (anywhere(shifted(span, k * dilation)) for k in range(taps)))

    # In rows as long as the dilation, a window is a plain run down a column.
    def columns(rows: range) -> Block:
        block = anywhere(range(rows.start * dilation, rows.stop * dilation))
        return block.reshape(*x.lines, -1, dilation).swapaxes(-1, -2)

    def ends(rows: range) -> tuple[Ints, Ints]:
        first = np.arange(rows.start, rows.stop)
        return first.clip(0, folded.size), (first + taps).clip(0, folded.size)

    folded = Strips((*x.lines, dilation), -(-x.size // dilation), columns, x.most_lines * dilation)
    runs = windowed(folded, folded.size, ends, combine, empty)

    def read(span: range) -> Block:
        rows = range(span.start // dilation, -(-span.stop // dilation))
        block = runs.read(rows).swapaxes(-1, -2).reshape(*x.lines, -1)
        return part(block, span, range(rows.start * dilation, rows.stop * dilation))

    return read


def scattered(y: Strips, places: Strips, elements: Callable[[Ints], tuple[Ints, ...]], shape: Shape) -> Strips:
    """Sums of this shape, each of the elements whose places name it. `elements` gives their coordinates."""
    sums = Strips(shape[:-1], shape[-1], y.read)
    length, reaching = sums.strip_length, defaultdict(list)  # for each strip of sums, those of `y` that add to it
    for outputs in places.spans():
        named = places.read(outputs)
        for number in np.flatnonzero(np.bincount(elements(named)[-1][named >= 0] // length)):
            reaching[int(number)].append(outputs)

    def read(span: range) -> Block:
        result = np.zeros((*sums.lines, len(span)))
        numbers = range(span.start // length, span[-1] // length + 1)
        for outputs in dict.fromkeys(each for number in numbers for each in reaching[number]):
            *lines, along = elements(named := places.read(outputs))
            is_here = (named >= 0) & (along >= span.start) & (along < span.stop)
            at = np.ravel_multi_index((*lines, along - span.start), result.shape, mode="clip")
            np.add.at(result.ravel(), at[is_here], y.read(outputs)[is_here].astype(np.float64))
        return result

    return sums._replace(read=read)
