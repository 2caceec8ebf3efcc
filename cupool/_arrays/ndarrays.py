"""NumPy and CuPy arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any

import numpy as np

from .._backends.interface import Array, Memory
from .._base.dtypes import STORAGE
from .._base.extras import require, require_cupy
from .._base.layout import Order, Shape
from .operand import Guard, Operand, Recogniser, Run

# CuPy's pool would hand a graph's scratch memory to the next array, which each replay would then overwrite.
_scratch_of_graphs: dict[tuple[int, int, Shape, Order, str], Array] = {}


class Ndarray(Operand):
    """An array in native byte order whose elements are aligned."""

    __slots__ = ()

    def __init__(self, array: Array, device: int | None) -> None:
        self.value, self.shape, self.device = array, array.shape, device
        self.dtype, size = _name_and_size(array.dtype)
        self.strides = array.strides if size == 1 else tuple([stride // size for stride in array.strides])

    @property
    def array(self) -> Array:
        return self.value

    def like(self, value: Any) -> Operand:
        return Ndarray(value, self.device)

    def allocator(self, shape: Shape, order: Order, dtype: str) -> Callable[[Any], Any]:
        empty: Callable[..., Array] = np.empty if self.device is None else _cupy_empty()
        element = self._element(dtype)
        if list(order) == sorted(order):
            return lambda _: empty(shape, element)
        stored_shape, axes = tuple([shape[axis] for axis in order]), tuple(map(order.index, range(len(order))))
        return lambda _: empty(stored_shape, element).transpose(axes)

    def runner(self, launch: Callable[..., None], shape: Shape, order: Order, dtype: str) -> Run:
        """With CuPy's functions written out in line, which spares a call a twenty-fifth of its time."""
        if (device := self.device) is None:
            return super().runner(launch, shape, order, dtype)
        kind, current_stream = require_cupy().ndarray, require_cupy().cuda.get_current_stream
        element, new = self._element(dtype), kind.__base__.__new__
        allocate = None if list(order) == sorted(order) else self.allocator(shape, order, dtype)

        def run(x: Any, aux: None = None, out: Any = None, workspace: Any = None) -> Any:
            if out is None and allocate:
                out = allocate(x)
            elif out is None:
                (out := new(kind))._init(shape, element)
            launch(x.data.ptr, out.data.ptr, None, current_stream(device).ptr)
            return out

        return run

    def _element(self, dtype: str) -> Any:
        """What to allocate with. CuPy is quicker with a scalar type than with its dtype."""
        element = np.dtype(self.value.dtype if dtype == self.dtype else element_type(dtype))
        return element.type if self.device is not None and element.isbuiltin == 1 else element

    def scratch_allocator(self, shape: Shape, order: Order, dtype: str) -> Callable[[Any], Any]:
        allocate = self.allocator(shape, order, dtype)
        if (device := self.device) is None:
            return allocate
        cuda = require_cupy().cuda
        current_stream, legacy_stream = cuda.get_current_stream, cuda.runtime.streamLegacy

        def allocate_or_keep(x: Any) -> Any:
            stream = current_stream(device)
            if stream.ptr <= legacy_stream or not stream.is_capturing():
                return allocate(x)
            if (key := (device, stream.ptr, shape, order, dtype)) not in _scratch_of_graphs:
                _scratch_of_graphs[key] = allocate(x)
            return _scratch_of_graphs[key]

        return allocate_or_keep

    def address_reader(self) -> Callable[[Any], int]:
        return attrgetter("ctypes.data" if self.device is None else "data.ptr")

    def memory_reader(self) -> Callable[[Any], Memory]:
        """NumPy takes longer to give Python an address than the extension takes to read it from the array."""
        return np.asarray if self.device is None else self.address_reader()

    def context_reader(self) -> Callable[[], int]:
        if self.device is None:
            return lambda: 0
        current_stream, device = require_cupy().cuda.get_current_stream, self.device
        return lambda: current_stream(device).ptr

    def guard(self, *, is_written: bool = False) -> Guard:
        kind, dtype, device = type(self.value), self.value.dtype, self.device
        shape, strides, itemsize = self.shape, self.value.strides, dtype.itemsize
        if device is None:
            return lambda x: (
                type(x) is kind
                and x.dtype == dtype
                and x.shape == shape
                and x.strides == strides
                and (x.flags.behaved if is_written else x.flags.aligned)
            )
        current_device = require_cupy().cuda.runtime.getDevice  # where CuPy allocates
        is_contiguous = self.value._c_contiguous  # quicker to read than the strides, which it settles
        return lambda x: (
            type(x) is kind
            and (x.dtype is dtype or x.dtype == dtype)
            and x.shape == shape
            and (x._c_contiguous if is_contiguous else x.strides == strides)
            and (data := x.data).device_id == device == current_device()
            and not data.ptr % itemsize
        )

    def recogniser(self) -> Recogniser:
        kind, dtype, rank, device = type(self.value), self.value.dtype, len(self.shape), self.device
        itemsize = _name_and_size(dtype)[1]
        current_device = None if device is None else require_cupy().cuda.runtime.getDevice

        def recognise(x: Any) -> Operand | None:
            if type(x) is not kind or x.dtype != dtype or x.ndim != rank or math.gcd(*x.strides) % itemsize:
                return None
            if current_device is None:
                return Ndarray(x, None) if x.flags.aligned else None
            is_sound = x.data.device_id == device == current_device() and not x.data.ptr % itemsize
            return Ndarray(x, device) if is_sound else None

        return recognise

    def separation(self, other: Operand) -> Callable[[Any, Any], bool]:
        if self.device is None:
            return lambda first, second: not np.may_share_memory(first, second)
        return super().separation(other)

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


class Loaded(Ndarray):
    """What an object's ``__array__`` gave."""

    __slots__ = ()

    def why_unwritable(self) -> str | None:
        return "is read through __array__, which may give a copy; pass a NumPy array, or assign the result to it"


def element_type(dtype: str) -> Any:
    """The dtype that a NumPy or CuPy array of `dtype` has."""
    return require("ml_dtypes", "A bfloat16 array").bfloat16 if dtype == "bfloat16" else STORAGE[dtype]


@cache
def _cupy_empty() -> Callable[[Shape, Any], Array]:
    """What ``cupy.empty`` comes to, without the layers for subclasses and keywords that take half of its time."""
    kind = require_cupy().ndarray
    new = kind.__base__.__new__

    def empty(shape: Shape, dtype: Any) -> Array:
        array = new(kind)
        array._init(shape, dtype)
        return array

    return empty


@lru_cache(maxsize=64)
def _name_and_size(dtype: np.dtype[Any]) -> tuple[str, int]:
    """NumPy works out a dtype's name in Python each time."""
    return dtype.name, max(dtype.itemsize, 1)
