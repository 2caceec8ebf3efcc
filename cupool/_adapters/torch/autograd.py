"""Derivatives of the operators, in reverse and forward mode. Each is an operator again, so any order follows.

The rules sit at the dispatcher's autograd key, where torch has those of its own operators, and so serve every level of
`torch.func` too. `torch.library.register_autograd` has no forward mode, and would let `torch.func.jvp` give zeros.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from ..._arrays import Operand
from ..._arrays.tensors import Tensor, dtype_name, has_derivative
from ..._backends import backend_for, choice, using
from ..._backends.interface import Backend
from ..._base.dtypes import DIFFERENTIABLE, position_type
from ..._base.layout import Order, Shape
from ..._engine.cache import cache
from ..._engine.calls import Keep, bound
from ..._engine.plan import Plan
from ..._engine.problem import Problem
from ..._specs.measurements import MaskedSpec
from ..._specs.pools import LpPool
from ..._specs.spec import MaxSpec, Role
from .levels import apply_at_level, below_autograd, primals
from .lp_derivatives import lp_curvature, lp_tangent
from .operators import OPERATORS, Arguments, Operator, is_plain, order_of

_find_again = cache.find_again


class _Application:
    """An operator applied to tensors of one kind: all that its derivatives need, apart from tensors.

    A cached call has one for all its repeats, whose `backward_key` finds the call that computed its gradient before.
    """

    def __init__(
        self,
        operator: Operator,
        arguments: Arguments,
        kernel: Callable[[torch.Tensor, torch.Tensor | None], Any],
        source_sizes: Shape,
        source_order: Order,
        backend: Backend | None,
        backward_key: object = None,
    ) -> None:
        """`backend` computes the derivatives too, on whichever thread. With None, that thread chooses."""
        spec, role = arguments.spec, operator.role
        self.operator, self.arguments, self.kernel, self.backend = operator, arguments, kernel, backend
        adjoint = spec.adjoints[role]
        self.adjoint = adjoint and OPERATORS[spec.name + adjoint.value]
        self.adjoint_arguments = Arguments(
            spec.linear_part(), source_sizes, source_order if adjoint is Role.BACKWARD else ()
        )
        self.source_sizes, self.backward_key = source_sizes, backward_key
        self.writes_indices = role is Role.WITH_INDICES
        self.keeps_source = isinstance(spec, LpPool) or (isinstance(spec, MaskedSpec) and role is Role.FORWARD)
        self.gives_integers = spec.result_dtype("float32") not in DIFFERENTIABLE


class CupoolOp(torch.autograd.Function):
    """The node of every op in torch's graph, whose name the profiler shows."""

    @staticmethod
    def forward(ctx: Any, source: torch.Tensor, aux: torch.Tensor | None, applied: _Application) -> Any:
        result = applied.kernel(source, aux)
        ctx.applied = applied
        if applied.writes_indices:
            aux = result[1]
            ctx.mark_non_differentiable(aux)
        elif applied.gives_integers:
            ctx.mark_non_differentiable(result)
        if aux is not None or applied.keeps_source:
            kept = aux, source if applied.keeps_source else None
            ctx.set_materialize_grads(False)
            ctx.save_for_backward(*kept)
            ctx.save_for_forward(*kept)
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor | None, *_: Any) -> tuple[Any, Any, None]:
        if gradient is None:
            return None, None, None
        applied, saved = ctx.applied, ctx.saved_tensors
        if is_dynamo_compiling():  # compiled autograd traces this
            return *_gradients(applied, gradient, *saved), None
        tensors = (gradient, saved[applied.keeps_source], None, None) if saved else (gradient,)
        call = _find_again(applied.backward_key)
        while call is not None:
            if call.matches(*tensors):
                return call.run(*tensors), None, None
            call = call.next
        with using(applied.backend) if applied.backend else nullcontext():
            return *_gradients(applied, gradient, *saved), None

    @staticmethod
    def jvp(ctx: Any, tangent: torch.Tensor | None, aux_tangent: torch.Tensor | None, *_: Any) -> Any:
        # torch turns forward mode off in here, which would hide this from the levels of an outer jvp.
        with forward_ad._set_fwd_grad_enabled(True):
            result = _tangent(ctx.applied, tangent, aux_tangent, *primals(ctx.saved_tensors))
        return (result, None) if ctx.applied.writes_indices else result


