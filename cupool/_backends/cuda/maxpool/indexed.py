"""The geometry and tables of indexed.cuh, as its kernels take them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from ...._base.dtypes import FLAT_INDEX, STORAGE
from ...._base.layout import UNIT_AUX_AXIS, AuxAxis, IndexedGeometry
from ...._tables.taps import Floats, Ints
from ...._tables.windows import Windows
from ..runtime.device import Device
from ..runtime.structs import FAST_DIVMOD, POINTER, Struct, fast_divmod, fits_int
from ..runtime.tables import Tables

AXIS = Struct(
    "IndexedAxis",
    pooled_size=FAST_DIVMOD,
    unpooled_size=FAST_DIVMOD,
    pooled_stride="int64",
    unpooled_stride="int64",
    index_stride="int64",
)
_WINDOW_TABLE = Struct("WindowTable", taps=POINTER, covers=POINTER, radix=FAST_DIVMOD, dilation=FAST_DIVMOD)
_INDEX_TYPE = Struct("IndexType", size="int32", is_flat="int32")


class IndexedAxis(NamedTuple):
    pooled_size: int
    unpooled_size: int
    pooled_stride: int
    unpooled_stride: int
    index_stride: int

    @property
    def strides(self) -> tuple[int, ...]:
        return self.pooled_stride, self.unpooled_stride, self.index_stride

    @property
    def packed(self) -> tuple[Any, ...]:
        return fast_divmod(self.pooled_size), fast_divmod(self.unpooled_size), *self.strides


class Arrays(NamedTuple):
    """A geometry by its pooled and unpooled array, whichever is the source. It has at least one batch axis."""

    batch: tuple[IndexedAxis, ...]
    spatial: tuple[IndexedAxis, ...]
    channels: IndexedAxis
    dtype: str
    index_dtype: str | None

    @classmethod
    def of(cls, geometry: IndexedGeometry, pooled_is_source: bool) -> Arrays:
        def named(axis: AuxAxis) -> IndexedAxis:
            if pooled_is_source:
                return IndexedAxis(*axis)
            return IndexedAxis(axis.target_size, axis.source_size, axis.target_stride, axis.source_stride, axis[-1])

        batch, spatial = (tuple(map(named, axes)) for axes in (geometry.batch or [UNIT_AUX_AXIS], geometry.spatial))
        return cls(batch, spatial, named(geometry.channels), geometry.dtype, geometry.index_dtype)

    @property
    def axes(self) -> tuple[IndexedAxis, ...]:
        return (*self.batch, *self.spatial, self.channels)

    @property
    def ranks(self) -> tuple[int, int]:
        return len(self.batch), len(self.spatial)

    @property
    def itemsize(self) -> int:
        return STORAGE[self.dtype].itemsize

    @property
    def pooled_pixels(self) -> int:
        return math.prod(axis.pooled_size for axis in self.axes[:-1])

    @property
    def unpooled_pixels(self) -> int:
        return math.prod(axis.unpooled_size for axis in self.axes[:-1])

    def offset_type(self, *counts: int) -> str:
        """int, unless an offset in one of the arrays, a number of elements or one of the `counts` outgrows it."""
        pooled_shape, unpooled_shape, *strides = zip(*self.axes, strict=True)
        for shape, each in zip((pooled_shape, unpooled_shape, pooled_shape), strides, strict=True):
            counts += (math.prod(shape), sum(size * abs(stride) for size, stride in zip(shape, each, strict=True)))
        return "int" if fits_int(*counts) else "int64"

    def packed(
        self,
        device: Device,
        offsets: str,
        windows: Sequence[Windows] | None,
        covers: Sequence[Ints | None] = (),
        weights: Sequence[Floats] = (),
    ) -> tuple[tuple[Any, ...], Tables | None]:
        """The value of an ``IndexedGeometry``, and the tables that it points to. A cover is a (first, count) array.

        The `weights` are the last of the tables.
        """
        tables, packed_tables = None, [(0, 0, fast_divmod(1), fast_divmod(1))] * len(self.spatial)
        if windows:
            spans = [np.stack([table.first, table.count], 1) for table in windows]
            spans += [cover for cover in covers if cover is not None]
            tables = device.upload(*(span.astype(offset_dtype(offsets)) for span in spans), *weights)
            cover_addresses = iter(tables.addresses[len(windows) :])
            packed_tables = [
                (
                    taps,
                    0 if cover is None else next(cover_addresses),
                    fast_divmod(table.radix),
                    fast_divmod(table.dilation),
                )
                for table, taps, cover in zip(windows, tables.addresses, covers or [None] * len(windows), strict=False)
            ]
        axes = [axis.packed for axis in self.axes]
        index_type = STORAGE[self.index_dtype].itemsize if self.index_dtype else 0, self.index_dtype == FLAT_INDEX
        return (axes[: len(self.batch)], axes[len(self.batch) : -1], axes[-1], packed_tables, index_type), tables


@cache
def indexed_struct(rank: int, spatial: int) -> Struct:
    return Struct(
        f"IndexedGeometry<{rank}, {spatial}>",
        batch=(AXIS, rank),
        spatial=(AXIS, spatial),
        channels=AXIS,
        windows=(_WINDOW_TABLE, spatial),
        index_type=_INDEX_TYPE,
    )


def offset_dtype(offsets: str) -> np.dtype[Any]:
    return STORAGE["int32" if offsets == "int" else offsets]
