"""The primitives whose results are labels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._base.dtypes import decode
from ..._base.layout import Axis, Geometry
from ..._tables.taps import Taps
from ..interface import VOTE_TIE, Step
from .pieces import PIECE, Block, piecewise, step_of


def vote(axes: Sequence[Axis], tables: Sequence[Taps | None], dtype: str) -> Step:
    target_shape = [axis.target_size for axis in axes]
    window = [taps.longest if taps else 1 for taps in tables]
    at_once, count = max(PIECE // math.prod(window), 1), math.prod(target_shape)

    def work(source: Block, target: Block) -> None:
        for start in range(0, count, at_once):
            outputs = np.unravel_index(np.arange(start, min(start + at_once, count)), target_shape)
            # These have an axis for the outputs, and then one for the taps along each axis of the array.
            inputs, weights = [], np.ones(1)
            for output, taps, k in zip(outputs, tables, np.indices(window, sparse=True), strict=True):
                output = output.reshape(-1, *[1] * len(window))
                inputs.append(taps.first[output] + np.minimum(k, taps.count[output] - 1) if taps else output)
                if taps:
                    weight = taps.weights.take(taps.offset[output] + k * taps.step, mode="clip")
                    weights = weights * np.where(k < taps.count[output], weight, 0)
            labels = source[tuple(inputs)]
            target[outputs] = _winners(labels.reshape(len(labels), -1), weights.reshape(len(labels), -1))

    return Step(piecewise(work, axes, (dtype, dtype), 0), sum(taps.nbytes for taps in tables if taps))


def argmax(geometry: Geometry) -> Step:
    def work(source: Block, target: Block) -> None:
        target[...] = decode(source, geometry.source_dtype).argmax(axis=-2, keepdims=True)

    return step_of(geometry, work)


def _winners(labels: Block, weights: Block) -> Block:
    """The label that weighs most in each row. Sorting brings equal labels together, and the smallest first."""
    order = labels.argsort(axis=1)
    labels, weights = np.take_along_axis(labels, order, 1), np.take_along_axis(weights, order, 1)
    is_first = np.ones(labels.shape, bool)
    is_first[:, 1:] = labels[:, 1:] != labels[:, :-1]
    totals = np.full(labels.shape, -1.0)
    totals[is_first] = np.add.reduceat(weights.ravel(), np.flatnonzero(is_first))
    is_tied = totals >= totals.max(axis=1, keepdims=True) - VOTE_TIE
    winners: Block = labels[np.arange(len(labels)), is_tied.argmax(axis=1)]
    return winners
