"""The graph of a result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from dask.array.core import Array
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from ..._arrays import Signature, as_operand
from ..._arrays.ndarrays import element_type
from ..._backends import choice, is_numpy
from ..._base.dtypes import COMPLEX, peak, sum_type
from ..._specs.labels import LabelSpec
from ..._specs.spec import MaxSpec, Request, TableSpecs
from ..._tables.spec import TableSpec
from ..._tables.taps import Taps
from .axes import Chunk, Part, Piece, chunk_lengths, output_chunks
from .chunks import ChunkOp, combine, compute_part, copy_halos

# Results that one step combines, each as large as an output chunk.
_FAN_IN = 8
# Building a graph goes through every chunk and every row of the tables. Very many, from a small input, take minutes.
_FEW_CHUNKS = 2**14
_FEW_OUTPUTS = 2**22
_MOST_GROWTH = 2**10

Key = tuple[Any, ...]


def signature(op: str, name: str, x: Any) -> Signature:
    if not all(size >= 0 for size in x.shape):  # an unknown size is NaN
        raise ValueError(f"{op}: {name} has shape {x.shape}, which must be known; call compute_chunk_sizes()")
    return Signature(x.shape, x.dtype.name)


def plain_result(request: Request, x: Any) -> Any:
    """For sums, maxima or labels whose tables say it all."""
    op = request.op
    as_operand(op, "a chunk of x", x._meta)
    # Under array.query-planning, x is an expression, whose chunks have no keys until it is optimised.
    is_expression = not isinstance(x, Array)
    x = x.optimize() if is_expression else x
    tables = request.tables(x.shape)
    lengths = chunk_lengths(tables, x.chunks)
    _check_proportion(request, tables, x, lengths)
    axes = list(
        map(partial(output_chunks, has_parts=not isinstance(request.spec, LabelSpec)), tables, x.chunks, lengths)
    )
    graph = _Graph(request, tables, x)
    graph.add_halos(axes)
    keys = list(product([graph.name], *(range(len(chunks)) for chunks in axes)))
    for key, chunks in zip(keys, product(*axes), strict=True):
        graph.add_chunk(key, chunks)
    meta = np.empty_like(x._meta, dtype=element_type(graph.dtype))
    sizes = tuple(tuple(chunk.size for chunk in chunks) for chunks in axes)
    if is_expression:
        from dask.array._array_expr._collection import from_graph

        return from_graph({**x.dask, **graph.steps}, meta, sizes, keys, op)  # type: ignore[no-untyped-call]
    layers = HighLevelGraph.from_collections(graph.name, graph.steps, dependencies=[x])
    return Array(layers, graph.name, sizes, meta=meta)  # type: ignore[no-untyped-call]


def _check_proportion(request: Request, tables: TableSpecs, x: Any, lengths: Sequence[int]) -> None:
    shape = x.shape[: -len(request.out_sizes)] + request.out_sizes
    chunks = math.prod(-(-size // length) for size, length in zip(shape, lengths, strict=True))
    amounts = [("chunks", chunks, math.prod(x.numblocks), _FEW_CHUNKS)]
    amounts += [("outputs along an axis", each.out_size, each.in_size, _FEW_OUTPUTS) for each in tables if each]
    for name, amount, given, few in amounts:
        if amount > max(few, _MOST_GROWTH * given):
            raise ValueError(
                f"{request.op}: the output size makes a result of shape {shape} with {amount} {name}, "
                f"which is over {_MOST_GROWTH} times as many as x has"
            )


def _is_uniform(table: TableSpec) -> bool:
    rows = table.rows(range(1))
    return not (isinstance(rows, Taps) and rows.step)


class _Graph:
    def __init__(self, request: Request, tables: TableSpecs, x: Any) -> None:
        self._source, self._counts = x.name, x.numblocks
        in_dtype: str = x.dtype.name
        self.dtype = request.spec.result_dtype(in_dtype)
        is_max, rounds_away = isinstance(request.spec, MaxSpec), request.spec.rounds_away and peak(self.dtype) > 0
        labels = isinstance(request.spec, LabelSpec), request.spec.dropped_axis()
        self._op = ChunkOp(request.op, is_max, is_numpy(choice.backend), in_dtype, self.dtype, rounds_away, *labels)
        # Shares of a sum are kept as wide as sums are between passes, so that the result is rounded once. Only float64
        # keeps the ties of an exact mean.
        is_exact_mean = not is_max and peak(self.dtype) and all(_is_uniform(table) for table in tables if table)
        wide = "float64" if rounds_away or is_exact_mean else sum_type(in_dtype, self.dtype)
        if in_dtype in COMPLEX:
            wide = next(dtype for dtype, part in COMPLEX.items() if part == wide)
        self._share_dtype = in_dtype if is_max else wide
        self._token = tokenize(x, self._op, tables, self.dtype)
        self.name = f"{request.op}-{self._token}"
        self._halos = f"halos-{self._token}"
        self.steps: dict[Any, Any] = {}

    def add_halos(self, axes: Sequence[Sequence[Chunk]]) -> None:
        """One task for each input chunk copies all of its halos."""
        halos: list[list[set[Piece]]] = [[set() for _ in range(count)] for count in self._counts]
        for of_axis, chunks in zip(halos, axes, strict=True):
            for piece in (piece for chunk in chunks for part in chunk.parts for piece in part.pieces if piece.is_halo):
                of_axis[piece.chunk].add(piece)
        if any(map(any, halos)):
            for at, pieces in zip(product(*map(range, self._counts)), product(*halos), strict=True):
                self.steps[(self._halos, *at)] = partial(copy_halos, pieces), (self._source, *at)

    def add_chunk(self, key: Key, chunks: Sequence[Chunk]) -> None:
        if all(len(chunk.parts) == 1 for chunk in chunks):
            self.steps[key] = self._part([chunk.parts[0] for chunk in chunks], self.dtype)
            return
        shares = [self._part(parts, self._share_dtype) for parts in product(*(chunk.parts for chunk in chunks))]
        keys = [self._add_share(share) for share in shares]
        while len(keys) > _FAN_IN:
            groups = [keys[start : start + _FAN_IN] for start in range(0, len(keys), _FAN_IN)]
            keys = [self._add_share((partial(combine, self._op, self._share_dtype), group)) for group in groups]
        self.steps[key] = partial(combine, self._op, self.dtype), keys

    def _part(self, parts: Sequence[Part], dtype: str) -> tuple[Any, ...]:
        touched = [[piece.chunk for piece in part.pieces] for part in parts]
        whole = [[piece.chunk for piece in part.pieces if not piece.is_halo] for part in parts]
        halos = list(product([self._halos], *touched)) if touched != whole else []
        return partial(compute_part, self._op, parts, dtype), list(product([self._source], *whole)), halos

    def _add_share(self, step: tuple[Any, ...]) -> Key:
        key = f"share-{self._token}", len(self.steps)
        self.steps[key] = step
        return key
