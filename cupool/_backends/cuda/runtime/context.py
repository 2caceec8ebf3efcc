"""A device's CUDA context, and the calls that need care beside a graph capture or on a full card."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import cupy
from cupy.cuda import driver, runtime

#: The handles up to this stand for the stream that cannot be captured. Asking it is an error while a blocking one is.
LEGACY_STREAM = 1
_OUT_OF_MEMORY = 2  # the same number in the runtime and in the driver

_Result = TypeVar("_Result")


class Context:
    """The context in which a device's kernels are loaded."""

    def __init__(self, device: int) -> None:
        """The device must be current."""
        self.device = device
        #: A stream that nobody captures. Making it also makes the context, on a thread that has none.
        self.own_stream = making_room(cupy.cuda.Stream, non_blocking=True)
        self.handle: int = driver.ctxGetCurrent()

    def run_inside(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """On a thread where another device may be current, or none yet."""
        if (previous := driver.ctxGetCurrent()) == self.handle:
            return function(*arguments)
        # Going back with cudaSetDevice would make a context, of hundreds of MB, on a device that may never be used.
        driver.ctxSetCurrent(self.handle)
        try:
            return function(*arguments)
        finally:
            if previous or self.device:  # a thread with no context is on device 0, so that one's may stay
                driver.ctxSetCurrent(previous)


def is_capturing(stream: int) -> bool:
    return stream > LEGACY_STREAM and bool(runtime.streamIsCapturing(stream))


@contextmanager
def beside_captures() -> Iterator[None]:
    """Let this thread allocate, load kernels and wait for a stream while a graph is captured, here or on any thread.

    By default CUDA answers such a call by invalidating the capture, in case the graph was meant to repeat it.
    """
    mode, exchange = ctypes.c_int(runtime.streamCaptureModeRelaxed), _capture_mode_exchange()
    driver.check_status(exchange(ctypes.byref(mode)))
    try:
        yield
    finally:
        exchange(ctypes.byref(mode))


@cache
def _capture_mode_exchange() -> Callable[[Any], int]:
    """CuPy does not bind this call. NVIDIA's drivers all have it; an emulation that lacks it has no mode to relax."""
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    return getattr(library, "cuThreadExchangeStreamCaptureMode", lambda _: 0)


def making_room(take_memory: Callable[..., _Result], *arguments: Any, **options: Any) -> _Result:
    """Make a call that takes device memory. On a full card, CuPy and torch first give back what they only cache."""
    for is_retry in False, True:
        if is_retry:
            cupy.get_default_memory_pool().free_all_blocks()
            if torch := sys.modules.get("torch"):
                torch.cuda.empty_cache()
        try:
            return take_memory(*arguments, **options)
        except (runtime.CUDARuntimeError, driver.CUDADriverError) as error:
            if error.status != _OUT_OF_MEMORY:
                raise
    raise MemoryError(f"CUDA device {runtime.getDevice()} has no room left for cupool's kernels and tables")
