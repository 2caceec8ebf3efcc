"""Launches of the kernels in ragged/: one upload and at most one launch of each, whatever the batch."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...._base.dtypes import STORAGE
from ...._base.layout import extent
from ...images import MOST_CHANNELS, ImageBatch
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.launch import Role, Run
from ..runtime.structs import BLOCK_SIZE, POINTER, WARP_SIZE, Struct, bits_of, ceil_div
from ..runtime.tables import Tables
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
    **dict.fromkeys(["channels", "vertical_first", "has_alpha", "chunk", "between_pitch", "staged_pitch"], "int32"),
    **dict.fromkeys(["second_runs_start", "between_start", "staged_start", "shared_size"], "int32"),
)
# NumPy takes three times as long to fill a record.
_pack_stack = struct.Struct("6q 3q4i 3q4i 10i").pack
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
_NO_TILE = Tile(BLOCK_SIZE // WARP_SIZE, 1, (0,) * 7)
# image_tiles.cu makes a float weight an integer of 30 fraction bits.
_LARGEST_TILED_GAIN = 1.99
# Slopes are rounded up to multiples of this, so that photos of similar sizes share the choice of a tile.
_SLOPE_STEP = 1 / 16


def resample_images(device: Device, batch: ImageBatch) -> Step:
    itemsize = STORAGE[batch.target_dtype].itemsize
    batch = batch._replace(strides=tuple([stride * itemsize for stride in batch.strides]))
    records, blocks, shared_size = _stacks(device, batch)
    first_blocks = [np.array([0, *accumulate(each)]).astype(np.int32).tobytes() for each in blocks]
    levels = b"" if batch.levels is None else batch.levels.tobytes()
    pieces = [records, batch.taps.words.tobytes(), levels, b"" if batch.fill is None else _frames(batch), *first_blocks]
    _, levels_start, frames_start, *blocks_starts, size = accumulate(map(len, pieces))
    # The addresses of a list's images are among its tables, so each call stages those and gives them as the scratch.
    tables = device.upload(np.frombuffer(b"".join(pieces), np.uint8)) if batch.has_one_source else None

    values = {**_parameters(batch), "tables": tables.addresses[0] if tables else 0, "levels": levels_start}
    launches = []
    for name, counts, start, shared in zip(_KERNELS, blocks, blocks_starts, (shared_size, 0), strict=True):
        if total := sum(counts):
            kernel = Kernel(f"ragged/{name}.cu", name, _template_arguments(batch), _PARAMETERS, _ARRAYS)
            launches.append(device.launcher(kernel, total, {**values, "first_blocks": start}, tables, shared))
    if batch.fill is not None:
        launches.append(_margins(device, batch, batch.fill, {**values, "frames": frames_start}, tables))

    def run(source: int, target: int, scratch: int | None, stream: int) -> None:
        for launch in launches:
            launch(source, target, scratch, stream)

    def run_on_list(sources: Sequence[int], target: int, scratch: None, stream: int) -> None:
        located = np.frombuffer(records, np.int64).reshape(len(sources), -1).copy()
        located[:, :3] += np.array(sources)[:, None]
        staged = device.stage(b"".join([located.tobytes(), *pieces[1:]]), stream)
        run(0, target, staged.address, stream)

    return Step(run if tables else run_on_list, size)


def _template_arguments(batch: ImageBatch) -> tuple[str | int | bool, ...]:
    is_wide = batch.taps.weight_dtype == "float64"
    store = 3 if is_wide else 2 if batch.affine is not None else int(batch.levels is not None)  # a Store of images.cuh
    return "int" if batch.target_dtype == "int32" else batch.target_dtype, store, batch.shape[3], bool(batch.patches)


def _parameters(batch: ImageBatch) -> dict[str, Any]:
    affine = np.zeros((2, MOST_CHANNELS), np.float32)
    if batch.affine is not None:
        affine[:, : batch.shape[3]] = batch.affine
    patch, merge, repeat, repeat_stride = batch.patches or (0, 0, 0, 0)
    return {
        **dict(zip(["image_stride", "row_stride", "column_stride", "channel_stride"], batch.strides, strict=True)),
        "repeat_stride": repeat_stride * STORAGE[batch.target_dtype].itemsize,
        "scales": affine[0],
        "offsets": affine[1],
        "stack_count": len(batch.stacks),
        "patch": patch,
        "merge": merge,
        "repeat": repeat,
    }


def _frames(batch: ImageBatch) -> bytes:
    """The top, bottom, left and right of each image's outputs."""
    tables = iter(batch.taps.tables)
    each = zip([stack.corner for stack in batch.stacks], tables, tables, strict=True)
    edges = [(top, top + rows[1], left, left + columns[1]) for (top, left), rows, columns in each]
    return np.array(edges, np.uint32).tobytes()


