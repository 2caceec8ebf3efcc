"""A call that the cache does not know: check its arrays, find their plan and run it. Autograd lies above this."""

from __future__ import annotations

import math
from typing import Any

from .._arrays import Operand
from .._base.layout import dense_strides, same_strides
from .._specs.spec import Request
from .calls import Keep, bound
from .checks import checked_outs, checked_workspace
from .plan import Plan
from .problem import Problem


def compute(request: Request, x: Operand, out: Any = None) -> Any:
    """For a request that reads no auxiliary array, and needs no gradient."""
    if x.is_traced:
        raise TypeError(f"{request.op}: the input is traced or transformed by torch, which has no operator for this")
    return execute(Problem.for_input(request, x), x, out=out)


def execute(
    problem: Problem,
    source: Operand,
    aux: Operand | None = None,
    out: Any = None,
    workspace: Any = None,
    *,
    ready: Plan | None = None,
    keep: Keep | None = None,
) -> Any:
    """`source` and `aux` are known to fit the problem. `ready` serves where it was made for the arrays' strides."""
    inputs = {"the input": source} | ({problem.aux.name: aux} if aux and problem.aux else {})
    outs = {} if out is None else checked_outs(problem, out, source.device, inputs)
    operands = [*inputs.values(), *outs.values()]
    with source.on_stream():
        plan = _plan_for(problem, source, aux, list(outs.values()), ready)
        scratch = None
        if workspace is not None:
            needed = min(plan.workspace_size, (ready or plan).workspace_size)
            scratch = checked_workspace(problem.op, workspace, needed, source.device, inputs | outs)
            operands.append(scratch)
            # Arrays of other strides than a plan's own can take a route that needs more than it could know of.
            if math.prod(scratch.shape) < plan.workspace_size:
                scratch, keep = None, None

        is_mixed = any(type(each.value) is not type(source.value) for each in operands)
        run = plan.runner(source, is_mixed)
        if keep and not is_mixed:
            keep(bound(plan, run, source, aux, list(outs.values()), scratch))
        targets = [each.value for each in outs.values()] or [None]
        result = run(
            source.value, aux and aux.value, targets if len(outs) == 2 else targets[0], scratch and scratch.value
        )
        for each in inputs.values():
            each.finish_reading()

        if out is None:
            return tuple(map(source.export, result)) if problem.writes_indices else source.export(result)
    for each in outs.values():
        if each.note_write:
            each.note_write(each.value)
    return tuple(out) if problem.writes_indices else out


def _plan_for(problem: Problem, source: Operand, aux: Operand | None, outs: list[Operand], ready: Plan | None) -> Plan:
    shape, order = problem.target.shape, problem.target_order
    results = [each.strides for each in outs] or [dense_strides(shape, order)] * (1 + problem.writes_indices)
    strides = (source.strides, *results, *([aux.strides] if aux else []))
    if ready and all(map(same_strides, (source.shape, shape, aux.shape if aux else shape), strides, ready.strides)):
        return ready
    return Plan.of(problem, strides)
