"""What the launches of the direct kernels share: the twin of direct.cuh."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from ...._base.dtypes import STORAGE
from ...._base.layout import UNIT_AUX_AXIS, UNIT_AXIS, AuxAxis, Geometry
from ...interface import Step
from ..runtime.device import Device
from ..runtime.launch import Misaligned, Run
from ..runtime.structs import VEC128_BYTES, WARP_SIZE, Struct, ceil_div, fast_divmod, fits_int

#: The ways to run a pass, by name, for `Device.choose`. Each is built only if it is wanted.
Candidates = dict[str, Callable[[], Step]]

_BLOCK_SIZE = 128  # kDirectBlockSize
#: With fewer blocks for each multiprocessor, too few loads are in flight to hide the latency of memory.
BLOCKS_TO_FILL = 3.5
#: With up to this many taps along each axis, a direct kernel is always preferred to one that has barriers.
FEW_TAPS = 4
#: Dense pixels of up to this many channels have kernels of their own, which read them as parts of a row.
NARROW_PIXEL = 4
# With fewer bytes for each multiprocessor, a kernel takes about as long as its launch however it is tuned.
_SMALL_SHARE = 16 * 1024

FAST_DIVMOD_32 = Struct("FastDivmod32", value="int32", multiplier="uint32", shift="uint32")
_AXIS = Struct(
    "DirectAxis",
    tiles=FAST_DIVMOD_32,
    **dict.fromkeys(("source_size", "target_size"), "int32"),
    **dict.fromkeys(("source_stride", "target_stride", "index_stride"), "int64"),
)


@cache
def direct_struct(rank: int) -> Struct:
    return Struct(f"DirectGeometry<{rank}>", axes=(_AXIS, rank + 4), threads="int32")


class DirectArrays(NamedTuple):
    """A pass's arrays as (*batch, layers, rows, columns, channels): 0 the source, 1 the target and 2 the indices."""

    axes: tuple[AuxAxis, ...]
    itemsizes: tuple[int, ...]

    @classmethod
    def of(cls, axes: Sequence[AuxAxis], *dtypes: str) -> DirectArrays:
        padded = (UNIT_AUX_AXIS,) * (4 - len(axes)) + tuple(axes)
        return cls(padded, tuple(STORAGE[dtype].itemsize for dtype in dtypes))

    @classmethod
    def of_geometry(cls, geometry: Geometry, tables: int) -> DirectArrays:
        """The last `tables` axes before the channels are resampled. Unit axes above those give way to the batch."""
        axes = geometry.axes
        kept = [axis for axis in axes[: -1 - tables] if axis != UNIT_AXIS] + list(axes[-1 - tables :])
        if tables == 0:  # a conversion, which moves whole vectors along the columns whatever their number
            kept.append(UNIT_AXIS)
        return cls.of([AuxAxis(*axis, 0) for axis in kept], geometry.source_dtype, geometry.target_dtype)

    @property
    def rank(self) -> int:
        return len(self.axes) - 4

    @property
    def channels(self) -> int:
        return self.axes[-1].target_size

    @property
    def fits(self) -> bool:
        """Whether the kernels' 32-bit counts can hold it. Only the strides of layers and batch axes have 64 bits."""
        *_, rows, columns, channels = self.axes
        counts = [size for axis in self.axes for size in axis[:2]]
        for array, itemsize in enumerate(self.itemsizes):
            line = sum(max(axis[:2]) * max(abs(axis[2 + array]), 1) for axis in (columns, channels))
            counts += [itemsize * line, itemsize * abs(rows[2 + array])]
        return fits_int(*counts, max(columns[:2]) * self.channels)

    def is_small(self, device: Device, times: int = 1) -> bool:
        """Even if they are read so many `times`."""
        size = sum(self.itemsizes[array] * math.prod(axis[array] for axis in self.axes) for array in (0, 1))
        return is_small(device, times * size)

    def has_dense_pixels(self, array: int) -> bool:
        return self.channels == 1 or self.axes[-1][2 + array] == 1

    def has_dense_rows(self, array: int) -> bool:
        return self.has_dense_pixels(array) and self.axes[-2][2 + array] == self.channels

    def alignment(self, array: int, run: int, inner_axes: int) -> int:
        """The elements in the longest vector that divides `run` and every stride outside the innermost axes."""
        strides = [axis[2 + array] for axis in self.axes[:-inner_axes] if max(axis[:2]) > 1]
        return math.gcd(VEC128_BYTES // self.itemsizes[array], run, *strides)

    def tile_counts(self, tile: Sequence[int]) -> list[int]:
        """Along each axis, for tiles of so many layers, rows, columns and channels."""
        return [
            ceil_div(axis.target_size, size) for axis, size in zip(self.axes, (*[1] * self.rank, *tile), strict=True)
        ]

    def packed(self, counts: Sequence[int], threads: int) -> tuple[Any, ...]:
        """The value of a ``DirectGeometry``."""
        source, target, index = (*self.itemsizes, 0)[:3]
        axes = [
            (fast_divmod(count), axis[0], axis[1], axis[2] * source, axis[3] * target, axis[4] * index)
            for axis, count in zip(self.axes, counts, strict=True)
        ]
        return axes, threads

    def misaligned(self, vectors: Sequence[int], build: Callable[[], Run]) -> Misaligned | None:
        """Only a call shows whether its arrays start on a vector, so the form for any address is compiled on demand."""
        if max(vectors) == 1:
            return None
        built = cache(build)
        masks = [length * itemsize - 1 for length, itemsize in zip(vectors, self.itemsizes, strict=False)]
        return Misaligned(lambda *arguments: built()(*arguments), *masks)


def is_small(device: Device, size: int) -> bool:
    """Arrays of few bytes get fewer forms of a kernel, to spare compilations."""
    return size < _SMALL_SHARE * device.multiprocessors


def in_order(first: Candidates, second: Candidates, is_first_preferred: bool) -> Candidates:
    return first | second if is_first_preferred else second | first


def fills(device: Device, threads: int, block_size: int = _BLOCK_SIZE) -> bool:
    return threads >= BLOCKS_TO_FILL * device.multiprocessors * block_size


def launch_shape(device: Device, threads: int) -> tuple[int, int]:
    """The number and the size of the blocks. Few threads get smaller ones, which spread more evenly."""
    size = next((size for size in (_BLOCK_SIZE, _BLOCK_SIZE // 2) if fills(device, threads, size)), WARP_SIZE)
    return ceil_div(threads, size), size
