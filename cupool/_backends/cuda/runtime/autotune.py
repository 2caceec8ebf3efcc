"""Time the candidates for a step on the device, on arrays of zeros with the real arrays' strides."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar, cast

import cupy
from cupy.cuda import runtime

from ...._base.dtypes import STORAGE
from ...interface import WORKSPACE_ALIGNMENT, Step
from .context import beside_captures, is_capturing, making_room
from .device import Device

# Each candidate counts with its best time of this many.
_ROUNDS = 5
# The default stays unless another candidate is faster by more than the events' noise.
_WORTHWHILE = 0.98

_Prepared = TypeVar("_Prepared", bound=Step | None)


class Extent(NamedTuple):
    """The bytes of an array that lie before its first element, and from there on."""

    before: int
    after: int

    @classmethod
    def of(cls, dtype: str, sizes_and_strides: Iterable[tuple[int, int]]) -> Extent:
        itemsize = STORAGE[dtype].itemsize
        reaches = [max(size - 1, 0) * stride * itemsize for size, stride in sizes_and_strides]
        return cls(-sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize)


def fastest_candidate(device: Device, prepare: Callable[[Device], _Prepared], arrays: Sequence[Extent]) -> _Prepared:
    """Prepare a primitive once for each name that it offers to `Device.choose`, and keep the fastest step."""
    names: list[str] = []
    default, stream = prepare(device.forcing(None, names)), cupy.cuda.get_current_stream().ptr
    if default is None or len(names) < 2 or is_capturing(stream):
        return default
    # The list grows while it is walked if a candidate has candidates of its own.
    others = [prepare(device.forcing(name, names)) for name in islice(names, 1, None)]
    steps = [default, *(step for step in others if step is not None)]
    return cast(_Prepared, device.context.run_inside(_fastest, steps, arrays, device.cache_size, stream))


def _fastest(steps: Sequence[Step], arrays: Sequence[Extent], cache_size: int, stream: int) -> Step:
    """The first step is the default. It is also the answer where the card has no room for the trial."""
    # Filling twice the second-level cache evicts the arrays, and keeps the card busy while the host queues a trial.
    extents = [*arrays, Extent(0, max(step.scratch_size for step in steps)), Extent(0, 2 * cache_size)]
    offsets, size = [], 0
    for before, after in extents:
        offsets.append(size + before + -(size + before) % WORKSPACE_ALIGNMENT)
        size = offsets[-1] + after
    with beside_captures():
        try:
            # Not from a pool, which would go on holding as much as the largest trial.
            memory = making_room(cupy.cuda.Memory, size)
        except MemoryError:
            return steps[0]
        *addresses, scratch, evictor = (memory.ptr + offset for offset in offsets)
        runtime.memsetAsync(memory.ptr, 0, size, stream)
        times = [math.inf] * len(steps)
        start, stop = cupy.cuda.Event(), cupy.cuda.Event()
        for _ in range(_ROUNDS):
            for number, step in enumerate(steps):
                runtime.memsetAsync(evictor, 0, 2 * cache_size, stream)
                runtime.eventRecord(start.ptr, stream)
                step.run(*addresses, scratch if step.scratch_size else None, stream)
                runtime.eventRecord(stop.ptr, stream)
                stop.synchronize()
                times[number] = min(times[number], cupy.cuda.get_elapsed_time(start, stop))
        del memory  # cudaFree is one of the calls that must not disturb a capture
    times[0] *= _WORTHWHILE
    return steps[times.index(min(times))]
