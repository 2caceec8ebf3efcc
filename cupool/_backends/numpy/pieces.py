"""Work through a pass's arrays in pieces, which bounds NumPy's temporaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._base.dtypes import STORAGE
from ..._base.layout import AuxAxis, Axis, Geometry, Shape, Strides
from ..interface import Memory, Step

#: Elements to work on at once: temporaries stay in cache, yet Python's own time does not show.
PIECE = 2**18

Block = NDArray[Any]


def piecewise(
    work: Callable[..., None],
    axes: Sequence[Axis | AuxAxis],
    dtypes: Sequence[str | None],
    batch_rank: int,
    aux_is_source_sized: bool = False,
) -> Callable[..., None]:
    """A step's function that calls `work` on matching pieces of its arrays, cut along the first `batch_rank` axes.

    `dtypes` are those of the source, the target and the aux array, which is None or left out where there is none.
    """
    source_shape, target_shape, *strides = zip(*axes, strict=True)
    shapes = source_shape, target_shape, source_shape if aux_is_source_sized else target_shape
    views = [(dtype, shape, each) for dtype, shape, each in zip(dtypes, shapes, strides, strict=False) if dtype]

    def run(*arguments: Memory) -> None:
        whole = [array_at(memory, *view) for memory, view in zip(arguments[:-2], views, strict=True)]
        with np.errstate(all="ignore"):  # an inf or a NaN is data here
            for piece in pieces_of(whole, batch_rank):
                work(*piece)

    return run


def step_of(geometry: Geometry, work: Callable[[Block, Block], None], table_size: int = 0) -> Step:
    dtypes = geometry.source_dtype, geometry.target_dtype
    return Step(piecewise(work, geometry.axes, dtypes, len(geometry.batch)), table_size)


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


def flattened(block: Block) -> Any:
    """Its elements by their row-major numbers, with no copy."""
    return block.reshape(-1) if block.flags.c_contiguous else block.flat


def pieces_of(arrays: Sequence[Block], batch_rank: int) -> Iterator[Sequence[Block]]:
    count = -(-max(array.size for array in arrays) // PIECE)
    if count == 1 or batch_rank == 0:
        yield arrays
    elif count >= len(arrays[0]) and arrays[0].ndim > 1:
        for members in zip(*arrays, strict=True):
            yield from pieces_of(members, batch_rank - 1)
    else:
        yield from zip(*(np.array_split(array, count) for array in arrays), strict=True)
