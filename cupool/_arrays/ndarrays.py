"""NumPy and CuPy arrays, which the back ends take as they are."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from .._backends.interface import Array
from .._base.dtypes import STORAGE
from .._base.extras import require, require_cupy
from .._base.layout import Order, Shape, Strides
from .operand import Operand


class Ndarray(Operand):
    """An array in native byte order whose elements are aligned."""

    __slots__ = ()

    def __init__(self, array: Array, device: int | None) -> None:
        self.value = array
        self.shape = array.shape
        self.dtype, self.strides = _describe(array.dtype, array.strides)
        self.device = device

    @property
    def array(self) -> Array:
        return self.value

    def empty(self, shape: Shape, order: Order, dtype: str) -> Operand:
        allocate: Callable[..., Array] = np.empty if self.device is None else require_cupy().empty
        element = self.value.dtype if dtype == self.dtype else element_type(dtype)
        stored_shape, axes = storage_of(shape, order)
        array = allocate(stored_shape, element)
        return Ndarray(array if axes is None else array.transpose(axes), self.device)

    def why_unwritable(self) -> str | None:
        return "is read-only" if self.device is None and not self.value.flags.writeable else None


class CleanCopy(Ndarray):
    """Stands in for data that a back end cannot address: nested lists, another byte order, unaligned elements."""

    __slots__ = ()

    def __init__(self, data: Any) -> None:
        array = np.asarray(data)
        super().__init__(array.astype(array.dtype.newbyteorder("=")), None)

    def why_unwritable(self) -> str | None:
        return "is not an aligned array in native byte order"


def element_type(dtype: str) -> Any:
    """The dtype that a NumPy or CuPy array of `dtype` has."""
    return require("ml_dtypes", "A bfloat16 array").bfloat16 if dtype == "bfloat16" else STORAGE[dtype]


@lru_cache(maxsize=1024)
def _describe(dtype: np.dtype[Any], byte_strides: tuple[int, ...]) -> tuple[str, Strides]:
    return dtype.name, tuple(stride // max(dtype.itemsize, 1) for stride in byte_strides)


@lru_cache(maxsize=1024)
def storage_of(shape: Shape, order: Order) -> tuple[Shape, Order | None]:
    """The contiguous shape that holds such an array, and the transposition, if any, that shows it."""
    if list(order) == sorted(order):
        return shape, None
    return tuple(shape[axis] for axis in order), tuple(order.index(axis) for axis in range(len(order)))
