"""Element types, by name, since NumPy has no bfloat16 of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

FLOATS = ("float16", "bfloat16", "float32", "float64")
AVERAGED = (*FLOATS, "uint8", "uint16", "int16")
COMPARED = (*AVERAGED, "int8", "int32", "uint32", "int64", "uint64")
COPIED = (*COMPARED, "bool")
#: Each complex type, with the type of its two parts.
COMPLEX = {"complex64": "float32", "complex128": "float64"}
#: The dtypes of the sums along any axes. Lowering brings them down to `AVERAGED`.
SUMMED = (*COPIED, *COMPLEX)
DIFFERENTIABLE = (*FLOATS, *COMPLEX)

# float32 holds neither every value of these nor, for complex128, of its parts.
_WIDE = ("float64", "complex128", "int32", "uint32", "int64", "uint64")
# A number of this magnitude rounds to inf.
_OVERFLOW = {"float16": 65520.0, "bfloat16": 2.0**128 - 2.0**119, "float32": 2.0**128 - 2.0**103, "float64": math.inf}

#: The type of the indices that callers get and give: flat, within the spatial axes of one channel.
FLAT_INDEX = "int64"

#: float32 holds every whole number up to this.
LARGEST_EXACT_FLOAT32 = 2**24

#: The NumPy type that holds each type's bits.
STORAGE: dict[str, np.dtype[Any]] = {name: np.dtype("uint16" if name == "bfloat16" else name) for name in SUMMED}


def sum_type(source: str, target: str | None = None) -> str:
    """The type in which sums are kept, also between passes, on their way from one dtype to the same or another."""
    return "float64" if source in _WIDE or target in _WIDE else "float32"


def limits(dtype: str) -> tuple[int, int]:
    """The lowest and the highest value of an integer type or of bool."""
    if dtype == "bool":
        return 0, 1
    bits = int(dtype.removeprefix("u").removeprefix("int"))
    return (0, 2**bits - 1) if dtype.startswith("u") else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def holds(dtype: str, number: float) -> bool:
    """Whether a number is a value of a real `dtype` or, for a float, rounds to one without overflow."""
    if number != number:  # torch.compile cannot compare a NaN with a number that it has made symbolic.
        return dtype in FLOATS
    if dtype in FLOATS:
        return not _OVERFLOW[dtype] <= abs(number) < math.inf
    return limits(dtype)[0] <= number <= limits(dtype)[1] and number == int(number)


def stored(number: float, dtype: str) -> NDArray[Any]:
    """An array of one element. An integer type must hold the number."""
    if dtype not in FLOATS:
        return np.array([int(number)], STORAGE[dtype])
    with np.errstate(over="ignore"):
        return encode(np.array([number], np.float64), dtype)


def padded_type(source: str, target: str, fills: Sequence[float]) -> str:
    """The real type in which to pad an array with constants: its own, unless the result would show their rounding."""
    if source not in FLOATS:
        return source if all(holds(source, fill) for fill in fills) else "float64"
    are_exact = all(fill != fill or float(decode(stored(fill, source), source)[0]) == fill for fill in fills)
    return source if are_exact or source == target else sum_type(source, target)


def peak(dtype: str) -> int:
    """The largest magnitude of an integer type, rounded up to a power of two. It is 0 for floats and complex types."""
    storage = STORAGE[dtype]
    return 0 if dtype in DIFFERENTIABLE else 1 << 8 * storage.itemsize - (storage.kind == "i")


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
