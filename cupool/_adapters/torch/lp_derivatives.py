"""The derivatives of lp pooling beyond its backward: one operator, whose own derivatives are that operator again.

``lp_pool_derivative(x, grad_y, directions, ...)`` differentiates the pool at `x` along each of the stacked
`directions`. With a `grad_y` it gives the gradient of that times `grad_y`.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad

from ..._arrays.tensors import has_derivative
from ..._base.layout import Shape
from ..._specs.pools import LpPool
from ..._specs.windows import window_counts
from ..lp_windows import lp_derivative, tap_places
from .levels import apply_at_level, below_autograd, primals

_NAME = "lp_pool_derivative"
_OPTIONS = "float norm_type, SymInt[] kernel_size, SymInt[] stride, bool ceil_mode"


def lp_tangent(spec: LpPool, x: torch.Tensor, tangent: torch.Tensor) -> torch.Tensor:
    """The Jacobian at `x` times `tangent`."""
    p, rank, out_sizes = spec.norm_type, len(spec.kernel_size), _out_sizes(spec, x)
    if not math.isinf(p):
        return _derivative(spec, x, None, [tangent])
    options = spec.kernel_size, spec.stride, (0,) * rank, (1,) * rank, spec.ceil_mode
    magnitudes = x.detach().abs() * math.copysign(1, p)
    _, indices = torch.ops.cupool.max_pool_with_indices(magnitudes, out_sizes, torch.int64, *options)
    chosen: torch.Tensor = torch.ops.cupool.max_pool_select(x.sign() * tangent, indices, out_sizes, *options)
    return chosen


def lp_curvature(spec: LpPool, x: torch.Tensor, grad_y: torch.Tensor, direction: torch.Tensor) -> torch.Tensor:
    """The Hessian of ``sum(grad_y * y)`` at `x` times `direction`."""
    if spec.norm_type == 1 or math.isinf(spec.norm_type):
        return torch.zeros_like(direction)
    return _derivative(spec, x, grad_y, [direction])


def register(library: torch.library.Library) -> None:
    library.define(f"{_NAME}(Tensor x, Tensor? grad_y, Tensor directions, {_OPTIONS}) -> Tensor")
    library.impl(_NAME, _compute, "CompositeExplicitAutograd")
    library.impl(_NAME, _at_autograd_key, "Autograd", with_keyset=True)
    torch.library.register_fake(f"cupool::{_NAME}", _compute, lib=library)
    torch.library.register_vmap(f"cupool::{_NAME}", _batched, lib=library)


def _derivative(
    spec: LpPool, x: torch.Tensor, grad_y: torch.Tensor | None, directions: Sequence[torch.Tensor]
) -> torch.Tensor:
    stack = torch.stack(list(directions)) if directions else x.new_empty(0, *x.shape)
    options = spec.norm_type, spec.kernel_size, spec.stride, spec.ceil_mode
    result: torch.Tensor = torch.ops.cupool.lp_pool_derivative(x, grad_y, stack, *options)
    return result


def _compute(x: torch.Tensor, grad_y: torch.Tensor | None, directions: torch.Tensor, *options: Any) -> torch.Tensor:
    spec, wide = LpPool(*options), torch.promote_types(x.dtype, torch.float32)
    rank, out_sizes = len(spec.kernel_size), _out_sizes(spec, x)
    places, is_inside = tap_places(spec, x.shape[-rank:], out_sizes, partial(torch.arange, device=x.device))
    planes, *others = (each.flatten(-rank).to(wide) for each in (x, *directions))
    taps, *along = (each.index_select(-1, places.flatten()).unflatten(-1, places.shape) for each in (planes, *others))
    gradients = None if grad_y is None else grad_y.flatten(-rank).to(wide)[..., None, :]
    terms: torch.Tensor = lp_derivative(torch, spec, taps, is_inside, along, gradients)
    if grad_y is None:
        return terms.reshape(*x.shape[:-rank], *out_sizes).to(directions.dtype)
    sums = planes.new_zeros(planes.shape).index_add_(-1, places.flatten(), terms.flatten(-2))
    return sums.reshape(x.shape).to(directions.dtype)


def _batched(info: Any, dimensions: Sequence[int | None], *flat: Any) -> tuple[torch.Tensor, int]:
    """The mapped axis becomes one more batch axis."""

    def moved(tensor: torch.Tensor | None, axis: int | None, place: int) -> torch.Tensor | None:
        if tensor is None:
            return None
        return (tensor.expand(info.batch_size, *tensor.shape) if axis is None else tensor).movedim(axis or 0, place)

    return torch.ops.cupool.lp_pool_derivative(*map(moved, flat, dimensions, (0, 0, 1)), *flat[3:]), 0


def _at_autograd_key(keys: Any, *flat: Any) -> Any:
    tensors, options, below = flat[:3], flat[3:], below_autograd(keys)
    kernel = partial(below, torch.ops.cupool.lp_pool_derivative.default)
    if not any(each is not None and has_derivative(each) for each in tensors):
        return kernel(*flat)
    return apply_at_level(LpPoolDerivative, *tensors, LpPool(*options), lambda *given: kernel(*given, *options))


class LpPoolDerivative(torch.autograd.function._SingleLevelFunction):
    """The operator is linear in `grad_y` and in each direction, and a change of `x` is one more direction."""

    @staticmethod
    def forward(ctx: Any, x: Any, grad_y: Any, directions: Any, spec: LpPool, kernel: Callable[..., Any]) -> Any:
        ctx.spec = spec
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(x, grad_y, directions)
        ctx.save_for_forward(x, grad_y, directions)
        return kernel(x, grad_y, directions)

    @staticmethod
    def backward(ctx: Any, gradient: Any, *_: Any) -> tuple[Any, ...]:
        if gradient is None:
            return (None,) * 5
        x, grad_y, stack = ctx.saved_tensors
        at_x, needs = partial(_derivative, ctx.spec, x), ctx.needs_input_grad
        factor, directions = (gradient, [*stack]) if grad_y is None else (grad_y, [*stack, gradient])
        of_each = [at_x(factor, directions[:j] + directions[j + 1 :]) for j in range(len(stack)) if needs[2]]
        of_x, of_grad_y = at_x(factor, directions) if needs[0] else None, at_x(None, directions) if needs[1] else None
        return of_x, of_grad_y, torch.stack(of_each) if of_each else None, None, None

    @staticmethod
    def jvp(ctx: Any, of_x: Any, of_grad_y: Any, of_stack: Any, *_: Any) -> Any:
        with forward_ad._set_fwd_grad_enabled(True):
            x, grad_y, stack = primals(ctx.saved_tensors)
            at_x, directions = partial(_derivative, ctx.spec, x), [*stack]
            terms = [] if of_x is None else [at_x(grad_y, [*directions, of_x])]
            terms += [] if of_grad_y is None else [at_x(of_grad_y, directions)]
            for j, tangent in enumerate(() if of_stack is None else of_stack):
                terms.append(at_x(grad_y, [*directions[:j], tangent, *directions[j + 1 :]]))
            return sum(terms[1:], terms[0])


def _out_sizes(spec: LpPool, x: torch.Tensor) -> Shape:
    rank = len(spec.kernel_size)
    return window_counts(x.shape[-rank:], spec.kernel_size, spec.stride, (0,) * rank, (1,) * rank, spec.ceil_mode)
