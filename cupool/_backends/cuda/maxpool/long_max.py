"""Launches of long_max.cu: the maxima of long sliding windows, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache

from ...._base.layout import Axis, dense_strides
from ...._tables.windows import Windows
from ...interface import WORKSPACE_ALIGNMENT, Step
from ..resample.scans import SHORTEST_SCANNED, Reduction, can_scan, scanned
from ..runtime.device import Device, Kernel, instance
from ..runtime.structs import BLOCK_SIZE, Struct, ceil_div, fits_int
from .indexed import Arrays, indexed_struct

_FILE = "maxpool/long_max.cu"


@cache
def _parameters(rank: int, spatial: int) -> Struct:
    return Struct(f"SplitWinnersParameters<{rank}, {spatial}>", geometry=indexed_struct(rank, spatial), pixels="int64")


def long_max(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step | None:
    """None unless the windows are long and overlap."""
    sizes, keeps_index = [table.in_size for table in windows], arrays.index_dtype is not None
    if math.prod(table.radix for table in windows) < SHORTEST_SCANNED:
        return None
    if not (any(table.is_long_sliding for table in windows) and all(map(can_scan, windows))):
        return None
    if keeps_index and not (fits_int(math.prod(sizes)) and all(table.count.all() for table in windows)):
        return None
    partial_size = max(arrays.itemsize, 4) * (1 + keeps_index)
    reduction = Reduction(_FILE, "max", (arrays.dtype, keeps_index), partial_size)
    between, itemsize = (
        (instance("Winner", arrays.dtype), partial_size) if keeps_index else (arrays.dtype, arrays.itemsize)
    )

    shape, strides = [axis.unpooled_size for axis in arrays.axes], [axis.unpooled_stride for axis in arrays.axes]
    steps: list[Step] = []
    starts = [0]  # of the arrays between the passes, in the scratch
    for done, table in enumerate(windows, 1):
        axis = len(arrays.batch) + done - 1
        pooled = [*shape[:axis], table.out_size, *shape[axis + 1 :]]
        if keeps_index or done < len(windows):
            pooled_strides, size = dense_strides(tuple(pooled), tuple(range(len(pooled)))), math.prod(pooled) * itemsize
            starts.append(starts[-1] + size + -size % WORKSPACE_ALIGNMENT)
        else:
            pooled_strides = tuple(each.pooled_stride for each in arrays.axes)
        axes = list(map(Axis, shape, pooled, strides, pooled_strides))
        columns, types = axes.pop(axis), (between if steps else arrays.dtype, between)
        index_stride = math.prod(sizes[done:]) if keeps_index else 0
        steps.append(scanned(device, reduction, axes, columns, table, *types, index_stride=index_stride))
        shape, strides = pooled, list(pooled_strides)
    table_size = sum(step.table_size for step in steps)
    scratch_size = starts[-1] + max(step.scratch_size for step in steps)

    def run(source: int, target: int, scratch: int, stream: int) -> None:
        for step, result in zip(steps, [*(scratch + start for start in starts[: len(steps) - 1]), target], strict=True):
            step.run(source, result, scratch + starts[-1], stream)
            source = result

    if not keeps_index:
        return Step(run, table_size, scratch_size)
    split = _split_winners(device, arrays, windows)

    def run_with_indices(source: int, target: int, indices: int, scratch: int, stream: int) -> None:
        winners = scratch + starts[-2]
        run(source, winners, scratch, stream)
        split.run(winners, target, indices, None, stream)

    return Step(run_with_indices, table_size + split.table_size, scratch_size)


def _split_winners(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step:
    offsets = arrays.offset_type()
    geometry, tables = arrays.packed(device, offsets, windows)
    assert tables
    arguments = arrays.dtype, offsets, *arrays.ranks
    kernel = Kernel(_FILE, "split_winners", arguments, _parameters(*arrays.ranks), ("source", "target", "aux"))
    blocks = ceil_div(arrays.pooled_pixels * arrays.channels.pooled_size, BLOCK_SIZE)
    values = {"geometry": geometry, "pixels": arrays.pooled_pixels}
    return Step(device.launcher(kernel, blocks, values, tables), tables.nbytes)
