"""Launches of reduce.cu: how many threads share a sum, and into how many parts a long one is cut."""

from __future__ import annotations

import math
from functools import cache

from ..._dtypes import STORAGE, sum_type
from ..._layout import UNIT_AXIS, Axis, Geometry, dense_strides
from ..interface import WORKSPACE_ALIGNMENT, Array, Step
from .device import Device, Kernel
from .structs import (
    BLOCK_SIZE,
    DIVISOR,
    WARP_SIZE,
    Struct,
    batch_rank,
    ceil_div,
    divisor,
    geometry_struct,
    index_type,
    pack_length,
    packed_geometry,
    plane_count,
)

# Blocks for each multiprocessor that keep enough loads in flight.
_BLOCKS_TO_FILL = 8
# Packs that a thread should load, so that adding up between threads is a small share of its work.
_PACKS_PER_THREAD = 4
# A sum is cut, at the price of one more launch, only into parts that give each thread this many packs.
_PACKS_PER_PART = 16
# Packs in one 128-byte line.
_PACKS_PER_LINE = 8


@cache
def _parameters(rank: int) -> Struct:
    return Struct(
        f"ReduceParameters<{rank}>",
        geometry=geometry_struct(rank),
        groups="int64",
        part_length="int64",
        last_width="int64",
        strips=DIVISOR,
        scale="float64",
        lanes_log2="int32",
    )


def reduce(device: Device, geometry: Geometry, scale: float) -> Step:
    pack = pack_length(geometry.source_dtype)
    channels = geometry.channels.source_size
    fold = _fold(geometry, pack)
    width, length = channels * fold, ceil_div(geometry.columns.source_size, fold)
    if width == 1:
        lanes = _power_of_two(ceil_div(length, pack * _PACKS_PER_THREAD), WARP_SIZE)
        strips, group_size, columns_per_load = 1, lanes, lanes * pack
    else:
        packs = ceil_div(width, pack)
        lanes = math.gcd(packs, WARP_SIZE) if packs % _PACKS_PER_LINE == 0 else _power_of_two(packs, WARP_SIZE)
        strips, group_size, columns_per_load = ceil_div(packs, lanes), BLOCK_SIZE, BLOCK_SIZE // lanes

    sums = plane_count(geometry) * strips
    wanted = ceil_div(device.multiprocessors * _BLOCKS_TO_FILL * BLOCK_SIZE, sums * group_size)
    parts = max(1, min(wanted, length // (columns_per_load * _PACKS_PER_PART)))
    part_length = ceil_div(length, parts * columns_per_load) * columns_per_load
    parts = ceil_div(length, part_length)

    first, rest = (geometry, None) if parts * fold == 1 else _through_parts(geometry, parts, fold)
    threads = sums * parts * group_size
    rank = batch_rank(geometry)
    arguments = (first.source_dtype, first.target_dtype, index_type(first, threads), rank, pack)
    kernel = Kernel("reduce.cu", "reduce_runs" if width == 1 else "reduce_pixels", arguments, _parameters(rank))
    values = {
        "geometry": packed_geometry(first),
        "groups": sums * parts,
        "part_length": part_length,
        "last_width": geometry.columns.source_size * channels - (length - 1) * width,
        "strips": divisor(strips),
        "scale": scale if rest is None else 1.0,
        "lanes_log2": lanes.bit_length() - 1,
    }
    launch = device.launcher(kernel, ceil_div(threads, BLOCK_SIZE), values)
    if rest is None:
        return Step(launch)

    finish = reduce(device, rest, scale)
    size = plane_count(geometry) * parts * width * STORAGE[rest.source_dtype].itemsize
    size += -size % WORKSPACE_ALIGNMENT

    def run(source: Array, target: Array, scratch: Array) -> None:
        launch(source, scratch)
        finish.run(scratch, target, scratch[size:] if finish.scratch_size else None)

    return Step(run, scratch_size=size + finish.scratch_size)


def _fold(geometry: Geometry, pack: int) -> int:
    """How many dense pixels to read as one, so that, say, three channels still load as whole lines of packs."""
    columns, channels = geometry.columns, geometry.channels
    is_dense = channels.source_stride == 1 and columns.source_stride == channels.source_size
    if not is_dense or channels.source_size == 1 or channels.source_size % pack == 0:
        return 1
    fold = _PACKS_PER_LINE * pack // math.gcd(channels.source_size, _PACKS_PER_LINE * pack)
    is_long = columns.source_size >= fold * (BLOCK_SIZE // _PACKS_PER_LINE) * _PACKS_PER_THREAD
    return fold if is_long else 1


def _through_parts(geometry: Geometry, parts: int, fold: int) -> tuple[Geometry, Geometry]:
    """The passes from the source into a dense (*batch, parts, fold, channels) array, and from that to the target."""
    columns, channels = geometry.columns, geometry.channels
    width = channels.source_size * fold
    shape = (*(axis.target_size for axis in geometry.batch), parts * width)
    batch = list(zip(geometry.batch, dense_strides(shape, tuple(range(len(shape)))), strict=False))
    between = sum_type(geometry.source_dtype)
    first = Geometry(
        tuple(axis._replace(target_stride=stride) for axis, stride in batch),
        UNIT_AXIS,
        Axis(ceil_div(columns.source_size, fold), parts, columns.source_stride * fold, width),
        Axis(width, width, channels.source_stride, 1),
        geometry.source_dtype,
        between,
    )
    rest = Geometry(
        tuple(axis._replace(source_stride=stride) for axis, stride in batch),
        UNIT_AXIS,
        Axis(parts * fold, 1, channels.source_size, 0),
        channels._replace(source_stride=1),
        between,
        geometry.target_dtype,
    )
    return first, rest


def _power_of_two(at_least: int, limit: int) -> int:
    return min(1 << (at_least - 1).bit_length(), limit)
