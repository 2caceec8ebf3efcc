"""Launches of image_tiles.cu and image_pixels.cu: one upload and at most one launch of each, whatever the batch."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ...._base.dtypes import STORAGE
from ...._base.layout import extent
from ...images import MOST_CHANNELS, ImageBatch
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, POINTER, WARP_SIZE, Struct
from .image_tiles import Tile, choose_tile

_AXIS = Struct(
    "ImageAxis",
    **dict.fromkeys(["table", "source_stride", "target_stride"], "int64"),
    **dict.fromkeys(["outputs", "longest", "tile", "tiles"], "int32"),
)
_STACK = Struct(
    "ImageStack",
    **dict.fromkeys(["source", "source_start", "source_stop", "target", "image_stride", "channel_stride"], "int64"),
    **dict.fromkeys(["first_pass", "second_pass"], _AXIS),
    **dict.fromkeys(["vertical_first", "has_alpha", "chunk", "between_pitch", "staged_pitch"], "int32"),
    **dict.fromkeys(["second_runs_start", "between_start", "staged_start", "shared_size"], "int32"),
)
# NumPy takes three times as long to fill a record.
_pack_stack = struct.Struct("6q 3q4i 3q4i 9i 0q").pack
_PARAMETERS = Struct(
    "ImageParameters",
    tables=POINTER,
    **dict.fromkeys(["first_blocks", "levels", "image_stride", "channel_stride"], "int64"),
    **dict.fromkeys(["scales", "offsets"], ("float32", MOST_CHANNELS)),
    stack_count="int32",
)
_PARAMETERS.refers_to(_STACK)
_KERNELS = "image_tiles", "image_pixels"
# In image_pixels.cu a warp owns a pixel, and there is no shared memory.
_NO_TILE = Tile(BLOCK_SIZE // WARP_SIZE, 1, (0,) * 7)
# image_tiles.cu makes a float weight an integer of 30 fraction bits.
_LARGEST_TILED_GAIN = 1.99
# Slopes are rounded up to multiples of this, so that photos of similar sizes share the choice of a tile.
_SLOPE_STEP = 1 / 16


def resample_images(device: Device, batch: ImageBatch) -> Step:
    batch = batch._replace(strides=tuple([stride * STORAGE[batch.target_dtype].itemsize for stride in batch.strides]))
    count, taps = len(batch.stacks), batch.taps.words
    records, blocks, shared_size = _stacks(device, batch)
    levels = b"" if batch.levels is None else batch.levels.tobytes()
    first_blocks = np.array([[0, *accumulate(each)] for each in blocks]).astype(np.int32)
    rest = b"".join([taps.data, levels, first_blocks.data])
    size = len(records) + len(rest)
    # The addresses of a list's images are among its tables, so each call stages those and gives them as the scratch.
    tables = device.upload(np.frombuffer(records + rest, np.uint8)) if batch.has_one_source else None

    affine = np.zeros((2, MOST_CHANNELS), np.float32)
    if batch.affine is not None:
        affine[:, : batch.shape[3]] = batch.affine
    store = 2 if batch.affine is not None else int(batch.levels is not None)  # a Store of images.cuh
    values = {
        "tables": tables.addresses[0] if tables else 0,
        "levels": len(records) + taps.nbytes,
        "image_stride": batch.strides[0],
        "channel_stride": batch.strides[3],
        "scales": affine[0],
        "offsets": affine[1],
        "stack_count": count,
    }
    launches = []
    for number, name in enumerate(_KERNELS):
        if total := sum(blocks[number]):
            arguments = batch.target_dtype, store, batch.shape[3]
            kernel = Kernel(f"ragged/{name}.cu", name, arguments, _PARAMETERS, ("source", "target", "scratch"))
            values["first_blocks"] = size - first_blocks[number:].nbytes
            launches.append(device.launcher(kernel, total, values, tables, 0 if number else shared_size))

    def run(source: int, target: int, scratch: int | None, stream: int) -> None:
        for launch in launches:
            launch(source, target, scratch, stream)

    def run_on_list(sources: Sequence[int], target: int, scratch: None, stream: int) -> None:
        located = np.frombuffer(records, np.int64).reshape(count, -1).copy()
        located[:, :3] += np.array(sources)[:, None]
        staged = device.stage(located.tobytes() + rest, stream)
        run(0, target, staged.address, stream)

    return Step(run if tables else run_on_list, size)


def _stacks(device: Device, batch: ImageBatch) -> tuple[bytes, list[list[int]], int]:
    """The ImageStack records, each kernel's blocks for each stack, and the shared memory that the tiles need."""
    channels, (image_stride, row_stride, column_stride, _) = batch.shape[3], batch.strides
    keeps_floats, can_tile = batch.affine is not None, batch.taps.gain < _LARGEST_TILED_GAIN
    # A small batch gets small tiles, or it would leave multiprocessors idle.
    most_pixels = 1 << max(math.prod(batch.shape[:3]) // device.fewest_blocks, BLOCK_SIZE).bit_length() - 1
    tables_start, tables = len(batch.stacks) * _STACK.dtype.itemsize, iter(batch.taps.tables)
    records, tiled, untiled, shared_size, target = [], [], [], 0, 0
    for stack, rows, columns in zip(batch.stacks, tables, tables, strict=True):
        shape, strides, offset, vertical_first, has_alpha, is_flipped = stack
        start, stop = extent(shape, strides)
        corner = target + (columns[1] - 1) * column_stride if is_flipped else target

        along, along_strides = columns, (strides[2], -column_stride if is_flipped else column_stride)
        across, across_strides = rows, (strides[1], row_stride)
        if vertical_first:
            along, along_strides, across, across_strides = across, across_strides, along, along_strides
        first_pass = along[1], along[2], -(-along[3] // _SLOPE_STEP) * _SLOPE_STEP
        second_pass = across[1], across[2], -(-across[3] // _SLOPE_STEP) * _SLOPE_STEP
        tile = can_tile and choose_tile(first_pass, second_pass, vertical_first, channels, keeps_floats, most_pixels)
        tile_width, tile_height, layout = tile or _NO_TILE
        tiles_along, tiles_across = -(-along[1] // tile_width), -(-across[1] // tile_height)
        records.append(
            _pack_stack(
                *(offset, offset + start, offset + stop, corner, strides[0], strides[3]),
                *(tables_start + 4 * along[0], *along_strides, along[1], along[2], tile_width, tiles_along),
                *(tables_start + 4 * across[0], *across_strides, across[1], across[2], tile_height, tiles_across),
                *(vertical_first, has_alpha, *layout),
            )
        )
        blocks = shape[0] * tiles_along * tiles_across
        tiled.append(blocks if tile else 0)
        untiled.append(0 if tile else blocks)
        shared_size = max(shared_size, layout[-1])
        target += shape[0] * image_stride
    return b"".join(records), [tiled, untiled], shared_size
