"""Element types, by name, since NumPy has no bfloat16 of its own."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOATS = ("float16", "bfloat16", "float32", "float64")
AVERAGED = (*FLOATS, "uint8", "uint16", "int16")
COMPARED = (*AVERAGED, "int8", "int32", "uint32", "int64", "uint64")
COPIED = (*COMPARED, "bool")

#: The type of the indices that callers get and give: flat, within the spatial axes of one channel.
FLAT_INDEX = "int64"

#: float32 holds every whole number up to this.
LARGEST_EXACT_FLOAT32 = 2**24

#: The NumPy type that holds each type's bits.
STORAGE: dict[str, np.dtype[Any]] = {name: np.dtype("uint16" if name == "bfloat16" else name) for name in COPIED}


def sum_type(dtype: str) -> str:
    """The type in which sums of `dtype` are kept, also between passes."""
    return "float64" if dtype == "float64" else "float32"


def peak(dtype: str) -> int:
    """The largest magnitude of an integer type, rounded up to a power of two. It is 0 for the floats."""
    storage = STORAGE[dtype]
    return 0 if dtype in FLOATS else 1 << 8 * storage.itemsize - (storage.kind == "i")


def position_type(count: int) -> str:
    """The smallest type for positions in windows of `count` taps. Being unsigned tells it from `FLAT_INDEX`."""
    return "uint8" if count <= 2**8 else "uint16" if count <= 2**16 else "uint32" if count <= 2**32 else "uint64"


def decode(stored: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Elements of `dtype` as a type that NumPy can compute with."""
    if dtype == "bfloat16":
        return (stored.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return stored


def encode(values: NDArray[Any], dtype: str) -> NDArray[Any]:
    """Round floats to the nearest element of `dtype`, ties to even; integers are clipped, and a NaN becomes 0."""
    storage = STORAGE[dtype]
    if dtype == "bfloat16":
        bits = values.astype(np.float32).view(np.uint32)
        rounded = (bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.where(np.isnan(values), 0x7FC0, rounded).astype(storage)
    if storage.kind in "iu":
        limits = np.iinfo(storage)
        values = np.rint(values).clip(limits.min, limits.max)
        values[values != values] = 0
    return values.astype(storage, copy=False)
