"""What happened on the simulated GPU during a ``with record()`` block."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

Shape = tuple[int, int, int]


class Traffic(NamedTuple):
    """How many accesses threads made, by width in bytes. An atomic counts as a store."""

    loads: dict[int, int]
    stores: dict[int, int]


class Costs(NamedTuple):
    """What the blocks that ran would ask of a real GPU."""

    issue_slots: int  # instructions of whole warps, weighed as in slots.py
    sectors_loaded: int  # of 32 bytes; each block counts a sector once
    sectors_stored: int
    bank_conflicts: int  # the extra passes over shared memory that they cause


@dataclass(frozen=True)
class Launch:
    name: str  # as in the PTX, so mangled for a template
    grid: Shape
    block: Shape
    static_shared_bytes: int
    dynamic_shared_bytes: int
    stream: int
    device: int
    blocks_run: int
    global_memory: Traffic
    shared_memory: Traffic
    local_memory: Traffic
    # These three count once for each warp.
    instructions: int
    shuffles: int
    barriers: int
    costs: Costs | None  # under record(costs=True)


class ModuleLoad(NamedTuple):
    kernels: list[str]
    device: int


class Allocation(NamedTuple):
    size: int
    device: int


class Copy(NamedTuple):
    direction: str  # "host to device", "device to host", "device to device" or "host to host"
    size: int
    stream: int | None  # None for a blocking copy


class Synchronisation(NamedTuple):
    """The host waited for the device."""

    kind: str  # "device", "stream" or "event"
    handle: int


class StreamWait(NamedTuple):
    """A stream was made to wait for an event that was recorded on another."""

    stream: int
    awaited_stream: int | None  # None if the event was never recorded


@dataclass(eq=False)
class Log:
    counts_costs: bool = False
    launches: list[Launch] = field(default_factory=list)
    module_loads: list[ModuleLoad] = field(default_factory=list)
    allocations: list[Allocation] = field(default_factory=list)  # of arrays, whether or not the pool had the memory
    mallocs: list[Allocation] = field(default_factory=list)  # calls of cudaMalloc
    copies: list[Copy] = field(default_factory=list)
    synchronisations: list[Synchronisation] = field(default_factory=list)
    stream_waits: list[StreamWait] = field(default_factory=list)


open_logs: list[Log] = []


@contextmanager
def record(*, costs: bool = False) -> Iterator[Log]:
    """Collect what every thread does on the simulated GPU. On a real one the log stays empty.

    `costs` has each launch count its `Costs` too, which slows it.
    """
    log = Log(costs)
    open_logs.append(log)
    try:
        yield log
    finally:
        open_logs.remove(log)
