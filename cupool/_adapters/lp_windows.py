"""The Jacobian of lp pooling with a finite p, in operations that torch and JAX both trace and differentiate.

With ``s = weight * sum(x ** p)`` over a window, its entry for a tap is ``weight * s ** (1 / p - 1) * x ** (p - 1)``.
That does not change if the window is scaled, so each is divided by the magnitude of its largest term's input. No power
then leaves the range of its type, nor does one that differentiation makes of it. Since overlapping windows give an
input different scales, the arrays here have an element for each tap of each window: (*batch, taps, windows).
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from .._base.layout import Shape
from .._specs.pools import LpPool

# Up to here a whole exponent is given as an int. JAX's derivatives of x ** 2.0 are NaN at 0 from the third on.
_LARGEST_INT_EXPONENT = 16


def tap_places(spec: LpPool, in_sizes: Shape, out_sizes: Shape, arange: Callable[[int], Any]) -> tuple[Any, Any]:
    """Each tap's flat index in a plane, and whether it is inside. One beyond an axis's end names the last element."""
    places = arange(1)[:, None]
    is_inside = places == 0
    for size, stride, in_size, out_size in zip(spec.kernel_size, spec.stride, in_sizes, out_sizes, strict=True):
        at = arange(min(size, in_size))[:, None, None] + arange(out_size) * stride
        shape = places.shape[0] * at.shape[0], places.shape[1] * out_size
        places = (places[:, None, :, None] * in_size + at.clip(max=in_size - 1)).reshape(shape)
        is_inside = (is_inside[:, None, :, None] & (at < in_size)).reshape(shape)
    return places, is_inside


class ScaledWindows:
    """`xp` is torch or jax.numpy, `taps` the input at the `tap_places`, and `detached` the same with no derivative."""

    def __init__(self, xp: Any, spec: LpPool, taps: Any, detached: Any, is_inside: Any) -> None:
        p = self._p = spec.norm_type
        extreme = (xp.amax if p > 0 else xp.amin)(abs(detached), -2)[..., None, :]
        scale = xp.where((extreme > 0) & (extreme < math.inf), extreme, 1)
        # XLA divides by way of a reciprocal, which it flushes to 0 for the largest floats. A quarter of them is safe.
        self._shrink = xp.where(scale > 1, 0.25, xp.ones_like(scale))
        self._shrunk_scale = scale * self._shrink
        counts = is_inside & (extreme != 0)  # A window whose result is 0 because its inputs are has no derivative.
        self._ratios = xp.where(counts, self._scaled(taps), 1)
        weight = math.prod(spec.kernel_size) / (xp.zeros_like(extreme) + is_inside.sum(0))
        self._weights = xp.where(counts, weight, 0)
        total = _sum(self._weights * _power(self._ratios, p))
        self._total = xp.where(total == 0, 1, total)
        self._outer = xp.where(total == 0, 0, _power(self._total, 1 / p - 1))

    def jacobian(self) -> Any:
        return self._outer * self._weights * _power(self._ratios, self._p - 1)

    def curvature(self, direction: Any) -> Any:
        """Each window's Hessian times its taps of a direction."""
        slopes = _power(self._ratios, self._p - 1)
        own = _power(self._ratios, self._p - 2) * direction
        shared = slopes * (_sum(self._weights * slopes * direction) / self._total)
        return self._scaled((self._p - 1) * self._outer * self._weights * (own - shared))

    def _scaled(self, values: Any) -> Any:
        return values * self._shrink / self._shrunk_scale


def _sum(values: Any) -> Any:
    return values.sum(-2)[..., None, :]


def _power(values: Any, exponent: float) -> Any:
    is_whole = abs(exponent) <= _LARGEST_INT_EXPONENT and exponent == int(exponent)
    return values ** (int(exponent) if is_whole else exponent)
