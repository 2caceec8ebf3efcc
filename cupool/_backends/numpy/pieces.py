"""Work through a pass's arrays in pieces, which bounds NumPy's temporaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.dtypes import STORAGE
from ..._base.layout import Shape, Strides
from ..interface import Memory

#: Elements to work on at once: temporaries stay in cache, yet Python's own time does not show.
PIECE = 2**18

Block = NDArray[Any]
View = tuple[str, Shape, Strides]


def piecewise(work: Callable[..., None], views: Sequence[View], batch_rank: int) -> Callable[..., None]:
    """A step's function that calls `work` on matching pieces of its arrays, cut along the first `batch_rank` axes."""

    def run(*arguments: Memory) -> None:
        whole = [array_at(memory, *view) for memory, view in zip(arguments[:-2], views, strict=True)]
        with np.errstate(all="ignore"):  # an inf or a NaN is data here
            for piece in _pieces(whole, batch_rank):
                work(*piece)

    return run


def array_at(memory: Memory, dtype: str, shape: Shape, strides: Strides) -> Block:
    """A view of memory that the caller keeps alive."""
    storage = STORAGE[dtype]
    interface = {
        "version": 3,
        "data": (memory if isinstance(memory, int) else memory.ctypes.data, False),
        "typestr": storage.str,
        "shape": tuple(shape),
        "strides": tuple(stride * storage.itemsize for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _pieces(arrays: Sequence[Block], batch_rank: int) -> Iterator[Sequence[Block]]:
    count = -(-max(array.size for array in arrays) // PIECE)
    if count == 1 or batch_rank == 0:
        yield arrays
    elif count >= len(arrays[0]) and arrays[0].ndim > 1:
        for members in zip(*arrays, strict=True):
            yield from _pieces(members, batch_rank - 1)
    else:
        yield from zip(*(np.array_split(array, count) for array in arrays), strict=True)
