"""torch, eager and compiled, on the very memory that cupool reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.dlpack import from_dlpack

from ..problem import Array, Call, Problem
from ..workloads import Workload

Function = Callable[[torch.Tensor], Any]


def functional(workload: Workload) -> Function:
    """The workload's forward, as a torch user writes it."""
    if workload.op == "global_avg_pool":
        return partial(torch.mean, dim=tuple(range(2, len(workload.shape))), keepdim=True)
    if workload.op == "resize":
        return partial(F.interpolate, size=workload.arguments["size"], mode="trilinear")
    return partial(getattr(F, workload.op), **workload.arguments)


def values_of(result: torch.Tensor | tuple[torch.Tensor, torch.Tensor]) -> torch.Tensor:
    return result[0] if isinstance(result, tuple) else result


def forms(problem: Problem, threads: int) -> Iterator[Call]:
    torch.set_num_threads(threads)
    x, source = from_dlpack(problem.x), from_dlpack(problem.source)
    function = _on_device(problem.workload, x)
    yield _call(_backward_alone(function, x) if problem.workload.backward else function, source)


def compiled_forms(problem: Problem, threads: int) -> Iterator[Call]:
    if problem.workload.arguments.get("antialias") and "float" in problem.workload.dtype:
        return  # the compiler has no code for it, and calls the eager kernel
    torch.set_num_threads(threads)
    x, source = from_dlpack(problem.x), from_dlpack(problem.source)
    function = _on_device(problem.workload, x)

    def forward_or_backward(source: torch.Tensor) -> Any:
        # A linear op's backward needs no result of the forward, so the compiler drops that.
        return torch.func.vjp(function, x)[1](source)[0] if problem.workload.backward else function(source)

    torch.compiler.reset()  # or the ninth workload would pass the limit on recompilations
    is_routed = problem.workload.backward and problem.workload.op == "max_pool2d"
    timed = _max_backward(problem.workload, x) if is_routed else forward_or_backward
    yield _call(torch.compile(timed, dynamic=False, fullgraph=True), source)


def _max_backward(workload: Workload, x: torch.Tensor) -> Function:
    """With the indices found beforehand, or the compiled call would hold the forward too."""
    window = [[workload.arguments[name]] * 2 for name in ("kernel_size", "stride", "padding")]
    indices = torch.ops.aten.max_pool2d_with_indices(x, *window)[1]
    return lambda gradient: torch.ops.aten.max_pool2d_with_indices_backward(
        gradient, x, *window, [1, 1], False, indices
    )


def _on_device(workload: Workload, x: torch.Tensor) -> Function:
    function, mode = functional(workload), workload.arguments.get("mode", "")
    if x.is_floating_point() or mode.startswith("nearest") or not (x.is_cuda or mode == "area"):
        return function
    # torch has no uint8 kernel for these, so its users go through float32.
    return lambda x: function(x.float()).round_().clamp_(0, 255).to(torch.uint8)


def _backward_alone(function: Function, x: torch.Tensor) -> Function:
    """Call autograd's nodes directly: its engine would add tens of microseconds, and on CUDA another thread."""
    nodes = []
    node: Any = values_of(function(x.detach().requires_grad_())).grad_fn
    while node.next_functions:
        nodes.append(node)
        node = node.next_functions[0][0]

    def backward(gradient: torch.Tensor) -> torch.Tensor:
        with torch.no_grad():
            for node in nodes:
                gradient = node(gradient)
        return gradient

    return backward


def _call(function: Function, source: torch.Tensor) -> Call:
    return Call(partial(function, source), _to_array, captured_by="torch")


def _to_array(result: Any) -> Array:
    return tuple(map(_to_array, result)) if isinstance(result, tuple) else result.cpu().numpy()
