"""What the functions on whole images share: the way of a call, and the checks of its images."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from marshal import dumps
from typing import Any

from .._arrays import Operand, as_operand
from .._arrays.pictures import MODES, read_pixels
from .._backends import choice
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._engine.cache import cache
from .._engine.calls import matching, remember
from .._specs.arguments import is_sequence
from .._specs.images import Cut, ImageSpec
from .._tables.pillow import Resampling
from .._tables.ragged import Stretch
from .keys import MARSHAL_VERSION, is_marshallable, typed_key

# Reading a row of a PIL image on its own costs about as much as copying this many bytes.
_FEWEST_SKIPPED_BYTES = 2**14


def call_on_images(first_call: Callable[..., Any], images: Any, options: tuple[Any, ...], out: Any = None) -> Any:
    """``first_call(images, out, keep, *options)``, unless the cache knows a call on an array like `images`."""
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(call_on_images)(first_call, images, options, out)
    arrays = (images,) if out is None else (images, None, out, None)
    try:  # Plain options have a key that takes less time to make than a thumbnail does.
        plain_key: Any = first_call, images.shape, choice.key, out is None, dumps(options, MARSHAL_VERSION)
        call = matching(cache.find(plain_key), *arrays)
    except (AttributeError, RuntimeError, TypeError, ValueError):
        plain_key = call = None
    if call:
        return call.run(*arrays)
    arguments = typed_key(options, {}) if hasattr(images, "strides") or hasattr(images, "stride") else None
    try:
        call = cache.find(key := (first_call, images.shape, choice.key, out is None, arguments)) if arguments else None
    except (AttributeError, RuntimeError, TypeError):  # an array whose shape is not plain
        arguments = None
    if arguments is None:
        return first_call(images, out, None, *options)
    if call := matching(call, *arrays):
        return call.run(*arrays)
    return first_call(
        images, out, partial(remember, plain_key if plain_key and is_marshallable(options) else key), *options
    )


def read_picture(op: str, picture: Any, mode: str, spec: ImageSpec, cut: Cut) -> tuple[Operand, Cut]:
    """A copy, in `mode`, of as much of a PIL image as the cut reads, and the same cut of that copy."""
    rows, columns = spec.inputs(cut.rows), spec.inputs(cut.columns)
    bands, down = [rows], cut.rows._replace(origin=cut.rows.origin - rows.start)
    skipped_pixels = (cut.rows.step - 1) * len(columns)
    if spec.filter in ("nearest", Resampling.NEAREST) and skipped_pixels * MODES[mode][0] > _FEWEST_SKIPPED_BYTES:
        taps = spec.table(op, replace(spec, cuts=(cut,)).stretches()[0]).table()
        if taps.count.all():
            bands = [range(row, row + 1) for row in (taps.first + cut.rows.origin).tolist()]
            down = Stretch(0, len(bands), len(bands), 0, len(bands), 0.0, 1.0, True)
    across = cut.columns._replace(origin=cut.columns.origin - columns.start)
    return as_operand(op, "image", read_pixels(picture, mode, bands, columns)), cut._replace(rows=down, columns=across)


def check_size(op: str, name: str, shape: Shape, height: int, width: int) -> None:
    if not (0 < height < AXIS_LIMIT and 0 < width < AXIS_LIMIT):
        raise ValueError(f"{op}: {name} has shape {shape}, but its height and width must be at least 1 and below 2**31")


def checked_resample(op: str, name: str, value: Any) -> Resampling:
    if type(value) is Resampling:
        return value
    is_integer = hasattr(value, "__index__") and not (isinstance(value, bool | type) or is_sequence(value))
    if is_integer and 0 <= operator.index(value) < len(Resampling):
        return Resampling(operator.index(value))
    choices = ", ".join(each.name for each in Resampling)
    raise (ValueError if is_integer else TypeError)(f"{op}: {name} {value!r} is not one of cupool.pil's {choices}")
