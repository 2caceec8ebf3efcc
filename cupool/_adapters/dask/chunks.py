"""What runs on a worker."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np

from ..._arrays import as_operand
from ..._backends import cpu_backend
from ..._ops.given import linear_request, max_request
from ..._ops.submit import compute
from ..._tables.pooling import Window, average_taps, sliding_windows
from ..._task import TableSpec
from .axes import Part


class Work(NamedTuple):
    """What all chunks of a result share."""

    op: str
    is_max: bool
    uses_numpy: bool  # the caller's choice of back end, which a worker's thread does not inherit

    def run(self, x: Any, recipes: Sequence[TableSpec | None], dtype: str) -> Any:
        source = as_operand(self.op, "a chunk of x", x)
        if self.is_max:
            request = max_request(self.op, source.shape, recipes)
        else:
            request = linear_request(self.op, source.shape, recipes, source.dtype, dtype)
        with cpu_backend("numpy") if self.uses_numpy else nullcontext():
            return compute(request, source)


def cut(index: tuple[slice, ...], chunk: Any) -> Any:
    """A copy, which unlike a view lets go of the rest of the chunk."""
    return chunk[index].copy()


def compute_part(work: Work, parts: Sequence[Part], dtype: str, pieces: Sequence[Any]) -> Any:
    """`parts` has one for each axis, and `pieces` are in row-major order."""
    sizes = [[piece.stop - piece.start for piece in part.pieces] for part in parts]
    x = pieces[0]
    if len(pieces) > 1:
        x = np.empty_like(x, shape=tuple(map(sum, sizes)))  # of the pieces' own library
        edges = [np.cumsum([0, *each]).tolist() for each in sizes]
        for at, piece in zip(np.ndindex(*map(len, sizes)), pieces, strict=True):
            x[tuple(slice(each[i], each[i + 1]) for each, i in zip(edges, at, strict=True))] = piece
    return work.run(x, [part.recipe for part in parts], dtype)


def combine(work: Work, dtype: str, shares: Sequence[Any]) -> Any:
    """The sum or the maximum of the parts' results."""
    count = len(shares)
    window = Window(count, 1, 0, 0)
    recipe = (
        TableSpec(sliding_windows, count, 1, (window,))
        if work.is_max
        else TableSpec(average_taps, count, 1, (window, None))
    )
    return work.run(np.stack(shares), [recipe, *[None] * shares[0].ndim], dtype)[0]
