"""One GPU: its compiled kernels, the tables kept on it, and the one function that launches."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from ...interface import Array
from .sources import source
from .structs import BLOCK_SIZE, WORD_SIZE, Struct

# A tile takes a sixth of a multiprocessor's shared memory, so that four blocks leave a third of it as cache. Four of
# the smallest still fit on sm_75, and the largest, with a seventh to spare, needs no opt-in.
_TILE_SIZES = (14 * 1024, 40 * 1024)

# Freeing tables waits for the device, so it is put off until there are this many, or this many bytes of them.
_MOST_RETIRED = 256
_MOST_RETIRED_BYTES = 16 * 2**20
# The handles of the stream that cannot be captured. Asking it is an error while a blocking stream is.
_LEGACY_STREAMS = (0, 1)


class Kernel(NamedTuple):
    """One instance of a kernel template. It names no size, so a new size costs no compilation."""

    file: str
    name: str
    arguments: tuple[str | int | bool, ...]
    parameters: Struct

    @property
    def expression(self) -> str:
        return f"{self.name}<{', '.join(str(argument).lower() for argument in self.arguments)}>"

    @property
    def code(self) -> str:
        checks = [f"static_assert(kBlockSize == {BLOCK_SIZE});", *self.parameters.assertions()]
        return "\n".join([source(self.file), *checks])


@dataclass(frozen=True, eq=False)
class Tables:
    memory: Any
    addresses: list[int]
    nbytes: int


class Device:
    def __init__(self, number: int) -> None:
        with cupy.cuda.Device(number) as device:
            attributes = device.attributes
            self.multiprocessors: int = attributes["MultiProcessorCount"]
            #: With fewer blocks than this, a multiprocessor has nothing to do while one waits at a barrier.
            self.fewest_blocks = 2 * self.multiprocessors
            self.cache_size: int = attributes["L2CacheSize"]
            #: Bytes of shared memory that a block should aim for.
            self.tile_size = min(
                max(attributes["MaxSharedMemoryPerMultiprocessor"] // 6, _TILE_SIZES[0]), _TILE_SIZES[1]
            )
            self._upload_stream = cupy.cuda.Stream(non_blocking=True)
        self._compiled: dict[str, Any] = {}
        self.kernels: dict[str, Kernel] = {}  # those compiled so far, by their mangled names
        self._captured: dict[int, Tables] = {}
        self._retired: list[Any] = []  # the memory of tables that no step holds any more

    def upload(self, *arrays: NDArray[Any]) -> Tables:
        """Copy arrays to the device in one piece, which any stream may read once this returns.

        The memory is not from CuPy's pool. That would hand it out again as soon as the plan cache lets go, while a
        launch on another stream may still be reading.
        """
        self._free_retired()
        starts = np.cumsum([0, *(array.nbytes + -array.nbytes % WORD_SIZE for array in arrays)]).tolist()
        host = np.zeros(starts.pop(), np.uint8)
        for start, array in zip(starts, arrays, strict=True):
            host[start : start + array.nbytes] = array.ravel().view(np.uint8)
        memory = cupy.cuda.Memory(host.nbytes)
        cupy.cuda.MemoryPointer(memory, 0).copy_from_host_async(host.ctypes.data, host.nbytes, self._upload_stream)
        self._upload_stream.synchronize()
        tables = Tables(memory, [memory.ptr + start for start in starts], host.nbytes)
        weakref.finalize(tables, self._retired.append, memory)
        return tables

    def _free_retired(self) -> None:
        """Never left to the garbage collector: cudaFree need not wait for launches, and is unsafe during a capture."""
        retired = self._retired[:]
        if len(retired) < _MOST_RETIRED and sum(memory.size for memory in retired) < _MOST_RETIRED_BYTES:
            return
        if not _is_capturing():
            cupy.cuda.runtime.deviceSynchronize()
            for memory in retired:
                with suppress(ValueError):  # another thread came first
                    self._retired.remove(memory)

    def launcher(
        self, kernel: Kernel, blocks: int, values: dict[str, Any], tables: Tables | None = None, shared_size: int = 0
    ) -> Callable[..., None]:
        """A function of the kernel's arrays that launches it with these parameters. It ignores a scratch of None."""
        function = self._function(kernel)
        parameters = kernel.parameters.pack(**values)
        grid: Sequence[int] = (blocks,)

        def launch(*arrays: Array) -> None:
            if tables is not None:
                self._keep_if_captured(tables)
            if arrays[-1] is None:
                arrays = arrays[:-1]
            function(grid, (BLOCK_SIZE,), (*arrays, parameters), shared_mem=shared_size)

        return launch

    def _function(self, kernel: Kernel) -> Any:
        expression = kernel.expression
        if expression not in self._compiled:
            module = cupy.RawModule(code=kernel.code, name_expressions=[expression])
            self._compiled[expression] = module.get_function(expression)
            self.kernels[self._compiled[expression].name] = kernel
        return self._compiled[expression]

    def _keep_if_captured(self, tables: Tables) -> None:
        """A graph replays its launches at any later time, and nothing tells when it is gone."""
        if _is_capturing():
            self._captured[tables.memory.ptr] = tables


def _is_capturing() -> bool:
    stream = cupy.cuda.get_current_stream()
    return stream.ptr not in _LEGACY_STREAMS and bool(stream.is_capturing())
