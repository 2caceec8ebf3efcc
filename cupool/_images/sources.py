"""Images as operands, and the running of a step on them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._arrays import Operand, as_operand, is_of
from .._backends.images import MOST_CHANNELS
from .._backends.interface import Array, Step
from .._backends.native import borrow_threads
from .._base.limits import AXIS_LIMIT

_MODES = ("L", "LA", "RGB", "RGBA")


def is_pil_image(value: Any) -> bool:
    return is_of(value, "PIL.Image", "Image")


def checked_image(op: str, name: str, value: Any) -> Operand:
    """A PIL image becomes an (H, W, C) NumPy array."""
    if is_pil_image(value):
        if value.mode not in _MODES:
            raise ValueError(f"{op}: {name} has mode {value.mode!r}, not one of {', '.join(_MODES)}; convert it first")
        value = np.atleast_3d(np.asarray(value))
    image = as_operand(op, name, value)
    if image.dtype != "uint8":
        raise TypeError(f"{op}: {name} has dtype {image.dtype}, but must have uint8")
    return image


def check_sizes(op: str, name: str, shape: Sequence[int], height: int, width: int, channels: int) -> None:
    if not 1 <= channels <= MOST_CHANNELS:
        raise ValueError(f"{op}: {name} has shape {shape}, but its last axis must be 1 to {MOST_CHANNELS} channels")
    if not (0 < height < AXIS_LIMIT and 0 < width < AXIS_LIMIT):
        raise ValueError(f"{op}: {name} has shape {shape}, but its height and width must be at least 1 and below 2**31")


def run_step(leader: Operand, step: Step, source: Any, target: Array) -> None:
    """With the threads and the allocator of the leader's library, whose stream is current."""
    scratch = leader.empty((step.scratch_size,), (0,), "uint8").array if step.scratch_size else None
    if not isinstance(source, list):
        addresses = [each if leader.device is None else each.data.ptr for each in (source, target)]
        step.run(*addresses, None, leader.context_reader()())
        return
    borrow_threads(leader.context_reader()() if leader.device is None else 0)
    try:
        step.run(source, target, scratch)
    finally:
        borrow_threads(0)
