"""Device memory, as the host sees it."""

import ctypes

from . import interpreter
from .faults import Fault
from .recording import Copy, open_logs

HOST = -1


def allocate(size: int, device: int) -> int:
    address: int = interpreter.library().allocate_array(size, device)
    if not address:
        raise MemoryError(f"the host cannot back {size} bytes of simulated device memory")
    return address


def free(address: int) -> None:
    interpreter.library().free_array(address)


def device_of(address: int) -> int:
    device: int = interpreter.library().device_of(address)
    return device


def copy(destination: int, source: int, size: int, stream: int | None = None) -> None:
    direction = " to ".join("host" if device_of(end) == HOST else "device" for end in (source, destination))
    for log in open_logs:
        log.copies.append(Copy(direction, size, stream))
    fault = interpreter.Fault()
    if size and not interpreter.library().copy_bytes(destination, source, size, fault):
        raise Fault(fault.kind.decode(), f"a copy from {direction}", fault.detail.decode())


def fill(address: int, value: int, size: int) -> None:
    fault = interpreter.Fault()
    if size and not interpreter.library().set_bytes(address, value, size, fault):
        raise Fault(fault.kind.decode(), "a memset", fault.detail.decode())


def allocate_filled(contents: bytes, device: int) -> int:
    """Make an array that no log mentions, as the driver does for a module's variables."""
    address = allocate(len(contents), device)
    source = ctypes.create_string_buffer(contents)
    interpreter.library().copy_bytes(address, ctypes.addressof(source), len(contents), interpreter.Fault())
    return address
