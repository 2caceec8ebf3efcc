"""How the kernels of stencil.cuh divide their work: a thread's tile, and the width of its accesses."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...interface import Step
from ..runtime.device import Device, Kernel, instance
from ..runtime.launch import Run
from ..runtime.structs import VEC128_BYTES, WARP_SIZE, ceil_div, fits_int
from .direct import NARROW_PIXEL, Candidates, DirectArrays, fills, launch_shape
from .stencils import Stencil

#: The tile of a transposed stencil is a multiple of its stride, if that is at most this long.
SHORT_STRIDE = 4
# The taps, stride and dilation of most networks' pools and of a linear doubling.
_USUAL_WINDOWS = {(2, 2, 1), (3, 2, 1), (3, 1, 1), (4, 2, 1)}
# The most registers that hold a tile's results, and those of one of its rows.
_TILE_REGISTERS = 32
_ROW_REGISTERS = 16
# The bytes of the larger array that a thread takes. All its loads then fit in registers at once.
_TILE_BYTES = 128
# The most rows of a tile, or of its windows where a transposed stencil has a short stride.
_MOST_ROWS = 8
# Windows of over this many strides overlap so much that neighbouring columns must share their loads.
_LONG_OVERLAP = 4
# Over this many along two axes, sharing them among more rows and columns saves more than whole vectors of channels do.
_LARGE_OVERLAP = 8
# The most elements that a thread reads in unrolled code, and the most comparisons of a maximum's backward. Twice as
# many take the compiler over a second.
_MOST_UNROLLED = 320
_MOST_COMPARISONS = 512
# The most elements of a row that are loaded in vectors. The time to compile grows with their square.
_MOST_ROW_INPUTS = 64
# A row must have this many tiles before whole warps are spent on it, of which the last is partly idle.
_LONG_ROW = 3 * WARP_SIZE
# A warp exchanges n outputs of each thread in n * n shuffles.
_MOST_EXCHANGED = 4
# The rows and columns of a tile of float32 sums in shared memory. A block's then take 32 KB.
_SHARED_TILE = 8


class StencilPass(NamedTuple):
    arrays: DirectArrays
    stencils: Sequence[Stencil]  # along the layers, rows and columns
    registers: int  # that a partial result takes
    may_loop: bool = True  # whether the kernel can loop over the taps, as it can where they have no weights
    compares: bool = False  # whether it compares each output with each window over it


class StencilTile(NamedTuple):
    """A thread's outputs along each axis, and the members of the kernels' ``Layout``."""

    layers: int
    rows: int
    columns: int
    channels: int
    is_dense: bool = False
    vectors: tuple[int, ...] = (1, 1, 1)  # of the source, the target and the indices
    exchanges: bool = False


#: Makes a kernel and its values of the C++ types of the three stencils and the layout, and the packed geometry.
Describe = Callable[[list[str], str, tuple[Any, ...]], tuple[Kernel, dict[str, Any]]]


def is_worth_compiling(device: Device, work: StencilPass) -> bool:
    """A small job gets its own kernel only for the usual windows, since an adaptive pool's change with the size."""
    shapes = {(each.taps, each.stride, each.dilation) for each in work.stencils} - {(1, 1, 1)}
    overlap = math.prod(ceil_div(each.taps, each.stride) for each in work.stencils)
    is_usual = len(shapes) <= 1 and shapes <= _USUAL_WINDOWS
    return is_usual or not work.arrays.is_small(device, max(overlap // _LONG_OVERLAP**2, 1))


def stencil_tiles(device: Device, work: StencilPass) -> dict[str, StencilTile]:
    """The candidates by name, the default first. There are none if the code would be too long."""
    if not work.arrays.fits:
        return {}
    layers, rows, columns = map(_phase, work.stencils)
    plain = StencilTile(layers, rows, columns, 1)
    widest = _row_tile(work) or plain
    tallest = _tallest(work, widest)
    # The default has one of only two heights, so that new sizes meet few instances of the kernel.
    medium, short = (tallest._replace(rows=max(tallest.rows // share, widest.rows)) for share in (2, 4))
    tile = tallest if fills(device, thread_count(work, tallest)) else short
    if work.arrays.is_small(device):
        has_whole_vectors = max(widest.vectors[:2]) * work.arrays.itemsizes[0] == VEC128_BYTES
        tile = short if has_whole_vectors else plain
    tiles = {
        "stencil": tile,
        "stencil, tall": tallest,
        "stencil, medium": medium,
        "stencil, short": short,
        "stencil, wide": _tallest(work, _row_tile(work, at_least=2 * widest.columns) or widest),
        "stencil, scalar": _tallest(work, plain),
    }
    distinct: dict[str, StencilTile] = {}
    for name, each in tiles.items():
        if each not in distinct.values() and _is_short_enough(work, each) and fits_int(thread_count(work, each)):
            distinct[name] = each
    return distinct


def shared_tiles(device: Device, work: StencilPass) -> dict[str, StencilTile]:
    """The same for a tile in shared memory. It is about square, so that few windows are read by several threads."""
    arrays = work.arrays
    if not arrays.fits:
        return {}
    is_dense = arrays.channels == 1 and all(map(arrays.has_dense_rows, range(len(arrays.itemsizes))))
    row = (is_dense and _dense_row_tile(work, _SHARED_TILE, _SHARED_TILE)) or StencilTile(1, 1, _SHARED_TILE, 1)
    tall = row._replace(rows=_SHARED_TILE // (1 + (arrays.itemsizes[0] == 8)))
    tiles = [("scatter, tall", tall), ("scatter, short", tall._replace(rows=tall.rows // 2))]
    if not fills(device, thread_count(work, tall)):
        tiles.reverse()
    return {name: tile for name, tile in tiles if fits_int(thread_count(work, tile))}


def stencil_candidates(
    device: Device, work: StencilPass, tiles: dict[str, StencilTile], describe: Describe
) -> Candidates:
    def step(tile: StencilTile) -> Step:
        return Step(_launcher(device, work, tile, describe))

    return {name: partial(step, tile) for name, tile in tiles.items()}


def _launcher(device: Device, work: StencilPass, tile: StencilTile, describe: Describe) -> Run:
    counts = _tile_counts(work, tile)
    threads = math.prod(counts)
    stencils = [
        instance("Stencil", *stencil, outputs, is_rolled)
        for stencil, outputs, is_rolled in zip(work.stencils, tile[:3], _loops(work, tile)[0], strict=True)
    ]
    layout = instance("Layout", tile.channels, tile.is_dense, *tile.vectors, tile.exchanges)
    kernel, values = describe(stencils, layout, work.arrays.packed(counts, threads))
    # The same tile adds in the same order, so the bits do not depend on where an array starts.
    by_element = partial(_launcher, device, work, tile._replace(vectors=(1, 1, 1)), describe)
    misaligned = work.arrays.misaligned(tile.vectors, by_element)
    blocks, block_size = launch_shape(device, threads)
    return device.launcher(kernel, blocks, values, misaligned=misaligned, threads=block_size)


def thread_count(work: StencilPass, tile: StencilTile) -> int:
    return math.prod(_tile_counts(work, tile))


def _tile_counts(work: StencilPass, tile: StencilTile) -> list[int]:
    counts = work.arrays.tile_counts(tile[:4])
    if tile.exchanges:
        counts[-2] += -counts[-2] % WARP_SIZE
    return counts


def _phase(stencil: Stencil) -> int:
    """The fewest outputs after which the taps repeat, unless those are too many for a tile."""
    return stencil.stride if stencil.is_transposed and stencil.stride <= SHORT_STRIDE else 1


def _row_tile(work: StencilPass, at_least: int = 1) -> StencilTile | None:
    """The narrowest tile whose rows are whole vectors of the unpooled array."""
    arrays, (layers, rows, columns) = work.arrays, work.stencils
    every, channels = range(len(arrays.itemsizes)), arrays.channels
    is_dense = channels <= NARROW_PIXEL and all(map(arrays.has_dense_rows, every))
    if columns.taps > _LONG_OVERLAP * columns.stride and not work.compares:
        at_least = max(at_least, 4 if channels == 1 else 2)
    height, most = (_phase(layers), _phase(rows)), _ROW_REGISTERS // work.registers
    most_in_row = 2 * _TILE_REGISTERS // (math.prod(height) * work.registers)
    if is_dense and (tile := _dense_row_tile(work, at_least, min(most, most_in_row))):
        return tile._replace(layers=height[0], rows=height[1])

    width = max(_phase(columns), at_least)
    has_packs = all(map(arrays.has_dense_pixels, every))
    pack = math.gcd(channels, VEC128_BYTES // max(arrays.itemsizes[:2]), 8) if has_packs else 1
    if min(rows.taps, columns.taps) > _LARGE_OVERLAP * columns.stride and columns.dilation == 1 and not work.compares:
        width, pack = max(width, 4), min(pack, 2)
    while pack > 1 and pack * width > most_in_row:
        pack //= 2
    vectors = (*(arrays.alignment(array, pack, 1) for array in every), 1)[:3]
    return StencilTile(*height, width, pack, False, vectors) if width <= most else None


def _dense_row_tile(work: StencilPass, at_least: int, most: int) -> StencilTile | None:
    """None where several channels fill no vector: a thread for each then makes a warp's accesses neighbours."""
    arrays, stencil, channels = work.arrays, work.stencils[-1], work.arrays.channels
    unpooled = int(stencil.is_transposed)
    sides = (0, 1, 1 - unpooled)[: len(arrays.itemsizes)]  # the indices have the pooled array's shape
    aligned = [arrays.alignment(array, arrays.axes[-2][side] * channels, 2) for array, side in enumerate(sides)]
    is_long = channels == 1 and arrays.axes[-2].target_size >= _LONG_ROW * _MOST_EXCHANGED

    vector = aligned[unpooled]
    if stencil.stride == 1 and aligned[1] < vector:  # the stores count as much as the loads
        vector = min(vector, _MOST_EXCHANGED) if is_long else aligned[1]
    while True:
        step = _phase(stencil) if stencil.is_transposed else stencil.stride
        width = vector // math.gcd(vector, step * channels) * _phase(stencil)
        width *= 1 << (ceil_div(at_least, width) - 1).bit_length()
        if vector == 1 or (width * channels <= most and stencil.span(width) * channels <= _MOST_ROW_INPUTS):
            break
        vector //= 2
    if width * channels > most or (vector == 1 and channels > 1):
        return None

    if stencil.is_transposed:
        advance = width // stencil.stride * channels if width % stencil.stride == 0 else 1
    else:
        advance = width * stencil.stride * channels
    vectors = [math.gcd(length, (advance, width * channels)[side]) for length, side in zip(aligned, sides, strict=True)]
    exchanges = is_long and vectors[1] < width <= _MOST_EXCHANGED and width & (width - 1) == 0
    return StencilTile(1, 1, width, channels, True, (*vectors, 1)[:3], exchanges)


def _tallest(work: StencilPass, tile: StencilTile) -> StencilTile:
    """With its rows doubled for as long as it stays within all limits."""
    stencils, itemsizes, height = work.stencils, work.arrays.itemsizes, work.arrays.axes[-3].target_size
    inputs = math.prod(1 if each.is_transposed else min(each.stride, each.taps) for each in stencils)
    if stencils[1].taps == 1:  # the rows share no inputs, so a taller tile only saves on finding it
        inputs = max(inputs, min(stencils[2].span(tile.columns) // tile.columns, 2))
    while True:
        taller = tile._replace(rows=2 * tile.rows)
        outputs = math.prod(taller[:4])
        if (
            taller.rows > _MOST_ROWS * _phase(stencils[1])
            or -height % taller.rows > height // 2  # most of the added rows would lie outside the array
            or outputs * work.registers > _TILE_REGISTERS
            or outputs * max(inputs * itemsizes[0], itemsizes[1]) > _TILE_BYTES
            or not _is_short_enough(work, taller, _MOST_COMPARISONS // 2)
        ):
            return tile
        tile = taller


def _loops(work: StencilPass, tile: StencilTile) -> tuple[list[bool], int]:
    """Along which axes the kernel loops over the taps that all outputs share, and how many elements it unrolls."""
    unrolled, loops = tile.channels, [False] * 3
    for axis, outputs in ((2, tile.columns), (1, tile.rows), (0, tile.layers)):
        stencil = work.stencils[axis]
        read = min(stencil.span(outputs), outputs * stencil.taps)
        shared = stencil.taps - (outputs - 1) * stencil.stride if outputs == 1 or stencil.dilation == 1 else 0
        may_loop = work.may_loop and axis < 2 and not stencil.is_transposed and shared > 1
        is_rolled = may_loop and unrolled * read > _MOST_UNROLLED // 2 and (outputs == 1 or stencil.taps > 4)
        unrolled *= read - (shared - 1) * is_rolled
        loops[axis] = is_rolled
    return loops, unrolled


def _is_short_enough(work: StencilPass, tile: StencilTile, most_comparisons: int = _MOST_COMPARISONS) -> bool:
    if work.compares:
        windows = math.prod(ceil_div(each.taps, each.stride) for each in work.stencils)
        return math.prod(tile[:4]) * windows <= most_comparisons
    return _loops(work, tile)[1] <= _MOST_UNROLLED
