"""Device memory, as the host sees it."""

import ctypes

from . import interpreter
from .faults import Fault
from .recording import Copy, open_logs

HOST = -1


class Array:
    """Device memory that is freed with this object."""

    address = 0

    def __init__(self, size: int, device: int) -> None:
        self.size, self.device = size, device
        self._free = interpreter.library().free_array  # this module's names may be gone when the last array dies
        self.address = interpreter.library().allocate_array(size, device)
        if not self.address:
            raise MemoryError(f"the host cannot back {size} bytes of simulated device memory")

    def __del__(self) -> None:
        if self.address:
            self._free(self.address)

    def initialise(self, contents: bytes) -> None:
        """Fill the array without a word in the logs, as the driver does for a module's variables."""
        source = ctypes.create_string_buffer(contents, self.size)
        interpreter.library().copy_bytes(self.address, ctypes.addressof(source), self.size, interpreter.Fault())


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
