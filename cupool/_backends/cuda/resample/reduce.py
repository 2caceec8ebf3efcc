"""Launches of reduce.cu: how many threads share a sum, and into how many parts a long one is cut."""

from __future__ import annotations

import math
from functools import cache, partial

from ...._base.dtypes import STORAGE
from ...._base.layout import UNIT_AXIS, Axis, Geometry, dense_strides
from ...interface import WORKSPACE_ALIGNMENT, Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import (
    BLOCK_SIZE,
    FAST_DIVMOD,
    WARP_SIZE,
    Struct,
    batch_rank,
    ceil_div,
    fast_divmod,
    geometry_struct,
    index_type,
    pack_length,
    packed_geometry,
    plane_count,
    source_extent,
)
from .direct import BLOCKS_TO_FILL, fills, launch_shape
from .sums import headroom

# Blocks for each multiprocessor that keep enough loads in flight.
_RESIDENT_BLOCKS = 8
# Times that short sums should fill the device over, so that the last blocks to finish matter little.
_WAVES = 4
# Packs that a thread loads at once: kLoadsInFlight.
_PACKS_AT_ONCE = 4
# The candidates, by the packs that a thread of a short run loads. With fewer, finding the run is most of its work.
_LOADS_OF_A_LANE = {"reduce": 2 * _PACKS_AT_ONCE, "reduce, more lanes": _PACKS_AT_ONCE}
# Packs for each thread of a part, so that adding up between threads is a small share of its work.
_PACKS_PER_PART = 16
# The threads of a part where a whole block would have less than _PACKS_AT_ONCE for each.
_SMALL_BLOCK = 2 * WARP_SIZE
# The most terms of a streamed_sum.
_MOST_PACKS = 256
# The most elements that it adds up in float32: 16 packs of 8.
_LONGEST_FLOAT_SUM = 128
# Packs in one 128-byte line, and in one sector.
_PACKS_PER_LINE = 8
_PACKS_PER_SECTOR = 2


@cache
def _parameters(rank: int) -> Struct:
    return Struct(
        f"ReduceParameters<{rank}>",
        geometry=geometry_struct(rank),
        groups="int64",
        part_length="int64",
        last_width="int64",
        source_extent=("int64", 2),
        strips=FAST_DIVMOD,
        headroom="float64",
        gain="float64",
        lanes_log2="int32",
    )


def reduce(device: Device, geometry: Geometry, scale: float) -> Step:
    dtype = geometry.source_dtype
    down = headroom(dtype, geometry.columns.source_size if dtype == "float64" else _LONGEST_FLOAT_SUM)
    step = partial(_reduce, device, geometry, down, scale / down)
    return device.choose({name: partial(step, loads) for name, loads in _LOADS_OF_A_LANE.items()})


def _reduce(device: Device, geometry: Geometry, down: float, gain: float, loads: int, block: int = BLOCK_SIZE) -> Step:
    """`down` multiplies each term, and `gain` each sum. A lane of a short run makes about `loads` loads.

    At most `block` threads share a sum.
    """
    pack, planes = pack_length(geometry.source_dtype), plane_count(geometry)
    columns, channels = geometry.columns, geometry.channels
    fold = _fold(geometry, pack)
    width, length = channels.source_size * fold, ceil_div(columns.source_size, fold)
    if width == 1:
        lanes = min(_lanes_along(device, ceil_div(length, pack), planes, loads), block)
        strips, group_size, columns_per_load = 1, lanes, lanes * pack
    else:
        packs = ceil_div(width, pack)
        lanes = WARP_SIZE if fold > 1 else _lanes_across(device, packs, planes, length)
        strips, group_size, columns_per_load = ceil_div(packs, lanes), block, block // lanes
    in_part = _loads_in_part(device, ceil_div(length, columns_per_load), planes * strips * group_size, block)
    part_length = columns_per_load * in_part
    parts = ceil_div(length, part_length)
    if parts > 1 and in_part < _PACKS_AT_ONCE and block == BLOCK_SIZE:  # Its threads would do little but add up.
        return _reduce(device, geometry, down, gain, loads, _SMALL_BLOCK)

    first, rest = (geometry, None) if parts == 1 else _through_parts(geometry, parts)
    first = first._replace(
        columns=first.columns._replace(source_size=length, source_stride=columns.source_stride * fold),
        channels=first.channels._replace(source_size=width),
    )
    threads = planes * strips * parts * group_size
    rank = batch_rank(geometry)
    arguments = (first.source_dtype, first.target_dtype, index_type(first, threads), rank, pack)
    name, more = ("reduce_runs", ()) if width == 1 else ("reduce_pixels", (block,))
    kernel = Kernel("resample/reduce.cu", name, (*arguments, *more), _parameters(rank))
    values = {
        "geometry": packed_geometry(first),
        "groups": planes * strips * parts,
        "part_length": part_length,
        "last_width": columns.source_size * channels.source_size - (length - 1) * width,
        "source_extent": source_extent(geometry),
        "strips": fast_divmod(strips),
        "headroom": down,
        "gain": gain if rest is None else 1.0,
        "lanes_log2": lanes.bit_length() - 1,
    }
    block_size = block if fills(device, threads, block) else max(group_size, launch_shape(device, threads)[1])
    launch = device.launcher(kernel, ceil_div(threads, block_size), values, threads=block_size)
    if rest is None:
        return Step(launch)

    finish = _reduce(device, rest, 1.0, gain, loads)
    size = planes * parts * channels.source_size * STORAGE[rest.source_dtype].itemsize
    size += -size % WORKSPACE_ALIGNMENT

    def run(source: int, target: int, scratch: int, stream: int) -> None:
        launch(source, scratch, None, stream)
        finish.run(scratch, target, scratch + size if finish.scratch_size else None, stream)

    return Step(run, scratch_size=size + finish.scratch_size)