class CupoolOpInTransform(torch.autograd.function._SingleLevelFunction):
    """The same rules, for one level of torch.func. A Function would take the call through all the levels."""

    forward = staticmethod(CupoolOp.forward)
    backward = staticmethod(CupoolOp.backward)
    jvp = staticmethod(CupoolOp.jvp)


# The half of Function.apply that is in Python is only for torch.func.
_apply: Callable[..., Any] = super(torch.autograd.Function, CupoolOp).apply
# torch's own method for this looks for the backward anew in each call, which takes as long as a launch.
CupoolOp._backward_cls.apply = CupoolOp.backward  # type: ignore[attr-defined]


def record(problem: Problem, source: Operand, aux: Operand | None, keep: Keep | None) -> Any:
    """Run a problem as a step of autograd, or of whatever traces its arrays."""
    if not isinstance(source, Tensor) or not isinstance(aux, Tensor | None):
        raise TypeError(f"{problem.op}: one of the arrays requires grad or is traced, so all must be tensors")
    tensors, rank = (source.value, aux.value if aux else None), problem.rank
    if not all(is_plain(each.value) for each in (source, aux or source)):
        return OPERATORS[problem.spec.name + problem.role.value].dispatch(*tensors, _arguments_of(problem))
    asked, problem = problem, problem.keeping_positions()
    with source.on_stream():
        plan = Plan.dense(problem, source.strides, aux.strides if aux else None)
    applied = _Application(
        OPERATORS[problem.spec.name + problem.role.value],
        _arguments_of(problem),
        plan.runner(source),
        source.shape[-rank:],
        order_of(source.value),
        problem.backend,
        object() if keep else None,
    )

    def run(x: torch.Tensor, aux: torch.Tensor | None = None, out: None = None, workspace: None = None) -> Any:
        result = _apply(x, aux, applied)
        return result if asked is problem else result[0]

    if keep:
        keep(bound(plan, run, source, aux, (), None))
    return run(*tensors)


def _arguments_of(problem: Problem) -> Arguments:
    size = (problem.in_shape if problem.role is Role.BACKWARD else problem.out_shape)[-problem.rank :]
    return Arguments(problem.spec, size, problem.order, getattr(torch, problem.index_dtype))


def register(operator: Operator, library: torch.library.Library) -> None:
    library.impl(operator.name, partial(_at_autograd_key, operator), "Autograd", with_keyset=True)


def _at_autograd_key(operator: Operator, keys: Any, *flat: Any) -> Any:
    redispatch = below_autograd(keys)

    def below(operator: Operator, source: torch.Tensor, aux: torch.Tensor | None, arguments: Arguments) -> Any:
        return redispatch(operator.overload, *operator.flatten(source, aux, arguments))

    source, aux, arguments = operator.parse(flat)
    if not _has_derivative(source, aux):
        return below(operator, source, aux, arguments)
    spec, rank = arguments.spec, len(arguments.size)
    sizes, hides_positions = tuple(source.shape)[-rank:], False
    if isinstance(spec, MaxSpec) and operator.role is Role.FORWARD:
        taps, hides_positions = spec.most_taps(sizes, arguments.size), True
        operator = OPERATORS[spec.name + Role.WITH_INDICES.value]
        arguments = arguments._replace(index_dtype=getattr(torch, position_type(taps if type(taps) is int else 2**64)))
    kernel = partial(below, operator, arguments=arguments)
    is_tuned = source.is_cuda and choice.tuning  # otherwise a traced CUDA tensor must not need CuPy
    backend = backend_for(source.device.index) if is_tuned else backend_for(None) if source.is_cpu else None
    applied = _Application(operator, arguments, kernel, sizes, order_of(source), backend)
    apply = partial(apply_at_level, CupoolOpInTransform) if torch._C._are_functorch_transforms_active() else _apply
    result = apply(source, aux, applied)
    return result[0] if hides_positions else result


