"""The derivatives of lp pooling beyond its backward, put together from the linear and max operators.

With S the windows' sums and ``s = S(x ** p)``, the Jacobian is ``diag(s ** (1 / p - 1)) S diag(x ** (p - 1))``.
"""

from __future__ import annotations

import math

import torch

from ..._specs.pools import LpPool
from ..._specs.windows import window_counts
from .operators import order_of


class _Sums:
    def __init__(self, spec: LpPool, x: torch.Tensor) -> None:
        kernel_size, stride, ceil_mode = spec.kernel_size, spec.stride, spec.ceil_mode
        rank = len(kernel_size)
        self._in_sizes, self._order, self._count = x.shape[-rank:], order_of(x), math.prod(kernel_size)
        self.windows = kernel_size, stride, (0,) * rank
        self.out_sizes = window_counts(self._in_sizes, *self.windows, (1,) * rank, ceil_mode)
        self._options = *self.windows, ceil_mode, True, None

    def __call__(self, values: torch.Tensor) -> torch.Tensor:
        mean: torch.Tensor = torch.ops.cupool.avg_pool(values, self.out_sizes, *self._options)
        return mean * self._count

    def transposed(self, values: torch.Tensor) -> torch.Tensor:
        spread: torch.Tensor = torch.ops.cupool.avg_pool_backward(values, self._in_sizes, self._order, *self._options)
        return spread * self._count


def lp_tangent(spec: LpPool, x: torch.Tensor, tangent: torch.Tensor) -> torch.Tensor:
    """The Jacobian at `x` times `tangent`."""
    p, sums = spec.norm_type, _Sums(spec, x)
    if math.isinf(p):
        options = *sums.windows, (1,) * len(spec.kernel_size), spec.ceil_mode
        magnitudes = x.detach().abs() * math.copysign(1, p)
        _, indices = torch.ops.cupool.max_pool_with_indices(magnitudes, sums.out_sizes, torch.int64, *options)
        chosen: torch.Tensor = torch.ops.cupool.max_pool_select(x.sign() * tangent, indices, sums.out_sizes, *options)
        return chosen
    x = _widened(x)
    return (_power_or_zero(sums(x**p), 1 / p - 1) * sums(x ** (p - 1) * tangent)).to(tangent.dtype)


def lp_curvature(spec: LpPool, x: torch.Tensor, grad_y: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    """The Hessian of ``sum(grad_y * y)`` at `x` times `direction`."""
    p = spec.norm_type
    if p == 1 or math.isinf(p):
        return torch.zeros_like(direction)
    sums = _Sums(spec, x)
    x = _widened(x)
    total, slopes = sums(x**p), x ** (p - 1)
    own = x ** (p - 2) * direction * sums.transposed(grad_y * _power_or_zero(total, 1 / p - 1))
    shared = slopes * sums.transposed(grad_y * _power_or_zero(total, 1 / p - 2) * sums(slopes * direction))
    return ((p - 1) * (own - shared)).to(direction.dtype)


def _widened(x: torch.Tensor) -> torch.Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _power_or_zero(values: torch.Tensor, exponent: float) -> torch.Tensor:
    is_zero = values == 0
    return torch.where(is_zero, 0, torch.where(is_zero, 1, values) ** exponent)
