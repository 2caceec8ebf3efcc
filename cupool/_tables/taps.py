"""The table that says which inputs, with which weights, make each output along one axis."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from .._base.limits import check_table_fits

Ints = NDArray[np.int64]
Floats = NDArray[np.float64]

#: Prefixes and suffixes cost about as much as this many taps for each input and each output.
TAPS_OF_A_SCAN = 8
# From this length on, a table that is mostly taps is faster to transpose as a matrix, a row at a time.
_SHORTEST_DENSE_ROW = 256


@dataclass(frozen=True, eq=False)
class Taps:
    """A banded matrix, one run of neighbouring inputs for each output::

        output[i] = sum(weights[offset[i] + k * step] * input[first[i] + k] for k in range(count[i]))

    ``step`` is 0 in a *uniform* table, where a run shares one weight, and 1 in a *general* one. Runs may share
    weights, so neither a pooling window nor its transpose stores more than one number for each window.

    A run lies inside the input and may be empty. Its first and last weights are not zero; a zero between them
    must have no effect, even on an inf or a NaN. Only in a uniform table are ``first`` and ``first + count`` sure
    not to decrease.
    """

    in_size: int
    first: Ints
    count: Ints
    offset: Ints
    weights: Floats
    step: int

    @classmethod
    def uniform(cls, first: Ints, count: Ints, scale: Floats, in_size: int) -> Taps:
        """Output i is ``scale[i]`` times the sum of its run."""
        return cls(in_size, first, count, np.arange(len(first), dtype=np.int64), scale, step=0)

    @classmethod
    def selecting(cls, index: Ints, in_size: int) -> Taps:
        """Output i is a copy of input ``index[i]``."""
        return cls.uniform(index, np.ones_like(index), np.ones(len(index)), in_size)

    @classmethod
    def general(cls, first: Ints, rows: Floats, in_size: int) -> Taps:
        """Output i weighs the inputs from ``first[i]`` on by ``rows[i]``, whose outer zeros are dropped."""
        out_size, width = rows.shape
        used = rows != 0
        lead = used.argmax(axis=1)
        count = np.where(used.any(axis=1), width - used[:, ::-1].argmax(axis=1) - lead, 0)
        return cls(in_size, first + lead, count, np.arange(out_size) * width + lead, rows.ravel(), step=1)

    @property
    def out_size(self) -> int:
        return len(self.first)

    @property
    def longest(self) -> int:
        """The most taps that an output has."""
        return int(self.count.max())

    @property
    def gain(self) -> float:
        """The largest sum of an output's absolute weights."""
        if not self.step:
            return float((np.abs(self.weights[self.offset]) * self.count).max())
        running = np.concatenate([[0], np.abs(self.weights).cumsum()])
        return float((running[self.offset + self.count] - running[self.offset]).max())

    @property
    def nbytes(self) -> int:
        return self.first.nbytes + self.count.nbytes + self.offset.nbytes + self.weights.nbytes

    @property
    def is_selection(self) -> bool:
        """Whether every output is a copy of one input."""
        return bool((self.count == 1).all() and (self.weights[self.offset] == 1).all())

    @property
    def is_identity(self) -> bool:
        return self.in_size == self.out_size and self.is_selection and (self.first == np.arange(self.in_size)).all()

    @property
    def is_reduction(self) -> bool:
        """Whether the only output is ``weights[0]`` times the sum of the whole axis."""
        return self.step == 0 and self.out_size == 1 and self.count[0] == self.in_size

    @property
    def is_long_sliding(self) -> bool:
        """Whether the runs are windows, or their transpose, that overlap enough for prefixes and suffixes to pay."""
        has_many_taps = int(self.count.sum()) > TAPS_OF_A_SCAN * (self.in_size + self.out_size)
        return has_many_taps and (self.step == 0 or self.offset is self.first)

    def reads_only(self, inputs: range) -> bool:
        return bool(inputs.start <= self.first.min() and (self.first + self.count).max() <= inputs.stop)

    def dense(self) -> Floats:
        """The matrix, for a table of few outputs."""
        matrix = np.zeros((self.out_size, self.in_size))
        for row, first, count, offset in zip(matrix, self.first, self.count, self.offset, strict=True):
            row[first : first + count] = self.weights[offset : offset + (count if self.step else 1)]
        return matrix

    def scaled(self, factor: float) -> Taps:
        return replace(self, weights=self.weights * factor)

    def cropped(self, inputs: range) -> Taps:
        """The taps among `inputs`, as a table of those alone. Their weights stay as they are."""
        first, stop = ((edge - inputs.start).clip(0, len(inputs)) for edge in (self.first, self.first + self.count))
        if not self.step or (stop - first == self.count).all():
            return Taps(len(inputs), first, stop - first, self.offset, self.weights, self.step)
        k = np.arange((stop - first).max(initial=1))
        rows = self.weights.take((self.offset + first + inputs.start - self.first)[:, None] + k, mode="clip")
        rows[k >= (stop - first)[:, None]] = 0
        return Taps.general(np.minimum(first, len(inputs) - 1), rows, len(inputs))

    def compacted(self) -> tuple[Ints, Taps]:
        """The inputs that lie in some run, and the table on those alone."""
        starts, stops = (
            np.bincount(edge, minlength=self.in_size + 1) for edge in (self.first, self.first + self.count)
        )
        inputs = np.flatnonzero((starts - stops).cumsum())
        return inputs, replace(self, in_size=len(inputs), first=np.searchsorted(inputs, self.first))

    def transposed(self) -> Taps:
        """The table of the backward pass."""
        check_table_fits(self.in_size)
        return self._transposed_general() if self.step else self._transposed_uniform()

    def _transposed_uniform(self) -> Taps:
        inputs = np.arange(self.in_size)
        first = np.searchsorted(self.first + self.count, inputs, side="right")
        count = np.searchsorted(self.first, inputs, side="right") - first
        first = np.minimum(first, self.out_size - 1)
        return Taps(self.out_size, first, count, first, self.weights, step=1)

    def _transposed_general(self) -> Taps:
        if self.in_size >= _SHORTEST_DENSE_ROW and self.count.min() * 2 > self.in_size:
            return Taps.general(np.zeros(self.in_size, np.int64), self.dense().T, self.out_size)
        outputs = np.repeat(np.arange(self.out_size), self.count)
        k = np.arange(len(outputs)) - _starts(self.count)[outputs]
        weights = self.weights[self.offset[outputs] + k]
        used = weights != 0
        outputs, inputs, weights = outputs[used], (self.first[outputs] + k)[used], weights[used]

        first = np.full(self.in_size, self.out_size)
        stop = np.zeros(self.in_size, np.int64)
        np.minimum.at(first, inputs, outputs)
        np.maximum.at(stop, inputs, outputs + 1)
        count = np.maximum(stop - first, 0)
        # An empty run is put where the next one starts, so that neighbouring outputs keep reading one short span.
        following = np.minimum.accumulate(first[::-1])[::-1]
        first = np.where(count > 0, first, np.minimum(following, self.out_size - 1))

        offset = _starts(count)
        packed = np.zeros(count.sum() + 1)  # one to spare: the offset of an empty run stays inside
        packed[offset[inputs] + outputs - first[inputs]] = weights
        return Taps(self.out_size, first, count, offset, packed, step=1)


def output_indices(out_size: int, outputs: range | None) -> Ints:
    """The outputs that a builder was asked for: all of them by default."""
    start, stop = (0, out_size) if outputs is None else (outputs.start, outputs.stop)
    check_table_fits(stop - start)
    return np.arange(start, stop, dtype=np.int64)


def _starts(count: Ints) -> Ints:
    return np.cumsum(count) - count
