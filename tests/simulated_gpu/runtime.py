"""The CUDA runtime calls that CuPy makes, under CuPy's names. All work is done at once, whatever its stream."""

import ctypes
import itertools
import time
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from cupy_backends.cuda.api import runtime as cuda

from . import captures, hardware, memory
from .faults import Fault
from .hardware import current
from .recording import Allocation, StreamWait, Synchronisation, open_logs

_ERROR_INVALID_VALUE, _ERROR_OUT_OF_MEMORY, _ERROR_INVALID_DEVICE = 1, 2, 101
_DEFAULT_STREAMS = (0, 1, 2)  # null, legacy and per-thread, which stand for the current device's
_ATTRIBUTES = {getattr(cuda, name): value for name, value in hardware.ATTRIBUTES.items()}
_ATTRIBUTES[75], _ATTRIBUTES[76] = hardware.COMPUTE_CAPABILITY  # CuPy has no names for these two


class _Stream(NamedTuple):
    device: int
    flags: int = 0
    priority: int = 0


@dataclass
class _Event:
    device: int
    stream: int | None = None
    time: float = 0.0
    capture: captures.Capture | None = None


_handles = itertools.count(0x1000, 0x10)
_streams: dict[int, _Stream] = {}
_events: dict[int, _Event] = {}
_device_allocations: dict[int, memory.Array] = {}
_pinned_allocations: dict[int, ctypes.Array[ctypes.c_char]] = {}


def find_stream(handle: int, place: str) -> _Stream:
    if handle in _DEFAULT_STREAMS:
        return _Stream(current.device)
    if handle not in _streams:
        raise Fault("invalid stream", place, f"{handle:#x} is not a stream, or has been destroyed")
    return _streams[handle]


def _check_device(device: int) -> None:
    if not 0 <= device < hardware.DEVICE_COUNT:
        raise cuda.CUDARuntimeError(_ERROR_INVALID_DEVICE)


def _free_bytes() -> int:
    arrays = list(_device_allocations.values())  # a copy, since a destructor may free one at any moment
    return hardware.MEMORY_BYTES - sum(array.size for array in arrays if array.device == current.device)


def _log_synchronisation(kind: str, handle: int) -> None:
    for log in open_logs:
        log.synchronisations.append(Synchronisation(kind, handle))


