"""A call on whole images, which may have a list of sources, that the cache does not know."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from .._arrays import Operand
from .._backends import backend_for
from .._base.dtypes import FLAT_INDEX
from .._base.layout import Order, Shape, Strides, dense_strides
from .._base.limits import check_result_fits
from .._specs.images import ImageSpec, View
from .._specs.spec import Role
from .cache import cache
from .calls import Keep, bound
from .checks import checked_outs
from .lower.buffers import Buffer, Pass
from .lower.images import image_step
from .plan import Plan
from .problem import Problem


class ImageRequest(NamedTuple):
    op: str
    spec: ImageSpec
    sources: Sequence[Operand]  # at least one, even where there is no image. The result is of the first one's kind
    names: Sequence[str]  # of the sources, for errors
    views: tuple[View, ...]  # of the sources
    out_shape: Shape
    order: Order
    is_list: bool = False  # whether each image has a source of its own


def refuse_traced(op: str, array: Operand) -> None:
    """Before anything reads the array's sizes, which a tracer makes tensors too."""
    if array.is_traced:
        raise TypeError(
            f"{op}: has no torch operator, so it cannot be traced or transformed; call it outside the traced function"
        )


def execute_images(request: ImageRequest, out: Any, keep: Keep | None) -> Any:
    """`keep` gets a call on one source that can be repeated on arrays like it."""
    op, spec, sources, names, _, out_shape, order, is_list = request
    first, backend = sources[0], backend_for(sources[0].device)
    check_result_fits(op, out_shape)
    problem = Problem(op, spec, Role.FORWARD, first.shape, out_shape, 2, order, first.dtype, FLAT_INDEX, backend, ())
    target = None
    if out is not None:
        target = checked_outs(problem, out, first.device, dict(zip(names, sources, strict=True)))["out"]
        refuse_traced(op, target)
    values = [each.value for each in sources]
    is_mixed = len({*map(type, values), type((target or first).value)}) > 1
    with first.on_stream():
        strides, keep = target.strides if target else dense_strides(out_shape, order), None if is_mixed else keep
        plan = _built(problem, request, strides) if keep else _plan_for(problem, request, strides)
        run = plan.runner(first, is_mixed, is_list)
        if keep:  # the call holds its plan
            keep(bound(plan, run, first, None, [target] if target else [], None))
        result = run(values if is_list else values[0], None, target and target.value)
        for each in sources:
            each.finish_reading()
        if target is None:
            return first.export(result)
    if target.note_write:
        target.note_write(target.value)
    return out


def _plan_for(problem: Problem, request: ImageRequest, strides: Strides) -> Plan:
    # A data loader's batches never repeat, and would fill the cache. So a list's plan is kept only at its second call.
    # A few of its photos tell one batch from another well enough.
    if request.is_list and next(_earlier_calls(hash((request.views[-4:], request.spec.cuts[:4])))) == 0:
        return _built(problem, request, strides)
    return cache.get((problem, request.views, request.is_list, strides), _built, problem, request, strides)


@lru_cache(maxsize=1024)
def _earlier_calls(batch: int) -> Iterator[int]:
    """A counter for each recent batch. In the one cache, a loader's would push out the plans of its model."""
    return count()


def _built(problem: Problem, request: ImageRequest, strides: Strides) -> Plan:
    buffers = Buffer(problem.in_shape, (), problem.dtype), Buffer(problem.out_shape, strides, problem.out_dtype)
    if 0 in problem.out_shape:
        return Plan(problem, (strides,), buffers, [])
    step = image_step(problem, request.spec, request.views, request.is_list, buffers[1])
    return Plan(problem, (strides,), buffers, [Pass(step, buffers)])
