"""One view of every kind of array: what a step needs of it, and how to make and to recognise another of its kind."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from numpy.typing import NDArray

from .._backends.interface import Array, Memory
from .._base.dtypes import STORAGE
from .._base.layout import Order, Shape, Strides, extent
from .streams import on_stream

#: Whether an array can take the place of the one that the guard was made for.
Guard = Callable[[Any], bool]
Recogniser = Callable[[Any], "Operand | None"]
#: ``run(x, aux=None, out=None, workspace=None)`` gives the result, which is a pair where indices are written.
Run = Callable[..., Any]


class Signature:
    """All that a public function may know of its input. Under torch.compile the sizes may be symbolic."""

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Shape, dtype: str) -> None:
        self.shape = shape
        self.dtype = dtype


class Operand(Signature, ABC):
    """An array with memory: an argument, or a result in the making.

    Several methods return functions. A cached call keeps those and applies them to later arrays of the same library,
    without making an operand of each, so none of them may hold on to this array.
    """

    __slots__ = ("device", "strides", "value")
    value: Any  # a NumPy array, a CuPy array or a tensor
    strides: Strides
    device: int | None  # a CUDA device, or None for the CPU

    #: Tells an array's library that its contents have changed, where the library wants to know.
    note_write: Callable[[Any], None] | None = None

    @property
    @abstractmethod
    def array(self) -> Array:
        """The same memory as a NumPy or CuPy array. Its dtype may be any of the right size."""

    @abstractmethod
    def like(self, value: Any) -> Operand:
        """Another array of this library and device, which is known to be sound."""

    @abstractmethod
    def allocator(self, shape: Shape, order: Order, dtype: str) -> Callable[[Any], Any]:
        """A function from an array like this one to a new dense array, from its library's allocator."""

    def scratch_allocator(self, shape: Shape, order: Order, dtype: str) -> Callable[[Any], Any]:
        """An `allocator` of arrays that the caller never sees, and so cannot keep for a graph that it captures."""
        return self.allocator(shape, order, dtype)

    @abstractmethod
    def address_reader(self) -> Callable[[Any], int]:
        """A function from an array of this library to the address of its first element."""

    def memory_reader(self) -> Callable[[Any], Memory]:
        """A function from an array of this library to what a step takes for it."""
        return self.address_reader()

    @abstractmethod
    def context_reader(self) -> Callable[[], int]:
        """A function that gives a step's `context` as it is at that moment: a stream, or a number of threads."""

    def runner(self, launch: Callable[..., None], shape: Shape, order: Order, dtype: str) -> Run:
        """For a step that reads one array of this library and writes one, as in most calls."""
        allocate, memory, context = self.allocator(shape, order, dtype), self.memory_reader(), self.context_reader()

        def run(x: Any, aux: None = None, out: Any = None, workspace: Any = None) -> Any:
            y = allocate(x) if out is None else out
            launch(memory(x), memory(y), None, context())
            return y

        return run

    def profiled(self, name: str, run: Callable[..., Any]) -> Callable[..., Any]:
        """`run`, shown under a name by this library's profiler if that is on. A guard tells whether it still is."""
        return run

    @abstractmethod
    def guard(self, *, is_written: bool = False) -> Guard:
        """Accepts the arrays that would pass every check that this one has passed, and be computed the same way."""

    @abstractmethod
    def recogniser(self) -> Recogniser:
        """As a guard that leaves the sizes and strides free, and gives the operand of an array that it accepts."""

    def separation(self, other: Operand) -> Callable[[Any, Any], bool]:
        """A quick test that arrays like these two, of one library, share no byte. It fails on interleaved views."""
        address, (start, stop), (other_start, other_stop) = self.address_reader(), self._bytes, other._bytes
        lowest, highest = other_start - stop, other_stop - start
        return lambda first, second: not lowest < address(first) - address(second) < highest

    @property
    def _bytes(self) -> tuple[int, int]:
        start, stop = extent(self.shape, self.strides)
        return start * STORAGE[self.dtype].itemsize, stop * STORAGE[self.dtype].itemsize

    @property
    def address(self) -> int:
        return self.address_reader()(self.value)

    def empty(self, shape: Shape, order: Order, dtype: str) -> Operand:
        return self.like(self.allocator(shape, order, dtype)(self.value))

    def export(self, result: Any) -> Any:
        """An array from `allocator`, once it is filled, as the caller gets it."""
        return result

    def on_stream(self) -> AbstractContextManager[None]:
        """Make a CUDA array's device current, and for CuPy the stream on which the array's library works."""
        return nullcontext() if self.device is None else on_stream(self.device, None)

    def finish_reading(self) -> None:
        """Called, with the stream still current, once the work that reads the array has been launched."""

    def why_unwritable(self) -> str | None:
        return None

    @property
    def tracks_gradient(self) -> bool:
        return False

    @property
    def is_traced(self) -> bool:
        """Whether the array stands for others, or its library records what is done to it, so no step may run on it."""
        return False

    def to_host(self) -> NDArray[Any]:
        host: NDArray[Any] = self.array if self.device is None else self.array.get()
        return host
