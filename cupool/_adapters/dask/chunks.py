"""What runs on a worker."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import nullcontext
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import as_operand
from ..._arrays.ndarrays import Ndarray, element_type
from ..._backends import cpu_backend
from ..._base.dtypes import FLOATS
from ..._engine.execute import compute
from ..._specs.given import GivenLabels, linear_request, max_request
from ..._tables.pooling import Window, average_taps, sliding_windows
from ..._tables.spec import TableSpec
from .axes import Part, Piece


class _OnOneThread(Ndarray):
    """Dask already runs a task on every core, so a task's own threads would only compete with the other tasks."""

    __slots__ = ()

    def context_reader(self) -> Callable[[], int]:
        return lambda: 1


class ChunkOp(NamedTuple):
    """What all chunks of a result share."""

    op: str
    is_max: bool
    uses_numpy: bool  # the caller's choice of back end, which a worker's thread does not inherit
    declared: str  # the dtype that x says its chunks have
    result: str
    rounds_away: bool
    gives_labels: bool
    class_axis: int | None  # of an argmax, in whose chunks it keeps one element

    def checked(self, piece: Any) -> Any:
        """Dask never checks a chunk's dtype. A scaled NIfTI image declares int16, and yields float64."""
        dtype = as_operand(self.op, "a chunk of x", piece).dtype
        if dtype == self.declared:
            return piece
        if np.can_cast(piece.dtype, element_type(self.declared)):
            return piece.astype(element_type(self.declared))
        if self.result in FLOATS and np.can_cast(piece.dtype, np.float64):
            return piece.astype(element_type(self.result))
        raise TypeError(
            f"{self.op}: x declares dtype {self.declared}, but a chunk of it has dtype {dtype}, whose values a result "
            f"of dtype {self.result} would lose; pass x.astype({dtype!r})"
        )

    def run(self, x: Any, tables: Sequence[TableSpec | None], dtype: str) -> Any:
        source = as_operand(self.op, "a chunk of x", x)
        if isinstance(source, Ndarray) and source.device is None:
            source = _OnOneThread(source.value, None)
        if self.is_max:
            request = max_request(self.op, source.shape, tables)
        elif self.gives_labels:
            request = GivenLabels(tuple(tables), source.dtype, dtype, self.class_axis).request(self.op, source.shape)
        else:
            request = linear_request(self.op, source.shape, tables, source.dtype, dtype, self.rounds_away)
        with cpu_backend("numpy") if self.uses_numpy else nullcontext():
            result = compute(request, source)
        return result if self.class_axis is None else np.expand_dims(result, self.class_axis)


def copy_halos(halos: Sequence[Collection[Piece]], chunk: Any) -> dict[tuple[int, Piece], Any]:
    """A slab of the chunk for each halo along each axis. A copy, unlike a view, lets go of the rest of the chunk."""
    return {
        (axis, piece): chunk[(*[slice(None)] * axis, slice(piece.start, piece.stop))].copy(order="K")
        for axis, pieces in enumerate(halos)
        for piece in pieces
    }


def _pieces_of(parts: Sequence[Part], chunks: Sequence[Any], halos: Sequence[Any]) -> Iterator[Any]:
    whole = iter(chunks)
    for number, pieces in enumerate(product(*(part.pieces for part in parts))):
        index = [slice(piece.start, piece.stop) for piece in pieces]
        axis = next((axis for axis, piece in enumerate(pieces) if piece.is_halo), None)
        if axis is None:
            yield next(whole)[tuple(index)]
        else:
            index[axis] = slice(None)
            yield halos[number][axis, pieces[axis]][tuple(index)]


def compute_part(
    chunk_op: ChunkOp, parts: Sequence[Part], dtype: str, chunks: Sequence[Any], halos: Sequence[Any]
) -> Any:
    """`parts` has one for each axis.

    Of the chunks that they touch, in row-major order, `chunks` has those of which they read more than a halo. `halos`
    has those of them all, if any is read.
    """
    sizes = [[piece.stop - piece.start for piece in part.pieces] for part in parts]
    pieces = list(map(chunk_op.checked, _pieces_of(parts, chunks, halos)))
    x = pieces[0]
    if len(pieces) > 1:
        common = np.result_type(*{piece.dtype for piece in pieces})
        x = np.empty_like(x, common, shape=tuple(map(sum, sizes)))  # of the pieces' own library
        edges = [np.cumsum([0, *each]).tolist() for each in sizes]
        for at, piece in zip(np.ndindex(*map(len, sizes)), pieces, strict=True):
            x[tuple(slice(each[i], each[i + 1]) for each, i in zip(edges, at, strict=True))] = piece
    return chunk_op.run(x, [part.table for part in parts], dtype)


def combine(chunk_op: ChunkOp, dtype: str, shares: Sequence[Any]) -> Any:
    """The sum or the maximum of the parts' results."""
    count = len(shares)
    window = Window(count, 1, 0, 0)
    table = (
        TableSpec(sliding_windows, count, 1, (window,))
        if chunk_op.is_max
        else TableSpec(average_taps, count, 1, (window, None))
    )
    return chunk_op.run(np.stack(shares), [table, *[None] * shares[0].ndim], dtype)[0]
