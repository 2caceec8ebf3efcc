"""Maxima in strips. Their indices and their backward are those of a single pooled axis."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from ...._backends.strips import Block, Strips, scattered
from ...._base.dtypes import FLAT_INDEX, FLOATS, decode, encode, limits, stored
from ...._specs.measurements import MaskedSpec
from ...._specs.pools import LpPool
from ...._specs.spec import Role
from .chain import Chain


class Maxima(Chain):
    def make(self, source: Block, target: Block, aux: Block | None = None) -> None:
        problem, spec, values = self.problem, self.problem.spec, self.decoded(source)
        dtype, has_indices = problem.dtype, problem.aux is not None and problem.aux.name == "indices"
        x = terms = values if aux is None or has_indices else self.decoded(aux, 2)
        lowest = decode(stored(-math.inf if dtype in FLOATS else limits(dtype)[0], dtype), dtype).reshape(())
        if mask := self.mask(x):
            terms = x.mapped(lambda each, is_valid: np.where(is_valid, each, lowest), mask)
        if isinstance(spec, LpPool):  # the largest magnitude, or for -inf the smallest
            terms = x.mapped(lambda each: np.copysign(each, spec.norm_type))
        if problem.role is Role.BACKWARD:
            places = self._places(aux) if has_indices and aux is not None else self._winners(terms).mapped(_place_of)
            results = scattered(values, places, self.plain.in_size)
            if isinstance(spec, LpPool):
                results = results.mapped(lambda each, inputs: np.where(each, each * np.sign(inputs), 0), x)
            results = results.mapped(lambda each, is_valid: np.where(is_valid, each, 0), mask) if mask else results
        elif aux is not None:
            return self._write_with_indices(self._winners(terms), source, target, aux)
        else:
            results = self._maxima(terms, lowest)
            results = results.mapped(np.abs) if isinstance(spec, LpPool) else results
            if isinstance(spec, MaskedSpec) and mask:
                missing, has_any = decode(stored(spec.missing, dtype), dtype), self._maxima(mask, np.asarray(False))
                results = results.mapped(lambda each, is_valid: np.where(is_valid, each, missing), has_any)
        for span in results.spans():
            target[..., span.start : span.stop] = _encoded(results.read(span), dtype)

    def _maxima(self, x: Strips, empty: Block) -> Strips:
        along = partial(self.windows, combine=np.maximum, empty=empty)
        return self.with_others(x, self.tables, along, Role.FORWARD, is_max=True)

    def _winners(self, x: Strips) -> Strips:
        """Complex numbers, which NumPy compares by their real parts first. Their imaginary parts tell their places.

        A number's is negative, so that the first wins. A NaN is an inf with a positive one, so that the last wins.
        """

        def keys(span: range) -> Block:
            values, numbers = x.read(span), np.arange(span.start + 1, span.stop + 1)
            result, is_nan = np.empty(values.shape, np.complex128), values != values
            result.real, result.imag = np.where(is_nan, np.inf, values), np.where(is_nan, numbers, -numbers)
            return result

        return self.windows(x._replace(read=keys), np.maximum, np.asarray(complex(-np.inf, -np.inf)))

    def _write_with_indices(self, winners: Strips, source: Block, target: Block, indices: Block) -> None:
        dtype = self.problem.dtype
        empty = stored(-math.inf if dtype in FLOATS else limits(dtype)[0], dtype)
        for span in winners.spans():
            places, written = _place_of(winners.read(span)), np.s_[..., span.start : span.stop]
            target[written] = np.where(places < 0, empty, np.take_along_axis(source, places, -1))
            if self.problem.index_dtype != FLAT_INDEX:
                rows = self.rows(span)
                places = np.maximum(places - rows.first, 0) // rows.dilation
            indices[written] = places

    def _places(self, indices: Block) -> Strips:
        def read(span: range) -> Block:
            given = indices[..., span.start : span.stop].astype(np.int64)
            if self.problem.index_dtype == FLAT_INDEX:
                return given
            rows = self.rows(span)
            return np.where(given < rows.count, rows.first + given * rows.dilation, -1)

        return Strips.of(indices)._replace(read=read)


def _place_of(winners: Block) -> Block:
    """Or -1 for an empty window."""
    return np.where(np.isinf(winners.imag), 0, np.abs(winners.imag)).astype(np.int64) - 1


def _encoded(block: Block, dtype: str) -> Block:
    return encode(block, dtype) if dtype == "bfloat16" else block
