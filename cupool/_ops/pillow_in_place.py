"""`cupool.pil.resize` from the memory of one PIL image to that of another, a band of rows at a time."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from .._arrays import as_operand
from .._arrays.operand import Run
from .._arrays.pictures import PictureMemory, Piece
from .._engine.calls import Call
from .._engine.images import ImageRequest, execute_images
from .._specs.images import PillowResize, batch_view
from .._tables.pillow import Resampling


class InPlaceResize(NamedTuple):
    """What repeats a resize between images that lie in memory as the first two did."""

    size: tuple[int, int]  # of the result
    layouts: tuple[object, object]
    bands: list[tuple[Run, list[Piece], list[Piece]]]
    nbytes: int

    def repeat(self, source: PictureMemory, target: PictureMemory) -> None:
        for run, read, written in self.bands:
            run(source.array(read), None, target.array(written))


def resize_in_place(op: str, spec: PillowResize, source: PictureMemory, target: PictureMemory) -> InPlaceResize:
    """A band writes within one block. It reads within one too, unless its windows lie across the end of one."""
    [cut] = spec.cuts
    height, width, columns = cut.rows.outputs, cut.columns.outputs, spec.inputs(cut.columns)
    edges, inputs = {*target.starts, height}, _reach(op, spec, len(source.starts) > 1)
    for start in source.starts[1:]:
        edges.add(bisect_right(range(height), start, key=lambda y: inputs(y, y + 1).stop))
        edges.add(bisect_left(range(height), start, key=lambda y: inputs(y, y + 1).start))

    calls: list[Call] = []
    bands = []
    for top, bottom in pairwise(sorted(edges)):
        rows = inputs(top, bottom)
        down = cut.rows._replace(origin=-rows.start, skipped=top, outputs=bottom - top)
        part = replace(spec, cuts=(cut._replace(rows=down, columns=cut.columns._replace(origin=-columns.start)),))
        read, written = source.pieces(rows, columns), target.pieces(range(top, bottom), range(width))
        image, out = as_operand(op, "image", source.array(read)), target.array(written)
        views = (batch_view(image.shape, image.strides),)
        execute_images(ImageRequest(op, part, [image], ["image"], views, out.shape, (0, 1, 2)), out, calls.append)
        bands.append((calls[-1].run, read, written))
    return InPlaceResize((width, height), (source.layout, target.layout), bands, sum(call.nbytes for call in calls))


def _reach(op: str, spec: PillowResize, is_cut: bool) -> Callable[[int, int], range]:
    """From some output rows to the rows that they read. Those of a nearest resize never lie across a cut."""
    stretch = spec.cuts[0].rows
    if is_cut and spec.filter is Resampling.NEAREST and (taps := spec.table(op, stretch).table()).count.all():
        return lambda top, bottom: range(int(taps.first[top]), int(taps.first[bottom - 1]) + 1)
    return lambda top, bottom: spec.inputs(stretch._replace(skipped=top, outputs=bottom - top))
