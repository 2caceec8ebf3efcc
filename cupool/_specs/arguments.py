"""Turn the forms in which arguments come into plain values, or say what is wrong with them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, SupportsFloat, SupportsIndex

import numpy as np

from .._base.dtypes import SUMMED
from .._base.limits import AXIS_LIMIT

#: One value for every spatial axis, or one for each.
Sizes = SupportsIndex | Sequence[SupportsIndex]
OptionalSizes = SupportsIndex | Sequence[SupportsIndex | None]
Factors = SupportsFloat | Sequence[SupportsFloat]


def is_sequence(value: Any) -> bool:
    if isinstance(value, (int, float, type)):  # torch.compile cannot ask a symbolic number for an attribute
        return False
    return isinstance(value, (tuple, list, range)) or getattr(value, "ndim", 0) > 0


def per_axis(op: str, name: str, value: Any, rank: int, stretch: bool = False) -> Sequence[Any]:
    """`rank` entries. With `stretch`, a sequence of one stands for all axes, as a lone number does."""
    if not is_sequence(value):
        return (value,) * rank
    if stretch and len(value) == 1:
        return (value[0],) * rank
    if len(value) != rank:
        raise ValueError(f"{op}: {name} {value!r} has {len(value)} entries, but the input has {rank} spatial axes")
    return tuple(value)


def integer(op: str, name: str, entry: Any, lowest: int, whole: Any) -> int:
    """Check one entry of an argument. An error shows the `whole` argument."""
    if type(entry).__name__ == "SymInt":  # torch's symbolic size: a comparison would tie a graph to its value
        return entry  # type: ignore[no-any-return]
    if type(entry) is not int:
        try:
            if isinstance(entry, bool):
                raise TypeError
            entry = operator.index(entry)
        except TypeError:
            raise TypeError(f"{op}: {name} {whole!r} must be made of integers, not {type(entry).__name__}") from None
    if not lowest <= entry < AXIS_LIMIT:
        rule = f"at least {lowest}" if entry < lowest else "below 2**31"
        raise ValueError(f"{op}: {name} {whole!r} must be {rule}")
    return entry  # type: ignore[no-any-return]


def integers(op: str, name: str, value: Any, rank: int, lowest: int, stretch: bool = False) -> tuple[int, ...]:
    return tuple([integer(op, name, entry, lowest, value) for entry in per_axis(op, name, value, rank, stretch)])


def real(op: str, name: str, entry: Any, whole: Any) -> float:
    """As `integer`. A huge int becomes a huge float, which the caller's range check then names."""
    if isinstance(entry, float):
        return float(entry)
    if isinstance(entry, int) and not isinstance(entry, bool):
        return float(max(min(entry, 2**1000), -(2**1000)))
    if isinstance(entry, (bool, str, bytes, complex, type)) or not hasattr(entry, "__float__") or is_sequence(entry):
        raise TypeError(f"{op}: {name} {whole!r} must be made of real numbers, not {type(entry).__name__}")
    return float(entry)


def positive_floats(op: str, name: str, value: Any, rank: int) -> tuple[float, ...]:
    numbers = tuple([real(op, name, entry, value) for entry in per_axis(op, name, value, rank)])
    for number in numbers:
        if not 0 < number < math.inf:
            raise ValueError(f"{op}: {name} {value!r} must be positive and finite")
    return numbers


def flag(op: str, name: str, value: Any) -> bool:
    if value is True or value is False:
        return value
    if isinstance(value, np.bool_ | np.integer | int) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{op}: {name} {value!r} must be True or False")


def dtype_name(op: str, dtype: Any, choices: Sequence[str] | None = None) -> str:
    """The name of a dtype of NumPy's or torch's, or of a string. It must be among the `choices`, if there are any."""
    name: str | None = str(dtype).removeprefix("torch.")
    if name not in SUMMED:
        try:
            name = None if dtype is None else np.dtype(dtype).name
        except (TypeError, ValueError):
            name = None
    if name is None or (choices and name not in choices):
        raise TypeError(f"{op}: dtype {dtype!r} is not one of {', '.join(choices or SUMMED)}")
    return name


def scaled(size: int, factor: float) -> int:
    """`math.trunc`, unlike `int`, keeps a symbolic size symbolic; unlike `math.floor`, torch can save it."""
    return math.trunc(size * factor)
