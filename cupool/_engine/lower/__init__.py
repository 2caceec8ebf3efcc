"""Lowering: split a problem into passes, each of which is one primitive of its back end."""

from __future__ import annotations

from ..._specs.given import GivenNorm
from ..._specs.pools import LpPool
from ..._specs.spec import LinearSpec
from ..problem import Problem
from .buffers import Buffer, Pass
from .indexed import indexed_pass
from .linear import linear_passes
from .lp import lp_passes, norm_passes


def lower(problem: Problem, source: Buffer, target: Buffer, aux: Buffer | None = None) -> list[Pass]:
    match spec := problem.spec:
        case LinearSpec():
            return linear_passes(problem, source, target)
        case LpPool():
            return lp_passes(problem, spec, source, target, aux)
        case GivenNorm():
            return norm_passes(problem, spec.p, source, target)
        case _:
            return [indexed_pass(problem, source, target, aux)]
