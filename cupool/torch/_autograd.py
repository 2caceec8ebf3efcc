"""Derivatives of the operators, in reverse and forward mode. Each is an operator again, so any order follows.

The rules sit at the dispatcher's autograd key, where torch has those of its own operators, and so serve every level of
`torch.func` too. `torch.library.register_autograd` has no forward mode, and would let `torch.func.jvp` give zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from .._backends import backend_for, using
from .._backends.interface import Backend
from .._base.dtypes import FLOATS, position_type
from .._base.layout import Order, Shape
from ._lp_derivatives import lp_curvature, lp_tangent
from ._operators import LIBRARY, OPERATORS, Arguments, Operator, order_of
from ._tensor import has_derivative

Kernel = Callable[[Operator, Arguments], Any]


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether nothing traces, transforms or subclasses the tensor, so that the dispatcher would add only time."""
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and torch._C._has_storage(tensor)
        and not tensor.is_meta
        and not torch._is_functional_tensor(tensor)
        and is_eager()
    )


def is_eager() -> bool:
    return not (_len_torch_dispatch_stack() or _are_functorch_transforms_active() or _is_tracing())


def invoke(operator: Operator, arguments: Arguments, op: str | None = None) -> Any:
    if is_plain(arguments.source) and (arguments.third is None or is_plain(arguments.third)):
        return differentiably(partial(Operator.compute, op=op), operator, arguments)
    return operator.overload(*operator.flatten(arguments))


def differentiably(kernel: Kernel, operator: Operator, arguments: Arguments) -> Any:
    source, third, size, _, options = arguments
    if not (has_derivative(source) or (third is not None and has_derivative(third))):
        return kernel(operator, arguments)
    if operator.family.taps is None or operator.role != "forward":
        return _Derivative.apply(source, third, kernel, operator, arguments)
    taps = operator.family.taps(tuple(source.shape[-len(size) :]), tuple(size), *options)
    positions = getattr(torch, position_type(taps if type(taps) is int else 2**64))
    operator = OPERATORS[operator.family.name, "with_indices"]
    return _Derivative.apply(source, None, kernel, operator, arguments._replace(detail=positions))[0]


class _Call(NamedTuple):
    """What the derivatives need of a call, apart from tensors."""

    operator: Operator
    size: Sequence[int]
    detail: Any
    options: tuple[Any, ...]
    source_size: Shape
    source_order: Order
    backend: Backend | None  # on the CPU


class _Derivative(_SingleLevelFunction):
    apply: ClassVar[Callable[..., Any]]

    @staticmethod
    def forward(
        ctx: Any, source: torch.Tensor, third: Any, kernel: Kernel, operator: Operator, arguments: Arguments
    ) -> Any:
        result = kernel(operator, arguments)
        _, _, size, detail, options = arguments
        backend = backend_for(None) if source.is_cpu else None
        ctx.call = _Call(operator, size, detail, options, tuple(source.shape)[-len(size) :], order_of(source), backend)
        ctx.set_materialize_grads(False)
        if operator.role == "with_indices":
            third = result[1]
            ctx.mark_non_differentiable(third)
        elif not result.is_floating_point():  # a resize to integers
            ctx.mark_non_differentiable(result)
        if third is not None or operator.family.kind == "lp":
            kept = third, source if operator.family.kind == "lp" else None
            ctx.save_for_backward(*kept)
            ctx.save_for_forward(*kept)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None, *_: Any) -> tuple[Any, ...]:
        if gradient is None:
            return (None,) * 5
        call = ctx.call
        with using(call.backend) if call.backend and call.backend is not backend_for(None) else nullcontext():
            return *_gradients(call, gradient, *ctx.saved_tensors), None, None, None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor | None, third_tangent: torch.Tensor | None, *_: Any) -> Any:
        # torch turns forward mode off in here, which would hide this from the levels of an outer jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            kept = [
                forward_ad.unpack_dual(t).primal if t is not None and t.is_floating_point() else t
                for t in ctx.saved_tensors
            ]
            result = _tangent(ctx.call, tangent, third_tangent, *kept)
        return (result, None) if ctx.call.operator.role == "with_indices" else result


def _gradients(call: _Call, gradient: torch.Tensor, third: Any = None, source: Any = None) -> tuple[Any, Any]:
    """Of the source and of the third argument."""
    family, options = call.operator.family, call.options
    if call.operator.role != "backward":
        third = source if family.kind == "lp" else third
        arguments = Arguments(gradient, third, call.source_size, call.source_order, options)
        return invoke(OPERATORS[family.name, "backward"], arguments), None
    if family.kind == "lp":
        return lp_tangent(third, gradient, *options), lp_curvature(third, source, gradient, *options)
    if family.kind == "unpool":
        return _sum_by_index(gradient, third, call.source_size), None
    role = "select" if family.kind == "max" else "forward"
    return invoke(OPERATORS[family.name, role], Arguments(gradient, third, call.source_size, None, options)), None


def _tangent(call: _Call, tangent: Any, third_tangent: Any, third: Any = None, source: Any = None) -> Any:
    operator, arguments = call.operator, Arguments(tangent, third, call.size, call.detail, call.options)
    if operator.family.converts and arguments.options[-1] not in FLOATS:
        return None
    if operator.role == "with_indices":
        return invoke(OPERATORS[operator.family.name, "select"], arguments)
    if (operator.family.kind, operator.role) == ("lp", "forward"):
        return lp_tangent(source, tangent, *arguments.options)
    result = 0 if tangent is None else invoke(operator, arguments)  # all else is linear in its source
    return result if third_tangent is None else result + lp_curvature(third, source, third_tangent, *arguments.options)


def _sum_by_index(values: torch.Tensor, indices: torch.Tensor, size: tuple[int, ...]) -> torch.Tensor:
    """The transpose of an unpool's backward. Unlike the unpool itself, it adds up where indices repeat."""
    batch, plane = values.shape[: -len(size)], math.prod(size)
    flat = *batch, math.prod(values.shape[-len(size) :])
    values, indices = values.reshape(flat), indices.reshape(flat)
    is_element = (indices >= 0) & (indices < plane)
    total = values.new_zeros(*batch, plane).scatter_add(-1, indices * is_element, torch.where(is_element, values, 0))
    return total.reshape(*batch, *size)


def _at_autograd_key(operator: Operator, keys: Any, *flat: Any) -> Any:
    modes = torch.is_grad_enabled(), torch._C._is_fwd_grad_enabled()

    def below(operator: Operator, arguments: Arguments) -> Any:
        # A function's forward runs with both modes off, but outer levels of torch.func have yet to see the call.
        with torch.set_grad_enabled(modes[0]), forward_ad._set_fwd_grad_enabled(modes[1]):  # noqa: SIM117
            with torch._C._AutoDispatchBelowAutograd():
                return operator.overload.redispatch(
                    keys & torch._C._after_autograd_keyset, *operator.flatten(arguments)
                )

    with enable_single_level_autograd_function():
        return differentiably(below, operator, operator.parse(flat))


for _operator in OPERATORS.values():
    LIBRARY.impl(_operator.name, partial(_at_autograd_key, _operator), "Autograd", with_keyset=True)
