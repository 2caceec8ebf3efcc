"""Along one axis: the output's chunks, and the pieces of the input's chunks that each of them reads."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from ..._engine.lower.blocks import span_of
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps

# An output chunk is computed at once from its own share of an axis and one input chunk more, or from a few elements
# however thin the chunks are. A longer span is computed in parts, so that memory follows the chunks and not the ratio.
_ELEMENTS_AT_ONCE = 32
# Elements up to which an enlarged chunk grows: enough to dwarf a task's overhead, and little for a worker to hold.
_GROWN_CHUNK = 2**22
# A shrunk chunk keeps its input's size by reading several chunks: up to so many, with up to so many elements in all.
_MERGED_CHUNKS, _MERGED_ELEMENTS = 64, 2**24
# A piece at a chunk's end is a halo if the chunk is this many times as long.
_HALOS_IN_CHUNK = 8


class Piece(NamedTuple):
    """Elements `start` to `stop` of an input chunk. A halo is copied out, so that the rest need not travel or wait."""

    chunk: int
    start: int
    stop: int
    is_halo: bool


class Part(NamedTuple):
    """Neighbouring pieces, and the table that gives their share of an output chunk. None copies them."""

    pieces: tuple[Piece, ...]
    table: TableSpec | None


class Chunk(NamedTuple):
    size: int
    parts: list[Part]


def chunk_lengths(specs: Sequence[TableSpec | None], chunks: Sequence[Sequence[int]]) -> list[int]:
    """The length of the output's chunks along each axis.

    A shrunk axis wants the length of the input's chunks, and an enlarged one that length times the ratio. The shortest
    length is doubled in turn, until each has what it wants or a task would hold too much.
    """
    longest = [max(*sizes, 1) for sizes in chunks]
    scaled = [
        length * spec.out_size // spec.in_size if spec else length for length, spec in zip(longest, specs, strict=True)
    ]
    lengths = [min(max(each, 1), length) for each, length in zip(scaled, longest, strict=True)]
    # Where one output already spans several chunks, `scaled` is 0, and the output's chunks stay one element long.
    wanted = [
        max(each, min(length, spec.out_size)) if spec and each else each
        for each, length, spec in zip(scaled, longest, specs, strict=True)
    ]
    most_merged, merged = min(_MERGED_CHUNKS, _MERGED_ELEMENTS / math.prod(longest)), 1.0
    while growing := [axis for axis, length in enumerate(lengths) if length < wanted[axis]]:
        axis = min(growing, key=lengths.__getitem__)
        longer = min(2 * lengths[axis], wanted[axis])
        if scaled[axis] < longest[axis] and merged * longer / lengths[axis] <= most_merged:
            merged *= longer / lengths[axis]
        elif scaled[axis] < longest[axis] or 2 * math.prod(lengths) > _GROWN_CHUNK:
            longer = wanted[axis] = lengths[axis]
        lengths[axis] = longer
    return lengths


def output_chunks(spec: TableSpec | None, sizes: Sequence[int], step: int, has_parts: bool) -> list[Chunk]:
    """`sizes` are those of the input's chunks. The output's are all `step` long, as a Zarr store wants them."""
    if spec is None:
        return [Chunk(size, [Part((Piece(chunk, 0, size, False),), None)]) for chunk, size in enumerate(sizes)]
    edges, longest = [0, *accumulate(sizes)], max(sizes)
    share = step * spec.in_size // spec.out_size if step > 1 else 0
    at_once = max(max(share, longest) + longest, _ELEMENTS_AT_ONCE) if has_parts else spec.in_size
    bounds = pairwise([*range(0, spec.out_size, step), spec.out_size])
    return [Chunk(stop - start, _parts(spec, range(start, stop), edges, at_once)) for start, stop in bounds]


def _parts(spec: TableSpec, outputs: range, edges: list[int], at_once: int) -> list[Part]:
    table = spec.rows(outputs)
    span = span_of(table) or range(1)  # Windows of padding alone still need an array to take their kind from.
    # Copies are never split, since their types may have no sums. Their spans are an output chunk's own share.
    if len(span) <= at_once or (isinstance(table, Taps) and table.is_selection):
        return [Part(_pieces(span, edges), spec.part(outputs, span))]
    parts = []
    for piece in _pieces(span, edges):
        own = range(edges[piece.chunk] + piece.start, edges[piece.chunk] + piece.stop)
        if read := span_of(table.cropped(own)):
            read = own[read.start : read.stop]
            parts.append(Part(_pieces(read, edges), spec.part(outputs, read)))
    return parts


def _pieces(span: range, edges: list[int]) -> tuple[Piece, ...]:
    pieces = []
    for chunk in range(bisect_right(edges, span.start) - 1, bisect_right(edges, span.stop - 1)):
        if size := edges[chunk + 1] - edges[chunk]:
            start, stop = max(span.start - edges[chunk], 0), min(span.stop - edges[chunk], size)
            is_halo = (start == 0 or stop == size) and (stop - start) * _HALOS_IN_CHUNK <= size
            pieces.append(Piece(chunk, start, stop, is_halo))
    return tuple(pieces)
