"""The derivatives of lp pooling with a finite p, of any order, in operations that torch and JAX both trace.

They come from a closed form, and are not differentiated in turn: the factors of the chain rule leave the range of a
float long before their product does. Each window is divided by the magnitude of its largest term's input. Since
overlapping windows give an input different scales, the arrays here have an element for each tap of each window:
(*batch, taps, windows).
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

from .._base.layout import Shape
from .._specs.pools import LpPool
from .wide_floats import WideFloats

_Block = tuple[int, ...]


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


def lp_derivative(xp: Any, spec: LpPool, taps: Any, is_inside: Any, directions: Sequence[Any], grad_y: Any) -> Any:
    """The derivative of each window's result along all the `directions`, as (*batch, 1, windows).

    With a `grad_y` of that shape, it is the gradient of that times `grad_y`, for each tap. `xp` is torch or jax.numpy,
    and the input's `taps` and the directions are taken at the `tap_places`.

    The result is ``total ** (1 / p)`` with ``total = weight * sum(x ** p)``. By Faa di Bruno's formula, its derivative
    has a term for each partition of the directions into blocks, in which each block differentiates one factor `total`.
    A gradient is one more direction, whose block is not summed over the taps.
    """
    p, order = spec.norm_type, len(directions) + (grad_y is not None)
    extreme = (xp.amax if p > 0 else xp.amin)(abs(taps), -2)[..., None, :]
    scale = WideFloats.of(xp, xp.where((extreme > 0) & (extreme < math.inf), extreme, 1))
    counts = is_inside & (extreme != 0)  # A window whose result is 0 because its inputs are has no derivative.
    ratios = (WideFloats.of(xp, taps) / scale).where(counts, 1)
    weight = math.prod(spec.kernel_size) / (xp.zeros_like(extreme) + is_inside.sum(0))
    weights = WideFloats(xp, xp.where(counts, weight, 0), 0)
    total = (weights * ratios**p).sum(-2)
    factors = [WideFloats.of(xp, each) for each in directions]

    @cache
    def slopes(count: int) -> WideFloats:
        """That derivative of the terms of `total`, divided by p."""
        return (weights * ratios ** (p - count)).times(math.prod(p - j for j in range(1, count)))

    @cache
    def of_block(block: _Block) -> WideFloats:
        product = math.prod((factors[j] for j in block if j < len(factors)), start=slopes(len(block)))
        return product if len(factors) in block else product.sum(-2)

    @cache
    def of_root(count: int) -> WideFloats:
        """That derivative of the root, times p for each."""
        power = (total ** (1 / p - count)).where(total.mantissa != 0, 0)
        return power.times(math.prod(1 - j * p for j in range(1, count)))

    # A whole power's derivatives end, and so do those of a whole root. At 0 their formula would give 0 times inf.
    terms = [
        math.prod(map(of_block, blocks), start=of_root(len(blocks)))
        for blocks in _partitions(order)
        if all(j != p for block in blocks for j in range(1, len(block)))
        and all(j * p != 1 for j in range(1, len(blocks)))
    ]
    if not terms:
        return xp.zeros_like(extreme if grad_y is None else taps)
    result = WideFloats.added(terms) * scale ** (1 - order)
    return (result if grad_y is None else result * WideFloats.of(xp, grad_y)).rounded()


def _partitions(count: int) -> Iterator[tuple[_Block, ...]]:
    """Each way to split ``range(count)`` into blocks."""
    if count == 0:
        yield ()
        return
    for blocks in _partitions(count - 1):
        yield (*blocks, (count - 1,))
        for at, block in enumerate(blocks):
            yield (*blocks[:at], (*block, count - 1), *blocks[at + 1 :])
