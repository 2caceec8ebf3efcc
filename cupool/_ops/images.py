"""What the functions on whole images share: the way of a call, and the checks of its images."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Operand, is_of
from .._backends import choice
from .._backends.images import MOST_CHANNELS
from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._engine.cache import cache
from .._engine.calls import matching, remember
from .._specs.arguments import is_sequence
from .._tables.pillow import Resampling
from .keys import typed_key

_MODES = ("L", "LA", "RGB", "RGBA")


def call_on_images(first_call: Callable[..., Any], images: Any, options: tuple[Any, ...], out: Any = None) -> Any:
    """``first_call(images, out, keep, *options)``, unless the cache knows a call on an array like `images`."""
    torch = sys.modules.get("torch")
    if torch and torch.compiler.is_dynamo_compiling():
        return torch.compiler.disable(call_on_images)(first_call, images, options, out)
    arguments = typed_key(options, {}) if hasattr(images, "strides") or hasattr(images, "stride") else None
    try:
        call = cache.find(key := (first_call, images.shape, choice.key, out is None, arguments))
    except (AttributeError, RuntimeError, TypeError):  # a list, or an array whose shape is not plain
        arguments = None
    if arguments is None:
        return first_call(images, out, None, *options)
    arrays = (images,) if out is None else (images, None, out, None)
    call = matching(call, *arrays)
    return call.run(*arrays) if call else first_call(images, out, partial(remember, key), *options)


def is_pil_image(value: Any) -> bool:
    return is_of(value, "PIL.Image", "Image")


def as_array(op: str, name: str, value: Any) -> Any:
    """A PIL image becomes an (H, W, C) NumPy array."""
    if not is_pil_image(value):
        return value
    if value.mode not in _MODES:
        raise ValueError(f"{op}: {name} has mode {value.mode!r}, not one of {', '.join(_MODES)}; convert it first")
    return np.atleast_3d(np.asarray(value))


def check_image(op: str, name: str, image: Operand, batch_shape: Shape) -> None:
    _, height, width, channels = batch_shape
    if image.dtype != "uint8":
        raise TypeError(f"{op}: {name} has dtype {image.dtype}, but must have uint8")
    if not 1 <= channels <= MOST_CHANNELS:
        raise ValueError(
            f"{op}: {name} has shape {image.shape}, but its last axis must be 1 to {MOST_CHANNELS} channels"
        )
    if not (0 < height < AXIS_LIMIT and 0 < width < AXIS_LIMIT):
        raise ValueError(
            f"{op}: {name} has shape {image.shape}, but its height and width must be at least 1 and below 2**31"
        )


def checked_resample(op: str, name: str, value: Any) -> Resampling:
    is_integer = hasattr(value, "__index__") and not (isinstance(value, bool | type) or is_sequence(value))
    if is_integer and 0 <= operator.index(value) < len(Resampling):
        return Resampling(operator.index(value))
    choices = ", ".join(each.name for each in Resampling)
    raise (ValueError if is_integer else TypeError)(f"{op}: {name} {value!r} is not one of cupool.pil's {choices}")
