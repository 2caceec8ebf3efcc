"""Stream capture: work that goes into a graph, and the calls that CUDA refuses meanwhile."""

import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field

from .build import build_small_library
from .faults import Fault

GLOBAL, THREAD_LOCAL, RELAXED = range(3)

Work = Callable[[int], None]  # takes the stream on which it runs


@dataclass(eq=False)
class Capture:
    handle: int  # also that of its graph
    device: int
    mode: int
    is_blocking: bool  # whether its stream waits for the legacy one
    thread: int = field(default_factory=threading.get_ident)
    work: list[Work] = field(default_factory=list)
    invalidated_by: str | None = None


_handles = itertools.count(0x1000, 0x10)
#: By stream. One that waits for an event of a capture joins it.
open_captures: dict[int, Capture] = {}
_graphs: dict[int, list[Work]] = {}


@functools.cache
def driver_library() -> ctypes.CDLL:
    """What holds each thread's capture mode. Once it is loaded, any other code finds it under the driver's name."""
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError:
        return ctypes.CDLL(str(build_small_library("capture_mode.cpp", soname="libcuda.so.1")))


def begin(stream: int, device: int, mode: int, is_blocking: bool) -> None:
    open_captures[stream] = Capture(next(_handles), device, mode, is_blocking)


def end(stream: int) -> int:
    capture = open_captures[stream]
    for member in [member for member, its in open_captures.items() if its is capture]:
        del open_captures[member]
    if capture.invalidated_by:
        raise Fault("capture", "cudaStreamEndCapture", f"{capture.invalidated_by} invalidated the capture")
    _graphs[capture.handle] = capture.work
    return capture.handle


def submit(stream: int, device: int, work: Work) -> None:
    """Do the work now, or each time that the stream's graph is launched."""
    if stream in open_captures:
        open_captures[stream].work.append(work)
        return
    if stream in (0, 1):
        refuse("work on the legacy stream", lambda capture: capture.is_blocking and capture.device == device)
    work(stream)


def replay(graph: int, stream: int) -> None:
    for work in _graphs[graph]:
        work(stream)


def refuse_if_unsafe(call: str) -> None:
    """For cudaMalloc, waits and the like, which the modes of the thread and of the captures may forbid."""
    if open_captures and (mode := _thread_mode()) != RELAXED:
        thread = threading.get_ident()
        refuse(call, lambda each: each.mode != RELAXED if each.thread == thread else each.mode == mode == GLOBAL)


def refuse(call: str, conflicts: Callable[[Capture], bool]) -> None:
    broken = [capture for capture in open_captures.copy().values() if conflicts(capture)]
    for capture in broken:
        capture.invalidated_by = call
    if broken:
        raise Fault("capture", call, "CUDA refuses this while a stream is being captured")


def _thread_mode() -> int:
    exchange, mode = driver_library().cuThreadExchangeStreamCaptureMode, ctypes.c_int()
    exchange(ctypes.byref(mode))
    found = mode.value
    exchange(ctypes.byref(mode))
    return found
