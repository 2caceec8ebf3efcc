"""Launches of the kernels in ragged/: one upload and at most one launch of each, whatever the batch."""

from __future__ import annotations

import math
import struct
from array import array
from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from ...._base.dtypes import STORAGE
from ...._base.layout import Shape, Strides, extent
from ...images import MOST_CHANNELS, ImageBatch
from ...interface import Step
from ..runtime.device import Device, Kernel, check_block_count
from ..runtime.launch import Role, Run
from ..runtime.structs import BLOCK_SIZE, POINTER, WARP_SIZE, Struct, ceil_div
from ..runtime.tables import Tables
from .image_taps import UnbuiltTaps
from .image_tiles import SLOPE_STEPS, Tile, choose_tile

_AXIS = Struct(
    "ImageAxis",
    **dict.fromkeys(["table", "source_stride", "target_stride"], "int64"),
    **dict.fromkeys(["outputs", "longest", "tile", "tiles"], "int32"),
)
_STACK = Struct(
    "ImageStack",
    **dict.fromkeys(["source", "source_start", "source_stop", "target", "image_stride", "channel_stride"], "int64"),
    **dict.fromkeys(["first_pass", "second_pass"], _AXIS),
    **dict.fromkeys(["channels", "vertical_first", "has_alpha", "chunk", "between_pitch", "staged_pitch"], "int32"),
    **dict.fromkeys(["second_runs_start", "between_start", "staged_start", "shared_size"], "int32"),
)
_STACK_SIZE = _STACK.dtype.itemsize
# NumPy takes three times as long to fill a record.
_pack_stack = struct.Struct("6q 3q4i 3q4i 3i28s").pack
_PARAMETERS = Struct(
    "ImageParameters",
    tables=POINTER,
    **dict.fromkeys(["first_blocks", "levels", "image_stride", "channel_stride", "repeat_stride"], "int64"),
    **dict.fromkeys(["scales", "offsets"], ("float32", MOST_CHANNELS)),
    stack_count="int32",
    **dict.fromkeys(["patch", "merge", "repeat"], "uint32"),
)
_PARAMETERS.refers_to(_STACK)
_MARGINS = Struct(
    "MarginParameters",
    tables=POINTER,
    **dict.fromkeys(["frames", "image_stride", "row_stride", "column_stride", "channel_stride"], "int64"),
    fill=("uint32", MOST_CHANNELS),
    **dict.fromkeys(["height", "width", "channels"], "int32"),
)
_ARRAYS: tuple[Role, ...] = "source", "target", "scratch"
_KERNELS = "image_tiles", "image_pixels"
# In image_pixels.cu a warp owns a pixel, and there is no shared memory.
_NO_TILE = Tile(BLOCK_SIZE // WARP_SIZE, 1, b"", 0)
# image_tiles.cu makes a float weight an integer of 30 fraction bits.
_LARGEST_TILED_GAIN = 1.99


class _Form(NamedTuple):
    """All that a batch's launches depend on, apart from the block of tables. Strides count bytes."""

    arguments: tuple[str | int | bool, ...]  # of the kernels' templates
    shape: Shape
    strides: Strides
    stack_count: int
    patches: tuple[int, ...]
    affine: bytes
    fill: bytes
    builder: tuple[Kernel, bool] | None  # the kernel that builds the tables, and whether it antialiases
    starts: tuple[int, ...]  # in the block: of each kernel's first blocks, the levels, the frames and the stretches
    blocks: tuple[int, int]  # of each kernel
    shared_size: int


def resample_images(device: Device, batch: ImageBatch) -> Step:
    """The kernels get one block: the stacks, each kernel's first blocks, the levels, the frames and the tables."""
    stacks, taps, shape, strides, has_one_source, dtype, levels, affine, fill, patches = batch
    itemsize, count, unbuilt = STORAGE[dtype].itemsize, len(stacks), taps if isinstance(taps, UnbuiltTaps) else None
    strides = tuple([stride * itemsize for stride in strides])
    pieces = [
        b"" if levels is None else levels.tobytes(),
        b"" if fill is None else _frames(batch),
        unbuilt.stretches if unbuilt else b"",
    ]
    *starts, words_start = accumulate([count * _STACK_SIZE, 4 * count + 4, 4 * count + 4, *map(len, pieces)])
    records, tiled, untiled, shared_size = _stacks(device, batch, strides, words_start)
    check_block_count(max(tiled[-1], untiled[-1]))
    rest = b"".join([array("i", tiled + untiled), *pieces, taps.words.data])
    store = 3 if taps.weight_dtype == "float64" else 2 if affine is not None else int(levels is not None)  # a Store
    form = _Form(
        ("int" if dtype == "int32" else dtype, store, shape[3], bool(patches)),
        shape,
        strides,
        count,
        (*patches[:3], patches.repeat_stride * itemsize) if patches else (0, 0, 0, 0),
        b"" if affine is None else affine.tobytes(),
        b"" if fill is None else fill.tobytes(),
        (unbuilt.kernel, unbuilt.antialias) if unbuilt else None,
        tuple(starts),
        (tiled[-1], untiled[-1]),
        shared_size,
    )
    if has_one_source:
        return Step(_launcher(device, form, device.upload(records + rest)), len(records) + len(rest))
    run = _launcher_for_lists(device, form, None)

    # The addresses of a list's images are among its tables, so each call stages those and gives them as the scratch.
    def run_on_list(sources: Sequence[int], target: int, scratch: None, stream: int) -> None:
        located = array("Q", records)
        located[:: len(located) // count] = array("Q", sources)
        staged = device.stage(located.tobytes() + rest, stream, unbuilt.size if unbuilt else 0)
        run(0, target, staged.address, stream)

    return Step(run_on_list, len(records) + len(rest))


def _launcher(device: Device, form: _Form, tables: Tables | None) -> Run:
    (count, height, width, channels), (*blocks_starts, levels, frames, stretches) = form.shape, form.starts
    affine = np.zeros((2, MOST_CHANNELS), np.float32)
    affine[:, : len(form.affine) // 8] = np.frombuffer(form.affine, np.float32).reshape(2, -1)
    values: dict[str, Any] = {
        **dict(zip(["image_stride", "row_stride", "column_stride", "channel_stride"], form.strides, strict=True)),
        **dict(zip(["patch", "merge", "repeat", "repeat_stride"], form.patches, strict=True)),
        "scales": affine[0],
        "offsets": affine[1],
        "stack_count": form.stack_count,
        "levels": levels,
        "tables": tables.addresses[0] if tables else 0,
    }
    launches = []
    if form.builder:
        kernel, antialias = form.builder
        launches.append(device.launcher(kernel, 2 * form.stack_count, {"stretches": stretches, "antialias": antialias}))
    for name, blocks, start, shared in zip(_KERNELS, form.blocks, blocks_starts, (form.shared_size, 0), strict=True):
        if blocks:
            kernel = Kernel(f"ragged/{name}.cu", name, form.arguments, _PARAMETERS, _ARRAYS)
            launches.append(device.launcher(kernel, blocks, {**values, "first_blocks": start}, tables, shared))
    if form.fill:
        bits = f"uint{8 * len(form.fill) // channels}"
        fill = [*np.frombuffer(form.fill, bits).tolist(), *[0] * (MOST_CHANNELS - channels)]
        values |= {"frames": frames, "fill": fill, "height": height, "width": width, "channels": channels}
        kernel = Kernel("ragged/image_margins.cu", "image_margins", (bits,), _MARGINS, _ARRAYS[1:])
        launches.append(device.launcher(kernel, count * ceil_div(height, BLOCK_SIZE // WARP_SIZE), values, tables))

    def run(source: int, target: int, scratch: int | None, stream: int) -> None:
        for launch in launches:
            launch(source, target, scratch, stream)

    return run


# A loader's batches come in few forms, and their launches hold no table.
_launcher_for_lists = lru_cache(maxsize=512)(_launcher)


def _frames(batch: ImageBatch) -> bytes:
    """The top, bottom, left and right of each image's outputs."""
    tables = iter(batch.taps.tables)
    each = zip([stack.corner for stack in batch.stacks], tables, tables, strict=True)
    edges = [(top, top + rows[1], left, left + columns[1]) for (top, left), rows, columns in each]
    return np.array(edges, np.uint32).tobytes()


def _stacks(
    device: Device, batch: ImageBatch, target_strides: Strides, words_start: int
) -> tuple[bytes, list[int], list[int], int]:
    """The ImageStack records, each kernel's first block of each stack and total, and the tiles' shared memory."""
    (_, height, _, channels), (image_stride, row_stride, column_stride, _) = batch.shape, target_strides
    is_wide, keeps_floats, patches = batch.taps.weight_dtype == "float64", batch.affine is not None, batch.patches
    can_tile = not is_wide and (batch.taps.gain < _LARGEST_TILED_GAIN or not keeps_floats)
    # A small batch gets small tiles, or it would leave multiprocessors idle.
    most_pixels = 1 << max(math.prod(batch.shape[:3]) // device.fewest_blocks, BLOCK_SIZE).bit_length() - 1
    tables, ceil = iter(batch.taps.tables), math.ceil
    records, tiled, untiled, shared_size, done = [], [0], [0], 0, 0
    for stack, along, across in zip(batch.stacks, tables, tables, strict=True):
        shape, strides, offset, vertical_first, has_alpha, is_flipped, (top, left) = stack
        if is_wide:
            strides = tuple([stride * STORAGE[batch.target_dtype].itemsize for stride in strides])
        (images, rows, columns, given), (source_stride, along_source, across_source, channel_stride) = shape, strides
        if source_stride | along_source | across_source | channel_stride < 0:
            start, stop = extent(shape, strides)
        else:
            start, stop = 0, (images - 1) * source_stride + (given - 1) * channel_stride + 1
            stop += (rows - 1) * along_source + (columns - 1) * across_source
        if given == 1 and channels == 3:  # Grey is RGB whose channels lie at one address, and is read in whole words.
            given, channel_stride = 3, 0
        corner = done * image_stride + top * row_stride + (left + across[1] - 1 if is_flipped else left) * column_stride
        done += along[1] * across[1] // height**2 if patches else images

        # So far `along` stands for the rows. From here on it is the axis of the first pass.
        along_target, across_target = row_stride, -column_stride if is_flipped else column_stride
        if not vertical_first:
            along, across = across, along
            along_source, across_source = across_source, along_source
            along_target, across_target = across_target, along_target
        (along_word, outputs, longest, slope), (across_word, lines, most_lines, across_slope) = along, across
        passes = outputs, longest, ceil(slope * SLOPE_STEPS), lines, most_lines, ceil(across_slope * SLOPE_STEPS)
        tile = can_tile and choose_tile(passes, vertical_first, channels, keeps_floats, most_pixels)
        tile_width, tile_height, layout, tile_size = tile or _NO_TILE
        tiles_along, tiles_across = -(-outputs // tile_width), -(-lines // tile_height)
        packed = _pack_stack(
            offset, start, stop, corner, source_stride, channel_stride,
            words_start + 4 * along_word, along_source, along_target, outputs, longest, tile_width, tiles_along,
            words_start + 4 * across_word, across_source, across_target, lines, most_lines, tile_height, tiles_across,
            given, vertical_first, has_alpha, layout,
        )  # fmt: skip
        records.append(packed)
        blocks = images * tiles_along * tiles_across if top < height else 0
        tiled.append(tiled[-1] + blocks if tile else tiled[-1])
        untiled.append(untiled[-1] if tile else untiled[-1] + blocks)
        if tile_size > shared_size:
            shared_size = tile_size
    return b"".join(records), tiled, untiled, shared_size
