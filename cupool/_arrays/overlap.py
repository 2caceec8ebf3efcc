"""Whether writing one array could change another, or itself."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .operand import Operand

# Candidates for a shared address that NumPy may try. Slices and transposes of one buffer need a handful.
_EFFORT: Any = 100_000


def overlap(first: Operand, second: Operand) -> bool:
    """Whether two arrays on one device may share a byte. Interleaved views that share none do not."""
    try:
        return bool(np.shares_memory(_addresses(first), _addresses(second), _EFFORT))
    except np.exceptions.TooHardError:
        return True


def overlaps_itself(operand: Operand) -> bool:
    """Whether two elements may have one address: false where each axis steps over all the finer ones."""
    if 0 in operand.shape:
        return False
    span = 0
    for stride, size in sorted(zip(map(abs, operand.strides), operand.shape, strict=True)):
        if size > 1 and stride <= span:
            return True
        span += stride * (size - 1)
    return False


def _addresses(operand: Operand) -> NDArray[Any]:
    """A NumPy array at the operand's addresses. For CUDA memory it is good only for comparing them."""
    array = operand.array
    if isinstance(array, np.ndarray):
        return array
    if array.size == 0:
        return np.empty(0)
    interface = {
        "version": 3,
        "data": (operand.address, True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))
