"""What the comparisons of ``cupool check`` share."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._arrays.ndarrays import element_type
from .._base.dtypes import FLOATS, encode
from .._base.layout import Shape

#: A name, and a function that says what is wrong, if anything is.
Comparison = tuple[str, Callable[[], str | None]]


def sample(shape: Shape, dtype: str, is_last: bool) -> NDArray[Any]:
    low, high = (-1, 2) if dtype in FLOATS else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    stored = encode(np.random.default_rng(0).uniform(low, high, math.prod(shape)), dtype)
    values: NDArray[Any] = stored.view(element_type(dtype))
    return np.moveaxis(values.reshape(shape[0], *shape[2:], shape[1]), -1, 1) if is_last else values.reshape(shape)


def difference(actual: NDArray[Any], expected: NDArray[Any], allowed: Any = 0) -> str | None:
    if actual.shape != expected.shape:
        return f"shape {actual.shape}, not {expected.shape}"
    right = np.abs(actual.astype(np.float64) - expected) <= allowed
    if right.all():
        return None
    at = tuple(map(int, np.unravel_index(right.argmin(), right.shape)))
    return f"{actual[at]} at {at}, not {expected[at]}"
