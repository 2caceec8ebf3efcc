"""What the launches of the tiled kernels share: the twin of tiles.cuh, and the choice of a block's size.

A tile's size is a trade. A large one repeats fewer inputs and table entries of its neighbours, and a small one gives
the device more blocks to balance. Each kernel estimates the cost of a grid of candidates, and `best` picks one.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._base.dtypes import STORAGE, sum_type
from ...._base.layout import UNIT_AXIS, Axis, Geometry
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, LINE_SIZE, SECTOR_SIZE, WARP_SIZE, Struct, ceil_div, fast_divmod, fits_int
from .sums import table_headroom
from .triples import TRIPLE_TABLE, Triples

#: Candidates, or a figure for each of them.
Grid = NDArray[Any]

LINES_PER_THREAD = 8  # kLinesPerThread
# Bytes that an H100 moves in the time of a warp's instruction, and of its request for a line or for shared memory.
# Cards with less bandwidth for each multiprocessor get tiles that are a little smaller than their best.
_BYTES_PER_INSTRUCTION = 3.2
_BYTES_PER_REQUEST = 13
# Instructions with which a thread finds its block's tile.
_SETUP_INSTRUCTIONS = 100
# Beyond this many for each multiprocessor, the last blocks to finish no longer matter.
_ENOUGH_BLOCKS = 24
# A candidate with this many times the blocks of the cheapest wins, if it costs at most so much more.
_MORE_BLOCKS = 1.5
_PRICE_OF_BALANCE = 1.025
# A small problem is not cut into blocks that move less than this, about two vectors for each thread.
_LEAST_BLOCK_BYTES = 8192
# Arrays of this many times the size of the second-level cache come from memory at every call.
_UNCACHED = 1.5
# The share of a block's input layers that it may read a second time, unless that takes more output layers than this.
_SHARED_LAYERS = 0.06
_MOST_BAND_LAYERS = 12

_TILE_COUNTS = np.concatenate([np.arange(1, 16), np.round(16 * 1.2 ** np.arange(100))]).astype(np.int64)
_NEAR_SHARES = np.array([1, 0.93, 0.86, 0.78])
_BAND_FACTORS = np.array([1, 1.5, 2, 3, 4, 6, 8, 12, 32, 128])

FAST_DIVMOD_32 = Struct("FastDivmod32", value="int32", multiplier="uint32", shift="uint32")
_STACKS = Struct("Stacks", inner_count=FAST_DIVMOD_32, source_stride=("int64", 2), target_stride=("int64", 2))
TILING = Struct(
    "Tiling",
    stacks=_STACKS,
    **dict.fromkeys(("layers", "rows", "columns"), TRIPLE_TABLE),
    **dict.fromkeys(("plane_lines", "channels", "tiles", "bands", "prefetches"), FAST_DIVMOD_32),
    **dict.fromkeys(("source_pitch", "target_pitch", "lines", "band_lines", "tile_columns"), "int32"),
    **dict.fromkeys(("source_layer_pitch", "target_layer_pitch", "band_layers"), "int32"),
    gain="float32",
)


class Work(NamedTuple):
    """Estimates for one block of each candidate. Instructions and requests are those of whole warps."""

    bytes: Grid
    instructions: Grid
    requests: Grid


class Launch(NamedTuple):
    """A kernel with its tiles chosen. `values` are its parameters beside the tiling."""

    kernel: Kernel
    tile_columns: int
    band_lines: int
    values: dict[str, Any]
    cost: float
    shared_size: int = 0
    slices: int = 1  # blocks that share a tile, each with some of its channels


class Stacked:
    """A pass seen as stacks of lines. `layers` is a table for the last batch axis."""

    def __init__(
        self, device: Device, geometry: Geometry, rows: Triples, columns: Triples, layers: Triples | None = None
    ) -> None:
        self.device, self.geometry, self.rows, self.columns, self.layers = device, geometry, rows, columns, layers
        self.types = geometry.source_dtype, geometry.target_dtype
        self.source_size, self.target_size = (STORAGE[dtype].itemsize for dtype in self.types)
        self.value_size = STORAGE[sum_type(geometry.source_dtype)].itemsize
        self.channels = geometry.channels.target_size
        if layers:
            self.layer, self.band_layers = geometry.batch[-1], _band_layers(layers)
            groups = ceil_div(layers.outputs, self.band_layers)
            self.outer, self.line = (*geometry.batch[:-1], Axis(groups, groups, 0, 0)), geometry.rows
        else:
            self.layer, self.band_layers = UNIT_AXIS, 1
            self.outer, self.line = _stacked(geometry)
        self.stacks = math.prod(axis.target_size for axis in self.outer)
        self.lines = self.line.target_size

    @property
    def fits(self) -> bool:
        """Whether the tables and the kernels' 32-bit counts can hold it."""
        line, columns = self.line, self.geometry.columns
        reaches = (
            line.source_size,
            self.lines * self.stacks,
            self.source_size * max(abs(axis.source_stride) for axis in (self.layer, line, columns)),
            self.target_size * max(abs(axis.target_stride) for axis in (self.layer, line, columns)),
            max(self.source_size * columns.source_size, self.target_size * columns.target_size) * self.channels,
        )
        if self.target_size > self.value_size:  # a vector of outputs would be less than a vector of sums
            return False
        return len(self.outer) <= 2 and fits_int(*reaches) and self.rows.fits and self.columns.fits

    @property
    def has_dense_pixels(self) -> bool:
        channels = self.geometry.channels
        return self.channels == 1 or channels.source_stride == channels.target_stride == 1

    @property
    def has_dense_lines(self) -> bool:
        columns = self.geometry.columns
        return (
            self.has_dense_pixels
            and (columns.source_size == 1 or columns.source_stride == self.channels)
            and (columns.target_size == 1 or columns.target_stride == self.channels)
        )

    def array_sizes(self) -> tuple[int, int]:
        """Bytes of the source and of the target."""
        axes = self.geometry.axes
        return (
            self.source_size * math.prod(axis.source_size for axis in axes),
            self.target_size * math.prod(axis.target_size for axis in axes),
        )

    def tile_widths(self, multiple: int = 1) -> Grid:
        """Candidates for a tile's columns, down the first axis."""
        width = self.columns.outputs
        counts = _TILE_COUNTS[: np.searchsorted(_TILE_COUNTS, width) + 1]
        return np.unique(np.minimum(-(-width // (counts * multiple)) * multiple, width))[:, None]

    def band_heights(self, blocks_across: Grid, multiple: Grid) -> Grid:
        """Candidates for a band's lines, along the last axis: the tallest that fills the device, and lower ones."""
        bands = np.ceil(self.fewest_blocks / (blocks_across * self.stacks))
        tallest = np.maximum(np.where(bands > 1, (self.lines - 1) // np.maximum(bands - 1, 1), self.lines), 1)
        near = np.ceil(tallest * _NEAR_SHARES)
        in_groups = np.maximum(tallest - tallest % LINES_PER_THREAD, 1)
        lower = np.minimum(np.maximum(tallest // (_BAND_FACTORS * multiple), 1) * multiple, tallest)
        return np.concatenate([near, in_groups, lower], axis=-1)

    @property
    def fewest_blocks(self) -> int:
        return min(self.device.fewest_blocks, ceil_div(sum(self.array_sizes()), _LEAST_BLOCK_BYTES))

    def input_columns(self, columns: Grid) -> Grid:
        """About how many a tile of this many outputs spans."""
        spanned: Grid = np.minimum((columns - 1) * self.columns.slope + self.columns.longest, self.columns.inputs)
        return spanned

    def block_bytes(self, columns: Grid, lines: Grid, channels: Grid | int, skips_lines: bool = True) -> Grid:
        """About how many a block moves, its tables and the sectors that it shares with its neighbours included."""
        rows = self.rows
        in_lines = (lines - 1) * rows.slope + rows.longest
        in_lines = np.minimum(in_lines, lines * rows.mean_taps) if skips_lines else in_lines
        is_cut = columns < self.columns.outputs
        source_line, target_line = (
            size + SECTOR_SIZE * is_cut * (pixel % SECTOR_SIZE > 0)
            for size, pixel in (
                (self.input_columns(columns) * channels * self.source_size, self.channels * self.source_size),
                (columns * channels * self.target_size, self.channels * self.target_size),
            )
        )
        entries = (columns + 2) * self.columns.depth + np.minimum(lines + 2, rows.outputs) * rows.depth
        return in_lines * source_line + lines * target_line + entries * 4 * self.value_size  # type: ignore[no-any-return]

    def best(
        self, blocks_across: Grid, lines: Grid, work: Work, is_possible: Grid
    ) -> tuple[tuple[int, ...], float] | None:
        """The index and cost of a candidate. Costs are times, counted in the bytes that the card could move in them."""
        blocks = blocks_across * np.ceil(self.lines / lines) * self.stacks
        issuing = (work.instructions + _SETUP_INSTRUCTIONS * BLOCK_SIZE / WARP_SIZE) * _BYTES_PER_INSTRUCTION
        # The three overlap, but never perfectly: the largest counts most.
        of_block = (work.bytes**6 + issuing**6 + (work.requests * _BYTES_PER_REQUEST) ** 6) ** (1 / 6)
        idleness = np.where(blocks < self.fewest_blocks, 4 * self.fewest_blocks / blocks, 1)
        cost = np.where(is_possible, blocks_across * self.lines / lines * self.stacks * of_block * idleness, np.inf)
        lowest = cost.min()
        if lowest == np.inf:
            return None
        enough = _ENOUGH_BLOCKS * self.device.multiprocessors
        gain = np.minimum(blocks, enough) / min(blocks.flat[cost.argmin()], enough)
        balance = np.floor(np.log(np.maximum(gain, 1)) / math.log(_MORE_BLOCKS))
        merit = np.where(cost <= lowest * _PRICE_OF_BALANCE, balance - cost / lowest, -np.inf)
        index = np.unravel_index(merit.argmax(), merit.shape)
        return tuple(map(int, index)), float(lowest)

    def step(self, launch: Launch) -> Step:
        value_type = sum_type(self.geometry.source_dtype)
        triples = [self.rows, self.columns, *([self.layers] if self.layers else [])]
        scales = [table_headroom(self.geometry.source_dtype, table.taps) for table in triples]
        packed = [table.packed(value_type, scale) for table, scale in zip(triples, scales, strict=True)]
        tables = self.device.upload(*(array for arrays in packed for array in arrays))
        tiles, bands = ceil_div(self.columns.outputs, launch.tile_columns), ceil_div(self.lines, launch.band_lines)
        outer, inner = (UNIT_AXIS, UNIT_AXIS, *self.outer)[-2:]
        tiling = (
            (
                fast_divmod(inner.target_size),
                [axis.source_stride * self.source_size for axis in (outer, inner)],
                [axis.target_stride * self.target_size for axis in (outer, inner)],
            ),
            self.layers.described(tables.addresses[4:]) if self.layers else 0,
            self.rows.described(tables.addresses[:2]),
            self.columns.described(tables.addresses[2:4]),
            *map(fast_divmod, (self.rows.outputs, self.channels, tiles, bands)),
            self._prefetches(launch.tile_columns),
            self.line.source_stride * self.source_size,
            self.line.target_stride * self.target_size,
            self.lines,
            launch.band_lines,
            launch.tile_columns,
            self.layer.source_stride * self.source_size,
            self.layer.target_stride * self.target_size,
            self.band_layers,
            1 / math.prod(scales),
        )
        blocks = launch.slices * tiles * bands * self.stacks
        values = {"tiling": tiling, **launch.values}
        return Step(self.device.launcher(launch.kernel, blocks, values, tables, launch.shared_size), tables.nbytes)

    def _prefetches(self, tile_columns: int) -> tuple[int, int, int]:
        """None for arrays that stay in the cache, where they only cost time, or where input lines are skipped."""
        if sum(self.array_sizes()) < _UNCACHED * self.device.cache_size or self.rows.mean_taps < self.rows.slope:
            return 0, 0, 0
        size = self.input_columns(np.array(tile_columns)) * self.channels * self.source_size
        return fast_divmod(math.ceil(size / LINE_SIZE))


def warps(items: Grid) -> Grid:
    """A warp that has one item issues as much as a full one."""
    return np.ceil(items / WARP_SIZE)


def _band_layers(layers: Triples) -> int:
    """Enough that a block shares few of its input layers with the next."""
    shared = max(layers.longest - layers.slope, 0) / max(layers.slope, 1)
    most = min(max(math.ceil(shared / _SHARED_LAYERS), 1), _MOST_BAND_LAYERS)
    return ceil_div(layers.outputs, ceil_div(layers.outputs, most))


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
