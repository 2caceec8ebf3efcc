"""Where one element reaches so many others that no table can hold even its taps, the CPU goes a strip at a time.

NumPy does the work along that axis for both back ends, with weights that are made a piece at a time. Any other axes are
lowered as ever, for each strip.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from ...._backends import built_in_runs, is_native, is_on_cpu
from ...._backends.interface import Step
from ...._base.dtypes import AVERAGED, FLAT_INDEX
from ...._specs.axes_pools import MaskedMaxPool
from ...._specs.labels import LabelSpec
from ...._specs.measurements import MaskedSpec
from ...._specs.pools import LpPool
from ...._specs.spec import LinearSpec, MaxSpec, Role
from ...._tables.borders import padding_of, unfolded
from ...._tables.dilated import DilatedTaps
from ...._tables.periods import is_steady, steady_twin
from ...._tables.spec import TableSpec
from ...problem import Problem
from ..buffers import Buffer, Pass
from ..long_axes import is_spread_by_runs
from ..lp import rescue_passes
from .chain import Chain, Lower, has_long_windows, is_long_reach, longest_reach, middle_rows
from .copies import Copies, only_copies
from .maxima import Maxima
from .sums import Norms, Sums
from .votes import votes_in_pieces

# With fewer elements than this along the axes that have tables, every window is small.
_FEWEST_ELEMENTS = 2**15
# A table with fewer taps than this, or an axis with fewer elements, is small enough to be built whole.
_FEWEST_TAPS = 2**19
# So is one of plain windows along a shorter axis than this, or with indices or for the backward than half of it.
_LONGEST_PLAIN_AXIS = 2**21
# And so are the stretches of their forward, up to windows of this length.
_LONGEST_PLAIN_WINDOW = 2**18
# The forward holds the tables of so many long windows, and a copy of one of so many inputs.
_MOST_WINDOWS, _LONGEST_COPIED = 2**16, 2**20


def in_strips(problem: Problem, buffers: Sequence[Buffer], lower: Lower) -> list[Pass] | None:
    """The passes of the whole problem, or None where tables serve."""
    tables, spec = {axis: table for axis, table in enumerate(problem.tables) if table}, problem.spec
    if math.prod([max(unfolded(table)[0][1:3]) for table in tables.values()]) < _FEWEST_ELEMENTS or not is_on_cpu(
        problem.backend
    ):
        return None
    if isinstance(spec, LabelSpec):
        step = None if spec.dropped_axis() else votes_in_pieces(problem, buffers[0], buffers[1], _FEWEST_TAPS)
        return step and [Pass(step, tuple(buffers))]
    if (kind := _chain_for(problem)) is None:
        return None
    for axis, table in tables.items():
        runs = built_in_runs(problem.backend, unfolded(table)[0], problem.role is Role.BACKWARD)
        if runs.taps >= _FEWEST_TAPS if runs else _needs_strips(problem, table):
            kind = Copies if kind is Sums and not runs and only_copies(problem) else kind
            passes = [
                Pass(Step(kind(problem, buffers, axis, runs, lower).run, runs.nbytes if runs else 0), (*buffers,))
            ]
            if isinstance(spec, LpPool) and kind is Norms:
                passes += rescue_passes(problem, spec.norm_type, "backward" if problem.aux else "forward", *buffers)
            return passes
    return None


def _chain_for(problem: Problem) -> type[Chain] | None:
    spec = problem.spec
    if isinstance(spec, (MaxSpec, MaskedMaxPool)) or (isinstance(spec, LpPool) and math.isinf(spec.norm_type)):
        needs_no_table = isinstance(spec, MaxSpec) and problem.role is Role.SELECT and problem.index_dtype == FLAT_INDEX
        return None if needs_no_table else Maxima
    return Norms if isinstance(spec, LpPool) else Sums if isinstance(spec, (LinearSpec, MaskedSpec)) else None


def _needs_strips(problem: Problem, table: TableSpec) -> bool:
    """Of a table whose runs need no `LongRuns`."""
    (plain, border), is_backward = unfolded(table), problem.role is Role.BACKWARD
    if max(plain[1:3]) < _FEWEST_TAPS or not (is_steady(steady_twin(plain)[0]) or (border and not is_backward)):
        return False
    middle = middle_rows(plain)
    reach, is_max = longest_reach(middle), isinstance(problem.spec, MaxSpec)
    slides_backward = is_backward and not is_max and plain.out_size > _MOST_WINDOWS
    if has_long_windows(plain) and (slides_backward or is_long_reach(reach)):
        is_direct = is_max or (isinstance(problem.spec, LinearSpec) and problem.dtype == problem.out_dtype in AVERAGED)
        is_direct &= not padding_of(table) and not isinstance(middle, DilatedTaps)
        if is_direct and max(plain[1:3]) < _LONGEST_PLAIN_AXIS // (1 + (problem.role is not Role.FORWARD)):
            return False
        if is_direct and problem.role is Role.FORWARD and reach <= _LONGEST_PLAIN_WINDOW:
            return False
        if is_backward and not is_max:
            are_apart = reach * plain.out_size <= 2 * plain.in_size
            return not (is_direct and (are_apart or is_spread_by_runs(table)))
        is_copy_small = reach <= _LONGEST_COPIED and not (
            is_max or padding_of(table) or isinstance(middle, DilatedTaps)
        )
        return plain.out_size > _MOST_WINDOWS or not ((is_direct and is_native(problem.backend)) or is_copy_small)
    has_far_border = border is not None and is_long_reach(max(border.before, border.after))
    if isinstance(middle, DilatedTaps):
        return has_far_border and is_backward
    if is_backward and plain.out_size >= 2 * plain.in_size:
        entries = (reach + 2) * plain.out_size // plain.in_size * (reach if getattr(middle, "step", 0) else 1)
        if is_long_reach(entries):  # around one input
            return True
    return not is_steady(plain) or has_far_border
