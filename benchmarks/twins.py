"""Other ways to ask cupool for the same result. A call that is much slower than its twin has taken a poor path."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cache, partial
from typing import Any

import cupool
from cupool._backends import forcing_candidate, native

from .checkout import Checkout
from .problem import Array, Call, Problem
from .workloads import Workload

_NARROWER = {"avx512": "avx2", "avx2": "portable"}
# Two calls are not tried where the array between them would have this many times the elements of the other two.
_LARGEST_INTERMEDIATE = 2


def cpu_twins(problem: Problem) -> Iterator[tuple[str, Call]]:
    workload = problem.workload
    if general := _on_any_axes(workload):
        if workload.layout != "contiguous":
            yield "transposed", _transposed(problem, *general)
        # Rounding to a narrow type between the calls would be less work, for a worse result.
        is_lossless = workload.dtype in ("float32", "float64") or workload.operation == "max"
        if workload.rank > 1 and is_lossless and not workload.backward:
            yield from (("two calls", call) for call in _in_two_calls(problem, *general))
    if native.is_built() and (name := _NARROWER.get(native.instruction_set())) and not workload.is_first_call:
        narrower = _checkout(name)
        call = narrower.inside(problem.cupool_call)(narrower.cupool)
        narrower.inside(call.run)()  # whatever the call imports, it does now
        yield name, call


def cuda_candidates(problem: Problem) -> Iterator[tuple[str, Call]]:
    """Each launch that the CUDA back end offers. A plan or a pullback keeps the one that it was made with."""
    workload = problem.workload
    if workload.op == "pil.resize" or workload.takes_photos:
        return
    with forcing_candidate() as names:
        call = problem.cupool_call()
        names.clear()  # for a backward, those were the forward's
        call.run()
    for name in dict.fromkeys(names):
        with forcing_candidate(name):
            call = problem.cupool_call()
            if not workload.backward:
                call = Call(
                    partial(cupool.plan(getattr(cupool, workload.op), problem.x, **workload.arguments), problem.x)
                )
        yield f"candidate {name}", call


@cache
def _checkout(instruction_set: str) -> Checkout:
    checkout = Checkout(CUPOOL_ISA=instruction_set)
    checkout.cupool.set_num_threads(cupool.get_num_threads())
    return checkout


def _on_any_axes(workload: Workload) -> tuple[Any, dict[str, Any], dict[str, Any]] | None:
    """The op that does the same on named axes, its arguments with an entry for each axis, and its other arguments."""
    window, sampling = workload.window, workload.sampling
    if sampling and sampling.filter not in ("floor", "sharp cubic"):
        return cupool.resize, {"size": workload.output_shape[2:]}, sampling._asdict()
    if workload.operation not in ("mean", "max") or workload.arguments.get("return_indices"):
        return None
    op = cupool.max_pool if workload.operation == "max" else cupool.avg_pool
    if workload.op.startswith("global"):
        return op, {"window": workload.shape[2:]}, {}
    if not window or window.ceil_mode:
        return None
    options = {"count_include_pad": window.counts_padding} if workload.operation == "mean" else {}
    return op, dict(zip(("window", "stride", "padding", "dilation"), window[:4], strict=True)), options


def _transposed(problem: Problem, op: Any, for_each_axis: dict[str, Any], options: dict[str, Any]) -> Call:
    """On a contiguous view of the same memory, with the axes named in that view's order."""
    workload, x = problem.workload, problem.as_stored(problem.x)
    spatial = {position: axis - 2 for position, axis in enumerate(workload.memory_order) if axis >= 2}
    arguments = {**_for_axes(for_each_axis, list(spatial.values())), **options, "axes": tuple(spatial)}
    if workload.backward:
        return Call(partial(cupool.vjp(op, x, **arguments)[1], problem.as_stored(problem.source)), problem.from_stored)
    return Call(partial(op, x, **arguments), problem.from_stored)


def _in_two_calls(problem: Problem, op: Any, for_each_axis: dict[str, Any], options: dict[str, Any]) -> Iterator[Call]:
    """One axis first, and then the others."""
    workload = problem.workload
    most_elements = _LARGEST_INTERMEDIATE * workload.nbytes / workload.itemsize
    for axis in range(workload.rank):
        if math.prod(workload.shape) / workload.shape[2 + axis] * workload.output_shape[2 + axis] <= most_elements:
            groups = [axis], [other for other in range(workload.rank) if other != axis]
            first, second = (partial(op, **_for_axes(for_each_axis, group), **options) for group in groups)
            yield Call(partial(_composed, first, second, problem.x))


def _for_axes(for_each_axis: dict[str, Any], axes: list[int]) -> dict[str, Any]:
    chosen = {name: tuple(values[axis] for axis in axes) for name, values in for_each_axis.items()}
    return {**chosen, "axes": tuple(2 + axis for axis in axes)}


def _composed(first: Any, second: Any, x: Array) -> Array:
    return second(first(x))