def _has_derivative(source: torch.Tensor, aux: torch.Tensor | None) -> bool:
    return has_derivative(source) or (aux is not None and has_derivative(aux))


def _invoke(operator: Operator, source: Any, aux: Any, arguments: Arguments, key: object = None) -> Any:
    """Past the dispatcher where that is possible, since a user's filter cannot go through it."""
    if not (is_plain(source) and (aux is None or is_plain(aux))):
        return operator.dispatch(source, aux, arguments)
    if _has_derivative(source, aux):
        return record(*operator.checked(source, aux, arguments), None)
    return operator.compute(source, aux, arguments, key)


def _gradients(applied: _Application, gradient: torch.Tensor, aux: Any = None, source: Any = None) -> tuple[Any, Any]:
    """Of the source and of the auxiliary array."""
    spec = applied.arguments.spec
    if applied.adjoint:
        aux = source if applied.keeps_source else aux
        arguments = applied.adjoint_arguments
        is_compiled = torch.compiler.is_compiling() and not (is_dynamo_compiling() or is_plain(gradient))
        if is_compiled and arguments.order == order_of(gradient):
            arguments = arguments._replace(order=())  # The result then follows the layout that Inductor settles on.
            return applied.adjoint.dispatch(gradient, aux, arguments), None
        return _invoke(applied.adjoint, gradient, aux, arguments, applied.backward_key), None
    if isinstance(spec, LpPool):
        return lp_tangent(spec, aux, gradient), lp_curvature(spec, aux, source, gradient)
    return _sum_by_index(gradient, aux, applied.source_sizes), None


def _tangent(applied: _Application, tangent: Any, aux_tangent: Any, aux: Any = None, source: Any = None) -> Any:
    operator, arguments, spec = applied.operator, applied.arguments, applied.arguments.spec
    if applied.gives_integers:
        return None
    if applied.writes_indices:
        return _invoke(OPERATORS[spec.name + Role.SELECT.value], tangent, aux, Arguments(spec, arguments.size))
    if isinstance(spec, LpPool) and operator.role is Role.FORWARD:
        return lp_tangent(spec, source, tangent)
    if isinstance(spec, MaskedSpec) and operator.role is Role.FORWARD:
        operator, aux = OPERATORS[spec.name + Role.SELECT.value], source
    elif isinstance(spec, MaskedSpec) and tangent is None:  # Only the input has a tangent, and its mask has none.
        dtype = getattr(torch, operator.dtypes(spec, dtype_name(aux.dtype))[1])
        return aux.new_zeros((*aux.shape[: -len(arguments.size)], *arguments.size), dtype=dtype)
    arguments = arguments._replace(spec=spec.linear_part())
    result = 0 if tangent is None else _invoke(operator, tangent, aux, arguments)  # all else is linear in its source
    if isinstance(spec, LpPool) and aux_tangent is not None:
        return result + lp_curvature(spec, aux, source, aux_tangent)
    return result


def _sum_by_index(values: torch.Tensor, indices: torch.Tensor, size: Shape) -> torch.Tensor:
    """The transpose of an unpool's backward. Unlike the unpool itself, it adds up where indices repeat."""
    batch, plane = values.shape[: -len(size)], math.prod(size)
    flat = *batch, math.prod(values.shape[-len(size) :])
    values, indices = values.reshape(flat), indices.reshape(flat)
    is_element = (indices >= 0) & (indices < plane)
    total = values.new_zeros(*batch, plane).scatter_add(-1, indices * is_element, torch.where(is_element, values, 0))
    return total.reshape(*batch, *size)
