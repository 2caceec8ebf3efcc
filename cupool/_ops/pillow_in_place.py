"""`cupool.pil.resize` from the memory of one PIL image to that of another, a band of rows at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import NamedTuple

from .._arrays.operand import Run
from .._arrays.pictures import Addressed, PictureMemory, Piece
from .._engine.calls import Call
from .._engine.images import ImageRequest, execute_images
from .._specs.images import PillowResize, batch_view
from .._tables.pillow import Resampling
from .._tables.ragged import Stretch

# Rows that lie in several blocks are copied, in strips of about this many bytes where the windows allow.
_COPIED_BYTES = 2**23
# A strip is at least this many times as wide as a window, which it shares with its neighbour.
_WINDOWS_IN_STRIP = 4


class InPlaceResize(NamedTuple):
    """What repeats a resize between images that lie in memory as the first two did."""

    size: tuple[int, int]  # of the result
    layouts: tuple[object, object]
    bands: list[tuple[Run, list[Piece], Piece]]
    nbytes: int

    def repeat(self, source: PictureMemory, target: PictureMemory) -> None:
        for run, read, written in self.bands:
            pixels = source.array(read) if len(read) > 1 else source.addresses[read[0][0]] + read[0][1]
            run(pixels, None, target.addresses[written[0]] + written[1])


def resize_in_place(op: str, spec: PillowResize, source: PictureMemory, target: PictureMemory) -> InPlaceResize:
    [cut] = spec.cuts
    calls: list[Call] = []
    bands = []
    for down, rows in _bands(op, spec, source.layout[1], target.layout[1]):
        for across in _strips(spec, source, rows):
            columns = spec.inputs(_kept(cut.columns, across))
            part = cut._replace(rows=_kept(cut.rows, down, rows), columns=_kept(cut.columns, across, columns))
            read, [written] = source.pieces(rows, columns), target.pieces(down, across)
            image, out = Addressed(source.array(read), None), target.array([written])
            views = (batch_view(image.shape, image.strides),)
            request = ImageRequest(op, replace(spec, cuts=(part,)), [image], ["image"], views, out.shape, (0, 1, 2))
            execute_images(request, out, calls.append)
            bands.append((calls[-1].run, read, written))
    size = cut.columns.outputs, cut.rows.outputs
    return InPlaceResize(size, (source.layout, target.layout), bands, sum(call.nbytes for call in calls))


def _bands(op: str, spec: PillowResize, sources: list[int], targets: list[int]) -> Iterator[tuple[range, range]]:
    """Output rows within one block, and the rows that they read, given the first rows of both images' blocks.

    Those lie within one block too, but for the bands whose every window lies across the end of one.
    """
    outputs, inputs = range(spec.cuts[0].rows.outputs), _reach(op, spec, len(sources) > 1)
    edges = {*targets, len(outputs)}
    for start in sources[1:]:
        edges.add(bisect_right(outputs, start, key=lambda y: inputs(y, y + 1).stop))
        edges.add(bisect_left(outputs, start, key=lambda y: inputs(y, y + 1).start))

    def blocks(band: tuple[int, int]) -> tuple[int, int | None]:
        first, last = bisect_right(sources, (rows := inputs(*band))[0]), bisect_right(sources, rows[-1])
        return bisect_right(targets, band[0]), first if first == last else None

    for _, group in groupby(pairwise(sorted(edges)), blocks):
        alike = list(group)
        yield range(alike[0][0], alike[-1][1]), inputs(alike[0][0], alike[-1][1])


def _strips(spec: PillowResize, source: PictureMemory, rows: range) -> list[range]:
    """The output columns of a band that reads these rows."""
    stretch = spec.cuts[0].columns
    outputs, inputs = range(stretch.outputs), spec.inputs(stretch)
    (*_, (_, pixel, _)), *others = source.pieces(rows, inputs)
    window = len(spec.inputs(_kept(stretch, range(len(outputs) // 2, len(outputs) // 2 + 1))))
    width = max(_COPIED_BYTES // (len(rows) * pixel), _WINDOWS_IN_STRIP * window) if others else len(inputs)
    length = -(-len(outputs) * width // len(inputs))
    return [outputs[start : start + length] for start in outputs[::length]]


def _kept(stretch: Stretch, outputs: range, inputs: range = range(0)) -> Stretch:
    """For some of the outputs, from an array that starts with the first of `inputs`."""
    return stretch._replace(origin=stretch.origin - inputs.start, skipped=outputs.start, outputs=len(outputs))


def _reach(op: str, spec: PillowResize, is_cut: bool) -> Callable[[int, int], range]:
    """From some output rows to the rows that they read. Those of a nearest resize never lie across a cut."""
    stretch = spec.cuts[0].rows
    if is_cut and spec.filter is Resampling.NEAREST and (taps := spec.table(op, stretch).table()).count.all():
        return lambda top, bottom: range(int(taps.first[top]), int(taps.first[bottom - 1]) + 1)
    return lambda top, bottom: spec.inputs(_kept(stretch, range(top, bottom)))
