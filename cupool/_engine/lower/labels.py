"""The passes of a vote, and of an argmax of resized scores."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial

from ..._backends.interface import Step
from ..._base.dtypes import STORAGE, sum_type
from ..._base.layout import UNIT_AXIS, Axis, Geometry, joined, merged
from ..._specs.given import GivenSums
from ..._specs.spec import TableSpecs
from ..._tables.borders import padding_of, unfolded
from ..._tables.long_runs import long_runs_of
from ..._tables.taps import Taps
from ..problem import Problem
from .buffers import Buffer, Pass, tables_of
from .linear import linear_passes
from .long_axes import in_stretches
from .padding import in_padded_blocks
from .slabs import in_slabs
from .strips import in_strips
from .sums import sum_passes


def label_passes(problem: Problem, source: Buffer, target: Buffer) -> list[Pass]:
    if (class_axis := problem.spec.dropped_axis()) is None:
        return _vote_passes(problem, source, target)
    at = class_axis % len(source.shape)
    kept = Buffer(problem.out_shape, (*target.strides[:at], 0, *target.strides[at:]), target.dtype)

    def lower_block(tables: TableSpecs, scores: Buffer, labels: Buffer) -> list[Pass]:
        block = replace(problem, tables=tuple(tables), in_shape=scores.shape, out_shape=labels.shape)
        return _argmax_passes(class_axis, block, scores, labels)

    # A slab or a stretch has the border folded in, and an output of a wrap would then have a run as long as the axis.
    paddings = filter(None, map(padding_of, problem.tables))
    if any(border.mode == "wrap" and not long_runs_of(plain) for plain, border in paddings):
        passes = list(in_padded_blocks(problem, problem.tables, source, kept, lower_block, source.dtype, False))
    else:
        passes = _argmax_passes(class_axis, problem, source, kept)
    return [each._replace(buffers=(source, target)) for each in passes]


def _vote_passes(problem: Problem, source: Buffer, target: Buffer) -> list[Pass]:
    if stretches := in_stretches(problem, source, target, False, _vote_passes):
        return [stretches]
    by_axis: dict[int, Taps] = {axis: taps for axis, taps in tables_of(problem).items() if not taps.is_identity}
    if all(taps.is_selection for taps in by_axis.values()):
        by_axis.clear()  # They may be large, and are built again.
        return linear_passes(problem, source, target)
    axes: list[Axis] = []
    tables: list[Taps | None] = []
    for axis in problem.order:
        along = Axis(source.shape[axis], target.shape[axis], source.strides[axis], target.strides[axis])
        if axis not in by_axis and tables and tables[-1] is None and (joint := joined(axes[-1], along)):
            axes[-1] = joint
        elif axis in by_axis or along.target_size > 1:
            axes.append(along)
            tables.append(by_axis.get(axis))
    dtype = "uint8" if source.dtype == "bool" else source.dtype
    return [Pass(problem.backend.vote(axes, tables, dtype), (source, target))]


def _argmax_passes(class_axis: int, problem: Problem, source: Buffer, target: Buffer) -> list[Pass]:
    """Each slab of the output has its scores resized into a temporary, whose argmax is the target's.

    `class_axis` counts from the end, and has one element in the target.
    """
    if stretches := in_stretches(problem, source, target, False, partial(_argmax_passes, class_axis)):
        return [stretches]
    at = class_axis % len(source.shape)
    tables = [None if axis == at else table for axis, table in enumerate(problem.tables)]
    if not any(tables):
        return [Pass(_argmax(problem, at, source, target), (source, target))]

    def lower_slab(slab: Problem, scores: Buffer, labels: Buffer) -> list[Pass]:
        shape = (*labels.shape[:at], scores.shape[at], *labels.shape[at + 1 :])
        resized = Buffer.temporary(shape, problem.order, scores.dtype)
        sums = GivenSums((*slab.tables[:at], None, *slab.tables[at + 1 :]), scores.dtype, scores.dtype)
        resize = replace(slab, spec=sums, out_shape=shape, tables=sums.given)
        return [*_sum_passes(resize, scores, resized), Pass(_argmax(problem, at, resized, labels), (resized, labels))]

    # About the most that lies between two passes.
    shrinking = math.prod(max(table.in_size / table.out_size, 1) for table in problem.tables if table)
    itemsize = max(STORAGE[each].itemsize for each in (problem.dtype, sum_type(problem.dtype)))
    whole = math.prod(target.shape) * shrinking * itemsize
    shortest = [table.out_size if table and long_runs_of(unfolded(table)[0]) else 1 for table in tables]
    return [Pass(in_slabs(problem, (source, target), lower_slab, whole, shortest), (source, target))]


def _sum_passes(problem: Problem, *buffers: Buffer) -> list[Pass]:
    return in_strips(problem, buffers, _sum_passes) or sum_passes(problem, *buffers)


def _argmax(problem: Problem, class_axis: int, source: Buffer, target: Buffer) -> Step:
    along = list(map(Axis, source.shape, target.shape, source.strides, target.strides))
    *batch, channels = merged([along[axis] for axis in problem.order if axis != class_axis]) or [UNIT_AXIS]
    return problem.backend.argmax(
        Geometry(tuple(batch), UNIT_AXIS, along[class_axis], channels, source.dtype, target.dtype)
    )
