"""A pass that works on each element alone."""

from __future__ import annotations

from typing import Any

from .._backends import native, numpy
from .._backends.interface import Elementwise
from .._base.layout import UNIT_AUX_AXIS, merged
from .._task import Task
from .places import Pass, Place, aux_axes


def elementwise_pass(
    task: Task, source: Place, target: Place, function: Any, factor: Place | None = None, **numbers: float
) -> Pass:
    along = aux_axes(source, target, factor)
    axes = tuple(merged([along[axis] for axis in task.order])) or (UNIT_AUX_AXIS,)
    described = Elementwise(axes, source.dtype, target.dtype, factor.dtype if factor else None, function, **numbers)
    # The native back end has no kernel between float64 and another type. NumPy's is a plain cast.
    is_cast = (source.dtype == "float64") != (target.dtype == "float64")
    backend = numpy if is_cast and task.backend is native else task.backend
    return Pass(backend.map_elements(described), (source, target, factor) if factor else (source, target))
