"""Catch what is lost by the time CuPy calls CUDA: the exact size of each array, and of each argument."""

from typing import Any

import cupy
import numpy as np
from cupy.cuda import function

from . import driver, memory
from .hardware import current
from .recording import Allocation, open_logs

_POINTER_BYTES = 8


def attach() -> None:
    cupy.cuda.set_allocator(_allocate)
    function.Module = _Module  # CuPy's compiler looks the class up here for each module


class _Lease:
    """An array's own memory, which lives as long as the block that it holds from the pool.

    The pool rounds sizes up, puts arrays side by side and reuses addresses, all of which would hide faults. So its
    block serves only to keep the pool's accounts, limit and hooks true.
    """

    address = 0

    def __init__(self, size: int) -> None:
        self._block = cupy.get_default_memory_pool().malloc(size)
        self._free = memory.free  # this module's names may be gone when the last array dies
        self.address = memory.allocate(size, current.device)

    def __del__(self) -> None:
        if self.address:
            self._free(self.address)


def _allocate(size: int) -> Any:
    if size == 0:
        return cupy.get_default_memory_pool().malloc(0)
    lease = _Lease(size)
    for log in open_logs:
        log.allocations.append(Allocation(size, current.device))
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(lease.address, size, lease, current.device), 0)


def _packed_sizes(argument: object) -> tuple[int, ...]:
    """Return the sizes of the parameters that can take this argument as CuPy packs it."""
    if isinstance(argument, cupy.ndarray):
        return _POINTER_BYTES, 2 * _POINTER_BYTES * (1 + argument.ndim)  # a pointer, or CuPy's CArray
    if isinstance(argument, np.generic | np.ndarray):
        return (argument.nbytes,)
    if isinstance(argument, bool | int | float | complex):
        return (np.dtype(type(argument)).itemsize,)
    return (_POINTER_BYTES,)


class _Function(function.Function):  # type: ignore[misc]
    def __call__(self, grid: Any, block: Any, args: Any, *options: Any, **keywords: Any) -> None:
        kernel = driver.kernels[self.ptr]
        parameters = kernel.function.parameters
        if len(args) != len(parameters):
            raise kernel.fault("wrong arguments", f"{len(args)} arguments for {len(parameters)} parameters")
        for index, (argument, parameter) in enumerate(zip(args, parameters, strict=True)):
            sizes = _packed_sizes(argument)
            if parameter.size not in sizes:
                raise kernel.fault(
                    "wrong arguments",
                    f"argument {index} ({type(argument).__name__}) has {sizes[0]} bytes, "
                    f"and its parameter has {parameter.size}",
                )
        # CuPy would quietly make a 0 into a 1, and wrap a size that does not fit 32 bits.
        if not all(1 <= size < 2**31 for size in (*grid, *block)):
            raise kernel.fault("launch limit", f"grid {grid} or block {block} has a size below 1 or above 2^31 - 1")
        super().__call__(grid, block, args, *options, **keywords)


class _Module(function.Module):  # type: ignore[misc]
    def get_function(self, name: str) -> _Function:
        return _Function(self, name)
