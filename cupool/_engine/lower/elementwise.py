"""A pass that works on each element alone."""

from __future__ import annotations

from typing import Any

from ..._backends import map_elements
from ..._backends.interface import Conversion, Elementwise
from ..._base.layout import UNIT_AUX_AXIS, AuxAxis, merged
from ..problem import Problem
from .buffers import Buffer, Pass, aux_axes


def elementwise_pass(
    problem: Problem, source: Buffer, target: Buffer, function: Any, factor: Buffer | None = None, **options: Any
) -> Pass:
    axes = _axes(problem, source, target, factor)
    described = Elementwise(axes, source.dtype, target.dtype, factor.dtype if factor else None, function, **options)
    return Pass(map_elements(problem.backend, described), (source, target, factor) if factor else (source, target))


def conversion_pass(
    problem: Problem, source: Buffer, target: Buffer, function: Any, aux: Buffer | None = None, constant: float = 0
) -> Pass:
    axes, dtypes = _axes(problem, source, target, aux), (source.dtype, target.dtype, aux.dtype if aux else None)
    step = problem.backend.convert_elements(Conversion(axes, *dtypes, function, constant, problem.spec.rounds_away))
    return Pass(step, (source, target, aux) if aux else (source, target))


def _axes(problem: Problem, source: Buffer, target: Buffer, aux: Buffer | None) -> tuple[AuxAxis, ...]:
    along = aux_axes(source, target, aux)
    return tuple(merged([along[axis] for axis in problem.order])) or (UNIT_AUX_AXIS,)
