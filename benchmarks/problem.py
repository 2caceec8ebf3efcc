"""A workload's arrays, and the calls that compute on them."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np

import cupool
from cupool._base.extras import require

from .workloads import Shape, Workload
from .workloads.images import FRAME_SIZE, PHOTO_SIZES

Array = Any  # NumPy's or CuPy's

# Noise in this share of an integer type's range never overshoots under a cubic or Lanczos filter. Peers that clip
# between their two passes then compute the same thing as cupool, which clips once.
_INTEGER_RANGE = (48 / 256, 208 / 256)
# Drawing a gigabyte takes seconds, so the noise repeats: after a prime, so that no two planes are alike.
_PERIOD = 2**22 + 15
# Of the floats in a workload with nodata.
_SHARE_OF_GAPS = 0.07


@dataclass(frozen=True)
class Call:
    """One way to compute a problem, with all of its setup done.

    Only `run` is timed. `to_array` makes what it returned into an (N, C, ...) array, or a pair of them, for the check.
    `captured_by` is the library that can record it in a CUDA graph, if one can.
    """

    run: Callable[[], Any]
    to_array: Callable[[Any], Array] = lambda result: result
    captured_by: Literal["cupy", "torch"] | None = "cupy"


class Problem:
    """Seeded noise for a workload. `upload` moves a C-contiguous NumPy array to the device.

    `inputs` are the op's positional arguments. `source` is what the timed call reads: `x` in the forward, and the
    output's gradient in the backward. Where the op takes photos, `x` is their list.
    """

    def __init__(self, workload: Workload, upload: Callable[[Array], Array]) -> None:
        self.workload, self.output_shape, self._upload = workload, workload.output_shape, upload
        self.result_shape = workload.shape if workload.backward else self.output_shape
        self.x: Array
        if workload.takes_photos:
            sizes = PHOTO_SIZES if workload.op == "preprocess" else [FRAME_SIZE] * workload.shape[0]
            self.x = [self._noise((*size, 3), "uint8") for size in sizes[: workload.shape[0]]]
        elif workload.labels:
            count, side = workload.labels
            cubes = np.random.default_rng(0).integers(count, size=workload.shape).astype(workload.dtype)
            self.x = upload(np.ascontiguousarray(cubes[np.ix_(*[np.arange(n) // side for n in workload.shape])]))
        else:
            self.x = self._laid_out(workload.shape)
        if "nodata" in workload.arguments:
            self.x[self.x < _SHARE_OF_GAPS] = workload.arguments["nodata"]
        self.source = self._laid_out(self.output_shape) if workload.backward else self.x
        self.inputs: tuple[Any, ...] = (self.x,)
        if workload.operation == "unpool":
            pool = getattr(cupool, workload.op.replace("unpool", "pool"))
            _, indices = pool(self._laid_out(self.output_shape), **workload.arguments, return_indices=True)
            self.inputs += (self.from_stored(self.as_stored(indices).copy()),)
        elif workload.op == "pil.resize":
            self.inputs = (
                pil_image(self.as_stored(self.x)[0]) if workload.layout == "PIL" else self.as_stored(self.x),
            )

    def cupool_call(self, library: Any = cupool) -> Call:
        """`library` may be another import of cupool."""
        workload = self.workload
        if workload.op == "pil.resize":
            run = partial(library.pil.resize, *self.inputs, **workload.arguments)
            return Call(run, self.from_images if workload.layout == "PIL" else self.from_stored, None)
        op = getattr(library, workload.op)
        if workload.backward:
            _, pullback = library.vjp(op, *self.inputs, **workload.arguments)
            return Call(partial(pullback, self.source))
        if workload.op == "resize_argmax":
            return Call(partial(op, self.x, **workload.arguments), lambda labels: labels[:, None])
        run = partial(op, *self.inputs, **workload.arguments)
        return Call(run, self.from_patches) if workload.op == "preprocess_patches" else Call(run)

    def from_patches(self, rows: Array) -> Array:
        """The (N, C, H, W) photos, from the last copy of each of their patches."""
        (count, channels, height, width), arguments = self.workload.shape, self.workload.arguments
        patch, merge = arguments["patch"], arguments["merge"]
        blocks = rows.reshape(
            count, height // (patch * merge), -1, merge, merge, channels, arguments["repeat"], patch, patch
        )
        return blocks[..., -1, :, :].transpose(0, 5, 1, 3, 6, 2, 4, 7).reshape(count, channels, height, width)

    def unreversed(self, array: Array) -> Array:
        """Under the layout "reversed", view the channels in the other order. Doing so twice changes nothing."""
        return array[:, ::-1] if self.workload.layout == "reversed" else array

    def as_stored(self, array: Array) -> Array:
        """View (N, C, ...) as it lies in memory, for a library that knows no strides."""
        return self.unreversed(array).transpose(self.workload.memory_order)

    def from_stored(self, array: Array) -> Array:
        return self.unreversed(array.transpose(np.argsort(self.workload.memory_order).tolist()))

    def stored_shape(self, shape: Shape) -> Shape:
        return tuple(shape[axis] for axis in self.workload.memory_order)

    def images(self) -> Array:
        """View x as a stack of (H, W, C) images if it is channels_last, and of (H, W) planes if it is contiguous."""
        return self.as_stored(self.x) if self.workload.channels_last else self.x.reshape(-1, *self.x.shape[2:])

    def from_images(self, images: Any) -> Array:
        """The (N, C, H, W) output from its images or planes."""
        return self.from_stored(np.asarray(images).reshape(self.stored_shape(self.output_shape)))

    def _laid_out(self, shape: Shape) -> Array:
        return self.from_stored(self._noise(self.stored_shape(shape), self.workload.dtype))

    def _noise(self, shape: Shape, dtype: str) -> Array:
        random, size = np.random.default_rng(0), math.prod(shape)
        if "float" in dtype:
            element = require("ml_dtypes", "A bfloat16 array").bfloat16 if dtype == "bfloat16" else dtype
            drawn: Array = random.random(min(size, _PERIOD), dtype=np.float32).astype(element, copy=False)
        else:
            low, high = (int(share * min(np.iinfo(dtype).max + 1, 2**16)) for share in _INTEGER_RANGE)
            drawn = random.integers(low, high, min(size, _PERIOD), dtype=np.dtype(dtype))
        period = self._upload(drawn)
        noise = np.empty_like(period, shape=(size,))
        for start in range(0, size, _PERIOD):
            noise[start : start + _PERIOD] = period[: size - start]
        return noise.reshape(shape)


def pil_image(pixels: Array) -> Any:
    """From (H, W) or (H, W, C), in Pillow's own storage."""
    is_grey = pixels.shape[2:] == (1,)
    return require("PIL.Image", "A PIL image").fromarray(pixels[..., 0] if is_grey else pixels).copy()
