"""Lowering: split a problem into passes, each of which is one primitive of its back end."""

from __future__ import annotations

from ..._specs.axes_pools import MaskedMaxPool
from ..._specs.given import GivenNorm
from ..._specs.labels import LabelSpec
from ..._specs.measurements import MaskedSpec
from ..._specs.pools import LpPool
from ..._specs.spec import LinearSpec, MaxSpec
from ..problem import Problem
from .buffers import Buffer, Pass
from .labels import label_passes
from .lp import lp_passes, norm_passes
from .maxima import long_max_pass, masked_max_passes, max_pass
from .slabs import within_memory
from .strips import in_strips
from .sums import sum_passes


def lower(problem: Problem, *buffers: Buffer) -> list[Pass]:
    """`buffers` are the source, the target and, if there is one, the auxiliary array."""
    if strips := in_strips(problem, buffers, lower):
        return strips
    has_temporaries = isinstance(problem.spec, (LinearSpec, MaskedSpec, LpPool, GivenNorm))
    return within_memory(problem, buffers, _passes) if has_temporaries else _passes(problem, *buffers)


def _passes(problem: Problem, source: Buffer, target: Buffer, aux: Buffer | None = None) -> list[Pass]:
    match spec := problem.spec:
        case MaskedMaxPool():
            return masked_max_passes(problem, spec, source, target, aux)
        case LinearSpec() | MaskedSpec():
            return sum_passes(problem, source, target, aux)
        case LpPool():
            return lp_passes(problem, spec, source, target, aux)
        case GivenNorm():
            return norm_passes(problem, spec.p, source, target)
        case LabelSpec():
            return label_passes(problem, source, target)
        case MaxSpec():
            return [long_max_pass(problem, source, target, aux)]
        case _:
            return [max_pass(problem, source, target, aux)]
