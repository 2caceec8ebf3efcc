"""Tap tables in the form of packed_taps.cuh."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ...._base.dtypes import sum_type
from ...._tables.taps import Taps
from ..runtime.device import Device
from ..runtime.structs import POINTER, Struct, ceil_div
from ..runtime.tables import Tables
from .sums import table_headroom

# Eight blocks of kTapsInBlock taps. A longer sum would need a third level.
_LONGEST_RUN = 8 * 24
# A packed table stores a weight for each tap of each output, where a window stored one. It may grow to this many.
_MOST_WEIGHTS = 2**22

PACKED_TAPS = Struct("PackedTaps", groups=POINTER, stops=POINTER, outputs="int32", inputs="int32", longest="int32")
_GROUPS = {name: Struct(f"TapGroup<{name}>", first="int32", weight=(name, 3)) for name in ("float32", "float64")}
for _group in _GROUPS.values():
    PACKED_TAPS.refers_to(_group)


class PackedTaps:
    """A table whose runs are widened with zeros until their starts do not decrease, so a tile reads one span."""

    def __init__(self, taps: Taps) -> None:
        self.taps = taps
        self.inputs, self.outputs = taps.in_size, taps.out_size
        has_taps = taps.count > 0
        self.first = np.minimum.accumulate(np.where(has_taps, taps.first, taps.in_size - 1)[::-1])[::-1]
        stop = np.where(has_taps, taps.first + taps.count, self.first + 1)
        self.stop, self.longest = np.maximum.accumulate(stop), int((stop - self.first).max())
        #: Inputs from one output to the next, away from the ends.
        low, high = self.outputs // 4, self.outputs - 1 - self.outputs // 4
        self.slope = int(self.first[high] - self.first[low]) / (high - low) if high > low else float(self.inputs)

    @property
    def fits(self) -> bool:
        return self.longest <= _LONGEST_RUN and (self.longest * self.outputs <= _MOST_WEIGHTS or self.longest <= 6)

    def groups(self, value_type: str, scale: float) -> NDArray[np.void]:
        taps, depth = self.taps, ceil_div(self.longest, 3)
        place = np.arange(3 * depth) - (taps.first - self.first)[:, None]
        is_tap = (place >= 0) & (place < taps.count[:, None])
        weights = taps.weights.take(taps.offset[:, None] + place * taps.step, mode="clip")
        # The kernels tell a zero by its bits, so none may be negative.
        weights = np.where(is_tap & (weights != 0), weights * scale, 0)
        groups = np.zeros((depth, self.outputs), _GROUPS[value_type].dtype)
        groups["first"] = self.first + np.arange(0, 3 * depth, 3)[:, None]
        groups["weight"] = weights.reshape(self.outputs, depth, 3).swapaxes(0, 1)
        return groups


#: Tables on the device, the value of each one's struct, and the gain that undoes their scaling.
Uploaded = tuple[Tables, list[tuple[int, ...]], float]


def upload_packed(device: Device, dtype: str, tables: Sequence[PackedTaps]) -> Uploaded:
    scales = [table_headroom(dtype, table.taps) for table in tables]
    groups = [table.groups(sum_type(dtype), scale) for table, scale in zip(tables, scales, strict=True)]
    uploaded = device.upload(*groups, *(table.stop.astype(np.int32) for table in tables))
    described = [
        (*uploaded.addresses[number :: len(tables)], table.outputs, table.inputs, table.longest)
        for number, table in enumerate(tables)
    ]
    return uploaded, described, 1 / math.prod(scales)
