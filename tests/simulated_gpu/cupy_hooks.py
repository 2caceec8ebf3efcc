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


def _allocate(size: int) -> Any:
    """Give an array memory of its own, while it holds a block from the pool.

    The pool rounds sizes up, puts arrays side by side and reuses addresses, all of which would hide faults. So its
    block serves only to keep the pool's accounts, limit and hooks true.
    """
    block = cupy.get_default_memory_pool().malloc(size)
    if size == 0:
        return block
    array = memory.Array(size, current.device)
    for log in open_logs:
        log.allocations.append(Allocation(size, array.device))
    return cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(array.address, size, (array, block), array.device), 0)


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
