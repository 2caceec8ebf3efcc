"""Floats of unlimited range, as arrays of mantissas and of exponents, in operations that torch and JAX both trace."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

# Up to here a whole power is a product of mantissas, which stays far inside the range of float32.
_LARGEST_MULTIPLIED_EXPONENT = 16
# From here on only an exponent's sign matters.
_LARGEST_EXPONENT = 2.0**64
# A number of so many bits times a whole one of as many is exact in float32.
_HALF_PRECISION_BITS = 12


@dataclass(frozen=True)
class WideFloats:
    """``mantissa * 2 ** exponent``. `xp` is torch or jax.numpy, and the exponents are whole numbers of a float type."""

    xp: Any
    mantissa: Any
    exponent: Any

    @staticmethod
    def of(xp: Any, values: Any, exponent: Any = 0) -> WideFloats:
        """``values * 2 ** exponent``, with mantissas from 1 to 2, so that the logarithm of 1 is exactly 0."""
        mantissa, own = xp.frexp(values)
        return WideFloats(xp, 2 * mantissa, xp.full_like(mantissa, -1) + own + exponent)

    @staticmethod
    def added(terms: list[WideFloats]) -> WideFloats:
        """The terms have one shape."""
        if len(terms) == 1:
            return terms[0]
        xp = terms[0].xp
        stack = WideFloats(xp, xp.stack([each.mantissa for each in terms]), xp.stack([each.exponent for each in terms]))
        total = stack.sum(0)
        return WideFloats(xp, total.mantissa[0], total.exponent[0])

    def __mul__(self, other: WideFloats) -> WideFloats:
        return WideFloats(self.xp, self.mantissa * other.mantissa, self.exponent + other.exponent)

    def __truediv__(self, other: WideFloats) -> WideFloats:
        return WideFloats(self.xp, self.mantissa / other.mantissa, self.exponent - other.exponent)

    def times(self, number: float) -> WideFloats:
        mantissa, exponent = math.frexp(number)
        return WideFloats(self.xp, self.mantissa * mantissa, self.exponent + exponent)

    def __pow__(self, power: float) -> WideFloats:
        """For mantissas near 1. Those that are negative, 0, inf or NaN give what a plain power does."""
        xp, power = self.xp, min(max(power, -_LARGEST_EXPONENT), _LARGEST_EXPONENT)
        if abs(power) <= _LARGEST_MULTIPLIED_EXPONENT and power == int(power):
            return WideFloats(xp, self.mantissa ** int(power), self.exponent * power)
        is_regular = xp.isfinite(self.mantissa) & (self.mantissa != 0)
        size, exponent = xp.where(is_regular, abs(self.mantissa), 1), xp.where(is_regular, self.exponent, 0)
        # The logarithm's absolute error becomes the result's relative one, so its large part is kept exact.
        fraction, bits = math.frexp(power)
        high = math.ldexp(round(fraction * 2**_HALF_PRECISION_BITS), bits - _HALF_PRECISION_BITS)
        large, small = exponent * high, exponent * (power - high) + xp.log2(size) * power
        whole = xp.round(large + small)
        unit = xp.where(is_regular, xp.sign(self.mantissa), self.mantissa)
        return WideFloats(xp, unit**power * xp.exp2((large - whole + small).clip(-1, 1)), whole)

    def where(self, condition: Any, otherwise: int) -> WideFloats:
        xp = self.xp
        return WideFloats(xp, xp.where(condition, self.mantissa, otherwise), xp.where(condition, self.exponent, 0))

    def sum(self, axis: int) -> WideFloats:
        """The axis stays, with the length 1."""
        xp = self.xp
        top = xp.amax(xp.where(self.mantissa == 0, -math.inf, self.exponent), axis=axis, keepdims=True)
        top = xp.where(top == -math.inf, 0, top)
        aligned = self.mantissa * 2.0 ** (self.exponent - top).clip(-self._range // 2, 0)
        return WideFloats.of(xp, aligned.sum(axis=axis, keepdims=True), top)

    def rounded(self) -> Any:
        """As plain floats. Two factors reach the subnormal numbers, and overflow only where the result does."""
        exponent = self.exponent.clip(-2 * self._range, 2 * self._range)
        half = self.xp.floor(exponent / 2)
        return self.mantissa * 2.0**half * 2.0 ** (exponent - half)

    @property
    def _range(self) -> int:
        """Two to this power is a normal number, and so is its reciprocal."""
        return 1 - math.frexp(self.xp.finfo(self.mantissa.dtype).tiny)[1]
