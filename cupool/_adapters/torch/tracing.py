"""From a request on a tensor to its operator, for tensors that are traced, transformed or subclassed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from ..._arrays import Signature
from ..._arrays.tensors import check_strided
from ..._specs.spec import Request, Spec
from .autocast import autocast_widens
from .operators import OPERATORS, Arguments, is_plain

_Function = TypeVar("_Function", bound=Callable[..., Any])


def untraced(function: _Function) -> _Function:
    """`torch.compiler.assume_constant_result`, without the seconds that it takes to import torch._dynamo."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


@untraced
def is_exporting_to_onnx() -> bool:
    """Where torch.compile traces the question itself, it always answers no."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


def signature(op: str, name: str, x: Any) -> Signature:
    if not isinstance(x, torch.Tensor):
        raise TypeError(f"{op}: {name} is a {type(x).__name__}, not a tensor or an array")
    check_strided(op, name, x)
    # Under torch.jit.trace a size is a tensor, which cupool's operators cannot take.
    is_jit = not torch.compiler.is_dynamo_compiling() and torch._C._is_tracing()
    return Signature(tuple(map(int, x.shape) if is_jit else x.shape), str(x.dtype)[len("torch.") :])


def is_eager(request: Request, x: torch.Tensor) -> bool:
    """Whether the call can go straight to a plan, since the dispatcher would add only time."""
    if request.role in request.spec.reads:
        return is_plain(x) and is_plain(_checked_aux(request))
    return is_plain(x)


def has_schema(spec: Spec) -> bool:
    """A schema has no place for a function, such as a user's filter has."""
    return all(_is_schema_value(option) for option in spec.options())


def call_operator(request: Request, x: torch.Tensor, out: Any) -> Any:
    op, spec = request.op, request.spec
    if out is not None:
        raise ValueError(f"{op}: out cannot be used with a traced, transformed or subclassed tensor")
    if not has_schema(spec):
        raise ValueError(f"{op}: a filter of your own cannot be used with a traced, transformed or subclassed tensor")
    aux = _checked_aux(request) if request.role in spec.reads else None
    if autocast_widens(request, x):
        x = x.float()
    operator = OPERATORS[spec.name + request.role.value]
    return operator.dispatch(x, aux, Arguments(spec, request.out_sizes, (), torch.int64))


def outside_graph(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under torch.compile, `function` after a break in the graph."""
    disabled: Callable[..., Any] = torch.compiler.disable(function)
    return disabled


def _checked_aux(request: Request) -> torch.Tensor:
    if not isinstance(request.aux, torch.Tensor):
        name, kind = request.spec.reads[request.role].name, type(request.aux).__name__
        raise TypeError(f"{request.op}: {name} is a {kind}, but must be a tensor, as the input is")
    return request.aux


def _is_schema_value(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(_is_schema_value(entry) for entry in value)
    return value is None or isinstance(value, (str, int, float, torch.SymInt, torch.SymFloat))
