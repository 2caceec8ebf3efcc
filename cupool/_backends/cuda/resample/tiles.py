"""What the launches of the tiled kernels share: the twin of tiles.cuh, and the rule for a block's size.

A large tile repeats fewer inputs of its neighbours, and a small one gives the device more blocks to balance.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

from ...._base.dtypes import STORAGE, sum_type
from ...._base.layout import UNIT_AXIS, Axis, Geometry
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, LINE_SIZE, WARP_SIZE, Struct, ceil_div, fast_divmod, fits_int
from .direct import BLOCKS_TO_FILL, FAST_DIVMOD_32
from .packed_taps import PACKED_TAPS, PackedTaps, upload_packed

LINES_PER_THREAD = 8  # kLinesPerThread
# An H100 was fastest with blocks that move 40 to 70 KB each.
_BLOCK_BYTES = 56_000
# With arrays under 40 MB it was fastest with just under four blocks on each multiprocessor, as many as fit at once.
_ONE_WAVE_BYTES = 40_000_000
_ONE_WAVE = 3.95
# A small problem is not cut into blocks that move less than this, about two vectors for each thread.
_LEAST_BLOCK_BYTES = 8192
# Arrays of this many times the size of the second-level cache come from memory at every call.
_UNCACHED = 1.5

_STACKS = Struct("Stacks", inner_count=FAST_DIVMOD_32, source_stride=("int64", 2), target_stride=("int64", 2))
TILING = Struct(
    "Tiling",
    stacks=_STACKS,
    **dict.fromkeys(("rows", "columns"), PACKED_TAPS),
    **dict.fromkeys(("plane_lines", "channels", "tiles", "bands", "prefetches"), FAST_DIVMOD_32),
    **dict.fromkeys(("source_pitch", "target_pitch", "lines", "band_lines", "tile_columns"), "int32"),
    gain="float32",
)


class TiledLaunch(NamedTuple):
    """A kernel with its tiles chosen. `values` are its parameters beside the tiling."""

    kernel: Kernel
    tile_columns: int
    band_lines: int
    values: dict[str, Any]
    shared_size: int
    items: int  # of the busier pass over a chunk


class Stacked:
    """A pass seen as stacks of lines."""

    def __init__(self, device: Device, geometry: Geometry, rows: PackedTaps, columns: PackedTaps) -> None:
        self.device, self.geometry, self.rows, self.columns = device, geometry, rows, columns
        self.types = geometry.source_dtype, geometry.target_dtype
        self.source_size, self.target_size = (STORAGE[dtype].itemsize for dtype in self.types)
        self.value_size = STORAGE[sum_type(geometry.source_dtype)].itemsize
        self.channels = geometry.channels.target_size
        self.outer, self.line = _stacked(geometry)
        self.stacks = math.prod(axis.target_size for axis in self.outer)
        self.lines = self.line.target_size
        self.source_bytes = self.source_size * math.prod(axis.source_size for axis in geometry.axes)
        self.target_bytes = self.target_size * math.prod(axis.target_size for axis in geometry.axes)

    @property
    def fits(self) -> bool:
        """Whether the lines are dense, and the kernels' 32-bit counts can hold them."""
        line, columns, channels = self.line, self.geometry.columns, self.geometry.channels
        reaches = (
            line.source_size,
            self.lines * self.stacks,
            self.source_size * abs(line.source_stride),
            self.target_size * abs(line.target_stride),
            max(self.source_size * columns.source_size, self.target_size * columns.target_size) * self.channels,
        )
        return (
            (self.channels == 1 or channels.source_stride == channels.target_stride == 1)
            and (columns.source_size == 1 or columns.source_stride == self.channels)
            and (columns.target_size == 1 or columns.target_stride == self.channels)
            and len(self.outer) <= 2
            and fits_int(*reaches)
        )

    @property
    def wanted_blocks(self) -> int:
        size, wave = self.source_bytes + self.target_bytes, int(_ONE_WAVE * self.device.multiprocessors)
        if size < _ONE_WAVE_BYTES:
            return min(wave, ceil_div(size, _LEAST_BLOCK_BYTES))
        return max(wave, size // _BLOCK_BYTES)

    def tile(self, size: float, most_columns: int, good_lines: int, column_multiple: int = 1) -> tuple[int, int]:
        """The columns and lines of a block that has `size` times the usual work.

        It is as wide as it can be while it has `good_lines`, so that few inputs lie at the tiles' sides.
        """
        width, blocks = self.columns.outputs, max(self.wanted_blocks / size / self.stacks, 1)
        tiles = max(ceil_div(width, most_columns), round(blocks * good_lines / self.lines))
        tiles = min(max(tiles, math.ceil(blocks * BLOCKS_TO_FILL / _ONE_WAVE / self.lines)), width)
        columns = ceil_div(width, tiles * column_multiple) * column_multiple
        columns = min(columns if columns <= most_columns else max(columns - column_multiple, 1), width, most_columns)
        tiles = ceil_div(width, columns)
        lines = ceil_div(self.lines, max(int(blocks / tiles), 1))
        if lines > 1 and tiles * ceil_div(self.lines, lines) < blocks * BLOCKS_TO_FILL / _ONE_WAVE:
            lines = max(min(lines - 1, self.lines // math.ceil(blocks / tiles)), 1)  # rounding left too few blocks
        return columns, lines

    def step(self, launch: TiledLaunch) -> Step:
        tables, described, gain = upload_packed(self.device, self.geometry.source_dtype, (self.rows, self.columns))
        tiles, bands = ceil_div(self.columns.outputs, launch.tile_columns), ceil_div(self.lines, launch.band_lines)
        outer, inner = (UNIT_AXIS, UNIT_AXIS, *self.outer)[-2:]
        tiling = (
            (
                fast_divmod(inner.target_size),
                [axis.source_stride * self.source_size for axis in (outer, inner)],
                [axis.target_stride * self.target_size for axis in (outer, inner)],
            ),
            *described,
            *map(fast_divmod, (self.rows.outputs, self.channels, tiles, bands)),
            self._prefetches(launch.tile_columns),
            self.line.source_stride * self.source_size,
            self.line.target_stride * self.target_size,
            self.lines,
            launch.band_lines,
            launch.tile_columns,
            gain,
        )
        blocks, values = tiles * bands * self.stacks, {"tiling": tiling, **launch.values}
        # A small tile gets no warps that would only find it and wait.
        threads = min(ceil_div(launch.items, WARP_SIZE) * WARP_SIZE, BLOCK_SIZE)
        run = self.device.launcher(launch.kernel, blocks, values, tables, launch.shared_size, threads=threads)
        return Step(run, tables.nbytes)

    def _prefetches(self, tile_columns: int) -> tuple[int, int, int]:
        """None for arrays that stay in the cache, where they only cost time, or where input lines are skipped."""
        rows, columns = self.rows, self.columns
        if self.source_bytes + self.target_bytes < _UNCACHED * self.device.cache_size or rows.longest < rows.slope:
            return 0, 0, 0
        inputs = min((tile_columns - 1) * columns.slope + columns.longest, columns.inputs)
        return fast_divmod(math.ceil(inputs * self.channels * self.source_size / LINE_SIZE))


def _stacked(geometry: Geometry) -> tuple[tuple[Axis, ...], Axis]:
    """The batch axes that are left, and the axis of lines, which takes in the innermost one if it can."""
    rows = geometry.rows
    if not geometry.batch:
        return (), rows
    *outer, planes = geometry.batch
    strides = []
    for size, stride, plane_stride in (
        (rows.source_size, rows.source_stride, planes.source_stride),
        (rows.target_size, rows.target_stride, planes.target_stride),
    ):
        if size > 1 and plane_stride != size * stride:
            return geometry.batch, rows
        strides.append(stride if size > 1 else plane_stride)
    return tuple(outer), Axis(rows.source_size * planes.source_size, rows.target_size * planes.target_size, *strides)
