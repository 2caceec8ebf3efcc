"""A pass that works on each element alone."""

from __future__ import annotations

from typing import Any

from ..._backends import map_elements
from ..._backends.interface import Elementwise
from ..._base.layout import UNIT_AUX_AXIS, merged
from ..problem import Problem
from .buffers import Buffer, Pass, aux_axes


def elementwise_pass(
    problem: Problem, source: Buffer, target: Buffer, function: Any, factor: Buffer | None = None, **numbers: float
) -> Pass:
    along = aux_axes(source, target, factor)
    axes = tuple(merged([along[axis] for axis in problem.order])) or (UNIT_AUX_AXIS,)
    described = Elementwise(axes, source.dtype, target.dtype, factor.dtype if factor else None, function, **numbers)
    return Pass(map_elements(problem.backend, described), (source, target, factor) if factor else (source, target))
