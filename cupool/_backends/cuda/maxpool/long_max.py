"""The maxima of long sliding windows, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...._base.layout import Axis, dense_strides
from ...._tables.windows import Windows
from ...interface import WORKSPACE_ALIGNMENT, Step
from ..resample.scans import SHORTEST_SCANNED, can_scan, scanned
from ..runtime.device import Device
from .indexed import Arrays


def long_max(device: Device, arrays: Arrays, windows: Sequence[Windows]) -> Step | None:
    """None unless the windows are long and overlap, and no indices are kept."""
    if arrays.index_dtype or math.prod(table.radix for table in windows) < SHORTEST_SCANNED:
        return None
    if not (any(table.is_long_sliding for table in windows) and all(map(can_scan, windows))):
        return None
    shape, strides = [axis.unpooled_size for axis in arrays.axes], [axis.unpooled_stride for axis in arrays.axes]
    order = tuple(sorted(range(len(shape)), key=lambda axis: -abs(arrays.axes[axis].pooled_stride)))
    steps: list[Step] = []
    starts = [0]  # of the arrays between the passes, in the scratch
    for axis, table in enumerate(windows, len(arrays.batch)):
        pooled, pooled_strides = (
            [*shape[:axis], table.out_size, *shape[axis + 1 :]],
            [a.pooled_stride for a in arrays.axes],
        )
        if len(steps) + 1 < len(windows):
            pooled_strides, size = list(dense_strides(tuple(pooled), order)), math.prod(pooled) * arrays.itemsize
            starts.append(starts[-1] + size + -size % WORKSPACE_ALIGNMENT)
        axes = list(map(Axis, shape, pooled, strides, pooled_strides))
        columns = axes.pop(axis)
        steps.append(scanned(device, "max", axes, columns, table, arrays.dtype, arrays.dtype))
        shape, strides = pooled, pooled_strides

    def run(source: int, target: int, scratch: int, stream: int) -> None:
        for step, result in zip(steps, [*(scratch + start for start in starts[:-1]), target], strict=True):
            step.run(source, result, scratch + starts[-1], stream)
            source = result

    scratch_size = starts[-1] + max(step.scratch_size for step in steps)
    return Step(run, sum(step.table_size for step in steps), scratch_size)
