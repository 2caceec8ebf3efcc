"""`cupool.pil.resize` on an array."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import Operand
from .._backends import backend_for
from .._backends.images import ImageBatch, Stack
from .._backends.interface import Array, Backend, Step
from .._base.cache import Cache
from .._base.layout import UNIT_AXIS, Axis, Geometry, Shape, memory_order, merged
from .._base.limits import check_result_fits
from .._specs.arguments import integer, is_sequence, real
from .._tables.pillow import GOES_VERTICALLY_FIRST, Resampling, pillow_stretches
from .._tables.ragged import RaggedTaps
from .sources import check_sizes, run_step
from .tables import taps_for

OP = "pil.resize"

# Room for the tables of some hundreds of photo sizes.
_steps = Cache(capacity=16 * 2**20)


class _Call(NamedTuple):
    """All that decides a step. The shapes and strides are those of (N, H, W, C)."""

    backend: Backend
    shape: Shape
    new_shape: Shape
    strides: tuple[Shape, Shape]
    resample: Resampling
    box: tuple[float, ...]
    version: str


class _Prepared(NamedTuple):
    step: Step
    is_gather: bool
    nbytes: int


def resize(image: Operand, size: Any, resample: Any, box: Any, version: Any) -> Any:
    rank = len(image.shape)
    if rank not in (2, 3, 4):
        raise ValueError(f"{OP}: image has shape {image.shape}, but must be (H, W), (H, W, C) or (N, H, W, C)")
    source = _as_batch(image.array)
    count, height, width, channels = source.shape
    check_sizes(OP, "image", image.shape, height, width, channels)
    if not is_sequence(size) or len(size) != 2:
        raise (ValueError if is_sequence(size) else TypeError)(f"{OP}: size {size!r} must be (width, height)")
    new_width, new_height = (integer(OP, "size", entry, 1, size) for entry in size)
    if not isinstance(version, str) or version not in GOES_VERTICALLY_FIRST:
        raise ValueError(f"{OP}: version {version!r} is not one of {', '.join(map(repr, GOES_VERTICALLY_FIRST))}")
    resample = Resampling.BICUBIC if resample is None else checked_resample(OP, "resample", resample)
    if resample >= Resampling.MKS2013 and version != "13":
        raise ValueError(f"{OP}: resample {resample.name} came with Pillow 13, so version {version!r} does not have it")
    edges = (0, 0, width, height) if box is None else _checked_box(box, width, height)

    new_shape = count, new_height, new_width, channels
    result_shape = new_shape if rank == 4 else new_shape[1 : rank + 1]
    check_result_fits(OP, result_shape)
    with image.on_stream():
        result = image.empty(result_shape, memory_order(image.shape, image.strides), "uint8")
        if count:
            target = _as_batch(result.array)
            strides = source.strides, target.strides
            call = _Call(backend_for(image.device), source.shape, new_shape, strides, resample, edges, version)
            prepared = _steps.get(call, _prepare, call)
            run_step(image, prepared.step, source if prepared.is_gather else [source], target)
        return image.export(result.value)


def checked_resample(op: str, name: str, value: Any) -> Resampling:
    is_integer = hasattr(value, "__index__") and not (isinstance(value, bool | type) or is_sequence(value))
    if is_integer and 0 <= operator.index(value) < len(Resampling):
        return Resampling(operator.index(value))
    choices = ", ".join(each.name for each in Resampling)
    raise (ValueError if is_integer else TypeError)(f"{op}: {name} {value!r} is not one of cupool.pil's {choices}")


def premultiplies(channels: int, resample: Resampling, is_unchanged: bool) -> bool:
    return channels in (2, 4) and resample != Resampling.NEAREST and not is_unchanged


def _as_batch(array: Array) -> Array:
    return array if array.ndim == 4 else array[None] if array.ndim == 3 else array[None, :, :, None]


def _checked_box(box: Any, width: int, height: int) -> tuple[float, ...]:
    if not is_sequence(box) or len(box) != 4:
        raise (ValueError if is_sequence(box) else TypeError)(f"{OP}: box {box!r} must be (left, upper, right, lower)")
    edges = tuple([real(OP, "box", entry, box) for entry in box])
    with np.errstate(over="ignore"):
        left, upper, right, lower = np.array(edges, np.float32)
    if not (0 <= left <= right <= width and 0 <= upper <= lower <= height):
        raise ValueError(
            f"{OP}: box {box!r} must have 0 <= left <= right <= {width} and 0 <= upper <= lower <= {height}"
        )
    return edges


def _prepare(call: _Call) -> _Prepared:
    (count, height, width, channels), new_sizes = call.shape, call.new_shape[1:3]
    left, upper, right, lower = call.box
    stretches = pillow_stretches((height, width), new_sizes, [(upper, lower), (left, right)])
    is_unchanged = (height, width) == new_sizes and call.box == (0, 0, width, height)
    resample = Resampling.NEAREST if is_unchanged else call.resample
    rows, columns = (taps_for(call.backend, [stretch], stretch.out_size, resample) for stretch in stretches)

    if resample == Resampling.NEAREST and rows.count.all() and columns.count.all():
        step = _gather(call, rows, columns)
        return _Prepared(step, True, step.table_size)
    vertical_first = GOES_VERTICALLY_FIRST[call.version](height, width, *new_sizes)
    stack = Stack(count, vertical_first, premultiplies(channels, resample, is_unchanged))
    step = call.backend.resample_images(ImageBatch([stack], rows, columns, channels))
    return _Prepared(step, False, step.table_size + rows.nbytes + columns.nbytes)


def _gather(call: _Call, rows: RaggedTaps, columns: RaggedTaps) -> Step:
    images, down, across, channels = map(Axis, call.shape, call.new_shape, *call.strides)
    is_planar = channels.target_size == 1 or channels.target_stride > across.target_stride
    batch = tuple(merged([images, channels] if is_planar else [images]))
    geometry = Geometry(batch, down, across, UNIT_AXIS if is_planar else channels, "uint8", "uint8")
    return call.backend.gather(geometry, rows.first[0].astype(np.int64), columns.first[0].astype(np.int64))
