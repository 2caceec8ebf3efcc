"""`cupool.pil.resize`, from its arguments to its result."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from .._arrays import as_operand
from .._base.layout import memory_order
from .._engine.calls import Keep
from .._engine.images import ImageRequest, execute_images
from .._specs.arguments import integer, is_sequence, real
from .._specs.images import Cut, PillowResize, batch_view
from .._tables.pillow import GOES_VERTICALLY_FIRST, Resampling, pillow_stretches, premultiplies
from .images import as_array, check_image, checked_resample, is_pil_image

OP = "pil.resize"


def pillow_resize(given: Any, out: None, keep: Keep | None, size: Any, resample: Any, box: Any, version: Any) -> Any:
    image = as_operand(OP, "image", as_array(OP, "image", given))
    rank = len(image.shape)
    if rank not in (2, 3, 4):
        raise ValueError(f"{OP}: image has shape {image.shape}, but must be (H, W), (H, W, C) or (N, H, W, C)")
    view = batch_view(image.shape, image.strides)
    check_image(OP, "image", image, view[0])
    count, height, width, channels = view[0]
    if not is_sequence(size) or len(size) != 2:
        raise (ValueError if is_sequence(size) else TypeError)(f"{OP}: size {size!r} must be (width, height)")
    new_width, new_height = (integer(OP, "size", entry, 1, size) for entry in size)
    if not isinstance(version, str) or version not in GOES_VERTICALLY_FIRST:
        raise ValueError(f"{OP}: version {version!r} is not one of {', '.join(map(repr, GOES_VERTICALLY_FIRST))}")
    resample = Resampling.BICUBIC if resample is None else checked_resample(OP, "resample", resample)
    if resample >= Resampling.MKS2013 and version != "13":
        raise ValueError(f"{OP}: resample {resample.name} came with Pillow 13, so version {version!r} does not have it")
    left, upper, right, lower = edges = (0, 0, width, height) if box is None else _checked_box(box, width, height)

    is_unchanged = (height, width) == (new_height, new_width) and edges == (0, 0, width, height)
    resample = Resampling.NEAREST if is_unchanged else resample
    rows, columns = pillow_stretches((height, width), (new_height, new_width), [(upper, lower), (left, right)])
    vertical_first = GOES_VERTICALLY_FIRST[version](height, width, new_height, new_width)
    cut = Cut(rows, columns, vertical_first, premultiplies(channels, resample, is_unchanged))
    shape = (count, new_height, new_width, channels)[rank < 4 : rank + 1]
    spec, order = PillowResize((cut,), resample, True), memory_order(image.shape, image.strides)
    request = ImageRequest(OP, spec, [image], ["image"], (view,), shape, order)
    result = execute_images(request, None, keep if image.value is given else None)
    if not is_pil_image(given):
        return result
    resized = sys.modules["PIL.Image"].frombytes(given.mode, result.shape[1::-1], result)
    resized.info = given.info.copy()
    return resized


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
