"""Launches of window_max.cu: how many threads share a window."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from ...._tables.windows import Windows
from ...interface import Step
from ..resample.direct import in_order
from ..runtime.device import Device, Kernel
from ..runtime.launch import Role
from ..runtime.structs import BLOCK_SIZE, FAST_DIVMOD, VEC128_BYTES, WARP_SIZE, Struct, ceil_div, fast_divmod
from .indexed import Arrays, indexed_struct, offset_dtype
from .long_max import long_max
from .stencil_max import stencil_max

# Threads for each multiprocessor that keep enough loads in flight.
_THREADS_TO_FILL = 1024
# Loads that a lane should make, so that finding its window and merging with the others are a small share of its work.
_LOADS_PER_LANE = 8
# A window is cut, at the price of one more launch, only into parts that give each thread this many loads.
_LOADS_PER_PART = 8
# Each channel of a pack takes two registers.
_MOST_CHANNELS = 8
# Lanes that read one stretch of a pixel's channels: a 128-byte line of packs.
_STRIP_PACKS = 8
# Shorter runs are read tap by tap, as their misaligned ends would be most of them.
_PACKS_IN_LONG_RUN = 4


class _Team(NamedTuple):
    """The digits of a thread's number, from the lowest."""

    strip_packs: int
    lanes: int
    strips: int
    parts: int

    @classmethod
    def of(cls, packs: int, wanted_lanes: int) -> _Team:
        strip_packs = min(1 << (packs - 1).bit_length(), _STRIP_PACKS)
        lanes = min(_power_of_two_within(wanted_lanes), WARP_SIZE // strip_packs)
        return cls(packs, 1, 1, 1) if lanes == 1 else cls(strip_packs, lanes, ceil_div(packs, strip_packs), 1)

    @property
    def values(self) -> dict[str, Any]:
        return {name: fast_divmod(digit) for name, digit in self._asdict().items()}


@cache
def _parameters(rank: int, spatial: int) -> Struct:
    return Struct(
        f"WindowMaxParameters<{rank}, {spatial}>",
        geometry=indexed_struct(rank, spatial),
        ways=(FAST_DIVMOD, spatial),
        **dict.fromkeys(_Team._fields, FAST_DIVMOD),
        pixels="int64",
    )


def window_max(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step:
    if step := long_max(device, arrays, windows):
        return step
    stencils, is_preferred = stencil_max(device, arrays, windows, is_backward=False)
    general = partial(_any_windows, device, arrays, windows)
    return device.choose(in_order(stencils, {"any windows": general}, is_preferred))


def _any_windows(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step:
    width, pixels = arrays.channels.pooled_size, arrays.pooled_pixels
    channel_pack, tap_pack = _packs(arrays, windows[-1])
    loads = [*(table.radix for table in windows[:-1]), ceil_div(windows[-1].radix, tap_pack)]
    packs = ceil_div(width, channel_pack)

    idle = device.multiprocessors * _THREADS_TO_FILL // (pixels * packs)
    # Where windows lie far apart in memory, only lanes that share one read neighbours.
    apart = arrays.spatial[-1].unpooled_size // arrays.spatial[-1].pooled_size // tap_pack
    team = _Team.of(packs, min(max(idle, apart), math.prod(loads) // _LOADS_PER_LANE))
    parts = _power_of_two_within(min(2 * idle, math.prod(loads) // _LOADS_PER_PART) // team.lanes)
    team = team._replace(parts=parts)

    threads = pixels * math.prod(team)
    offsets = arrays.offset_type(threads * channel_pack, 2 * math.prod(table.radix for table in windows))
    geometry, tables = arrays.packed(device, offsets, windows)
    assert tables
    values = {"geometry": geometry, "ways": list(map(fast_divmod, _ways(loads, team.lanes * parts))), "pixels": pixels}
    arguments, parameters = (arrays.dtype, offsets, *arrays.ranks), _parameters(*arrays.ranks)
    # The target stands in for an array that the kernel is told not to touch.
    indices: Role = "aux" if arrays.index_dtype else "target"
    roles: tuple[Role, ...] = ("source", "target", indices, "target" if parts == 1 else "scratch")
    kernel = Kernel("maxpool/window_max.cu", "window_max", (*arguments, channel_pack, tap_pack), parameters, roles)
    search = device.launcher(kernel, ceil_div(threads, BLOCK_SIZE), values | team.values, tables)
    if parts == 1:
        return Step(search, tables.nbytes)

    last_team = _Team.of(width, parts)
    kernel = Kernel("maxpool/window_max.cu", "max_of_parts", arguments, parameters, ("scratch", "target", indices))
    blocks = ceil_div(pixels * math.prod(last_team), BLOCK_SIZE)
    finish = device.launcher(kernel, blocks, values | last_team._replace(parts=parts).values, tables)

    def run_in_parts(*addresses_and_stream: int) -> None:
        search(*addresses_and_stream)
        finish(*addresses_and_stream)

    partial_size = 2 * max(arrays.itemsize, offset_dtype(offsets).itemsize)
    return Step(run_in_parts, tables.nbytes, pixels * parts * width * partial_size)


def _packs(arrays: Arrays, last: Windows) -> tuple[int, int]:
    """How many channels, and how many taps, one load takes."""
    pack = VEC128_BYTES // arrays.itemsize
    width = arrays.channels.pooled_size
    if width > 1 and arrays.channels.unpooled_stride == 1:
        return math.gcd(width, min(pack, _MOST_CHANNELS)) if width % 4 == 0 else 1, 1
    is_dense = arrays.spatial[-1].unpooled_stride == last.dilation == 1
    return 1, pack if is_dense and last.radix >= _PACKS_IN_LONG_RUN * pack else 1


def _ways(loads: list[int], members: int) -> list[int]:
    """Spread a team over the axes, the last one first, since neighbours along it are neighbours in memory."""
    ways = [1] * len(loads)
    for axis in reversed(range(len(loads))):
        ways[axis] = min(members, _power_of_two_within(loads[axis]))
        members //= ways[axis]
    ways[0] *= members
    return ways


def _power_of_two_within(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)
