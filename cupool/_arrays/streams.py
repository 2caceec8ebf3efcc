"""Make a device and a stream current, which is where CuPy allocates and launches."""

from __future__ import annotations

import operator
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

from .._base.extras import require_cupy


class _Handle(NamedTuple):
    ptr: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.ptr  # the protocol's version, then the handle


@contextmanager
def on_given_stream(op: str, stream: Any, device: int | None, arrays: Sequence[Any]) -> Iterator[None]:
    """Make a ``stream=`` argument current for CuPy and, if one of the arrays is a tensor, for torch.

    The arrays are to be read inside this. A copy that one needs is then made on that stream, from that stream's
    memory, and DLPack has that stream wait for a foreign array.
    """
    if device is None:
        raise ValueError(f"{op}: stream {stream!r} was given, but the array is on the CPU")
    handle, cupy, torch = _handle(op, stream, device), require_cupy(), sys.modules.get("torch")
    others = [each for each in arrays if not isinstance(each, cupy.ndarray | None)]
    foreign = [each for each in others if not (torch and isinstance(each, torch.Tensor))]
    with ExitStack() as stack:
        stack.enter_context(on_stream(device, None))
        # A foreign array may only wrap one of CuPy's, and then its library's stream is the one that is left here.
        ready = foreign and cupy.cuda.get_current_stream().record()
        if torch and len(foreign) < len(others):
            stack.enter_context(torch.cuda.stream(torch.cuda.get_stream_from_external(handle, device)))
        stack.enter_context(on_stream(device, handle))
        if ready:
            cupy.cuda.get_current_stream().wait_event(ready)
        yield


def _handle(op: str, stream: Any, device: int) -> int:
    """The ``cudaStream_t`` of a ``stream=`` argument."""
    if hasattr(stream, "__cuda_stream__"):
        described = stream.__cuda_stream__
        handle = (described() if callable(described) else described)[1]
    else:
        handle = getattr(stream, "ptr", stream)
    if isinstance(handle, bool) or not hasattr(handle, "__index__"):
        raise TypeError(f"{op}: stream {stream!r} is not an integer handle, and has no __cuda_stream__ or ptr")
    if handle < 0:
        raise ValueError(f"{op}: stream {stream!r} is negative, so it is no handle")
    # CuPy's and torch's streams know their device; CuPy's says -1 where it does not.
    owner = getattr(stream, "device_id", getattr(stream, "device_index", -1))
    if owner not in (-1, device):
        raise ValueError(f"{op}: stream belongs to CUDA device {owner}, but the array is on CUDA device {device}")
    return operator.index(handle)


def on_stream(device: int, handle: int | None) -> AbstractContextManager[None]:
    """With no handle, the device's current stream stays."""
    cuda = require_cupy().cuda
    is_current = cuda.runtime.getDevice() == device and handle in (None, cuda.get_current_stream(device).ptr)
    return nullcontext() if is_current else _switched(cuda, device, handle)


@contextmanager
def _switched(cuda: Any, device: int, handle: int | None) -> Iterator[None]:
    with cuda.Device(device):
        if handle is None:
            yield
            return
        # Not `with stream`: leaving that goes back to the stream of the enclosing `with`, and forgets a `use()`.
        previous = cuda.get_current_stream()
        cuda.Stream.from_external(_Handle(handle)).use()
        try:
            yield
        finally:
            previous.use()
