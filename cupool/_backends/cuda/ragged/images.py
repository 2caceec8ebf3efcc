"""Launches of image_tiles.cu and image_pixels.cu: one upload and at most one launch of each, whatever the batch.

The tables seldom serve twice, so they go into the call's scratch, on its stream, and nothing waits for the device.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from numpy.typing import NDArray

from ...._tables.ragged import RaggedTaps
from ...images import MOST_CHANNELS, ImageBatch
from ...interface import Array, Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, POINTER, VEC128_BYTES, WARP_SIZE, Struct
from .image_tiles import Passes, choose_tiles

_AXIS = Struct(
    "ImageAxis",
    **dict.fromkeys(["first", "count", "weights"], POINTER),
    **dict.fromkeys(["source_stride", "target_stride"], "int64"),
    **dict.fromkeys(["outputs", "longest", "tile", "tiles"], "int32"),
)
_STACK = Struct(
    "ImageStack",
    **dict.fromkeys(["first_pass", "second_pass"], _AXIS),
    **dict.fromkeys(["source", "target", "source_start", "source_stop"], POINTER),
    **dict.fromkeys(["image_stride", "channel_stride"], "int64"),
    **dict.fromkeys(["vertical_first", "has_alpha", "second_runs_start", "between_start", "staged_start"], "int32"),
    **dict.fromkeys(["shared_size", "between_pitch", "staged_pitch", "chunk"], "int32"),
)
_PARAMETERS = Struct(
    "ImageParameters",
    **dict.fromkeys(["stacks", "first_blocks", "levels"], POINTER),
    **dict.fromkeys(["image_stride", "channel_stride"], "int64"),
    **dict.fromkeys(["scales", "offsets"], ("float32", MOST_CHANNELS)),
    stack_count="int32",
)
_PARAMETERS.refers_to(_STACK)
_PASSES = "first_pass", "second_pass"
# What a block may have without an opt-in. Only a ratio that would otherwise get a poor tile comes near it.
_MOST_SHARED = 48 * 1024
_MOST_BLOCKS = 2**31 - 1


def resample_images(device: Device, batch: ImageBatch) -> Step:
    launches = _Launches(device, batch)
    return Step(launches.run, launches.size, launches.size)


class _Launches:
    """All that is known before the arrays are. Addresses of tables count from the scratch's start."""

    def __init__(self, device: Device, batch: ImageBatch) -> None:
        self._device, self._batch = device, batch
        self._images, vertical_first, has_alpha, self._is_flipped = np.array(batch.stacks, np.int64).T
        self._vertical_first = (vertical_first == 1) & (batch.affine is None)
        self._pieces: list[tuple[int, NDArray[Any]]] = []
        self.size = 0

        self._stacks = stacks = np.zeros(len(batch.stacks), _STACK.dtype)
        stacks["vertical_first"], stacks["has_alpha"] = self._vertical_first, has_alpha
        rows, columns = self._axes(batch.rows), self._axes(batch.columns)
        stacks["first_pass"], stacks["second_pass"] = self._in_order(rows, columns)
        blocks, is_tiled = self._cut_into_tiles()

        self._levels = 0 if batch.levels is None else self._place(batch.levels)
        self._launches = []
        for name, members in (("image_tiles", is_tiled), ("image_pixels", ~is_tiled)):
            if members.any():  # the other kernel's stacks get no block
                first_blocks = np.cumsum([0, *blocks * members])
                if first_blocks[-1] > _MOST_BLOCKS:
                    raise MemoryError(f"{self._images.sum()} such images are too many for one launch; split the batch")
                shared = int(stacks["shared_size"][members].max()) if name == "image_tiles" else 0
                self._launches.append((name, int(first_blocks[-1]), self._place(first_blocks.astype(np.int32)), shared))
        self._stacks_start = self._place(stacks)

    def run(self, sources: Sequence[Array], target: Array, scratch: Array) -> None:
        base = scratch.data.ptr
        host = np.zeros(self.size, np.uint8)
        for start, array in self._pieces:
            host[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        stacks = host[self._stacks_start :][: self._stacks.nbytes].view(_STACK.dtype)
        self._locate(stacks, sources, target, base)
        # A copy from pageable memory has read it by the time the call returns.
        scratch.data.copy_from_host_async(host.ctypes.data, host.nbytes, cupy.cuda.get_current_stream())

        batch = self._batch
        affine = np.zeros((2, MOST_CHANNELS), np.float32)
        if batch.affine is not None:
            affine[:, : batch.channels] = batch.affine
        store = 2 if batch.affine is not None else int(batch.levels is not None)  # a Store of images.cuh
        for name, blocks, first_blocks, shared in self._launches:
            values = {
                "stacks": base + self._stacks_start,
                "first_blocks": base + first_blocks,
                "levels": base + self._levels,
                "image_stride": target.strides[0],
                "channel_stride": target.strides[3],
                "scales": affine[0],
                "offsets": affine[1],
                "stack_count": len(stacks),
            }
            kernel = Kernel(f"ragged/{name}.cu", name, (batch.target_dtype, store, batch.channels), _PARAMETERS, ())
            self._device.launcher(kernel, blocks, values, shared_size=shared)(
                0, 0, None, cupy.cuda.get_current_stream().ptr
            )

    def _place(self, array: NDArray[Any]) -> int:
        start = self.size
        self._pieces.append((start, array))
        self.size += array.nbytes + -array.nbytes % VEC128_BYTES
        return start

    def _axes(self, taps: RaggedTaps) -> NDArray[Any]:
        count, outputs = taps.first.shape
        axes = np.zeros(count, _AXIS.dtype)
        runs = np.arange(count) * taps.first.strides[0]
        axes["first"], axes["count"] = self._place(taps.first) + runs, self._place(taps.count) + runs
        axes["weights"] = self._place(taps.weights) + taps.offset * taps.weights.itemsize
        axes["outputs"], axes["longest"] = outputs, taps.longest
        return axes

    def _in_order(self, rows: Any, columns: Any) -> tuple[NDArray[Any], NDArray[Any]]:
        """What belongs to each stack's first pass, and what to its second."""
        return np.where(self._vertical_first, rows, columns), np.where(self._vertical_first, columns, rows)

    def _cut_into_tiles(self) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        batch, stacks = self._batch, self._stacks
        slopes = self._in_order(batch.rows.slope, batch.columns.slope)
        along, across = (
            Passes(axes["outputs"].astype(np.int64), axes["longest"].astype(np.int64), slope[:, None])
            for axes, slope in zip([stacks[name][:, None] for name in _PASSES], slopes, strict=True)
        )
        fewest = self._device.fewest_blocks / self._images.sum()
        keeps_floats, vertical_first = batch.affine is not None, self._vertical_first[:, None]
        fits, fields = choose_tiles(along, across, vertical_first, batch.channels, keeps_floats, fewest, _MOST_SHARED)
        tiles = (
            np.where(fits, fields.pop("first_tile"), BLOCK_SIZE // WARP_SIZE),
            np.where(fits, fields.pop("second_tile"), 1),
        )
        blocks = self._images
        for name, tile in zip(_PASSES, tiles, strict=True):
            stacks[name]["tile"], stacks[name]["tiles"] = tile, -(-stacks[name]["outputs"] // tile)
            blocks = blocks * stacks[name]["tiles"]
        for name, values in fields.items():
            stacks[name] = values * fits
        return blocks, fits

    def _locate(self, stacks: NDArray[Any], sources: Sequence[Array], target: Array, base: int) -> None:
        """Fill in what depends on where the arrays lie."""
        described = np.array([(source.data.ptr, *source.shape, *source.strides) for source in sources], np.int64)
        address, shape, strides = described[:, 0], described[:, 1:5], described[:, 5:]
        reach = (shape - 1) * strides
        stacks["source"], stacks["image_stride"], stacks["channel_stride"] = address, strides[:, 0], strides[:, 3]
        stacks["source_start"] = address + np.minimum(reach, 0).sum(axis=1)
        stacks["source_stop"] = address + np.maximum(reach, 0).sum(axis=1) + 1

        image_stride, row_stride, column_stride, _ = target.strides
        starts = target.data.ptr + (np.cumsum(self._images) - self._images) * image_stride
        stacks["target"] = starts + self._is_flipped * (target.shape[2] - 1) * column_stride
        source_strides = self._in_order(strides[:, 1], strides[:, 2])
        target_strides = self._in_order(row_stride, np.where(self._is_flipped, -column_stride, column_stride))
        for name, source_stride, target_stride in zip(_PASSES, source_strides, target_strides, strict=True):
            axes = stacks[name]
            axes["source_stride"], axes["target_stride"] = source_stride, target_stride
            for table in ("first", "count", "weights"):
                axes[table] += base
