"""`cupool.pil.resize`, from its arguments to its result."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import Operand, as_operand
from .._arrays.pictures import MODES, PLAIN_MODES, own_pixels, picture_like, picture_type
from .._backends import choice, is_numpy, resize_picture
from .._backends.images import MOST_CHANNELS
from .._base.layout import Shape, memory_order
from .._base.limits import check_result_fits
from .._engine.calls import Keep
from .._engine.images import ImageRequest, execute_images, refuse_traced
from .._engine.lower.image_tiles import has_long_runs
from .._specs.arguments import integer, is_sequence, real
from .._specs.images import Cut, PillowResize, batch_view
from .._tables.pillow import GOES_VERTICALLY_FIRST, Resampling, pillow_stretches, premultiplies
from .images import check_size, checked_resample, read_picture

OP = "pil.resize"
_DTYPES = {mode: dtype.name for mode, (_, dtype) in MODES.items()}
# The modes whose memory holds what their arrays do.
_AS_THEY_LIE = {mode for mode, (_, dtype) in MODES.items() if dtype.isnative} - {"1", "LAB"}
_MODES_BY_DTYPE = {"bool": "1", "uint16": "I;16", "int32": "I", "float32": "F"}


def resized_in_place(given: Any, size: Any, resample: Any, box: Any, version: Any) -> Any:
    """From a PIL image's own memory to a new one's, in one call of the extension. None where that declines the call."""
    torch = sys.modules.get("torch")
    is_picture = isinstance(given, picture_type())
    if not is_picture or (torch and torch.compiler.is_dynamo_compiling()) or is_numpy(choice.backend):
        return None
    given.load()  # which may settle the mode and the size
    core = resize_picture(given, sys.modules["PIL.Image"].core.new, size, resample, box, version)
    return None if core is None else given._new(core)


def pillow_resize(given: Any, out: None, keep: Keep | None, *options: Any) -> Any:
    if isinstance(given, picture_type()):
        return _resized_picture(given, options)
    size, resample, box, mode, version = options
    image = as_operand(OP, "image", given)
    refuse_traced(OP, image)
    if len(image.shape) not in (2, 3, 4):
        raise ValueError(f"{OP}: image has shape {image.shape}, but must be (H, W), (H, W, C) or (N, H, W, C)")
    shape = batch_view(image.shape, image.strides)[0]
    check_size(OP, "image", image.shape, shape[1], shape[2])
    mode = _checked_mode(image, shape[3], mode)
    spec = _spec(shape[1], shape[2], image.dtype, mode, size, resample, box, version)
    return _resized(image, spec, mode, keep if image.value is given else None)


def _resized_picture(picture: Any, options: tuple[Any, ...]) -> Any:
    picture.load()  # which may settle the mode and the size
    size, resample, box, mode, version = options
    if picture.mode not in MODES or mode not in (None, picture.mode):
        expected = f"one of {', '.join(MODES)}" if mode is None else f"mode {mode!r}, which is only for arrays"
        raise ValueError(f"{OP}: image has mode {picture.mode!r}, not {expected}")
    mode, (width, height) = picture.mode, picture.size
    check_size(OP, "image", (height, width), height, width)
    spec = _spec(height, width, _DTYPES[mode], mode, size, resample, box, version)
    size = spec.cuts[0].columns.outputs, spec.cuts[0].rows.outputs
    check_result_fits(OP, (*size[::-1], MODES[mode][0]))
    edges = None if box is None else _checked_box(box, width, height)
    if (result := resized_in_place(picture, size, spec.filter, edges, version)) is not None:
        return result
    if has_long_runs(spec, spec.cuts[0]) and (own := own_pixels(picture, _AS_THEY_LIE)):
        shape = (1, *size[::-1], MODES[mode][0])
        request = ImageRequest(OP, spec, [as_operand(OP, "image", own[0])], ["image"], (own[1],), shape, (0, 1, 2, 3))
        return picture_like(picture, execute_images(request, None, None)[0])
    image, cut = read_picture(OP, picture, mode, spec, spec.cuts[0])
    return picture_like(picture, _resized(image, replace(spec, cuts=(cut,)), mode, None))


def _checked_mode(image: Operand, channels: int, mode: Any) -> str:
    """A mode of one channel, such as F, takes each of several channels as an image of its own."""
    if not 1 <= channels <= MOST_CHANNELS:
        raise ValueError(f"{OP}: image has shape {image.shape}, but its last axis must be 1 to 4 channels")
    if image.dtype != "uint8" and image.dtype not in _MODES_BY_DTYPE:
        raise TypeError(f"{OP}: image has dtype {image.dtype}, but must have uint8, {', '.join(_MODES_BY_DTYPE)}")
    if mode is None:
        return _MODES_BY_DTYPE.get(image.dtype, PLAIN_MODES[channels])
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"{OP}: mode {mode!r} is not one of {', '.join(MODES)}")
    if _DTYPES[mode] != image.dtype or (image.dtype == "uint8" and MODES[mode][0] != channels):
        raise ValueError(
            f"{OP}: mode {mode!r} has {MODES[mode][0]} channels of {_DTYPES[mode]}, "
            f"but image has {channels} of {image.dtype}"
        )
    return mode


def _spec(
    height: int, width: int, dtype: str, mode: str, size: Any, resample: Any, box: Any, version: Any
) -> PillowResize:
    if not is_sequence(size) or len(size) != 2:
        raise (ValueError if is_sequence(size) else TypeError)(f"{OP}: size {size!r} must be (width, height)")
    new_width, new_height = [integer(OP, "size", entry, 1, size) for entry in size]
    if not isinstance(version, str) or version not in GOES_VERTICALLY_FIRST:
        raise ValueError(f"{OP}: version {version!r} is not one of {', '.join(map(repr, GOES_VERTICALLY_FIRST))}")
    resample = Resampling.BICUBIC if resample is None else checked_resample(OP, "resample", resample)
    if resample >= Resampling.MKS2013 and version != "13":
        raise ValueError(f"{OP}: resample {resample.name} came with Pillow 13, so version {version!r} does not have it")
    left, upper, right, lower = edges = (0, 0, width, height) if box is None else _checked_box(box, width, height)

    is_unchanged = (height, width) == (new_height, new_width) and edges == (0, 0, width, height)
    resample = Resampling.NEAREST if is_unchanged or mode in ("1", "P") else resample
    rows, columns = pillow_stretches((height, width), (new_height, new_width), [(upper, lower), (left, right)])
    vertical_first = GOES_VERTICALLY_FIRST[version](height, width, new_height, new_width)
    has_alpha = mode in ("LA", "RGBA") and premultiplies(len(mode), resample, is_unchanged)
    return PillowResize((Cut(rows, columns, vertical_first, has_alpha),), resample, True, True, dtype)


def _resized(image: Operand, spec: PillowResize, mode: str, keep: Keep | None) -> Any:
    view, (rows, columns, *_), rank = batch_view(image.shape, image.strides), spec.cuts[0], len(image.shape)
    shape: Shape = (view[0][0], rows.outputs, columns.outputs, view[0][3])[rank < 4 : rank + 1]
    request = ImageRequest(OP, spec, [image], ["image"], (view,), shape, memory_order(image.shape, image.strides))
    if mode != "LAB":
        return execute_images(request, None, keep)
    # Pillow gives and takes the A and B of LAB as signed bytes, and resizes them with 128 added.
    with image.on_stream():
        shifted = image.like(image.scratch_allocator(image.shape, request.order, "uint8")(image.value))
        result = image.empty(shape, request.order, "uint8")
        shifted.array[...] = image.array
        image.finish_reading()
        shifted.array[..., 1:] ^= 128
        views = (batch_view(shifted.shape, shifted.strides),)
        execute_images(request._replace(sources=[shifted], views=views), result.value, None)
        result.array[..., 1:] ^= 128
        return image.export(result.value)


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