class Runtime:
    """Each method replaces the function of that name in ``cupy_backends.cuda.api.runtime``."""

    # Devices

    def driverGetVersion(self) -> int:
        version: int = cuda.runtimeGetVersion()
        return version

    def getDeviceCount(self) -> int:
        return hardware.DEVICE_COUNT

    def getDevice(self) -> int:
        return current.device

    def setDevice(self, device: int) -> None:
        _check_device(device)
        current.use(device)

    def _ensure_context(self) -> None:
        current.use(current.device)

    def getDeviceProperties(self, device: int) -> dict[str, Any]:
        _check_device(device)
        return dict(hardware.PROPERTIES)

    def deviceGetAttribute(self, attribute: int, device: int) -> int:
        _check_device(device)
        if attribute not in _ATTRIBUTES:
            # As for an attribute that the driver is too old for, which Device.attributes then leaves out.
            raise cuda.CUDARuntimeError(_ERROR_INVALID_VALUE)
        return _ATTRIBUTES[attribute]

    def deviceGetPCIBusId(self, device: int) -> str:
        return f"0000:{device:02x}:00.0"

    def deviceCanAccessPeer(self, device: int, peer: int) -> int:
        return 0

    def deviceSynchronize(self) -> None:
        captures.refuse("cudaDeviceSynchronize", lambda capture: capture.device == current.device)
        _log_synchronisation("device", current.device)

    # Memory

    def malloc(self, size: int) -> int:
        captures.refuse_if_unsafe("cudaMalloc")
        if size > _free_bytes():
            raise cuda.CUDARuntimeError(_ERROR_OUT_OF_MEMORY)
        for log in open_logs:
            log.mallocs.append(Allocation(size, current.device))
        array = memory.Array(size, current.device)
        _device_allocations[array.address] = array
        return array.address

    def free(self, address: int) -> None:
        captures.refuse_if_unsafe("cudaFree")
        if address and not _device_allocations.pop(address, None):
            raise Fault("use after free", "cudaFree", f"{address:#x} is not the start of a live allocation")

    def memGetInfo(self) -> tuple[int, int]:
        return _free_bytes(), hardware.MEMORY_BYTES

    def hostAlloc(self, size: int, flags: int) -> int:
        buffer = ctypes.create_string_buffer(size)
        _pinned_allocations[ctypes.addressof(buffer)] = buffer
        return ctypes.addressof(buffer)

    def freeHost(self, address: int) -> None:
        del _pinned_allocations[address]

    def pointerGetMemoryType(self, address: int) -> int:
        if memory.device_of(address) != memory.HOST:
            return int(cuda.memoryTypeDevice)
        pinned = any(0 <= address - start < len(buffer) for start, buffer in _pinned_allocations.copy().items())
        return int(cuda.memoryTypeHost if pinned else cuda.memoryTypeUnregistered)

    def pointerGetAttributes(self, address: int) -> Any:
        device = memory.device_of(address)
        on_device, on_host = (0, address) if device == memory.HOST else (address, 0)
        return cuda.PointerAttributes(device, on_device, on_host, self.pointerGetMemoryType(address))

    def memcpy(self, destination: int, source: int, size: int, kind: int) -> None:
        memory.copy(destination, source, size)

    def memcpyAsync(self, destination: int, source: int, size: int, kind: int, stream: int) -> None:
        # A graph keeps only the address of host memory, and reads it each time that it is launched.
        device = find_stream(stream, "a copy").device
        captures.submit(stream, device, partial(memory.copy, destination, source, size))

    def memcpyPeer(self, destination: int, destination_device: int, source: int, source_device: int, size: int) -> None:
        memory.copy(destination, source, size)

    def memcpyPeerAsync(
        self, destination: int, destination_device: int, source: int, source_device: int, size: int, stream: int
    ) -> None:
        self.memcpyAsync(destination, source, size, cuda.memcpyDefault, stream)

    def memset(self, address: int, value: int, size: int) -> None:
        memory.fill(address, value, size)

    def memsetAsync(self, address: int, value: int, size: int, stream: int) -> None:
        captures.submit(stream, find_stream(stream, "a memset").device, lambda _: memory.fill(address, value, size))

    # Streams

    def streamCreate(self) -> int:
        return self.streamCreateWithPriority(0, 0)

    def streamCreateWithFlags(self, flags: int) -> int:
        return self.streamCreateWithPriority(flags, 0)

    def streamCreateWithPriority(self, flags: int, priority: int) -> int:
        self._ensure_context()
        handle = next(_handles)
        _streams[handle] = _Stream(current.device, flags, priority)
        return handle

    def streamDestroy(self, stream: int) -> None:
        del _streams[stream]

    def streamGetFlags(self, stream: int) -> int:
        return find_stream(stream, "cudaStreamGetFlags").flags

    def streamGetPriority(self, stream: int) -> int:
        return find_stream(stream, "cudaStreamGetPriority").priority

    def streamQuery(self, stream: int) -> int:
        return 0

    def streamSynchronize(self, stream: int) -> None:
        find_stream(stream, "cudaStreamSynchronize")
        captures.refuse("cudaStreamSynchronize", lambda capture: capture is captures.open_captures.get(stream))
        captures.refuse_if_unsafe("cudaStreamSynchronize")
        _log_synchronisation("stream", stream)

    def streamWaitEvent(self, stream: int, event: int, flags: int = 0) -> None:
        find_stream(stream, "cudaStreamWaitEvent")
        if (capture := _events[event].capture) in captures.open_captures.values():
            captures.open_captures[stream] = capture
        for log in open_logs:
            log.stream_waits.append(StreamWait(stream, _events[event].stream))

    # Graphs

    def streamBeginCapture(self, stream: int, mode: int = captures.RELAXED) -> None:
        device, flags, _ = find_stream(stream, "cudaStreamBeginCapture")
        captures.begin(stream, device, mode, is_blocking=not flags & cuda.streamNonBlocking)

    def streamIsCapturing(self, stream: int) -> int:
        return stream in captures.open_captures

    def streamEndCapture(self, stream: int) -> int:
        return captures.end(stream)

    def graphInstantiate(self, graph: int) -> int:
        return graph

    def graphLaunch(self, graph: int, stream: int) -> None:
        captures.submit(stream, find_stream(stream, "cudaGraphLaunch").device, partial(captures.replay, graph))

    def graphDestroy(self, graph: int) -> None:
        pass

    def graphExecDestroy(self, graph: int) -> None:
        pass

    # Events

    def eventCreate(self) -> int:
        handle = next(_handles)
        _events[handle] = _Event(current.device)
        return handle

    def eventCreateWithFlags(self, flags: int) -> int:
        return self.eventCreate()

    def eventDestroy(self, event: int) -> None:
        del _events[event]

    def eventRecord(self, event: int, stream: int) -> None:
        device, stream_device = _events[event].device, find_stream(stream, "cudaEventRecord").device
        if device != stream_device:
            raise Fault(
                "wrong device", "cudaEventRecord", f"an event of device {device} on a stream of {stream_device}"
            )
        _events[event] = _Event(device, stream, time.perf_counter(), captures.open_captures.get(stream))

    def eventQuery(self, event: int) -> int:
        return 0

    def eventSynchronize(self, event: int) -> None:
        captures.refuse_if_unsafe("cudaEventSynchronize")
        _log_synchronisation("event", event)

    def eventElapsedTime(self, start: int, stop: int) -> float:
        """Return the milliseconds that the simulation took, which say nothing of a real GPU."""
        return 1000 * (_events[stop].time - _events[start].time)
