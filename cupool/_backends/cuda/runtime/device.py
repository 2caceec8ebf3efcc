"""One GPU: its compiled kernels, the tables kept on it, and its launches."""

from __future__ import annotations

import weakref
from contextlib import suppress
from typing import Any, NamedTuple

import cupy
import numpy as np
from numpy.typing import NDArray

from .launch import Context, Launch, Misaligned, Role, Run
from .sources import source
from .structs import BLOCK_SIZE, VEC128_BYTES, Struct
from .tables import LEGACY_STREAM, Tables

# A tile takes a sixth of a multiprocessor's shared memory, so that four blocks leave a third of it as cache. Four of
# the smallest still fit on sm_75, and the largest, with a seventh to spare, needs no opt-in.
_TILE_SIZES = (14 * 1024, 40 * 1024)

# Freeing tables waits for the device, so it is put off until there are this many, or this many bytes of them.
_MOST_RETIRED = 256
_MOST_RETIRED_BYTES = 16 * 2**20
_MOST_BLOCKS = 2**31 - 1


class Kernel(NamedTuple):
    """One instance of a kernel template. It names no size, so a new size costs no compilation."""

    file: str
    name: str
    arguments: tuple[str | int | bool, ...]
    parameters: Struct
    #: What the kernel gets for each of the pointers before its struct. One that it does not touch may get any array.
    arrays: tuple[Role, ...] = ("source", "target")

    @property
    def expression(self) -> str:
        return f"{self.name}<{', '.join(str(argument).lower() for argument in self.arguments)}>"

    @property
    def code(self) -> str:
        """The driver checks no argument, so the compiler is made to check the kernel's signature."""
        types = [f"Array{number}" for number in range(len(self.arrays))]
        signature = ", ".join([*(f"{name}*" for name in types), self.parameters.name])
        checks = [
            f"static_assert(kBlockSize == {BLOCK_SIZE});",
            "template <typename> constexpr bool kTakesArguments = false;",
            f"template <{', '.join(f'typename {name}' for name in types)}>",
            f"constexpr bool kTakesArguments<void({signature})> = true;",
            f"static_assert(kTakesArguments<decltype({self.expression})>);",
            *self.parameters.assertions(),
        ]
        return "\n".join([source(self.file), *checks])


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
            self.context = Context(cupy.cuda.driver.ctxGetCurrent(), number)
        self._compiled: dict[tuple[Any, ...], Any] = {}
        self.kernels: dict[str, Kernel] = {}  # those compiled so far, by their mangled names
        self._retired: list[Any] = []  # the memory of tables that no step holds any more

    def upload(self, *arrays: NDArray[Any]) -> Tables:
        """Copy arrays to the device in one piece, which any stream may read once this returns.

        The memory is not from CuPy's pool. That would hand it out again as soon as the plan cache lets go, while a
        launch on another stream may still be reading.
        """
        self._free_retired()
        starts = np.cumsum([0, *(array.nbytes + -array.nbytes % VEC128_BYTES for array in arrays)]).tolist()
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
        self,
        kernel: Kernel,
        blocks: int,
        values: dict[str, Any],
        tables: Tables | None = None,
        shared_size: int = 0,
        misaligned: Misaligned | None = None,
        threads: int = BLOCK_SIZE,
    ) -> Run:
        """A step's `run` that launches the kernel with these parameters. It takes an `aux` if the kernel does."""
        if blocks > _MOST_BLOCKS:
            raise MemoryError(f"the arrays need {blocks} blocks, which are too many for one launch; split the batch")
        function, parameters = self._function(kernel), kernel.parameters.pack(**values).tobytes()
        launch = Launch(
            self.context, function.ptr, blocks, threads, shared_size, kernel.arrays, parameters, tables, misaligned
        )
        return launch.run_with_aux if "aux" in kernel.arrays else launch.run

    def _function(self, kernel: Kernel) -> Any:
        key = kernel.name, kernel.arguments, len(kernel.arrays)
        if key not in self._compiled:
            module = cupy.RawModule(code=kernel.code, name_expressions=[kernel.expression])
            compiled = module.get_function(kernel.expression)
            self.kernels[compiled.name] = kernel
            # Of two threads, the first one's stays: a function is valid only while its module lives.
            self._compiled.setdefault(key, compiled.kernel)
        return self._compiled[key]


def _is_capturing() -> bool:
    stream = cupy.cuda.get_current_stream()
    return stream.ptr > LEGACY_STREAM and bool(stream.is_capturing())
