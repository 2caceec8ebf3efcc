"""Launches of sliding_max.cu and sliding_route.cu, for the tables and strides that suit them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from ...._base.dtypes import FLAT_INDEX, FLOATS, STORAGE
from ...._tables.windows import Windows
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.launch import Misaligned, Run
from ..runtime.structs import FAST_DIVMOD, VEC128_BYTES, Struct, ceil_div, fast_divmod, fits_int
from .indexed import AXIS, Arrays, IndexedAxis
from .sliding_tiles import Slide, Tile, Work, best_tile

# The taps and strides that have kernels: square, or along one axis. Each is a compilation, so only the usual ones.
_SHAPES = ((2, 2), (3, 2), (3, 1), (2, 1), (3, 3), (5, 1))
_SINGLE_TAP = (1, 1)
_WIDEST_ELEMENT = 8  # bytes
_UNIT_AXIS = IndexedAxis(1, 1, 0, 0, 0)
# Registers for the rows that a thread keeps, out of the 64 that let 32 warps share a multiprocessor.
_ROW_REGISTERS = 32
# Windows of more taps get twice as many: kSlidingBlocks in sliding.cuh.
_FEW_TAPS = 3
# Shorter accesses than these, but for four bytes of four elements, lose to whole vectors moved through shared memory.
_WORD_SIZES = (VEC128_BYTES, 8)
# Up to this many channels, a tile of whole pixels is still several columns wide.
_MOST_STAGED_CHANNELS = 64

_STAGING = Struct("Staging", run_vectors=FAST_DIVMOD, pitch="int32", is_one_run="int32")
_SLIDING_AXIS = Struct(
    "SlidingAxis",
    tiles=FAST_DIVMOD,
    **dict.fromkeys(("tile_places", "first_place", "place_stop", "before", *IndexedAxis._fields), "int32"),
)
_SLIDING = Struct(
    "Sliding",
    **dict.fromkeys(("outer_planes", "inner_planes", "channels"), AXIS),
    rows=_SLIDING_AXIS,
    columns=_SLIDING_AXIS,
    staging=_STAGING,
    **dict.fromkeys(("slices", "slice_packs", "tile_columns", "strips"), FAST_DIVMOD),
    **dict.fromkeys(("strip_rows", "tile_planes", "planes", "flat_row"), "int32"),
)


class _Planes(NamedTuple):
    """Arrays seen as (outer, inner, rows, columns, channels). Along one axis, the last batch axis gives the rows."""

    outer: IndexedAxis
    inner: IndexedAxis
    rows: IndexedAxis
    columns: IndexedAxis
    channels: IndexedAxis
    slides: tuple[Slide, Slide]
    arrays: Arrays
    is_backward: bool

    @property
    def has_dense_rows(self) -> bool:
        """In the unpooled array."""
        width = self.channels.unpooled_size
        return self.columns.unpooled_stride == width and (width == 1 or self.channels.unpooled_stride == 1)

    @property
    def has_dense_planes(self) -> bool:
        row_length = self.columns.unpooled_size * self.channels.unpooled_size
        return self.rows.unpooled_size == 1 or self.rows.unpooled_stride == row_length

    @property
    def index_size(self) -> int:
        return STORAGE[self.arrays.index_dtype].itemsize if self.arrays.index_dtype else 0


class _Form(NamedTuple):
    """What a thread owns: `length` channels of a pixel, or a run of `length` outputs; or how its elements reach it."""

    name: Literal["pixels", "runs", "staged"]
    length: int = 1


def sliding(device: Device, arrays: Arrays, windows: Sequence[Windows], is_backward: bool) -> Step | None:
    """None unless the windows have one of the usual shapes."""
    planes = _planes(arrays, windows, is_backward)
    if planes is None:
        return None
    # Only the call shows whether an array starts on a vector, so a kernel for any address stands ready too.
    form = _aligned_form(planes)
    is_narrow = planes.channels.pooled_size <= _MOST_STAGED_CHANNELS and (form is None or form.name == "runs")
    by_element = _launcher(device, planes, _Form("staged" if is_narrow and planes.has_dense_rows else "pixels"))
    if by_element is None or form is None:
        return Step(by_element) if by_element else None

    name, length = form
    masks = [
        length * arrays.itemsize * (planes.slides[1].stride if name == "runs" else 1) - 1,
        length * arrays.itemsize - 1,
    ]
    source_mask, target_mask = reversed(masks) if is_backward else masks
    index_mask = min(length * planes.index_size, VEC128_BYTES) - 1
    by_vector = _launcher(device, planes, form, Misaligned(by_element, source_mask, target_mask, index_mask))
    return Step(by_vector) if by_vector else None


def _planes(arrays: Arrays, windows: Sequence[Windows], is_backward: bool) -> _Planes | None:
    *_, outer, inner, down, across, channels = _UNIT_AXIS, _UNIT_AXIS, *arrays.axes
    axes = outer, inner, down, across, channels
    if len(windows) > 2 or len(arrays.axes) > 5 or arrays.index_dtype not in (None, "uint8", FLAT_INDEX):
        return None
    if arrays._replace(batch=(), spatial=(down, across)).offset_type() != "int":
        return None
    row_sizes = [abs(stride) * _WIDEST_ELEMENT for stride in down.strides]
    if not fits_int(arrays.unpooled_pixels // across.unpooled_size, *row_sizes):
        return None
    height = down.pooled_size
    for shape in _SHAPES:
        if columns := _slide(windows[-1], *shape):
            if len(windows) == 1:
                return _Planes(*axes, (Slide(*_SINGLE_TAP, 0, height, height), columns), arrays, is_backward)
            if rows := _slide(windows[0], *shape) or _slide(windows[0], *_SINGLE_TAP):
                return _Planes(*axes, (rows, columns), arrays, is_backward)
    return None


def _slide(table: Windows, taps: int, stride: int) -> Slide | None:
    """If the table has windows of this shape, none of them empty, that leave less than a stride of the axis over."""
    if table.radix != taps or (table.dilation != 1 and taps > 1):
        return None
    before = taps - int(table.count[0])
    start = np.arange(table.out_size) * stride - before
    first, stop = np.maximum(start, 0), np.minimum(start + taps, table.in_size)
    if not (np.array_equal(first, table.first) and np.array_equal(stop - first, table.count) and table.count.all()):
        return None
    return Slide(taps, stride, before, table.out_size, table.in_size) if table.in_size - stop[-1] < stride else None


def _aligned_form(planes: _Planes) -> _Form | None:
    """With the longest packs that are aligned throughout every array, if those are long enough to be worth it."""
    itemsize, columns = planes.arrays.itemsize, planes.slides[1]
    is_run = planes.channels.pooled_size == 1
    along, outside = (planes.columns, planes[:3]) if is_run else (planes.channels, planes[:4])
    inputs = columns.stride if is_run else 1  # for each output
    used = 3 if planes.index_size else 2  # arrays
    if set(along.strides[:used]) != {1} or along.unpooled_size != along.pooled_size * inputs:
        return None

    def is_aligned(length: int) -> bool:
        lengths = length, length * inputs, length
        strides = [zip(axis.strides[:used], lengths, strict=False) for axis in outside if axis.unpooled_size > 1]
        return along.pooled_size % length == 0 and all(stride % each == 0 for axis in strides for stride, each in axis)

    for size in _WORD_SIZES if itemsize > 1 else (*_WORD_SIZES, 4):
        length, rest = divmod(size, itemsize * inputs)
        is_pack = length * inputs > 1 and rest == 0
        if (
            is_pack
            and is_aligned(length)
            and length * _registers(planes) <= _ROW_REGISTERS * (1 + (columns.taps > _FEW_TAPS))
        ):
            return _Form("runs" if is_run else "pixels", length)
    return None


def _registers(planes: _Planes) -> float:
    """Roughly how many a thread needs for the rows that it keeps and reads, for each of its outputs."""
    arrays, (rows, columns) = planes.arrays, planes.slides
    each = max(arrays.itemsize / 4, 1)
    if planes.is_backward:
        windows = ceil_div(columns.taps, columns.stride)
        flat_indices = 2 * windows if arrays.index_dtype == FLAT_INDEX and windows > 2 else 0
        return each * (max(rows.taps - rows.stride, 1) * columns.stride + windows) + flat_indices
    in_pairs = arrays.itemsize == 2 and arrays.dtype in FLOATS
    return (each + bool(arrays.index_dtype)) * rows.taps / (2 if in_pairs else 1)


def _launcher(device: Device, planes: _Planes, form: _Form, misaligned: Misaligned | None = None) -> Run | None:
    pack, run = (1, form.length) if form.name == "runs" else (form.length, 0)
    is_staged = form.name == "staged"
    outer, inner, rows, columns, channels, slides, arrays, is_backward = planes
    plane_length = rows.unpooled_size * columns.unpooled_size * channels.unpooled_size
    is_stack = outer.pooled_size == 1 and planes.has_dense_planes and inner.unpooled_stride == plane_length
    work = Work(
        outer.pooled_size * inner.pooled_size,
        *slides,
        channels.pooled_size // pack,
        pack,
        arrays.itemsize,
        planes.index_size,
        run,
        is_backward,
        is_staged,
        joins_planes=is_stack or not is_staged,
    )
    if (tile := best_tile(device, work)) is None:
        return None
    _, down, across, slices = grid = work.grid(tile)

    def packed(axis: IndexedAxis, slide: Slide, tiles: int, tile_places: int, run: int = 0) -> tuple[Any, ...]:
        places = slide.places(is_backward, run)
        return fast_divmod(tiles), tile_places, places.start, places.stop, slide.before, *axis

    values = {
        "outer_planes": outer.packed,
        "inner_planes": inner.packed,
        "channels": channels.packed,
        "rows": packed(rows, slides[0], down, tile.rows),
        "columns": packed(columns, slides[1], across, tile.columns, run),
        "staging": _staging(planes, work, tile),
        "slices": fast_divmod(slices),
        "slice_packs": fast_divmod(tile.packs),
        "tile_columns": fast_divmod(tile.columns),
        "strips": fast_divmod(tile.strips),
        "strip_rows": tile.strip_rows,
        "tile_planes": tile.planes,
        "planes": work.planes,
        "flat_row": columns.unpooled_size if len(arrays.spatial) == 2 else 0,
    }
    file, job = ("maxpool/sliding_route.cu", "route_to") if is_backward else ("maxpool/sliding_max.cu", "max_of")
    own: dict[str, tuple[int, ...]] = {"pixels": (pack,), "runs": (run, slides[1].before), "staged": ()}
    arguments: tuple[str | int, ...] = (
        arrays.dtype,
        arrays.index_dtype or "void",
        *slides[0][:2],
        *slides[1][:2],
        *own[form.name],
    )
    kernel = Kernel(
        file, f"{job}_{form.name}", arguments, _SLIDING, ("source", "target", "aux" if arrays.index_dtype else "target")
    )
    return device.launcher(kernel, math.prod(grid), values, shared_size=work.shared_size(tile), misaligned=misaligned)


def _staging(planes: _Planes, work: Work, tile: Tile) -> tuple[Any, ...]:
    vector = VEC128_BYTES // planes.arrays.itemsize
    rows, columns = work.staged_shape(tile)
    length = columns * planes.channels.unpooled_size
    if planes.has_dense_planes and tile.columns == work.places[1]:
        return fast_divmod(ceil_div(rows * length, vector)), length, True
    return fast_divmod(ceil_div(length, vector)), length + (planes.rows.unpooled_stride - length) % vector, False