def _lanes_along(device: Device, packs: int, planes: int, loads: int) -> int:
    """Threads for one run: a warp, fewer for a short one, and up to a block where runs are few or very long."""
    to_fill_device = ceil_div(_WAVES * device.multiprocessors * _RESIDENT_BLOCKS * BLOCK_SIZE, planes)
    wanted = _power_of_two(max(to_fill_device, ceil_div(packs, _MOST_PACKS), WARP_SIZE), BLOCK_SIZE)
    if planes * ceil_div(packs, loads) < device.fewest_blocks * BLOCK_SIZE:
        loads = _PACKS_AT_ONCE  # more lanes cost less than a second launch
    return _power_of_two(ceil_div(packs, loads), wanted)


def _lanes_across(device: Device, packs: int, planes: int, length: int) -> int:
    """Threads across a strip of channels. Narrower strips give more blocks, which spares cutting their sums."""
    lanes = math.gcd(packs, WARP_SIZE) if packs % _PACKS_PER_LINE == 0 else _power_of_two(packs, WARP_SIZE)
    narrowest = _PACKS_PER_SECTOR if length <= BLOCK_SIZE * _PACKS_PER_PART else _PACKS_PER_LINE
    while packs % narrowest == 0 and lanes > narrowest and planes * ceil_div(packs, lanes) < device.fewest_blocks:
        lanes //= 2
    return lanes


def _loads_in_part(device: Device, loads: int, threads: int, block: int) -> int:
    """A thread's loads in one part of a sum, where whole sums give each of `threads` threads `loads`.

    A cut costs one more launch. It pays where whole sums leave the device partly idle for longer than that.
    """
    fewest_threads = device.fewest_blocks * BLOCK_SIZE
    is_brief = loads < 2 * _PACKS_PER_PART and loads * threads < fewest_threads * (_PACKS_AT_ONCE - 1)
    if threads >= fewest_threads or is_brief:
        return min(loads, _MOST_PACKS)
    to_fill_device = loads * threads // (device.multiprocessors * _RESIDENT_BLOCKS * BLOCK_SIZE)
    to_keep_busy = loads // math.ceil(BLOCKS_TO_FILL * device.multiprocessors * block / threads)
    if block < BLOCK_SIZE:
        to_keep_busy = max(to_keep_busy - to_keep_busy % _PACKS_AT_ONCE, _PACKS_AT_ONCE)
    return min(max(to_fill_device, _PACKS_PER_PART), max(to_keep_busy, 1), _MOST_PACKS)


def _fold(geometry: Geometry, pack: int) -> int:
    """How many dense pixels to read as one, so that, say, three channels still fill a warp with whole packs."""
    columns, channels = geometry.columns, geometry.channels.source_size
    period = channels // math.gcd(channels, pack)  # packs until one starts at the same channel again
    is_dense = geometry.channels.source_stride == 1 and columns.source_stride == channels
    if not is_dense or channels == 1 or period > WARP_SIZE or channels % (_PACKS_PER_LINE * pack) == 0:
        return 1
    fold = WARP_SIZE // period * period * pack // channels
    return fold if columns.source_size >= fold * (BLOCK_SIZE // WARP_SIZE) * _PACKS_AT_ONCE else 1


def _through_parts(geometry: Geometry, parts: int) -> tuple[Geometry, Geometry]:
    """The passes from the source into a dense (*batch, parts, channels) array, and from that to the target."""
    columns, channels = geometry.columns, geometry.channels
    shape = (*(axis.target_size for axis in geometry.batch), parts * channels.source_size)
    batch = list(zip(geometry.batch, dense_strides(shape, tuple(range(len(shape)))), strict=False))
    between = "float64"
    first = Geometry(
        tuple(axis._replace(target_stride=stride) for axis, stride in batch),
        UNIT_AXIS,
        columns._replace(target_size=parts, target_stride=channels.source_size),
        channels._replace(target_stride=1),
        geometry.source_dtype,
        between,
    )
    rest = Geometry(
        tuple(axis._replace(source_stride=stride) for axis, stride in batch),
        UNIT_AXIS,
        Axis(parts, 1, channels.source_size, 0),
        channels._replace(source_stride=1),
        between,
        geometry.target_dtype,
    )
    return first, rest


def _power_of_two(at_least: int, limit: int) -> int:
    return min(1 << (at_least - 1).bit_length(), limit)
