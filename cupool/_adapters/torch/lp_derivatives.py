"""The derivatives of lp pooling beyond its backward, in operations that have derivatives of their own."""

from __future__ import annotations

import math
from functools import partial

import torch

from ..._base.layout import Shape
from ..._specs.pools import LpPool
from ..._specs.windows import window_counts
from ..lp_windows import ScaledWindows, tap_places


def lp_tangent(spec: LpPool, x: torch.Tensor, tangent: torch.Tensor) -> torch.Tensor:
    """The Jacobian at `x` times `tangent`."""
    p, rank, out_sizes = spec.norm_type, len(spec.kernel_size), _out_sizes(spec, x)
    if math.isinf(p):
        options = spec.kernel_size, spec.stride, (0,) * rank, (1,) * rank, spec.ceil_mode
        magnitudes = x.detach().abs() * math.copysign(1, p)
        _, indices = torch.ops.cupool.max_pool_with_indices(magnitudes, out_sizes, torch.int64, *options)
        chosen: torch.Tensor = torch.ops.cupool.max_pool_select(x.sign() * tangent, indices, out_sizes, *options)
        return chosen
    windows, places = _windows(spec, x)
    sums: torch.Tensor = (windows.jacobian() * _taps(tangent, rank, places)).sum(-2)
    return sums.reshape(*x.shape[:-rank], *out_sizes).to(tangent.dtype)


def lp_curvature(spec: LpPool, x: torch.Tensor, grad_y: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    """The Hessian of ``sum(grad_y * y)`` at `x` times `direction`."""
    if spec.norm_type == 1 or math.isinf(spec.norm_type):
        return torch.zeros_like(direction)
    rank, (windows, places) = len(spec.kernel_size), _windows(spec, x)
    terms: torch.Tensor = windows.curvature(_taps(direction, rank, places)) * _planes(grad_y, rank)[..., None, :]
    sums = terms.new_zeros(*x.shape[:-rank], math.prod(x.shape[-rank:]))
    return sums.index_add(-1, places.reshape(-1), _planes(terms, 2)).reshape(x.shape).to(direction.dtype)


def _out_sizes(spec: LpPool, x: torch.Tensor) -> Shape:
    rank = len(spec.kernel_size)
    return window_counts(x.shape[-rank:], spec.kernel_size, spec.stride, (0,) * rank, (1,) * rank, spec.ceil_mode)


def _windows(spec: LpPool, x: torch.Tensor) -> tuple[ScaledWindows, torch.Tensor]:
    rank = len(spec.kernel_size)
    places, is_inside = tap_places(spec, x.shape[-rank:], _out_sizes(spec, x), partial(torch.arange, device=x.device))
    taps = _taps(x, rank, places)
    return ScaledWindows(torch, spec, taps, taps.detach(), is_inside), places


def _taps(values: torch.Tensor, rank: int, places: torch.Tensor) -> torch.Tensor:
    planes = _planes(values, rank).to(torch.promote_types(values.dtype, torch.float32))
    return planes.index_select(-1, places.reshape(-1)).reshape(*planes.shape[:-1], *places.shape)


def _planes(values: torch.Tensor, rank: int) -> torch.Tensor:
    """Unlike `flatten`, `reshape` serves the batched gradients of torch.autograd."""
    return values.reshape(*values.shape[:-rank], math.prod(values.shape[-rank:]))
