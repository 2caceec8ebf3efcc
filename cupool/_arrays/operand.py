"""One view of every kind of array: what the back ends need of it, and how to make another of its kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._backends.interface import Array
from .._base.layout import Order, Shape, Strides
from .._task import Task
from .streams import on_stream


class Signature:
    """All that a plan knows of an array. An op that is given one in place of an array returns its task and indices."""

    __slots__ = ("device", "dtype", "shape", "strides")

    def __init__(self, shape: Shape, strides: Strides, dtype: str, device: int | None) -> None:
        self.shape = shape
        self.strides = strides
        self.dtype = dtype
        self.device = device  # a CUDA device, or None for the CPU


class Operand(Signature, ABC):
    """An array argument, or a result in the making."""

    __slots__ = ("value",)
    value: Any  # as the caller has it

    @property
    def signature(self) -> Signature:
        return Signature(self.shape, self.strides, self.dtype, self.device)

    @property
    @abstractmethod
    def array(self) -> Array:
        """The same memory as a NumPy or CuPy array. Its dtype may be any of the right size."""

    @property
    def address(self) -> int:
        return int(self.array.ctypes.data if self.device is None else self.array.data.ptr)

    @abstractmethod
    def empty(self, shape: Shape, order: Order, dtype: str) -> Operand:
        """A new dense array on this device, from the allocator of this kind of array."""

    def export(self, result: Operand) -> Any:
        """An array from `empty`, once it is filled, as the caller gets it."""
        return result.value

    def on_stream(self, handle: int | None = None) -> AbstractContextManager[None]:
        """Make a CUDA array's device current, and the given stream or else the one on which its library works."""
        return nullcontext() if self.device is None else on_stream(self.device, handle)

    def launch(self, run: Callable[..., None], *arguments: Any) -> None:
        """Run a program or a step of which this is the source."""
        run(*arguments)

    def why_unwritable(self) -> str | None:
        return None

    def note_write(self) -> None:
        """Tell the array's library that its contents changed."""

    @property
    def tracks_gradient(self) -> bool:
        return False

    def record(self, task: Task, source: Operand, third: Operand | None) -> Any:
        """Run a task as a step of this library's autograd. Only for an array that tracks a gradient."""
        raise NotImplementedError

    def to_host(self) -> NDArray[Any]:
        host: NDArray[Any] = self.array if self.device is None else self.array.get()
        return host

    def fill(self, host: NDArray[Any]) -> None:
        """Copy in the bits of a NumPy array. Only for an array from `empty`."""
        host = host.view(self.array.dtype)
        if self.device is None:
            self.array[...] = host
        else:
            order = np.argsort(self.strides, kind="stable")[::-1].tolist()
            self.array.transpose(order).set(np.ascontiguousarray(host.transpose(order)))
