"""What the sums along any axes share: their dtypes, their borders, and inputs that are missing."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from .._base.dtypes import COMPLEX, COPIED, FLOATS, SUMMED, holds, limits
from .._tables.borders import MODES
from .arguments import real
from .axes import one_for_each
from .spec import PIECEWISE_LINEAR, Aux, OptionalReals, Role, Spec


class AnyDtypeSums(Spec):
    """Each subclass declares these three as fields itself, since their places in its operator's schema differ."""

    in_dtype: str
    out_dtype: str  # with `in_dtype`, empty where the result has the input's dtype
    fill: tuple[float, ...] | None

    def input_dtypes(self) -> Sequence[str]:
        return SUMMED

    def conversion(self) -> tuple[str, str] | None:
        return (self.in_dtype, self.out_dtype) if self.out_dtype else None

    def linear_part(self) -> Spec:
        return self if self.fill is None else replace(self, fill=None)  # type: ignore[call-arg]


@dataclass(frozen=True)
class MaskedSpec(Spec):
    """Leaves out the inputs that equal `nodata`. Its derivatives read the input to find them, and are linear."""

    adjoints = PIECEWISE_LINEAR
    reads: ClassVar[Mapping[Role, Aux]] = dict.fromkeys(
        [Role.BACKWARD, Role.SELECT], Aux("x", has_input_shape=True, holds_indices=False)
    )
    #: Whether the weights of the valid inputs are divided by their sum.
    renormalises: ClassVar[bool] = True

    # A float and, of a 64-bit integer, the remainder that the float cannot hold. None stands for NaN.
    nodata: OptionalReals = None

    @property
    def missing(self) -> float:
        """The value of `nodata`."""
        value, *remainder = self.nodata or (math.nan,)
        return int(value) + int(remainder[0]) if remainder else value

    def linear_part(self) -> Spec:
        """The fill stays, since it decides whether a border's weight counts. The derivatives never add it."""
        return self

    def check_dtype(self, op: str, name: str, dtype: str) -> None:
        super().check_dtype(op, name, dtype)
        if dtype in COMPLEX:
            raise TypeError(
                f"{op}: nodata cannot be used with dtype {dtype}; pass the real and imaginary parts in turn"
            )
        if not holds(dtype, self.missing):
            raise ValueError(
                f"{op}: nodata {self.missing!r} is no value of {dtype}, the dtype of {name}; "
                "pass the value that marks its gaps, or None"
            )
        check_conversion(op, dtype, result := self.result_dtype(dtype), only_copies=True)
        if not holds(result, self.missing):
            raise ValueError(
                f"{op}: nodata {self.missing!r} is no value of {result}, the result's dtype; pass a dtype that holds it"
            )


def nodata_field(op: str, nodata: Any) -> tuple[float, ...]:
    value = real(op, "nodata", int(nodata) if isinstance(nodata, (bool, np.bool_)) else nodata, nodata)
    if isinstance(nodata, (int, np.integer)) and 2**53 < abs(value) <= 2**64:
        return value, float(int(nodata) - int(value))
    return (canonical(value),)


def canonical(value: Any) -> Any:
    """A tuple finds a NaN equal only to the very same object, so all specs share one, and caches can find them."""
    return math.nan if isinstance(value, float) and value != value else value


def border_field(op: str, border: Any, count: int) -> str:
    """The borders of `count` axes, joined by commas, since an operator's schema has no default for a list of names."""
    modes = one_for_each(op, "border", border, count)
    for mode in modes:
        if not isinstance(mode, str):
            raise TypeError(f"{op}: border {border!r} must be made of names; pass a value as fill, with 'constant'")
        if mode not in MODES:
            raise ValueError(f"{op}: border {mode!r} is not one of {', '.join(MODES)}, which are as in numpy.pad")
    return ",".join(modes) if len(set(modes)) > 1 else modes[0]


def borders_of(op: str, field: str, count: int) -> Sequence[str]:
    modes = one_for_each(op, "border", field.split(",") if "," in field else field, count)
    border_field(op, modes, count)
    return modes


def fill_field(op: str, name: str, fill: Any, is_used: bool) -> tuple[float, ...] | None:
    """The real and imaginary parts, or None for zero."""
    if isinstance(fill, (complex, np.complexfloating)):
        parts = float(fill.real), float(fill.imag)
    else:
        parts = real(op, name, int(fill) if isinstance(fill, (bool, np.bool_)) else fill, fill), 0.0
    return (canonical(parts[0]), canonical(parts[1])) if is_used and (parts[0] != 0 or parts[1] != 0) else None


def fill_of(op: str, name: str, field: tuple[float, ...] | None, result_dtype: str) -> complex:
    value, imaginary = (*(field or ()), 0.0, 0.0)[:2]
    if result_dtype in COMPLEX:
        return complex(value, imaginary) if imaginary else value
    if imaginary:
        raise TypeError(f"{op}: {name} {complex(value, imaginary)} is complex, but the array is real")
    if result_dtype not in FLOATS and not limits(result_dtype)[0] <= value <= float(limits(result_dtype)[1]):
        raise ValueError(
            f"{op}: {name} {value!r} is outside the range of {result_dtype}, the result's dtype; ask for a float result"
        )
    return value


def check_conversion(op: str, source: str, target: str, only_copies: bool = False) -> None:
    if target not in (choices := tuple(COMPLEX) if source in COMPLEX else COPIED):
        raise TypeError(f"{op}: dtype {target} is neither that of x nor one of {', '.join(choices)}; convert x first")
    if target == "bool" and not (source == "bool" and only_copies):
        raise TypeError(
            f"{op}: the result would have dtype bool, which cannot hold a mean; pass dtype='float32' and compare that"
        )
