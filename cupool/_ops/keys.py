"""A call's arguments as part of a cache key.

A tuple would not do: it takes no list, and cannot tell 2 from 2.0 or True, of which an op may refuse some. `marshal`
can, and is the fastest way to do so, but it serves only plain values.
"""

from __future__ import annotations

from collections.abc import Iterable
from enum import Enum
from typing import Any

import numpy as np

from .._arrays import is_of
from .._tables.filters import Filter

#: The last version of marshal's format in which equal values have equal bytes.
MARSHAL_VERSION = 2

_PLAIN = frozenset([int, float, bool, str, type(None)])
_IMMUTABLE = _PLAIN | {type, complex, Filter, *(np.dtype(code).type for code in "?bhilqBHILQefd")}
# An array of more elements is data, not an option.
_LARGEST_ARRAY = 64


def is_marshallable(value: Any) -> bool:
    """Whether `marshal` tells this from every other value. It writes NumPy's numbers as mere bytes."""
    if type(value) in (tuple, list, dict):
        return all(map(is_marshallable, value.values() if type(value) is dict else value))
    return type(value) in _PLAIN


def typed_key(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...] | None:
    """For other arguments, each value with its type. None where one of them may change, as a tensor can."""
    try:
        return (_typed(args), *kwargs, _typed(kwargs.values())) if kwargs else _typed(args)
    except TypeError:
        return None


def _typed(values: Iterable[Any]) -> tuple[Any, ...]:
    key: list[Any] = []
    for value in values:
        kind = type(value)
        if kind in _IMMUTABLE:
            key += kind, value if value == value else "nan"  # No NaN would equal the one in an earlier key.
        elif isinstance(value, tuple | list):
            key += kind, _typed(value)
        elif kind is np.ndarray and value.size <= _LARGEST_ARRAY and value.dtype.kind in "biuf":
            key += kind, (value.dtype, value.shape, value.tobytes())
        elif isinstance(value, np.dtype | Enum) or is_of(value, "torch", "dtype"):
            key += kind, value
        else:
            raise TypeError
    return tuple(key)
