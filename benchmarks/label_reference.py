"""The check of a vote or an argmax: at some outputs, the label that was chosen must weigh or score the most."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np

from .problem import Array, Problem
from .weights import axis_weights

_CHECKED_OUTPUTS = 500
# How far a label may be behind the best: a vote's tie, and what rounding explains in cupool and in a peer.
_STRICT_LEAD, _LOOSE_LEAD = 4e-6, 2e-3


class LabelReference:
    """Has the attributes and methods of `Reference`. The batch has one member."""

    def __init__(self, problem: Problem, download: Callable[[Array], Array]) -> None:
        workload, x = problem.workload, download(problem.x)[0]
        self._shape, self._download = problem.output_shape, download
        self._at = [
            np.random.default_rng(axis).integers(size, size=_CHECKED_OUTPUTS)
            for axis, size in enumerate(self._shape[2:])
        ]
        self._scores: list[dict[int, float]] = []  # by label, for each checked output
        matrices = [axis_weights(workload, axis, outputs) for axis, outputs in enumerate(self._at)]
        for number in range(_CHECKED_OUTPUTS):
            rows = [matrix[[number]] for matrix in matrices]
            weights = reduce(np.multiply.outer, [row.data for row in rows]).ravel()
            window = x[(slice(None), *np.ix_(*[row.indices for row in rows]))].reshape(len(x), -1)
            if workload.labels:
                self._scores.append({label: weights[window[0] == label].sum() for label in set(window[0].tolist())})
            else:
                self._scores.append(dict(enumerate(window @ weights)))
        self.read_bytes: int = x.nbytes
        self.written_bytes = math.prod(self._shape) * (workload.itemsize if workload.labels else np.int64().itemsize)
        self.moved_bytes = self.read_bytes + self.written_bytes

    def strict_difference(self, result: Array) -> str | None:
        return self._difference(result, _STRICT_LEAD)

    def loose_difference(self, result: Array) -> str | None:
        return self._difference(result, _LOOSE_LEAD)

    def _difference(self, result: Array, tolerance: float) -> str | None:
        if result.shape != self._shape:
            return f"shape {result.shape} in place of {self._shape}"
        chosen = zip(self._download(result)[0, 0][tuple(self._at)].tolist(), self._scores, strict=True)
        lead = max(max(scores.values()) - scores.get(label, -math.inf) for label, scores in chosen)
        return f"a label that is {lead:.2g} behind the best" if lead > tolerance else None
