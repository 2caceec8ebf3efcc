"""Join the stand-in to the simulated GPU, so that torch's tensors, streams and graphs are the simulated GPU's."""

import atexit
import ctypes
import traceback
from ctypes import c_float, c_int, c_uint64
from typing import Any

from cupy_backends.cuda.api.runtime import CUDARuntimeError

import simulated_gpu
from . import library
from simulated_gpu import captures, hardware, memory
from simulated_gpu.runtime import Runtime

_ERROR_UNKNOWN = 999
# torch's new memory is filled with this byte: NaN as a float, so that a result that nothing wrote cannot pass.
_POISON = 0xFF

_runtime = Runtime()


def install() -> None:
    """Call this in place of ``simulated_gpu.install``, before CuPy is imported or torch uses CUDA."""
    # torch and CuPy must agree on each thread's device, so both use the stand-in's record of it.
    type(hardware.current).context = property(_get_context, _set_context)  # type: ignore[assignment]
    simulated_gpu.install(hide_real_gpu=True)
    library().standin_set_handler(_handle)
    atexit.register(library().standin_set_handler, library().standin_ignore)  # torch frees memory after Python ends

    from . import aten_on_cpu  # imports torch

    aten_on_cpu.install()


def _get_context(_: object) -> int:
    context = c_uint64()
    library().cuCtxGetCurrent(ctypes.byref(context))
    return context.value


def _set_context(_: object, context: int) -> None:
    library().cuCtxSetCurrent(c_uint64(context))


def _store(address: int, value: float, kind: Any = c_uint64) -> None:
    if address:
        kind.from_address(address).value = value


class _Calls:
    """Each method handles the function of that name in standin.cpp. Results go through its pointers."""

    def cudaMalloc(self, result: int, size: int) -> None:
        address = _runtime.malloc(size)
        memory.fill(address, _POISON, size)
        _store(result, address)

    def cudaMemGetInfo(self, available: int, total: int) -> None:
        for result, value in zip((available, total), _runtime.memGetInfo(), strict=True):
            _store(result, value)

    def cudaStreamCreateWithPriority(self, result: int, flags: int, priority: int) -> None:
        _store(result, _runtime.streamCreateWithPriority(flags, c_int(priority).value))

    def cudaEventCreateWithFlags(self, result: int, flags: int) -> None:
        _store(result, _runtime.eventCreateWithFlags(flags))

    def cudaEventElapsedTime(self, result: int, start: int, stop: int) -> None:
        _store(result, _runtime.eventElapsedTime(start, stop), c_float)

    def cudaDeviceSynchronize(self, device: int) -> None:
        _runtime.deviceSynchronize()

    def cudaStreamEndCapture(self, stream: int, graph: int) -> None:
        _store(graph, _runtime.streamEndCapture(stream))

    def cudaStreamGetCaptureInfo(self, stream: int, status: int, identity: int, graph: int) -> None:
        capture = captures.open_captures.get(stream)
        _store(status, capture is not None, c_int)
        for result in identity, graph:
            _store(result, capture.handle if capture else 0)

    def cudaLaunchKernel(self, kernel: int) -> None:
        # If it were skipped, a test could pass on what the memory held before.
        raise NotImplementedError("the simulated GPU cannot run torch's or Triton's machine code")

    cudaEventRecord = _runtime.eventRecord
    cudaEventSynchronize = _runtime.eventSynchronize
    cudaFree = _runtime.free
    cudaGraphLaunch = _runtime.graphLaunch
    cudaMemcpyAsync = _runtime.memcpyAsync
    cudaMemsetAsync = _runtime.memsetAsync
    cudaStreamBeginCapture = _runtime.streamBeginCapture
    cudaStreamSynchronize = _runtime.streamSynchronize
    cudaStreamWaitEvent = _runtime.streamWaitEvent


@ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(c_uint64), c_int)
def _handle(name: bytes, arguments: Any, count: int) -> int:
    """An exception cannot pass through torch's C++. It is printed, and torch raises one of its own for the code."""
    try:
        getattr(_Calls(), name.decode())(*arguments[:count])
    except CUDARuntimeError as error:
        return int(error.status)
    except Exception:
        traceback.print_exc()
        return _ERROR_UNKNOWN
    return 0