def _margins(
    device: Device, batch: ImageBatch, fill: NDArray[Any], values: dict[str, Any], tables: Tables | None
) -> Run:
    (count, height, width, channels), bits = batch.shape, bits_of(batch.target_dtype)
    padded = [*fill.view(bits).tolist(), *[0] * (MOST_CHANNELS - channels)]
    values |= {"fill": padded, "height": height, "width": width, "channels": channels}
    kernel = Kernel("ragged/image_margins.cu", "image_margins", (bits,), _MARGINS, _ARRAYS[1:])
    return device.launcher(kernel, count * ceil_div(height, BLOCK_SIZE // WARP_SIZE), values, tables)


def _stacks(device: Device, batch: ImageBatch) -> tuple[bytes, list[list[int]], int]:
    """The ImageStack records, each kernel's blocks for each stack, and the shared memory that the tiles need."""
    (_, height, _, channels), (image_stride, row_stride, column_stride, _) = batch.shape, batch.strides
    is_wide, keeps_floats = batch.taps.weight_dtype == "float64", batch.affine is not None
    can_tile = not is_wide and (batch.taps.gain < _LARGEST_TILED_GAIN or not keeps_floats)
    # A small batch gets small tiles, or it would leave multiprocessors idle.
    most_pixels = 1 << max(math.prod(batch.shape[:3]) // device.fewest_blocks, BLOCK_SIZE).bit_length() - 1
    tables_start, tables = len(batch.stacks) * _STACK.dtype.itemsize, iter(batch.taps.tables)
    records, tiled, untiled, shared_size, done = [], [], [], 0, 0
    for stack, rows, columns in zip(batch.stacks, tables, tables, strict=True):
        shape, strides, offset, vertical_first, has_alpha, is_flipped, (top, left) = stack
        if is_wide:
            strides = tuple([stride * STORAGE[batch.target_dtype].itemsize for stride in strides])
        start, stop = extent(shape, strides)
        # Grey is RGB whose channels lie at one address, and can then be read in whole words.
        given, channel_stride = (3, 0) if shape[3] == 1 and channels == 3 else (shape[3], strides[3])
        corner = done * image_stride + top * row_stride + (left + (columns[1] - 1) * is_flipped) * column_stride
        done += rows[1] * columns[1] // height**2 if batch.patches else shape[0]

        along = (*columns, strides[2], -column_stride if is_flipped else column_stride)
        across = (*rows, strides[1], row_stride)
        if vertical_first:
            along, across = across, along
        first_pass = along[1], along[2], math.ceil(along[3] / _SLOPE_STEP) * _SLOPE_STEP
        second_pass = across[1], across[2], math.ceil(across[3] / _SLOPE_STEP) * _SLOPE_STEP
        tile = can_tile and choose_tile(first_pass, second_pass, vertical_first, channels, keeps_floats, most_pixels)
        tile_width, tile_height, layout = tile or _NO_TILE
        tiles_along, tiles_across = -(-along[1] // tile_width), -(-across[1] // tile_height)
        records.append(
            _pack_stack(
                *(offset, offset + start, offset + stop, corner, strides[0], channel_stride),
                *(tables_start + 4 * along[0], along[4], along[5], along[1], along[2], tile_width, tiles_along),
                *(tables_start + 4 * across[0], across[4], across[5], across[1], across[2], tile_height, tiles_across),
                *(given, vertical_first, has_alpha, *layout),
            )
        )
        blocks = shape[0] * tiles_along * tiles_across if top < height else 0
        tiled.append(blocks if tile else 0)
        untiled.append(0 if tile else blocks)
        shared_size = max(shared_size, layout[-1])
    return b"".join(records), [tiled, untiled], shared_size
