"""The kernels' parameter structs as NumPy types.

CuPy checks no argument, so each struct writes the assertions with which the compiler checks it against its C++ twin.
"""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from ...._base.dtypes import STORAGE
from ...._base.layout import UNIT_AXIS, Axis, Geometry

BLOCK_SIZE = 256
WARP_SIZE = 32
VEC128_BYTES = 16  # bytes of the widest access
SECTOR_SIZE = 32
LINE_SIZE = 128
LONGEST_RUN = 32  # kLongestRun: the most terms of a sum of floats
POINTER = "uint64"
# Half of int's range: the rest is room for the threads and packs that round a launch up.
INT_LIMIT = 2**30


class Struct:
    """Each field is a NumPy type's name, a `Struct`, or a (`Struct`, length) array."""

    def __init__(self, name: str, /, **fields: Any) -> None:
        self.name = name
        self._inner = []
        self.pointers: list[int] = []  # the number of each 8-byte word that is a pointer
        layout = []
        for field, kind in fields.items():
            element, length = kind if isinstance(kind, tuple) else (kind, ())
            if isinstance(element, Struct):
                self._inner.append(element)
            layout.append((field, element.dtype if isinstance(element, Struct) else element, length))
        self.dtype: np.dtype[np.void] = np.dtype(layout, align=True)
        for field, (kind, offset, *_) in (self.dtype.fields or {}).items():
            element = fields[field][0] if kind.shape else fields[field]
            inner = element.pointers if isinstance(element, Struct) else [0] * (element == POINTER)
            starts = range(offset, offset + kind.itemsize, kind.base.itemsize)
            self.pointers += [start // 8 + word for start in starts for word in inner]

    def refers_to(self, other: Struct) -> None:
        """Have a struct that this one only points to checked with it."""
        self._inner.append(other)

    def pack(self, values: dict[str, Any]) -> bytes:
        """A value of an inner struct is a tuple, and of an array a list."""
        return np.array(tuple(map(values.__getitem__, self.dtype.names or ())), self.dtype).tobytes()

    def locate(self, path: str) -> tuple[int, int]:
        """The offset and the size of a field, such as ``"axes.1.size"``."""
        kind: Any = self.dtype
        offset = 0
        for name in path.split("."):
            kind, inner = (kind.base, int(name) * kind.base.itemsize) if kind.shape else kind.fields[name][:2]
            offset += inner
        return offset, kind.itemsize

    def assertions(self) -> list[str]:
        lines = [f"static_assert(sizeof({self.name}) == {self.dtype.itemsize});"]
        for field, (kind, offset, *_) in (self.dtype.fields or {}).items():
            place = f"__INTADDR__(&(({self.name}*)0)->{field}) == {offset}"  # NVRTC's offsetof
            lines.append(f"static_assert({place} && sizeof({self.name}::{field}) == {kind.itemsize});")
        return list(dict.fromkeys(lines + [line for inner in self._inner for line in inner.assertions()]))


FAST_DIVMOD = Struct("FastDivmod", value="int64", multiplier="uint32", shift="uint32")
_AXIS = Struct("Axis", source_size="int64", target_size=FAST_DIVMOD, source_stride="int64", target_stride="int64")


@cache
def geometry_struct(rank: int) -> Struct:
    return Struct(f"Geometry<{rank}>", batch=(_AXIS, rank), rows=_AXIS, columns=_AXIS, channels=_AXIS)


def fast_divmod(value: int) -> tuple[int, int, int]:
    """``(high word of n * multiplier + n) >> shift`` is ``n // value`` for every n below 2**31."""
    shift = (value - 1).bit_length()
    return value, (2**32 * (2**shift - value) // value + 1) % 2**32, shift


def packed_geometry(geometry: Geometry) -> tuple[Any, ...]:
    def packed(axis: Axis) -> tuple[Any, ...]:
        return axis.source_size, fast_divmod(axis.target_size), axis.source_stride, axis.target_stride

    return [packed(axis) for axis in geometry.batch or (UNIT_AXIS,)], *map(packed, geometry.axes[-3:])


def batch_rank(geometry: Geometry) -> int:
    return max(len(geometry.batch), 1)


def plane_count(geometry: Geometry) -> int:
    return math.prod(axis.target_size for axis in geometry.batch)


def source_extent(geometry: Geometry) -> tuple[int, int]:
    """The offset of the source's lowest element, and one past its highest."""
    reaches = [(axis.source_size - 1) * axis.source_stride for axis in geometry.axes]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + 1


def pack_length(*dtypes: str) -> int:
    return VEC128_BYTES // max(STORAGE[dtype].itemsize for dtype in dtypes)


def bits_of(dtype: str) -> str:
    """The type that stands for `dtype` where elements are only moved."""
    return f"uint{8 * STORAGE[dtype].itemsize}"


def index_type(geometry: Geometry, *counts: int) -> str:
    """int, unless an offset in either array, a size or one of the `counts` outgrows it."""
    source_span = sum(axis.source_size * max(abs(axis.source_stride), 1) for axis in geometry.axes)
    target_span = sum(axis.target_size * max(abs(axis.target_stride), 1) for axis in geometry.axes)
    return "int" if fits_int(source_span, target_span, *counts) else "int64"


def fits_int(*counts: int) -> bool:
    return max(counts) < INT_LIMIT


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)
